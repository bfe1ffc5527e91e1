use std::time::Duration;

use podwire_model::cluster::Change;
use tokio::sync::mpsc::{self, Receiver};

use super::server::{Server, event, field, list, node, soon, status};
use crate::Update;
use crate::api::stream::MAX_OBJECT_BYTES;
use crate::api::{Api, Scope};

const FIRST: &str = "resourceVersion=0&limit=500";

pub struct Updates {
    receiver: Receiver<Update>,
    balancing: bool,
}

impl Updates {
    pub fn of(api: Api, scope: Scope) -> Updates {
        let (sender, receiver) = mpsc::channel(64);
        let balancing = scope.balancing.pools || scope.balancing.peers;
        tokio::spawn(async move { api.watch(scope, sender).await });
        Updates { receiver, balancing }
    }

    /// In short: `+put -removed !refused`.
    pub async fn next(&mut self) -> String {
        let short = |change: &Change| match change {
            Change::Put(object) => format!("+{}", object.reference().name),
            Change::Remove(object) => format!("-{}", object.name),
            Change::Problems(object, problems) => format!("!{}:{}", object.name, problems.len()),
        };
        let mut update = soon(self.receiver.recv()).await.unwrap();
        if update == Update::BalancingListed && !self.balancing {
            update = soon(self.receiver.recv()).await.unwrap();
        }
        match update {
            Update::Changes(changes) => changes.iter().map(short).collect::<Vec<_>>().join(" "),
            Update::LocalPods(changes) => format!("own: {}", changes.iter().map(short).collect::<String>()),
            Update::Health(fault) => fault.unwrap_or("healthy".into()),
            Update::BalancingHealth(fault) => format!("balancing: {}", fault.unwrap_or("healthy".into())),
            other => format!("{other:?}"),
        }
    }

    pub async fn expect(&mut self, updates: &[&str]) {
        for update in updates {
            assert_eq!(self.next().await, *update);
        }
    }
}

/// With the Nodes a and b, at version 10.
async fn synced(tune: impl FnOnce(&mut Api)) -> (Server, Updates) {
    let (server, mut api) = Server::start().await;
    tune(&mut api);
    let mut updates = Updates::of(api, Scope::default());
    server.list(FIRST).await.answer(&list(10, "", &[node("a", 1), node("b", 2)])).await;
    updates.expect(&["+a +b", "Synced"]).await;
    (server, updates)
}

#[tokio::test]
async fn api_1_api_2_a_watch_resumes_from_its_last_event_or_bookmark() {
    let (server, mut updates) = synced(|_| {}).await;
    let mut watch = server.watch(10).await.begin().await;
    for byte in event("ADDED", &node("c", 11)) {
        watch.send(&[byte]).await;
        tokio::task::yield_now().await;
    }
    updates.expect(&["+c"]).await;
    watch.send(&event("DELETED", &node("a", 12))).await;
    updates.expect(&["-a"]).await;
    drop(watch);
    server.watch(12).await.answer(&event("BOOKMARK", &node("", 40))).await;
    server.watch(40).await.answer(&event("MODIFIED", &node("b", 41))).await;
    updates.expect(&["+b"]).await;
}

