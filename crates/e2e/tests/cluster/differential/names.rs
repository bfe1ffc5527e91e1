//! Asks for every name that the scenario could have, and for some that it could not.

use std::collections::BTreeSet;

use anyhow::Result;
use hickory_proto::op::Message;
use hickory_proto::rr::Record;

use super::Observations;
use super::scenario::{NAMESPACE, Scenario};
use crate::dns;
use crate::objects::{addresses, items, texts};
use crate::probe::Protocol;
use crate::world::World;

const TYPES: &[&str] = &["A", "AAAA", "SRV"];

/// The Service that each concerns, a name, and the types to ask for.
/// Left out is where podwire means to differ, as docs/testing.md lists it: TXT for a name that may not
/// exist, other types at an ExternalName, and names below one.
fn questions(scenario: &Scenario) -> Vec<(&str, String, &'static [&'static str])> {
    let mut questions = Vec::new();
    for (name, types) in [
        ("cluster.local", &["A", "SOA"][..]),
        ("svc.cluster.local", &["A"]),
        ("pod.cluster.local", &["A"]),
        ("random.svc.cluster.local", &["A", "AAAA"]),
        ("absent.svc.cluster.local", &["A"]),
        ("absent.random.svc.cluster.local", TYPES),
        ("www.example.random.svc.cluster.local", &["A", "AAAA"]),
        ("www.example.svc.cluster.local", &["A", "AAAA"]),
        ("www.example.cluster.local", &["A", "AAAA"]),
        ("dns-version.cluster.local", &["TXT"]),
        ("KuBeRnEtEs.DeFaUlT.SvC.ClUsTeR.LoCaL", &["A", "AAAA", "HTTPS"]),
        ("10-1-2-3.random.pod.cluster.local", &["A", "AAAA"]),
        ("fd00--7.random.pod.cluster.local", &["A", "AAAA"]),
        ("10-1-2-3.absent.pod.cluster.local", &["A"]),
        ("www.example", &["A", "AAAA"]),
        ("nowhere.invalid", &["A"]),
        ("9.2.0.192.in-addr.arpa", &["PTR"]),
    ] {
        questions.push(("", name.into(), types));
    }
    for service in &scenario.services {
        let name = service.name();
        let full = format!("{name}.{NAMESPACE}.svc.cluster.local");
        if service.0["spec"]["type"] == "ExternalName" {
            questions.push((name, full, &["A", "AAAA", "CNAME"]));
            continue;
        }
        if !service.cluster_ips().is_empty() {
            questions.push((name, full.clone(), &["TXT"]));
        }
        let mut below =
            BTreeSet::from(["absent".into(), "_tcp._tcp".into(), "_udp._udp".into(), "_tcp._udp".into()]);
        for endpoint in scenario.slices_of(name).flat_map(|slice| items(&slice["endpoints"])) {
            below.extend(endpoint["hostname"].as_str().map(String::from));
            below.extend(
                addresses(texts(&endpoint["addresses"]))
                    .iter()
                    .map(|it| it.to_string().replace(['.', ':'], "-")),
            );
        }
        for label in below {
            let types: &[&str] = if label.starts_with('_') { &["SRV"] } else { &["A", "AAAA"] };
            questions.push((name, format!("{label}.{full}"), types));
        }
        questions.extend(
            service.cluster_ips().into_iter().map(|address| (name, dns::reverse_name(address), &["PTR"][..])),
        );
        questions.push((name, full, TYPES));
    }
    questions
}

pub fn observe(world: &World, scenario: &Scenario) -> Result<Observations> {
    world.client.network.run(|| {
        let mut observations = Observations::new();
        let mut transports = [Protocol::Udp, Protocol::Udp, Protocol::Tcp].into_iter().cycle();
        for (service, name, types) in questions(scenario) {
            for (kind, protocol) in types.iter().zip(&mut transports) {
                let reply = dns::query(protocol, &name, kind)?;
                observations
                    .insert((service.into(), format!("{name} {kind} over {protocol:?}")), describe(&reply));
            }
        }
        Ok(observations)
    })
}

/// All that a client acts on. The order of records, and the additional section, are the server's to choose.
fn describe(reply: &Message) -> BTreeSet<String> {
    let line = |section: &str, record: &Record| {
        // podwire caches outside names, and so counts their TTL down.
        let ttl = if record.name.to_string().ends_with(".example.") { 0 } else { record.ttl };
        let (name, data) = (record.name.to_lowercase(), dns::record_data(record).to_lowercase());
        format!("{section}: {name} {ttl} {} {data}", record.record_type())
    };
    let flags = &reply.metadata;
    let mut lines = BTreeSet::from([format!(
        "{:?} aa={} tc={}",
        flags.response_code, flags.authoritative, flags.truncation
    )]);
    lines.extend(reply.answers.iter().map(|record| line("answer", record)));
    lines.extend(reply.authorities.iter().map(|record| line("authority", record)));
    lines
}
