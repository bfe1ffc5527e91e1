//! Backends that go away, and which requests may then be sent again.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;

use crate::backend::{Backend, Puppet};
use crate::client::{Client, Wire};
use crate::harness::*;

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

fn request(method: &str, body: &str) -> String {
    format!("{method} / HTTP/1.1\r\nHost: web\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

#[tokio::test]
async fn any_request_goes_on_to_another_endpoint_when_one_refuses() {
    let (mut rig, backend) = (Rig::start(), Backend::start().await);
    let dead = [1, 2, 3].map(|port| ([127, 0, 0, 1], port).into());
    let mut client = Client::plain().await;
    for protocol in [HTTP1, HTTP2] {
        rig.serve("web", &[&dead[..], &[backend.address]].concat(), protocol);
        for _ in 0..8 {
            assert_eq!(client.ask(Request::post("http://web/"), "order").await.seen()["body"], "order");
        }
    }
    rig.serve("web", &dead, HTTP1);
    assert_eq!(client.get("http://web/").await.status, 502);
    rig.expect_metric(r#"failures_total{reason="connect_failed"} 1"#).await;
}

#[tokio::test]
async fn a_request_that_a_backend_drops_is_repeated_only_if_that_is_harmless() {
    let (mut rig, puppet) = (Rig::start(), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP1);
    let large = "a".repeat(70_000) + ".";
    for (method, body, repeated) in
        [("GET", "", true), ("PUT", "all.", true), ("POST", "all.", false), ("PUT", &large, false)]
    {
        let end = if body.is_empty() { "\r\n\r\n" } else { "." };
        let mut client = Wire::saying(request(method, body)).await;
        let mut server = puppet.accept().await;
        let mut sent = if body.is_empty() { String::new() } else { server.head().await };
        sent += &server.until(end).await;
        drop(server);
        if repeated {
            let mut server = puppet.accept().await;
            assert_eq!(server.until(&sent).await, sent);
            server.say("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n").await;
        }
        assert_eq!(client.status().await, if repeated { 200 } else { 502 }, "{method}");
    }
    rig.expect_metric("retries_total 2").await;
}

#[tokio::test]
async fn a_stale_pooled_connection_fails_no_request() {
    let (mut rig, puppet) = (Rig::start(), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP1);
    let mut client = Wire::saying(request("GET", "")).await;
    let mut first = puppet.asked().await;
    first.say(OK).await;
    assert_eq!(client.status().await, 200);

    // The server's idle timeout crosses the next request.
    client.say(request("GET", "")).await;
    first.head().await;
    drop(first);
    let mut second = puppet.asked().await;
    second.say(OK).await;
    assert_eq!(client.status().await, 200);

    // A POST is not put at that risk.
    tokio::time::sleep(Duration::from_millis(600)).await;
    client.say(request("POST", "")).await;
    puppet.asked().await.say(OK).await;
    assert_eq!((client.status().await, &*second.rest().await), (200, ""));
}

#[tokio::test]
async fn a_grpc_call_that_a_backend_declines_is_repeated_with_its_body() {
    let (mut rig, puppet) = (Rig::start(), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP2);
    let mut client = Client::connect(true, false).await;
    let asking = tokio::spawn(async move { client.ask(Request::post("http://web/"), "the call").await });

    // SETTINGS, and then a GOAWAY that says that no stream was processed.
    let mut leaving = puppet.accept().await;
    leaving.say(b"\0\0\0\x04\0\0\0\0\0").await;
    leaving.skip_past(b"the call").await;
    leaving.say(b"\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\0").await;

    for refuses in [true, false] {
        let mut connection = h2::server::handshake(puppet.accept().await.0).await.unwrap();
        let (mut request, mut respond) = connection.accept().await.unwrap().unwrap();
        tokio::spawn(async move { connection.accept().await.is_some() });
        let body: Bytes = soon(request.body_mut().data()).await.unwrap().unwrap();
        if refuses {
            respond.send_reset(h2::Reason::REFUSED_STREAM);
        } else {
            respond.send_response(Response::new(()), false).unwrap().send_data(body, true).unwrap();
        }
    }
    assert_eq!(asking.await.unwrap().body, "the call");
}

#[tokio::test]
async fn long_calls_beyond_a_backends_streams_get_another_connection() {
    let (mut rig, puppet) = (Rig::start(), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP2);
    tokio::spawn(async move {
        loop {
            let handshake = h2::server::Builder::new()
                .max_concurrent_streams(2)
                .handshake::<_, Bytes>(puppet.accept().await.0);
            tokio::spawn(async move {
                let (mut connection, mut open) = (handshake.await.unwrap(), Vec::new());
                while let Some(Ok((_, mut respond))) = connection.accept().await {
                    open.push(respond.send_response(Response::new(()), false));
                }
            });
        }
    });
    let (mut client, mut calls) = (Client::connect(true, false).await, Vec::new());
    for _ in 0..5 {
        calls.push(
            client.send(Request::post("http://web/").body(Full::<Bytes>::default()).unwrap()).await.unwrap(),
        );
    }
    assert!(calls.iter().all(|call| call.status() == 200));
}
