//! New tables under load, and the end.

use std::cell::Cell;
use std::time::{Duration, Instant};

use http::Request;
use podwire_model::http::{Action, Door, Listener, Route};
use tokio::net::{TcpListener, TcpStream};

use crate::backend::{Backend, Puppet};
use crate::client::{Client, Wire};
use crate::harness::*;
use crate::tls::{install, served};

const GET: &str = "GET / HTTP/1.1\r\nHost: web\r\n\r\n";

#[tokio::test]
async fn f33_route_changes_renewals_and_rolling_backends_fail_no_request() {
    let (mut rig, chat) = (Rig::with(|config| config.threads = 2), Backend::start().await);
    let mut backends = vec![Backend::start().await, Backend::start().await];
    let publish = |rig: &mut Rig, backends: &[Backend]| {
        let addresses = Vec::from_iter(backends.iter().map(|it| it.address));
        rig.serve("web", &addresses, HTTP1);
        rig.serve("grpc", &addresses, HTTP2);
    };
    publish(&mut rig, &backends);
    rig.serve("chat", &[chat.address], HTTP1);
    let mut websocket = Wire::websocket("chat").await;

    let (done, answered) = (Cell::new(false), [const { Cell::new(0) }; 3]);
    let load = async |index: usize, http2, tls, method, url| {
        let mut client = Client::connect(http2, tls).await;
        while !done.get() {
            let answer = client.ask(Request::builder().method(method).uri(url), "work").await;
            assert_eq!(answer.seen()["body"], "work");
            answered[index].update(|count| count + 1);
        }
    };
    let changes = async {
        let mut probe = Client::plain().await;
        for change in 0..1000 {
            let status = 400 + change % 100;
            let action = Action::Refuse { status, reason: String::new() };
            rig.routes("busy", [Route { action, ..route("busy", HTTP1) }]);
            if change % 50 == 0 {
                assert_eq!(probe.get("http://busy/").await.status, status);
                let renewed = install(&mut rig, Door::Ingress, "web", certificate("web"));
                assert_eq!(served(TLS, "web").await, renewed);
                // As in a cluster, the pod may stop before the proxy hears of it.
                backends.remove(0);
                let before = answered.each_ref().map(Cell::get);
                let stuck =
                    || (0..3).find(|&it| answered[it].get() < before[it] + 2).map(|it| it.to_string());
                eventually(stuck).await;
                backends.push(Backend::start().await);
                publish(&mut rig, &backends);
                websocket.expect_echo().await;
            }
            tokio::task::yield_now().await;
        }
        done.set(true);
    };
    tokio::join!(
        changes,
        load(0, false, false, "GET", "http://web/"),
        load(1, false, true, "PUT", "https://web/"),
        load(2, true, true, "PUT", "https://grpc/"),
    );
}

#[tokio::test]
async fn listeners_come_and_go_and_a_port_that_is_taken_blocks_no_other() {
    let (mut rig, backend) = (Rig::start(), Backend::start().await);
    rig.serve("web", &[backend.address], HTTP1);
    let squatter = TcpListener::bind("127.0.0.1:20000").await.unwrap();
    for port in [20_000, 20_001] {
        rig.tables.listeners.insert(port, Listener { door: Door::Ingress, tls: false, public_port: 81 });
    }
    let errors = rig.proxy.set(rig.tables.clone().into());
    assert_eq!(Vec::from_iter(errors.iter().map(|it| it.port)), [20_000]);
    let mut held = Client::over(Wire::to(20_001).await.0, false).await;

    drop(squatter);
    rig.tables.listeners.remove(&20_001);
    rig.apply();
    assert!(TcpStream::connect("127.0.0.1:20001").await.is_err());
    assert_eq!(held.get("http://web/").await.status, 200);

    rig.tables.listeners.insert(20_000, Listener { door: Door::Ingress, tls: true, public_port: 444 });
    rig.apply();
    assert!(served(20_000, "web").await.is_some());
}

#[tokio::test]
async fn a_drain_answers_what_has_begun_and_then_ends() {
    let (mut rig, puppet) = (Rig::start(), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP1);
    let (mut waiting, mut first) = (Wire::saying(GET).await, puppet.asked().await);
    let mut client = Client::connect(true, true).await;
    let asking = tokio::spawn(async move { (client.get("https://web/").await.status, client) });
    let (mut second, mut idle) = (puppet.asked().await, Wire::to(PLAIN).await);

    let clients = async {
        assert!(TcpStream::connect(("127.0.0.1", PLAIN)).await.is_err());
        assert_eq!(idle.rest().await, "");
        for server in [&mut first, &mut second] {
            server.say("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlast").await;
        }
        let all = waiting.rest().await;
        assert!(all.contains("Connection: close") && all.ends_with("last"), "{all}");
        drop(waiting);
        asking.await.unwrap()
    };
    let draining = soon(rig.proxy.drain(Instant::now() + Duration::from_secs(600)));
    let (left, (status, _still_held)) = tokio::join!(biased; draining, clients);
    assert_eq!((left, status), (0, 200));
}

#[tokio::test]
async fn a_websocket_lasts_until_the_drains_deadline_and_is_logged() {
    let (mut rig, backend) = (Rig::start(), Backend::start().await);
    rig.serve("web", &[backend.address], HTTP1);
    let mut websocket = Wire::websocket("web").await;
    assert_eq!(rig.proxy.drain(Instant::now() + Duration::from_millis(1200)).await, 1);
    websocket.expect_echo().await;
    assert_eq!(rig.end().lines().count(), 1);
    assert_eq!(websocket.rest().await, "");
}
