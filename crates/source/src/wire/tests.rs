use std::path::Path;

use podwire_model::cluster::{EndpointSlice, Service, TrafficPolicy};
use serde_json::json;

use super::*;

/// Answers of a Kubernetes 1.34 API server, each in both of its encodings.
const CAPTURED: [(Kind, &str); 9] = [
    (Kind::Namespace, "namespace"),
    (Kind::Node, "node"),
    (Kind::Pod, "pod"),
    (Kind::Service, "balancer"),
    (Kind::Service, "external-name"),
    (Kind::EndpointSlice, "slice"),
    (Kind::ServiceCIDR, "service-cidr"),
    (Kind::Pod, "mirror-pod"),
    (Kind::NetworkPolicy, "network-policy"),
];

fn captured(name: &str) -> (Value, Vec<u8>) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/wire/captured").join(name);
    let json = serde_json::from_slice(&std::fs::read(path.with_extension("json")).unwrap()).unwrap();
    let envelope = std::fs::read(path.with_extension("pb")).unwrap();
    (json, Field::find(&envelope[4..], 2).unwrap().bytes.to_vec())
}

/// A captured object with the fields at these JSON pointers set.
fn edited(name: &str, edits: &[(&str, Value)]) -> (Option<Object>, Vec<String>) {
    let (kind, _) = CAPTURED.into_iter().find(|(_, known)| *known == name).unwrap();
    let mut object = captured(name).0;
    for (pointer, value) in edits {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        object.pointer_mut(parent).unwrap()[key] = value.clone();
    }
    outcome(kind, &object)
}

fn outcome(kind: Kind, object: &Value) -> (Option<Object>, Vec<String>) {
    let told = |problems: &[Problem]| problems.iter().map(ToString::to_string).collect();
    match &convert(kind, object)[..] {
        [Change::Put(object), Change::Problems(_, problems)] => (Some(object.clone()), told(problems)),
        [Change::Remove(_), Change::Problems(_, problems)] if !problems.is_empty() => (None, told(problems)),
        [Change::Remove(_)] => (None, Vec::new()),
        other => panic!("unexpected changes: {other:?}"),
    }
}

fn service(edits: &[(&str, Value)]) -> (Box<Service>, Vec<String>) {
    match edited("balancer", edits) {
        (Some(Object::Service(service)), problems) => (service, problems),
        other => panic!("no Service: {other:?}"),
    }
}

fn slice(edits: &[(&str, Value)]) -> (EndpointSlice, Vec<String>) {
    match edited("slice", edits) {
        (Some(Object::EndpointSlice(slice)), problems) => (slice, problems),
        other => panic!("no slice: {other:?}"),
    }
}

#[test]
fn svc_2_to_5_svc_17_node_1_json_and_protobuf_say_the_same() {
    let mut objects = String::new();
    for (kind, name) in CAPTURED {
        let (json, protobuf) = captured(name);
        let reading = read(kind, Encoded::Protobuf(&protobuf));
        assert_eq!(reading.meta.uid, json["metadata"]["uid"]);
        assert_eq!(reading.meta.resource_version, json["metadata"]["resourceVersion"]);
        assert_eq!(reading.problems, []);
        objects += &format!("{}\n", serde_json::to_string(&reading.object).unwrap());
        assert_eq!(reading.into_changes(true), convert(kind, &json));
    }
    insta::assert_snapshot!(objects);
}

#[test]
fn damaged_protobuf_never_panics_and_keeps_its_name_when_cut() {
    for (kind, name) in CAPTURED {
        let (json, whole) = captured(name);
        for at in 0..whole.len() {
            let mut damaged = whole.clone();
            damaged[at] ^= 0x85;
            read(kind, Encoded::Protobuf(&damaged));
        }
        let reading = read(kind, Encoded::CutShort(&whole[..40]));
        assert_eq!(reading.reference.name.name.as_str(), json["metadata"]["name"]);
        assert_eq!(reading.problems.len(), 1);
        match reading.object {
            Some(Object::Policy(it)) => assert_eq!((it.ingress, it.egress), (Some(vec![]), Some(vec![]))),
            other => assert!(other.is_none() && kind != Kind::NetworkPolicy),
        }
    }
}

#[test]
fn def_1_def_6_a_bare_service_gets_the_defaults() {
    let spec =
        json!({"clusterIP": "10.96.0.5", "ports": [{"port": 80, "nodePort": 30080}], "externalIPs": null});
    let bare =
        json!({"metadata": {"name": "9lives", "creationTimestamp": null}, "spec": spec, "status": null});
    let wanted = Service {
        name: ObjectName::new("default", "9lives"),
        cluster_ips: vec!["10.96.0.5".parse().unwrap()],
        ports: vec![podwire_model::cluster::ServicePort { port: 80, ..Default::default() }],
        ..Default::default()
    };
    assert_eq!(outcome(Kind::Service, &bare), (Some(Object::Service(wanted.into())), vec![]));
    assert_eq!(service(&[("/spec/sessionAffinityConfig", Value::Null)]).0.affinity, Some(10800));
}

