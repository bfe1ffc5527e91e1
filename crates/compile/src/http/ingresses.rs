//! Merges the Ingresses of podwire's classes, host by host.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use podwire_model::http::ingress::{Classes, Ingress, IngressClass};
use podwire_model::http::{Door, HostPattern, Hosts, Route};
use podwire_model::settings::IngressSettings;
use podwire_model::{Kind, Name, ObjectName, ObjectRef, Problem};

use super::claims::Claims;
use super::host::{Host, Seniority, Slot};
use super::problems;
use super::shared::Shared;

#[derive(Debug)]
pub(super) struct Ingresses {
    classes: Classes,
    /// Of any class.
    all: HashMap<ObjectName, Arc<Ingress>>,
    /// What the source found wrong.
    refusals: HashMap<ObjectName, Vec<Problem>>,
    pub served: BTreeMap<ObjectName, Served>,
    hosts: HashMap<HostPattern, Host>,
    by_secret: HashMap<ObjectName, HashSet<ObjectName>>,
    stale: BTreeSet<ObjectName>,
    stale_hosts: HashSet<HostPattern>,
}

#[derive(Debug)]
pub(super) struct Served {
    pub ingress: Arc<Ingress>,
    pub claims: Vec<Claim>,
    /// Those that came up in making the claims.
    pub problems: Vec<Problem>,
}

/// An Ingress's entry in a contest.
#[derive(Debug)]
pub(super) struct Claim {
    pub host: HostPattern,
    pub slot: Slot,
    pub seniority: Seniority,
}

impl Ingresses {
    pub fn new(settings: &IngressSettings) -> Ingresses {
        Ingresses {
            classes: Classes::new(settings),
            all: HashMap::default(),
            refusals: HashMap::default(),
            served: BTreeMap::new(),
            hosts: HashMap::default(),
            by_secret: HashMap::default(),
            stale: BTreeSet::new(),
            stale_hosts: HashSet::default(),
        }
    }

    pub fn set(&mut self, name: ObjectName, ingress: Option<Ingress>) {
        match ingress {
            Some(ingress) => drop(self.all.insert(name.clone(), Arc::new(ingress))),
            None => drop((self.all.remove(&name), self.refusals.remove(&name))),
        }
        self.stale.insert(name);
    }

    pub fn set_refusals(&mut self, name: ObjectName, problems: Vec<Problem>) {
        self.refusals.remove(&name);
        self.refusals.extend((!problems.is_empty()).then(|| (name.clone(), problems)));
        self.stale.insert(name);
    }

    pub fn set_class(&mut self, name: Name, class: Option<IngressClass>) {
        self.classes.set(name, class);
        let moves = |it: &&Arc<Ingress>| self.classes.serves(&it.class) != self.served.contains_key(&it.name);
        self.stale.extend(self.all.values().filter(moves).map(|it| it.name.clone()));
    }

    /// Returns those that changed, and are served or were until now.
    pub fn compile(&mut self, shared: &mut Shared) -> Vec<ObjectName> {
        let mut stale = mem::take(&mut self.stale);
        let changed = stale.iter().filter(|name| self.admit(name, shared)).cloned().collect();
        stale
            .extend(shared.changed_secrets.iter().filter_map(|it| self.by_secret.get(it)).flatten().cloned());
        for name in &self.stale_hosts {
            let host = self.hosts.entry(name.clone()).or_default();
            if host.settle_mode() {
                stale.extend(host.members.iter().cloned());
            }
        }
        stale.iter().for_each(|name| self.claim(name, shared));

        let mut affected = stale;
        affected
            .extend(shared.touched.iter().filter(|it| it.kind == Kind::Ingress).map(|it| it.name.clone()));
        for name in mem::take(&mut self.stale_hosts) {
            self.publish(name, shared, &mut affected);
        }
        for name in affected {
            let served = self.served.get(&name);
            let mut problems = served.map(|it| problems::of(it, &self.hosts, shared)).unwrap_or_default();
            // One that could not be read at all may be ours.
            if served.is_some() || !self.all.contains_key(&name) {
                problems.extend(self.refusals.get(&name).into_iter().flatten().cloned());
            }
            shared.set_problems(&ObjectRef { kind: Kind::Ingress, name }, problems);
        }
        changed
    }

    /// Replaces the served version by the current one, without claims. Says whether there is either.
    fn admit(&mut self, name: &ObjectName, shared: &mut Shared) -> bool {
        let former = self.served.remove(name);
        if let Some(former) = &former {
            self.withdraw(&former.claims);
            self.enrol(&former.ingress, false);
        }
        let current = self.all.get(name).filter(|it| self.classes.serves(&it.class)).cloned();
        let backends = current.iter().flat_map(|it| it.backends()).cloned().collect();
        shared.use_backends(&ObjectRef { kind: Kind::Ingress, name: name.clone() }, backends);
        let Some(ingress) = current else { return former.is_some() };
        self.enrol(&ingress, true);
        self.served.insert(name.clone(), Served { ingress, claims: Vec::new(), problems: Vec::new() });
        true
    }

