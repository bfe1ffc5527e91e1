//! Too much, too many and too slow.

use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use podwire_proxy::Limits;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

use crate::backend::{Backend, Puppet};
use crate::client::{Client, Wire};
use crate::harness::*;

const GET: &str = "GET / HTTP/1.1\r\nHost: web\r\n\r\n";
const SHORT: Duration = Duration::from_millis(500);

#[tokio::test]
async fn a_head_that_is_too_large_gets_431() {
    let (mut rig, backend) = (Rig::start(), Backend::start().await);
    rig.serve("web", &[backend.address], HTTP1);
    let one = |length| format!("Cookie: {}\r\n", "a".repeat(length));
    for (headers, status) in
        [(one(32_000), 200), (one(33_000), 431), (one(3_000_000), 431), (one(1).repeat(101), 431)]
    {
        let mut wire = Wire::saying(format!("GET / HTTP/1.1\r\nHost: web\r\n{headers}\r\n")).await;
        assert_eq!(wire.status().await, status, "{} bytes", headers.len());
    }
    let mut client = Client::connect(true, false).await;
    assert_eq!(client.ask(Request::get("http://web/").header("a", "a".repeat(33_000)), "").await.status, 431);
    assert_eq!(client.get("http://web/").await.status, 200);
}

#[tokio::test]
async fn ing_14_a_body_above_the_limit_gets_413_announced_or_not() {
    let (mut rig, backend) = (Rig::start(), Backend::start().await);
    for protocol in [HTTP1, HTTP2] {
        rig.serve("web", &[backend.address], protocol);
        rig.options("web", protocol, |options| options.body_limit = Some(1000));
        // The largest is still being sent when the answer comes.
        for (length, status) in [(1000, 200), (1001, 413), (8_000_000, 413)] {
            let body = "a".repeat(length);
            for framed in [
                format!("Content-Length: {length}\r\n\r\n{body}"),
                format!("Transfer-Encoding: chunked\r\n\r\n{length:x}\r\n{body}\r\n0\r\n\r\n"),
            ] {
                let mut wire = Wire::saying(format!("POST / HTTP/1.1\r\nHost: web\r\n{framed}")).await;
                assert_eq!(wire.status().await, status, "{length} bytes, {protocol:?}");
            }
        }
    }
    let asking = "POST / HTTP/1.1\r\nHost: web\r\nExpect: 100-continue\r\nContent-Length: 1001\r\n\r\n";
    assert_eq!(Wire::saying(asking).await.status().await, 413);
}

