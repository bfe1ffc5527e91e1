//! Short ways to write objects, and Tables as lines of text.

use std::fmt::Debug;
use std::str::FromStr;

use podwire_compile::Compiler;
use podwire_model::ObjectName;
pub use podwire_model::cluster::TrafficPolicy::Local;
pub use podwire_model::cluster::*;
pub use podwire_model::settings::Settings;
use podwire_model::tables::Action;
pub use podwire_model::tables::Tables;

pub const NOTHING: [&str; 0] = [];

pub fn list<T: FromStr<Err: Debug>>(words: &str) -> Vec<T> {
    words.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

pub fn compile(objects: &[Object]) -> Tables {
    compile_with(Settings::default(), objects)
}

pub fn compile_with(settings: Settings, objects: &[Object]) -> Tables {
    let start = || {
        let mut compiler = Compiler::new("node-0".into(), settings.clone());
        compiler.set_api_server(list("192.168.0.100:6443"));
        compiler
    };
    let all_at_once = |objects: &[Object]| {
        let mut compiler = start();
        objects.iter().for_each(|object| compiler.apply(Change::Put(object.clone())));
        compiler.compile();
        compiler.tables().clone()
    };
    let (tables, empty) = (all_at_once(objects), all_at_once(&[]));
    for order in [Vec::from_iter(objects), Vec::from_iter(objects.iter().rev())] {
        let mut compiler = start();
        for &object in &order {
            compiler.apply(Change::Put(object.clone()));
            compiler.compile();
        }
        assert_eq!(compiler.tables(), &tables, "the order of events shows");
        for object in order {
            compiler.apply(Change::Remove(object.reference()));
            compiler.compile();
        }
        assert_eq!(compiler.tables(), &empty, "something is left");
    }
    tables
}

/// `node-INDEX`, ready, at 192.168.0.INDEX+10 with the pods 10.244.INDEX.0/24.
pub fn node(index: u8, change: impl FnOnce(&mut Node)) -> Object {
    let mut node = Node {
        name: format!("node-{index}").into(),
        addresses: list(&format!("192.168.0.{}", index + 10)),
        pod_ranges: list(&format!("10.244.{index}.0/24")),
        ready: true,
        mtu: Some(1500),
        ..Node::default()
    };
    change(&mut node);
    Object::Node(node)
}

/// With one port, 80/TCP.
pub fn service(name: &str, cluster_ips: &str, change: impl FnOnce(&mut Service)) -> Object {
    let mut service = Service {
        name: ObjectName::new("default", name),
        cluster_ips: list(cluster_ips),
        ports: vec![ServicePort { port: 80, ..ServicePort::default() }],
        ..Service::default()
    };
    change(&mut service);
    Object::Service(service.into())
}

pub fn service_cidr(ranges: &str) -> Object {
    Object::ServiceCidr(ServiceCidr { name: ranges.into(), ranges: list(ranges) })
}

/// A slice for port 8080 of the Service that its name starts with. An endpoint is an address, then any of
/// `local`, `unready`, `terminating`, `zone=NAME` and `node=NAME`; the last two are hints.
pub fn slice(name: &str, endpoints: &[&str]) -> Object {
    slice_with(name, endpoints, |_| {})
}

pub fn slice_with(name: &str, endpoints: &[&str], change: impl FnOnce(&mut EndpointSlice)) -> Object {
    let mut slice = EndpointSlice {
        name: ObjectName::new("default", name),
        service: name.split('-').next().unwrap().into(),
        ports: vec![EndpointPort { port: 8080, ..EndpointPort::default() }],
        endpoints: endpoints.iter().map(|words| endpoint(words)).collect(),
        triggered: None,
    };
    change(&mut slice);
    Object::EndpointSlice(slice)
}

fn endpoint(text: &str) -> Endpoint {
    let mut words = text.split(' ');
    let mut endpoint = Endpoint::ready(words.next().unwrap().parse().unwrap());
    for word in words {
        match word.split_once('=').unwrap_or((word, "")) {
            ("local", _) => endpoint.node = Some("node-0".into()),
            ("unready", _) => (endpoint.ready, endpoint.serving) = (false, false),
            ("terminating", _) => (endpoint.ready, endpoint.terminating) = (false, true),
            ("zone", name) => endpoint.hints.get_or_insert_default().zones.push(name.into()),
            ("node", name) => endpoint.hints.get_or_insert_default().nodes.push(name.into()),
            _ => panic!("{word} says nothing of an endpoint"),
        }
    }
    endpoint
}

pub fn words<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}

pub fn action(action: &Action) -> String {
    match action {
        Action::Forward(backends) => words(backends.iter()),
        Action::Reject => "reject".into(),
        Action::Drop => "drop".into(),
    }
}

/// `ADDRESS:PORT/PROTOCOL -> ACTION`, then whatever else is set.
pub fn frontends(tables: &Tables) -> Vec<String> {
    let lines = tables.frontends.iter().map(|(key, frontend)| {
        let parts = [
            Some(format!("{key} -> {}", action(&frontend.action))),
            frontend.masquerade_pods.then(|| "masquerade".into()),
            frontend.outside.as_ref().map(|outside| format!("outside {}", action(outside))),
            (!frontend.sources.is_empty()).then(|| format!("from {}", words(&frontend.sources))),
            frontend.affinity.map(|seconds| format!("affinity {seconds}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    });
    lines.collect()
}

/// `OBJECT REASON: CAUSE`.
pub fn problems(tables: &Tables) -> Vec<String> {
    let all = tables.problems.values().flatten();
    all.map(|problem| format!("{} {}: {}", problem.object.name.name, problem.reason, problem.cause)).collect()
}
