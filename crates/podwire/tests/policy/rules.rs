//! What a rule means, where implementations have got it wrong.

use std::net::{IpAddr, SocketAddr};

use podwire_model::settings::{PolicySettings, Settings};

use crate::support::*;

#[test]
fn f28_pol_10_an_exception_narrows_only_its_own_block() {
    let lab = one_lab(&[pod("client", 0)]);
    let (client, outside) = (lab.pod("client"), lab.outside());
    let [plain, excepted, allowed_again] =
        ["10.2.0.1 fd10:2::1", "10.1.3.3 fd10:1:3::3", "10.1.2.3 fd10:1:2::3"].map(|pair| {
            pair.split(' ').map(|it| SocketAddr::new(it.parse().unwrap(), 80)).collect::<Vec<_>>()
        });
    for address in [&plain, &excepted, &allowed_again].into_iter().flatten().map(SocketAddr::ip) {
        let (via, nodad) =
            (outside.address(Family::of(address)), if address.is_ipv6() { "nodad" } else { "" });
        sh(&outside, &format!("ip address add {address} dev lo {nodad}"));
        sh(&lab.node(0), &format!("ip route add {address} via {via}"));
    }
    answer_on(&outside, 80);

    let wide = "{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}, {ipBlock: {cidr: 'fd10::/16', except: ['fd10:1::/32']}}";
    let narrow = "{ipBlock: {cidr: 10.1.2.0/24}}, {ipBlock: {cidr: 'fd10:1:2::/48'}}";
    let to = |name, peers: &str| policy(name, "client", &format!("egress: [{{to: [{peers}]}}]"));
    for arrangement in [
        [to("a", wide), to("b", narrow)],
        [to("a", narrow), to("b", wide)],
        [to("a", &format!("{wide}, {narrow}")), to("b", &format!("{narrow}, {wide}"))],
    ] {
        arrangement.iter().for_each(|policy| drop(lab.apply(policy).unwrap()));
        expect(&[
            (&client, plain.clone(), OPEN),
            (&client, allowed_again.clone(), OPEN),
            (&client, excepted.clone(), SHUT),
        ]);
    }
}

#[test]
fn f29_pol_9_a_named_port_is_each_servers_own() {
    let server = |name: &str, node, number: Option<u16>| {
        let named = number.iter().map(|it| {
            format!("{{name: http, containerPort: {it}}}, {{name: gram, containerPort: {it}, protocol: UDP}}")
        });
        let others = [8080, 9090].into_iter().filter(|&it| Some(it) != number);
        let others = others.map(|it| format!("{{name: other-{it}, containerPort: {it}}}"));
        format!(
            "---\n{{kind: Pod, metadata: {{name: {name}, labels: {{app: {name}, role: server}}}},
             spec: {{nodeName: node-{node}, containers: [{{name: c, ports: [{}]}}]}}}}\n{}",
            Vec::from_iter(named.chain(others)).join(", "),
            service(name, "")
        )
    };
    let lab = one_lab(&[
        pod("client", 0),
        server("a", 0, Some(8080)),
        server("b", 1, Some(9090)),
        server("c", 1, None),
    ]);
    let [client, a, b, c] = ["client", "a", "b", "c"].map(|name| lab.pod(name));
    [&a, &b, &c].iter().for_each(|server| answer_on(server, 9090));
    let ports = "ports: [{port: http}, {port: gram, protocol: UDP}]";
    for spec in [
        format!("ingress: [{{{ports}}}]"),
        format!("policyTypes: [Egress], egress: [{{{ports}}}]"),
        format!(
            "policyTypes: [Egress], egress: [{{to: [{{podSelector: {{matchLabels: {{role: server}}}}}}], {ports}}}]"
        ),
    ] {
        lab.apply(&policy("named", "", &spec)).unwrap();
        // Each Service leads from 80 to 8080.
        expect(&[
            (&client, [at(&a, 8080), at(&b, 9090), through(&lab, "a")].concat(), OPEN),
            (&client, [at(&a, 9090), at(&b, 8080), at(&c, 8080), at(&c, 9090)].concat(), SHUT),
            (&client, [through(&lab, "b"), through(&lab, "c")].concat(), SHUT),
        ]);
    }
}

