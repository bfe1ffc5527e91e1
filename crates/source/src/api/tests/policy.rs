//! The watches that policy needs: of pods, and of a kind that may not be installed.

use serde_json::{Value, json};
use tokio::sync::watch;

use super::server::{Exchange, Server, event, field, list, node};
use super::watch::Updates;
use crate::api::Scope;

const POLICIES: &str = "/apis/policy.networking.k8s.io/v1alpha2/clusternetworkpolicies?";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions?\
    fieldSelector=metadata.name%3Dclusternetworkpolicies.policy.networking.k8s.io&";
const ALL_PODS: &str = "/api/v1/pods?fieldSelector=status.phase";
const OWN_PODS: &str = "/api/v1/pods?fieldSelector=spec.nodeName%3Dn1%2Cstatus.phase";

/// Serves Nodes and NetworkPolicies by itself, and has none.
struct Quiet {
    server: Server,
    watches: Vec<Exchange>,
}

impl Quiet {
    async fn start(scope: Scope) -> (Quiet, Updates) {
        let (server, api) = Server::start().await;
        (Quiet { server, watches: Vec::new() }, Updates::of(api, scope))
    }

    /// The next request for anything else, which must have these parts.
    async fn next(&mut self, parts: &[&str]) -> Exchange {
        loop {
            let exchange = self.server.next().await;
            if !["/nodes?", "/networkpolicies?"].iter().any(|it| exchange.request.contains(it)) {
                assert!(parts.iter().all(|part| exchange.request.contains(part)), "{}", exchange.request);
                return exchange;
            } else if exchange.request.contains("watch=true") {
                self.watches.push(exchange.begin().await);
            } else {
                exchange.answer(&list(1, "", &[])).await;
            }
        }
    }

    async fn lacks_policies(&mut self, definitions: &[Vec<u8>]) {
        self.next(&[POLICIES]).await.refuse(404, "not found").await;
        self.next(&[DEFINITIONS, "limit"]).await.answer(&list(7, "", definitions)).await;
    }

    async fn json(&mut self, query: &str, body: Value) -> Exchange {
        let exchange = self.next(&[POLICIES, query]).await;
        let mut exchange = exchange.head(200, "content-type: application/json\r\n").await;
        exchange.send(format!("{body}\n").as_bytes()).await;
        exchange
    }
}

fn policy(name: &str, version: u32) -> Value {
    let metadata = json!({"name": name, "resourceVersion": version.to_string(), "creationTimestamp": null});
    json!({"metadata": metadata, "spec": {"tier": "Admin", "priority": 1, "subject": {"namespaces": {}}}})
}

fn page(next: &str, item: Value) -> Value {
    json!({"items": [item], "metadata": {"resourceVersion": "10", "continue": next}})
}

/// Whether `Synced` comes before or after these depends on the other kinds.
async fn expect_and_sync(updates: &mut Updates, expected: &[&str]) {
    let mut told = Vec::new();
    for _ in 0..=expected.len() {
        told.push(updates.next().await);
    }
    told.retain(|update| update != "Synced");
    assert_eq!(told, expected);
}

#[tokio::test]
async fn pol_20_the_kind_may_be_absent_appear_and_vanish() {
    let (mut server, mut updates) = Quiet::start(Scope { policies: true, ..Scope::default() }).await;
    server.lacks_policies(&[]).await;
    let mut waiting = server.next(&[DEFINITIONS, "watch=true", "resourceVersion=7"]).await.begin().await;
    waiting.send(&[event("BOOKMARK", &node("", 8)), event("ADDED", &node("definition", 9))].concat()).await;
    server.lacks_policies(&[node("definition", 9)]).await;
    server.json("limit=500", page("more", policy("a", 1))).await;
    server.json("continue=more", page("", policy("b", 2))).await;

    let mut watch =
        server.json("resourceVersion=10", json!({"type": "DELETED", "object": policy("a", 11)})).await;
    expect_and_sync(&mut updates, &["+a +b", "-a"]).await;
    let line = format!("{}\n", json!({"type": "ADDED", "object": policy("c", 12)}));
    for piece in line.as_bytes().chunks(20) {
        watch.send(piece).await;
        tokio::task::yield_now().await;
    }
    updates.expect(&["+c"]).await;
    drop(watch);
    server.json("resourceVersion=12", json!({"type": "ERROR", "object": {"code": 410}})).await;
    server.lacks_policies(&[]).await;
    assert!(["-b -c", "-c -b"].contains(&updates.next().await.as_str()));
}

