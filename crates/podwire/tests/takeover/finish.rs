//! `podwire migrate finish` waits until nothing needs the old network, and then removes that and no more.

use podwire_lab::{Signal, eventually};
use podwire_model::control::{Reply, Request};
use podwire_model::settings::Settings;
use serde_json::Value;

use crate::flannel::{CONFIGURATION, Flannel};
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
