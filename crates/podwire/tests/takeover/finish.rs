//! `podwire migrate finish` waits until nothing needs the old network, and then removes that and no more.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};

use podwire_lab::{Signal, eventually};
use podwire_model::Family;
use podwire_model::control::{Reply, Request};
use podwire_model::settings::Settings;
use serde_json::{Value, json};

use crate::flannel::{CONFIGURATION, Flannel, feed};
use crate::traffic::*;
use crate::{assert_joined, end_old_pod, finish, new_pod};

const KUBE_PROXY: &str = "
    iptables -t nat -N KUBE-SERVICES; iptables -t nat -N KUBE-SVC-A; iptables -t nat -N KUBE-SEP-B
    iptables -t nat -A PREROUTING -j KUBE-SERVICES; iptables -t nat -A KUBE-SERVICES -d 10.96.0.99 -j KUBE-SVC-A
    iptables -t nat -A KUBE-SVC-A -g KUBE-SEP-B; iptables -t mangle -N KUBE-PROXY-CANARY
    nft 'table ip6 kube-proxy { chain services {}; }'";
const PORTMAP: &str = r#"
    iptables -t nat -N CNI-HOSTPORT-DNAT; iptables -t nat -A PREROUTING -j CNI-HOSTPORT-DNAT
    for net in cbr0 podman; do
        iptables -t nat -N CNI-DN-$net
        iptables -t nat -A CNI-HOSTPORT-DNAT -m comment --comment "dnat name: \"$net\" id: \"1\"" -j CNI-DN-$net
    done"#;
const BYSTANDERS: &str = "
    iptables -N KUBE-FIREWALL; iptables -A INPUT -j KUBE-FIREWALL; iptables -t mangle -N KUBE-IPTABLES-HINT
    iptables -N KUBE-ROUTER-INPUT; iptables -t nat -A POSTROUTING -s 172.17.0.0/16 -j MASQUERADE";
const RULES: &str = "iptables-save | grep -v '^#' | cut -d '[' -f 1; nft list tables";

#[test]
fn it_refuses_while_the_old_network_is_needed_and_then_removes_only_that() {
    let flannel = Flannel::start(lab(), "vxlan");
    let (lab, node) = (&flannel.lab, flannel.lab.node(0));
    let old = flannel.old_pod("old", 0);
    sh(&node, &[KUBE_PROXY, PORTMAP, BYSTANDERS].concat());
    flannel.move_node(0);
    assert_eq!(lab.status(0).unwrap().faults, [""; 0]);
    let state = || sh(&node, &format!("{RULES}; ip -brief link | grep -v veth | cut -d ' ' -f 1"));
    let before = state();
    let refusal = || match lab.ask(0, Request::FinishTakeover { dry_run: false }).unwrap() {
        Reply::NotReady(why) => why,
        other => panic!("{other:?}"),
    };

    let (finished, printed) = finish(lab, 0, &[]);
    assert!(!finished && printed.contains("first move node-1; recreate the old pods at 10.244.0.2"));
    assert_eq!(refusal(), "Node node-1 has not moved to podwire yet");
    flannel.move_node(1);
    assert_eq!(refusal(), "an old pod at 10.244.0.2 is still on cni0");
    end_old_pod(lab, 0, &old);
    let (finished, planned) = finish(lab, 0, &["--dry-run", "-o", "json"]);
    assert!(finished);
    assert_eq!(state(), before);

    let (finished, done) = finish(lab, 0, &["-o", "json"]);
    let [planned, done] = [planned, done].map(|text| serde_json::from_str::<Value>(&text).unwrap());
    assert!(finished);
    assert_eq!(planned["nodes"][0]["toRemove"], done["nodes"][0]["removed"]);
    let after = state();
    for gone in ["FLANNEL", "flannel", "cni0", "KUBE-S", "CANARY", "kube-proxy", "cbr0"] {
        assert!(before.contains(gone) && !after.contains(gone), "{gone} in {after}");
    }
    for kept in
        ["-j KUBE-FIREWALL", "HINT", "KUBE-ROUTER", "172.17.0.0", "-j CNI-DN-podman", "-j CNI-HOSTPORT-DNAT"]
    {
        assert!(after.contains(kept), "no {kept} in {after}");
    }
    assert!(!flannel.store(0).exists() && !flannel.conf_dir(0).join(CONFIGURATION).exists());

    // The next agent has only the MAC address to go by, and changes nothing.
    flannel.tell_of_finish(0);
    let device = || sh(&node, "ip -oneline link show podwire0");
    let adopted = device();
    lab.kill_agent(0, Signal::SIGTERM).unwrap();
    lab.start_agent(0).unwrap();
    assert_eq!((device(), lab.status(0).unwrap().takeover), (adopted, None));
    assert_joined(&[&new_pod(lab, "near", 0), &new_pod(lab, "far", 1)]);
}