#[test]
fn def_7_addresses_and_ranges_are_read_leniently() {
    for (written, meant) in
        [("010.001.0.0099", "10.1.0.99"), ("::ffff:10.0.0.1", "10.0.0.1"), ("FD00:0::1", "fd00::1")]
    {
        assert_eq!(parse_address(written), Some(meant.parse().unwrap()));
    }
    for (written, meant) in [(" 010.1.2.3/08 ", "10.0.0.0/8"), ("::ffff:10.1.2.3/112", "10.1.0.0/16")] {
        assert_eq!(parse_range(written), Some(meant.parse().unwrap()));
    }
    for bad in ["", "1.2.3", "1.2.3.4.5", "1.2.3.256", "1.2.3.+4", "0x1.2.3.4", "fe80::1%eth0"] {
        assert_eq!(parse_address(bad), None, "{bad}");
    }
    for bad in ["10.0.0.0", "10.0.0.0/33", "10.0.0.0/", "::/129", "::ffff:10.0.0.0/8"] {
        assert_eq!(parse_range(bad), None, "{bad}");
    }
}

#[test]
fn svc_2_a_headless_service_has_no_address_of_any_sort() {
    let (headless, problems) = service(&[("/spec/clusterIPs", json!(["None"]))]);
    assert!(
        headless.cluster_ips.is_empty()
            && headless.external_ips.is_empty()
            && headless.balancer_ips.is_empty()
    );
    assert_eq!((headless.ports.len(), problems.len()), (2, 0));
}

#[test]
fn svc_18_svc_19_a_bad_source_range_never_opens_the_balancer() {
    let served = |ranges: Value| {
        let ingress = json!([{"ip": "203.0.113.1"}, {"ip": "2001:db8::1"}]);
        let edits = [("/spec/loadBalancerSourceRanges", ranges), ("/status/loadBalancer/ingress", ingress)];
        service(&edits).0.balancer_ips.iter().map(ToString::to_string).collect::<Vec<_>>()
    };
    assert_eq!(served(json!(["192.0.2.0/24"])), ["203.0.113.1", "2001:db8::1"]);
    assert_eq!(served(json!(["192.0.2.0/24", "2001:db8::/129"])), ["203.0.113.1"]);
    assert_eq!(served(json!(["192.0.2.0"])), [""; 0]);
    assert_eq!(
        service(&[("/spec/externalTrafficPolicy", json!("local"))]).0.external_policy,
        TrafficPolicy::Local
    );
}

#[test]
fn an_endpoint_that_points_at_the_node_itself_or_its_link_is_refused_alone() {
    let refused = [
        "0.0.0.0",
        "127.0.0.1",
        "169.254.0.7",
        "224.0.0.1",
        "255.255.255.255",
        "::ffff:127.0.0.1",
        "fd00::1",
    ];
    for address in refused {
        let (slice, problems) = slice(&[("/endpoints/0/addresses", json!([address]))]);
        assert_eq!((slice.endpoints.len(), problems.len()), (2, 1), "{address}");
    }
    let endpoints =
        ["::", "::1", "fe80::1", "ff02::1", "fd00::1"].map(|address| json!({"addresses": [address]}));
    let (ipv6, problems) = slice(&[("/addressType", json!("IPv6")), ("/endpoints", json!(endpoints))]);
    assert_eq!((ipv6.endpoints.len(), problems.len()), (1, 4));

    let many = json!(vec![json!({"addresses": ["x".repeat(9999)]}); 1000]);
    assert!(slice(&[("/endpoints", many)]).1.concat().len() < 2000);
}

#[test]
fn f27_svc_3_svc_4_what_does_not_concern_the_network_is_left_out_silently() {
    assert_eq!(edited("slice", &[("/addressType", json!("FQDN"))]), (None, vec![]));
    assert_eq!(edited("slice", &[("/metadata/labels", Value::Null)]), (None, vec![]));
    assert_eq!(edited("pod", &[("/status/phase", json!("Succeeded"))]), (None, vec![]));
    assert_eq!(edited("pod", &[("/status/phase", json!("Failed"))]), (None, vec![]));
}

#[test]
fn every_refusal_names_the_object_the_cause_and_the_fix() {
    let cases = [
        ("balancer", "/metadata/name", json!("Web\n")),
        ("balancer", "/metadata/namespace", json!("a.b")),
        ("balancer", "/spec/type", json!("Nodeport")),
        ("balancer", "/spec/clusterIPs", json!(["10.96.0"])),
        ("balancer", "/spec/externalIPs", json!(["0.0.0.0"])),
        ("balancer", "/spec/ports/0/port", json!("eighty")),
        ("balancer", "/spec/ports/0/port", json!(65536)),
        ("balancer", "/spec/ports/0/protocol", json!("tcp")),
        ("balancer", "/spec/ports/1/name", json!("http")),
        ("balancer", "/spec/loadBalancerSourceRanges", json!(["office"])),
        ("balancer", "/spec/sessionAffinityConfig/clientIP/timeoutSeconds", json!(0)),
        ("external-name", "/spec/externalName", json!("db..example.com")),
        ("slice", "/addressType", Value::Null),
        ("slice", "/endpoints/0/hostname", json!("a.b")),
        ("node", "/spec/podCIDRs", json!(["10.244.7.0/31", "0.0.0.0/0", "10.244.8.0/24", "10.244.9.0/24"])),
        ("node", "/metadata/annotations", json!({"podwire.io/mtu": "68"})),
        ("service-cidr", "/spec/cidrs", json!(["10.96.0.0"])),
    ];
    let told = cases.map(|(name, pointer, value)| {
        let (object, problems) = edited(name, &[(pointer, value)]);
        format!(
            "{pointer}: {}\n  {}",
            if object.is_some() { "kept" } else { "left out" },
            problems.join("\n  ")
        )
    });
    insta::assert_snapshot!(told.join("\n"));
}
