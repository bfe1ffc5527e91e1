//! The way in from outside, as `doctor`, `why` and `status` see it: first in dumps, then in a lab.

use std::fs;

use serde_json::{Value, json};

use crate::dumps::{dump, installed, resource, service};
use crate::fixes;
use crate::support::{Machine, Report, WEB};

const EXCLUDE: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const QUESTION: &str = "198.51.100.7 shop/svc/web -f dump.yaml";

/// A sound dump with a balancer at 192.0.2.200, whose one endpoint is on n1.
fn balanced() -> Vec<Value> {
    let mut web = service("web", "LoadBalancer", 80);
    web["spec"]["ports"][0]["nodePort"] = json!(30080);
    web["status"] = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.200"}]}});
    let mut objects = installed(json!({"loadBalancer": {"enabled": true}}));
    objects.extend([
        web,
        resource("IPAddressPool", "lan", json!({"addresses": ["192.0.2.200/32"]})),
        resource("L2Advertisement", "lan", json!({})),
    ]);
    let mut objects = fixes::parse(&dump(&objects));
    find(&mut objects, "EndpointSlice", "web-x7k2p")["endpoints"][0]["nodeName"] = json!("n1");
    objects
}

fn find<'a>(objects: &'a mut [Value], kind: &str, name: &str) -> &'a mut Value {
    objects.iter_mut().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).unwrap()
}

fn examine(machine: &Machine, objects: &[Value]) -> Report {
    machine.write("dump.yaml", &Value::from(objects).to_string());
    machine.doctor("-f dump.yaml")
}

#[test]
fn lb_7_lb_10_each_silence_is_named_and_its_fix_ends_it() {
    let plant_local = |objects: &mut Vec<Value>| {
        find(objects, "Service", "web")["spec"]["externalTrafficPolicy"] = json!("Local");
    };
    let exclude = |objects: &mut Vec<Value>, node| {
        find(objects, "Node", node)["metadata"]["labels"] = json!({EXCLUDE: ""})
    };
    type Plant<'a> = &'a dyn Fn(&mut Vec<Value>);
    let cases: [(Plant, &str); 6] = [
        (&|all| all.retain(|it| it["kind"] != "L2Advertisement"), "no advertisement covers its pool lan"),
        (
            &|all| find(all, "L2Advertisement", "lan")["spec"]["ipAddressPools"] = json!(["other"]),
            "no advertisement covers its pool lan",
        ),
        (
            &|all| {
                find(all, "L2Advertisement", "lan")["spec"]["nodeSelectors"] =
                    json!([{"matchLabels": {"edge": "yes"}}])
            },
            "the nodeSelectors of L2Advertisement lan leave out n1, n2",
        ),
        (&|all| ["n1", "n2"].into_iter().for_each(|node| exclude(all, node)), "load-balancers is on n1, n2"),
        (
            &|all| {
                plant_local(all);
                exclude(all, "n1");
            },
            "Local, and the endpoints are on n1",
        ),
        (
            &|all| {
                plant_local(all);
                find(all, "EndpointSlice", "web-x7k2p")["endpoints"][0]["nodeName"] = json!("gone");
            },
            "Local, and no node has an endpoint",
        ),
    ];
    let machine = Machine::new();
    for (plant, cause) in cases {
        let mut objects = balanced();
        plant(&mut objects);
        let report = examine(&machine, &objects).is(&["service/unannounced"]).tells(&[cause]);
        machine.why_tells(QUESTION, 1, &["no node announces 192.0.2.200", cause, "blocked at service"]);
        report.apply_to(&mut objects);
        examine(&machine, &objects).is(&[]).could_not_check("announced as they should be");
        machine.why_tells(QUESTION, 0, &["should answer ARP for 192.0.2.200"]);
    }
}

