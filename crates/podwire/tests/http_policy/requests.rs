//! What the guard makes of a request.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use podwire_model::control::{Reply, Request};
use podwire_model::flow::{Entry, FlowQuery};

use crate::support::*;

#[test]
fn rules_of_all_policies_add_up_by_client_method_and_path() {
    let named = pod("api", 0).replacen("{containerPort: 8080}", "{containerPort: 8080, name: http}", 1);
    let admin = format!("{{{}, methods: [DELETE], paths: [{{prefix: /items/}}]}}", from("admin"));
    let by_name = format!("podSelector: {{}}, ports: [http], rules: [{admin}]");
    let lab = guarded_lab(&[
        named,
        pod("web", 0),
        pod("admin", 1),
        http_policy("api", PUBLIC),
        any_policy("more", &by_name),
    ]);
    let [api, web, admin] = ["api", "web", "admin"].map(|name| lab.pod(name));
    let to = port_of(&api, Family::V6);
    await_status(&admin, to, "DELETE /items/1", 200);
    for (host, request, status) in [
        (&admin, "DELETE /items", 200),
        (&admin, "GET /public?next=/admin", 200),
        (&admin, "DELETE /itemsets", 403),
        (&web, "DELETE /items/1", 403),
        (&web, "GET http://lab/admin", 403),
        (&web, "GET /public/../admin", 403),
        (&web, "GET /public/%2e%2E/admin?token=secret", 403),
        (&web, "GET /public/..%2fadmin", 400),
        (&web, "GET /public/..;/admin", 400),
        (&web, "CONNECT lab:8080", 405),
    ] {
        assert_eq!(Client::new(host, to).status(request), status, "{} {request}", host.name);
    }
    await_flow(
        &lab,
        "default/web -> default/api 8080/TCP DELETE /items/1  http-policy: not allowed by HTTPPolicy default/api, default/more",
    );
    let json = podwire(&lab, "flows --no-follow --dropped -o json");
    assert!(
        json.contains(r#""request":{"method":"GET","path":"/admin"}"#) && !json.contains("secret"),
        "{json}"
    );
    // An earlier release's command line could not decode them.
    let Reply::Flows(batch) = lab.ask(0, Request::Flows(FlowQuery::default())).unwrap() else { panic!() };
    assert!(batch.entries.iter().all(|it| matches!(&**it, Entry::Flow(flow) if flow.request.is_none())));

    let mut other = Client::new(&web, to);
    other.write("SSH-2.0-client\r\n\r\n");
    let mut said = String::new();
    let _ = other.0.read_to_string(&mut said);
    assert!(!said.contains("pod="), "{said}");
    await_flow(&lab, "not-http");
    assert!(lab.status(0).unwrap().problems.iter().any(|it| it.reason == "NoSuchPort"));

    let block = format!("{{from: [{{ipBlock: {{cidr: '{}/128'}}}}]}}", web.address(Family::V6));
    lab.apply(&http_policy("api", &block)).unwrap();
    await_status(&web, to, "GET /admin", 200);
    assert_eq!(Client::new(&web, port_of(&api, Family::V4)).status("GET /admin"), 403);

    lab.apply("{kind: Namespace, metadata: {name: default, labels: {podwire.io/policy: audit}}}").unwrap();
    await_status(&admin, to, "GET /audited", 200);
    await_flow(&lab, "GET /audited  http-audit");
}

#[test]
fn the_server_gets_the_path_that_was_judged_and_a_tunnel_lasts_as_long_as_its_rule() {
    let lab = guarded_lab(&[pod("api", 0), pod("web", 1), http_policy("api", PUBLIC)]);
    let (api, web) = (lab.pod("api"), lab.pod("web"));
    let listener = listen(&api, 8080);
    let mut near = Client::new(&web, port_of(&api, Family::V4));
    let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\n\r\n";
    near.write(&format!("GET //admin/../%70ublic/chat?a=1 HTTP/1.1\r\nHost: lab\r\n{upgrade}"));
    let mut far = Client::from(listener.accept().unwrap().0);
    let head = far.head().unwrap();
    assert!(head.starts_with("GET /public/chat?a=1 HTTP/1.1\r\n") && head.lines().count() == 5, "{head}");
    far.write(&format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}"));
    assert!(near.head().unwrap().starts_with("HTTP/1.1 101"));

    lab.apply(&http_policy("api", "{paths: [{exact: /public/chat}, {exact: /new}]}")).unwrap();
    await_status(&web, port_of(&api, Family::V4), "GET /", 403);
    near.write("still there\r\n\r\n");
    assert_eq!(far.head().unwrap(), "still there\r\n\r\n");
    lab.apply(&http_policy("api", "{paths: [{exact: /new}]}")).unwrap();
    assert!(near.ends() && far.ends());

    drop(listener);
    await_status(&web, port_of(&api, Family::V4), "GET /new", 502);
}

/// Answers 204 to every request of HTTP/2, without a look at it.
fn serve_http2(mut stream: TcpStream) -> io::Result<()> {
    let [headers, settings, end_of_both, status_204] = [1, 4, 5, 0x89];
    stream.read_exact(&mut [0; 24])?;
    stream.write_all(&[0, 0, 0, settings, 0, 0, 0, 0, 0])?;
    let mut frame = [0; 9];
    loop {
        stream.read_exact(&mut frame)?;
        stream.read_exact(&mut vec![0; u16::from_be_bytes([frame[1], frame[2]]).into()])?;
        if frame[3] == headers {
            stream.write_all(&[&[0, 0, 1, headers, end_of_both], &frame[5..], &[status_204]].concat())?;
        }
    }
}

#[test]
fn http2_is_judged_and_stays_http2() {
    let lab = guarded_lab(&[pod("api", 0), pod("web", 0), http_policy("api", PUBLIC)]);
    let (api, web) = (lab.pod("api"), lab.pod("web"));
    let (listener, to) = (listen(&api, 8080), port_of(&api, Family::V4));
    std::thread::spawn(move || serve_http2(listener.accept()?.0));
    let curl = "curl -sm 20 --noproxy '*' --http2-prior-knowledge -o /dev/null -w '%{http_code}'";
    assert_eq!(
        ["/admin", "/public"].map(|path| sh(&web, &format!("{curl} http://{to}{path}"))),
        ["403", "204"]
    );
}
