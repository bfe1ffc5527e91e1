//! How an outside client finds the node behind a balancer address.

use std::net::IpAddr;

use podwire_model::facts::{Service, Source};
use podwire_model::host::Uplink;
use podwire_model::{Kind, Name};

use super::{Layer, MOST_EXAMINED, Step, Stop, Walk};
use crate::Fix;
use crate::balancer::{Announcer, Balancer, Pending, Trouble, layer2, sessions};
use crate::doctor::Fault;
use crate::words::some_of;

/// What came of asking about one way of announcing.
enum Heard<'a> {
    /// The nodes that the client may come to, and how sure that is.
    By(Vec<&'a Name>, Step),
    Not(Trouble),
}

impl<'a> Walk<'a> {
    /// Ends the walk, unless it is right to go on by the NodePort. `redial` is the fix that does so.
    pub(super) fn pending(&mut self, service: &Service, redial: Option<Fix>) -> Result<(), Stop> {
        let (compiled, name) = (self.compiled(), &service.name);
        let balancer = Balancer::new(self.cluster, &compiled);
        let pending = format!("the balancer address of Service {name} is pending");
        let (cause, advice, evidence) = match balancer.serves(service).then(|| balancer.pending(service)) {
            Some(Pending::Because(trouble)) => return self.pass(self.troubled(service, trouble)),
            _ if self.cluster.source == Source::Manifests => {
                let text = "manifests show no balancer address, so the NodePort is followed";
                return self.pass(Step::unchecked(Layer::Service, text));
            }
            Some(Pending::Unknown(why)) => {
                (pending, "read its Events".into(), Some(format!("the reason is not known: {why}")))
            }
            None => {
                let (nobody, advice) = balancer.left_to_others(service);
                (format!("{pending}: {nobody} has given it one"), advice, None)
            }
        };
        let fix = match redial {
            Some(fix) => Fix { summary: format!("{advice}; or {}", fix.summary), ..fix },
            None => Fix::words(advice),
        };
        Err(self.service_fault(service, cause, fix).because(evidence).into())
    }

    /// The nodes to which the network sends the client. Empty where podwire has no say in that.
    pub(super) fn announcers(&mut self, service: &Service, address: IpAddr) -> Result<Vec<Name>, Stop> {
        let compiled = self.compiled();
        let balancer = Balancer::new(self.cluster, &compiled);
        let is_balanced = service.balancer_ips.contains(&address);
        let unknown = balancer.unknown_announcers(service).filter(|_| is_balanced);
        self.steps.extend(unknown.map(|why| {
            Step::unchecked(Layer::Service, format_args!("who announces {address} is not known"))
                .because([why])
        }));
        if !is_balanced || unknown.is_some() || !balancer.serves(service) {
            return Ok(Vec::new());
        }
        let mut all: Vec<_> = balancer.announcers(address).collect();
        if all.is_empty() {
            let step = balancer.silence(service, address).map(|trouble| self.troubled(service, trouble));
            return step.map_or(Ok(()), |step| self.pass(step)).map(|()| Vec::new());
        }
        all.sort_by_key(|it| it.rank);
        let ways = [self.on_layer2(address, &all), self.by_bgp(address, &all)];
        let has_way = ways.iter().flatten().any(|way| !matches!(way, Heard::Not(_)));
        let mut entries = Vec::new();
        for way in ways.into_iter().flatten() {
            match way {
                Heard::By(nodes, step) => {
                    entries.extend(nodes.into_iter().cloned());
                    self.steps.push(step);
                }
                Heard::Not(trouble) => {
                    // Which of the two ways the client takes is the network's choice.
                    let certain = !has_way || trouble.fault == Fault::AddressContested;
                    self.steps.push(self.troubled(service, Trouble { certain, ..trouble }));
                }
            }
        }
        if entries.is_empty() {
            entries.extend(all.iter().map(|it| it.node.clone()));
        }
        Ok(entries)
    }