#[test]
fn silences_that_only_a_person_can_end_are_named_too() {
    let unavailable = json!([{"type": "NetworkUnavailable", "status": "True"}]);
    let picky = json!([{"matchLabels": {"public": "yes"}}]);
    let machine = Machine::new();
    for (kind, name, [part, key], value, status, cause) in [
        ("IPAddressPool", "lan", ["spec", "addresses"], json!(["192.0.2.64/27"]), 0, "it is in no pool"),
        ("L2Advertisement", "lan", ["spec", "serviceSelectors"], picky, 1, "leave the Service out"),
        ("Node", "n1", ["status", "conditions"], unavailable, 1, "NetworkUnavailable holds on n1"),
    ] {
        let mut objects = balanced();
        find(&mut objects, "Service", "web")["spec"]["externalTrafficPolicy"] = json!("Local");
        examine(&machine, &objects).is(&[]);
        find(&mut objects, kind, name)[part][key] = value;
        examine(&machine, &objects).tells(&["unannounced", cause]);
        machine.why_tells(QUESTION, status, &[cause]);
    }
}

#[test]
fn lb_11_an_advertisement_by_bgp_needs_a_peer() {
    let (machine, mut objects) = (Machine::new(), balanced());
    find(&mut objects, "L2Advertisement", "lan")["kind"] = json!("BGPAdvertisement");
    examine(&machine, &objects).is(&["service/unannounced"]).tells(&["add a BGPPeer"]);
    objects.push(resource(
        "BGPPeer",
        "tor",
        json!({"myASN": 65001, "peerASN": 65000, "peerAddress": "192.0.2.254"}),
    ));
    examine(&machine, &objects).is(&[]);
    machine.why_tells(QUESTION, 0, &["BGP should announce 192.0.2.200/32 from n1, n2"]);
}

#[test]
fn lb_3_a_pending_address_has_the_allocators_reason_or_lacks_its_controller() {
    let (machine, mut objects) = (Machine::new(), balanced());
    let web = find(&mut objects, "Service", "web");
    web["status"] = json!({});
    web["spec"]["loadBalancerIP"] = json!("192.0.2.77");
    examine(&machine, &objects).is(&["service/balancer-pending"]).tells(&["192.0.2.77", "AllocationFailed"]);
    machine.why_tells(QUESTION, 1, &["is pending", "192.0.2.77"]);

    find(&mut objects, "IPAddressPool", "lan")["spec"]["addresses"] =
        json!(["192.0.2.64/27", "192.0.2.200/32"]);
    examine(&machine, &objects).is(&["node/controller-down"]).tells(&["192.0.2.77 is free", "logs"]);
    objects.retain(|it| it["metadata"]["name"] != "controller-n1");
    let report = examine(&machine, &objects).is(&["node/controller-down"]).tells(&["addresses are pending"]);
    assert_eq!(report.0["verdict"], "faulty");
    assert_eq!(report.script(), "kubectl -n shop scale deployment podwire-controller --replicas=1");
    machine.why_tells(QUESTION, 1, &["controller does not run"]);
    machine.why_tells("198.51.100.7 192.0.2.77:80 -f dump.yaml", 1, &["controller does not run"]);
    machine.why_tells("198.51.100.7 192.0.2.78:80 -f dump.yaml", 1, &["no Service has the balancer address"]);

    find(&mut objects, "Service", "web")["status"] =
        json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.77"}]}});
    assert_eq!(examine(&machine, &objects).is(&["node/controller-down"]).0["verdict"], "ok");
}

#[test]
fn manifests_may_not_hold_all_pools() {
    let (machine, web) =
        (Machine::new(), WEB.replace("spec: {selector", "spec: {type: LoadBalancer, selector"));
    let pool =
        resource("IPAddressPool", "lan", json!({"addresses": ["192.0.2.200/32"], "autoAssign": false}));
    machine.write("dump.yaml", &format!("{pool}\n---{web}"));
    let report = machine.doctor("-f dump.yaml").is(&["service/balancer-pending"]).tells(&["autoAssign"]);
    assert_eq!(report.0["verdict"], "ok");
    machine.why_tells(QUESTION, 0, &["autoAssign", "leads NodePort"]);
}

