//! Who cannot look names up. Upstreams that are dead or loop are mostly the agents' to tell.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use podwire_compile::judge::{Attempt, Cause, judge};
use podwire_model::dns::{DNS_PORT, dns_service};
use podwire_model::facts::{DnsPolicy, Pod};
use podwire_model::gates::Outcome;
use podwire_model::labels::NAMESPACE_NAME;
use podwire_model::policy::{Direction, Effect, Policy};
use podwire_model::{ObjectName, ObjectRef, Protocol};
use serde_json::json;

use super::casebook::Casebook;
use super::{Fault, Finding, Layer, Patient};
use crate::words::counted;
use crate::{Fix, near};

pub fn check(patient: &Patient, book: &mut Casebook) {
    let resolvers = patient.statuses().filter(|(_, status)| !status.dns_addresses.is_empty()).count();
    book.counted(Layer::Dns, "upstreams of", resolvers, "agent");
    let running = || patient.pods.iter().filter(|pod| !pod.is_finished());
    book.counted(Layer::Dns, "lookups of", running().count(), "pod");
    if resolvers == 0 && patient.has_cluster && patient.ran() {
        book.unchecked(
            &[Layer::Dns],
            "whether the DNS upstreams answer",
            "no podwire agent that serves DNS could be asked",
        );
    }
    corefile(patient, book);
    let mut told = HashSet::new();
    for pod in
        running().filter(|pod| misses_cluster_names(pod) && told.insert((&pod.name.namespace, &pod.workload)))
    {
        let cause = format!(
            "{} in {} cannot look up Services, because it is on the host's network",
            pod.workload, pod.name.namespace
        );
        let fix = Fix::patch_template(
            "set dnsPolicy to ClusterFirstWithHostNet",
            pod,
            json!({"spec": {"dnsPolicy": "ClusterFirstWithHostNet"}}),
        );
        let finding = Finding::warning(Fault::HostNetworkDns, cause, fix).at("Pod", &pod.name);
        book.add(finding.seen("with hostNetwork, the dnsPolicy ClusterFirst means the node's own resolver"));
    }
    if patient.may_enforce() {
        blocked(patient, book, running());
    }
}

/// Node daemons and the control plane are on the host's network so as not to depend on the cluster's.
fn misses_cluster_names(pod: &Pod) -> bool {
    let of_system = pod.name.namespace.starts_with("kube-") || pod.workload.kind == "DaemonSet";
    pod.host_network && pod.dns.policy == DnsPolicy::ClusterFirst && !of_system
}

fn corefile(patient: &Patient, book: &mut Casebook) {
    if patient.has_podwire && patient.settings_or_default().dns.enabled {
        return;
    }
    let own = patient.service(&dns_service()).map_or(&[][..], |service| &service.cluster_ips);
    let forwards = patient
        .corefile
        .iter()
        .flat_map(|text| text.lines())
        .map(str::trim)
        .filter(|line| line.starts_with("forward "));
    for line in forwards {
        let servers = line.split_whitespace().skip(2).map(|word| word.trim_start_matches("dns://"));
        let mut servers = servers.filter_map(|word| {
            word.parse().or(word.parse::<IpAddr>().map(|address| SocketAddr::new(address, DNS_PORT))).ok()
        });
        if let Some(server) = servers.find(|it: &SocketAddr| {
            it.port() == DNS_PORT && (it.ip().is_loopback() || own.contains(&it.ip()))
        }) {
            let name = ObjectName::new("kube-system", "coredns");
            let fix = Fix::kubectl("name an outside resolver in that line", "edit", "configmap", &name, &[]);
            let finding = Finding::error(
                Fault::UpstreamLoop,
                format_args!("CoreDNS forwards to {}, which is CoreDNS itself", server.ip()),
                fix,
            );
            book.add(finding.at("ConfigMap", name).seen(format_args!("its Corefile says: {line}")));
        }
    }
}

