//! ADD: reserve, wire, and have the agent admit the pod. A failure leaves nothing behind.

use std::net::IpAddr;
use std::path::Path;

use podwire_kernel::fastpath::{self, Hook};
use podwire_kernel::route::{Route, Rtnl};
use podwire_model::control::PodNetwork;
use podwire_model::host::Attachment;
use podwire_model::{Mac, addr};

use super::agent::Agent;
use super::ledger::{self, Ledger};
use super::{label, options, wiring};
use crate::protocol::{Code, Config, Report, Result, Sandbox, Target, warn};
use crate::records::Lease;

pub fn add(config: &Config, target: &Target) -> Result<Report> {
    let lease = options::application(config, target)?;
    let report = config.previous_result()?.unwrap_or_default();
    let state_dir = options::state_dir(config)?;
    let mut agent = Agent::new(&options::run_dir(config)?, options::agent_timeout(config)?);
    let (mut host, mut pod) = (Rtnl::open()?, target.open()?);
    let link = label::link_name(&target.container_id, &target.interface);
    // From here on, whatever bears the link's name is this call's to undo.
    if pod.rtnl.find_link(&target.interface)?.is_some() || host.find_link(&link)?.is_some() {
        let Target { container_id, interface, .. } = target;
        return Code::AlreadyAttached
            .fail(format_args!("container {container_id} already has an interface {interface}"));
    }

    let network = agent.pod_network()?;
    let gateways: Vec<_> = network.ranges.iter().map(|&range| addr::gateway(range)).collect();
    let mut attach = || {
        let mut ledger = Ledger::open(&mut host, &state_dir)?;
        let lease = reserve(&mut ledger, &mut host, &link, lease.clone(), &network)?;
        let attachment = wire(&mut host, &mut pod, &link, lease, &network, &gateways)?;
        drop(ledger);
        wiring::settle(&mut host, &mut pod, &attachment)?;
        agent.admit(attachment.clone())?;
        Ok(attachment)
    };
    match attach() {
        Ok(attachment) => Ok(describe(report, target, &attachment, &gateways)),
        Err(error) => {
            undo(&mut host, &link, &state_dir).unwrap_or_else(warn);
            Err(error)
        }
    }
}

fn reserve(
    ledger: &mut Ledger,
    host: &mut Rtnl,
    link: &str,
    mut lease: Lease,
    network: &PodNetwork,
) -> Result<Lease> {
    let requested = lease.addresses;
    lease.addresses = ledger.records.choose(&network.ranges, &requested).or_else(|_| {
        ledger.reconcile(host)?;
        ledger.records.choose(&network.ranges, &requested)
    })?;
    ledger.records.insert(link.to_owned(), lease.clone());
    ledger.save()?;
    Ok(lease)
}

fn wire(
    host: &mut Rtnl,
    pod: &mut Sandbox,
    link: &str,
    lease: Lease,
    network: &PodNetwork,
    gateways: &[IpAddr],
) -> Result<Attachment> {
    let link = wiring::create(host, pod, link, &lease, network.mtu)?;
    if network.fast_path {
        // A pod works without it, and the agent reports what keeps the fast path off a link.
        let _ = fastpath::prepare(Hook::Pod(link.index));
    }
    let attachment = ledger::attachment(lease, &link);
    wiring::connect(host, pod, &attachment, gateways)?;
    Ok(attachment)
}

/// Goes over all records, in case the ADD failed because they were out of date.
fn undo(host: &mut Rtnl, link: &str, state_dir: &Path) -> Result<()> {
    if let Some(link) = host.find_link(link)? {
        host.delete_link(link.index)?;
    }
    ledger::recover(host, state_dir).map(drop)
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