#[test]
fn inst_7_kube_proxys_rules_go_without_a_takeover_unless_it_serves_the_services() {
    for enabled in [true, false] {
        let mut settings = Settings::default();
        settings.services.enabled = enabled;
        let lab = lab().nodes(1).settings(settings).start_hosts().unwrap();
        sh(&lab.node(0), KUBE_PROXY);
        lab.start_agent(0).unwrap();
        assert_eq!(
            lab.status(0).unwrap().faults.iter().any(|it| it.contains("podwire migrate finish")),
            enabled
        );
        assert!(finish(&lab, 0, &[]).0);
        assert_eq!(sh(&lab.node(0), RULES).to_lowercase().contains("kube-"), !enabled);
        eventually("no fault", || lab.status(0).unwrap().faults.is_empty().then_some(()));
    }
}

#[test]
fn a_standalone_network_on_cni0_is_not_taken_for_the_old_one() {
    let flannel = Flannel::start(lab().nodes(1), "host-gw");
    let (lab, node, dir) = (&flannel.lab, flannel.lab.node(0), flannel.conf_dir(0));
    for (name, subnet) in [("podman", "10.88.0.0/16"), ("kubenet", "usePodCidr")] {
        let plugin =
            json!({"name": name, "type": "bridge", "ipam": {"type": "host-local", "subnet": subnet}});
        fs::write(dir.join(format!("{name}.conf")), plugin.to_string()).unwrap();
        fs::create_dir_all(flannel.store(0).with_file_name(name)).unwrap();
    }
    sh(&node, &format!("ip link add cni0 up type bridge; ip address add 10.88.0.1/16 dev cni0; {PORTMAP}"));
    flannel.move_node(0);
    assert!(finish(lab, 0, &[]).0);
    for (name, stays) in [("podman", true), ("kubenet", false)] {
        assert_eq!(dir.join(format!("{name}.conf")).exists(), stays);
        assert_eq!(flannel.store(0).with_file_name(name).exists(), stays);
    }
    let after = sh(&node, &format!("{RULES}; ip link show cni0"));
    assert!(after.contains("-j CNI-DN-podman") && !after.contains("cbr0"), "{after}");
}

/// Has podwire's drop-ins give a pod a host port and masquerading in nftables, and an IFB device.
fn equipped_pod(flannel: &Flannel, network: &str, name: &str, subnet: &str) -> podwire_lab::Host {
    let (pod, bin) = (flannel.lab.add_host(name).unwrap(), flannel.lab.node_dir(0).join(name));
    fs::create_dir(&bin).unwrap();
    sh(&pod, "ip link delete eth0");
    let netns = format!("/proc/{}/fd/{}", std::process::id(), pod.netns().as_fd().as_raw_fd());
    let ipam = json!({"type": "host-local", "subnet": subnet, "dataDir": flannel.store(0).parent()});
    let bridge = if network == "cbr0" { "cni0" } else { network };
    let ports = json!({"portMappings": [{"hostPort": 8000, "containerPort": 8080}]});
    for plugin in ["host-local", "bridge", "portmap", "bandwidth"] {
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_podwire"), bin.join(plugin)).unwrap();
    }
    let chain = [
        json!({"type": "bridge", "bridge": bridge, "isGateway": true, "ipMasq": true, "ipMasqBackend": "nftables", "ipam": ipam}),
        json!({"type": "portmap", "backend": "nftables", "runtimeConfig": ports}),
        json!({"type": "bandwidth", "egressRate": 8_000_000, "egressBurst": 800_000}),
    ];
    chain.into_iter().fold(Value::Null, |previous, mut plugin| {
        (plugin["cniVersion"], plugin["name"], plugin["prevResult"]) =
            ("1.0.0".into(), network.into(), previous);
        let mut command = flannel.lab.node(0).command(bin.join(plugin["type"].as_str().unwrap()));
        command.envs([("CNI_COMMAND", "ADD"), ("CNI_IFNAME", "eth0"), ("CNI_CONTAINERID", name)]);
        command.env("CNI_NETNS", &netns).env("CNI_PATH", &bin);
        serde_json::from_str(&feed(&mut command, &plugin)).unwrap()
    });
    pod
}