#[test]
fn what_a_dump_leaves_out_and_what_is_metallbs_raises_no_alarm() {
    let machine = Machine::new();
    for (kind, unchecked) in [("IPAddressPool", "no IPAddressPool"), ("ConfigMap", "podwire's settings")] {
        let mut objects = balanced();
        objects.retain(|it| it["kind"] != kind);
        examine(&machine, &objects).is(&[]).could_not_check(unchecked);
        machine.why_tells(QUESTION, 0, &["who announces 192.0.2.200 is not known", unchecked]);
    }
    let mut objects = installed(json!({}));
    objects.push(json!({
        "apiVersion": "metallb.io/v1beta2", "kind": "BGPPeer", "metadata": {"name": "tor", "namespace": "metallb-system"},
        "spec": {"myASN": 1, "peerASN": 2, "peerAddress": "192.0.2.254", "vrf": "red"},
    }));
    machine.doctor_reads(&dump(&objects)).is(&[]);
    objects[0] = installed(json!({"loadBalancer": {"enabled": true}})).remove(0);
    machine.doctor_reads(&dump(&objects)).is(&["route/object-refused"]).tells(&["vrf"]);
}

#[test]
fn source_ranges_that_admit_nobody_from_outside() {
    let (machine, mut objects) = (Machine::new(), balanced());
    find(&mut objects, "Service", "web")["spec"]["loadBalancerSourceRanges"] = json!(["10.244.1.0/24"]);
    examine(&machine, &objects).is(&["service/source-ranges"]).tells(&["admit no client outside"]);
    machine.why_tells(QUESTION, 1, &["admit only 10.244.1.0/24, not 198.51.100.7"]);
    let told = machine.run(&format!("why {QUESTION} -o json"), "").stdout;
    let command = &serde_json::from_slice::<Value>(&told).unwrap()["fix"]["commands"][0];
    fixes::kubectl(&mut objects, &fixes::words(command.as_str().unwrap()));
    examine(&machine, &objects).is(&[]);
    machine.why_tells(QUESTION, 0, &[]);
}

/// [`WEB`], with a balancer address as the controller would have given it.
fn web_at(address: &str, policy: &str) -> String {
    let status = format!("status: {{loadBalancer: {{ingress: [{{ip: '{address}'}}]}}}}");
    let spec = format!("{status}, spec: {{type: LoadBalancer, externalTrafficPolicy: {policy}, selector");
    WEB.replace("spec: {selector", &spec)
}

const FROM_OUTSIDE: &str = "192.168.77.1 shop/svc/web";
const ON_LAYER_2: &str = "loadBalancer: {addresses: [192.168.77.200-192.168.77.210]}";

#[test]
fn lb_10_kubeadms_label_silences_a_cluster_of_one_node() {
    let excluded =
        format!("{{apiVersion: v1, kind: Node, metadata: {{name: node-0, labels: {{{EXCLUDE}: ''}}}}}}");
    let manifests = format!("{excluded}\n---{}", web_at("192.168.77.200", "Cluster"));
    let lab = Machine::with_settings("--nodes 1", ON_LAYER_2, &manifests);
    let mut objects = fixes::parse(&excluded);
    lab.finds(&["service/unannounced"]).tells(&["kubeadm"]).apply_to(&mut objects);
    lab.says("lab apply -f -", &objects[0].to_string());
    lab.why_tells(FROM_OUTSIDE, 0, &["ARP for 192.168.77.200 is answered by node-0 on eth0"]);
    lab.finds(&[]);
    assert!(lab.shell_on("outside", "curl -sm 30 192.168.77.200").contains("web-"));
}

