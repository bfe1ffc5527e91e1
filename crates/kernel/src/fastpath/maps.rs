//! The keys and values of the program's maps, laid out as in `bpf/maps.h`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use libbpf_rs::btf::{Btf, types};
use nix::time::{ClockId, clock_getres};
use podwire_model::Mac;
use podwire_model::host::{Attachment, Fabric, TUNNEL_PORT, TUNNEL_VNI};

use crate::rules::{EPOCH_MASK, epoch_stamp};
use crate::sysctl::Sysctls;
use crate::{Context, Result};

pub(super) type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Copy)]
enum Way {
    Stack,
    Direct,
    TunnelOnLink,
    TunnelRouted,
}

/// The flags for stripping a tunnel's headers, each zero where the kernel lacks it.
#[derive(Debug, Default, Clone, Copy)]
pub struct DecapFlags([u32; 3]);

impl DecapFlags {
    pub fn of_this_kernel() -> DecapFlags {
        let mut flags = DecapFlags::default();
        let Ok(btf) = Btf::from_vmlinux() else { return flags };
        let names =
            ["BPF_F_ADJ_ROOM_DECAP_L3_IPV4", "BPF_F_ADJ_ROOM_DECAP_L3_IPV6", "BPF_F_ADJ_ROOM_DECAP_L4_UDP"];
        for enumeration in btf.type_by_kind::<types::Enum>() {
            for member in enumeration.iter() {
                if let Some(at) =
                    names.iter().position(|name| member.name.is_some_and(|found| found == *name))
                {
                    flags.0[at] = member.value as u32;
                }
            }
        }
        flags
    }
}

fn address(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

pub(super) fn config(
    fabric: &Fabric,
    tunnel: u32,
    epoch: u8,
    decap: DecapFlags,
    sysctls: &Sysctls,
) -> Result<Entries> {
    let uplink = &fabric.uplink;
    let value = [
        &address(uplink.address)[..],
        &words(&[if uplink.ethernet { uplink.index } else { 0 }, tunnel, EPOCH_MASK, epoch_stamp(epoch)]),
        &timeout(sysctls, "netfilter/nf_conntrack_tcp_timeout_established")?,
        &timeout(sysctls, "netfilter/nf_conntrack_tcp_timeout_close_wait")?,
        &timeout(sysctls, "netfilter/nf_conntrack_udp_timeout_stream")?,
        &words(&decap.0),
        &(TUNNEL_VNI << 8).to_be_bytes(),
        &TUNNEL_PORT.to_be_bytes(),
        &Mac::POD_GATEWAY.0,
        &fabric.tunnel_mac().0,
        &[0; 2],
    ];
    Ok([(words(&[0]), value.concat())].into())
}

fn timeout(sysctls: &Sysctls, key: &str) -> Result<Vec<u8>> {
    let seconds = sysctls
        .read(key)?
        .trim()
        .parse()
        .map_err(std::io::Error::other)
        .trying_to(format_args!("read {key}"))?;
    // The coarse clock ticks once per jiffy.
    let jiffy =
        Duration::from(clock_getres(ClockId::CLOCK_MONOTONIC_COARSE).trying_to("find the kernel's tick")?);
    let full = Duration::from_secs(seconds).min(Duration::from_millis(i32::MAX as u64));
    // One write a second per connection, not one per packet.
    let renew_below = full.saturating_sub(Duration::from_secs(1)).max(full / 2);
    Ok(words(&[full.as_millis() as u32, renew_below.div_duration_f64(jiffy) as u32]))
}

pub(super) fn pods<'a>(pods: impl Iterator<Item = &'a Attachment>) -> Entries {
    let mut entries = Entries::new();
    for pod in pods {
        let Some(&first) = pod.addresses.first() else { continue };
        let value = [&words(&[pod.link_index, pod.mtu])[..], &Mac::of_pod(first).0, &[0; 2]].concat();
        #[cfg(feature = "variant")]
        let value = [words(&[u32::MAX]), value].concat();
        entries.extend(pod.addresses.iter().map(|&each| (address(each).into(), value.clone())));
    }
    entries
}

pub(super) fn routes(fabric: &Fabric) -> Entries {
    let entry = |range: IpNet, (via, mac): (IpAddr, Mac), mtu: u32, way: Way| {
        let prefix = u32::from(range.prefix_len() + (128 - range.max_prefix_len()));
        let key = [&words(&[prefix])[..], &address(range.network())].concat();
        (key, [&address(via)[..], &words(&[mtu]), &mac.0, &(way as u16).to_ne_bytes()].concat())
    };
    let here = (fabric.uplink.address, fabric.tunnel_mac());
    let own = fabric.pod_ranges.iter().map(|&range| entry(range, here, 0, Way::Stack));
    let peers = fabric.routes.iter().map(|route| {
        let other_device =
            route.link.is_some_and(|link| link != fabric.uplink.index) || fabric.takes_ipv6_tunnel(route);
        let way = match (route.tunnel, fabric.uplink.reaches(route.via)) {
            _ if other_device => Way::Stack,
            (false, _) => Way::Direct,
            (true, true) => Way::TunnelOnLink,
            (true, false) => Way::TunnelRouted,
        };
        entry(route.range, (route.via, route.tunnel_mac()), route.mtu, way)
    });
    own.chain(peers).collect()
}
