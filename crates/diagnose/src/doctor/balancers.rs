//! The way in from outside: the controller, BGP sessions, and each balancer address.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::facts::{Service, ServiceKind, Source};
use serde_json::json;

use super::casebook::Casebook;
use super::services::about;
use super::{Fault, Finding, Layer, Patient};
use crate::Fix;
use crate::balancer::layer2::{self, Testimony};
use crate::balancer::{Balancer, Pending, Trouble, controller_is_down, sessions};
use crate::words::some_of;

const OUT_OF_REACH: &str = "Services are out of reach from outside";

impl From<Trouble> for Finding {
    fn from(Trouble { fault, cause, evidence, fix, certain }: Trouble) -> Finding {
        Finding::error(fault, cause, fix).only_if(certain).seen_all(evidence)
    }
}

/// A warning until something waits for it.
pub fn controller(patient: &Patient, book: &mut Casebook) {
    let settings = patient.settings_or_default();
    if patient.ran() && (settings.load_balancer.active() || settings.pod_pools.active()) {
        controller_is_down(patient).map(|trouble| book.add(Finding::from(trouble).only_if(false)));
    }
}

pub fn bgp_sessions(patient: &Patient, book: &mut Casebook) {
    let all = || patient.statuses().flat_map(|(node, status)| status.bgp.iter().map(move |it| (node, it)));
    book.counted(Layer::Route, "", all().count(), "BGP session");
    for (node, session) in all() {
        if let Some(trouble) = sessions::down(node, session) {
            book.add(Finding::from(trouble).at("Node", node).at("BGPPeer", &session.peer));
        }
    }
}

pub fn check(patient: &Patient, book: &mut Casebook) {
    let balancer = Balancer::new(patient, patient.compiler);
    let mut reports: BTreeMap<IpAddr, Vec<Testimony>> = BTreeMap::new();
    for (_, status) in patient.statuses() {
        status.layer2.iter().for_each(|it| reports.entry(it.address).or_default().push((status, it)));
    }
    let all_heard = patient.nodes.iter().all(|node| patient.status(&node.name).is_some());
    let mut announced = 0;
    for service in patient.services.iter().filter(|service| service.kind == ServiceKind::LoadBalancer) {
        source_ranges(patient, book, service);
        if patient.is_recent(service.created) {
            continue;
        }
        if service.balancer.is_empty() {
            pending(patient, book, &balancer, service);
        }
        if let Some(why) = balancer.unknown_announcers(service) {
            book.unchecked(&[Layer::Service], "who announces balancer addresses", why);
            continue;
        }
        for &address in service.balancer_ips.iter().filter(|_| balancer.serves(service)) {
            announced += 1;
            let reports = reports.get(&address).map_or(&[][..], Vec::as_slice);
            let on_layer2 = layer2::holders(address, reports, all_heard);
            check_address(patient, book, &balancer, service, address, on_layer2);
        }
    }
    book.counted(Layer::Service, "announcements of", announced, "address");
}

fn pending(patient: &Patient, book: &mut Casebook, balancer: &Balancer, service: &Service) {
    let outcome = match patient.source {
        _ if balancer.serves(service) => balancer.pending(service),
        Source::Lab(_) => Pending::Unknown("a lab has no balancer".into()),
        _ if service.invented || !patient.ran() => Pending::Unknown("manifests do not show that".into()),
        _ => {
            let (nobody, advice) = balancer.left_to_others(service);
            let patch = json!({"spec": {"type": "NodePort"}});
            let fix = Fix::patch(
                format_args!("{advice}; or make do with the NodePort"),
                "service",
                &service.name,
                patch,
            );
            let cause = format!("the balancer's address is pending, because {nobody} has given it one");
            let finding = Finding::error(Fault::BalancerPending, cause, fix);
            book.add(about(patient, service, finding.seen("status.loadBalancer.ingress is empty")));
            return;
        }
    };
    match outcome {
        Pending::Unknown(why) => {
            book.unchecked(&[Layer::Service], "whether LoadBalancer Services get an address", why)
        }
        Pending::Because(trouble) if trouble.fault == Fault::ControllerDown => {
            let cause = book.add(trouble.into());
            book.follows(cause, Layer::Service, "balancer addresses are pending", "Service", &service.name);
        }
        Pending::Because(trouble) => _ = book.add(about(patient, service, trouble.into())),
    }
}

fn check_address(
    patient: &Patient,
    book: &mut Casebook,
    balancer: &Balancer,
    service: &Service,
    address: IpAddr,
    on_layer2: Result<Vec<Testimony>, Box<Trouble>>,
) {
    let mut troubles = Vec::new();
    match on_layer2 {
        Ok(holders) if holders.is_empty() => {}
        Ok(_) => return,
        Err(trouble) if trouble.fault == Fault::AddressContested => {
            book.add(about(patient, service, Finding::from(*trouble)));
            return;
        }
        Err(trouble) => troubles.push(*trouble),
    }
    let (mut announcers, mut in_doubt) = (balancer.announcers(address).peekable(), false);
    if announcers.peek().is_none() {
        troubles.extend(balancer.silence(service, address));
    }
    let has_no_link = !troubles.is_empty();
    for announcer in announcers {
        let status = patient.status(announcer.node);
        in_doubt |= announcer.rank.is_some() && !has_no_link;
        let is_meant = |offer: &&_| status.is_none_or(|it| !sessions::is_left_to_another(it, offer));
        for offer in announcer.offers.iter().filter(is_meant) {
            match status.and_then(|status| sessions::carrier(status, offer)) {
                Some(Ok(_)) => return,
                Some(Err(trouble)) => troubles.push(trouble),
                None => in_doubt = true,
            }
        }
        if in_doubt && patient.observed.nodes.is_empty() {
            break;
        }
    }
    if in_doubt {
        let what = "whether balancer addresses are announced as they should be";
        return book.unchecked(&[Layer::Service], what, "no agent that could be asked says so");
    }
    for trouble in troubles {
        if trouble.fault == Fault::SessionDown {
            let cause = book.add(trouble.into());
            book.follows(cause, Layer::Service, OUT_OF_REACH, "Service", &service.name);
        } else {
            book.add(about(patient, service, trouble.into()));
        }
    }
}

/// No client is at hand, so this finds only a list that admits nobody from outside.
fn source_ranges(patient: &Patient, book: &mut Casebook, service: &Service) {
    let (name, ranges) = (&service.name, &service.source_ranges);
    let is_inner = |range: &IpNet| {
        patient.all_pod_ranges().any(|(pods, _)| pods.contains(range))
            || patient.tables.network.service_ranges.iter().any(|services| services.contains(range))
    };
    if patient.ran() && !ranges.is_empty() && ranges.iter().all(is_inner) {
        let cause =
            format!("the loadBalancerSourceRanges of Service {name} admit no client outside the cluster");
        let fix = Fix::words("add the clients' own ranges, which are judged before any translation");
        let evidence = format!("the cluster's own ranges hold {}", some_of(ranges));
        book.add(about(patient, service, Finding::warning(Fault::SourceRanges, cause, fix).seen(evidence)));
    }
}