fn blocks(addresses: &[IpAddr]) -> String {
    let block = |it: &IpAddr| format!("{{ipBlock: {{cidr: '{}'}}}}", ipnet::IpNet::from(*it));
    addresses.iter().map(block).collect::<Vec<_>>().join(", ")
}

#[test]
fn pol_12_13_14_only_a_pods_own_node_and_the_pod_itself_have_a_pass() {
    let lab = one_lab(&[pod("web", 0), service("web", "type: NodePort"), deny_all("web")]);
    let (web, own, other, outside) = (lab.pod("web"), lab.node(0), lab.node(1), lab.outside());
    [&own, &other].iter().for_each(|node| answer_on(node, 7000));
    let node_port = |node| Vec::from(Family::BOTH.map(|family| node_port(&lab, node, "web", family)));
    let gateway_of = |node| Vec::from(Family::BOTH.map(|family| (gateway(&lab, node, family), 7000).into()));
    expect(&[
        (&own, [at(&web, 8080), through(&lab, "web")].concat(), OPEN),
        (&web, through(&lab, "web"), OPEN),
        (&other, at(&web, 8080), SHUT),
        (&outside, [node_port(0), node_port(1)].concat(), SHUT),
        (&web, [at(&own, 7000), gateway_of(0), at(&other, 7000)].concat(), SHUT),
    ]);

    // A node is known by its own address, though it speaks from its gateway's. So does what it passes on.
    let both_ways = |from: &Host, to: &Host| {
        let (from, to) = (blocks(&from.addresses), blocks(&to.addresses));
        lab.apply(&policy(
            "hosts",
            "web",
            &format!("ingress: [{{from: [{from}]}}], egress: [{{to: [{to}]}}]"),
        ))
        .unwrap();
    };
    both_ways(&other, &own);
    expect(&[
        (&other, at(&web, 8080), OPEN),
        (&outside, node_port(1), OPEN),
        (&outside, node_port(0), SHUT),
        (&web, [at(&own, 7000), gateway_of(0)].concat(), OPEN),
        (&web, [at(&other, 7000), gateway_of(1)].concat(), SHUT),
    ]);
    both_ways(&outside, &other);
    expect(&[(&outside, node_port(0), OPEN), (&outside, node_port(1), SHUT), (&web, at(&other, 7000), OPEN)]);
}

#[test]
fn pol_8_16_ping_needs_a_rule_without_ports_and_errors_follow_their_connection() {
    let from_client =
        |ports: &str| policy("in", "web", &format!("ingress: [{{from: [{}], {ports}}}]", peer("client")));
    let ports = "ports: [{port: 9, protocol: UDP}, {port: 7000, endPort: 7001, protocol: SCTP}]";
    let egress = policy(
        "out",
        "client",
        &format!("policyTypes: [Ingress, Egress], egress: [{{to: [{}]}}]", peer("web")),
    );
    let manifests =
        [pod("client", 0), pod("web", 1), service("empty", ""), deny_all("web"), from_client(ports), egress];
    let lab = one_lab(&manifests);
    let (client, web) = (lab.pod("client"), lab.pod("web"));
    count_arrivals(&web, "ping", "icmp type echo-request");
    count_arrivals(&web, "allowed", "sctp dport 7001");
    count_arrivals(&web, "denied", "sctp dport 7002");
    let ping = || send_raw(&client, 1, web.address(V4), &[8, 0, 0xf7, 0xfe, 0, 1, 0, 0]);
    ping();
    // No SCTP socket is there to work the checksum out.
    (lab.nodes().iter())
        .for_each(|node| drop(sh(node, "echo 0 > /proc/sys/net/netfilter/nf_conntrack_checksum")));
    for port in [7002u16, 7001] {
        let init = [1, 0, 0, 20, 0, 0, 0, 7, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1];
        send_raw(
            &client,
            132,
            web.address(V4),
            &[&[0x30, 0x39], &port.to_be_bytes()[..], &[0; 8], &init].concat(),
        );
    }
    for family in Family::BOTH {
        assert_refused(&client, Udp, (web.address(family), 9).into());
        assert_refused(&client, Tcp, cluster_ip(&lab, "empty", family));
    }
    assert_eq!(["ping", "allowed", "denied"].map(|name| counted(&web, name)), [0, 1, 0]);
    lab.apply(&from_client("")).unwrap();
    ping();
    eventually("the ping arrives", || (counted(&web, "ping") == 1).then_some(()));
}