#[test]
fn old_pods_nftables_rules_and_ifb_devices_go_and_another_networks_stay() {
    let flannel = Flannel::start(lab().nodes(1).families(&[Family::V4]), "host-gw");
    let (lab, node) = (&flannel.lab, flannel.lab.node(0));
    let state = || {
        let tables = "nft list table ip cni_hostport; nft list table inet cni_plugins_masquerade";
        sh(&node, &format!("{tables}; ip -brief link show type ifb | cut -d ' ' -f 1"))
    };
    let _stranger = equipped_pod(&flannel, "podman", "stranger", "10.88.0.0/16");
    let strangers = state();
    for name in ["dispossessed", "dead"] {
        sh(&equipped_pod(&flannel, "cbr0", name, "10.244.0.0/24"), "ip link delete eth0");
    }
    // In a full range the first one's address is given out again, and its file no longer names it.
    (4..255).for_each(|last| fs::write(flannel.store(0).join(format!("10.244.0.{last}")), "gone").unwrap());
    sh(&node, &format!("touch -d '1 hour ago' {}/*", flannel.store(0).display()));
    flannel.move_node(0);
    assert_eq!(new_pod(lab, "heir", 0).addresses[0].to_string(), "10.244.0.2");

    let before = state();
    let (finished, planned) = finish(lab, 0, &["--dry-run"]);
    assert!(finished && planned.contains("cni_hostport") && planned.matches("IFB device").count() == 2);
    assert_eq!(state(), before);
    assert!(finish(lab, 0, &[]).0);
    assert_eq!(state(), strangers);
}

#[test]
fn it_refuses_while_iptables_legacy_has_rules_for_old_pods() {
    let flannel = Flannel::start(lab().nodes(1), "host-gw");
    let (lab, node) = (&flannel.lab, flannel.lab.node(0));
    let programs = ["iptables-legacy", "ip6tables-legacy"];
    programs.iter().for_each(|program| drop(sh(&node, &PORTMAP.replace("iptables", program))));
    flannel.move_node(0);
    for program in programs {
        let (finished, printed) = finish(lab, 0, &["-o", "json"]);
        assert!(!finished && printed.contains(&format!("name cbr0 in `{program} -t nat -S`")));
        sh(&node, &format!("{program} -t nat -D CNI-HOSTPORT-DNAT 1"));
    }
    assert!(finish(lab, 0, &[]).0);
}

#[test]
fn kube_proxys_masquerading_stays_while_a_chain_or_a_configuration_names_it() {
    let lab = lab().nodes(1).start_hosts().unwrap();
    let (node, list) = (lab.node(0), lab.node_dir(0).join("cni-conf/50-chained.conflist"));
    let marking = "
        for it in KUBE-MARK-MASQ KUBE-POSTROUTING CNI-DN-live; do iptables -t nat -N $it; done
        iptables -t nat -A POSTROUTING -j KUBE-POSTROUTING
        for it in KUBE-SEP-B CNI-DN-live; do iptables -t nat -A $it -j KUBE-MARK-MASQ; done";
    sh(&node, &[KUBE_PROXY, marking].concat());
    lab.start_agent(0).unwrap();
    let assert_kept_for = |user: &str| {
        let (finished, printed) = finish(&lab, 0, &["-o", "json"]);
        assert!(finished && printed.contains(&format!("{user} needs them")));
        let rules = sh(&node, RULES);
        assert!(rules.contains(":KUBE-MARK-MASQ") && rules.contains("-j KUBE-POSTROUTING"), "{rules}");
        assert!(!rules.contains("KUBE-S"), "{rules}");
    };
    assert_kept_for("the chain CNI-DN-live");
    sh(&node, "iptables -t nat -D CNI-DN-live -j KUBE-MARK-MASQ");
    let portmap = json!({"type": "portmap", "externalSetMarkChain": "KUBE-MARK-MASQ"});
    fs::write(&list, json!({"plugins": [{"type": "podwire"}, portmap]}).to_string()).unwrap();
    assert_kept_for("50-chained.conflist");
    fs::remove_file(list).unwrap();
    assert!(finish(&lab, 0, &[]).0);
    assert!(!sh(&node, RULES).contains("KUBE-"));
}
