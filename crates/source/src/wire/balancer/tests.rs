use std::path::Path;

use podwire_model::balancer::{BalancerRequest, BgpPeer, Community, Password, PeerAsn, selects};
use podwire_model::labels::Labels;
use podwire_model::{Kind, ObjectName};
use serde_json::{Value, json};

use super::*;
use crate::manifests::{self, Input};
use crate::simulate::{Layout, Simulation};
use crate::wire::{self, Encoded};

const SESAME: &str = "open-sesame";

fn outcome(kind: Kind, object: Value) -> (Option<Resource>, Vec<String>) {
    let reading = wire::read(kind, Encoded::Json(&object));
    let resource = reading.object.map(|object| match object {
        Object::Balancing(resource) => *resource,
        other => panic!("{other:?}"),
    });
    (resource, reading.problems.iter().map(ToString::to_string).collect())
}

fn read(kind: Kind, spec: Value) -> (Option<Resource>, Vec<String>) {
    outcome(kind, json!({"metadata": {"name": "a"}, "spec": spec}))
}

fn peer_spec(mut changes: Value) -> Value {
    for (key, value) in
        [("myASN", json!(64512)), ("peerASN", json!(64513)), ("peerAddress", json!("192.0.2.1"))]
    {
        changes.as_object_mut().unwrap().entry(key).or_insert(value);
    }
    changes
}

fn peer(changes: Value) -> BgpPeer {
    match read(Kind::BGPPeer, peer_spec(changes)) {
        (Some(Resource::Peer(peer)), problems) if problems.is_empty() => peer,
        other => panic!("{other:?}"),
    }
}

