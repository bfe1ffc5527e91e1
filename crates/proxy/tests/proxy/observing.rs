//! The access log and the metrics.

use http::Request;
use jiff::Timestamp;
use serde_json::json;

use crate::backend::Backend;
use crate::client::{Client, Wire};
use crate::harness::*;

#[tokio::test]
async fn a_request_is_one_line_in_which_the_clients_text_stays_data() {
    let (mut rig, backend) = (Rig::start(), Backend::start().await);
    rig.serve("web", &[backend.address], HTTP1);
    let agent = b"\",\"status\":1}\t\\\x9b2J\xe2\x80\xae";
    let request = Request::post("https://web/a/../echo?token=secret").header("user-agent", &agent[..]);
    Client::connect(true, true).await.ask(request.header("x-request-id", "a".repeat(5000)), "four").await;
    let mut line = rig.log(1).await.remove(0);
    let mut take = |key| line.as_object_mut().unwrap().remove(key).unwrap();
    assert!(take("time").as_str().unwrap().parse::<Timestamp>().unwrap() <= Timestamp::now());
    assert!(take("micros").as_u64().unwrap() > 0);
    let expected = json!({
        "client": "127.0.0.1", "scheme": "https", "protocol": "HTTP/2", "method": "POST", "host": "web",
        "path": "/a/../echo", "agent": String::from_iter(agent.map(char::from)), "id": "a".repeat(1024),
        "status": 200, "bytes": 4, "kind": "Ingress", "namespace": "shop", "name": "web", "endpoint": backend.address,
    });
    assert_eq!(line, expected);
}

#[tokio::test]
async fn a_reader_that_takes_nothing_costs_lines_and_no_request() {
    let (reader, writer) = std::io::pipe().unwrap();
    let rig = Rig::with(|config| config.access_log = Some(Box::new(writer)));
    // Each line takes 6 kB, so these are more than the pipe and the queue hold.
    let mut client = Client::plain().await;
    for _ in 0..800 {
        let request = Request::get("http://web/").header("user-agent", "\"".repeat(1024));
        assert_eq!(client.ask(request, "").await.status, 404);
    }
    assert!(!rig.metrics().contains("podwire_ingress_log_lines_dropped_total 0\n"));
    assert!(rig.metrics().contains("podwire_ingress_log_lines_dropped_total "));
    drop(reader);
}

#[tokio::test]
async fn series_follow_objects_and_not_what_clients_send() {
    let (mut rig, backend) = (Rig::with(|config| config.access_log = None), Backend::start().await);
    rig.serve("web", &[backend.address], HTTP1);
    let mut client = Client::plain().await;
    for n in 0..10 {
        client.ask(Request::builder().method(&*format!("ODD{n}")).uri(format!("http://odd{n}/")), "").await;
        client.ask(Request::post(format!("http://web/echo?odd{n}")), "four").await;
    }
    assert_eq!(Wire::saying("?\r\n\r\n").await.status().await, 400);
    for line in [
        r#"requests_total{kind="Ingress",namespace="shop",name="web",status="2xx"} 10"#,
        r#"requests_total{kind="",namespace="",name="",status="4xx"} 10"#,
        r#"response_bytes_total{kind="Ingress",namespace="shop",name="web"} 40"#,
        r#"request_duration_seconds_bucket{le="+Inf"} 20"#,
        r#"connections_closed_total{reason="malformed"} 1"#,
        "connections 1",
    ] {
        rig.expect_metric(line).await;
    }
    assert!(!rig.metrics().to_lowercase().contains("odd"));
    assert_eq!(rig.end(), "");
}
