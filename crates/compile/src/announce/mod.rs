//! What this node announces. A change to a Service or slice costs work for that Service's addresses; a
//! change to a Node or a resource looks at all addresses again.

mod address;
mod resources;
mod sessions;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use foldhash::HashMap;
use ipnet::IpNet;
use podwire_model::announce::Announcement;
use podwire_model::balancer::{AddressPool, EXCLUDE_LABEL, L2Advertisement, Resource};
use podwire_model::cluster::Node;
use podwire_model::settings::BalancerSettings;
use podwire_model::{Kind, ObjectName, ObjectRef};

use self::address::Context;
pub use self::resources::Resources;
use crate::problems::Origin;
use crate::{Compiler, assign};

#[derive(Debug, Default)]
pub(crate) struct Announcer {
    resources: Resources,
    /// The two lists below follow from the resources as they are.
    prepared: bool,
    pools: Vec<AddressPool>,
    layer2: Vec<L2Advertisement>,
    addresses_of: HashMap<ObjectName, Vec<IpAddr>>,
    services_at: BTreeMap<IpAddr, BTreeSet<ObjectName>>,
    changed: BTreeSet<IpAddr>,
}

impl Compiler {
    pub fn resources(&self) -> &Resources {
        &self.announcer.resources
    }

    /// For diagnosis: what the Tables of any node hold for an address.
    pub fn announcement(&self, node: &str, address: IpAddr) -> Option<Announcement> {
        let Announcer { resources, pools, layer2, services_at, .. } = &self.announcer;
        let (cluster, settings) = (&self.cluster, &self.settings.load_balancer);
        let node = cluster.nodes.get(node)?;
        let peers = sessions::peers_of(node, resources);
        let context = Context { cluster, node, settings, resources, pools, layer2, peers: &peers };
        Some(context.announcement(address, services_at.get(&address)?))
    }

    pub(crate) fn set_resource(&mut self, reference: ObjectRef, resource: Option<Resource>) {
        // Manifests may hold MetalLB's resources from anywhere, and a cluster's are read in one namespace.
        let (namespace, trusted) =
            (&reference.name.namespace, &self.settings.load_balancer.metallb_namespace);
        if namespace.is_empty() || namespace == trusted || reference.kind == Kind::Secret {
            self.announcer.prepared &= !self.announcer.resources.set(reference, resource);
        }
    }

    /// To be called for each Service that changed, or whose slices did.
    pub(crate) fn note_balancer(&mut self, name: &ObjectName) {
        let (announcer, settings) = (&mut self.announcer, &self.settings.load_balancer);
        if !settings.active() {
            return;
        }
        for address in announcer.addresses_of.remove(name).unwrap_or_default() {
            let mut sharers = announcer.services_at.remove(&address).unwrap_or_default();
            sharers.remove(name);
            assign(&mut announcer.services_at, address, Some(sharers).filter(|it| !it.is_empty()));
            announcer.changed.insert(address);
        }
        let Some(service) = self.cluster.services.get(name) else { return };
        if service.balancer.as_ref().is_some_and(|request| settings.serves(request.class.as_ref())) {
            announcer.addresses_of.insert(name.clone(), service.balancer_ips.clone());
            for &address in &service.balancer_ips {
                announcer.services_at.entry(address).or_default().insert(name.clone());
                announcer.changed.insert(address);
            }
        }
    }

    /// Whether the result differs.
    pub(crate) fn compile_announcements(&mut self, network_changed: bool) -> bool {
        if !self.settings.speaks_bgp() {
            return false;
        }
        let everything = network_changed || !self.announcer.prepared;
        if !self.announcer.prepared {
            self.prepare_resources();
        }
        let mut differs = everything && self.compile_attracted();
        let Announcer { resources, pools, layer2, services_at, changed, .. } = &mut self.announcer;
        if everything {
            changed.extend(services_at.keys());
        } else if changed.is_empty() {
            return false;
        }
        let node = self.cluster.nodes.get(&self.around.node);
        let peers = node.map(|node| sessions::peers_of(node, resources)).unwrap_or_default();
        let (cluster, settings) = (&self.cluster, &self.settings.load_balancer);
        let context =
            node.map(|node| Context { cluster, node, settings, resources, pools, layer2, peers: &peers });
        let table = &mut self.tables.announcements;
        for address in std::mem::take(changed) {
            let known = context.as_ref().zip(services_at.get(&address));
            let now = known.map(|(context, services)| context.announcement(address, services));
            differs |= assign(&mut table.addresses, address, now.clone()) != now;
        }
        if differs || everything {
            let now =
                sessions::sessions(&peers, resources, (&self.settings, &self.tables.network, node), table);
            differs |= std::mem::replace(&mut table.sessions, now) != table.sessions;
        }
        differs
    }

    fn prepare_resources(&mut self) {
        let (announcer, settings) = (&mut self.announcer, &self.settings.load_balancer);
        announcer.prepared = true;
        announcer.pools = if settings.active() { announcer.resources.pools(settings).0 } else { Vec::new() };
        announcer.layer2 = announcer.resources.layer2_advertisements(settings);
        let problems = announcer.resources.problems(&self.settings);
        self.problems.set(&mut self.tables.problems, Origin::Balancing, problems);
    }

    /// Whether the result differs.
    fn compile_attracted(&mut self) -> bool {
        let pools =
            self.announcer.pools.iter().flat_map(|pool| &pool.ranges).flat_map(|range| range.networks());
        let services = self.tables.network.service_ranges.iter().filter(|_| self.settings.bgp.service_ranges);
        let table = &mut self.tables.announcements;
        table.pool_ranges = IpNet::aggregate(&pools.collect());
        let attracted = IpNet::aggregate(&services.chain(&table.pool_ranges).copied().collect());
        std::mem::replace(&mut table.attracted, attracted) != table.attracted
    }
}

fn is_excluded(node: &Node, settings: &BalancerSettings) -> bool {
    !settings.ignore_exclude_label && node.labels.get(EXCLUDE_LABEL).is_some()
}