#[test]
fn f30_two_nodes_or_a_foreign_host_answer_for_an_address() {
    let lab = Machine::with_settings("", ON_LAYER_2, &web_at("192.168.77.200", "Local"));
    let told = lab.why_tells(FROM_OUTSIDE, 0, &["is answered by"]);
    let (holder, other) = if told.contains("answered by node-0") { (0, 1) } else { (1, 0) };
    assert!(told.contains(&format!("192.168.77.200:80 on node-{holder}")), "{told}");
    lab.prints(
        "status",
        0,
        &[&format!("192.168.77.200 node-{holder} eth0"), &format!("node-{other} All is well")],
    );
    lab.finds(&[]);

    let deaf = "add table bridge switch; add chain bridge switch ports { type filter hook forward priority 0; }; \
                add rule bridge switch ports iifname node-* oifname node-* arp daddr ip 192.168.77.200 drop";
    lab.shell_on("lan", &format!("nft '{}'", deaf.replace("node-*", "\"node-*\"")));
    let two = "more than one node answers for 192.168.77.200: node-0, node-1";
    lab.finds(&["service/address-contested"]).tells(&[two, "let ARP pass"]);
    lab.why_tells(FROM_OUTSIDE, 1, &[two]);
    lab.shell_on("lan", "nft flush ruleset");
    lab.finds(&[]);

    lab.shell_on("outside", "ip address add 192.168.77.200/24 dev eth0");
    let mac = lab.shell_on("outside", "ip -br link show eth0 | awk '{printf $3}'");
    lab.finds(&["service/address-contested"]).tells(&[&format!("another host, with the MAC address {mac}")]);
    lab.why_tells(FROM_OUTSIDE, 1, &[&mac]);
    lab.shell_on("outside", "ip address del 192.168.77.200/24 dev eth0");
    lab.finds(&[]);
    lab.why_tells(FROM_OUTSIDE, 0, &["is answered by"]);
}

#[test]
fn lb_12_a_session_that_is_down_is_the_cause_and_its_password_is_nowhere() {
    let routed = "
{kind: IPAddressPool, metadata: {name: far}, spec: {addresses: [203.0.113.0/24]}}
---
{kind: BGPAdvertisement, metadata: {name: far}}
---
{apiVersion: v1, kind: Secret, metadata: {name: podwire-bgp, namespace: kube-system}, stringData: {password: hunter2}}
---
{kind: BGPPeer, metadata: {name: spare}, spec: {myASN: 1, peerASN: 2, peerAddress: 192.168.77.1, password: hunter2, nodeSelectors: [{matchLabels: {a: b}}]}}
---
{kind: BGPPeer, metadata: {name: tor}, spec: {myASN: 65001, peerASN: 65000, peerAddress: 192.168.77.1, connectTime: 1s, passwordSecret: {name: podwire-bgp}}}
---";
    let settings = "{routing: bgp, loadBalancer: {enabled: true}}";
    let lab = Machine::with_settings("", settings, &format!("{routed}{}", web_at("203.0.113.1", "Cluster")));
    let configure = |asns: [u32; 2]| {
        let neighbour = |(node, asn)| {
            format!(
                "protocol bgp node{node} {{ local as 65000; neighbor 192.168.77.1{node} as {asn}; passive; \
                 password \"hunter2\"; error wait time 1, 1; ipv4 {{ import all; export none; }}; }}\n"
            )
        };
        let neighbours: String = asns.into_iter().enumerate().map(neighbour).collect();
        let start = "router id 192.168.77.1; protocol device {} protocol kernel { ipv4 { export all; }; }";
        lab.write("bird.conf", &format!("{start}\n{neighbours}"));
    };
    configure([65002, 65002]);
    lab.shell_on("outside", "bird -c bird.conf -s bird.sock </dev/null >/dev/null");
    lab.prints("status", 1, &["node-0 faulty", "the BGP session with tor is down", "myASN"]);
    let effect = "Services are out of reach from outside";
    lab.prints("doctor", 1, &["route/bgp-session-down", "myASN", effect, "1 error in"]);
    lab.why_tells(FROM_OUTSIDE, 1, &["no router is told of 203.0.113.1: the BGP session with tor"]);

    let live = lab.doctor("--bundle saved").is(&["route/bgp-session-down"]);
    let saved = fs::read_to_string(lab.path("saved")).unwrap();
    assert!(
        saved.contains("spare") && !saved.contains("hunter2") && !saved.contains("podwire-bgp"),
        "{saved}"
    );
    assert_eq!(lab.doctor("-f saved").0, live.0);

    configure([65001, 65002]);
    lab.shell_on("outside", "birdc -s bird.sock configure");
    lab.why_tells(
        FROM_OUTSIDE,
        0,
        &["BGP announces 203.0.113.1/32 from node-0 to tor, but", "on node-1 it is"],
    );
    let partial = lab.finds(&["route/bgp-session-down"]);
    assert!(!partial.0.to_string().contains(effect), "{:#}", partial.0);

    configure([65001, 65001]);
    lab.shell_on("outside", "birdc -s bird.sock configure");
    lab.finds(&[]);
    lab.prints("status", 0, &["node-1 tor 192.168.77.1:179 Established"]);
    lab.why_tells(FROM_OUTSIDE, 0, &["BGP announces 203.0.113.1/32 from node-0, node-1 to tor"]);
    assert!(!lab.why_tells("shop/web-0 shop/web-1", 0, &[]).contains("tunnel"));
    assert!(lab.shell_on("outside", "curl -sm 30 203.0.113.1").contains("web-"));
}

