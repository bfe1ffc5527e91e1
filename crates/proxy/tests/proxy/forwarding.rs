//! Requests that are in order, and what becomes of them.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use podwire_model::http::*;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::backend::{Backend, Puppet};
use crate::client::{Client, Wire};
use crate::harness::*;

const BOTH: [bool; 2] = [false, true];

#[tokio::test]
async fn ing_16_every_kind_of_client_reaches_every_kind_of_backend_over_one_connection() {
    let mut rig = Rig::start();
    let large = Bytes::from_iter((0..400_000_u32).map(|n| (n % 251) as u8));
    for protocol in BOTH.map(|http2| BOTH.map(|tls| BackendProtocol { http2, tls })).concat() {
        let backend = Backend::with(protocol.tls).await;
        rig.serve("web", &[backend.address], protocol);
        let mut sources = Vec::new();
        for (http2, tls) in BOTH.map(|http2| BOTH.map(|tls| (http2, tls))).concat() {
            let mut client = Client::connect(http2, tls).await;
            let seen = client.get("http://WEB:81/a?b=c").await.seen();
            let expected = match protocol {
                BackendProtocol { http2: false, .. } => json!(["HTTP/1.1", "/a?b=c", "WEB:81"]),
                BackendProtocol { tls: false, .. } => json!(["HTTP/2.0", "http://WEB:81/a?b=c", null]),
                BackendProtocol { .. } => json!(["HTTP/2.0", "https://WEB:81/a?b=c", null]),
            };
            assert_eq!(json!([seen["version"], seen["target"], seen["headers"]["host"]]), expected);
            sources.extend([seen["from"].clone(), client.get("http://web/").await.seen()["from"].clone()]);
            assert!(client.ask(Request::post("http://web/echo"), large.clone()).await.body == large);
        }
        assert!(sources.chunks(2).all(|pair| pair[0] == pair[1]), "{sources:?}");
    }
}

#[tokio::test]
async fn grpc_streams_in_both_directions_and_ends_with_trailers() {
    let (mut rig, backend) = (Rig::start(), Backend::start().await);
    rig.serve("web", &[backend.address], HTTP2);
    let mut client = Client::connect(true, true).await;
    let call = |path| Request::post(format!("https://web{path}")).header("te", "trailers");
    assert_eq!(client.ask(call("/"), "").await.seen()["headers"]["te"], "trailers");

    let (mut up, body) = Channel::<Bytes>::new(1);
    let mut down = client.send(call("/echo").body(body).unwrap()).await.unwrap().into_body();
    for message in (0..20).map(|n| Bytes::from(format!("message {n}"))) {
        up.send_data(message.clone()).await.unwrap();
        assert_eq!(soon(down.frame()).await.unwrap().unwrap().into_data().unwrap(), message);
    }
    let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 7.into())]);
    up.send_trailers(trailers.clone()).await.unwrap();
    assert_eq!(soon(down.collect()).await.unwrap().trailers(), Some(&trailers));
}

#[tokio::test]
async fn a_grpc_server_may_finish_while_its_client_still_sends() {
    let (mut rig, puppet) = (Rig::start(), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP2);
    let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 8.into())]);
    let sent = trailers.clone();
    tokio::spawn(async move {
        let mut connection = h2::server::handshake(puppet.accept().await.0).await.unwrap();
        while let Some(Ok((_, mut respond))) = connection.accept().await {
            let mut stream = respond.send_response(http::Response::new(()), false).unwrap();
            stream.send_data(Bytes::from("enough"), false).unwrap();
            stream.send_trailers(sent.clone()).unwrap();
        }
    });
    let (_up, body) = Channel::<Bytes>::new(1);
    let mut client = Client::connect(true, false).await;
    let response = client.send(Request::post("http://web/").body(body).unwrap()).await.unwrap();
    let whole = soon(response.collect()).await.unwrap();
    assert_eq!(whole.trailers(), Some(&trailers));
    assert_eq!(whole.to_bytes(), "enough");
}

