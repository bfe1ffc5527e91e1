//! The rule applier against a real kernel. Packets are the business of the data-path tests.
#![cfg(test)]

mod changes;
mod policies;

use std::process::Command;

use podwire_compile::{Compiler, PodList};
use podwire_kernel::fastpath::{DecapFlags, FastPath};
use podwire_kernel::netns::Netns;
use podwire_kernel::rules::{Edits, GuardedPorts, HostPorts, Layout, Rules};
use podwire_model::Family;
use podwire_model::capabilities::HostPort;
use podwire_model::cluster::{
    Change, Endpoint, EndpointPort, EndpointSlice, Node, Object, Service, ServicePort, TrafficPolicy,
};
use podwire_model::report::Handling;
use podwire_model::settings::Settings;
use podwire_model::tables::Tables;
use podwire_model::{Kind, ObjectName, Protocol};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn in_new_namespace<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    Netns::create().expect("these tests need root; run ./dev test").run(work).unwrap()
}

fn nft(command: &str) -> String {
    let output = Command::new("nft").arg(command).output().expect("these tests need nft; run ./dev test");
    assert!(output.status.success(), "nft {command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn list<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> Vec<T> {
    text.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

fn layout(tables: &Tables) -> Layout {
    let network = &tables.network;
    Layout {
        families: Family::BOTH.into(),
        uplink: 2,
        tunnel_address: "192.168.77.10".parse().ok(),
        local_ranges: network.local.iter().flat_map(|local| local.pod_ranges.clone()).collect(),
        peer_ranges: network.peers.iter().flat_map(|peer| peer.pod_ranges.clone()).collect(),
        peer_addresses: network.peers.iter().flat_map(|peer| peer.addresses.clone()).collect(),
        service_ranges: network.service_ranges.clone(),
        node_port_ranges: list("0.0.0.0/0 ::/0"),
        epoch: 1,
        has_gates: !tables.policy.subjects.is_empty(),
        ..Layout::default()
    }
}

fn compiler() -> Compiler {
    let mut settings = Settings::default();
    settings.dns.address = "10.96.0.10".parse().ok();
    let mut compiler = Compiler::new("node-0".into(), settings);
    compiler.set_pod_list(PodList::Complete);
    compiler.set_attachments(&policies::attachments());
    compiler
}

fn tell(compiler: &mut Compiler, change: Change) {
    compiler.apply_local(change.clone());
    compiler.apply(change);
}

/// Two nodes, a plain Service, a balancer with all that a Service can ask for, and a pod under policy.
fn example() -> Tables {
    let node = |i: u8| Node {
        name: format!("node-{i}").into(),
        addresses: list(&format!("192.168.77.1{i} fd00:77::1{i}")),
        pod_ranges: list(&format!("10.244.{i}.0/24 fd00:10:244:{i}::/64")),
        ready: true,
        mtu: Some(1500),
        ..Node::default()
    };
    let port = ServicePort { port: 80, ..ServicePort::default() };
    let web = Service {
        name: ObjectName::new("shop", "web"),
        cluster_ips: list("10.96.0.80 fd00:10:96::80"),
        ports: vec![port.clone()],
        ..Service::default()
    };
    let front = Service {
        name: ObjectName::new("shop", "front"),
        cluster_ips: list("10.96.0.81"),
        ports: vec![ServicePort { node_port: Some(30080), ..port }],
        balancer_ips: list("203.0.113.1"),
        source_ranges: list("198.51.100.0/24"),
        external_policy: TrafficPolicy::Local,
        affinity: Some(10800),
        ..Service::default()
    };
    let slice = |service: &str, addresses: &str| EndpointSlice {
        name: ObjectName::new("shop", service),
        service: service.into(),
        ports: vec![EndpointPort { name: "".into(), protocol: Protocol::Tcp, port: 8080 }],
        endpoints: list(addresses)
            .into_iter()
            .map(|address| Endpoint { node: Some("node-0".into()), ..Endpoint::ready(address) })
            .collect(),
        triggered: None,
    };
    let ranges = podwire_model::cluster::ServiceCidr {
        name: "kubernetes".into(),
        ranges: list("10.96.0.0/12 fd00:10:96::/112"),
    };
    let mut compiler = compiler();
    compiler.set_attachments(&policies::attachments()[..1]);
    for object in [
        Object::Node(node(0)),
        Object::Node(node(1)),
        Object::ServiceCidr(ranges),
        Object::Service(web.into()),
        Object::Service(front.into()),
        Object::EndpointSlice(slice("web", "10.244.0.2 10.244.1.2 fd00:10:244::2")),
        Object::EndpointSlice(slice("front", "10.244.0.2")),
    ]
    .into_iter()
    .chain(policies::example())
    {
        tell(&mut compiler, Change::Put(object));
    }
    compiler.compile();
    compiler.tables().clone()
}

/// `nft` prints the elements of a hashed set in an order that differs from run to run.
fn with_sorted_elements(listing: &str) -> String {
    let mut text = String::new();
    for (index, part) in listing.split("elements = { ").enumerate() {
        let Some((elements, rest)) = part.split_once(" }").filter(|_| index > 0) else {
            text += part;
            continue;
        };
        let mut elements: Vec<_> = elements.split(',').map(str::trim).collect();
        elements.sort_unstable();
        text += &format!("elements = {{ {} }}{rest}", elements.join(",\n\t\t\t     "));
    }
    text
}

#[test]
fn the_ruleset_reads_as_the_reference_does() {
    let listing = in_new_namespace(|| {
        let tables = example();
        let mut rules = Rules::open_unprotected().unwrap();
        let [mut pod, _] = policies::attachments();
        let host_port =
            HostPort { protocol: Protocol::Tcp, host_port: 8000, container_port: 8080, host_ip: None };
        pod.host_ports = vec![host_port, HostPort { host_ip: "192.168.77.10".parse().ok(), ..host_port }];
        let pods = [pod];
        let layout = Layout {
            host_ports: HostPorts::of(&pods, tables.network.dns_addresses.clone()),
            guarded: GuardedPorts { ports: list("10.244.0.2:9090 [fd00:10:244::2]:9090"), diverted: true },
            balancer_ranges: list("203.0.113.0/28 2001:db8:80::/124"),
            ..layout(&tables)
        };
        rules.sync(&layout, &tables, &pods).unwrap();
        rules.answer_dns_here(&tables.network.dns_addresses, false).unwrap();
        nft("list ruleset")
    });
    // Left out: what differs between runs, and between versions of nft.
    let lines = listing.lines().filter(|line| !line.trim().starts_with("size "));
    let listing: Vec<_> = lines.map(|line| line.split(" # ").next().unwrap()).collect();
    insta::assert_snapshot!("ruleset", with_sorted_elements(&listing.join("\n")));
}

#[test]
fn f36_what_another_program_changes_is_noticed_and_put_back() {
    in_new_namespace(|| {
        let tables = example();
        let mut rules = Rules::open_unprotected().unwrap();
        rules.sync(&layout(&tables), &tables, &[]).unwrap();
        let pristine = sorted_lines(&nft("list table ip podwire"));
        for damage in [
            "flush ruleset",
            "flush chain ip podwire services",
            "insert rule ip podwire filter_forward ip saddr { 1.1.1.1, 2.2.2.2 } drop",
            "flush map ip podwire backends",
            "add element ip podwire pod_ranges { 172.16.0.0/16 }",
            "add chain ip podwire filter_forward { policy drop; }",
            "add chain ip podwire foreign; add set ip podwire foreign { type mark; }",
            "add table ip podwire { flags dormant; }",
        ] {
            assert!(!rules.may_have_drifted().unwrap(), "before {damage}");
            nft(damage);
            assert!(rules.may_have_drifted().unwrap(), "{damage}");
            assert!(rules.sync(&layout(&tables), &tables, &[]).unwrap(), "{damage}");
            assert_eq!(sorted_lines(&nft("list table ip podwire")), pristine, "{damage}");
        }
    });
}

#[test]
fn f36_a_large_table_is_compared_only_after_another_program_has_touched_it() {
    in_new_namespace(|| {
        let tables = example();
        let scattered =
            (0..6000).map(|at| format!("172.16.{}.{}/32", at / 100, at % 100 * 2).parse().unwrap());
        let large = Layout { no_masquerade: scattered.collect(), ..layout(&tables) };
        let mut rules = Rules::open_unprotected().unwrap();
        rules.sync(&large, &tables, &[]).unwrap();
        for (epoch, damage) in [(2, "flush map ip podwire backends"), (3, "flush ruleset")] {
            nft("add table ip other; add chain ip other one");
            rules
                .edit(Edits { layout: Some(&Layout { epoch, ..large.clone() }), ..Edits::default() })
                .unwrap();
            nft("delete table ip other");
            assert!(!rules.may_have_drifted().unwrap(), "before {damage}");
            nft(damage);
            nft("add table ip last");
            assert!(rules.may_have_drifted().unwrap(), "{damage}");
            assert!(rules.sync(&large, &tables, &[]).unwrap(), "{damage}");
        }
    });
}

fn sorted_lines(listing: &str) -> Vec<String> {
    let mut lines: Vec<_> = with_sorted_elements(listing).lines().map(str::to_owned).collect();
    lines.sort_unstable();
    lines
}

#[test]
fn f37_a_new_agent_takes_the_tables_over_and_writes_no_rule() {
    in_new_namespace(|| {
        let tables = example();
        Rules::open().unwrap().sync(&layout(&tables), &tables, &[]).unwrap();

        let before = rule_handles();
        assert!(before.contains("# handle"));
        Rules::open().unwrap().sync(&layout(&tables), &tables, &[]).unwrap();
        assert_eq!(rule_handles(), before);
    });
}

#[test]
fn an_upgrade_that_brings_a_base_chain_keeps_the_sets_that_packets_filled() {
    in_new_namespace(|| {
        let tables = example();
        Rules::open().unwrap().sync(&layout(&tables), &tables, &[]).unwrap();
        let listing = nft("list table ip podwire");
        let clients = listing.split_whitespace().find(|word| word.starts_with("clients/")).unwrap();
        nft(&format!("add element ip podwire {clients} {{ 192.0.2.7 timeout 1h }}"));
        nft("delete chain ip podwire filter_output");

        Rules::open().unwrap().sync(&layout(&tables), &tables, &[]).unwrap();
        let listing = nft("list table ip podwire");
        assert!(listing.contains("chain filter_output") && listing.contains("192.0.2.7"), "{listing}");
    });
}

fn rule_handles() -> String {
    let output = Command::new("nft").args(["--handle", "--terse", "list ruleset"]).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_verifier_accepts_the_fast_path() {
    tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_test_writer().init();
    in_new_namespace(|| {
        // As in the agent, the rules have the kernel load conntrack.
        let tables = example();
        Rules::open().unwrap().sync(&layout(&tables), &tables, &[]).unwrap();
        assert_eq!(FastPath::load(DecapFlags::of_this_kernel()).unwrap().counters().unwrap().total(), 0)
    });
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(8472), failure_persistence: None, max_shrink_iters: 200, ..Config::default() })]

    #[test]
    fn changes_one_by_one_end_where_compiling_the_final_state_does(changes in prop::collection::vec(changes::change(), 1..70)) {
        let mut at_once = compiler();
        changes::final_state(&changes).into_iter().rev().for_each(|change| tell(&mut at_once, change));
        at_once.compile();
        let wanted = at_once.tables();

        in_new_namespace(|| {
            let (mut one_by_one, mut rules) = (compiler(), Rules::open().unwrap());
            rules.sync(&layout(one_by_one.tables()), one_by_one.tables(), &[]).unwrap();
            for change in changes {
                // A pod that runs keeps the labels that it last had, which the final state cannot know.
                if matches!(&change, Change::Remove(object) if object.kind == Kind::Pod) {
                    one_by_one.set_attachments(&[]);
                    one_by_one.set_attachments(&policies::attachments());
                }
                tell(&mut one_by_one, change);
                let delta = one_by_one.compile();
                let layout = Some(layout(one_by_one.tables())).filter(|layout| layout != rules.layout());
                let (frontends, cluster_ips, policy) = (&delta.frontends, &delta.cluster_ips, Some(&delta.policy));
                rules.edit(Edits { layout: layout.as_ref(), frontends, cluster_ips, policy, ..Edits::default() }).unwrap();
            }
            assert_eq!(one_by_one.tables(), wanted);
            policies::assert_open_ports_agree_with_judge(&wanted.policy);
            for (&key, frontend) in &wanted.frontends {
                assert_eq!(rules.read_back(key).unwrap(), Handling::from(&**frontend), "{key}");
            }
            assert!(!rules.sync(&layout(wanted), wanted, &[]).unwrap(), "the kernel differed from the final state");
        });
    }
}
