//! Bridges and their ports.

mod addressing;

use std::ops::RangeInclusive;

use libc::{RTM_DELLINK, RTM_GETLINK, RTM_NEWLINK, RTM_SETLINK};
use netlink_packet_core::{NlasIterator, ParseableParametrized};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::link::{
    AfSpecBridge, BridgeVlanInfo, BridgeVlanInfoFlags, InfoBridge, InfoBridgePort, InfoData, InfoKind,
    InfoPortData, InfoPortKind, LinkAttribute, LinkFlags, LinkHeader, LinkInfo, LinkMessage,
};

pub use self::addressing::{Detection, StaticRoute};
use super::link::about;
use super::{Rtnl, emit};
use crate::{Context, Result};

/// Every new port of a bridge is in it, untagged.
pub const DEFAULT_VLAN: u16 = 1;

/// What only bridging needs to know of a link.
#[derive(Debug, Default, Clone, Copy)]
pub struct Nature {
    pub bridge: bool,
    pub veth: bool,
    /// As the administrator set it.
    pub promiscuous: bool,
    /// It has a carrier, and the kernel has noticed.
    pub running: bool,
}

impl Rtnl {
    pub fn nature(&mut self, index: u32) -> Result<Nature> {
        let mut nature = None;
        let ask = |bytes: &mut Vec<u8>| emit(&about(index, []), bytes);
        let outcome = self.socket.request(RTM_GETLINK, 0, ask, |_, reply| nature = Nature::parse(reply));
        outcome.trying_to(format_args!("look up link {index}")).map(|()| nature.unwrap_or_default())
    }

    pub fn set_promiscuous(&mut self, index: u32) -> Result<()> {
        let mut message = about(index, []);
        (message.header.flags, message.header.change_mask) = (LinkFlags::Promisc, LinkFlags::Promisc);
        self.change(RTM_SETLINK, 0, &message).trying_to(format_args!("make link {index} promiscuous"))
    }

    /// With `hairpin` a frame may leave by the port that it came in on. An `isolated` port reaches no other such.
    pub fn set_port_modes(&mut self, port: u32, hairpin: bool, isolated: bool) -> Result<()> {
        let modes = vec![InfoBridgePort::HairpinMode(hairpin), InfoBridgePort::Isolated(isolated)];
        let info = vec![
            LinkInfo::PortKind(InfoPortKind::Bridge),
            LinkInfo::PortData(InfoPortData::BridgePort(modes)),
        ];
        self.change(RTM_NEWLINK, 0, &about(port, [LinkAttribute::LinkInfo(info)]))
            .trying_to(format_args!("set the modes of bridge port {port}"))
    }

    /// Fails with `EOPNOTSUPP` on a kernel built without it.
    pub fn filter_vlans(&mut self, bridge: u32) -> Result<()> {
        let data = InfoData::Bridge(vec![InfoBridge::VlanFiltering(true)]);
        let info = vec![LinkInfo::Kind(InfoKind::Bridge), LinkInfo::Data(data)];
        self.change(RTM_NEWLINK, 0, &about(bridge, [LinkAttribute::LinkInfo(info)]))
            .trying_to(format_args!("filter VLANs on bridge {bridge}"))
    }

    /// The VLAN of the port's untagged frames.
    pub fn set_native_vlan(&mut self, port: u32, vlan: u16) -> Result<()> {
        let native = BridgeVlanInfoFlags::Pvid | BridgeVlanInfoFlags::Untagged;
        self.change(RTM_SETLINK, 0, &about_vlans(port, [(vlan, native)]))
            .trying_to(format_args!("put bridge port {port} into VLAN {vlan}"))
    }

    pub fn add_tagged_vlans(&mut self, port: u32, vlans: &RangeInclusive<u16>) -> Result<()> {
        self.change(RTM_SETLINK, 0, &about_range(port, vlans))
            .trying_to(format_args!("add the VLANs {vlans:?} to bridge port {port}"))
    }

    /// Takes a new port out of the bridge's default VLAN, whichever that is.
    pub fn leave_default_vlan(&mut self, port: u32, bridge: u32) -> Result<()> {
        let mut default = DEFAULT_VLAN;
        let ask = |bytes: &mut Vec<u8>| emit(&about(bridge, []), bytes);
        let read = |_, reply: &[u8]| default = default_vlan(reply).unwrap_or(DEFAULT_VLAN);
        self.socket.request(RTM_GETLINK, 0, ask, read).trying_to(format_args!("look up link {bridge}"))?;
        if default == 0 {
            return Ok(());
        }
        let what = format_args!("VLAN {default} from bridge port {port}");
        self.remove(RTM_DELLINK, &about_range(port, &(default..=default)), libc::ENOENT, what)
    }
}

fn about_range(port: u32, vlans: &RangeInclusive<u16>) -> LinkMessage {
    let (first, last) = (*vlans.start(), *vlans.end());
    if first == last {
        return about_vlans(port, [(first, BridgeVlanInfoFlags::empty())]);
    }
    about_vlans(port, [(first, BridgeVlanInfoFlags::RangeBegin), (last, BridgeVlanInfoFlags::RangeEnd)])
}

fn about_vlans<const N: usize>(port: u32, vlans: [(u16, BridgeVlanInfoFlags); N]) -> LinkMessage {
    let entries = vlans.map(|(vid, flags)| AfSpecBridge::VlanInfo(BridgeVlanInfo { flags, vid }));
    let mut message = about(port, [LinkAttribute::AfSpecBridge(entries.into())]);
    message.header.interface_family = AddressFamily::Bridge;
    message
}

fn link_info(payload: &[u8]) -> Option<Vec<LinkInfo>> {
    let mut attributes =
        NlasIterator::new(payload.get(size_of::<libc::ifinfomsg>()..)?).map_while(|raw| raw.ok());
    let raw = attributes.find(|raw| raw.kind() == libc::IFLA_LINKINFO)?;
    match LinkAttribute::parse_with_param(&raw, AddressFamily::Unspec) {
        Ok(LinkAttribute::LinkInfo(info)) => Some(info),
        _ => None,
    }
}

fn default_vlan(payload: &[u8]) -> Option<u16> {
    link_info(payload)?.into_iter().find_map(|info| match info {
        LinkInfo::Data(InfoData::Bridge(options)) => options.into_iter().find_map(|option| match option {
            InfoBridge::VlanDefaultPvid(vlan) => Some(vlan),
            _ => None,
        }),
        _ => None,
    })
}

impl Nature {
    /// Reads the kind by itself, so that an option of a later kernel does not hide it.
    pub(crate) fn parse(payload: &[u8]) -> Option<Nature> {
        let flags = LinkHeader::parse(payload).ok()?.flags;
        let find = |bytes: &[u8], kind: u16| {
            let found = NlasIterator::new(bytes).map_while(|raw| raw.ok()).find(|raw| raw.kind() == kind);
            found.map(|raw| raw.value().to_vec()).unwrap_or_default()
        };
        let attributes = payload.get(size_of::<libc::ifinfomsg>()..)?;
        let kind = find(&find(attributes, libc::IFLA_LINKINFO), libc::IFLA_INFO_KIND);
        Some(Nature {
            bridge: kind == b"bridge\0",
            veth: kind == b"veth\0",
            promiscuous: flags.contains(LinkFlags::Promisc),
            // IFF_RUNNING is also set while the state is unknown, as on a new veth.
            running: find(attributes, libc::IFLA_OPERSTATE) == [libc::IF_OPER_UP as u8],
        })
    }
}