#[tokio::test]
async fn ing_6_a_websocket_passes_with_its_early_bytes_and_its_half_close() {
    let (mut rig, puppet) = (Rig::start(), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP1);
    let upgrade = "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let mut client = Wire::saying(format!("GET / HTTP/1.1\r\nHost: web\r\n{upgrade}early")).await;
    let mut server = puppet.accept().await;
    assert!(server.head().await.contains("Connection: upgrade\r\nUpgrade: websocket"));
    server.say(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}hello")).await;
    assert_eq!((client.status().await, &*client.until("o").await), (101, "hello"));
    client.0.shutdown().await.unwrap();
    assert_eq!(server.rest().await, "early");
    server.say("bye").await;
    drop(server);
    assert_eq!(client.rest().await, "bye");
    let line = &rig.log(1).await[0];
    assert_eq!(json!([line["status"], line["bytes"]]), json!([101, 8]));
}

#[tokio::test]
async fn ing_10_forwarded_headers_are_the_proxys_own() {
    let (mut rig, backend) = (Rig::start(), Backend::start().await);
    rig.serve("web", &[backend.address], HTTP1);
    let claims = "x-forwarded-for x-forwarded-host x-forwarded-proto x-forwarded-port x-forwarded-prefix \
                  x-real-ip forwarded x_forwarded_for any_underscore proxy proxy-authorization";
    let forged = claims.split(' ').fold(Request::get("https://web/"), |it, name| it.header(name, "forged"));
    let forged = forged.header("cookie", "a=1").header("cookie", "b=2");
    let answer = Client::connect(true, true).await.ask(forged, "").await;
    let mut headers = answer.seen()["headers"].take();
    let id = headers.as_object_mut().unwrap().remove("x-request-id").unwrap();
    assert_eq!(id.as_str().unwrap().len(), 32);
    let expected = json!({
        "host": "web", "cookie": "a=1; b=2", "x-forwarded-for": "127.0.0.1", "x-real-ip": "127.0.0.1",
        "x-forwarded-host": "web", "x-forwarded-port": "443", "x-forwarded-proto": "https",
    });
    assert_eq!(headers, expected);
    assert_eq!(answer.headers["strict-transport-security"], "max-age=31536000; includeSubDomains");

    // Naming them in `Connection` does not remove them.
    let mut client = Client::over(TcpStream::connect(("::1", PLAIN)).await.unwrap(), false).await;
    let request = Request::get("http://web/").header("connection", "x-forwarded-for, host");
    let answer = client.ask(request.header("x-request-id", "mine"), "").await;
    let headers = &answer.seen()["headers"];
    let values = ["x-forwarded-for", "host", "x-forwarded-proto", "x-request-id"].map(|name| &headers[name]);
    assert_eq!(values, ["::1", "web", "http", "mine"]);
    assert!(!answer.headers.contains_key("strict-transport-security"));
    assert_eq!(answer.headers["server"], "podwire");
}

#[tokio::test]
async fn ing_5_ing_6_requests_go_to_the_endpoints_in_turn_or_get_404_or_503() {
    let mut rig = Rig::start();
    let backends = [Backend::start().await, Backend::start().await, Backend::start().await];
    let addresses = backends.each_ref().map(|it| it.address);
    rig.serve("web", &addresses, HTTP1);
    rig.serve("other", &addresses[1..], HTTP1);
    rig.serve("empty", &[], HTTP1);
    rig.routes(
        "closed",
        [Route { action: Action::Refuse { status: 403, reason: "secret".into() }, ..route("closed", HTTP1) }],
    );
    let (mut client, mut counts) = (Client::plain().await, BTreeMap::new());
    for _ in 0..12 {
        *counts.entry(client.get("http://web/").await.seen()["backend"].to_string()).or_insert(0) += 1;
        client.get("http://other/").await.seen();
        client.get("http://other/").await.seen();
    }
    assert_eq!(Vec::from_iter(counts.into_values()), [4, 4, 4]);
    assert_eq!(client.get("http://nowhere/").await.status, 404);
    assert_eq!(client.get("http://empty/").await.status, 503);
    assert_eq!(client.get("http://closed/").await.body, "403 Forbidden\n");
}