#[tokio::test]
async fn a_client_that_trickles_or_says_nothing_is_cut_off() {
    let rig = Rig::limited(Limits { first_request: SHORT, ..Limits::default() });
    let mut silent =
        [Wire::to(PLAIN).await, Wire::to(TLS).await, Wire::saying("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await];
    let mut trickling = Wire::saying("GET / HTTP/1.1\r\nA: ").await;
    soon(async {
        while trickling.0.write_all(b"a").await.is_ok() {
            sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
    for wire in &mut silent {
        wire.rest().await;
    }
    rig.expect_metric(r#"connections_closed_total{reason="slow"} 4"#).await;
}

#[tokio::test]
async fn an_idle_connection_is_closed_but_not_one_that_awaits_its_backend() {
    let (mut rig, puppet) =
        (Rig::limited(Limits { idle: SHORT, stall: SHORT, ..Limits::default() }), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP1);
    let mut client = Wire::saying(GET).await;
    let mut server = puppet.asked().await;
    for part in ["HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nla", "te"] {
        sleep(SHORT * 3 / 2).await;
        server.say(part).await;
    }
    assert!(client.rest().await.ends_with("late"));
}

#[tokio::test]
async fn a_body_that_stalls_gets_408() {
    let (mut rig, backend) =
        (Rig::limited(Limits { stall: SHORT, ..Limits::default() }), Backend::start().await);
    rig.serve("web", &[backend.address], HTTP1);
    let all =
        Wire::saying("POST / HTTP/1.1\r\nHost: web\r\nContent-Length: 9\r\n\r\nhalf").await.rest().await;
    assert!(all.starts_with("HTTP/1.1 408"), "{all}");
}

/// How much could be written before the proxy closed the connection.
async fn flood(wire: &mut Wire) -> usize {
    let (chunk, mut written) = (vec![b'a'; 1 << 16], 0);
    while soon(wire.0.write_all(&chunk)).await.is_ok() {
        written += chunk.len();
        assert!(written < 64 << 20, "more than the sockets hold, so the proxy has buffered it");
    }
    written
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_its_backend_back_and_is_cut_off() {
    let (mut rig, puppet) =
        (Rig::limited(Limits { stall: SHORT, ..Limits::default() }), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP1);
    let _deaf = Wire::saying(GET).await;
    // This one reads its socket, but never opens the stream's window.
    let mut client = Client::connect(true, false).await;
    let _unread = tokio::spawn(async move {
        (client.send(Request::get("http://web/").body(Full::<Bytes>::default()).unwrap()).await, client)
    });
    for _ in 0..2 {
        let mut server = puppet.asked().await;
        server.say("HTTP/1.1 200 OK\r\n\r\n").await;
        assert!(flood(&mut server).await > 0);
    }
    rig.expect_metric(r#"connections_closed_total{reason="slow"} 2"#).await;
}

#[tokio::test]
async fn ing_15_a_silent_backend_runs_out_of_time_at_every_stage() {
    let (mut rig, puppet) = (Rig::start(), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP1);
    rig.options("web", HTTP1, |options| options.timeouts.read = 1);
    rig.serve("deaf", &[puppet.address], HTTP1);
    rig.options("deaf", HTTP1, |options| options.timeouts.send = 1);
    // The loopback device drops what is not for this host.
    ip("route add 192.0.2.0/24 dev lo src 127.0.0.1");
    rig.serve("gone", &["192.0.2.1:80".parse().unwrap()], HTTP1);
    rig.options("gone", HTTP1, |options| options.timeouts.connect = 1);

    let mut unconnected = Wire::saying(GET.replace("web", "gone")).await;
    let (mut unanswered, _first) = (Wire::saying(GET).await, puppet.asked().await);
    let (mut unfinished, mut second) = (Wire::saying(GET).await, puppet.asked().await);
    second.say("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf").await;
    let mut quiet =
        Wire::saying("GET / HTTP/1.1\r\nHost: web\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
            .await;
    let mut third = puppet.asked().await;
    third.say("HTTP/1.1 101 Go\r\nUpgrade: websocket\r\n\r\n").await;
    let mut unread =
        Wire::saying("POST / HTTP/1.1\r\nHost: deaf\r\nContent-Length: 9999999999\r\n\r\n").await;
    let _fourth = puppet.asked().await;
    let (mut from, mut to) = unread.0.split();
    let mut status = [0; 12];
    tokio::select! {
        read = soon(tokio::io::AsyncReadExt::read_exact(&mut from, &mut status)) => read.unwrap(),
        _ = async { tokio::io::copy(&mut tokio::io::repeat(0), &mut to).await } => panic!("no answer"),
    };

    assert_eq!(&status, b"HTTP/1.1 504");
    assert_eq!([unconnected.status().await, unanswered.status().await], [504, 504]);
    assert!(unfinished.rest().await.ends_with("half"));
    assert!(quiet.rest().await.starts_with("HTTP/1.1 101"));
    rig.expect_metric(r#"failures_total{reason="backend_timeout"} 3"#).await;
    rig.expect_metric(r#"failures_total{reason="connect_timeout"} 1"#).await;
}

#[tokio::test]
async fn connections_beyond_the_limit_are_closed_until_there_is_room() {
    let (mut rig, backend) =
        (Rig::limited(Limits { connections: 2, ..Limits::default() }), Backend::start().await);
    rig.serve("web", &[backend.address], HTTP1);
    let (mut first, second) = (Wire::websocket("web").await, Wire::websocket("web").await);
    assert_eq!(Wire::to(PLAIN).await.rest().await, "");
    rig.expect_metric(r#"connections_closed_total{reason="limit"} 1"#).await;
    drop(second);
    rig.expect_metric("connections 1").await;
    assert_eq!(Wire::saying(GET).await.status().await, 200);
    first.expect_echo().await;
}

#[tokio::test]
async fn requests_beyond_the_limit_get_503_and_a_client_that_leaves_frees_its_backend() {
    let (mut rig, puppet) =
        (Rig::limited(Limits { requests: 1, ..Limits::default() }), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP1);
    let (waiting, mut server) = (Wire::saying(GET).await, puppet.asked().await);
    assert_eq!(Client::plain().await.get("http://nowhere/").await.status, 503);
    drop(waiting);
    assert_eq!(server.rest().await, "");
    assert_eq!(rig.log(2).await[1]["status"], 499);
    assert_eq!(Client::plain().await.get("http://nowhere/").await.status, 404);
}

#[tokio::test]
async fn an_http2_client_is_told_how_many_streams_it_may_open() {
    let _rig = Rig::start();
    let (sender, connection) = h2::client::handshake(Wire::to(PLAIN).await.0).await.unwrap();
    tokio::spawn(connection);
    eventually(|| Some(sender.current_max_send_streams()).filter(|&it| it != 100).map(|it| it.to_string()))
        .await;
}

#[tokio::test]
async fn a_last_frame_that_is_not_taken_ends_a_connection_however_busy() {
    let (mut rig, puppet) =
        (Rig::limited(Limits { stall: SHORT, ..Limits::default() }), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP1);
    let handshake =
        h2::client::Builder::new().initial_window_size(0).handshake::<_, Bytes>(Wire::to(PLAIN).await.0);
    let (mut sender, connection) = handshake.await.unwrap();
    let connection = tokio::spawn(connection);
    let (response, _) = sender.send_request(Request::get("http://web/").body(()).unwrap(), true).unwrap();
    let mut server = puppet.asked().await;
    server.say("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n").await;
    let _unread = soon(response).await.unwrap();
    server.say("last").await;
    soon(async {
        while !connection.is_finished() {
            if let Ok((other, _)) =
                sender.send_request(Request::head("http://nowhere/").body(()).unwrap(), true)
            {
                let _ = other.await;
            }
            sleep(SHORT / 10).await;
        }
    })
    .await;
    rig.expect_metric(r#"connections_closed_total{reason="slow"} 1"#).await;
}
