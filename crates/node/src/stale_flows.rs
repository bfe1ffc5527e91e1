//! Cuts UDP flows loose from backends that are gone.
//!
//! UDP has no close, and each packet renews its conntrack entry, so such a flow would be lost for good.
//! Walking conntrack is slow, so it has a thread of its own.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use ipnet::IpNet;
use podwire_kernel::conntrack::{Conntrack, Flow};
use podwire_kernel::route::Rtnl;
use podwire_kernel::rules::Layout;
use podwire_model::tables::{Backends, ClusterIpOwner, Edit, Frontend, FrontendKey, Tables};
use podwire_model::{Family, Protocol};
use prometheus_client::metrics::counter::Counter;

const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Sweep {
    /// Who may still serve each frontend; nobody, for one that is gone.
    frontends: HashMap<FrontendKey, Option<Backends>>,
    node_port_ranges: Vec<IpNet>,
    /// After a full sync: an address in these that is not listed was deleted unseen.
    service_ranges: Vec<IpNet>,
    other_proxies: HashSet<IpAddr>,
    host_ports: HashMap<FrontendKey, SocketAddr>,
}

pub(crate) struct Sweeper(mpsc::Sender<Sweep>);

impl Sweeper {
    pub fn start(deleted: Counter) -> Result<Sweeper> {
        let (mut conntrack, mut rtnl) = (Conntrack::open()?, Rtnl::open()?);
        let (sender, sweeps) = mpsc::channel::<Sweep>();
        std::thread::Builder::new().name("sweeper".into()).spawn(move || {
            let mut due: Option<Sweep> = None;
            loop {
                let next = match sweeps.recv_timeout(if due.is_some() { RETRY } else { Duration::MAX }) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    next => next.ok(),
                };
                let waiting = due.take().into_iter().chain(next).chain(sweeps.try_iter());
                let sweep = waiting.fold(Sweep::default(), Sweep::then);
                let began = Instant::now();
                match sweep.run(&mut conntrack, &mut rtnl) {
                    Ok(count) => drop(deleted.inc_by(count as u64)),
                    Err(error) => {
                        tracing::warn!("{error}");
                        due = Some(sweep);
                    }
                }
                // Under steady churn, a large table would otherwise take a whole core.
                std::thread::sleep(began.elapsed().min(RETRY));
            }
        })?;
        Ok(Sweeper(sender))
    }

    /// To be called once the edits are in the kernel.
    pub fn after_edits(&self, edits: &[Edit<FrontendKey, Arc<Frontend>>], layout: &Layout) {
        let serving =
            |frontend: &Option<Arc<Frontend>>| frontend.as_ref().map(|frontend| frontend.serving.clone());
        let changed = edits.iter().filter(|edit| {
            edit.key.protocol == Protocol::Udp && serving(&edit.before) != serving(&edit.after)
        });
        let frontends: HashMap<_, _> = changed.map(|edit| (edit.key, serving(&edit.after))).collect();
        if !frontends.is_empty() {
            let _ = self.0.send(Sweep {
                frontends,
                node_port_ranges: layout.node_port_ranges.clone(),
                ..Sweep::default()
            });
        }
    }

    /// Flows to a pod that is gone go with its address. This finds those that began before a pod did.
    pub fn after_host_ports(&self, layout: &Layout) {
        let host_ports = udp_host_ports(layout);
        if !host_ports.is_empty() {
            let node_port_ranges = layout.node_port_ranges.clone();
            let _ = self.0.send(Sweep { host_ports, node_port_ranges, ..Sweep::default() });
        }
    }

    /// `removed` are the frontends that went since the last sweep; some may be back.
    pub fn after_sync(&self, tables: &Tables, removed: &[FrontendKey], layout: &Layout) {
        let present = tables.frontends.iter().map(|(&key, frontend)| (key, Some(frontend.serving.clone())));
        let frontends = removed.iter().map(|&key| (key, None)).chain(present);
        let others = tables.cluster_ips.iter().filter(|&(_, &owner)| owner == ClusterIpOwner::OtherProxy);
        let _ = self.0.send(Sweep {
            frontends: frontends.filter(|(key, _)| key.protocol == Protocol::Udp).collect(),
            node_port_ranges: layout.node_port_ranges.clone(),
            service_ranges: layout.service_ranges.clone(),
            other_proxies: others.map(|(&address, _)| address).collect(),
            host_ports: udp_host_ports(layout),
        });
    }
}

fn udp_host_ports(layout: &Layout) -> HashMap<FrontendKey, SocketAddr> {
    let targets = layout.host_ports.targets.iter().map(|(&key, &target)| (key, target));
    targets.filter(|(key, _)| key.protocol == Protocol::Udp).collect()
}

impl Sweep {
    fn then(mut self, later: Sweep) -> Sweep {
        self.frontends.extend(later.frontends);
        self.node_port_ranges = later.node_port_ranges;
        self.service_ranges.extend(later.service_ranges);
        self.other_proxies.extend(later.other_proxies);
        self.host_ports.extend(later.host_ports);
        self
    }

    fn run(&self, conntrack: &mut Conntrack, rtnl: &mut Rtnl) -> podwire_kernel::Result<usize> {
        let local: HashSet<IpAddr> = rtnl.addresses()?.iter().map(|entry| entry.address.addr()).collect();
        let mut own = local.clone();
        own.retain(|address| self.node_port_ranges.iter().any(|range| range.contains(address)));
        let in_use = |family| {
            self.frontends.keys().chain(self.host_ports.keys()).any(|key| key.family() == family)
                || self.service_ranges.iter().any(|&range| Family::of_range(range) == family)
        };
        let families = Family::BOTH.into_iter().filter(|&family| in_use(family));
        let is_stale = |flow: &Flow| self.is_stale(flow, &own) || self.misses_host_port(flow, &local);
        families.map(|family| conntrack.delete(family, Some(Protocol::Udp), is_stale)).sum()
    }

    fn misses_host_port(&self, flow: &Flow, local: &HashSet<IpAddr>) -> bool {
        let (address, port) = (flow.dialled.ip(), flow.dialled.port());
        let target = |address| self.host_ports.get(&FrontendKey { address, protocol: Protocol::Udp, port });
        let target = target(address).or_else(|| target(Family::of(address).unspecified()));
        local.contains(&address) && target.is_some_and(|&target| target != flow.server)
    }

    fn is_stale(&self, flow: &Flow, own: &HashSet<IpAddr>) -> bool {
        let address = flow.dialled.ip();
        let serving = |address| {
            self.frontends.get(&FrontendKey { address, protocol: Protocol::Udp, port: flow.dialled.port() })
        };
        let by_node_port = || own.contains(&address).then(|| serving(Family::of(address).unspecified()))?;
        let translated = flow.server != flow.dialled;
        match serving(address).or_else(by_node_port) {
            // This also finds a flow that began before the rule did, and was never translated.
            Some(Some(backends)) => backends.binary_search(&flow.server).is_err(),
            Some(None) => translated,
            None => {
                translated
                    && !self.other_proxies.contains(&address)
                    && self.service_ranges.iter().any(|range| range.contains(&address))
            }
        }
    }
}
