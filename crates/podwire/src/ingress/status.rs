//! Writes to each Ingress the addresses that serve it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use podwire_model::cluster::{Change, Object, Service};
use podwire_model::http::Resource;
use podwire_model::{Kind, Name, ObjectName, ObjectRef};
use tokio::time::{Instant, timeout};

use super::view::View;
use crate::controller::term::Term;

const WRITES_AT_ONCE: usize = 16;
/// Before the same is written to an Ingress again. The first write failed, or another controller undid it.
const AGAIN: Duration = Duration::from_secs(15);
const NOT_FOUND: u16 = 404;

pub struct Statuses {
    service: ObjectName,
    /// The settings name the addresses, so the Service does not count.
    fixed: bool,
    addresses: Vec<Name>,
    /// The last that there were. Only these are ever taken from an Ingress.
    last_addresses: Vec<Name>,
    /// Other controllers' too.
    ingresses: BTreeMap<ObjectName, Entry>,
}

#[derive(Default)]
struct Entry {
    shown: Vec<Name>,
    duty: Duty,
    sent: Option<(Vec<Name>, Instant)>,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Duty {
    #[default]
    Foreign,
    Served,
    /// It has gone to another class with our addresses in it.
    Released,
}

/// Never returns, unless status is not to be written.
pub async fn govern(term: &Term, view: &View) {
    if !view.settings.ingress.update_status {
        return;
    }
    let mut turns = view.turns();
    loop {
        let writes = view.statuses.borrow_mut().take_writes(Instant::now());
        if writes.is_empty() {
            let _ = timeout(AGAIN, turns.next()).await;
        }
        let sent = writes.iter().map(|(name, addresses)| term.api.set_ingress_status(name, addresses));
        let outcomes = writes.iter().zip(join_all(sent).await);
        let mut errors = outcomes.filter_map(|((name, _), outcome)| Some((name, outcome.err()?)));
        if let Some((name, error)) = errors.find(|(_, error)| error.code() != Some(NOT_FOUND)) {
            tracing::warn!("cannot write the status of Ingress {name}: {error}");
            // The others would most likely fail as fast.
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

impl Statuses {
    pub fn new(service: ObjectName, fixed: &[Name]) -> Statuses {
        let mut statuses = Statuses {
            service,
            fixed: false,
            addresses: Vec::new(),
            last_addresses: Vec::new(),
            ingresses: BTreeMap::new(),
        };
        statuses.set_addresses(fixed.to_vec());
        Statuses { fixed: !fixed.is_empty(), ..statuses }
    }

    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Put(Object::Service(service)) if service.name == self.service => {
                self.set_addresses(addresses_of(service));
            }
            Change::Remove(ObjectRef { kind: Kind::Service, name }) if *name == self.service => {
                self.set_addresses(Vec::new());
            }
            Change::Put(Object::Http(resource)) => {
                let Resource::Ingress(ingress) = &**resource else { return };
                self.set_shown(&ingress.name, ingress.addresses.clone());
            }
            Change::Remove(ObjectRef { kind: Kind::Ingress, name }) => drop(self.ingresses.remove(name)),
            _ => {}
        }
    }

    fn set_addresses(&mut self, addresses: Vec<Name>) {
        if !self.fixed {
            self.addresses = in_order(addresses);
        }
        if !self.addresses.is_empty() {
            self.last_addresses.clone_from(&self.addresses);
        }
    }

    fn set_shown(&mut self, name: &ObjectName, addresses: Vec<Name>) {
        let entry = self.ingresses.entry(name.clone()).or_default();
        entry.shown = in_order(addresses);
        if entry.duty == Duty::Released && entry.shown != self.last_addresses {
            entry.duty = Duty::Foreign;
        }
    }

    pub fn set_served(&mut self, name: &ObjectName, served: bool) {
        let Some(entry) = self.ingresses.get_mut(name) else { return };
        entry.duty = match (served, entry.duty) {
            (true, _) => Duty::Served,
            (false, Duty::Foreign) => Duty::Foreign,
            (false, _) => Duty::Released,
        };
    }

    /// The next few, which then count as sent.
    fn take_writes(&mut self, now: Instant) -> Vec<(ObjectName, Vec<Name>)> {
        let due = self.ingresses.iter_mut().filter_map(|(name, entry)| {
            let wanted = match entry.duty {
                Duty::Served if !self.addresses.is_empty() => &self.addresses[..],
                Duty::Served | Duty::Released if entry.shown == self.last_addresses => &[],
                // Until the Service has an address, that of the former controller is the better one.
                _ => return None,
            };
            let is_recent = |(sent, at): &(Vec<Name>, Instant)| sent == wanted && now < *at + AGAIN;
            if entry.shown == wanted || entry.sent.as_ref().is_some_and(is_recent) {
                return None;
            }
            entry.sent = Some((wanted.to_vec(), now));
            Some((name.clone(), wanted.to_vec()))
        });
        due.take(WRITES_AT_ONCE).collect()
    }
}

/// A Service that is no LoadBalancer and has no external IPs gives its ClusterIPs, as with ingress-nginx.
fn addresses_of(service: &Service) -> Vec<Name> {
    let own = match &service.balancer {
        Some(balancer) => &balancer.assigned[..],
        None if service.external_ips.is_empty() => &service.cluster_ips,
        None => &[],
    };
    let ips = own.iter().chain(&service.external_ips).map(|address| address.to_string().into());
    ips.chain(service.balancer.iter().flat_map(|balancer| balancer.hostnames.clone())).collect()
}

fn in_order(mut addresses: Vec<Name>) -> Vec<Name> {
    for address in &mut addresses {
        if let Ok(ip) = address.parse::<std::net::IpAddr>() {
            *address = ip.to_string().into();
        }
    }
    addresses.sort();
    addresses.dedup();
    addresses
}

#[cfg(test)]
mod tests {
    use podwire_model::balancer::BalancerRequest;

    use super::*;

    fn name(name: &str) -> ObjectName {
        ObjectName::new("shop", name)
    }

    fn service(hostnames: &[&str]) -> Change {
        let hostnames = hostnames.iter().copied().map(Name::from).collect();
        let balancer = Some(Box::new(BalancerRequest { hostnames, ..BalancerRequest::default() }));
        Change::Put(Object::Service(Box::new(Service { name: name("door"), balancer, ..Service::default() })))
    }

    fn writes(statuses: &mut Statuses, now: Instant) -> String {
        let writes = statuses.take_writes(now);
        Vec::from_iter(writes.iter().map(|(name, it)| format!("{}={}", name.name, it.join(",")))).join(" ")
    }

    #[test]
    fn ing_1_8_only_served_ingresses_get_addresses_and_only_our_own_are_taken_away() {
        let (mut statuses, now) = (Statuses::new(name("door"), &[]), Instant::now());
        for (ingress, shown) in [("moved", "old.example"), ("other", "ours.example")] {
            statuses.set_shown(&name(ingress), vec![shown.into()]);
        }
        statuses.set_served(&name("moved"), true);
        statuses.apply(&service(&[]));
        assert_eq!(writes(&mut statuses, now), "");

        statuses.apply(&service(&["ours.example"]));
        assert_eq!(writes(&mut statuses, now), "moved=ours.example");
        assert_eq!(writes(&mut statuses, now), "", "a rival or a refusal must not make a loop");
        assert_eq!(writes(&mut statuses, now + AGAIN), "moved=ours.example");

        statuses.set_shown(&name("moved"), vec!["ours.example".into()]);
        statuses.set_served(&name("moved"), false);
        assert_eq!(writes(&mut statuses, now + AGAIN), "moved=");
        statuses.set_shown(&name("moved"), Vec::new());
        statuses.set_shown(&name("moved"), vec!["ours.example".into()]);
        assert_eq!(writes(&mut statuses, now + AGAIN * 3), "");
    }

    #[test]
    fn ing_8_addresses_from_the_settings_stand_in_any_spelling() {
        let mut statuses = Statuses::new(name("door"), &["2001:DB8:0::1".into(), "192.0.2.1".into()]);
        statuses.apply(&service(&["ours.example"]));
        for (ingress, shown) in [("new", vec![]), ("right", vec!["2001:db8::1".into(), "192.0.2.1".into()])] {
            statuses.set_shown(&name(ingress), shown);
            statuses.set_served(&name(ingress), true);
        }
        assert_eq!(writes(&mut statuses, Instant::now()), "new=192.0.2.1,2001:db8::1");
    }
}
