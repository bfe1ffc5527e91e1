//! What all Ingresses ask of one host, and who gets it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use podwire_model::ObjectName;
use podwire_model::http::ingress::Ingress;
use podwire_model::http::{Action, Certificate, Route, Site};

use super::shared::Shared;

/// The least wins.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Seniority {
    /// It has no rule for the host, so its default backend or certificate serves only if nothing else does.
    pub stands_in: bool,
    created: i64,
    pub name: ObjectName,
}

/// In order of precedence. Each has one route.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Slot {
    Path { length: Reverse<usize>, rank: u8, text: Reverse<Box<str>> },
    DefaultBackend,
}

/// What one Ingress decides for all of a host.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(super) struct Mode {
    pub tls: bool,
    pub patterns: bool,
}

#[derive(Debug, Default)]
pub(super) struct Host {
    /// The Ingresses that have a rule for it, and those of them that ask for patterns.
    pub members: BTreeSet<ObjectName>,
    pub patterned: BTreeSet<ObjectName>,
    /// With their Secrets.
    pub tls: BTreeMap<Seniority, Option<ObjectName>>,
    /// That which the members were compiled for.
    pub mode: Mode,
    pub certificate: Option<Arc<Certificate>>,
    pub contests: BTreeMap<Slot, Contest>,
    stale: BTreeSet<Slot>,
}

#[derive(Debug, Default)]
pub(super) struct Contest {
    pub routes: BTreeMap<Seniority, Arc<Route>>,
    pub canaries: BTreeMap<Seniority, (Arc<Ingress>, Action)>,
    outcome: Option<Arc<Route>>,
    /// Whose that is.
    winner: Option<ObjectName>,
}

impl Seniority {
    pub fn of(ingress: &Ingress) -> Seniority {
        Seniority { stands_in: false, created: ingress.created, name: ingress.name.clone() }
    }
}

impl Host {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && self.tls.is_empty() && self.contests.is_empty()
    }

    /// Says whether it has changed.
    pub fn settle_mode(&mut self) -> bool {
        let tls = self.tls.keys().any(|it| !it.stands_in);
        let mode = Mode { tls, patterns: !self.patterned.is_empty() };
        mem::replace(&mut self.mode, mode) != mode
    }

    pub fn contest_mut(&mut self, slot: &Slot) -> &mut Contest {
        self.stale.insert(slot.clone());
        self.contests.entry(slot.clone()).or_default()
    }

    /// Says whether a route has changed, and adds to `affected` those whose standing may have.
    pub fn settle_routes(&mut self, affected: &mut BTreeSet<ObjectName>) -> bool {
        let mut changed = false;
        for slot in mem::take(&mut self.stale) {
            let Some(contest) = self.contests.get_mut(&slot) else { continue };
            changed |= contest.settle(affected);
            if contest.routes.is_empty() && contest.canaries.is_empty() {
                self.contests.remove(&slot);
            }
        }
        changed
    }

    /// The same for the certificate, which is the oldest that there is.
    pub fn settle_certificate(&mut self, shared: &Shared, affected: &mut BTreeSet<ObjectName>) -> bool {
        let certificate = self.tls.values().flatten().find_map(|secret| shared.certificate(secret).ok());
        let changed = self.certificate != certificate;
        if changed {
            self.certificate = certificate;
            affected.extend(self.tls.keys().map(|it| it.name.clone()));
        }
        changed
    }

    /// The default backend, unless it only stands in.
    pub fn own_default(&self) -> Option<Arc<Route>> {
        let contest = self.contests.get(&Slot::DefaultBackend)?;
        contest.outcome.clone().filter(|_| contest.routes.keys().next().is_some_and(|it| !it.stands_in))
    }

    pub fn site(&self) -> Option<Site> {
        let paths = self.contests.range(..Slot::DefaultBackend);
        let mut site = Site::new(paths.filter_map(|(_, contest)| contest.outcome.clone()).collect());
        site.fallback = self.contests.get(&Slot::DefaultBackend).and_then(|it| it.outcome.clone());
        (!site.routes().is_empty() || site.fallback.is_some()).then_some(site)
    }
}

impl Contest {
    /// The oldest canary of the winner's namespace. No other may take a part of its requests.
    pub fn canary(&self) -> Option<&(Arc<Ingress>, Action)> {
        let namespace = &self.routes.keys().next()?.name.namespace;
        self.canaries.values().find(|(canary, _)| canary.name.namespace == *namespace)
    }

    fn settle(&mut self, affected: &mut BTreeSet<ObjectName>) -> bool {
        let outcome = self.routes.values().next().map(|main| {
            let both = self.canary().and_then(|(canary, action)| {
                canary.annotations.beside(main, canary.reference(), action.clone()).ok()
            });
            both.map_or_else(|| main.clone(), Arc::new)
        });
        let winner = self.routes.keys().next().map(|it| it.name.clone());
        if self.winner != winner {
            self.winner = winner;
            affected.extend(self.routes.keys().map(|it| it.name.clone()));
        }
        affected.extend(self.canaries.keys().map(|it| it.name.clone()));
        mem::replace(&mut self.outcome, outcome) != self.outcome
    }
}
