//! Why a Service has no balancer address. The reasons are the allocator's own.

use podwire_compile::allocate::{Allocator, Outcome};
use podwire_model::Kind;
use podwire_model::facts::{Service, Source};

use super::{Balancer, Trouble, controller_is_idle};
use crate::Fix;
use crate::doctor::Fault;
use crate::words::some_of;

pub enum Pending {
    Because(Trouble),
    /// With what stands in the way of an answer.
    Unknown(String),
}

impl Balancer<'_> {
    /// For a Service that podwire serves.
    pub fn pending(&self, service: &Service) -> Pending {
        let kinds = [Kind::IPAddressPool, Kind::Service, Kind::Namespace];
        if let Some(gap) = kinds.into_iter().find_map(|kind| self.cluster.gap(kind, "")) {
            return Pending::Unknown(gap.cause.clone());
        }
        let name = &service.name;
        match (self.outcome(service), &self.cluster.source) {
            (Some(Outcome { problem: Some(problem), .. }), _) => {
                let cause = format!("the balancer address of Service {name} is pending: {}", problem.cause);
                let reason = format!("the allocator's reason is {}", problem.reason);
                let fix = Fix::words(&problem.fix);
                let certain = self.cluster.settings.is_some();
                let doubt = (!certain).then_some("the cluster may have pools that are not in the files");
                let trouble =
                    Trouble::new(Fault::BalancerPending, cause, fix).because([reason]).because(doubt);
                Pending::Because(Trouble { certain, ..trouble })
            }
            (None, _) => Pending::Unknown("the allocator passes the Service by".into()),
            (_, Source::Lab(_)) => Pending::Unknown("a lab runs no controller".into()),
            (_, source) if service.invented || *source == Source::Manifests => {
                Pending::Unknown("manifests do not show that".into())
            }
            (Some(Outcome { addresses, .. }), _) => {
                let waits =
                    format!("Service {name} is pending, though {} is free for it", some_of(addresses));
                Pending::Because(controller_is_idle(self.cluster).because([waits]))
            }
        }
    }

    /// For a Service that podwire does not serve: who should give it an address, and what to do.
    pub fn left_to_others(&self, service: &Service) -> (String, String) {
        let own = self.settings.class.as_ref().filter(|class| !class.is_empty() && self.settings.active());
        match (&service.balancer_class, own) {
            (None, _) if self.unknown_settings().is_some() => {
                ("nothing".into(), "read the Service's Events, in which a controller says why".into())
            }
            (Some(class), _) => {
                (format!("no controller of the class {class}"), "run that class's controller".into())
            }
            (None, Some(own)) => (
                "no controller of Services without a class".into(),
                format!("create it anew with the loadBalancerClass {own}, which podwire serves"),
            ),
            (None, None) => (
                "no load-balancer controller".into(),
                "give podwire's chart some loadBalancer.addresses, or run another controller".into(),
            ),
        }
    }

    pub(super) fn outcome(&self, service: &Service) -> Option<&Outcome> {
        let allocate = || {
            let mut allocator = Allocator::of(&self.cluster.settings_or_default());
            self.cluster.changes().for_each(|change| _ = allocator.apply(change));
            allocator.outcomes()
        };
        self.outcomes.get_or_init(allocate).get(&service.name)
    }
}
