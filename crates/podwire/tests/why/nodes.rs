//! In a lab: faults that no object shows, and that only the kernels and real packets give away.

use std::fs;
use std::time::Instant;

use podwire_lab::{Lab, Signal};
use podwire_model::Family;
use podwire_model::control::{Reply, Request};
use podwire_model::dns::Upstream;
use podwire_model::probe::{Check, MAX_CHECKS, Place};
use podwire_model::settings::Settings;
use serde_json::Value;

use crate::cases::{APP, app_with, object};
use crate::fixes;
use crate::world::{World, steady, warnings};

fn lab(change: impl FnOnce(&mut Settings)) -> World {
    let mut settings = Settings::default();
    change(&mut settings);
    World::lab(APP, &Family::BOTH, settings)
}

/// The value of `--set` in a fix that is a Helm upgrade.
fn setting(report: &Value) -> String {
    fixes::words(report["fix"]["commands"][0].as_str().unwrap()).pop().unwrap()
}

#[test]
fn f36_another_firewall_is_named_with_its_table_and_chain() {
    let mut world = lab(|_| {});
    world.on(
        "node-2",
        "nft 'table inet corp { chain guard { type filter hook forward priority 5; policy drop; }; }'",
    );
    let report = world.finds(
        "client web",
        "partial",
        "dataplane",
        "firewall on node-2 drops the packet: chain guard of table inet corp",
    );
    assert_eq!(report["probe"]["agrees"], false);
    let began = Instant::now();
    let text = world.text("client web");
    eprintln!("a drop that must be traced is explained in {} ms", began.elapsed().as_millis());
    assert!(text.contains("for 1 of 2 backends: web-b"), "{text}");
    insta::assert_snapshot!("firewall", steady(&world.text("client default/web-b")));
    world.cure("client web", &report);

    let six = "client [fd00:10:244:1::2]:8080";
    for (node, rule, question, layer, cause) in [
        (
            "node-0",
            "iptables -A FORWARD -p tcp --sport 8080 -j DROP",
            "client web-a",
            "dataplane",
            "drops the reply: chain FORWARD of table ip filter",
        ),
        (
            "node-1",
            "ip6tables -A FORWARD -p tcp -j REJECT",
            six,
            "dataplane",
            "drops the packet: chain FORWARD of table ip6 filter",
        ),
        (
            "node-0",
            "iptables -A INPUT -p udp --dport 53 -j DROP",
            "client web.default.svc:80",
            "dns",
            "chain INPUT of table ip filter",
        ),
    ] {
        world.on(node, rule);
        let report = world.finds(question, "blocked", layer, cause);
        let question = if layer == "dns" { "client kube-dns.kube-system:53 --udp" } else { question };
        world.cure(question, &report);
    }
    world.on("node-0", "until ! nft list tables | grep -q trace; do sleep 0.1; done");
}

#[test]
fn a_node_port_is_opened_alone_in_a_firewall_and_in_the_clients_family() {
    let door = "Service door {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: http, nodePort: 30080}]}";
    let mut world = World::lab(&app_with(&[door]), &Family::BOTH, Settings::default());
    let question = "client 192.168.77.11:30080";
    for rule in [
        "nft 'table inet corp { chain early { type filter hook prerouting priority raw; tcp dport 30080 drop; }; }'",
        "iptables -A FORWARD -m conntrack --ctorigdstport 30080 -j DROP",
    ] {
        world.on("node-1", rule);
        let report = world.finds(question, "blocked", "dataplane", "another firewall on node-1");
        let commands = report["fix"]["commands"].as_array().unwrap();
        assert!(commands.iter().all(|it| it.as_str().unwrap().contains("30080")), "{report:#}");
        assert!(report["probe"]["text"].as_str().unwrap().contains("from default/client-0"), "{report:#}");
        world.cure(question, &report);
    }
    let report =
        world.finds("client [fd00:77::b]:30080", "blocked", "service", "no address of the client's family");
    assert!(report["fix"]["commands"].to_string().contains("PreferDualStack"), "{report:#}");
}

