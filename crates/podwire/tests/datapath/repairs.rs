//! Whatever another program removes or rewrites, a running agent puts back within two seconds, and says so.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use podwire_kernel::route::Rtnl;
use podwire_lab::{Builder, Host, Lab, Signal, eventually};
use podwire_model::control::{Reply, Request};
use podwire_model::settings::Settings;
use podwire_model::{Family, Protocol};

use crate::reach::everyone_reaches_everyone;
use crate::three_pods;
use crate::traffic::*;

const PROMISE: Duration = Duration::from_secs(2);
/// A busy machine may break the promise once. Waiting for the periodic inspection breaks it every time.
const ATTEMPTS: usize = 3;

/// On node 0, with a host port and a bandwidth limit each way.
const SPECIAL: &str = "---
{kind: Pod, metadata: {name: special, annotations: {kubernetes.io/ingress-bandwidth: 1G, kubernetes.io/egress-bandwidth: 1G}},
 spec: {nodeName: node-0, containers: [{name: c, ports: [{containerPort: 8080, hostPort: 81}]}]}}
";

fn four_pods<'a>() -> Builder<'a> {
    three_pods(Settings::default()).manifests(SPECIAL)
}

/// Sets `$client` and `$special` to those pods' links, `$ifb` to the latter's IFB device, and `$dir` to the agent's folder.
fn variables(lab: &Lab) -> String {
    let Ok(Reply::Pods(pods)) = lab.ask(0, Request::Pods) else { panic!("the agent lists no pods") };
    let links = pods
        .into_iter()
        .filter_map(|it| Some(format!("{}={}; ", it.attachment.pod?.name, it.attachment.link)));
    format!("{}ifb=pwq${{special#???}}; dir={}; ", links.collect::<String>(), lab.node_dir(0).display())
}

/// Each damage to node 0 comes with words that the report must have. `listing` prints what it concerns.
fn assert_undone(lab: &Lab, listing: &str, damages: &[(&str, &str)]) {
    let (node, variables) = (lab.node(0), variables(lab));
    let state = || sh(&node, &format!("{variables} ({listing}) | sort"));
    let pristine = state();
    assert!(pristine.lines().count() > 3, "{pristine}");
    for (damage, words) in damages {
        let attempt = |_| {
            let (repairs, logged) = (lab.status(0).unwrap().repairs, lab.agent_log(0).len());
            // So that the damage is whole before its repair begins.
            lab.kill_agent(0, Signal::SIGSTOP).unwrap();
            sh(&node, &format!("{variables} {damage}"));
            lab.kill_agent(0, Signal::SIGCONT).unwrap();
            let began = Instant::now();
            // By the log, because a request would wake the agent.
            let told = |line: &str| line.contains("repaired: ") && line.contains(words);
            eventually(damage, || lab.agent_log(0)[logged..].lines().any(told).then_some(()));
            let took = began.elapsed();
            println!("{took:5.2?} {damage}");
            let status = lab.status(0).unwrap();
            assert!(
                status.repairs > repairs && status.latest_repairs.iter().any(|it| it.what.contains(words))
            );
            // The kernel notices a carrier some time after the link is raised.
            let began = Instant::now();
            while began.elapsed() < PATIENCE && state() != pristine {}
            assert_eq!(state(), pristine, "{damage}");
            took <= PROMISE
        };
        assert!((0..ATTEMPTS).any(attempt), "it took longer than {PROMISE:?} to undo: {damage}");
    }
    assert_eq!(lab.status(0).unwrap().faults, [""; 0]);
}

/// Repeats `step` for as long as `event` lasts.
fn during(event: impl FnOnce(), mut step: impl FnMut() + Send) {
    struct Over<'a>(&'a AtomicBool);
    impl Drop for Over<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !over.load(Ordering::Relaxed) {
                step();
                thread::sleep(Duration::from_millis(20));
            }
        });
        let _over = Over(&over);
        event();
    });
}

