use podwire_model::report::ServiceReport;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;

fn shown<T: DeserializeOwned>(render: impl FnOnce(&mut Page, &Lists<'_, T>), nodes: &[Value]) -> String {
    let named = |(index, list): (usize, &Value)| (format!("node-{index}").into(), from(list));
    let nodes: Vec<(Name, Vec<T>)> = nodes.iter().enumerate().map(named).collect();
    let mut page = Page::default();
    render(&mut page, &nodes.iter().map(|(node, list)| (node, list.as_slice())).collect::<Vec<_>>());
    page.text().to_owned()
}

fn from<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

fn forward(hosts: &[u8]) -> Value {
    let backends: Vec<_> = hosts.iter().map(|host| format!("10.244.1.{host}:8080")).collect();
    json!({"verdict": "forward", "backends": backends})
}

fn frontend(kind: &str, address: &str, port: u16, handling: Value) -> Value {
    json!({
        "kind": kind, "address": address, "protocol": "TCP", "port": port, "portName": "http",
        "wanted": handling, "kernel": handling,
    })
}

fn web() -> Value {
    let all = forward(&[2, 3, 4, 10]);
    let frontends = [
        frontend("NodePort", "::", 30080, json!({"action": {"verdict": "reject"}, "sources": []})),
        frontend("ClusterIP", "10.96.0.80", 80, json!({"action": all, "sources": []})),
        frontend(
            "LoadBalancer",
            "203.0.113.1",
            80,
            json!({"action": forward(&[2]), "outside": {"verdict": "drop"}, "sources": ["192.0.2.0/24"]}),
        ),
    ];
    json!({"namespace": "shop", "name": "web", "frontends": frontends, "problems": []})
}

#[test]
fn routes() {
    let route = |peer: u8, tunnel, device| {
        json!([{
            "node": format!("node-{peer}"), "range": format!("10.244.{peer}.0/24"),
            "via": format!("192.0.2.1{peer}"), "tunnel": tunnel, "mtu": 1450, "device": device,
        }])
    };
    insta::assert_snapshot!(shown(lists::routes, &[route(1, true, "podwire0"), route(0, false, "eth0")]));
}

#[test]
fn pods() {
    let pod = |name: Value, addresses: Value| {
        json!([{
            "containerId": "0123456789abcdef0123", "interface": "eth0", "pod": name, "link": "pw0123456789",
            "linkIndex": 7, "mtu": 1450, "addresses": addresses, "fastPath": true,
        }])
    };
    let named = pod(json!({"namespace": "shop", "name": "web\u{1b}[2J"}), json!(["10.244.0.2", "fd00::2"]));
    insta::assert_snapshot!(shown(lists::pods, &[named, pod(Value::Null, json!(["10.244.1.2"]))]));
}

#[test]
fn names() {
    let record = |name, kind, data| json!({"name": name, "type": kind, "ttl": 30, "data": data});
    let records = json!([
        record("_http._tcp.web.shop.svc.cluster.local.", "SRV", "0 100 80 web.shop.svc.cluster.local."),
        record("db.shop.svc.cluster.local.", "CNAME", "db.example.com."),
        record("web.shop.svc.cluster.local.", "A", "10.96.0.80"),
    ]);
    insta::assert_snapshot!(shown(lists::names, &[records]));
}

#[test]
fn services() {
    let problem = json!({
        "object": {"kind": "Service", "namespace": "shop", "name": "db"},
        "reason": "InvalidPort", "cause": "spec.ports[].port is 0", "fix": "use a port from 1 to 65535",
    });
    let headless = json!({"namespace": "shop", "name": "db", "frontends": [], "problems": [problem]});
    insta::assert_snapshot!(shown(lists::services, &[json!([web(), headless])]));
}

#[test]
fn one_service_with_each_kind_of_difference() {
    let mut drifted = web();
    drifted["frontends"][1]["kernel"]["action"] = forward(&[2, 2, 4, 9, 10]);
    drifted["frontends"][2]["kernel"]["sources"] = json!([]);
    let name = ObjectName::new("shop", "web");
    let nodes = [json!([web()]), json!([drifted]), json!([web()]), json!([])];
    insta::assert_snapshot!(shown(|page, lists| service::render(page, &name, lists), &nodes));
}

#[test]
fn the_order_of_the_kernels_backends_is_no_difference() {
    let mut web = web();
    web["frontends"][1]["kernel"]["action"] = forward(&[10, 4, 3, 2]);
    assert!(service::agrees(&[from::<ServiceReport>(&web)]));
    web["frontends"][0]["kernel"]["action"] = Value::Null;
    assert!(!service::agrees(&[from::<ServiceReport>(&web)]));
}

#[test]
fn a_service_is_named_with_or_without_its_namespace() {
    let name =
        |text, namespace: Option<&str>| Some(service_name(text, namespace.map(Name::from)).ok()?.to_string());
    assert_eq!(name("web", None).unwrap(), "default/web");
    assert_eq!(name("web", Some("shop")).unwrap(), "shop/web");
    assert_eq!(name("shop/web", Some("shop")).unwrap(), "shop/web");
    for (text, namespace) in [("shop/web", Some("other")), ("/web", None), ("shop/", None), ("a/b/c", None)] {
        assert_eq!(name(text, namespace), None, "{text}");
    }
}
