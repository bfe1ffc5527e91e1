//! Host ports as iptables rules: a chain for each pod, behind three that all share.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use podwire_model::Family;

use super::{Forwarding, Mark, Masquerade, only_address};
use crate::Result;
use crate::reference::Owner;
use crate::reference::iptables::{Chain, Nat, Rule};

const PODS: &str = "CNI-HOSTPORT-DNAT";
const SET_MARK: &str = "CNI-HOSTPORT-SETMARK";
const MASQUERADE: &str = "CNI-HOSTPORT-MASQ";
const POD_PREFIX: &str = "CNI-DN-";
/// As many as one `multiport` match takes.
const PORTS_PER_RULE: usize = 15;

pub fn add(forwarding: &Forwarding, owner: Owner, conditions: &[String], mark: &Mark) -> Result<()> {
    let nat = Nat::open(forwarding.family())?;
    shared_chains(forwarding, mark).iter().try_for_each(|chain| nat.complete(chain))?;
    nat.add(&pod_chain(forwarding, owner, conditions, mark))
}

pub fn holds(forwarding: &Forwarding, owner: Owner, conditions: &[String], mark: &Mark) -> Result<bool> {
    let nat = Nat::open(forwarding.family())?;
    let mut chains = shared_chains(forwarding, mark);
    chains.push(pod_chain(forwarding, owner, conditions, mark));
    chains.iter().try_fold(true, |all, chain| Ok(all && nat.holds(chain)?))
}

pub fn remove(family: Family, owner: Owner) -> Result<()> {
    Nat::find(family).map_or(Ok(()), |nat| nat.remove(&owner.chain(POD_PREFIX), PODS))
}

/// The comments are part of what the originals look for.
fn shared_chains(forwarding: &Forwarding, mark: &Mark) -> Vec<Chain> {
    let entries =
        ["PREROUTING", "OUTPUT"].map(|hook| Rule::new(hook, "-m addrtype --dst-type LOCAL").jump(PODS));
    let mut chains = vec![Chain { name: PODS.into(), rules: entries.into() }];
    if let (Mark::Bit(bit), Masquerade::Nearby | Masquerade::Everybody) = (mark, forwarding.masquerade) {
        let bits = format!("{0:#x}/{0:#x}", 1u32 << bit);
        let set = Rule::new(SET_MARK, "").comment("CNI portfwd masquerade mark").jump("MARK");
        chains.push(Chain { name: SET_MARK.into(), rules: vec![set.with(&["--set-xmark", &bits])] });
        let rules = vec![
            Rule::new(MASQUERADE, &format!("-m mark --mark {bits}")).jump("MASQUERADE"),
            // Before the rules of `ipMasq`, which accept what stays in the pod's subnet.
            Rule::new("POSTROUTING", "").comment("CNI portfwd requiring masquerade").jump(MASQUERADE).first(),
        ];
        chains.push(Chain { name: MASQUERADE.into(), rules });
    }
    chains
}

fn pod_chain(forwarding: &Forwarding, owner: Owner, conditions: &[String], mark: &Mark) -> Chain {
    let name = owner.chain(POD_PREFIX);
    let masqueraded = match (forwarding.masquerade, forwarding.family()) {
        (Masquerade::Nobody, _) => vec![],
        (Masquerade::Nearby, Family::V4) => vec![forwarding.pod.trunc().to_string(), "127.0.0.1".into()],
        (Masquerade::Nearby, Family::V6) => vec![forwarding.pod.trunc().to_string()],
        (Masquerade::Everybody, family) => vec![format!("{}/0", family.unspecified())],
    };
    let marker = match mark {
        Mark::Bit(_) => SET_MARK,
        Mark::Chain(chain) => chain,
    };
    let mut rules = Vec::new();
    for port in forwarding.served() {
        let at = only_address(port).map(|address| format!("-d {address}")).unwrap_or_default();
        let dialled = format!("-p {} --dport {} {at}", port.protocol.lowercase(), port.host_port);
        rules.extend(
            masqueraded.iter().map(|source| Rule::new(&name, &dialled).with(&["-s", source]).jump(marker)),
        );
        let to = SocketAddr::new(forwarding.pod.addr(), port.container_port);
        rules.push(Rule::new(&name, &format!("{dialled} -j DNAT --to-destination {to}")));
    }
    for protocol in forwarding.ports.iter().map(|port| port.protocol).collect::<BTreeSet<_>>() {
        let ports = forwarding.ports.iter().filter(|port| port.protocol == protocol);
        let numbers: Vec<_> = ports.map(|port| port.host_port.to_string()).collect();
        for numbers in numbers.chunks(PORTS_PER_RULE) {
            let entry = Rule::new(PODS, &format!("-p {}", protocol.lowercase()));
            let entry = entry.comment(&format!("dnat {}", owner.description()));
            let entry = entry.with(&["-m", "multiport", "--destination-ports", &numbers.join(",")]);
            rules.push(entry.with(conditions).jump(&name));
        }
    }
    Chain { name, rules }
}
