use podwire_model::Kind;
use serde_json::json;
use tokio::net::TcpListener;

use crate::backend::{Backend, Puppet};
use crate::client::{Answer, Client};
use crate::harness::{PLAIN, ip};
use crate::shop::{Pairs, Shop, get, ingress};

/// An address of the test's own namespace that is not a loopback one.
const HERE: &str = "192.0.2.1";

async fn guarded(annotations: Pairs<'_>) -> (Shop, Puppet) {
    let mut shop = Shop::open(&[]).await;
    ip(&format!("address add {HERE}/32 dev lo"));
    let listener = TcpListener::bind((HERE, 0)).await.unwrap();
    let service = Puppet { address: listener.local_addr().unwrap(), listener };
    let url = format!("http://{}/check?for=$host$request_uri", service.address);
    shop.annotate(&[&[("auth-url", &*url)], annotations].concat());
    (shop, service)
}

/// What the client gets when the service answers so, and what the service was asked.
async fn exchange(service: &Puppet, answer: &str, request: impl Future<Output = Answer>) -> (Answer, String) {
    let serve = async {
        let mut wire = service.accept().await;
        let question = wire.head().await;
        wire.say(format!("HTTP/1.1 {answer}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")).await;
        question.to_ascii_lowercase()
    };
    tokio::join!(request, serve)
}

#[tokio::test]
async fn ing_18_the_service_hears_the_truth_and_only_it_can_vouch() {
    let (_shop, service) = guarded(&[("auth-response-headers", "X-User, X-Groups")]).await;
    let forged = ["x-user", "x-groups", "x_groups", "x-original-url", "x-original-method", "x-original-uri"];
    let request = http::Request::post("http://web/a/../b?c&role=admin").header("cookie", "session=1");
    let request = forged.iter().fold(request, |request, name| request.header(*name, "forged"));
    let mut client = Client::plain().await;
    let yes = "202 Accepted\r\nX-User: ann\r\nX-Other: 1\r\nSet-Cookie: session=2";
    let (answer, question) = exchange(&service, yes, client.ask(request, "order")).await;

    for line in [
        "get /check?for=web/b?c%26role=admin http/1.1",
        &format!("host: {}", service.address),
        "cookie: session=1",
        "x-original-url: http://web/b?c&role=admin",
        "x-original-uri: /b?c&role=admin",
        "x-original-method: post",
    ] {
        assert!(question.lines().any(|it| it == line), "no {line} in {question}");
    }
    assert!(!question.contains("content-length"), "{question}");
    let seen = answer.seen();
    assert_eq!([&seen["headers"]["x-user"], &seen["body"]], ["ann", "order"]);
    assert!(["x-groups", "x_groups", "x-other"].iter().all(|name| seen["headers"][name].is_null()), "{seen}");
    assert_eq!(answer.header("set-cookie"), "session=2");
}

#[tokio::test]
async fn ing_18_whatever_is_not_a_yes_is_a_no() {
    let (_shop, service) = guarded(&[("proxy-read-timeout", "1")]).await;
    let (answer, _) = exchange(&service, "401 No\r\nWWW-Authenticate: Bearer", get("/", &[])).await;
    assert_eq!((answer.status, answer.header("www-authenticate")), (401, "Bearer"));
    for (said, status) in [("403 No", 403), ("302 Found", 500), ("404 What", 500), ("yes", 500)] {
        assert_eq!(exchange(&service, said, get("/", &[])).await.0.status, status, "{said}");
    }
    assert_eq!(get("/", &[]).await.status, 500, "it is silent");
    drop(service);
    assert_eq!(get("/", &[]).await.status, 500, "it is gone");
}

#[tokio::test]
async fn ing_18_a_stranger_is_sent_to_sign_in_with_the_way_back() {
    for (signin, location) in [
        ("https://$host/start?rd=$escaped_request_uri", "https://web/start?rd=%2Fa%3Fb%3D1%26c"),
        ("https://login.test/start", "https://login.test/start?rd=http%3A%2F%2Fweb%2Fa%3Fb%3D1%26c"),
        ("/start?x=1", "http://web/start?x=1&rd=http%3A%2F%2Fweb%2Fa%3Fb%3D1%26c"),
    ] {
        let (_shop, service) = guarded(&[("auth-signin", signin)]).await;
        let (answer, _) = exchange(&service, "401 No", get("/a?b=1&c", &[])).await;
        assert_eq!((answer.status, answer.header("location")), (302, location));
    }
}

#[tokio::test]
async fn the_service_may_be_behind_the_proxy_itself_and_a_loop_ends() {
    let (mut shop, _) = guarded(&[]).await;
    let mut gate = ingress("gate", "/", &[]);
    gate["spec"]["rules"][0]["host"] = json!(null);
    shop.service("gate", &[shop.web.address]);
    shop.put(Kind::Ingress, gate.clone());
    let url = format!("https://{HERE}:8443/check");
    shop.annotate(&[("auth-url", &url)]);
    assert_eq!(get("/", &[]).await.status, 200);

    gate["metadata"]["annotations"]["nginx.ingress.kubernetes.io/auth-url"] = url.into();
    shop.put(Kind::Ingress, gate);
    assert_eq!(get("/", &[]).await.status, 500);
}

#[tokio::test]
async fn neither_a_client_nor_a_name_can_turn_the_question_elsewhere() {
    let mut shop = Shop::open(&[]).await;
    let agreeable = Backend::start().await;
    shop.annotate(&[("auth-url", &format!("http://localhost:{}/", agreeable.address.port()))]);
    assert_eq!(get("/", &[]).await.status, 500);

    let mut any_host = ingress("web", "/", &[("auth-url", &format!("http://$host:{PLAIN}/check"))]);
    any_host["spec"]["rules"][0]["host"] = json!(null);
    shop.put(Kind::Ingress, any_host);
    assert_eq!((get("/", &[]).await.status, shop.reasons()), (503, vec!["UnsafeAuthUrl"]));
}
