use podwire_model::Kind;

use crate::client::Wire;
use crate::harness::soon;
use crate::shop::{Shop, ask_from, client_at, get, ingress};

/// Each on a connection of its own, so that they reach both workers.
async fn passing(from: &str, path: &str, requests: usize) -> usize {
    let (mut passed, mut connections) = (0, Vec::new());
    for _ in 0..requests {
        let mut client = client_at(from).await;
        let status = client.get(&format!("http://web{path}")).await.status;
        assert!(matches!(status, 200 | 503), "{status}");
        passed += usize::from(status == 200);
        connections.push(client);
    }
    passed
}

#[tokio::test]
async fn a_rate_holds_for_each_client_and_ingress_across_workers_and_changes() {
    let limits = [("limit-rpm", "1"), ("limit-whitelist", "127.0.0.9")];
    let mut shop = Shop::open(&limits).await;
    assert_eq!(passing("127.0.0.2", "/", 10).await, 1 + 5);
    assert_eq!(passing("127.0.0.9", "/", 10).await, 10);

    shop.annotate(&[limits[0], ("proxy-body-size", "2m")]);
    shop.service("other", &[shop.web.address]);
    shop.put(Kind::Ingress, ingress("other", "/other", &[limits[0], ("limit-burst-multiplier", "2")]));
    assert_eq!(passing("127.0.0.2", "/", 4).await, 0);
    assert_eq!(passing("127.0.0.2", "/other", 5).await, 1 + 2);
    assert_eq!(passing("127.0.0.3", "/", 1).await, 1);
}

#[tokio::test]
async fn a_client_over_its_rate_is_served_again_when_it_has_waited() {
    let _shop = Shop::open(&[("limit-rps", "2"), ("limit-burst-multiplier", "1")]).await;
    assert_eq!(passing("127.0.0.1", "/", 3).await, 3);
    for awaited in [503, 200] {
        soon(async { while get("/", &[]).await.status != awaited {} }).await;
    }
}

#[tokio::test]
async fn open_websockets_count_as_connections_until_they_end() {
    let mut shop = Shop::open(&[("limit-connections", "2")]).await;
    let (first, mut second) = (Wire::websocket("web").await, Wire::websocket("web").await);
    shop.annotate(&[("limit-connections", "2"), ("proxy-body-size", "2m")]);
    assert_eq!(get("/", &[]).await.status, 503);
    assert_eq!(ask_from("127.0.0.2", "GET", "/", &[]).await.status, 200);
    drop(first);
    soon(async { while get("/", &[]).await.status != 200 {} }).await;
    second.expect_echo().await;
}
