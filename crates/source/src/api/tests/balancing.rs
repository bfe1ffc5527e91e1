//! The watches of pools, peers and Secrets, which come whole or not at all.

use serde_json::{Value, json};

use super::server::{Exchange, Server, event, field, list};
use super::watch::Updates;
use crate::api::{Balancing, Scope};

const OURS: &str = "/apis/podwire.io/v1alpha1/bgppeers?";
const METALLBS: &str = "/apis/metallb.io/v1beta2/namespaces/metallb-system/bgppeers?";
const SECRET: &str = "/api/v1/namespaces/kube-system/secrets?fieldSelector=metadata.name%3Dkey&";
const FORBIDDEN: &str = "User \"agent\" cannot list that";

/// Serves Nodes by itself, and keeps every other request until the test asks for it.
struct Waiting {
    server: Server,
    requests: Vec<Exchange>,
}

impl Waiting {
    async fn start(metallb_namespace: &str) -> (Waiting, Updates) {
        let (server, api) = Server::start().await;
        let metallb_namespace = metallb_namespace.into();
        let balancing = Balancing { peers: true, secrets: true, metallb_namespace, ..Balancing::default() };
        (Waiting { server, requests: Vec::new() }, Updates::of(api, Scope { balancing, ..Scope::default() }))
    }

    async fn take(&mut self, path: &str, query: &str) -> Exchange {
        loop {
            let wanted = |it: &Exchange| it.request.contains(path) && it.request.contains(query);
            if let Some(index) = self.requests.iter().position(wanted) {
                return self.requests.remove(index);
            }
            self.requests.push(self.server.next().await);
        }
    }

    async fn list_nodes(&mut self) {
        self.take("/nodes?", "limit").await.answer(&list(1, "", &[])).await;
    }

    async fn json(&mut self, path: &str, query: &str, body: Value) -> Exchange {
        let mut exchange = self.take(path, query).await.head(200, "content-type: application/json\r\n").await;
        exchange.send(format!("{body}\n").as_bytes()).await;
        exchange
    }

    async fn list_peers(&mut self, path: &str, peers: &[Value]) {
        self.json(path, "limit", json!({"items": peers, "metadata": {"resourceVersion": "10"}})).await;
    }
}

fn peer(name: &str, secret: Option<&str>) -> Value {
    let secret = secret.map(|name| json!({"name": name}));
    let spec = json!({"myASN": 1, "peerASN": 2, "peerAddress": "192.0.2.1", "passwordSecret": secret});
    json!({"metadata": {"name": name, "resourceVersion": "11"}, "spec": spec})
}

fn secret(version: &str) -> Vec<u8> {
    let meta = field(1, [field(1, "key"), field(3, "kube-system"), field(6, version)].concat());
    [meta, field(2, [field(1, "password"), field(2, "sesame")].concat())].concat()
}

#[tokio::test]
async fn a_missing_right_holds_back_every_peer_and_not_the_network() {
    let (mut server, mut updates) = Waiting::start("metallb-system").await;
    server.list_peers(OURS, &[peer("gone", None)]).await;
    let deleted = json!({"type": "DELETED", "object": peer("gone", None)});
    let added = json!({"type": "ADDED", "object": peer("new", None)});
    server.json(OURS, "watch", deleted).await;
    server.json(OURS, "watch", added).await;
    let _watch = server.take(OURS, "watch").await;
    server.take(METALLBS, "limit").await.refuse(403, FORBIDDEN).await;
    assert!(
        updates.next().await.contains(r#"{apiGroups: ["metallb.io"], resources: [bgppeers], verbs: [list]}"#)
    );
    server.list_nodes().await;
    updates.expect(&["Synced"]).await;

    server.take(METALLBS, "limit").await.refuse(404, "not found").await;
    server
        .take("customresourcedefinitions", "bgppeers.metallb.io&limit")
        .await
        .answer(&list(7, "", &[]))
        .await;
    updates.expect(&["balancing: healthy", "-gone +new", "BalancingListed"]).await;
}

#[tokio::test]
async fn a_server_that_is_silent_about_peers_does_not_hold_back_the_network() {
    let (mut server, mut updates) = Waiting::start("").await;
    server.list_nodes().await;
    updates.expect(&["Synced"]).await;
}

#[tokio::test]
async fn lb_12_a_secret_is_watched_by_name_while_a_peer_names_it() {
    let (mut server, mut updates) = Waiting::start("").await;
    server.list_peers(OURS, &[]).await;
    updates.expect(&["BalancingListed"]).await;
    let mut peers =
        server.json(OURS, "watch", json!({"type": "ADDED", "object": peer("a", Some("key"))})).await;
    server.take(SECRET, "limit").await.refuse(403, FORBIDDEN).await;
    updates.expect(&["+a !kube-system/key:1"]).await;

    server.take(SECRET, "limit").await.answer(&list(20, "", &[secret("1")])).await;
    updates.expect(&["+kube-system/key !kube-system/key:0"]).await;
    let mut watch = server.take(SECRET, "watch").await.begin().await;
    watch.send(&event("MODIFIED", &secret("21"))).await;
    updates.expect(&["+kube-system/key"]).await;

    peers.send(format!("{}\n", json!({"type": "DELETED", "object": peer("a", None)})).as_bytes()).await;
    updates.expect(&["-a -kube-system/key"]).await;
}
