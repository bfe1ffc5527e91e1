//! The watches of the ingress, which keep only the Secrets that its routes name.

use podwire_model::ObjectName;
use podwire_model::settings::IngressSettings;
use serde_json::{Value, json};

use super::server::{Exchange, Server, event, field, list};
use super::watch::Updates;
use crate::api::Scope;

/// Has none of the other kinds, and keeps the requests for Ingresses and Secrets until the test asks for them.
struct Sparse {
    server: Server,
    requests: Vec<Exchange>,
}

impl Sparse {
    async fn take(&mut self, path: &str, query: &str) -> Exchange {
        loop {
            let wanted = |it: &Exchange| it.request.contains(path) && it.request.contains(query);
            if let Some(index) = self.requests.iter().position(wanted) {
                return self.requests.remove(index);
            }
            let exchange = self.server.next().await;
            assert!(!exchange.request.contains("/nodes?"));
            if ["/ingresses?", "/secrets?", "watch=true"].iter().any(|it| exchange.request.contains(it)) {
                self.requests.push(exchange);
            } else if exchange.request.contains("/apis/gateway.") {
                exchange.refuse(404, "not found").await;
            } else {
                exchange.answer(&list(1, "", &[])).await;
            }
        }
    }
}

fn meta(name: &str, version: &str) -> Vec<u8> {
    field(1, [field(1, name), field(3, "shop"), field(6, version)].concat())
}

fn ingress(name: &str, class: &str, secret: &str) -> Vec<u8> {
    [meta(name, secret), field(2, [field(2, field(2, secret)), field(4, class)].concat())].concat()
}

fn secret(name: &str, version: &str) -> Vec<u8> {
    [meta(name, version), field(2, [field(1, "tls.key"), field(2, "hush")].concat())].concat()
}

#[tokio::test]
async fn ing_7_a_secret_is_kept_while_a_route_of_ours_names_it_and_comes_before_that_route() {
    let (server, api) = Server::start().await;
    let mut server = Sparse { server, requests: Vec::new() };
    let mut updates = Updates::of(api, Scope { http: Some(IngressSettings::default()), ..Scope::default() });
    let ingresses = [ingress("ours", "podwire", "a"), ingress("theirs", "nginx", "b")];
    server.take("/ingresses?", "limit").await.answer(&list(1, "", &ingresses)).await;
    let secrets = ["a", "b", "c"].map(|name| secret(name, "1"));
    server.take("/v1/secrets?", "limit").await.answer(&list(1, "", &secrets)).await;
    let mut secrets = server.take("/v1/secrets?", "watch=true").await.begin().await;
    let mut ingresses = server.take("/ingresses?", "watch=true").await.begin().await;
    let told = async {
        for expected in ["+shop/ours +shop/theirs", "+shop/a", "Synced"] {
            assert_eq!(updates.next().await, expected);
        }
    };
    tokio::select! {
        () = told => {}
        _ = server.take("the other kinds", "") => {}
    }

    let renewals = ["b", "c", "a"].map(|name| event("MODIFIED", &secret(name, "2")));
    secrets.send(&renewals.concat()).await;
    assert_eq!(updates.next().await, "+shop/a");

    ingresses.send(&event("MODIFIED", &ingress("ours", "podwire", "c"))).await;
    let fetch = server.take("/namespaces/shop/secrets?", "metadata.name%3Dc").await;
    fetch.answer(&list(2, "", &[secret("c", "2")])).await;
    assert_eq!([updates.next().await, updates.next().await], ["+shop/c", "+shop/ours -shop/a"]);

    secrets.send(&[event("MODIFIED", &secret("a", "3")), event("DELETED", &secret("c", "4"))].concat()).await;
    assert_eq!(updates.next().await, "-shop/c");
}

#[tokio::test]
async fn secrets_are_read_only_in_the_given_namespaces_and_a_closed_one_holds_up_no_other() {
    let (server, api) = Server::start().await;
    let mut server = Sparse { server, requests: Vec::new() };
    let (http, secret_namespaces) = (Some(IngressSettings::default()), vec!["gone".into(), "shop".into()]);
    let mut updates = Updates::of(api, Scope { http, secret_namespaces, ..Scope::default() });
    server.take("/ingresses?", "limit").await.answer(&list(1, "", &[ingress("ours", "podwire", "a")])).await;
    server.take("/namespaces/shop/secrets?", "limit").await.answer(&list(1, "", &[secret("a", "1")])).await;
    let _watch = server.take("/namespaces/shop/secrets?", "watch=true").await;
    server.take("/namespaces/gone/secrets?", "limit").await.refuse(403, "").await;
    let told = async {
        assert_eq!([updates.next().await, updates.next().await], ["+shop/ours", "+shop/a"]);
        assert!(updates.next().await.contains("not allowed to list secrets"));
        assert_eq!(updates.next().await, "Synced");
    };
    tokio::select! {
        () = told => {}
        _ = server.take("/v1/secrets?", "") => panic!("it asks for the Secrets of all namespaces"),
    }
}

#[tokio::test]
async fn ing_8_status_has_addresses_and_host_names() {
    let (server, api) = Server::start().await;
    let (name, addresses) = (ObjectName::new("shop", "web"), ["192.0.2.1".into(), "lb.example.com".into()]);
    let serve = async {
        let exchange = server.next().await;
        assert_eq!(exchange.request, "PATCH /apis/networking.k8s.io/v1/namespaces/shop/ingresses/web/status");
        let patch: Value = serde_json::from_slice(&exchange.body).unwrap();
        let expected = json!([{"ip": "192.0.2.1"}, {"hostname": "lb.example.com"}]);
        assert_eq!(patch["status"]["loadBalancer"]["ingress"], expected);
        exchange.head(200, "").await.send(b"{}").await;
    };
    tokio::join!(api.set_ingress_status(&name, &addresses), serve).0.unwrap();
}