fn request(annotations: Value, spec: Value) -> BalancerRequest {
    let mut service = json!({"metadata": {"name": "web", "annotations": annotations}, "spec": spec});
    (service["spec"]["type"], service["spec"]["clusterIP"]) = (json!("LoadBalancer"), json!("10.96.0.5"));
    let reading = wire::read(Kind::Service, Encoded::Json(&service));
    assert_eq!(reading.problems, []);
    match reading.object {
        Some(Object::Service(service)) => *service.balancer.unwrap(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn lb_3_addresses_are_requested_in_the_spec_or_by_annotation() {
    let asked = |list: &str, single: &str| {
        let request = request(json!({"metallb.io/loadBalancerIPs": list}), json!({"loadBalancerIP": single}));
        assert!(request.unreadable.is_none() || request.addresses.is_empty());
        request.unreadable.unwrap_or(format!("{:?}", request.addresses))
    };
    assert_eq!(asked("", ""), "[]");
    assert_eq!(asked("", "192.0.2.7"), "[192.0.2.7]");
    assert_eq!(asked("2001:db8::7, 192.0.2.7", "192.0.2.7"), "[2001:db8::7, 192.0.2.7]");
    assert_eq!(asked("", "seven"), "\"seven\" in spec.loadBalancerIP is not an IP address");
    assert!(asked("192.0.2.7,", "").ends_with("metallb.io/loadBalancerIPs is not an IP address"));
    assert!(asked("192.0.2.7,192.0.2.8", "").ends_with("has two IPv4 addresses"));
    assert!(asked("192.0.2.7", "192.0.2.8").starts_with("spec.loadBalancerIP asks for 192.0.2.8"));
}

#[test]
fn lb_4_lb_5_both_prefixes_count_and_the_new_one_first() {
    let annotations = json!({
        "metallb.io/address-pool": "new",
        "metallb.universe.tf/address-pool": "old",
        "metallb.universe.tf/allow-shared-ip": "key",
        "metallb.universe.tf/ip-allocated-from-pool": "earlier",
    });
    let BalancerRequest { pool, sharing_key, allocated_from, .. } = request(annotations, json!({}));
    assert_eq!([pool, sharing_key, allocated_from].map(Option::unwrap), ["new", "key", "earlier"]);
}

#[test]
fn lb_2_a_pool_has_metallbs_defaults_and_keeps_its_good_ranges() {
    let addresses = ["192.0.2.0/28", "192.0.2.9-192.0.2.20", "bad", "fc00:f853:0ccd:e799::/124"];
    let spec = json!({"addresses": addresses, "serviceAllocation": {"priority": 0}, "newer": false});
    let (Some(Resource::Pool(pool)), problems) = read(Kind::IPAddressPool, spec) else { panic!() };
    assert_eq!(
        serde_json::to_value(&pool.ranges).unwrap(),
        json!(["192.0.2.0/28", "fc00:f853:ccd:e799::/124"])
    );
    assert_eq!((pool.auto_assign, pool.allocation.unwrap().priority, problems.len()), (true, None, 2));
}

#[test]
fn lb_7_a_refused_selector_never_widens_an_advertisement() {
    let spec = json!({"nodeSelectors": [{"matchExpressions": [{"key": "a", "operator": "Gt"}]}]});
    let (Some(Resource::Layer2(layer2)), _) = read(Kind::L2Advertisement, spec) else { panic!() };
    for labels in [Labels::default(), Labels::from_iter([("a", "1"), ("invalid", "")])] {
        assert!(!selects(&layer2.coverage.node_selectors, &labels));
    }
}

#[test]
fn lb_11_communities_are_numbers_or_names() {
    let spec = json!({"communities": ["65535:65282", "vpn-only", "large:1:2:3"], "localPref": 150});
    let (Some(Resource::Bgp(bgp)), _) = read(Kind::BGPAdvertisement, spec) else { panic!() };
    assert_eq!(bgp.communities, [Community::Standard(65535, 65282), Community::Large(1, 2, 3)]);
    assert_eq!(bgp.community_aliases, ["vpn-only"]);
    assert_eq!((bgp.local_pref, bgp.aggregation_length, bgp.aggregation_length_v6), (Some(150), 32, 128));
}

#[test]
fn lb_12_a_peer_has_metallbs_defaults_and_restarts_gracefully() {
    let plain = peer(json!({"passwordSecret": {}, "disableMP": false})).session;
    assert_eq!((plain.address.port(), plain.hold_seconds, plain.keepalive_seconds), (179, 90, None));
    assert!(plain.graceful_restart && plain.own_family_only);
    let other = peer(json!({"enableGracefulRestart": false, "dualStackAddressFamily": true})).session;
    assert!(!other.graceful_restart && !other.own_family_only);

    let timers = |hold: &str, keepalive: &str| {
        let session = peer(json!({"holdTime": hold, "keepaliveTime": keepalive})).session;
        (session.hold_seconds, session.keepalive_seconds)
    };
    assert_eq!([timers("1m30s", "10s"), timers("", "2s")], [(90, Some(10)), (6, Some(2))]);
    assert_eq!(
        [timers("0s", "0s"), timers("1h0m0s", ""), timers("3500ms", "")],
        [(0, None), (3600, None), (3, None)]
    );

    let dynamic =
        |word| peer(json!({"peerASN": 0, "dynamicASN": word, "localASN": 4_200_000_000_u32})).session;
    assert_eq!(
        (dynamic("external").my_asn, dynamic("external").peer_asn),
        (4_200_000_000, PeerAsn::External)
    );
    assert_eq!(dynamic("internal").peer_asn, PeerAsn::Exactly(4_200_000_000));
}

#[test]
fn lb_12_metallbs_peer_can_name_no_secret_outside_its_namespace() {
    let spec = peer_spec(json!({"passwordSecret": {"name": "key", "namespace": "elsewhere"}}));
    let secret = |namespace| match outcome(
        Kind::BGPPeer,
        json!({"metadata": {"name": "a", "namespace": namespace}, "spec": spec}),
    ) {
        (Some(Resource::Peer(peer)), _) => peer.password_secret.unwrap(),
        other => panic!("{other:?}"),
    };
    assert_eq!(secret("metallb-system"), ObjectName::new("metallb-system", "key"));
    assert_eq!(secret(""), ObjectName::new("elsewhere", "key"));
}

#[test]
fn lb_12_no_problem_quotes_a_password() {
    let secret = |data| outcome(Kind::Secret, json!({"metadata": {"name": "key"}, "data": data}));
    let (Some(Resource::Secret(good)), _) = secret(json!({"password": "b3Blbi1zZXNhbWUK"})) else { panic!() };
    assert_eq!(good.password, Password(SESAME.into()));
    let refused = [
        json!({"password": 12_345_678}),
        json!({"password": [SESAME]}),
        json!({"password": SESAME.repeat(8)}),
        json!({"passwordSecret": SESAME}),
        json!({"password": SESAME, "passwordSecret": {"name": "key"}}),
    ];
    let peers = refused.map(|changes| read(Kind::BGPPeer, peer_spec(changes)));
    let secrets = [json!({"password": SESAME}), json!(SESAME), json!({})].map(secret);
    for (resource, problems) in peers.into_iter().chain(secrets) {
        assert!(resource.is_none() && problems.len() == 1, "{problems:?}");
        assert!(!problems[0].contains("sesame") && !problems[0].contains("345"), "{problems:?}");
    }
}

#[test]
fn every_refusal_names_the_field_and_says_what_holds() {
    let peers = [
        json!({"vrf": "red"}),
        json!({"interface": "eth1"}),
        json!({"bfdProfile": "fast", "newer": 1}),
        json!({"myASN": 0}),
        json!({"peerASN": 4_294_967_296_u64}),
        json!({"peerASN": "64513"}),
        json!({"dynamicASN": "external"}),
        json!({"peerAddress": "fe80::1"}),
        json!({"peerAddress": "router\n"}),
        json!({"sourceAddress": "2001:db8::1"}),
        json!({"routerID": "::1"}),
        json!({"holdTime": "2s", "keepaliveTime": "90", "connectTime": "-1s"}),
        json!({"holdTime": "9s", "keepaliveTime": "9s"}),
    ];
    let others = [
        (Kind::IPAddressPool, json!({"addresses": ["0.0.0.0/0", "192.0.2.9-192.0.2.1"]})),
        (
            Kind::IPAddressPool,
            json!({"addresses": ["192.0.2.0/24", "192.0.2.7"], "serviceAllocation": {"priority": -1}}),
        ),
        (
            Kind::L2Advertisement,
            json!({"interfaces": ["eth 0"], "serviceSelectors": [{"matchLabels": {"a b": ""}}]}),
        ),
        (Kind::BGPAdvertisement, json!({"communities": ["65536:1"]})),
        (Kind::BGPAdvertisement, json!({"aggregationLength": 33})),
        (Kind::BGPAdvertisement, json!({"aggregationLength": 24, "serviceSelectors": [{}]})),
        (Kind::Community, json!({"communities": [{"name": "vpn-only", "value": "1234"}]})),
    ];
    let mut told = String::new();
    for (kind, spec) in peers.map(|changes| (Kind::BGPPeer, peer_spec(changes))).into_iter().chain(others) {
        let (resource, problems) = read(kind, spec);
        let state = if resource.is_some() { "used" } else { "gone" };
        told.extend(problems.iter().map(|problem| format!("{state}  {problem}\n")));
    }
    insta::assert_snapshot!(told);
}

/// Some value that fits the schema, with every field set.
fn example(schema: &Value) -> Value {
    match schema["type"].as_str().unwrap() {
        "object" => {
            let fields = schema["properties"].as_object().into_iter().flatten();
            fields.map(|(key, schema)| (key.clone(), example(schema))).collect()
        }
        "array" => json!([example(&schema["items"])]),
        "boolean" => json!(true),
        "integer" => json!(1),
        _ => json!("text"),
    }
}

#[test]
fn every_field_of_the_charts_definitions_is_known_here_and_in_manifests() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../charts/podwire/resources.yaml");
    let chart: Value = serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    for (kind, sound) in [
        (Kind::IPAddressPool, json!({"addresses": ["192.0.2.0/28"]})),
        (Kind::L2Advertisement, json!({})),
        (Kind::BGPAdvertisement, json!({})),
        (Kind::BGPPeer, peer_spec(json!({}))),
    ] {
        for (field, schema) in chart["kinds"][kind.to_string()]["spec"].as_object().unwrap() {
            let mut spec = sound.clone();
            spec[field] = example(schema);
            let manifest = json!({"kind": kind, "metadata": {"name": "a"}, "spec": spec}).to_string();
            let mut cluster = Simulation::new(Layout::new(1, &[podwire_model::Family::V4])).unwrap();
            let applied = cluster.apply(&manifests::parse(&[Input::new("test", manifest)]).unwrap()).unwrap();
            assert_eq!(applied.warnings, [""; 0]);
            let problems = read(kind, spec).1.concat();
            assert!(!problems.contains("does not know") && !problems.contains("invalid type"), "{problems}");
        }
    }
}
