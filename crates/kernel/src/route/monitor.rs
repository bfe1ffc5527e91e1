//! The kernel's announcements, reduced to what the agent must act on.

use std::io;

use foldhash::{HashMap, HashSet};
use libc::{RTM_DELADDR, RTM_DELLINK, RTM_DELNEIGH, RTM_DELROUTE, RTM_NEWADDR, RTM_NEWLINK, RTM_NEWNEIGH};
use libc::{RTM_DELQDISC, RTM_DELTFILTER, RTM_NEWNETCONF, RTM_NEWQDISC, RTM_NEWROUTE, RTM_NEWTFILTER};
use netlink_packet_core::{NLM_F_REPLACE, NetlinkBuffer, NlasIterator, Parseable};
use netlink_packet_route::neighbour::NeighbourMessage;
use netlink_packet_route::tc::{TcHandle, TcHeader};
use netlink_sys::protocols::NETLINK_ROUTE;
use nix::sys::socket::{setsockopt, sockopt};
use podwire_model::Mac;
use podwire_model::host::{POD_LINK_GROUP, is_tunnel};

use super::qdisc::Bucket;
use super::{Address, Link, Neighbour, Route, Rtnl, neighbour};
use crate::netlink::{DATAGRAM_BYTES, messages};
use crate::{Context, Result};

const GROUPS: [u32; 9] = [
    libc::RTNLGRP_LINK,
    libc::RTNLGRP_NEIGH,
    libc::RTNLGRP_TC,
    libc::RTNLGRP_IPV4_IFADDR,
    libc::RTNLGRP_IPV6_IFADDR,
    libc::RTNLGRP_IPV4_ROUTE,
    libc::RTNLGRP_IPV6_ROUTE,
    libc::RTNLGRP_IPV4_NETCONF,
    libc::RTNLGRP_IPV6_NETCONF,
];
const QUEUE_BYTES: usize = 1024 * 1024;
/// Bounds one `wait` on a host that never falls quiet.
const DATAGRAMS_PER_WAIT: usize = 4096;
/// How the names of the fast path's programs start.
const OWN_PROGRAM: &[u8] = b"podwire_";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notice {
    /// The index that the link had.
    PodLinkGone(u32),
    /// Something that could concern the fabric. A pod that comes or goes in the ordinary way does not.
    Changed,
}

#[derive(Debug)]
pub struct Monitor {
    socket: netlink_sys::Socket,
    rtnl: Rtnl,
    pod_links: HashMap<u32, PodLink>,
    tunnels: HashSet<u32>,
    /// As last announced. The kernel also announces a bucket that someone merely asks for, as each inspection does.
    buckets: HashMap<u32, Bucket>,
}

/// As last announced, since the kernel does not say what an announcement changes.
#[derive(Debug, Default)]
struct PodLink {
    mtu: u32,
    neighbour: Option<Mac>,
}

/// What the announcements since the last `wait` come to.
#[derive(Default)]
struct Findings {
    gone: Vec<u32>,
    changed: bool,
    /// Links that lost something: damage, unless the link was on its way out.
    diminished: HashSet<u32>,
}

impl Monitor {
    pub fn open() -> Result<Monitor> {
        let socket = subscribe(&GROUPS).trying_to("watch links and routes")?;
        let (pod_links, tunnels, buckets) = Default::default();
        let mut monitor = Monitor { socket, rtnl: Rtnl::open()?, pod_links, tunnels, buckets };
        monitor.list_links()?;
        Ok(monitor)
    }

    /// Blocks until there is at least one notice. `Changed` comes at most once, and last.
    pub fn wait(&mut self) -> Result<Vec<Notice>> {
        loop {
            let Findings { gone, mut changed, diminished } = self.receive()?;
            for link in diminished {
                // The kernel answers only once a removal that is under way has ended.
                changed = changed || self.rtnl.link_at(link)?.is_some();
            }
            let gone = gone.into_iter().map(Notice::PodLinkGone);
            let notices: Vec<_> = gone.chain(changed.then_some(Notice::Changed)).collect();
            if !notices.is_empty() {
                return Ok(notices);
            }
        }
    }

    fn receive(&mut self) -> Result<Findings> {
        let mut findings = Findings::default();
        let mut datagram = Vec::with_capacity(DATAGRAM_BYTES);
        let mut overrun = false;
        for count in 0..DATAGRAMS_PER_WAIT {
            datagram.clear();
            match self.socket.recv(&mut datagram, if count == 0 { 0 } else { libc::MSG_DONTWAIT }) {
                Ok(_) => messages(&datagram).for_each(|message| self.read(&message, &mut findings)),
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
                {
                    break;
                }
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => overrun = true,
                Err(error) => return Err(error).trying_to("watch links and routes"),
            }
        }
        if overrun {
            let known = std::mem::take(&mut self.pod_links);
            self.buckets.clear();
            self.list_links()?;
            findings.gone.extend(known.keys().filter(|link| !self.pod_links.contains_key(link)));
            findings.changed = true;
        }
        Ok(findings)
    }

    fn list_links(&mut self) -> Result<()> {
        self.rtnl.links()?.iter().for_each(|link| self.remember(link));
        self.rtnl.neighbours()?.into_iter().for_each(|entry| _ = self.replaces_neighbour(entry));
        Ok(())
    }

    /// All of a pod's entries have one MAC address.
    fn replaces_neighbour(&mut self, entry: Neighbour) -> bool {
        let before = self.pod_links.get_mut(&entry.link).and_then(|link| link.neighbour.replace(entry.mac));
        before.is_some_and(|mac| mac != entry.mac)
    }

