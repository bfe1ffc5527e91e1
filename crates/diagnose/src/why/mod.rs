//! Walks one connection's path, layer by layer, and holds each prediction against what the agents see.
//!
//! A walk does no I/O. It notes in its [`Witness`] what it would like to know and goes on by prediction,
//! so that one round of questions serves all layers. The caller asks, and walks again until nothing is wanted.

mod allow;
mod annotations;
mod announced;
mod capabilities;
mod dataplane;
mod dns;
mod endpoints;
mod ends;
mod firewall;
mod front;
mod gate;
mod guard;
mod isolation;
mod listener;
mod names;
mod objects;
mod onward;
mod policy;
mod ports;
mod probe;
mod question;
mod report;
mod request;
mod resolvers;
mod route;
mod routing;
mod service;
mod target;
mod trail;
mod vacancy;
mod verdict;
mod visit;
mod witness;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

use podwire_compile::Compiler;
use podwire_compile::http::HttpCompiler;
use podwire_model::dns::dns_service;
use podwire_model::facts::{self, Pod, Service};
use podwire_model::probe::{Place, Response};
use podwire_model::settings::Settings;
use podwire_model::tables::{Action, FrontendKey};
use podwire_model::{Name, Protocol};

use self::ends::Source;
pub use self::question::{OUTSIDE, Question, Transport};
pub use self::report::{BackendReport, Layer, ProbeReport, Report, Status, Step, Verdict};
use self::visit::Visit;
pub use self::witness::{Silence, Witness};
use crate::Cluster;
use crate::doctor::{Enforcer, Observed};
use crate::http::Web;

/// The agents are asked about this many backends. Any others are judged from the objects alone.
const MOST_EXAMINED: usize = 24;

pub struct Inquiry<'a> {
    cluster: &'a Cluster,
    question: &'a Question,
    /// Of a FROM that names none.
    namespace: Name,
    compiled: RefCell<BTreeMap<Name, Rc<Compiler>>>,
    enforcer: OnceCell<Enforcer>,
    routes: OnceCell<HttpCompiler>,
}

impl<'a> Inquiry<'a> {
    pub fn new(cluster: &'a Cluster, question: &'a Question, namespace: Name) -> Inquiry<'a> {
        let (compiled, enforcer, routes) = Default::default();
        Inquiry { cluster, question, namespace, compiled, enforcer, routes }
    }

    /// Fails for a question that names nothing in this cluster, or too little.
    pub fn walk(&self, witness: &Witness) -> Result<Report, String> {
        let source = Source::find(self.cluster, &self.question.from, &self.namespace)?;
        let mut walk = Walk::new(self, self.question, witness, source);
        if let Some(visit) = Visit::of(&walk) {
            return visit.report();
        }
        let legs = walk.follow(Walk::target);
        walk.finish(legs)
    }

    fn web(&self) -> Web<'_> {
        Web::new(self.cluster, self.routes.get_or_init(|| crate::http::compile(self.cluster)))
    }

    fn enforcer(&self) -> &Enforcer {
        let has_podwire = || self.cluster.settings.is_some() || self.cluster.pods.iter().any(Pod::is_agent);
        self.enforcer.get_or_init(|| Enforcer::find(self.cluster, &Observed::default(), has_podwire()))
    }

    /// Services and policies are compiled whoever serves them here, because they mean the same everywhere.
    fn compiled_for(&self, node: &Name) -> Rc<Compiler> {
        let compile = || {
            let mut settings = self.cluster.settings_or_default();
            (settings.services.enabled, settings.policy.enabled) = (true, true);
            settings.http_policy.enabled = true;
            self.choose_dns(&mut settings);
            Rc::new(self.cluster.compile_with(node, settings))
        };
        self.compiled.borrow_mut().entry(node.clone()).or_insert_with(compile).clone()
    }

    /// Without podwire's settings, DNS is left to the pods of `kube-dns` if those can be seen.
    fn choose_dns(&self, settings: &mut Settings) {
        match self.cluster.service(&dns_service()) {
            _ if self.cluster.settings.is_some() => {}
            Some(service) if self.cluster.source != facts::Source::Manifests => {
                settings.dns.enabled = self.cluster.selected_by(service).is_empty();
            }
            Some(_) => {}
            // Policy needs some address to stand for it.
            None => settings.dns.address = Some([10, 96, 0, 10].into()),
        }
    }
}

struct Walk<'a> {
    inquiry: &'a Inquiry<'a>,
    cluster: &'a Cluster,
    question: &'a Question,
    witness: &'a Witness,
    source: Source<'a>,
    /// Tells apart the traces of the connections that one request takes.
    hop: u64,
    /// What the client looked up.
    names: Vec<Name>,
    /// The port that it dials, once that is known. ICMP has none.
    port: Option<(Protocol, u16)>,
    /// The address of a Service or a host port that it dials.
    dialled: Option<IpAddr>,
    turn: Option<Turn>,
    /// Those that are the same for all backends.
    steps: Vec<Step>,
}

enum Stop {
    WrongCall(String),
    /// There is no path beyond this step.
    At(Box<Step>),
}

impl From<Step> for Stop {
    fn from(step: Step) -> Stop {
        Stop::At(Box::new(step))
    }
}

