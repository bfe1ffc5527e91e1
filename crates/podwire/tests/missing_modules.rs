//! The agent names what the kernel lacks. This needs a guest of its own, in which no module is loaded yet.
#![cfg(test)]

mod traffic;

use std::fs;

use podwire_kernel::netns::Netns;
use podwire_kernel::route::{LinkSpec, Rtnl};
use podwire_lab::{Lab, Signal, eventually};

use crate::traffic::*;

/// What the rules need of conntrack and NAT, then of nftables alone.
const TRACKING: [(&str, &str); 5] = [
    ("nf_conntrack", "NF_CONNTRACK"),
    ("nft_ct", "NFT_CT"),
    ("nft_chain_nat", "NF_NAT"),
    ("nft_nat", "NFT_NAT"),
    ("nft_masq", "NFT_MASQ"),
];
const OTHERS: [(&str, &str); 8] = [
    ("nft_numgen", "NFT_NUMGEN"),
    ("nft_limit", "NFT_LIMIT"),
    ("nft_log", "NFT_LOG"),
    ("nft_fib_ipv4", "NFT_FIB_IPV4"),
    ("nft_fib_ipv6", "NFT_FIB_IPV6"),
    ("nft_reject_ipv4", "NFT_REJECT"),
    ("nft_reject_ipv6", "NFT_REJECT"),
    ("nfnetlink_log", "NETFILTER_NETLINK_LOG"),
];
const ONE_BY_ONE: &str = "veth nfnetlink nf_tables nf_conntrack nf_nat vxlan nf_conntrack_netlink sch_ingress \
    cls_bpf sch_tbf ifb cls_u32 act_mirred";

fn ban(module: &str) -> String {
    format!("/etc/modprobe.d/no-{module}.conf")
}

fn withhold(module: &str) {
    assert!(std::env::var_os("PODWIRE_GUEST").is_some(), "this changes the machine; run ./dev test kernel");
    assert!(!fs::exists(format!("/sys/module/{module}")).unwrap(), "{module} is loaded already");
    fs::write(ban(module), format!("install {module} /bin/false\n")).unwrap();
}

fn provide(module: &str) {
    fs::remove_file(ban(module)).unwrap();
}

/// With the command that loads just these.
fn names(text: &str, missing: &[(&str, &str)]) -> bool {
    let command = text.rsplit_once("`modprobe -a ").and_then(|(_, rest)| rest.split_once('`'));
    command.is_some_and(|(modules, _)| modules.split(' ').eq(missing.iter().map(|(module, _)| *module)))
        && missing.iter().all(|(_, option)| text.contains(&format!("(CONFIG_{option})")))
}

#[track_caller]
fn await_fault(lab: &Lab, missing: &[(&str, &str)]) {
    let fault = eventually(&format!("a fault that names {missing:?}"), || {
        lab.status(0).ok()?.faults.into_iter().find(|fault| names(fault, missing))
    });
    println!("{fault}");
}

#[test]
fn each_missing_part_is_named_and_the_agent_goes_on_once_it_is_there() {
    ONE_BY_ONE.split_whitespace().chain(OTHERS.map(|(module, _)| module)).for_each(withhold);

    // A lab is made of veths too, so this is the plugin's call without the plugin.
    let mut rtnl = Rtnl::open_in(&Netns::create().unwrap()).unwrap();
    let error = rtnl.add_veth(LinkSpec::named("a"), LinkSpec::named("b")).unwrap_err().to_string();
    assert!(names(&error, &[("veth", "VETH")]), "{error}");
    provide("veth");

    let lab = lab().nodes(1).start_hosts().unwrap();
    for need in [("nfnetlink", "NETFILTER_NETLINK"), ("nf_tables", "NF_TABLES")] {
        let error = lab.start_agent(0).unwrap_err().to_string();
        assert!(error.contains("it has exited") && names(&error, &[need]), "{error}");
        provide(need.0);
    }

    lab.spawn_agent(0).unwrap();
    let [conntrack, ct, nat_chains, nat, masquerade] = TRACKING;
    await_fault(&lab, &[&[conntrack, nat_chains, ct, nat, masquerade], &OTHERS[..]].concat());
    assert!(!lab.status(0).unwrap().ready);
    provide("nf_conntrack");
    OTHERS[..7].iter().for_each(|(module, _)| provide(module));
    await_fault(&lab, &[nat_chains, nat, masquerade, OTHERS[7]]);
    provide("nf_nat");
    for need in [
        OTHERS[7],
        ("vxlan", "VXLAN"),
        ("nf_conntrack_netlink", "NF_CT_NETLINK"),
        ("sch_ingress", "NET_SCH_INGRESS"),
        ("cls_bpf", "NET_CLS_BPF"),
    ] {
        await_fault(&lab, &[need]);
        provide(need.0);
    }
    eventually("a sound node", || lab.status(0).ok().filter(|it| it.ready && it.faults.is_empty()));

    let limits = "{kubernetes.io/ingress-bandwidth: 10M, kubernetes.io/egress-bandwidth: 10M}";
    let limited = pod("limited", 0).replace("metadata: {", &format!("metadata: {{annotations: {limits}, "));
    for need in [
        ("sch_tbf", "NET_SCH_TBF"),
        ("ifb", "IFB"),
        ("cls_u32", "NET_CLS_U32"),
        ("act_mirred", "NET_ACT_MIRRED"),
    ] {
        let error = format!("{:#}", lab.apply(&limited).unwrap_err());
        assert!(names(&error, &[need]), "{error}");
        provide(need.0);
    }
    lab.apply(&(limited + &pod("client", 0))).unwrap();

    sh(&lab.node(0), "mount -t tmpfs empty /sys/kernel/btf");
    lab.kill_agent(0, Signal::SIGTERM).unwrap();
    lab.start_agent(0).unwrap();
    let reason = lab.status(0).unwrap().fast_path.reason.unwrap();
    assert!(reason.ends_with("CONFIG_DEBUG_INFO_BTF"), "{reason}");
    lab.pod("client").tcp((lab.pod("limited").addresses[0], 8080)).unwrap();
}
