//! Hands the announcements to the layer-2 thread and the BGP speaker, once the rules serve them.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use podwire_announce::bgp::Speaker;
use podwire_announce::layer2::{self, Announcer, Link, Post, Wanted};
use podwire_kernel::proxies::{self, Sink};
use podwire_kernel::route::Rtnl;
use podwire_kernel::sysctl::Sysctls;
use podwire_model::announce::{Layer2Report, SessionReport};
use podwire_model::host::{POD_LINK_GROUP, Uplink};

use super::Reconciler;
use super::faults::Part;
use super::repairs::{LastWrite, Repairs};

#[derive(Default)]
pub(super) struct Announcing {
    /// Pools, advertisements and peers are known. Before that, all would be withdrawn.
    pub listed: bool,
    /// The Tables or the links have changed since they were handed over.
    pub behind: bool,
    /// Until the next inspection.
    pub host: Option<HostView>,
    /// Each starts when it first has work.
    layer2: Option<Announcer>,
    speaker: Option<Speaker>,
    sink: Arc<Mutex<Sink>>,
    /// What an earlier agent answered for has been removed, since this one has no address.
    cleared: bool,
}

pub(super) struct HostView {
    addresses: Vec<IpAddr>,
    outward_links: Vec<Link>,
}

impl HostView {
    fn read(rtnl: &mut Rtnl, uplink: &Uplink) -> podwire_kernel::Result<HostView> {
        let held = rtnl.addresses()?;
        let outward = rtnl.links()?.into_iter().filter(|link| faces_outside(link, uplink));
        let outward_links = Vec::from_iter(outward.filter_map(|link| {
            let addresses = held.iter().filter(|it| it.link == link.index).map(|it| it.address).collect();
            Some(Link { index: link.index, name: link.name.into(), mac: link.mac?, addresses })
        }));
        Ok(HostView { addresses: held.iter().map(|it| it.address.addr()).collect(), outward_links })
    }
}

struct Proxies {
    rtnl: Rtnl,
    sysctls: Sysctls,
    sink: Arc<Mutex<Sink>>,
    repairs: Repairs,
    written: LastWrite<(Sink, BTreeSet<Post>)>,
}

impl layer2::Kernel for Proxies {
    fn posts(&mut self) -> Result<BTreeSet<Post>, String> {
        proxies::held(&mut self.rtnl).map_err(|error| error.to_string())
    }

    fn hold(&mut self, posts: &BTreeSet<Post>) -> Result<(), String> {
        let sink = self.sink.lock().clone();
        let outcome = proxies::hold(&mut self.rtnl, &self.sysctls, &sink, posts);
        if self.written.is_repair(&(sink, posts.clone()), &outcome) {
            self.repairs.note("the proxy neighbours, routes and sysctls for balancer addresses");
        }
        outcome.errors.first().map_or(Ok(()), |error| Err(error.to_string()))
    }
}

impl Reconciler {
    pub(super) fn announce(&mut self) {
        let Announcing { listed, behind, .. } = self.announcing;
        if !(listed && behind && self.settled && self.rules_known) {
            return;
        }
        let outcomes = [self.announce_by_bgp(), self.announce_on_layer2()];
        self.announcing.behind = false;
        self.faults.set(Part::Announcements, outcomes.into_iter().filter_map(Result::err));
    }

    fn announce_by_bgp(&mut self) -> anyhow::Result<()> {
        let sessions = &self.compiler.tables().announcements.sessions;
        if self.announcing.speaker.is_none() && !sessions.is_empty() {
            self.announcing.speaker = Some(Speaker::start()?);
        }
        self.announcing.speaker.iter().for_each(|speaker| speaker.set(sessions));
        Ok(())
    }

    fn announce_on_layer2(&mut self) -> anyhow::Result<()> {
        let (tables, announcing) = (self.compiler.tables(), &mut self.announcing);
        let all = tables.announcements.addresses.iter();
        let addresses = all.filter_map(|(&address, it)| Some((address, it.layer2.clone().ok()?))).collect();
        let node_addresses = tables.network.local.iter().flat_map(|local| local.addresses.clone()).collect();
        let (Some(fabric), Some(tunnel)) = (&self.fabric, self.tunnel) else { return Ok(()) };
        let mut wanted = Wanted { addresses, node_addresses, uplink: fabric.uplink.index, links: Vec::new() };
        if wanted.addresses.is_empty() && announcing.layer2.is_none() {
            if !announcing.cleared {
                let sink = Sink { link: tunnel, sources: Vec::new() };
                let outcome = proxies::hold(&mut self.rtnl, &self.sysctls, &sink, &BTreeSet::new());
                outcome.errors.into_iter().next().map_or(Ok(()), Err)?;
            }
            announcing.cleared = true;
            return Ok(());
        }
        let host = match &mut announcing.host {
            Some(known) => known,
            unknown => unknown.insert(HostView::read(&mut self.rtnl, &fabric.uplink)?),
        };
        // Behind NAT a Node has addresses that no link has, and the kernel takes no route from those.
        let sources =
            wanted.node_addresses.iter().copied().filter(|it| host.addresses.contains(it)).collect();
        *announcing.sink.lock() = Sink { link: tunnel, sources };
        wanted.links = host.outward_links.clone();
        if announcing.layer2.is_none() {
            announcing.layer2 = Some(Announcer::start(Proxies {
                rtnl: Rtnl::open()?,
                sysctls: self.sysctls.clone(),
                sink: announcing.sink.clone(),
                repairs: self.repairs.clone(),
                written: LastWrite::NONE,
            })?);
        }
        if let Some(layer2) = &announcing.layer2 {
            layer2.set(wanted);
        }
        Ok(())
    }

    pub(super) fn layer2_reports(&self) -> Vec<Layer2Report> {
        self.announcing.layer2.as_ref().map(|layer2| layer2.report().addresses).unwrap_or_default()
    }

    pub(super) fn session_reports(&self) -> Vec<SessionReport> {
        self.announcing.speaker.as_ref().map(Speaker::reports).unwrap_or_default()
    }

    pub(super) fn count_announcements(&mut self) {
        let metrics = &self.around.metrics;
        if let Some(layer2) = &self.announcing.layer2 {
            layer2.with_report(|report| {
                self.faults.set(Part::Layer2, &report.faults);
                metrics
                    .layer2_addresses
                    .set(report.addresses.iter().filter(|it| it.answering).count() as i64);
            });
        }
        let (established, all) = self.announcing.speaker.as_ref().map(Speaker::tally).unwrap_or_default();
        metrics.bgp_sessions.set(all as i64);
        metrics.bgp_sessions_established.set(established as i64);
    }
}

fn faces_outside(link: &podwire_kernel::route::Link, uplink: &Uplink) -> bool {
    let plain = link.master.is_none() && link.vxlan.is_none() && link.group != POD_LINK_GROUP;
    link.up && link.ethernet && (plain || link.index == uplink.index)
}