/// What TO turns out to be.
enum Target<'a> {
    Address(IpAddr),
    Service(&'a Service),
    /// One endpoint of a headless Service, by its host name.
    Member(&'a Service, String),
    Pods(Vec<&'a Pod>),
    /// A name that only a real lookup could resolve.
    Outside,
}

type Path<'a> = (Option<Door<'a>>, Vec<Backend<'a>>);

/// Where the connection is translated, for a Service or for a host port.
#[derive(Clone)]
struct Turn {
    node: Name,
    address: IpAddr,
    masquerades: bool,
    /// Such as "Service shop/web".
    what: String,
}

/// The frontend of a Service at which the connection is translated.
struct Door<'a> {
    service: &'a Service,
    /// Which of its ports.
    index: usize,
    key: FrontendKey,
    /// With a node's address, for a NodePort.
    address: IpAddr,
    node: Name,
    action: Action,
    /// `action` is the one for outside clients, under `externalTrafficPolicy: Local`.
    outside: bool,
    masquerades: bool,
}

#[derive(Clone)]
struct Backend<'a> {
    /// Unspecified where the name could not be resolved.
    address: IpAddr,
    port: Option<(Protocol, u16)>,
    pod: Option<&'a Pod>,
    /// Absent outside the cluster.
    node: Option<Name>,
}

/// The way to one backend.
struct Leg<'a> {
    backend: Backend<'a>,
    /// The node that routes it towards the backend. Absent for an outside client that meets no Service.
    entry: Option<Name>,
    /// As the backend sees it.
    client: IpAddr,
    /// Where on the entry node a probe starts that looks to the backend as the client does.
    prober: Option<Place>,
    examined: bool,
    steps: Vec<Step>,
    response: Option<Response>,
    /// The connection ends at the node's HTTP guard, which makes one of its own to the backend.
    guarded: bool,
    /// A real packet is known to have reached the backend.
    confirmed: bool,
    /// The probe did not go as predicted.
    surprised: bool,
}

impl<'a> Walk<'a> {
    fn new(
        inquiry: &'a Inquiry<'a>,
        question: &'a Question,
        witness: &'a Witness,
        source: Source<'a>,
    ) -> Self {
        let (cluster, names, steps) = (inquiry.cluster, Vec::new(), Vec::new());
        let (hop, port, dialled, turn) = (0, None, None, None);
        Walk { inquiry, cluster, question, witness, source, hop, names, port, dialled, turn, steps }
    }

    fn follow(
        &mut self,
        target: impl FnOnce(&mut Self) -> Result<Target<'a>, Stop>,
    ) -> Result<Vec<Leg<'a>>, Stop> {
        let start = self.source.step(self.cluster);
        self.pass(start)?;
        let target = target(self)?;
        let path = self.backends(target)?;
        Ok(self.examine(path))
    }

    fn finish(&mut self, legs: Result<Vec<Leg<'a>>, Stop>) -> Result<Report, String> {
        match legs {
            Ok(legs) => Ok(self.conclude(legs)),
            Err(Stop::WrongCall(complaint)) => Err(complaint),
            Err(Stop::At(step)) => {
                self.steps.push(*step);
                Ok(self.conclude(Vec::new()))
            }
        }
    }

    fn examine(&mut self, (door, mut backends): Path<'a>) -> Vec<Leg<'a>> {
        // One of each node first, since a node is what most often sets a failing backend apart.
        let mut turns = BTreeMap::new();
        backends.sort_by_cached_key(|it| {
            *turns.entry(it.node.clone()).and_modify(|turn| *turn += 1).or_insert(0)
        });
        let (door, turn) = (door.as_ref(), self.turn.clone());
        let mut legs: Vec<_> =
            backends.into_iter().enumerate().map(|(at, it)| self.leg(turn.as_ref(), it, at)).collect();
        // The proxy takes a Service's endpoints, and dials them itself.
        self.check_dataplane(door.filter(|_| turn.is_some()), &mut legs);
        self.steps.extend(turn.filter(|_| self.source.node.is_none()).map(|turn| {
            let text = format!(
                "not checked: the way from the client to {}, and that node's firewall for it",
                turn.node
            );
            Step::unchecked(Layer::Route, text)
        }));
        // First, because policy should be judged for the port that was meant.
        let meant = self.check_listeners(door, &mut legs);
        for (leg, meant) in legs.iter_mut().zip(meant) {
            self.check_backend(leg, door);
            self.check_policy(leg, meant);
            self.check_guard(leg);
            self.check_route(leg);
        }
        self.probe(&mut legs);
        // A handshake proves nothing about a request, so the probe has no say in this.
        legs.iter_mut().for_each(|leg| self.check_request(leg));
        self.check_limits(&mut legs);
        legs
    }

    /// Notes a step, and ends the walk if it is broken.
    fn pass(&mut self, step: Step) -> Result<(), Stop> {
        if step.is_broken() {
            return Err(step.into());
        }
        self.steps.push(step);
        Ok(())
    }

    /// Policy is the same in every node's Tables.
    fn compiled(&self) -> Rc<Compiler> {
        let first = || self.cluster.nodes.first().map(|node| node.name.clone());
        self.inquiry.compiled_for(&self.source.node.clone().or_else(first).unwrap_or_default())
    }
}
