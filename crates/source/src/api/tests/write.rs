use podwire_model::{Kind, ObjectName, ObjectRef, Problem};
use serde_json::Value;
use tokio::sync::mpsc;

use super::server::{Server, UID, list, node, soon};
use crate::Update;
use crate::api::Scope;

#[tokio::test]
async fn all_nodes_report_a_problem_as_the_same_event_on_the_objects_uid() {
    let (server, api) = Server::start().await;
    let (sender, mut updates) = mpsc::channel(4);
    let watcher = api.clone();
    tokio::spawn(async move { watcher.watch(Scope::default(), sender).await });
    server.next().await.answer(&list(10, "", &[node("a", 1)])).await;
    while soon(updates.recv()).await != Some(Update::Synced) {}
    let _watch = server.watch(10).await.begin().await;

    let report = async |cause: &str, reporter: &str, code| {
        let object = ObjectRef { kind: Kind::Node, name: ObjectName::global("a") };
        let problem = Problem { object, reason: "Bad".into(), cause: cause.into(), fix: "é".repeat(1000) };
        let (outcome, event) = tokio::join!(api.report(&problem, reporter), async {
            let exchange = server.next().await;
            assert_eq!(exchange.request, "POST /api/v1/namespaces/default/events");
            let event: Value = serde_json::from_slice(&exchange.body).unwrap();
            exchange.head(code, "").await;
            event
        });
        outcome.unwrap();
        event
    };
    let first = report("one", "node-1", 201).await;
    assert_eq!(first["involvedObject"]["uid"], UID);
    assert!(first["message"].as_str().is_some_and(|text| text.starts_with("one; é") && text.len() <= 1024));
    assert_eq!(report("one", "node-2", 409).await["metadata"], first["metadata"]);
    assert_ne!(report("two", "node-1", 201).await["metadata"], first["metadata"]);
}

#[tokio::test]
async fn node_2_a_refused_announcement_names_the_missing_rule() {
    let (server, api) = Server::start().await;
    let (outcome, ()) = tokio::join!(api.announce_node("a", 1500), async {
        let exchange = server.next().await;
        assert_eq!(exchange.request, "PATCH /api/v1/nodes/a/status");
        exchange.refuse(403, r#"User "x" cannot patch resource "nodes/status""#).await;
    });
    let error = outcome.unwrap_err().to_string();
    assert!(error.ends_with(r#"{apiGroups: [""], resources: [nodes/status], verbs: [patch]}"#), "{error}");
}

#[tokio::test]
async fn a_nodes_ranges_take_one_get() {
    let (server, api) = Server::start().await;
    let ranges = async |code, body: &str| {
        let (outcome, ()) = tokio::join!(api.pod_cidrs_of("a"), async {
            let exchange = server.next().await;
            assert_eq!(exchange.request, "GET /api/v1/nodes/a");
            exchange.head(code, "").await.send(body.as_bytes()).await;
        });
        outcome.map_or_else(|error| error.to_string(), |ranges| format!("{ranges:?}"))
    };
    let node = r#"{"metadata": {"name": "a"}, "spec": {"podCIDR": "10.244.1.0/24"}}"#;
    assert_eq!(ranges(200, node).await, "[10.244.1.0/24]");
    assert!(ranges(404, "").await.ends_with("there is no Node named a"));
}