#[tokio::test]
async fn api_3_api_4_a_new_list_is_never_older_and_gives_its_difference_in_one_step() {
    let (server, mut updates) = synced(|_| {}).await;
    server.watch(10).await.answer(&event("ERROR", &status(410, "too old"))).await;
    let many: Vec<_> = (0..600).map(|n| node(&format!("n{n}"), 15)).chain([node("b", 2)]).collect();
    server.list("resourceVersion=10").await.answer(&list(20, "", &many)).await;
    let added: String = (0..600).map(|n| format!("+n{n} ")).collect();
    updates.expect(&[&(added + "-a")]).await;

    server.watch(20).await.refuse(410, "too old").await;
    let mut behind = server.list("resourceVersion=20").await.head(504, "retry-after: 1\r\n").await;
    behind.send(br#"{"message": "Timeout: Too large resource version: 20, current: 5"}"#).await;
    drop(behind);
    server.list("limit=500").await.answer(&list(30, "", &[&many[..], &[node("a", 25)]].concat())).await;
    updates.expect(&["+a"]).await;
}

#[tokio::test]
async fn api_5_pages_are_followed_and_an_expired_token_starts_the_list_again() {
    let (server, api) = Server::start().await;
    let mut updates = Updates::of(api, Scope::default());
    server.list(FIRST).await.answer(&list(10, "x/=", &[node("a", 1)])).await;
    server.list("limit=500&continue=x%2F%3D").await.refuse(410, "expired").await;
    server.list("limit=500").await.answer(&list(20, "y", &[node("b", 2)])).await;
    server.list("limit=500&continue=y").await.answer(&list(20, "", &[node("c", 3)])).await;
    updates.expect(&["+b +c", "Synced"]).await;
    server.watch(20).await;
}

#[tokio::test]
async fn f37_a_list_that_breaks_off_removes_nothing_and_loses_nothing() {
    let (server, mut updates) = synced(|_| {}).await;
    server.watch(10).await.refuse(410, "too old").await;
    let whole = list(20, "", &[node("a", 15), node("b", 2)]);
    server.list("resourceVersion=10").await.answer(&whole[..whole.len() - 20]).await;
    updates.expect(&["the API server's answer broke off: it ends too early"]).await;
    server.list("resourceVersion=20").await.answer(&whole).await;
    updates.expect(&["+a", "healthy"]).await;
}

#[tokio::test]
async fn the_first_list_is_handed_on_before_it_ends_and_corrected_if_it_never_does() {
    let (server, api) = Server::start().await;
    let mut updates = Updates::of(api, Scope::default());
    let many: Vec<_> = (0..300).map(|n| node(&format!("n{n}"), 1)).collect();
    let whole = list(10, "", &many);
    let mut slow = server.list(FIRST).await.begin().await;
    slow.send(&whole[..whole.len() - 20]).await;
    assert_eq!(updates.next().await.split(' ').count(), 256);
    drop(slow);
    assert!(updates.next().await.contains("broke off"));
    server.list("resourceVersion=10").await.answer(&list(11, "", &many[1..257])).await;
    updates.expect(&["+n256 -n0", "healthy", "Synced"]).await;
}

#[tokio::test]
async fn f37_synced_waits_for_every_kind_and_service_cidrs_may_come_later() {
    let (server, api) = Server::start().await;
    let mut updates = Updates::of(api, Scope { services: true, ..Scope::default() });
    let (mut slices, mut cidrs, mut watches) = (None, Vec::new(), Vec::new());
    // The second request for ServiceCIDRs shows that the first refusal has been taken in.
    while slices.is_none() || cidrs.len() < 2 || watches.len() < 2 {
        let exchange = server.next().await;
        match &exchange.request {
            request if request.contains("watch=true") => watches.push(exchange.begin().await),
            request if request.contains("/endpointslices?") => slices = Some(exchange),
            request if request.contains("/servicecidrs?") && cidrs.is_empty() => {
                exchange.refuse(404, "not found").await;
                cidrs.push(None);
            }
            request if request.contains("/servicecidrs?") => cidrs.push(Some(exchange)),
            _ => exchange.answer(&list(10, "", &[])).await,
        }
    }
    assert_eq!(updates.receiver.try_recv(), Ok(Update::BalancingListed));
    assert!(updates.receiver.is_empty());
    slices.unwrap().answer(&list(10, "", &[])).await;
    updates.expect(&["Synced"]).await;
    cidrs.pop().flatten().unwrap().answer(&list(11, "", &[node("kubernetes", 11)])).await;
    updates.expect(&["+kubernetes"]).await;
}

#[tokio::test]
async fn api_6_a_busy_server_is_asked_again_ten_times_and_then_without_a_new_list() {
    let (server, mut updates) = synced(|_| {}).await;
    for _ in 0..=10 {
        assert!(updates.receiver.is_empty());
        let mut busy = server.watch(10).await.head(429, "retry-after: 0\r\n").await;
        busy.send(b"Too many requests\n").await;
    }
    updates.expect(&["cannot watch nodes: the API server answers 429: Too many requests"]).await;
    let _watch = server.watch(10).await.begin().await;
    updates.expect(&["healthy"]).await;
}

#[tokio::test]
async fn f38_a_silent_watch_is_replaced_and_is_no_fault() {
    let (server, mut updates) = synced(|api| api.pace.silence = Duration::from_millis(100)).await;
    let _silent = server.watch(10).await.begin().await;
    let mut next = server.watch(10).await.begin().await;
    next.send(&event("ADDED", &node("c", 11))).await;
    updates.expect(&["+c"]).await;
}

#[tokio::test]
async fn f38_two_silent_watches_in_a_row_lead_to_the_latest_list_even_if_it_is_older() {
    let (server, mut updates) = synced(|api| api.pace.silence = Duration::from_millis(500)).await;
    let _first = server.watch(10).await.begin().await;
    server.watch(10).await.answer(&event("BOOKMARK", &node("", 11))).await;
    let _first_again = server.watch(11).await.begin().await;
    let _second = server.watch(11).await.begin().await;
    server.list("limit=500").await.answer(&list(5, "", &[node("b", 1)])).await;
    updates.expect(&["+b -a"]).await;
    let _first_after_the_list = server.watch(5).await.begin().await;
    server.watch(5).await;
}

#[tokio::test]
async fn a_kind_that_never_changes_is_listed_ever_more_rarely() {
    let (server, _updates) = synced(|api| api.pace.silence = Duration::from_millis(100)).await;
    for silent_watches in [2, 4, 8] {
        let mut held = Vec::new();
        for _ in 0..silent_watches {
            held.push(server.watch(10).await.begin().await);
        }
        server.list("limit=500").await.answer(&list(10, "", &[node("a", 1), node("b", 2)])).await;
    }
}

#[tokio::test]
async fn an_error_in_a_watch_leads_to_a_list_unless_the_server_is_busy_or_away() {
    let (server, mut updates) = synced(|_| {}).await;
    server.watch(10).await.answer(&event("ERROR", &status(429, "busy"))).await;
    updates.expect(&["cannot watch nodes: the API server answers 429: busy"]).await;
    drop(server.watch(10).await);
    assert!(updates.next().await.starts_with("no answer from the API server"));
    server.watch(10).await.answer(&event("ERROR", &status(500, "boom"))).await;
    updates.expect(&["healthy", "cannot watch nodes: the API server answers 500: boom"]).await;
    server.list("limit=500").await.answer(&list(20, "", &[node("b", 2), node("c", 15)])).await;
    updates.expect(&["+c -a", "healthy"]).await;
    server.watch(20).await;
}

#[tokio::test]
async fn f38_a_server_that_never_answers_is_reported() {
    let (_server, mut api) = Server::start().await;
    api.pace.answer = Duration::from_millis(50);
    let fault = Updates::of(api, Scope::default()).next().await;
    assert!(fault.starts_with("no answer from the API server at http://127.0.0.1:"), "{fault}");
}

#[tokio::test]
async fn refusals_and_strangers_are_named_with_their_fix() {
    let (server, api) = Server::start().await;
    let mut updates = Updates::of(api, Scope::default());
    server
        .list(FIRST)
        .await
        .refuse(403, r#"nodes is forbidden: User "x" cannot list resource "nodes""#)
        .await;
    server.list(FIRST).await.refuse(401, "Unauthorized").await;
    server.list(FIRST).await.head(200, "content-type: text/html\r\n").await;
    server.list(FIRST).await.answer(b"hello").await;
    server.list(FIRST).await.refuse(500, "\x1b[2Jboom").await;
    let mut faults = String::new();
    for _ in 0..5 {
        faults += &(updates.next().await + "\n");
    }
    insta::assert_snapshot!(faults);
}

#[tokio::test]
async fn def_7_a_damaged_or_oversized_object_blocks_no_other() {
    let damaged = |name, version| [node(name, version), field(2, [0xff])].concat();
    let huge = |name, version| [node(name, version), field(9, vec![0; MAX_OBJECT_BYTES as usize])].concat();
    let (server, api) = Server::start().await;
    let mut updates = Updates::of(api, Scope::default());
    let items = [damaged("a", 1), huge("b", 2), vec![0xff], node("c", 3)];
    server.list(FIRST).await.answer(&list(10, "", &items)).await;
    updates.expect(&["-a !a:1 -b !b:1 +c", "Synced"]).await;

    let mut watch = server.watch(10).await.begin().await;
    watch.send(&event("MODIFIED", &huge("c", 11))).await;
    updates.expect(&["-c !c:1"]).await;
    watch.send(&[&[0, 0, 0, 1, 0xff][..], &event("NEWS", &node("x", 12))].concat()).await;
    watch.send(&event("MODIFIED", &node("a", 13))).await;
    updates.expect(&["+a !a:0"]).await;
    watch.send(&event("MODIFIED", &node("a", 14))[..20]).await;
    drop(watch);
    server.watch(13).await;
}