#[tokio::test]
async fn gw_3_shares_go_by_weight_and_a_bad_one_fails_alone() {
    let (mut rig, backend) = (Rig::start(), Backend::start().await);
    rig.serve("web", &[backend.address], HTTP1);
    let shares = [(7, Some(service("web"))), (2, None), (1, Some(service("empty")))];
    let shares = shares.map(|(weight, backend)| Share { weight, backend, protocol: HTTP1 });
    rig.routes("web", [Route { action: Action::Forward(shares.into()), ..route("web", HTTP1) }]);
    let (mut client, mut counts) = (Client::plain().await, BTreeMap::new());
    for _ in 0..600 {
        *counts.entry(client.get("http://web/").await.status).or_insert(0_u32) += 1;
    }
    // Six standard deviations.
    for (status, expected, tolerance) in [(200, 420, 68), (500, 120, 59), (503, 60, 45)] {
        assert!(counts[&status].abs_diff(expected) < tolerance, "{counts:?}");
    }
}

#[tokio::test]
async fn gw_3_redirects_keep_what_they_do_not_name() {
    let mut rig = Rig::start();
    rig.tables.listeners.insert(8081, Listener { door: Door::Ingress, tls: false, public_port: 81 });
    for (port, tls, host, to_port, expected) in [
        (PLAIN, None, Some("new"), None, "http://new/b?c"),
        (8081, None, Some("new"), None, "http://new:81/b?c"),
        (8081, Some(true), None, None, "https://web/b?c"),
        (8081, None, None, Some(80), "http://web/b?c"),
        (PLAIN, Some(true), None, Some(80), "https://web:80/b?c"),
    ] {
        let redirect = Redirect { status: 301, tls, host: host.map(Into::into), port: to_port };
        rig.routes("web", [Route { action: Action::Redirect(redirect), ..route("web", HTTP1) }]);
        let answer = Client::over(Wire::to(port).await.0, false).await.get("http://web:1//a/../b?c").await;
        assert_eq!((answer.status, answer.headers["location"].to_str().unwrap()), (301, expected));
    }
}

#[tokio::test]
async fn gw_3_headers_are_set_added_and_removed_but_framing_is_not() {
    let (mut rig, backend) = (Rig::start(), Backend::start().await);
    rig.serve("web", &[backend.address], HTTP1);
    let all = |names: &[&str]| names.iter().map(|&name| (name.into(), "1".into())).collect();
    let request_headers = HeaderEdits {
        set: all(&["set", "content-length"]),
        add: all(&["add", "transfer-encoding", "upgrade"]),
        remove: vec!["remove".into(), "content-length".into()],
    };
    rig.routes("web", [Route { request_headers, ..route("web", HTTP1) }]);
    let request = Request::post("http://web/").header("set", "0").header("add", "0").header("remove", "0");
    let seen = Client::plain().await.ask(request, "whole").await.seen();
    let values = ["set", "add", "remove", "content-length"].map(|name| &seen["headers"][name]);
    assert_eq!(json!([values, seen["body"]]), json!([["1", "0|1", null, "5"], "whole"]));
}

#[tokio::test]
async fn a_switch_to_http_or_to_what_was_not_offered_gets_502() {
    let (mut rig, puppet) = (Rig::start(), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP1);
    for (offered, chosen, status) in [
        ("websocket h2c", "websocket h2c", 502),
        ("websocket", "h2c", 502),
        ("websocket", "websocket\r\nUpgrade: h2c", 502),
        ("SPDY/3.1, websocket", "WebSocket", 101),
    ] {
        let request =
            format!("GET / HTTP/1.1\r\nHost: web\r\nConnection: upgrade\r\nUpgrade: {offered}\r\n\r\n");
        let (mut client, mut server) = (Wire::saying(request).await, puppet.asked().await);
        server.say(format!("HTTP/1.1 101 Go\r\nUpgrade: {chosen}\r\n\r\n")).await;
        assert_eq!(client.status().await, status, "{offered}: {chosen}");
    }
}