fn rule(action: &str, port: u16) -> String {
    let protocols =
        ["tcp", "udp"].map(|it| format!("{{{it}: {{destinationPort: {{number: {port}}}}}}}")).join(", ");
    format!("{{action: {action}, from: [{{namespaces: {{}}}}], protocols: [{protocols}]}}")
}

#[test]
fn pol_20_21_admin_goes_first_and_the_baseline_only_for_pods_that_nothing_isolates() {
    let ingress = |rules: &[String]| format!("ingress: [{}]", rules.join(", "));
    let allowed = "ingress: [{ports: [{port: 2, endPort: 3}, {port: 2, endPort: 3, protocol: UDP}]}]";
    let lab = one_lab(&[
        [pod("client", 0), pod("isolated", 1), pod("plain", 0)].concat(),
        cluster_policy(
            "b-first",
            "Admin",
            1,
            &ingress(&[rule("Accept", 1), rule("Deny", 1), rule("Pass", 3)]),
        ),
        cluster_policy("a-second", "Admin", 2, &ingress(&[rule("Deny", 2), rule("Deny", 3)])),
        cluster_policy(
            "base",
            "Baseline",
            0,
            &ingress(&[rule("Deny", 1), rule("Deny", 3), rule("Pass", 4), rule("Deny", 4)]),
        ),
        policy("own", "isolated", allowed),
    ]);
    let [client, isolated, plain] = ["client", "isolated", "plain"].map(|name| lab.pod(name));
    let ways = |server: &Host, open: [bool; 4]| {
        (1..=4).for_each(|port| answer_on(server, port));
        Vec::from_iter((1..).zip(open).map(|(port, open)| (&client, at(server, port), open)))
    };
    expect(&[ways(&isolated, [OPEN, SHUT, OPEN, SHUT]), ways(&plain, [OPEN, SHUT, SHUT, OPEN])].concat());

    // A namespace's label lifts its own policies and the baseline, and not the Admin tier.
    lab.apply("{kind: Namespace, metadata: {name: default, labels: {podwire.io/policy: audit}}}").unwrap();
    expect(&[&isolated, &plain].map(|server| ways(server, [OPEN, SHUT, OPEN, OPEN])).concat());
    assert_eq!(lab.status(1).unwrap().policy.unwrap().audited_pods, 1);
}

#[test]
fn auditing_or_switching_policy_off_opens_all_and_leaves_no_gate_behind() {
    let deny = cluster_policy("deny", "Admin", 0, "ingress: [{action: Deny, from: [{namespaces: {}}]}]");
    let lab = lab()
        .nodes(1)
        .manifests(&[pod("client", 0), pod("web", 0), deny_all(""), deny].concat())
        .start()
        .unwrap();
    let usual = PolicySettings::default;
    for (policy, open, gates) in [
        (PolicySettings { audit: true, ..usual() }, OPEN, true),
        (usual(), SHUT, true),
        (PolicySettings { enabled: false, ..usual() }, OPEN, false),
    ] {
        lab.rewrite_settings(|settings: &mut Settings| settings.policy = policy).unwrap();
        restart_agent(&lab, 0);
        expect(&[(&lab.pod("client"), at(&lab.pod("web"), 8080), open)]);
        assert_eq!(sh(&lab.node(0), "nft list ruleset").contains("chain ingress/"), gates);
    }
}
