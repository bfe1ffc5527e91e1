//! What `doctor` reads out of a foreign ruleset is held against what the kernel does to a real packet.

use std::net::UdpSocket;
use std::time::Duration;

use podwire_kernel::netns::Netns;
use podwire_kernel::route::{LinkSpec, Rtnl};
use podwire_lab::PATIENCE;

use crate::bare_node::{examine, node};
use crate::support::{Machine, WEB};

const UFW: &str = "
iptables -P INPUT DROP; iptables -N before; iptables -N not-local; iptables -N user; iptables -A INPUT -j before
iptables -A before -i lo -j ACCEPT
iptables -A before -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
iptables -A before -m conntrack --ctstate INVALID -j DROP
iptables -A before -p icmp --icmp-type 8 -j ACCEPT
iptables -A before -p udp --sport 67 --dport 68 -j ACCEPT
iptables -A before -j not-local
iptables -A not-local -m addrtype --dst-type LOCAL -j RETURN
iptables -A not-local -j DROP
iptables -A before -d 224.0.0.251 -p udp --dport 5353 -j ACCEPT
iptables -A before -j user
iptables -A user -p tcp --dport 22 -m comment --comment ssh -j ACCEPT
iptables -A INPUT -m limit --limit 3/min -j LOG";
const ZONES: &str = "nft 'table inet site {
    set trusted { type ipv4_addr; flags interval; elements = { 10.0.0.0/8, 192.0.2.128-192.0.2.200 }; }
    chain public { tcp dport { 22, 443 } accept; ip6 daddr fe80::/64 udp dport 546 accept; ip saddr @trusted accept; }
    chain in { type filter hook input priority 10;
        ct state { established, related } accept; ct status dnat accept; iif lo accept
        iifname vmap { eth0 : jump public, wg0 : accept }
        reject with icmpx admin-prohibited
    }
}'";

/// Rules, and the chain that drops a tunnel packet from the neighbour 192.0.2.1, if one does.
const CASES: &[(&str, &str, Option<&str>)] = &[
    (UFW, "", Some("chain INPUT of table ip filter")),
    (UFW, "iptables -A user -p udp --dport 8472 -j ACCEPT", None),
    (UFW, "iptables -A user -p udp -m multiport --dports 53,8000:9000 -j ACCEPT", None),
    (UFW, "iptables -A user -p udp -m multiport --dports 53,8000:8471 -j ACCEPT", Some("chain INPUT")),
    (UFW, "iptables -A user -s 192.0.2.0/25 -m conntrack --ctstate NEW -j ACCEPT", None),
    (UFW, "iptables -A user -s 192.0.2.128/25 -j ACCEPT", Some("chain INPUT")),
    (UFW, "iptables -A user -i eth+ ! -s 192.0.0.0/16 -j ACCEPT", Some("chain INPUT")),
    (UFW, "iptables -A user -i eth+ -s 192.0.0.0/16 -j ACCEPT", None),
    ("", "iptables -A INPUT -p udp ! --dport 53 -j REJECT", Some("chain INPUT")),
    (
        "",
        "iptables -t raw -A PREROUTING -p udp --dport 8472 -j DROP",
        Some("chain PREROUTING of table ip raw"),
    ),
    (ZONES, "nft 'add rule inet site public udp dport 8000-9000 accept'", None),
    (ZONES, "nft 'add rule inet site public udp dport 8000-8471 accept'", Some("chain in")),
    ("", "ip6tables -P INPUT DROP", None),
    (ZONES, "", Some("chain in of table inet site")),
    (ZONES, "nft 'add element inet site trusted { 192.0.2.0/31 }'", None),
    (ZONES, "nft 'add element inet site trusted { 192.0.2.0 }'", Some("chain in")),
    (ZONES, "nft 'add rule inet site public udp dport >= 8472 accept'", None),
    (ZONES, "nft 'add rule inet site public udp dport != { 53, 8472 } accept'", Some("chain in")),
    (ZONES, "nft 'add rule inet site public meta l4proto udp drop'", Some("chain public")),
    (ZONES, "nft 'add table inet site { flags dormant; }'", None),
];

