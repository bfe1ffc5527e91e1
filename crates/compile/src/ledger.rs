//! What each Service has asked for, and who gets what.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use podwire_model::cluster::Service;
use podwire_model::tables::{ClusterIpOwner, Edit, Frontend, FrontendKey, FrontendKind, HealthCheck, Tables};
use podwire_model::{Kind, ObjectName, ObjectRef, Problem};

use crate::claims::{Claims, Rank};
use crate::problems::{Origin, Problems};
use crate::service::Demands;

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    frontends: Claims<FrontendKey, Arc<Frontend>>,
    cluster_ips: Claims<IpAddr, ClusterIpOwner>,
    health_checks: Claims<u16, HealthCheck>,
    claimed: HashMap<ObjectName, Claimed>,
    dns_keys: Vec<FrontendKey>,
}

/// What to withdraw when a Service changes.
#[derive(Debug)]
struct Claimed {
    frontends: Vec<FrontendKey>,
    cluster_ips: Vec<IpAddr>,
    health_port: Option<u16>,
}

impl Ledger {
    pub fn withdraw(&mut self, service: &ObjectName) {
        let Some(before) = self.claimed.remove(service) else { return };
        let own = |rank: &Rank| rank.service == *service && rank.kind != FrontendKind::Dns;
        before.frontends.into_iter().for_each(|key| self.frontends.withdraw(key, own));
        before.cluster_ips.into_iter().for_each(|address| self.cluster_ips.withdraw(address, own));
        before.health_port.into_iter().for_each(|port| self.health_checks.withdraw(port, own));
    }

    /// For a Service that has no claims.
    pub fn claim(&mut self, service: &Service, demands: Demands) {
        let claimed = Claimed {
            frontends: demands.frontends.iter().map(|&(key, _)| key).collect(),
            cluster_ips: service.cluster_ips.clone(),
            health_port: demands.health_check.as_ref().map(|&(port, _)| port),
        };
        self.claimed.insert(service.name.clone(), claimed);
        let rank = |kind| Rank { kind, created: service.created, service: service.name.clone() };
        for (key, frontend) in demands.frontends {
            self.frontends.add(key, rank(frontend.kind), frontend);
        }
        let owner = if service.other_proxy { ClusterIpOwner::OtherProxy } else { ClusterIpOwner::Podwire };
        for &address in &service.cluster_ips {
            self.cluster_ips.add(address, rank(FrontendKind::ClusterIp), owner);
        }
        if let Some((port, check)) = demands.health_check {
            self.health_checks.add(port, rank(FrontendKind::NodePort), check);
        }
    }

    /// In place of its earlier claims.
    pub fn claim_for_dns(&mut self, frontends: Vec<(FrontendKey, Arc<Frontend>)>) {
        for key in self.dns_keys.drain(..) {
            self.frontends.withdraw(key, |rank| rank.kind == FrontendKind::Dns);
        }
        for (key, frontend) in frontends {
            self.dns_keys.push(key);
            let rank = Rank { kind: frontend.kind, created: 0, service: frontend.service.clone() };
            self.frontends.add(key, rank, frontend);
        }
    }

    pub fn settle_cluster_ips(&mut self, tables: &mut Tables) -> Vec<Edit<IpAddr, ClusterIpOwner>> {
        self.cluster_ips.settle(&mut tables.cluster_ips, |_, _| {})
    }

    pub fn settle_health_checks(&mut self, tables: &mut Tables) -> Vec<Edit<u16, HealthCheck>> {
        self.health_checks.settle(&mut tables.health_checks, |_, _| {})
    }

    /// Each Service that loses a frontend gets a problem.
    pub fn settle_frontends(
        &mut self,
        tables: &mut Tables,
        problems: &mut Problems,
    ) -> Vec<Edit<FrontendKey, Arc<Frontend>>> {
        self.frontends.settle(&mut tables.frontends, |key, claims| {
            problems.set(&mut tables.problems, Origin::Contest(key), losers(key, claims));
        })
    }
}

fn losers(key: FrontendKey, claims: &[(Rank, Arc<Frontend>)]) -> Vec<Problem> {
    let Some(((winner, _), others)) = claims.split_first() else { return Vec::new() };
    (others.iter().filter(|(rank, _)| rank.service != winner.service))
        .map(|(rank, _)| Problem {
            object: ObjectRef { kind: Kind::Service, name: rank.service.clone() },
            reason: "AddressTaken".into(),
            cause: format!("{key} is not served for it, because Service {} has it", winner.service),
            fix: "use another address or port".into(),
        })
        .collect()
}