#[test]
fn f34_routes_neighbours_addresses_and_links_come_back_under_traffic() {
    let lab = four_pods().start().unwrap();
    let (node, outside) = (lab.node(0), lab.outside());
    assert_eq!(lab.status(0).unwrap().repairs, 0);
    node.respond(Protocol::Tcp, 22).unwrap();
    let open = Vec::from_iter(
        lab.cluster_ips("far")
            .into_iter()
            .map(|it| lab.pod("client").connect(Protocol::Tcp, (it, 80)).unwrap()),
    );
    let listing =
        "ip -o link | cut -d' ' -f2-5; ip -brief link; ip -brief address show dev podwire0 scope global
        ip -4 route show table all proto 112; ip -6 route show table all proto 112
        ip neighbour show nud permanent; bridge fdb show dev podwire0";
    let damages = [
        ("ip route flush table all proto 112; ip -6 route flush table all proto 112", "route"),
        ("ip route flush dev $client", "route to 10.244.0."),
        ("ip route replace 10.244.1.0/24 via 192.168.77.1", "route to 10.244.1.0/24"),
        ("ip neighbour flush nud permanent dev podwire0", "neighbour"),
        (
            "for it in $(ip neighbour show dev $client nud permanent | cut -d' ' -f1); do
              ip neighbour replace $it dev $client lladdr 02:00:00:00:00:09 nud permanent; done",
            "neighbour",
        ),
        ("bridge fdb delete $(bridge fdb show dev podwire0 | cut -d' ' -f1) dev podwire0", "tunnel peer"),
        ("ip address flush dev podwire0", "to podwire0"),
        ("ip link set podwire0 down", "raised podwire0"),
        ("ip link set podwire0 address 02:00:00:00:00:09", "MAC address of podwire0"),
        ("ip link set podwire0 mtu 1000", "MTU of podwire0"),
        ("ip link delete podwire0", "created podwire0"),
        ("ip link set $client down", "raised pw"),
        ("ip link set $client address 02:00:00:00:00:09", "MAC address of pw"),
        ("ip link set $client mtu 1300", "MTU of pw"),
    ];
    during(
        || assert_undone(&lab, listing, &damages),
        || {
            node.addresses.iter().for_each(|&address| drop(outside.tcp((address, 22)).unwrap()));
            open.iter().for_each(|connection| drop(connection.ask().unwrap()));
        },
    );
    everyone_reaches_everyone(&lab);
    let metrics = sh(&node, "curl -s --noproxy '*' 127.0.0.1:10249/metrics");
    assert!(metrics.contains(&format!("podwire_repairs_total {}\n", lab.status(0).unwrap().repairs)));
}

#[test]
fn f34_programs_and_queues_come_back() {
    let lab = four_pods().start().unwrap();
    let listing = "for it in eth0 $client; do tc filter show dev $it ingress; done; tc filter show dev podwire0 egress
        tc qdisc | grep -o 'dev.*rate 1Gbit' | sed 's/refcnt [0-9]*//'; tc filter show dev $special ingress | grep -o 'Redirect.*'";
    let damages = [
        ("tc filter delete dev eth0 ingress", "fast path on eth0"),
        ("tc qdisc delete dev $client clsact", "fast path on pw"),
        ("tc qdisc delete dev podwire0 clsact", "fast path on podwire0"),
        (
            "tc filter replace dev $client ingress protocol all priority 28791 handle 1 bpf bytecode '1,6 0 0 0'",
            "fast path on pw",
        ),
        (
            "tc filter delete dev eth0 ingress; tc filter add dev eth0 ingress protocol all priority 28791 u32 match u32 0 0",
            "fast path on eth0",
        ),
        (
            "tc qdisc change dev $special root tbf rate 9gbit burst 1m limit 1m",
            "limit of pod default/special",
        ),
        ("tc qdisc delete dev $ifb root", "no token bucket"),
        ("tc qdisc delete dev $special ingress", "does not redirect"),
    ];
    assert_undone(&lab, listing, &damages);
    let before = carried(&lab, 0);
    everyone_reaches_everyone(&lab);
    assert!(carried(&lab, 0).to_tunnel > before.to_tunnel && carried(&lab, 0).to_pod > before.to_pod);
}

#[test]
fn f34_sysctls_and_the_plugins_files_come_back() {
    let lab = four_pods().start().unwrap();
    let listing = "cd /proc/sys/net; grep . ipv?/conf/*/forwarding ipv?/conf/p*/disable_ipv6 ipv4/conf/*/route_localnet \
        netfilter/nf_conntrack_tcp_*; cat $dir/cni-conf/*.conflist; ls $dir/cni-bin";
    let damages = [
        ("sysctl -q net.netfilter.nf_conntrack_tcp_be_liberal=0", "be_liberal"),
        ("sysctl -q net.netfilter.nf_conntrack_tcp_ignore_invalid_rst=0", "ignore_invalid_rst"),
        ("sysctl -q net.netfilter.nf_conntrack_tcp_timeout_established=60", "timeout_established"),
        ("sysctl -q net.ipv4.conf.$special.route_localnet=0", "route_localnet"),
        ("rm -r $dir/cni-conf", "CNI plugin's files"),
        ("echo '{}' > $dir/cni-conf/00-podwire.conflist", "CNI plugin's files"),
        ("sysctl -q net.ipv4.conf.eth0.forwarding=0", "eth0/forwarding"),
        ("sysctl -q net.ipv4.conf.$client.forwarding=0", "/forwarding"),
        ("sysctl -q net.ipv6.conf.$client.disable_ipv6=1", "disable_ipv6"),
        ("sysctl -q net.ipv4.ip_forward=0 net.ipv6.conf.all.forwarding=0", "ip_forward"),
    ];
    assert_undone(&lab, listing, &damages);
    everyone_reaches_everyone(&lab);
}

