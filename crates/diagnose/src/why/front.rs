//! Where a request enters, and the connection from the client to the proxy there.

use podwire_model::facts::Source;
use podwire_model::http::Door;

use super::question::Port;
use super::visit::Visit;
use super::{Layer, Question, Status, Step, Target, Verdict, Walk};
use crate::Fix;
use crate::balancer::Trouble;
use crate::doctor::Fault;
use crate::http::{Entrance, Unserved, Web};
use crate::words::{counted, some_of};

impl Step {
    /// A warning unless it is certain.
    pub(super) fn of(layer: Layer, Trouble { cause, evidence, fix, certain, .. }: Trouble) -> Step {
        let status = if certain { Status::Broken } else { Status::Warning };
        Step { status, ..Step::broken(layer, cause, fix).because(evidence) }
    }
}

impl Visit<'_> {
    /// The host's address is not looked up: it is taken to lead to where the host is served.
    pub(super) fn entrance(&self) -> Result<Entrance, Box<Step>> {
        let (web, request) = (&self.web, &self.request);
        let all = web.entrances();
        let fits = |it: &&Entrance| (it.port, it.tls) == (self.port, request.tls);
        let claim = |it: &Entrance| web.host_at(&it.door, &request.host).map(|(host, _)| Web::rank(&host));
        let routed = |it: &Entrance| web.tables.route(&it.door, request).is_some();
        let best = match &self.dialled {
            Some((_, dialled)) if dialled.tls != request.tls => return Err(self.wrong_port(dialled).into()),
            Some((_, dialled)) => Some(dialled),
            None => all.iter().filter(fits).rev().max_by_key(|it| (claim(it), routed(it))),
        };
        if let Some(best) = best.filter(|it| claim(it) > Some(0)) {
            return Ok(best.clone());
        }
        let step = match web.unserved_at(
            &request.host,
            self.port,
            best.is_some_and(|it| it.door != Door::Ingress && routed(it)),
        ) {
            Some((object, Unserved::Faulty(trouble))) => {
                let layer = match trouble.fault {
                    Fault::ClassUnserved => Layer::Class,
                    Fault::SecretMissing | Fault::CertificateInvalid => Layer::Certificate,
                    _ => Layer::Host,
                };
                let step = Step::of(layer, Trouble { certain: true, ..trouble });
                step.at(web.cluster.origin(object.kind, &object.name))
            }
            Some((_, Unserved::Elsewhere(why))) => Step::unknown(Layer::Class, why),
            None if let Some(other) = all.iter().find(|it| claim(it) > Some(0))
                && self.dialled.is_none() =>
            {
                self.wrong_port(other)
            }
            None if let Some(best) = best.filter(|it| self.dialled.is_some() || routed(it)) => {
                return Ok(best.clone());
            }
            None => self.no_such_host(),
        };
        Err(step.into())
    }

    fn wrong_port(&self, right: &Entrance) -> Step {
        let (scheme, usual) = if right.tls { ("https", 443) } else { ("http", 80) };
        let number = if self.dialled.is_some() { self.port } else { right.port };
        let port = if number == usual { String::new() } else { format!(":{number}") };
        let (host, asked) = (&self.request.server_name, if self.request.tls { "https" } else { "http" });
        let url = format!("{scheme}://{host}{port}{}", self.request.path);
        let cause = format!("{host} is served by {scheme} on port {number}, not by {asked} on {}", self.port);
        Step::broken(Layer::Address, cause, self.ask_for(&url))
    }

    pub(super) fn ask_for(&self, url: &str) -> Fix {
        self.client.question.revisit(format_args!("have the client ask for {url}"), url)
    }

    /// Walks the first connection, and keeps of it one step and whatever is wrong.
    pub(super) fn reach(&mut self, entrance: &Entrance) -> Result<(), String> {
        let (client, web) = (self.client, &self.web);
        if web.cluster.source == Source::Manifests {
            self.steps.push(Step::unchecked(Layer::Address, "manifests do not show the proxy's address"));
            return Ok(());
        }
        let service = match (web.proxy_is_down(), web.service_of(&entrance.door)) {
            (None, Ok(service)) => service,
            (Some(trouble), _) | (_, Err(Unserved::Faulty(trouble))) => {
                self.steps.push(Step::of(Layer::Address, trouble));
                return Ok(());
            }
            (_, Err(Unserved::Elsewhere(why))) => {
                self.steps.push(Step::unknown(Layer::Address, why));
                return Ok(());
            }
        };
        let (port, target) = match self.dialled {
            Some((address, _)) => (self.port, Target::Address(address)),
            None => (entrance.port, Target::Service(service)),
        };
        let question = Question { port: Some(Port::Number(port)), request: None, ..client.question.clone() };
        let mut walk = Walk::new(client.inquiry, &question, client.witness, client.source.clone());
        let legs = walk.follow(|_| Ok(target));
        if let Ok(legs) = &legs {
            self.seen_as = legs.iter().map(|leg| leg.client).filter(|it| !it.is_unspecified()).collect();
        }
        let report = walk.finish(legs)?;
        if let Some((turn, (_, port))) =
            walk.turn.zip(walk.port).filter(|_| report.verdict != Verdict::Blocked)
        {
            let (at, pods) = (std::net::SocketAddr::new(turn.address, port), report.backends.len());
            let whose = match &entrance.door {
                Door::Ingress => format!("Service {}", service.name),
                Door::Gateway(name, _) => format!("Gateway {name}"),
            };
            let names = some_of(report.backends.iter().map(|backend| &backend.name));
            let text = format!("{at}, of {whose}, leads to {}: {names}", counted(pods, "ingress pod"));
            let host = &self.request.server_name;
            let lookup = self.dialled.is_none().then(|| format!("not checked: that {host} resolves to it"));
            self.steps.push(Step::ok(Layer::Address, text).because(lookup));
        }
        let is_kept =
            |step: &Step| step.status >= Status::Warning || step.decisive && report.verdict != Verdict::Ok;
        // The request is lost only if it can reach no pod at all.
        let status = |status: Status| {
            if report.verdict == Verdict::Partial { status.min(Status::Warning) } else { status }
        };
        let kept = report.steps.iter().filter(|step| is_kept(step)).cloned();
        self.steps.extend(kept.map(|it| Step { layer: Layer::Address, status: status(it.status), ..it }));
        Ok(())
    }
}
