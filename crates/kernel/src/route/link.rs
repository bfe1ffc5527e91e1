//! Network devices.

use std::fmt::Display;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};

use libc::{RTM_DELLINK, RTM_GETLINK, RTM_NEWLINK, RTM_SETLINK};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NlasIterator, ParseableParametrized};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::link::{
    AfSpecInet6, AfSpecUnspec, In6AddrGenMode, InfoData, InfoKind, InfoVeth, InfoVxlan, LinkAttribute,
    LinkExtentMask, LinkFlags, LinkHeader, LinkInfo, LinkLayerType, LinkMessage,
};
use podwire_model::Mac;

use super::{Rtnl, emit};
use crate::needs::{self, Needing};
use crate::netns::Netns;
use crate::{Context, Error, Result};

/// The same in every namespace.
pub const LOOPBACK_INDEX: u32 = 1;

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub alias: Option<String>,
    pub mac: Option<Mac>,
    pub mtu: u32,
    pub group: u32,
    /// As the administrator set it, with or without a carrier.
    pub up: bool,
    pub ethernet: bool,
    pub master: Option<u32>,
    /// The index of a veth's other end, in that end's namespace.
    pub peer: Option<u32>,
    pub vxlan: Option<Vxlan>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Vxlan {
    pub vni: u32,
    pub port: u16,
    pub local: Option<IpAddr>,
    pub learning: bool,
    /// Sends no UDP checksum, and over IPv6 accepts packets without one.
    pub zero_checksums: bool,
}

/// A link to create. It starts down, and the kernel chooses what is left out.
#[derive(Debug, Default, Clone, Copy)]
pub struct LinkSpec<'a> {
    pub name: &'a str,
    pub mac: Option<Mac>,
    pub mtu: Option<u32>,
    pub group: Option<u32>,
    /// Where the link is to be, if not in the socket's own namespace.
    pub netns: Option<&'a Netns>,
}