    /// A link stays a pod's even if someone takes it out of the group.
    fn remember(&mut self, link: &Link) {
        if link.group == POD_LINK_GROUP {
            self.pod_links.entry(link.index).or_default().mtu = link.mtu;
        } else if is_tunnel(&link.name) {
            self.tunnels.insert(link.index);
        }
    }

    fn read(&mut self, message: &NetlinkBuffer<&[u8]>, findings: &mut Findings) {
        let (kind, payload) = (message.message_type(), message.payload());
        let changed = match kind {
            RTM_NEWLINK => {
                Link::parse(payload).is_some_and(|link| self.link_changed(&link, payload, findings))
            }
            RTM_DELLINK => Link::parse(payload).is_some_and(|link| {
                self.tunnels.remove(&link.index);
                self.buckets.remove(&link.index);
                let of_pod = self.pod_links.remove(&link.index).is_some();
                findings.gone.extend(of_pod.then_some(link.index));
                !of_pod
            }),
            RTM_NEWADDR | RTM_DELADDR => {
                Address::parse(payload).is_some_and(|held| !self.pod_links.contains_key(&held.link))
            }
            RTM_NEWROUTE | RTM_DELROUTE => Route::parse(payload).is_some_and(|route| {
                // The plugin only ever adds.
                let replaced = message.flags() & NLM_F_REPLACE != 0;
                match route.link.filter(|link| self.pod_links.contains_key(link)) {
                    Some(link) => {
                        findings.diminished.extend((kind == RTM_DELROUTE && route.is_ours()).then_some(link));
                        replaced
                    }
                    // Routes to peers may follow the default route.
                    None => {
                        route.is_ours()
                            || route.is_on_link()
                            || replaced
                            || route.destination.prefix_len() == 0
                    }
                }
            }),
            RTM_NEWNEIGH | RTM_DELNEIGH => NeighbourMessage::parse(payload).is_ok_and(|entry| {
                let link = entry.header.ifindex;
                let lost = kind == RTM_DELNEIGH
                    || Neighbour::parse_permanent(payload).is_none_or(|it| self.replaces_neighbour(it));
                let unicast = neighbour::destination(&entry).is_some_and(|address| !address.is_multicast());
                findings
                    .diminished
                    .extend((lost && unicast && self.pod_links.contains_key(&link)).then_some(link));
                unicast && self.tunnels.contains(&link)
            }),
            RTM_NEWQDISC | RTM_DELQDISC | RTM_NEWTFILTER | RTM_DELTFILTER => {
                findings.diminished.extend(self.disturbed_by_tc(kind, payload));
                false
            }
            RTM_NEWNETCONF => concerns_forwarding(payload),
            _ => false,
        };
        findings.changed |= changed;
    }

    /// The link, unless its bucket is as it was, or it only got the fast path or the qdisc for that, as every new pod's does.
    fn disturbed_by_tc(&mut self, kind: u16, payload: &[u8]) -> Option<u32> {
        let header = TcHeader::parse(payload).ok()?;
        let link = header.index as u32;
        let ordinary = match kind {
            RTM_NEWQDISC | RTM_DELQDISC if header.parent == TcHandle::ROOT => {
                let before = self.buckets.remove(&link);
                let now = Bucket::parse(payload).filter(|_| kind == RTM_NEWQDISC);
                self.buckets.extend(now.map(|bucket| (link, bucket)));
                now.is_some() && now == before
            }
            RTM_NEWQDISC => header.parent == TcHandle::CLSACT,
            RTM_NEWTFILTER => payload.windows(OWN_PROGRAM.len()).any(|bytes| bytes == OWN_PROGRAM),
            _ => false,
        };
        (!ordinary).then_some(link)
    }

    fn link_changed(&mut self, link: &Link, payload: &[u8], findings: &mut Findings) -> bool {
        let known_mtu = self.pod_links.get(&link.index).map(|known| known.mtu);
        self.remember(link);
        if known_mtu.is_some_and(|mtu| mtu != link.mtu || !link.up && Link::state_changed(payload)) {
            findings.diminished.insert(link.index);
        }
        link.group != POD_LINK_GROUP || link.mac != Some(Mac::POD_GATEWAY)
    }
}

pub(super) fn subscribe(groups: &[u32]) -> io::Result<netlink_sys::Socket> {
    let mut socket = netlink_sys::Socket::new(NETLINK_ROUTE)?;
    socket.bind_auto()?;
    // A small queue costs only an overrun, from which the reader recovers.
    _ = setsockopt(&socket, sockopt::RcvBufForce, &QUEUE_BYTES);
    groups.iter().try_for_each(|&group| socket.add_membership(group))?;
    Ok(socket)
}

/// Whether a change is to `conf/all`, or stops a link's IPv4 forwarding. Every new link announces its values.
fn concerns_forwarding(payload: &[u8]) -> bool {
    const NETCONFA_IFINDEX: u16 = 1;
    const NETCONFA_FORWARDING: u16 = 2;
    const ALL: i32 = -1;
    let says = |kind, value: i32| {
        NlasIterator::new(payload.get(4..).unwrap_or_default())
            .map_while(|attribute| attribute.ok())
            .any(|attribute| attribute.kind() == kind && attribute.value() == value.to_ne_bytes())
    };
    let ipv4 = payload.first() == Some(&(libc::AF_INET as u8));
    says(NETCONFA_IFINDEX, ALL) || ipv4 && says(NETCONFA_FORWARDING, 0)
}
