//! Hands the announcements to the layer-2 thread and the BGP speaker, once the rules serve them.

use std::collections::BTreeSet;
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
use super::repairs::Repairs;

#[derive(Default)]
pub(super) struct Announcing {
    /// Pools, advertisements and peers are known. Before that, all would be withdrawn.
    pub listed: bool,
    /// The Tables or the links have changed since they were handed over.
    pub behind: bool,
    /// Those that face outside, until the next inspection.
    pub links: Option<Vec<Link>>,
    /// Each starts when it first has work.
    layer2: Option<Announcer>,
    speaker: Option<Speaker>,
    sink: Arc<Mutex<Sink>>,
    /// What an earlier agent answered for has been removed, since this one has no address.
    cleared: bool,
}

struct Proxies {
    rtnl: Rtnl,
    sysctls: Sysctls,
    sink: Arc<Mutex<Sink>>,
    repairs: Repairs,
    /// What the last call left in the kernel.
    held: Option<(Sink, BTreeSet<Post>)>,
}

impl layer2::Kernel for Proxies {
    fn posts(&mut self) -> Result<BTreeSet<Post>, String> {
        proxies::held(&mut self.rtnl).map_err(|error| error.to_string())
    }

    fn hold(&mut self, posts: &BTreeSet<Post>) -> Result<(), String> {
        let sink = self.sink.lock().clone();
        let as_before = self.held.take().is_some_and(|held| held.0 == sink && held.1 == *posts);
        if proxies::hold(&mut self.rtnl, &self.sysctls, &sink, posts).map_err(|it| it.to_string())?
            && as_before
        {
            self.repairs.note("the proxy neighbours, routes and sysctls for balancer addresses");
        }
        self.held = Some((sink, posts.clone()));
        Ok(())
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
        let mut sink = Sink { link: tunnel, sources: Vec::new() };
        if wanted.addresses.is_empty() && announcing.layer2.is_none() {
            if !announcing.cleared {
                proxies::hold(&mut self.rtnl, &self.sysctls, &sink, &BTreeSet::new())?;
            }
            announcing.cleared = true;
            return Ok(());
        }
        if announcing.links.is_none() {
            let held = self.rtnl.addresses()?;
            // Behind NAT a Node has addresses that no link has, and the kernel takes no route from those.
            let is_held = |address: &&_| held.iter().any(|it| it.address.addr() == **address);
            sink.sources.extend(wanted.node_addresses.iter().filter(is_held));
            *announcing.sink.lock() = sink;
            let outward = self.rtnl.links()?.into_iter().filter(|link| faces_outside(link, &fabric.uplink));
            let links = outward.filter_map(|link| {
                let addresses = held.iter().filter(|it| it.link == link.index).map(|it| it.address).collect();
                Some(Link { index: link.index, name: link.name.into(), mac: link.mac?, addresses })
            });
            announcing.links = Some(links.collect());
        }
        wanted.links = announcing.links.clone().unwrap_or_default();
        if announcing.layer2.is_none() {
            let (sysctls, sink, repairs) =
                (self.sysctls.clone(), announcing.sink.clone(), self.repairs.clone());
            announcing.layer2 =
                Some(Announcer::start(Proxies { rtnl: Rtnl::open()?, sysctls, sink, repairs, held: None })?);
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
