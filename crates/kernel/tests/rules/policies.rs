//! Pods, namespaces and policies: an example for the reference, and random ones that collide often.

use std::net::IpAddr;

use ipnet::IpNet;
use podwire_compile::judge::{Attempt, judge, open_ports};
use podwire_model::cluster::{NamedPort, Namespace, Object, Pod};
use podwire_model::gates::{Outcome, PolicyTables};
use podwire_model::host::Attachment;
use podwire_model::labels::{Labels, NAMESPACE_NAME, Requirement, Selector};
use podwire_model::policy::*;
use podwire_model::ports::PortRange;
use podwire_model::{Name, ObjectName, Protocol};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use crate::changes::name;
use crate::list;

const ADDRESSES: &str = "10.244.0.2 10.244.0.3 10.244.1.2 10.244.1.3 fd00:10:244:1::2";

pub fn attachments() -> [Attachment; 2] {
    [("shop", 77, "10.244.0.2 fd00:10:244::2"), ("bank", 78, "10.244.0.3")].map(
        |(namespace, index, addresses)| Attachment {
            container_id: namespace.into(),
            interface: "eth0".into(),
            pod: Some(ObjectName::new(namespace, "local")),
            pod_uid: None,
            link: format!("gone{index}"),
            link_index: index,
            mtu: 1450,
            addresses: list(addresses),
            ..Attachment::default()
        },
    )
}

fn app(app: Option<Name>) -> Selector {
    app.into_iter().map(|app| Requirement::equals("app", app)).collect()
}

fn namespace(name: Name, more: Option<(&str, &str)>) -> Object {
    let labels = [(NAMESPACE_NAME, name.as_str())].into_iter().chain(more).collect();
    Object::Namespace(Namespace { name, labels })
}

fn pod(name: ObjectName, app: Name, address: IpAddr, http: u16) -> Pod {
    Pod {
        node: if name.name == "local" { "node-0" } else { "node-1" }.into(),
        name,
        labels: Labels::from_iter([("app", app)]),
        addresses: vec![address],
        ports: vec![NamedPort { name: "http".into(), protocol: Protocol::Tcp, port: http }],
        ..Pod::default()
    }
}

fn http() -> Port {
    Port::Named(PortName { name: "http".into(), protocol: Some(Protocol::Tcp) })
}

fn block(range: &str, except: &str) -> Peer {
    Peer::Block { range: range.parse::<IpNet>().unwrap(), except: list(except) }
}

/// Each kind of peer and of port, once.
pub fn example() -> Vec<Object> {
    let in_shop = |pods| PodSelection { namespaces: Selector::namespace("shop"), pods };
    let tcp = |first, last| Port::Range(PortRange { protocol: Protocol::Tcp, first, last });
    let dns = Port::Range(PortRange::one(Protocol::Udp, 53));
    let rule =
        |index, effect, peer, ports| Rule { index, effect, peers: vec![peer], ports, ..Rule::default() };
    let own = Policy {
        name: ObjectName::new("shop", "web"),
        subject: in_shop(Selector::default()),
        ingress: Some(vec![rule(
            0,
            Effect::Accept,
            Peer::Pods(in_shop(app(Some("front".into())))),
            vec![http()],
        )]),
        egress: Some(vec![rule(
            0,
            Effect::Accept,
            block("0.0.0.0/0", "10.0.0.0/8"),
            vec![dns, tcp(8000, 8100)],
        )]),
        ..Policy::default()
    };
    let mirror =
        rule(0, Effect::Accept, Peer::Domain(DomainPattern::new("*.example.org")), vec![tcp(443, 443)]);
    let admin = Policy {
        name: ObjectName::global("outside"),
        tier: Tier::Admin,
        egress: Some(vec![
            Rule { name: "mirror\" }\n; accept".into(), ..mirror },
            rule(1, Effect::Deny, Peer::Nodes(Selector::default()), vec![tcp(1, 1023)]),
        ]),
        ..Policy::default()
    };
    let pods = [("local", "web", [10, 244, 0, 2]), ("front", "front", [10, 244, 1, 2])].map(
        |(name, app, address)| {
            Object::Pod(pod(ObjectName::new("shop", name), app.into(), address.into(), 8080).into())
        },
    );
    [namespace("shop".into(), None), Object::Policy(own.into()), Object::Policy(admin.into())]
        .into_iter()
        .chain(pods)
        .collect()
}

