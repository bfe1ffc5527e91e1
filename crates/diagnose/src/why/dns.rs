//! From what the client dials to an object or an address.

use std::net::IpAddr;

use podwire_model::Family;
use podwire_model::probe::{Check, DnsAnswer, Finding, Lookup, Resolver, Tried};

use super::ends;
use super::objects::{Object, find};
use super::question::{End, Reference};
use super::witness::ask;
use super::{Layer, Step, Stop, Target, Walk};
use crate::Fix;
use crate::words::some_of;

/// How many ExternalName Services may lead one to another.
const MOST_ALIASES: usize = 8;

impl<'a> Walk<'a> {
    pub(super) fn target(&mut self) -> Result<Target<'a>, Stop> {
        let home = self.home().into();
        let object = match &self.question.to {
            End::Address(address) => return Ok(Target::Address(*address)),
            End::Word(name) if name == "localhost" => return Ok(Target::Address([127, 0, 0, 1].into())),
            End::Word(name) => match self.object_called(name) {
                Some(object) => object,
                None => return self.resolve(name, 0),
            },
            End::Object(reference) => find(self.cluster, reference, &home, true).map_err(Stop::WrongCall)?,
        };
        match object {
            Object::Pods(pods) => Ok(Target::Pods(pods)),
            Object::Idle(template) => Err(ends::idle(Layer::Pod, template).into()),
            Object::Service(service) => self.past_alias(Target::Service(service), 0),
            Object::Node(node) => {
                (self.source.choose(&node.addresses).map(Target::Address)).ok_or_else(|| {
                    Stop::WrongCall(format!("{} has no address of the client's family", node.name))
                })
            }
        }
    }

    /// A word that is the name of no Service may be that of a node or, outside a URL, of a pod.
    fn object_called(&mut self, name: &str) -> Option<Object<'a>> {
        if self.cluster.services.iter().any(|service| service.name.name == name) {
            return None;
        }
        let of_kind = |kind| {
            let reference = Reference { namespace: None, kind: Some(kind), name: name.into() };
            find(self.cluster, &reference, &self.home().into(), false).ok().map(|object| (kind, object))
        };
        let (kind, object) = of_kind("Pod").filter(|_| !self.question.is_url).or_else(|| of_kind("Node"))?;
        let text = format!(
            "{name} is taken to mean the {kind}; cluster DNS has no such name, so the client needs its address"
        );
        self.steps.push(Step::unchecked(Layer::Dns, text));
        Some(object)
    }

    fn resolve(&mut self, name: &str, aliases: usize) -> Result<Target<'a>, Stop> {
        let in_cluster = self.predict(&self.cluster_resolver(), name);
        let Some(node) = self.source.node.clone() else {
            // An outside client has DNS of its own, so the name only says which Service is meant.
            return match in_cluster {
                Some((_, target)) => self.past_alias(target, aliases),
                None => {
                    let route =
                        if self.question.request.is_some() { ", and no Ingress or Gateway" } else { "" };
                    Err(Stop::WrongCall(format!(
                        "there is no Service {name}{route}; give its namespace too, or an address"
                    )))
                }
            };
        };
        let resolver = self.resolver();
        let asks_cluster =
            !resolver.with_node_servers && resolver.servers.first().copied() == self.dns_address();
        let predicted = self.predict(&resolver, name).filter(|_| asks_cluster);
        // Cluster DNS follows an alias itself, so the first lookup has shown what there is to show.
        let gate = (aliases == 0).then(|| self.check_lookups(&resolver, asks_cluster)).flatten();
        let tried = self.look_up(name, &resolver);
        let control =
            asks_cluster.then(|| self.look_up(&format!("dns-version.{}.", self.domain()), &resolver));
        let answered = tried.iter().flat_map(|tried| tried.last()).find_map(|last| match &last.answer {
            DnsAnswer::Addresses(addresses) if !addresses.is_empty() => Some((last.name.clone(), addresses)),
            _ => None,
        });

        if let Some((full, addresses)) = answered {
            self.steps.extend(gate.map(|step| self.unenforced(step, &node)));
            self.names.push(full.as_str().into());
            let said = if full == name.trim_end_matches('.') {
                format!("{full} is")
            } else {
                format!("{name} is {full},")
            };
            let step = Step::ok(Layer::Dns, format_args!("{said} {}", some_of(addresses)));
            return match predicted.filter(|(_, target)| fits(target, addresses)) {
                Some((_, target)) => {
                    self.steps.push(step);
                    self.past_alias(target, aliases)
                }
                None => {
                    let address = self.source.choose(addresses).unwrap_or(addresses[0]);
                    let others = (addresses.len() > 1).then(|| format!("the path to {address} is followed"));
                    self.steps.push(step.because(others));
                    Ok(Target::Address(address))
                }
            };
        }
        let barred = gate.as_ref().is_some_and(Step::is_broken);
        self.steps.extend(gate);
        let unanswered = tried
            .as_ref()
            .ok()
            .and_then(|tried| tried.iter().find(|it| !matches!(it.answer, DnsAnswer::Addresses(_))));
        let server_is_silent = control.iter().flatten().flat_map(|tried| tried.last()).any(is_silent);
        if server_is_silent && !barred && unanswered.is_some_and(is_silent) {
            return Err(self.silent_server(resolver.servers[0]).into());
        }
        let Some((full, target)) = predicted else {
            let unresolved = match in_cluster {
                Some((full, _)) => Some(self.wrong_resolver(name, &full, asks_cluster)),
                None => self.no_such_name(name),
            };
            return match (unresolved, unanswered, &tried) {
                (Some(step), _, Ok(tried)) if !barred => Err(step.because([told(tried)]).into()),
                (Some(step), ..) => Err(step.into()),
                (None, Some(failure), _) if !barred => {
                    Err(self.failed_upstream(failure, asks_cluster).into())
                }
                (None, _, Ok(tried)) if !barred => {
                    let fix = Fix::words("correct the name, or give it an address in the chart's dns.hosts");
                    Err(Step::broken(Layer::Dns, format_args!("{name} does not exist"), fix)
                        .because([told(tried)])
                        .into())
                }
                _ => {
                    let why = tried.err().unwrap_or("lookups are blocked".into());
                    self.names.push(name.trim_end_matches('.').into());
                    self.steps.push(Step::unknown(
                        Layer::Dns,
                        format_args!("{name} is outside the cluster, and was not looked up: {why}"),
                    ));
                    Ok(Target::Outside)
                }
            };
        };
        let expected = match &target {
            Target::Service(service) if !service.cluster_ips.is_empty() => Some(service),
            _ => None,
        };
        if let (Some(service), Ok(tried), false) = (expected, &tried, barred) {
            let cause =
                format!("Service {} exists, but cluster DNS on {node} does not know its name", service.name);
            return Err(self.blame_agent(Layer::Dns, &node, cause).because([told(tried)]).into());
        }
        self.names.push(full.as_str().into());
        let address =
            expected.filter(|service| !service.invented).map(|it| format!(", {}", some_of(&it.cluster_ips)));
        let text = format!("{name} is {full}{}", address.unwrap_or_default());
        self.steps.extend((!barred && aliases == 0).then(|| match tried {
            Err(why) if self.is_live() => {
                Step::unchecked(Layer::Dns, format_args!("{text}, by the objects; no lookup was sent: {why}"))
            }
            _ => Step::ok(Layer::Dns, text),
        }));
        self.past_alias(target, aliases)
    }

    fn past_alias(&mut self, target: Target<'a>, aliases: usize) -> Result<Target<'a>, Stop> {
        let Target::Service(service) = target else { return Ok(target) };
        let Some(alias) = &service.external_name else { return Ok(target) };
        let alias = alias.trim_end_matches('.').to_ascii_lowercase();
        let name = &service.name;
        if aliases == MOST_ALIASES || alias.parse::<IpAddr>().is_ok() {
            let (cause, fix) = match aliases {
                MOST_ALIASES => ("leads in a circle", "point it at a name that has an address"),
                _ => (
                    "is an address, and DNS takes it for a name",
                    "use a Service without a selector, and an EndpointSlice",
                ),
            };
            return Err(Step::broken(
                Layer::Dns,
                format_args!("the externalName {alias} of Service {name} {cause}"),
                Fix::words(fix),
            )
            .into());
        }
        self.steps.push(Step::ok(Layer::Dns, format_args!("Service {name} is an alias of {alias}")));
        self.resolve(&format!("{alias}."), aliases + 1)
    }

    fn look_up(&self, name: &str, resolver: &Resolver) -> Result<&'a [Tried], String> {
        let node = self.source.node.as_ref().ok_or("the client is outside the cluster")?;
        let lookup = Lookup {
            from: self.source.place(),
            name: name.into(),
            families: Family::BOTH
                .into_iter()
                .filter(|family| family.first(&self.source.addresses).is_some())
                .collect(),
            resolver: resolver.clone(),
            // A server needs a thread's time, and perhaps an upstream's; a handshake needs neither.
            wait: self.question.wait * 3 / 2,
        };
        ask!(self.witness, node, Check::Lookup(lookup), Finding::Lookup(tried) => &tried[..])
    }
}

fn is_silent(tried: &Tried) -> bool {
    matches!(tried.answer, DnsAnswer::Silence | DnsAnswer::Unreachable(_))
}

/// Whether a real answer is what this object would give.
fn fits(target: &Target, addresses: &[IpAddr]) -> bool {
    match target {
        Target::Service(service) => {
            service.cluster_ips.is_empty() || addresses.iter().all(|it| service.cluster_ips.contains(it))
        }
        Target::Address(address) => addresses.contains(address),
        Target::Member(..) | Target::Pods(_) | Target::Outside => true,
    }
}

fn told(tried: &[Tried]) -> String {
    format!("a real lookup found no address for {}", some_of(tried.iter().map(|it| &it.name)))
}
