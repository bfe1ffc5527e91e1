use std::net::SocketAddr;

use podwire_model::Kind;

use crate::backend::Backend;
use crate::client::Client;
use crate::shop::{Pairs, Shop, ask_from, get, ingress};

const ORIGIN: &str = "access-control-allow-origin";

#[tokio::test]
async fn ing_19_cors_has_its_defaults_and_a_preflight_needs_no_password() {
    let mut shop =
        Shop::open(&[("enable-cors", "true"), ("auth-type", "basic"), ("auth-secret", "users")]).await;
    shop.users("ann:{PLAIN}x");
    let origin = [("origin", "https://any.test")];
    let preflight = ask_from("127.0.0.1", "OPTIONS", "/", &origin).await;
    assert_eq!(preflight.status, 204);
    for (name, value) in [
        (ORIGIN, "*"),
        ("access-control-allow-credentials", "true"),
        ("access-control-allow-methods", "GET, PUT, POST, DELETE, PATCH, OPTIONS"),
        ("access-control-max-age", "1728000"),
    ] {
        assert_eq!(preflight.header(name), value);
    }
    let refused = get("/", &origin).await;
    assert_eq!((refused.status, refused.header(ORIGIN)), (401, "*"));
}

#[tokio::test]
async fn ing_19_only_listed_origins_are_allowed_and_a_bad_list_allows_none() {
    let listed = |origins| {
        [("enable-cors", "true"), ("cors-allow-origin", origins), ("cors-allow-credentials", "false")]
    };
    let mut shop = Shop::open(&listed("https://a.test, https://*.b.test:8443")).await;
    for (origin, allowed) in [
        ("https://a.test", true),
        ("https://x.b.test:8443", true),
        ("http://a.test", false),
        ("https://a.test.other.test", false),
        ("https://x.y.b.test:8443", false),
        ("https://xb.test:8443", false),
        ("null", false),
    ] {
        let answer = get("/", &[("origin", origin)]).await;
        assert_eq!(answer.header(ORIGIN), if allowed { origin } else { "" });
        assert_eq!(
            [answer.header("vary"), answer.header("access-control-allow-credentials")],
            ["Origin", ""]
        );
    }
    shop.annotate(&listed("https://a.test/"));
    assert_eq!(get("/", &[("origin", "https://a.test")]).await.header(ORIGIN), "");
}

#[tokio::test]
async fn ing_20_a_cookie_keeps_a_client_with_its_endpoint_for_as_long_as_that_lasts() {
    let mut shop = Shop::open(&[("affinity", "cookie"), ("session-cookie-max-age", "60")]).await;
    let others = [Backend::start().await, Backend::start().await];
    let mut endpoints = vec![shop.web.address, others[0].address];
    shop.service("web", &endpoints);
    let first = get("/", &[("cookie", "INGRESSCOOKIE=from.nginx|0")]).await;
    let (cookie, attributes) = first.header("set-cookie").split_once("; ").unwrap();
    assert_eq!(attributes, "Path=/; Max-Age=60; HttpOnly");

    endpoints.insert(0, others[1].address);
    shop.service("web", &endpoints);
    for _ in 0..6 {
        let answer = get("/", &[("cookie", &format!("a=b; {cookie}"))]).await;
        assert_eq!((answer.backend(), answer.header("set-cookie")), (first.backend(), ""));
    }
    endpoints.retain(|&it| it != first.backend());
    shop.service("web", &endpoints);
    let moved = get("/", &[("cookie", cookie)]).await;
    assert!(endpoints.contains(&moved.backend()) && moved.header("set-cookie").starts_with("INGRESSCOOKIE="));
}

fn set_canary(shop: &mut Shop, annotations: Pairs) {
    shop.put(Kind::Ingress, ingress("next", "/", &[&[("canary", "true")], annotations].concat()));
}

async fn share_of(canary: SocketAddr, requests: usize) -> usize {
    let (mut client, mut taken) = (Client::plain().await, 0);
    for _ in 0..requests {
        taken += usize::from(client.get("http://web/").await.backend() == canary);
    }
    taken
}

#[tokio::test]
async fn ing_20_a_canary_is_chosen_by_header_then_cookie_then_weight() {
    let (mut shop, next) = (Shop::open(&[]).await, Backend::start().await);
    shop.service("next", &[next.address]);
    let rule = [("canary-by-header", "X-Try"), ("canary-by-cookie", "try")];
    for (more, headers, chosen) in [
        (("canary-weight", "0"), &[][..], false),
        (("canary-weight", "0"), &[("x-try", "always"), ("cookie", "try=never")], true),
        (("canary-weight", "0"), &[("x-try", "maybe"), ("cookie", "try=always")], true),
        (("canary-weight", "100"), &[("x-try", "never"), ("cookie", "try=always")], false),
        (("canary-weight", "100"), &[("cookie", "retry=always; try=never")], false),
        (("canary-weight", "100"), &[], true),
        (("canary-by-header-value", "v2"), &[("x-try", "v2")], true),
        (("canary-by-header-value", "v2"), &[("x-try", "always")], false),
        (("canary-by-header-pattern", "^v[23]"), &[("x-try", "v3.1")], true),
    ] {
        set_canary(&mut shop, &[rule[0], rule[1], more]);
        assert_eq!(get("/", headers).await.backend() == next.address, chosen, "{more:?} {headers:?}");
    }
    // Six standard deviations either way.
    set_canary(&mut shop, &[("canary-weight", "200"), ("canary-weight-total", "1000")]);
    assert!((18..=102).contains(&share_of(next.address, 300).await));
    shop.service("next", &[]);
    set_canary(&mut shop, &[("canary-weight", "100")]);
    assert_eq!(get("/", &[]).await.backend(), shop.web.address);
}

#[tokio::test]
async fn ing_20_a_canary_is_behind_the_main_guards_and_keeps_its_clients() {
    let mut shop = Shop::open(&[("affinity", "cookie"), ("allowlist-source-range", "127.0.0.1")]).await;
    let next = Backend::start().await;
    shop.service("next", &[next.address]);
    set_canary(&mut shop, &[("canary-weight", "100")]);
    assert_eq!(ask_from("127.0.0.2", "GET", "/", &[]).await.status, 403);
    let first = get("/", &[]).await;
    let cookie = [("cookie", first.header("set-cookie").split(';').next().unwrap())];
    set_canary(&mut shop, &[("canary-weight", "0")]);
    assert_eq!(get("/", &cookie).await.backend(), next.address);

    set_canary(&mut shop, &[("canary-weight", "100"), ("allowlist-source-range", "10.0.0.0/8")]);
    assert_eq!(
        (get("/", &cookie).await.backend(), shop.reasons()),
        (shop.web.address, vec!["GuardedCanary"])
    );

    set_canary(&mut shop, &[("canary-weight", "100")]);
    shop.annotate(&[("auth-tls-secret", "shop/ca")]);
    assert_eq!(get("/", &[]).await.status, 503, "the canary opened a closed route");
}