    fn on_layer2<'n>(&self, address: IpAddr, all: &[Announcer<'n>]) -> Option<Heard<'n>> {
        let candidates: Vec<_> = all.iter().filter(|it| it.rank.is_some()).map(|it| it.node).collect();
        let (first, protocol) = (*candidates.first()?, layer2::protocol(address));
        let statuses: Vec<_> =
            candidates.iter().take(MOST_EXAMINED).map(|node| self.status_of(node)).collect();
        let unheard = statuses.iter().find_map(|status| status.as_ref().err());
        let reports =
            statuses.iter().flatten().flat_map(|&status| status.layer2.iter().map(move |it| (status, it)));
        let reports: Vec<_> = reports.filter(|(_, report)| report.address == address).collect();
        Some(match layer2::holders(address, &reports, unheard.is_none()) {
            Err(trouble) => Heard::Not(*trouble),
            Ok(holders) if !holders.is_empty() => {
                let who =
                    some_of(holders.iter().map(|(status, it)| match it.link.as_ref().zip(it.mac.as_ref()) {
                        Some((link, mac)) => format!("{} on {link}, as {mac}", status.node),
                        None => status.node.to_string(),
                    }));
                let holds = |node: &&Name| holders.iter().any(|(status, _)| status.node == **node);
                let step =
                    Step::ok(Layer::Service, format_args!("{protocol} for {address} is answered by {who}"));
                let on_link = |it: &Uplink| it.on_link.iter().any(|range| range.contains(&address));
                let is_apart = holders.iter().all(|(status, report)| {
                    status.uplink.iter().any(|it| report.link.as_deref() == Some(&it.name) && !on_link(it))
                });
                let apart =
                    "the address is not of that link's network, so only a host that routes it there asks";
                Heard::By(
                    candidates.into_iter().filter(holds).collect(),
                    step.because(is_apart.then_some(apart)),
                )
            }
            Ok(_) => {
                let why = unheard.map_or("no agent says that it does", String::as_str);
                let text = format!("{first} should answer {protocol} for {address}; not checked: {why}");
                Heard::By(vec![first], Step::unchecked(Layer::Service, text))
            }
        })
    }

    fn by_bgp<'n>(&self, address: IpAddr, all: &[Announcer<'n>]) -> Option<Heard<'n>> {
        let speakers: Vec<_> = all.iter().filter(|it| !it.offers.is_empty()).collect();
        let prefix = speakers.first()?.offers[0].prefix;
        let (mut nodes, mut peers, mut troubles) = (Vec::new(), Vec::new(), Vec::new());
        let mut doubt = (speakers.len() > MOST_EXAMINED).then(|| "only some nodes are examined".to_owned());
        for (speaker, offer) in
            speakers.iter().take(MOST_EXAMINED).flat_map(|it| it.offers.iter().map(move |offer| (it, offer)))
        {
            let status = self.status_of(speaker.node);
            if status.as_ref().is_ok_and(|status| sessions::is_left_to_another(status, offer)) {
                continue;
            }
            match status.map(|status| sessions::carrier(status, offer)) {
                Ok(Some(Ok(session))) => {
                    nodes.push(speaker.node);
                    peers.push(&session.peer);
                }
                Ok(Some(Err(trouble))) => troubles.push(trouble),
                Ok(None) => doubt = Some(format!("the agent on {} has not sent it yet", speaker.node)),
                Err(why) => doubt = Some(why),
            }
        }
        nodes.dedup();
        peers.sort();
        peers.dedup();
        let trouble = troubles.into_iter().reduce(|mut first, other| {
            let is_new = |line: &String| first.evidence.len() < 3 && !first.evidence.contains(line);
            first.evidence.extend(other.evidence.into_iter().filter(is_new).collect::<Vec<_>>());
            first
        });
        Some(match (nodes.is_empty(), doubt, trouble) {
            (false, _, trouble) => {
                let text = format!("BGP announces {prefix} from {} to {}", some_of(&nodes), some_of(peers));
                let step = match trouble {
                    None => Step::ok(Layer::Service, text),
                    Some(Trouble { cause, evidence, fix, .. }) => {
                        Step::warning(Layer::Service, format_args!("{text}, but {cause}"))
                            .because(evidence)
                            .with_fix(fix)
                    }
                };
                Heard::By(nodes, step)
            }
            (true, None, Some(trouble)) => {
                let cause = format!("no router is told of {address}: {}", trouble.cause);
                Heard::Not(Trouble { cause, ..trouble })
            }
            (true, why, _) => {
                let nodes: Vec<_> = speakers.iter().map(|it| it.node).collect();
                let text = format!(
                    "BGP should announce {prefix} from {}; not checked: {}",
                    some_of(&nodes),
                    why.as_deref().unwrap_or("no session of its family is offered it")
                );
                Heard::By(nodes, Step::unchecked(Layer::Service, text))
            }
        })
    }

    fn troubled(&self, service: &Service, trouble: Trouble) -> Step {
        Step::of(Layer::Service, trouble).at(self.cluster.origin(Kind::Service, &service.name))
    }
}