pub fn object() -> impl Strategy<Value = Object> {
    let more = option::of(select(&[("app", "a"), ("app", "b"), AUDIT_LABEL][..]));
    let pods = (
        name("shop bank"),
        name("local local far farther"),
        name("a b"),
        select(list(ADDRESSES)),
        80..82u16,
        0..2i64,
    );
    prop_oneof![
        3 => (name("shop bank"), more).prop_map(|(name, more)| namespace(name, more)),
        5 => pods.prop_map(|(namespace, name, app, address, http, created)| {
            Object::Pod(Pod { created, ..pod(ObjectName::new(namespace, name), app, address, http) }.into())
        }),
        5 => policy(),
    ]
}

fn selection() -> impl Strategy<Value = PodSelection> {
    let selector = || option::weighted(0.4, name("a b")).prop_map(app);
    (selector(), selector()).prop_map(|(namespaces, pods)| PodSelection { namespaces, pods })
}

fn rules() -> impl Strategy<Value = Option<Vec<Rule>>> {
    let others = vec![
        block("10.244.0.0/16", "10.244.1.0/31 10.244.1.3/32"),
        block("0.0.0.0/0", ""),
        block("::/0", "fd00:10:244:1::/64"),
        block("192.168.77.11/32", ""),
        Peer::Nodes(Selector::default()),
        Peer::Domain(DomainPattern::new("example.org")),
    ];
    let peer = prop_oneof![selection().prop_map(Peer::Pods), select(others)];
    let range = (select(&[Protocol::Tcp, Protocol::Udp][..]), select(&[53, 80, 81][..]), 0..2u16)
        .prop_map(|(protocol, first, more)| Port::Range(PortRange { protocol, first, last: first + more }));
    let effect = select(&[Effect::Accept, Effect::Deny, Effect::Pass][..]);
    let rule = (effect, vec(peer, 0..3), vec(prop_oneof![Just(http()), range], 0..4));
    option::of(vec(
        rule.prop_map(|(effect, peers, ports)| Rule { effect, peers, ports, ..Rule::default() }),
        0..3,
    ))
}

fn policy() -> impl Strategy<Value = Object> {
    let tier = select(&[Tier::Admin, Tier::Namespace, Tier::Namespace, Tier::Baseline][..]);
    (tier, name("shop bank"), name("one two"), 0..2u16, selection(), rules(), rules()).prop_map(
        |(tier, namespace, name, priority, subject, ingress, egress)| {
            let mut policy =
                Policy { name: ObjectName::global(name), tier, priority, subject, ingress, egress };
            if tier == Tier::Namespace {
                (policy.subject.namespaces, policy.name.namespace) =
                    (Selector::namespace(&*namespace), namespace);
                let rules = policy.ingress.iter_mut().chain(&mut policy.egress).flatten();
                rules.for_each(|rule| rule.effect = Effect::Accept);
            }
            Object::Policy(policy.into())
        },
    )
}

pub fn assert_open_ports_agree_with_judge(tables: &PolicyTables) {
    let hosts: Vec<IpAddr> = list(&format!("{ADDRESSES} 10.96.0.10 10.244.1.1 203.0.113.1"));
    for (&client, &server) in hosts.iter().flat_map(|client| hosts.iter().map(move |server| (client, server)))
    {
        for direction in Direction::BOTH {
            let open = open_ports(tables, direction, client, server).ports;
            for (protocol, port) in
                [1, 53, 54, 80, 81, 82].into_iter().flat_map(|it| [(Protocol::Tcp, it), (Protocol::Udp, it)])
            {
                let attempt = Attempt { client, server, port: Some((protocol, port)), names: &[] };
                let allowed = judge(tables, direction, &attempt).outcome == Outcome::Allowed;
                assert_eq!(open.contains(protocol, port), allowed, "{direction} {attempt:?}");
            }
        }
    }
}