#[tokio::test]
async fn pol_20_policies_outlast_an_unreadable_event_and_a_server_that_does_not_find_them() {
    let (mut server, mut updates) = Quiet::start(Scope { policies: true, ..Scope::default() }).await;
    server.json("limit=500", page("", policy("a", 1))).await;
    server.json("watch=true", json!("nonsense")).await;
    for _ in 0..6 {
        server.lacks_policies(&[node("definition", 9)]).await;
    }
    let unreadable = "the answer is not an API server's: an event about a ClusterNetworkPolicy cannot be read; \
        check the address, and any proxy on the way";
    let unserved = "the cluster defines clusternetworkpolicies but does not serve policy.networking.k8s.io/v1alpha2, \
        so changes to them are not seen; install a definition with that version, or upgrade podwire";
    expect_and_sync(&mut updates, &["+a", unreadable, unserved]).await;
    server.json("limit=500", page("", policy("a", 1))).await;
    updates.expect(&["healthy"]).await;
}

#[tokio::test]
async fn the_view_is_not_complete_while_defined_policies_cannot_be_listed() {
    let (mut server, mut updates) = Quiet::start(Scope { policies: true, ..Scope::default() }).await;
    for _ in 0..6 {
        server.lacks_policies(&[node("definition", 9)]).await;
    }
    assert!(updates.next().await.contains("does not serve"));
    server.json("limit=500", page("", policy("a", 1))).await;
    assert_eq!(updates.next().await, "+a");
}

fn pod(name: &str, version: u32, app: &str) -> Vec<u8> {
    let label = field(11, [field(1, "app"), field(2, app)].concat());
    field(1, [field(1, name), field(3, "ns"), field(6, version.to_string()), label].concat())
}

#[tokio::test]
async fn all_pods_are_watched_while_asked_for_and_told_only_when_a_kept_field_changes() {
    let (wanted, pods) = watch::channel(false);
    let (mut server, mut updates) =
        Quiet::start(Scope { pods_of: Some("n1".into()), pods, ..Scope::default() }).await;
    server.next(&[OWN_PODS]).await.answer(&list(10, "", &[pod("own", 1, "a")])).await;
    let _own = server.next(&[OWN_PODS, "watch=true"]).await.begin().await;
    for round in 0..2 {
        wanted.send_replace(true);
        server.next(&[ALL_PODS]).await.answer(&list(10, "", &[pod("far", 2, "a")])).await;
        let mut watch = server.next(&[ALL_PODS, "watch=true"]).await.begin().await;
        match round {
            0 => expect_and_sync(&mut updates, &["own: +ns/own", "+ns/far", "PodsListed"]).await,
            _ => updates.expect(&["+ns/far", "PodsListed"]).await,
        }
        watch
            .send(&[event("MODIFIED", &pod("far", 11, "a")), event("ADDED", &pod("new", 12, "a"))].concat())
            .await;
        updates.expect(&["+ns/new"]).await;
        watch.send(&event("MODIFIED", &pod("far", 13, "b"))).await;
        updates.expect(&["+ns/far"]).await;
        drop(watch);

        server.next(&[ALL_PODS, "resourceVersion=13"]).await.refuse(500, "boom").await;
        let _unanswered = server.next(&[ALL_PODS]).await;
        wanted.send_replace(false);
        updates
            .expect(&["cannot watch pods: the API server answers 500: boom", "PodsDropped", "healthy"])
            .await;
    }
}
