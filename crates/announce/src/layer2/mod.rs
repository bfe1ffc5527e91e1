//! Sees to it that one node's kernel answers ARP and neighbour discovery for each balancer address.

mod contest;
mod frames;
#[doc(hidden)]
pub mod fuzz;
mod keeper;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::Mutex;
use podwire_model::announce::{Candidacy, Layer2Report};
use podwire_model::{Family, Mac, Name};

use self::contest::Say;
use self::keeper::Keeper;
use self::wire::Wire;

/// An address, and the index of a link.
pub type Post = (IpAddr, u32);

/// The part that answers. Errors are sentences for the operator.
pub trait Kernel: Send + 'static {
    /// What it answers for now.
    fn posts(&mut self) -> Result<BTreeSet<Post>, String>;
    /// Makes it answer for these alone.
    fn hold(&mut self, posts: &BTreeSet<Post>) -> Result<(), String>;
}

/// An Ethernet link that is up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    pub index: u32,
    pub name: Name,
    pub mac: Mac,
    pub addresses: Vec<IpNet>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Wanted {
    pub addresses: BTreeMap<IpAddr, Candidacy>,
    pub links: Vec<Link>,
    /// Serves for an address that is in no link's subnet.
    pub uplink: u32,
    /// Sources for a link that has no address of its own.
    pub node_addresses: Vec<IpAddr>,
}

#[derive(Debug, Default, Clone)]
pub struct Report {
    pub addresses: Vec<Layer2Report>,
    pub faults: Vec<String>,
}

struct Shared {
    wanted: Mutex<Option<Wanted>>,
    wake: EventFd,
    report: Mutex<Report>,
}

/// Has a thread of its own, so that no large change elsewhere delays a takeover.
pub struct Announcer(Arc<Shared>);

impl Announcer {
    /// Changes nothing until [`Announcer::set`] is called. What the kernel holds outlasts the process.
    pub fn start(kernel: impl Kernel) -> io::Result<Announcer> {
        let wake = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let shared = Arc::new(Shared { wanted: Mutex::default(), wake, report: Mutex::default() });
        let keeper = Keeper::new(kernel, shared.clone());
        std::thread::Builder::new().name("layer2".into()).spawn(move || keeper.run())?;
        Ok(Announcer(shared))
    }

    pub fn set(&self, wanted: Wanted) {
        *self.0.wanted.lock() = Some(wanted);
        let _ = self.0.wake.write(1);
    }

    pub fn with_report<T>(&self, read: impl FnOnce(&Report) -> T) -> T {
        read(&self.0.report.lock())
    }

    pub fn report(&self) -> Report {
        self.with_report(Report::clone)
    }
}

/// Tells the hosts on a link, once, that `address` is now at the link's MAC address.
pub fn announce_once(address: IpAddr, link: u32, mac: Mac) -> io::Result<()> {
    let wire = Wire::open(Family::of(address))?;
    frames::write(Say::Announce, address, (mac, address)).iter().for_each(|frame| wire.send(link, frame));
    Ok(())
}

impl Link {
    fn has_in_subnet(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|subnet| subnet.contains(&address))
    }
}

impl Wanted {
    fn links_for(&self, address: IpAddr, Candidacy { interfaces, .. }: &Candidacy) -> Vec<&Link> {
        let those =
            |test: &dyn Fn(&Link) -> bool| Vec::from_iter(self.links.iter().filter(|link| test(link)));
        if !interfaces.is_empty() {
            return those(&|link| interfaces.contains(&link.name));
        }
        let in_subnet = those(&|link| link.has_in_subnet(address));
        if in_subnet.is_empty() { those(&|link| link.index == self.uplink) } else { in_subnet }
    }

    /// The address from which to speak of `address`.
    fn source(&self, link: &Link, address: IpAddr) -> Option<IpAddr> {
        let fitness = |own: &&IpNet| match own.addr() {
            IpAddr::V6(own) if own.is_unicast_link_local() => 0,
            _ if own.contains(&address) => 1,
            _ => 2,
        };
        let of_family = |own: IpAddr| own.is_ipv4() == address.is_ipv4();
        let own = link.addresses.iter().filter(|own| of_family(own.addr())).min_by_key(fitness);
        own.map(IpNet::addr).or_else(|| self.node_addresses.iter().copied().find(|&own| of_family(own)))
    }
}
