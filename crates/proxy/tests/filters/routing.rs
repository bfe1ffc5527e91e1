use podwire_model::Kind;
use serde_json::json;

use crate::backend::Backend;
use crate::client::Client;
use crate::shop::{Shop, get, ingress};

#[tokio::test]
async fn ing_11_a_rewrite_takes_captures_and_keeps_the_query() {
    let mut shop = Shop::open(&[]).await;
    for (path, target, asked, forwarded) in [
        ("/api(/|$)(.*)", "/$2", "/API/v1/a%20b?x=1", "/v1/a%20b?x=1"),
        ("/api(/|$)(.*)", "/$2", "/api", "/"),
        ("/api(.*)", "/$1", "/api/x", "/x"),
        ("/api(.*)", "$1", "/api?x=1", "/?x=1"),
        ("/old", "/new", "/old/page", "/new"),
        ("/", "/", "/left/alone", "/left/alone"),
        ("/u/(.*)", "/user?id=$1", "/u/7&admin=1?x=1", "/user?id=7%26admin=1&x=1"),
        ("/u/(.*)", "/user/${1}x?", "/u/$1?secret=1", "/user/$1x"),
    ] {
        shop.put(Kind::Ingress, ingress("web", path, &[("rewrite-target", target)]));
        assert_eq!(get(asked, &[]).await.seen()["target"], forwarded, "{path} to {target}");
    }
}

#[tokio::test]
async fn ing_11_a_capture_cannot_lead_out_of_the_target() {
    let mut shop = Shop::open(&[]).await;
    shop.put(Kind::Ingress, ingress("web", "/files(.*)", &[("rewrite-target", "/public/$1")]));
    assert_eq!(get("/files/a..b", &[]).await.seen()["target"], "/public/a..b");
    for asked in ["/files../admin", "/files%2e%2E/admin", "/files..", "/files..;/admin", "/files..%2fadmin"] {
        assert_eq!(get(asked, &[]).await.status, 400, "{asked}");
    }
}

#[tokio::test]
async fn ing_13_a_host_with_tls_redirects_unless_told_not_to() {
    let mut shop = Shop::open(&[]).await;
    for (tls, annotations, status) in [
        (false, &[][..], 200),
        (false, &[("force-ssl-redirect", "true")], 308),
        (true, &[("ssl-redirect", "false")], 200),
        (true, &[("ssl-redirect", "no")], 308),
        (true, &[], 308),
    ] {
        let mut object = ingress("web", "/", annotations);
        object["spec"]["tls"] = if tls { json!([{"hosts": ["web"]}]) } else { json!([]) };
        shop.put(Kind::Ingress, object);
        assert_eq!(get("/", &[]).await.status, status, "{tls} {annotations:?}");
    }
    let answer = Client::plain().await.get("http://web:8080//a/b/?c=d&e").await;
    assert_eq!(answer.header("location"), "https://web/a/b/?c=d&e");
    assert_eq!(Client::connect(true, true).await.get("https://web/").await.status, 200);

    let challenge = "/.well-known/acme-challenge/token";
    shop.service("solver", &[shop.web.address]);
    shop.put(Kind::Ingress, ingress("solver", challenge, &[]));
    assert_eq!(get(challenge, &[]).await.status, 200);
}

#[tokio::test]
async fn redirects_go_where_the_annotation_says_and_to_no_other_host() {
    let mut shop = Shop::open(&[]).await;
    for (path, annotations, asked, expected) in [
        (
            "/",
            &[("permanent-redirect", "https://new.test$request_uri")][..],
            "/a?b",
            (301, "https://new.test/a?b"),
        ),
        (
            "/",
            &[("temporal-redirect", "http://new.test:81"), ("temporal-redirect-code", "307")],
            "/a",
            (307, "http://new.test:81/"),
        ),
        ("/", &[("app-root", "/app")], "/", (302, "http://web/app")),
        ("/", &[("app-root", "/app")], "/other", (200, "")),
        ("/go(.*)", &[("rewrite-target", "https://new.test$1")], "/go/a?b", (302, "https://new.test/a?b")),
        (
            "/go(.*)",
            &[("rewrite-target", "https://new.test$1")],
            "/go.other.test",
            (302, "https://new.test/.other.test"),
        ),
    ] {
        shop.put(Kind::Ingress, ingress("web", path, annotations));
        let answer = get(asked, &[]).await;
        assert_eq!((answer.status, answer.header("location")), expected);
    }
}

#[tokio::test]
async fn the_backend_gets_the_host_and_the_prefix_that_are_named() {
    let _shop = Shop::open(&[("upstream-vhost", "inner.test:81"), ("x-forwarded-prefix", "/app")]).await;
    let seen = &get("/", &[("x-forwarded-prefix", "/forged")]).await.seen()["headers"];
    assert_eq!(
        [&seen["host"], &seen["x-forwarded-host"], &seen["x-forwarded-prefix"]],
        ["inner.test:81", "web", "/app"]
    );
}

#[tokio::test]
async fn ing_14_the_body_limit_is_the_annotations() {
    let mut shop = Shop::open(&[]).await;
    for (limit, size, status) in [("1k", 1024, 200), ("1K", 1025, 413), ("0", (1 << 20) + 1, 200)] {
        shop.annotate(&[("proxy-body-size", limit)]);
        let answer = Client::plain().await.ask(http::Request::post("http://web/echo"), vec![0; size]).await;
        assert_eq!(answer.status, status, "{limit}");
    }
}

#[tokio::test]
async fn ing_16_each_protocol_is_spoken_and_fastcgi_is_closed() {
    let mut shop = Shop::open(&[]).await;
    let (plain, secure) = (shop.web.address, Backend::with(true).await);
    for (protocol, client_tls, endpoint, version) in [
        ("GRPC", false, plain, "HTTP/2.0"),
        ("https", false, secure.address, "HTTP/1.1"),
        ("GRPCS", false, secure.address, "HTTP/2.0"),
        ("AUTO_HTTP", false, plain, "HTTP/1.1"),
        ("AUTO_HTTP", true, secure.address, "HTTP/1.1"),
    ] {
        shop.service("web", &[endpoint]);
        shop.annotate(&[("backend-protocol", protocol)]);
        let answer = Client::connect(false, client_tls).await.get("http://web/").await;
        assert_eq!(answer.seen()["version"], version, "{protocol}");
    }
    shop.annotate(&[("backend-protocol", "FCGI")]);
    assert_eq!((get("/", &[]).await.status, shop.reasons()), (503, vec!["ClosedByAnnotation"]));
}