impl<'a> LinkSpec<'a> {
    pub fn named(name: &'a str) -> LinkSpec<'a> {
        LinkSpec { name, ..LinkSpec::default() }
    }

    pub fn inside(self, netns: &'a Netns) -> LinkSpec<'a> {
        LinkSpec { netns: Some(netns), ..self }
    }

    fn message(&self) -> LinkMessage {
        let mut message = about(0, [LinkAttribute::IfName(self.name.to_owned())]);
        message.attributes.extend(self.mac.map(|mac| LinkAttribute::Address(mac.0.to_vec())));
        message.attributes.extend(self.mtu.map(LinkAttribute::Mtu));
        message.attributes.extend(self.group.map(LinkAttribute::Group));
        message.attributes.extend(self.netns.map(|netns| LinkAttribute::NetNsFd(netns.as_fd().as_raw_fd())));
        message
    }
}

impl Rtnl {
    pub fn links(&mut self) -> Result<Vec<Link>> {
        self.list(RTM_GETLINK, &about(0, [without_statistics()]), Link::parse).trying_to("list the links")
    }

    pub fn find_link(&mut self, name: &str) -> Result<Option<Link>> {
        self.get_link(&about(0, [LinkAttribute::IfName(name.to_owned()), without_statistics()]), name)
    }

    pub fn link_at(&mut self, index: u32) -> Result<Option<Link>> {
        self.get_link(&about(index, [without_statistics()]), index)
    }

    /// Like [`Rtnl::find_link`], for a link that must exist.
    pub fn link(&mut self, name: &str) -> Result<Link> {
        self.find_link(name)?.ok_or_else(|| Error::new(format_args!("find link {name}"), nix::Error::ENODEV))
    }

    fn get_link(&mut self, query: &LinkMessage, which: impl Display) -> Result<Option<Link>> {
        let mut link = None;
        let outcome = self.socket.request(
            RTM_GETLINK,
            0,
            |bytes| emit(query, bytes),
            |_, reply| link = Link::parse(reply),
        );
        match outcome.trying_to(format_args!("look up link {which}")) {
            Err(error) if !error.is(libc::ENODEV) => Err(error),
            _ => Ok(link),
        }
    }

    /// Creates both ends or neither.
    pub fn add_veth(&mut self, near: LinkSpec, far: LinkSpec) -> Result<()> {
        // A veth gets a queue for every possible CPU unless told, and uses one.
        let one_queue = [LinkAttribute::NumTxQueues(1), LinkAttribute::NumRxQueues(1)];
        let (mut message, mut peer) = (near.message(), far.message());
        message.attributes.extend(one_queue.clone());
        peer.attributes.extend(one_queue);
        self.add_link(near.name, message, InfoKind::Veth, Some(InfoData::Veth(InfoVeth::Peer(peer))))
            .needing(libc::EOPNOTSUPP, needs::VETH)
    }

    pub fn add_bridge(&mut self, spec: LinkSpec) -> Result<()> {
        self.add_link(spec.name, spec.message(), InfoKind::Bridge, None)
            .needing(libc::EOPNOTSUPP, needs::BRIDGE)
    }

    pub fn add_vxlan(&mut self, spec: LinkSpec, vxlan: &Vxlan) -> Result<()> {
        self.add_link(spec.name, spec.message(), InfoKind::Vxlan, Some(InfoData::Vxlan(vxlan.attributes())))
            .needing(libc::EOPNOTSUPP, needs::VXLAN)
    }

    fn add_link(
        &mut self,
        name: &str,
        mut message: LinkMessage,
        kind: InfoKind,
        data: Option<InfoData>,
    ) -> Result<()> {
        let info = [LinkInfo::Kind(kind)].into_iter().chain(data.map(LinkInfo::Data)).collect();
        message.attributes.push(LinkAttribute::LinkInfo(info));
        self.change(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &message)
            .trying_to(format_args!("create link {name}"))
    }

    /// Takes a veth's other end with it. A link that is gone already is no error.
    pub fn delete_link(&mut self, index: u32) -> Result<()> {
        self.remove(RTM_DELLINK, &about(index, []), libc::ENODEV, format_args!("link {index}"))
    }

    pub fn set_up(&mut self, index: u32) -> Result<()> {
        self.set_state(index, LinkFlags::Up, "raise")
    }

    pub fn set_down(&mut self, index: u32) -> Result<()> {
        self.set_state(index, LinkFlags::empty(), "lower")
    }

    fn set_state(&mut self, index: u32, flags: LinkFlags, verb: &str) -> Result<()> {
        let mut message = about(index, []);
        (message.header.flags, message.header.change_mask) = (flags, LinkFlags::Up);
        self.change(RTM_SETLINK, 0, &message).trying_to(format_args!("{verb} link {index}"))
    }

    pub fn set_mtu(&mut self, index: u32, mtu: u32) -> Result<()> {
        self.set(index, "MTU", LinkAttribute::Mtu(mtu))
    }

    /// The kernel then forgets the link's neighbours, the permanent ones too.
    pub fn set_mac(&mut self, index: u32, mac: Mac) -> Result<()> {
        self.set(index, "MAC address", LinkAttribute::Address(mac.0.to_vec()))
    }

    pub fn set_group(&mut self, index: u32, group: u32) -> Result<()> {
        self.set(index, "group", LinkAttribute::Group(group))
    }

    pub fn set_master(&mut self, index: u32, master: u32) -> Result<()> {
        self.set(index, "master", LinkAttribute::Controller(master))
    }

    /// A link that is up refuses with `EBUSY` before Linux 6.2.
    pub fn rename(&mut self, index: u32, name: &str) -> Result<()> {
        self.set(index, "name", LinkAttribute::IfName(name.to_owned()))
    }

    /// The kernel keeps up to 255 bytes.
    pub fn set_alias(&mut self, index: u32, alias: &str) -> Result<()> {
        self.set(index, "alias", LinkAttribute::IfAlias(alias.to_owned()))
    }

    /// Spares a link that is still down its IPv6 link-local address and the duplicate detection for it.
    pub fn forgo_link_local(&mut self, index: u32) -> Result<()> {
        let mode = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
        match self.set(index, "IPv6 address mode", LinkAttribute::AfSpecUnspec(vec![mode])) {
            // The kernel has no IPv6, or the link's MTU is too small for it.
            Err(error) if error.is(libc::EAFNOSUPPORT) => Ok(()),
            outcome => outcome,
        }
    }

    fn set(&mut self, index: u32, what: &str, value: LinkAttribute) -> Result<()> {
        self.change(RTM_SETLINK, 0, &about(index, [value]))
            .trying_to(format_args!("set the {what} of link {index}"))
    }
}

pub(super) fn about(index: u32, attributes: impl IntoIterator<Item = LinkAttribute>) -> LinkMessage {
    let mut message = LinkMessage::default();
    message.header.index = index;
    message.attributes.extend(attributes);
    message
}

fn without_statistics() -> LinkAttribute {
    LinkAttribute::ExtMask(vec![LinkExtentMask::SkipStats])
}

impl Link {
    /// Decodes only the attributes that it keeps, so that an exotic one hides no link.
    pub(super) fn parse(payload: &[u8]) -> Option<Link> {
        use libc::{
            IFLA_ADDRESS, IFLA_GROUP, IFLA_IFALIAS, IFLA_IFNAME, IFLA_LINK, IFLA_LINKINFO, IFLA_MASTER,
            IFLA_MTU,
        };
        const KEPT: [u16; 8] = [
            IFLA_ADDRESS,
            IFLA_GROUP,
            IFLA_IFALIAS,
            IFLA_IFNAME,
            IFLA_LINK,
            IFLA_LINKINFO,
            IFLA_MASTER,
            IFLA_MTU,
        ];

        // A bridge tells of its ports in messages of the same type, but of its own family.
        let header = LinkHeader::parse(payload)
            .ok()
            .filter(|header| header.interface_family == AddressFamily::Unspec)?;
        let mut link = Link {
            index: header.index,
            up: header.flags.contains(LinkFlags::Up),
            ethernet: header.link_layer_type == LinkLayerType::Ether,
            ..Link::default()
        };
        let attributes =
            NlasIterator::new(payload.get(size_of::<libc::ifinfomsg>()..)?).map_while(|raw| raw.ok());
        for raw in attributes.filter(|raw| KEPT.contains(&raw.kind())) {
            match LinkAttribute::parse_with_param(&raw, header.interface_family) {
                Ok(LinkAttribute::IfName(name)) => link.name = name,
                Ok(LinkAttribute::IfAlias(alias)) => link.alias = Some(alias),
                Ok(LinkAttribute::Address(bytes)) => link.mac = bytes.try_into().ok().map(Mac),
                Ok(LinkAttribute::Mtu(mtu)) => link.mtu = mtu,
                Ok(LinkAttribute::Group(group)) => link.group = group,
                Ok(LinkAttribute::Controller(master)) => link.master = Some(master),
                Ok(LinkAttribute::Link(peer)) => link.peer = Some(peer),
                Ok(LinkAttribute::LinkInfo(info)) => link.vxlan = info.iter().find_map(Vxlan::parse),
                _ => {}
            }
        }
        Some(link)
    }

    /// Whether an announcement is of the link going up or down.
    pub(super) fn state_changed(payload: &[u8]) -> bool {
        LinkHeader::parse(payload).is_ok_and(|header| header.change_mask.contains(LinkFlags::Up))
    }
}

impl Vxlan {
    fn attributes(&self) -> Vec<InfoVxlan> {
        let mut attributes = vec![
            InfoVxlan::Id(self.vni),
            InfoVxlan::Port(self.port),
            InfoVxlan::Learning(self.learning),
            InfoVxlan::UDPCsum(!self.zero_checksums),
            InfoVxlan::UDPZeroCsumTX(self.zero_checksums),
            InfoVxlan::UDPZeroCsumRX(self.zero_checksums),
        ];
        attributes.extend(self.local.map(|local| match local {
            IpAddr::V4(local) => InfoVxlan::Local(local),
            IpAddr::V6(local) => InfoVxlan::Local6(local),
        }));
        attributes
    }

    fn parse(info: &LinkInfo) -> Option<Vxlan> {
        let LinkInfo::Data(InfoData::Vxlan(attributes)) = info else { return None };
        let mut vxlan = Vxlan { zero_checksums: true, ..Vxlan::default() };
        for attribute in attributes {
            match *attribute {
                InfoVxlan::Id(vni) => vxlan.vni = vni,
                InfoVxlan::Port(port) => vxlan.port = port,
                InfoVxlan::Local(local) => vxlan.local = Some(local.into()),
                InfoVxlan::Local6(local) => vxlan.local = Some(local.into()),
                InfoVxlan::Learning(learning) => vxlan.learning = learning,
                InfoVxlan::UDPCsum(true)
                | InfoVxlan::UDPZeroCsumTX(false)
                | InfoVxlan::UDPZeroCsumRX(false) => {
                    vxlan.zero_checksums = false;
                }
                _ => {}
            }
        }
        Some(vxlan)
    }
}
