//! ADD: reserve, wire, and have the agent admit the pod. A failure leaves nothing behind.

use std::net::IpAddr;
use std::path::PathBuf;

use podwire_kernel::fastpath::{self, Hook};
use podwire_kernel::route::{Route, Rtnl};
use podwire_kernel::shaping;
use podwire_model::control::PodNetwork;
use podwire_model::host::Attachment;
use podwire_model::{Mac, addr};

use super::agent::Agent;
use super::ledger::{self, Ledger};
use super::{capabilities, label, options, wiring};
use crate::protocol::{Code, Config, Error, Report, Result, Sandbox, Target, warn};
use crate::records::{Lease, Wishes, offered};

pub fn add(config: &Config, target: &Target) -> Result<Report> {
    let (application, wishes) = (options::application(config, target)?, capabilities::wishes(config)?);
    let report = config.previous_result()?.unwrap_or_default();
    let state_dir = options::state_dir(config)?;
    let agent = Agent::new(&options::run_dir(config)?, options::agent_timeout(config)?);
    let (mut host, mut pod) = (Rtnl::open()?, target.open()?);
    let link = label::link_name(&target.container_id, &target.interface);
    // From here on, whatever bears the link's name is this call's to undo.
    if pod.rtnl.find_link(&target.interface)?.is_some() || host.find_link(&link)?.is_some() {
        let Target { container_id, interface, .. } = target;
        return Code::AlreadyAttached
            .fail(format_args!("container {container_id} already has an interface {interface}"));
    }
    let (attachment, network) = Addition { application, wishes, state_dir, link, agent, host, pod }.run()?;
    Ok(describe(report, target, &attachment, &gateways(&network, &attachment.addresses)))
}

struct Addition {
    application: Lease,
    wishes: Wishes,
    state_dir: PathBuf,
    link: String,
    agent: Agent,
    host: Rtnl,
    pod: Sandbox,
}

/// How an attempt failed.
enum Setback {
    /// Nothing was made.
    NoAddress(Error),
    /// The agent did not admit the pod with these addresses.
    Refused(Error, Vec<IpAddr>),
    Other(Error),
}

impl<E: Into<Error>> From<E> for Setback {
    fn from(error: E) -> Setback {
        Setback::Other(error.into())
    }
}

impl Addition {
    /// Starts over while there is time, if the node's ranges have changed or may yet.
    fn run(mut self) -> Result<(Attachment, PodNetwork)> {
        let mut pauses = self.agent.pauses();
        let mut network = self.network()?;
        loop {
            network = match self.attempt(&network) {
                Ok(attachment) => return Ok((attachment, network)),
                Err(Setback::NoAddress(error)) => {
                    if !(network.may_grow && self.application.addresses.is_empty() && pauses.pause()) {
                        return Err(error);
                    }
                    self.network()?
                }
                Err(Setback::Refused(error, addresses)) => {
                    if self.undo().map_err(warn).is_err() {
                        return Err(error);
                    }
                    let withdrawn = |now: &PodNetwork| {
                        addresses.iter().any(|it| {
                            now.reserved.contains(it) || !offered(now).any(|range| range.contains(it))
                        })
                    };
                    self.network().ok().filter(|now| withdrawn(now) && pauses.pause()).ok_or(error)?
                }
                Err(Setback::Other(error)) => {
                    self.undo().unwrap_or_else(warn);
                    return Err(error);
                }
            };
        }
    }

    fn network(&mut self) -> Result<PodNetwork> {
        self.agent.pod_network(self.application.pod.as_ref().map(|pod| &pod.namespace))
    }

    fn attempt(&mut self, network: &PodNetwork) -> std::result::Result<Attachment, Setback> {
        let mut ledger = Ledger::open(&mut self.host, &self.state_dir)?;
        let requested = &self.application.addresses;
        let addresses = match ledger.records.choose(network, requested) {
            Ok(addresses) => addresses,
            Err(_) => {
                ledger.reconcile(&mut self.host)?;
                // For `doctor`, which tells a full range from the records.
                let chosen = ledger.records.choose(network, requested).inspect_err(|_| _ = ledger.save());
                chosen.map_err(Setback::NoAddress)?
            }
        };
        let lease = Lease { addresses, ..self.application.clone() };
        ledger.records.insert(self.link.clone(), lease.clone());
        ledger.store.set_wishes(&self.link, &self.wishes)?;
        ledger.save()?;
        let attachment = self.wire(lease, network)?;
        drop(ledger);
        wiring::settle(&mut self.host, &mut self.pod, &attachment)?;
        match self.agent.admit(attachment.clone()) {
            Ok(()) => Ok(attachment),
            Err(error) if error.code == Code::Internal => Err(Setback::Refused(error, attachment.addresses)),
            Err(error) => Err(Setback::Other(error)),
        }
    }

    fn wire(&mut self, lease: Lease, network: &PodNetwork) -> Result<Attachment> {
        let Addition { host, pod, wishes, .. } = self;
        let link = wiring::create(host, pod, &self.link, &lease, network.mtu)?;
        if !wishes.bandwidth.is_unlimited() {
            shaping::apply(host, &link, &shaping::own_ifb(&link.name), wishes.bandwidth)?;
        } else if network.fast_path {
            // A pod works without it, and the agent reports what keeps the fast path off a link.
            let _ = fastpath::prepare(Hook::Pod(link.index));
        }
        let attachment = ledger::attachment(lease, wishes.clone(), &link);
        wiring::connect(host, pod, &attachment, &gateways(network, &attachment.addresses))?;
        Ok(attachment)
    }

    /// Goes over all records, in case the ADD failed because they were out of date.
    fn undo(&mut self) -> Result<()> {
        if let Some(link) = self.host.find_link(&self.link)? {
            self.host.delete_link(link.index)?;
        }
        ledger::recover(&mut self.host, &self.state_dir).map(drop)
    }
}

/// One for each address: that of the range which it was taken from.
fn gateways(network: &PodNetwork, addresses: &[IpAddr]) -> Vec<IpAddr> {
    let range_of = |address| offered(network).find(|range| range.contains(address));
    addresses.iter().filter_map(range_of).map(addr::gateway).collect()
}

fn describe(mut report: Report, target: &Target, attachment: &Attachment, gateways: &[IpAddr]) -> Report {
    report.add_interface(&attachment.link, Mac::POD_GATEWAY, attachment.mtu, "");
    let mac = Mac::of_pod(attachment.addresses[0]);
    let interface = report.add_interface(&target.interface, mac, attachment.mtu, &target.netns_path);
    for (&address, &gateway) in attachment.addresses.iter().zip(gateways) {
        report.add_ip(interface, address.into(), Some(gateway));
        report.add_route(Route::default_via(gateway, 0).destination, gateway);
    }
    report
}