#[test]
fn a_blocked_tunnel_port_is_found_on_the_wire_and_on_the_host() {
    let world = lab(|_| {});
    let block = |rule: &str| {
        format!(
            "nft 'table bridge wire {{ chain filter {{ type filter hook forward priority 0; {rule} drop; }}; }}'"
        )
    };
    for (rule, cause) in [
        ("ip daddr 192.168.77.11 udp dport 8472", "UDP 8472 from node-0 never arrives at node-1"),
        ("ip saddr 192.168.77.11 udp dport 8472", "UDP 8472 from node-1 never arrives at node-0"),
        ("ip daddr 192.168.77.11", "node-0 cannot reach node-1 at all"),
    ] {
        world.on("lan", &block(rule));
        world.finds("client web", "partial", "route", cause);
        world.on("lan", "nft delete table bridge wire");
    }
    world.works("client web");
    drop(world);

    // With the fast path, tunnel packets do not meet the host's firewall.
    let mut world = lab(|settings| settings.fast_path = false);
    world.on("node-1", "iptables -A INPUT -p udp --dport 8472 -j DROP");
    let report = world.finds(
        "client web-a",
        "blocked",
        "route",
        "drops the tunnel's packets, UDP 8472: chain INPUT of table ip filter",
    );
    world.cure("client web-a", &report);
}

#[test]
fn of_more_backends_than_are_examined_each_node_has_its_turn() {
    let crowd = "Deployment crowd {replicas: 25, template: {metadata: {labels: {app: web}}, spec: {nodeName: node-1, containers: [{ports: [{name: http, containerPort: 8080}]}]}}}";
    let world = World::lab(&app_with(&[crowd]), &[Family::V4], Settings::default());
    let report = world.works("client web");
    let untried = report["backends"].as_array().unwrap().iter().filter(|it| it["verdict"] == "unknown");
    assert_eq!(untried.count(), 3, "{report:#}");
    world.on("node-2", "iptables -A FORWARD -p tcp -j REJECT");
    world.finds("client web", "partial", "dataplane", "another firewall on node-2");
}

#[test]
fn f08_an_mtu_black_hole_is_measured_and_the_printed_mtu_closes_it() {
    const NARROW: &str = "ip link set node-1 mtu 1400";
    let world = lab(|_| {});
    world.on("lan", NARROW);
    let report = world.finds("client web", "partial", "route", "an MTU black hole between node-0 and node-1");
    let mtu: u32 = setting(&report).strip_prefix("mtu=").unwrap().parse().unwrap();
    // Links leave room for a VLAN tag.
    assert!((1400..=1404).contains(&mtu), "{report:#}");
    drop(world);

    let world = lab(|settings| settings.mtu = Some(mtu));
    world.on("lan", NARROW);
    let report = world.works("client web");
    assert!(
        report["steps"].to_string().contains(&format!("packets of {} bytes pass", mtu - 50)),
        "{report:#}"
    );
}

#[test]
fn a_route_that_is_missing_or_overruled() {
    let mut world = lab(|_| {});
    for (node, plant, cause) in [
        ("node-0", "ip route add blackhole 10.244.1.0/25", "route for 10.244.1.0/25 sends it nowhere"),
        ("node-1", "ip route add 10.244.0.0/25 via 192.168.77.1", "node-1 has no usable route to 10.244.0.2"),
        (
            "node-0",
            "ip rule add lookup 52; ip route add 10.244.0.0/15 via 192.168.77.1 table 52; ip route add throw 10.244.0.0/24 table 52",
            "sends it out by eth0",
        ),
    ] {
        world.on(node, plant);
        let report = world.finds("client web-a", "blocked", "route", cause);
        world.cure("client web-a", &report);
    }
    world.on("node-0", "ip rule add to 10.244.1.0/24 unreachable");
    world.finds("client web-a", "blocked", "route", "node-0 has no route to 10.244.1.2");

    world.objects.push(object("Node twin {podCIDRs: [10.244.2.0/24]}"));
    world.apply();
    world.finds("client web-b", "blocked", "route", "podCIDR 10.244.2.0/24 overlaps");
}

