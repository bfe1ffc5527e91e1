//! Requests and responses that two parsers might read differently, or that break off.

use bytes::Bytes;
use http::Request;
use http_body_util::channel::Channel;
use podwire_model::http::{Action, Match, PathMatch, Route};
use tokio::io::AsyncWriteExt;

use crate::backend::{Backend, Puppet};
use crate::client::{Client, Wire};
use crate::harness::*;

const GET: &str = "GET / HTTP/1.1\r\nHost: web\r\n\r\n";

#[tokio::test]
async fn a_path_is_matched_and_forwarded_in_the_same_form() {
    let (mut rig, backend) = (Rig::start(), Backend::start().await);
    rig.serve("web", &[backend.address], HTTP1);
    let action = Action::Refuse { status: 403, reason: String::new() };
    let admin =
        Route { matching: Match::of_path(PathMatch::prefix("/admin")), action, ..route("web", HTTP1) };
    rig.routes("web", [admin, route("web", HTTP1)]);
    for http2 in [false, true] {
        for (path, status) in
            [("//admin", 403), ("/a/%2e%2e/%61dmin/x", 403), ("/a/..%2fadmin", 400), ("/%", 400)]
        {
            assert_eq!(
                Client::connect(http2, false).await.get(&format!("http://web{path}")).await.status,
                status
            );
        }
        let seen =
            Client::connect(http2, false).await.get("http://web/admin/..//%62/./c%2f?%2e=/../").await.seen();
        assert_eq!(seen["target"], "/b/c%2F?%2e=/../");
    }
    let mut wire = Wire::saying("GET http://web/admin HTTP/1.1\r\nHost: web\r\n\r\n").await;
    assert_eq!(wire.status().await, 403);
}

#[tokio::test]
async fn an_ambiguous_request_is_refused_and_nothing_after_it_is_read() {
    let (mut rig, backend) = (Rig::start(), Backend::start().await);
    rig.serve("web", &[backend.address], HTTP1);
    for (head, status) in [
        ("POST / HTTP/1.1\r\nHost: web\r\nContent-Length: 0\r\nContent-Length: 5", 400),
        ("POST / HTTP/1.1\r\nHost: web\r\nContent-Length: +5", 400),
        ("POST / HTTP/1.1\r\nHost: web\r\nTransfer-Encoding : chunked", 400),
        ("POST / HTTP/1.1\r\nHost: web\r\nTransfer-Encoding:\r\n chunked", 400),
        ("POST / HTTP/1.1\r\nHost: web\r\nTransfer-Encoding: chunked, identity", 400),
        ("POST / HTTP/1.1\r\nHost: web\r\nTransfer-Encoding: gzip, chunked", 501),
        ("POST / HTTP/1.1\r\nHost: web\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: chunked", 501),
        ("POST / HTTP/1.0\r\nHost: web\r\nTransfer-Encoding: chunked", 400),
        ("POST / HTTP/1.1\r\nHost: web\r\nTransfer-Encoding: chunked\r\n\r\n1;a\nb", 400),
        ("GET / HTTP/1.1", 400),
        ("GET / HTTP/1.1\r\nHost: web\r\nHost: other", 400),
        ("GET / HTTP/1.1\r\nHost: web:80@other", 400),
        ("GET / HTTP/1.1\r\nHost: web/path", 400),
        ("GET http://web/ HTTP/1.1\r\nHost: other", 400),
        ("OPTIONS * HTTP/1.1\r\nHost: web", 400),
        ("CONNECT web:80 HTTP/1.1\r\nHost: web", 405),
        ("\0\x01\x02", 400),
    ] {
        let all = Wire::saying(format!("{head}\r\n\r\n0\r\n\r\n{GET}")).await.rest().await;
        assert_eq!((&all[9..12], all.matches("HTTP/1.").count()), (&*status.to_string(), 1), "{head}\n{all}");
    }
}

#[tokio::test]
async fn a_backend_gets_one_framing_and_no_hop_by_hop_header() {
    let (mut rig, puppet) = (Rig::start(), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP1);
    let hop = "Connection: private, upgrade\r\nPrivate: 1\r\nKeep-Alive: timeout=5\r\nUpgrade: h2c\r\n";
    let both = "Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n5;x=y\r\nhello\r\n0\r\n\r\n";
    let mut client =
        Wire::saying(format!("GET / HTTP/1.1\r\nHost: web\r\nTE: gzip\r\n{hop}{both}{GET}")).await;
    let mut server = puppet.accept().await;
    let request = server.until("\r\n0\r\n\r\n").await;
    server.say(format!("HTTP/1.1 200 OK\r\n{hop}{both}")).await;
    for message in [request, client.rest().await] {
        assert!(message.contains("Transfer-Encoding: chunked\r\n"), "{message}");
        assert!(message.ends_with("\r\n\r\n5\r\nhello\r\n0\r\n\r\n"), "{message}");
        for absent in ["content-length", "private", "keep-alive", "upgrade", "gzip"] {
            assert!(!message.to_lowercase().contains(absent), "{message}");
        }
    }
}

#[tokio::test]
async fn no_tunnel_opens_to_another_http_or_unasked() {
    let (mut rig, puppet) = (Rig::start(), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP1);
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket, H2C\r\n\r\n";
    let mut client = Wire::saying(format!("GET / HTTP/1.1\r\nHost: web\r\n{upgrade}")).await;
    let mut server = puppet.accept().await;
    assert!(!server.head().await.contains("Upgrade"));
    server.say(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}")).await;
    assert_eq!(client.status().await, 502);
}