#[test]
fn f36_services_host_ports_and_policy_outlast_a_flush_or_are_back_at_once() {
    let only_client =
        policy("far", "far", "ingress: [{from: [{podSelector: {matchLabels: {app: client}}}]}]");
    let nothing = policy("near", "near", "policyTypes: [Ingress]");
    for unowned in [true, false] {
        let lab = four_pods().manifests(&only_client).manifests(&nothing).before_agents(move |lab| {
            if unowned {
                lab.set_agent_variable("PODWIRE_UNOWNED_TABLES", "1");
            }
            sh(&lab.node(0), "iptables-nft -P FORWARD DROP");
            Ok(())
        });
        let lab = lab.start().unwrap();
        let (client, node) = (lab.pod("client"), lab.node(0));
        let open = Vec::from_iter(
            lab.cluster_ips("far").into_iter().map(|it| client.connect(Protocol::Tcp, (it, 80)).unwrap()),
        );
        let all_holds = || {
            open.iter().for_each(|connection| drop(connection.ask().unwrap()));
            for family in Family::BOTH {
                assert_eq!(
                    client.tcp((family.first(&lab.cluster_ips("far")).unwrap(), 80)).unwrap().pod,
                    "far"
                );
                assert_eq!(lab.outside().tcp((node.address(family), 81)).unwrap().pod, "special");
                assert!(failure(&client, Protocol::Tcp, (lab.pod("near").address(family), 8080)).is_some());
            }
        };
        all_holds();
        assert_undone(&lab, "iptables-nft -S FORWARD", &[("iptables-nft -F FORWARD", "FORWARD chain")]);
        // Each repair raises the epoch.
        let listing = "nft --stateless list ruleset | sed -n '/^table ip6* podwire {/,/^}/p' | tr -s ' ,\t' '\n' | grep -v '^0x'";
        let mut damages = vec![("nft flush ruleset", "nftables rules")];
        if sh(&node, "nft list table ip podwire").contains("owner") {
            assert!(!unowned);
            sh(&node, damages[0].0);
        } else {
            damages.push(("nft flush map ip podwire backends", "nftables rules"));
            damages.push(("nft insert rule ip podwire filter_forward accept", "nftables rules"));
            assert_undone(&lab, listing, &damages);
        }
        all_holds();
    }
}

/// Like udev it sets `rp_filter`, and worse than udev it replaces even a MAC address that was chosen.
/// Says whether the kernel had made the address up.
fn play_udev(node: &Host, link: &str) -> bool {
    let origin =
        format!("unshare -m sh -c 'mount -t sysfs none /sys; cat /sys/class/net/{link}/addr_assign_type'");
    let made_up = sh(node, &origin).trim() == "1";
    sh(
        node,
        &format!("ip link set {link} address 02:00:00:00:00:09; sysctl -q net.ipv4.conf.{link}.rp_filter=1"),
    );
    made_up
}

#[test]
fn f35_links_are_born_with_their_mac_and_traffic_outlasts_a_tool_that_rewrites_them() {
    let lab = lab().start_hosts().unwrap();
    let node = lab.node(0);
    let mut rtnl = Rtnl::open_in(node.netns()).unwrap();
    let mut seen = BTreeSet::from_iter(rtnl.links().unwrap().into_iter().map(|link| link.index));
    let mut rewritten = Vec::new();
    let mut watch = || {
        for link in rtnl.links().unwrap().into_iter().filter(|link| seen.insert(link.index)) {
            assert!(!play_udev(&node, &link.name), "{} was left to choose its MAC address", link.name);
            rewritten.push(link.name);
        }
    };
    let start = || {
        (0..2).for_each(|node| lab.start_agent(node).unwrap());
        let objects =
            [pod("client", 0), pod("near", 0), pod("far", 1), service("near", ""), service("far", "")];
        lab.apply(&objects.concat()).unwrap();
    };
    during(start, &mut watch);
    watch();
    assert_eq!(rewritten.len(), 3, "the tunnel and two pods: {rewritten:?}");
    eventually("the repair", || (!sh(&node, "ip link").contains("02:00:00:00:00:09")).then_some(()));
    // The answer comes after the pass that is under way.
    assert!(lab.status(0).unwrap().repairs > 0);
    everyone_reaches_everyone(&lab);
    for value in [2, 1, 0] {
        for node in lab.nodes() {
            sh(&node, &format!("for it in /proc/sys/net/ipv4/conf/*; do echo {value} > $it/rp_filter; done"));
        }
        everyone_reaches_everyone(&lab);
    }
}