#[test]
fn an_agent_that_is_down_is_blamed_only_for_what_fails() {
    let world = lab(|_| {});
    world.signal_agent(1, Signal::SIGSTOP);
    let report = world.until("client web", |report| report["verdict"] == "ok");
    assert!(report["steps"].to_string().contains("much slower to answer"), "{report:#}");
    world.signal_agent(1, Signal::SIGKILL);
    let report = world.until("client web", |report| report["verdict"] == "ok");
    assert_eq!(warnings(&report), ["the agent on node-1 is down"]);
    world.finds("web-a web-b", "unknown", "dataplane", "the agent on node-1 is down");

    world.on("node-1", "ip route del 10.244.0.0/24");
    world.finds("client web", "partial", "dataplane", "the agent on node-1 is down");
    world.apply();
    world.works("client web");
}

#[test]
fn a_stale_agent_shows_as_a_missing_rule_a_missing_name_and_a_policy_that_is_not_enforced() {
    let mut world = lab(|_| {});
    let file = world.socket(0).ancestors().nth(3).unwrap().join("snapshot.json");
    let old = fs::read(&file).unwrap();
    world.objects.push(object("Service new {selector: {app: web}, ports: [{port: 80, targetPort: http}]}"));
    world.objects.push(object("NetworkPolicy deny {podSelector: {matchLabels: {app: client}}}"));
    world.apply();
    let feed = |bytes: &[u8]| {
        fs::write(file.with_extension("draft"), bytes)
            .and_then(|()| fs::rename(file.with_extension("draft"), &file))
            .unwrap()
    };
    feed(&old);

    world.finds(
        "client svc/new",
        "blocked",
        "dataplane",
        "the rule for Service default/new is missing from the kernel of node-0",
    );
    world.finds(
        "client new",
        "blocked",
        "dns",
        "Service default/new exists, but cluster DNS on node-0 does not know its name",
    );
    let report = world.until("web-a default/client --icmp", |report| report["verdict"] == "ok");
    assert!(
        warnings(&report)[0].starts_with("a real packet got through, so node-0 does not enforce this"),
        "{report:#}"
    );
    assert_eq!(report["probe"]["agrees"], false);
    feed(b"not a snapshot");
    world.finds("client svc/new", "blocked", "dataplane", "the agent on node-0 is stale");
    world.apply();
    world.works("client new");
}

#[test]
fn an_agent_refuses_more_probes_than_its_limit() {
    let lab = Lab::builder(env!("CARGO_BIN_EXE_podwire")).nodes(1).start().unwrap();
    let examine = |count| lab.ask(0, Request::Examine(vec![Check::Listeners(Place::Node); count])).unwrap();
    assert!(matches!(examine(MAX_CHECKS), Reply::Findings(all) if all.len() == MAX_CHECKS));
    assert_eq!(examine(MAX_CHECKS + 1), Reply::Failed("a request may hold at most 128 checks".into()));
}

#[test]
fn f21_a_dead_or_looping_upstream_is_told_from_a_name_that_does_not_exist() {
    let upstream = |address: &str| vec![Upstream(address.parse().unwrap())];
    let world = lab(|settings| {
        settings.dns.stub_domains.insert("loop.example".into(), upstream("10.96.0.10:53"));
    });
    world.finds("client db.loop.example:80", "blocked", "dns", "which would be a loop");
    world.on("outside", "iptables -A INPUT -p udp --dport 53 -j DROP");
    let report = world.until("client www.example:80", |report| {
        report["cause"].as_str().is_some_and(|it| it.contains("upstream"))
    });
    assert_eq!((&report["layer"], setting(&report)), (&"dns".into(), "dns.upstreams={ADDRESS}".into()));
    world.works("client web");
}