struct Wire {
    node: Machine,
    neighbour: Netns,
}

impl Wire {
    fn new() -> Wire {
        let (node, neighbour) = (node(), Netns::create().unwrap());
        let mut far = Rtnl::open_in(&neighbour).unwrap();
        far.add_veth(LinkSpec::named("far"), LinkSpec::named("near").inside(&node.netns)).unwrap();
        let index = far.link("far").unwrap().index;
        far.add_address(index, "192.0.2.1/24".parse().unwrap()).unwrap();
        far.set_up(index).unwrap();
        node.shell("ip link set near master eth0 up; ip link add flannel.1 type vxlan id 1 dstport 8472");
        Wire { node, neighbour }
    }

    /// While the tunnel is down, a socket can have its port.
    fn passes(&self, expected: bool) -> bool {
        self.node.shell("ip link set flannel.1 down");
        let server = self.node.netns.run(|| UdpSocket::bind("0.0.0.0:8472")).unwrap().unwrap();
        server.set_read_timeout(Some(if expected { PATIENCE } else { Duration::from_millis(50) })).unwrap();
        let client = self.neighbour.run(|| UdpSocket::bind("0.0.0.0:0")).unwrap().unwrap();
        client.send_to(b"?", "192.0.2.10:8472").unwrap();
        let arrived = server.recv(&mut [0]).is_ok();
        drop(server);
        // A process that another test is just starting may hold the socket for a moment.
        self.node.shell("for _ in $(seq 600); do ip link set flannel.1 up && exit; sleep 0.1; done; false");
        arrived
    }
}

#[test]
fn f36_a_drop_is_named_exactly_where_the_kernel_drops() {
    let wire = Wire::new();
    assert!(wire.passes(true));
    for &(base, rule, chain) in CASES {
        wire.node.shell(&format!("nft flush ruleset\n{base}\n{rule}"));
        assert_eq!(wire.passes(chain.is_none()), chain.is_none(), "the kernel, with {rule}");
        let report = examine(&wire.node);
        assert_eq!(report.ids().len(), chain.iter().len(), "with {rule}: {:#}", report.0);
        if let Some(chain) = chain {
            wire.node.shell(&report.is(&["route/tunnel-blocked"]).tells(&[chain]).script());
            assert!(wire.passes(true), "the fix, with {rule}");
            examine(&wire.node).is(&[]);
        }
    }
}

#[test]
fn a_rule_that_is_not_understood_leaves_the_question_open() {
    let wire = Wire::new();
    wire.node.shell(
        "ip link set flannel.1 up; iptables -P INPUT DROP; iptables -A INPUT -m mark --mark 7 -j ACCEPT",
    );
    examine(&wire.node)
        .is(&[])
        .could_not_check("whether chain INPUT of table ip filter drops tunnel packets");
}

#[test]
fn firewalld_and_ufw_are_told_in_their_own_words() {
    let wire = Wire::new();
    wire.node.shell(&format!("ip link set flannel.1 up\n{}", ZONES.replace("site", "firewalld")));
    assert_eq!(
        examine(&wire.node).script(),
        "firewall-cmd --permanent --add-port=8472/udp\nfirewall-cmd --reload"
    );
    wire.node.shell(&format!("nft flush ruleset\n{}", UFW.replace("user", "ufw-user-input")));
    assert_eq!(examine(&wire.node).script(), "ufw allow 8472/udp");
}

#[test]
fn one_fix_opens_both_families_and_every_hook_that_leads_to_the_drop() {
    let lab = Machine::with_lab("--families dual", WEB);
    let rules = "nft 'table inet site {
        chain common { ct state established,related accept; iif lo accept; udp dport 8472 accept
            meta l4proto { icmp, ipv6-icmp } accept; drop; }
        chain in { type filter hook input priority 0; jump common; }
        chain through { type filter hook forward priority 0; jump common; }
    }'";
    lab.shell_on("node-0", rules);
    lab.shell_on("node-0", &lab.finds(&["dataplane/firewall-drop"; 2]).script());
    lab.finds(&[]);
}