#[tokio::test]
async fn a_request_that_breaks_off_does_not_look_whole() {
    let (mut rig, puppet) = (Rig::start(), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP1);
    for body in ["Content-Length: 9\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"] {
        let mut client = Wire::saying(format!("POST / HTTP/1.1\r\nHost: web\r\n{body}")).await;
        let mut server = puppet.accept().await;
        server.until("half").await;
        client.0.shutdown().await.unwrap();
        assert_eq!(server.rest().await.trim(), "");
    }

    let (mut up, body) = Channel::<Bytes, std::io::Error>::new(1);
    let mut client = Client::connect(true, false).await;
    let asking =
        tokio::spawn(async move { client.send(Request::post("http://web/").body(body).unwrap()).await });
    up.send_data("half".into()).await.unwrap();
    let mut server = puppet.accept().await;
    server.until("half").await;
    up.abort(std::io::ErrorKind::Other.into());
    assert_eq!(server.rest().await.trim(), "");
    assert!(asking.await.unwrap().is_err());
}

#[tokio::test]
async fn a_response_that_breaks_off_does_not_look_whole_and_a_bad_one_is_502() {
    let (mut rig, puppet) = (Rig::start(), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP1);
    for body in ["Content-Length: 9\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"] {
        let mut client = Wire::saying(GET).await;
        let mut server = puppet.asked().await;
        server.say(format!("HTTP/1.1 200 OK\r\n{body}")).await;
        client.until("half").await;
        drop(server);
        assert_eq!(client.rest().await.trim(), "");
    }
    let endless = format!("HTTP/1.1 200 OK\r\nA: {}", "a".repeat(200_000));
    for response in
        ["SSH-2.0\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", &endless]
    {
        let mut client = Wire::saying(GET).await;
        let mut server = puppet.asked().await;
        let _ = server.0.write_all(response.as_bytes()).await;
        assert_eq!(client.status().await, 502);
    }
    let errors = Vec::from_iter(rig.log(5).await.into_iter().map(|mut line| line["error"].take()));
    assert_eq!(errors, [["backend_closed"; 2].as_slice(), &["bad_response"; 3]].concat());
}

#[tokio::test]
async fn head_continue_pipelining_and_http_1_0_work() {
    let (mut rig, backend) = (Rig::start(), Backend::start().await);
    rig.serve("web", &[backend.address], HTTP1);
    let post = "POST / HTTP/1.1\r\nHost: web\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
    let mut wire = Wire::saying(format!("HEAD / HTTP/1.1\r\nHost: web\r\n\r\n{post}")).await;
    let head = wire.head().await;
    assert!(head.contains("Content-Length: ") && !head.contains("Content-Length: 0"), "{head}");
    assert_eq!(wire.status().await, 100);
    wire.say("hiGET /old HTTP/1.0\r\nHost: web\r\n\r\n").await;
    let all = wire.rest().await;
    assert!(
        all.contains(r#""body":"hi""#) && all.contains("HTTP/1.0 200 OK") && !all.contains("expect"),
        "{all}"
    );

    // A backend that ends its response by closing does not close the client's connection.
    let puppet = Puppet::start().await;
    rig.serve("old", &[puppet.address], HTTP1);
    tokio::spawn(async move { puppet.asked().await.say("HTTP/1.0 200 OK\r\n\r\nall").await });
    let mut client = Client::plain().await;
    assert_eq!(client.get("http://old/").await.body, "all");
    assert_eq!(client.get("http://web/").await.status, 200);
}

#[tokio::test]
async fn a_connection_is_used_again_only_after_a_clean_exchange() {
    let (mut rig, puppet) = (Rig::start(), Puppet::start().await);
    rig.serve("web", &[puppet.address], HTTP1);
    let post = "POST / HTTP/1.1\r\nHost: web\r\nContent-Length: 9\r\n\r\nhalf";
    let (ok, planted) = ("HTTP/1.1 200 OK\r\n", "HTTP/1.1 418 Planted\r\nContent-Length: 0\r\n\r\n");
    for (request, response, reused) in [
        (GET, format!("{ok}Content-Length: 0\r\n\r\n"), true),
        (
            GET,
            format!("HTTP/1.1 103 Hints\r\n\r\n{ok}Transfer-Encoding: chunked\r\n\r\n0\r\nA: b\r\n\r\n"),
            true,
        ),
        (GET, format!("{ok}Content-Length: 0\r\n\r\n{planted}"), false),
        (GET, format!("{ok}Content-Length: 0\r\nConnection: Close\r\n\r\n"), false),
        (GET, format!("{ok}Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"), false),
        (&GET.replace("GET", "HEAD"), format!("{ok}Content-Length: 2\r\n\r\nhi"), false),
        (post, format!("{ok}Content-Length: 0\r\n\r\n"), false),
    ] {
        let (mut first, mut server) = (Wire::saying(request).await, puppet.asked().await);
        server.say(&response).await;
        assert_eq!(first.status().await, 200);
        let mut second = Wire::saying(GET).await;
        if reused {
            server.head().await;
        } else {
            assert!(!server.rest().await.contains("GET"), "{response}");
            server = puppet.asked().await;
        }
        server.say("HTTP/1.1 204 Mine\r\nConnection: close\r\n\r\n").await;
        assert_eq!(second.status().await, 204, "{response}");
    }
}