fn blocked<'a>(patient: &Patient, book: &mut Casebook, pods: impl Iterator<Item = &'a Pod>) {
    let tables = &patient.tables.policy;
    let servers: Vec<IpAddr> = match &tables.dns_addresses[..] {
        [] => patient
            .slices_of(&dns_service())
            .flat_map(|slice| &slice.endpoints)
            .map(|it| it.address)
            .take(8)
            .collect(),
        addresses => addresses.to_vec(),
    };
    if servers.is_empty() && patient.policies.iter().any(|policy| policy.egress.is_some()) {
        let why = "the Service kube-system/kube-dns is not in view";
        return book.unchecked(&[Layer::Dns], "whether policy lets pods look names up", why);
    }
    let policies: BTreeMap<ObjectRef, &Policy> =
        patient.policies.iter().map(|policy| (policy.reference(), policy)).collect();
    // By the policy to blame, the pods, and whether the policy lets them connect to anything.
    let mut victims: BTreeMap<&ObjectRef, (Vec<&Pod>, Cause, bool)> = BTreeMap::new();
    for pod in pods.filter(|pod| {
        !pod.host_network
            && matches!(pod.dns.policy, DnsPolicy::ClusterFirst | DnsPolicy::ClusterFirstWithHostNet)
    }) {
        let Some((&client, subject)) =
            pod.addresses.first().and_then(|address| tables.subjects.get_key_value(address))
        else {
            continue;
        };
        let ask = |&server: &IpAddr| {
            judge(
                tables,
                Direction::Egress,
                &Attempt { client, server, port: Some((Protocol::Udp, DNS_PORT)), names: &[] },
            )
        };
        let rulings: Vec<_> =
            servers.iter().filter(|server| server.is_ipv4() == client.is_ipv4()).map(ask).collect();
        let Some(ruling) =
            rulings.first().filter(|_| rulings.iter().all(|ruling| ruling.outcome == Outcome::Denied))
        else {
            continue;
        };
        let blamed = match ruling.cause {
            Cause::Rule(_, rule) => Some(&rule.policy),
            Cause::Isolated(stage) => stage.policies.first(),
            _ => None,
        };
        let goes_out = subject
            .egress
            .stages()
            .flat_map(|stage| &stage.clauses)
            .any(|clause| clause.effect == Effect::Accept);
        if let Some(policy) = blamed {
            let (pods, _, any) = victims.entry(policy).or_insert((Vec::new(), ruling.cause, false));
            pods.push(pod);
            *any |= goes_out;
        }
    }
    for (blamed, (pods, cause, goes_out)) in victims {
        let (fix, evidence) = match (cause, policies.get(blamed)) {
            (Cause::Rule(_, rule), _) => (
                Fix::words(format_args!("put a rule that accepts port 53 to kube-dns before {rule}")),
                format!("{rule} denies UDP port 53"),
            ),
            (_, Some(policy)) => (
                allow_lookups(policy),
                "it isolates them for egress, and no rule allows UDP port 53 to kube-dns".into(),
            ),
            _ => continue,
        };
        // Pods that may connect to nothing may be meant to look up nothing either.
        let finding = Finding::error(
            Fault::LookupsBlocked,
            format_args!("{blamed} blocks the DNS lookups of {}", counted(pods.len(), "pod")),
            fix,
        )
        .only_if(goes_out)
        .at(blamed.kind, &blamed.name)
        .seen(evidence)
        .seen_all(patient.written_at(blamed.kind, &blamed.name));
        let entry = book.add(finding);
        pods.iter().for_each(|pod| book.follows(entry, Layer::Dns, "pods resolve no name", "Pod", &pod.name));
    }
}

fn allow_lookups(policy: &Policy) -> Fix {
    let name: String = policy.name.name.chars().take(240).collect();
    let dns = json!({
        "namespaceSelector": {"matchLabels": {NAMESPACE_NAME: "kube-system"}},
        "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}},
    });
    let manifest = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": format!("{}-dns", name.trim_end_matches(['.', '-'])), "namespace": policy.name.namespace},
        "spec": {
            "podSelector": near::selector_json(&policy.subject.pods),
            "policyTypes": ["Egress"],
            "egress": [{"to": [dns], "ports": [{"protocol": "UDP", "port": 53}, {"protocol": "TCP", "port": 53}]}],
        },
    });
    Fix::manifest("let the same pods reach cluster DNS", manifest)
}