    /// Enters, or takes out, all but its routes.
    fn enrol(&mut self, ingress: &Ingress, present: bool) {
        let name = &ingress.name;
        for secret in ingress.secrets() {
            let users = self.by_secret.entry(secret.clone()).or_default();
            users.remove(name);
            users.extend(present.then(|| name.clone()));
            if users.is_empty() {
                self.by_secret.remove(&secret);
            }
        }
        for rule in &ingress.rules {
            let host = self.host_mut(&rule.host);
            host.members.remove(name);
            host.patterned.remove(name);
            host.members.extend(present.then(|| name.clone()));
            if present && ingress.annotations.use_regex && ingress.annotations.canary.is_none() {
                host.patterned.insert(name.clone());
            }
        }
        let ruled = BTreeSet::from_iter(ingress.rules.iter().map(|rule| &rule.host));
        for (host, secret) in certificates(ingress) {
            let mut seniority = Seniority::of(ingress);
            seniority.stands_in = !ruled.contains(host);
            let tls = &mut self.host_mut(host).tls;
            tls.remove(&seniority);
            tls.extend(present.then(|| (seniority, secret.cloned())));
        }
    }

    fn host_mut(&mut self, host: &HostPattern) -> &mut Host {
        self.stale_hosts.insert(host.clone());
        self.hosts.entry(host.clone()).or_default()
    }

    fn withdraw(&mut self, claims: &[Claim]) {
        for Claim { host, slot, seniority } in claims {
            let contest = self.host_mut(host).contest_mut(slot);
            contest.routes.remove(seniority);
            contest.canaries.remove(seniority);
        }
    }

    fn claim(&mut self, name: &ObjectName, shared: &Shared) {
        let Some(mut served) = self.served.remove(name) else { return };
        self.withdraw(&mem::take(&mut served.claims));
        let ingress = served.ingress.clone();
        self.stale_hosts.extend(certificates(&ingress).into_keys().cloned());
        let mut claims = Claims::new(&ingress, ingress.annotations.secret().and_then(|it| shared.users(it)));
        let mut hosts = BTreeSet::new();
        for rule in &ingress.rules {
            hosts.insert(&rule.host);
            let mode = self.host_mut(&rule.host).mode;
            for path in &rule.paths {
                let Some((slot, route)) = claims.path(&rule.host, mode, path) else { continue };
                let claim = Claim { host: rule.host.clone(), slot, seniority: Seniority::of(&ingress) };
                if !self.enter(&mut served, claim, route) {
                    claims.problems.push(problems::repeated(&ingress, &rule.host, &path.text));
                }
            }
        }
        if let Some(backend) = &ingress.default_backend {
            let stands_in = !hosts.is_empty() && !hosts.contains(&HostPattern::Any);
            hosts.insert(&HostPattern::Any);
            for host in hosts {
                let route = claims.default_backend(host, self.host_mut(host).mode, backend);
                let mut seniority = Seniority::of(&ingress);
                seniority.stands_in = stands_in && *host == HostPattern::Any;
                self.enter(
                    &mut served,
                    Claim { host: host.clone(), slot: Slot::DefaultBackend, seniority },
                    route,
                );
            }
        }
        served.problems = claims.problems;
        self.served.insert(name.clone(), served);
    }

    /// False if an earlier path of the same Ingress has the slot, for another backend.
    fn enter(&mut self, served: &mut Served, claim: Claim, route: Route) -> bool {
        let contest = self.host_mut(&claim.host).contest_mut(&claim.slot);
        let (seniority, action) = (claim.seniority.clone(), route.action.clone());
        served.claims.push(claim);
        if served.ingress.annotations.canary.is_some() {
            contest.canaries.entry(seniority).or_insert((served.ingress.clone(), route.action)).1 == action
        } else {
            contest.routes.entry(seniority).or_insert_with(|| Arc::new(route)).action == action
        }
    }

    fn publish(&mut self, name: HostPattern, shared: &mut Shared, affected: &mut BTreeSet<ObjectName>) {
        let Some(host) = self.hosts.get_mut(&name) else { return };
        if host.settle_routes(affected) {
            set(&mut shared.tables_mut().sites, name.clone(), host.site().map(Arc::new));
        }
        if name == HostPattern::Any && shared.tables().default_route != host.own_default() {
            shared.tables_mut().default_route = host.own_default();
        }
        if host.settle_certificate(shared, affected) {
            set(&mut shared.tables_mut().certificates, name.clone(), host.certificate.clone());
        }
        if host.is_empty() {
            self.hosts.remove(&name);
        }
    }
}

fn set<T: Clone>(doors: &mut HashMap<Door, Hosts<T>>, host: HostPattern, value: Option<T>) {
    let hosts = doors.entry(Door::Ingress).or_default();
    hosts.set(host, value);
    if hosts.is_empty() {
        doors.remove(&Door::Ingress);
    }
}

/// The hosts that it has TLS for, and their Secrets. An entry that names a host goes before a wildcard, and
/// that before an entry without hosts. A canary has none.
pub fn certificates(ingress: &Ingress) -> BTreeMap<&HostPattern, Option<&ObjectName>> {
    let entries = || ingress.tls.iter().filter(|_| ingress.annotations.canary.is_none());
    let mut secrets = BTreeMap::new();
    for (host, tls) in entries().flat_map(|tls| tls.hosts.iter().map(move |host| (host, tls))) {
        secrets.entry(host).or_insert(tls.secret.as_ref());
    }
    let for_all = entries().find(|tls| tls.hosts.is_empty()).map(|tls| tls.secret.as_ref());
    for host in ingress.rules.iter().map(|rule| &rule.host).filter(|host| **host != HostPattern::Any) {
        let parent = if let HostPattern::Exact(name) = host { name.split_once('.') } else { None };
        let wildcard =
            parent.and_then(|(_, it)| secrets.get(&HostPattern::OneLabelBelow(it.into())).copied());
        if let Some(secret) = wildcard.or(for_all) {
            secrets.entry(host).or_insert(secret);
        }
    }
    secrets
}