#[test]
fn an_address_needs_a_link_or_a_session_of_its_family() {
    let peer = |name, address| {
        resource(
            "BGPPeer",
            name,
            json!({"myASN": 65001, "peerASN": 65000, "peerAddress": address, "connectTime": "1s"}),
        )
    };
    let pool = resource("IPAddressPool", "far", json!({"addresses": ["2001:db8::/120"]}));
    let on_no_link = resource("L2Advertisement", "far", json!({"interfaces": ["eth9"]}));
    let web = web_at("2001:db8::1", "Cluster").replace("type: Load", "ipFamilies: [IPv6], type: Load");
    let manifests = format!("{pool}\n---\n{on_no_link}\n---{web}");
    let lab =
        Machine::with_settings("--nodes 1 --families dual", "loadBalancer: {enabled: true}", &manifests);
    let question = "fd00:77::1 shop/svc/web";
    lab.why_tells(question, 1, &["no node has a link on which it could answer for 2001:db8::1"]);
    lab.finds(&["service/unannounced"]).tells(&["announce it by BGP"]);

    lab.write(
        "bird.conf",
        "router id 192.168.77.1; protocol device {}
         protocol bgp four { local as 65000; neighbor 192.168.77.10 as 65001; passive; ipv4 { import all; export none; }; }
         protocol bgp six { local as 65000; neighbor fd00:77::a as 65001; passive; ipv6 { import all; export none; }; }",
    );
    lab.shell_on("outside", "bird -c bird.conf -s bird.sock </dev/null >/dev/null");
    lab.says("lab delete l2advertisement far", "");
    let by_bgp = json!([resource("BGPAdvertisement", "far", json!({})), peer("four", "192.168.77.1")]);
    lab.says("lab apply -f -", &by_bgp.to_string());
    lab.why_tells(question, 1, &["the BGP session with four cannot carry 2001:db8::1/128"]);
    lab.finds(&["service/unannounced"]).tells(&["add a BGPPeer of that family"]);
    lab.prints("status", 0, &["no BGP session carries 2001:db8::1/128"]);

    lab.says("lab apply -f -", &peer("six", "fd00:77::1").to_string());
    lab.why_tells(question, 0, &["✓ service BGP announces 2001:db8::1/128 from node-0 to six"]);
    lab.finds(&[]);
    assert!(!lab.prints("status", 0, &[]).contains("carries"));
}
