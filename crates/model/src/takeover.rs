//! A flannel-style network that a node had before podwire, as Node annotations tell of it.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::host::TUNNEL_VNI;
use crate::labels::Labels;
use crate::{Family, Mac, Name};

/// Holds a [`Record`] while the node still serves the old network.
pub const TAKEOVER_ANNOTATION: &str = "podwire.io/takeover";
/// The MAC address of an adopted tunnel. It stays, because no two nodes could change it at one moment.
pub const TUNNEL_MAC_ANNOTATION: &str = "podwire.io/tunnel-mac";
/// The owner in the files by which podwire keeps host-local off its pods' addresses.
pub const CLAIM: &str = "podwire";

const FLANNEL: &str = "flannel.alpha.coreos.com/";
const MANAGED: &str = "kube-subnet-manager";
const BACKEND: &str = "backend-type";
/// For each family, the keys of the node's address and of its device.
const ENDS: [(Family, &str, &str); 2] =
    [(Family::V4, "public-ip", "backend-data"), (Family::V6, "public-ipv6", "backend-v6-data")];

pub const VXLAN: &str = "vxlan";
pub const HOST_GW: &str = "host-gw";

/// How flanneld on other nodes reaches a node.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub backend: Name,
    /// At most one per family.
    pub ends: Vec<End>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub address: IpAddr,
    /// Of the VXLAN device for that family.
    pub mac: Option<Mac>,
}

#[derive(Serialize, Deserialize)]
struct Device {
    /// Early releases leave it out.
    #[serde(rename = "VNI", default = "default_vni")]
    vni: u32,
    #[serde(rename = "VtepMAC")]
    mac: Mac,
}

fn default_vni() -> u32 {
    TUNNEL_VNI
}

impl Lease {
    /// Absent for a Node that flanneld passes over.
    pub fn of(annotations: &Labels) -> Option<Lease> {
        let get = |key: &str| annotations.get(&format!("{FLANNEL}{key}"));
        let backend = get(BACKEND).filter(|_| get(MANAGED) == Some("true"))?;
        let ends = ENDS.into_iter().filter_map(|(family, address, device)| {
            let address = get(address)?.parse().ok().filter(|&it| Family::of(it) == family)?;
            let device = get(device).and_then(|text| serde_json::from_str::<Device>(text).ok());
            let mac = device.filter(|it| it.vni == TUNNEL_VNI).map(|it| it.mac);
            (!address.is_unspecified() && (backend != VXLAN || mac.is_some())).then_some(End { address, mac })
        });
        Some(Lease { backend: backend.into(), ends: ends.collect() })
    }

    pub fn end(&self, family: Family) -> Option<End> {
        self.ends.iter().copied().find(|end| Family::of(end.address) == family)
    }

    /// The address and MAC address of the VXLAN device for that family.
    pub fn tunnel(&self, family: Family) -> Option<(IpAddr, Mac)> {
        self.end(family).filter(|_| self.backend == VXLAN).and_then(|end| Some((end.address, end.mac?)))
    }

    /// Every key that flanneld writes, with the value that says `lease`, or none.
    pub fn annotations(lease: Option<&Lease>) -> impl Iterator<Item = (Name, Option<String>)> {
        let mut pairs =
            vec![(MANAGED, lease.map(|_| "true".into())), (BACKEND, lease.map(|it| it.backend.to_string()))];
        for (family, address, device) in ENDS {
            let end = lease.and_then(|lease| lease.end(family));
            let data = |end: End| end.mac.map(|mac| Device { vni: TUNNEL_VNI, mac });
            pairs.push((address, end.map(|end| end.address.to_string())));
            pairs.push((device, end.and_then(|end| serde_json::to_string(&data(end)).ok())));
        }
        pairs.into_iter().map(|(key, value)| (format!("{FLANNEL}{key}").into(), value))
    }
}

/// All that a node must know of the old network after a reboot has taken the devices away.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// Absent where something other than flanneld kept the routes.
    pub lease: Option<Lease>,
    /// VXLAN was used only towards nodes on other links.
    pub direct_routing: bool,
}

#[derive(Serialize, Deserialize)]
struct Versioned {
    version: u32,
    #[serde(flatten)]
    record: Record,
}

impl Record {
    const VERSION: u32 = 1;

    pub fn parse(text: &str) -> Result<Record, String> {
        match serde_json::from_str(text).map_err(|error| error.to_string())? {
            Versioned { version: Record::VERSION, record } => Ok(record),
            Versioned { version, .. } => Err(format!("it has version {version}, from a later podwire")),
        }
    }

    pub fn to_annotation(&self) -> String {
        serde_json::to_string(&Versioned { version: Record::VERSION, record: self.clone() })
            .unwrap_or_default()
    }

    pub fn tunnel(&self, family: Family) -> Option<(IpAddr, Mac)> {
        self.lease.as_ref()?.tunnel(family)
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TakeoverStatus {
    /// Every address of the pods on the old bridge. Policy does not cover those pods.
    pub old_pods: Vec<IpAddr>,
    /// The old network's devices that are still here.
    pub devices: Vec<String>,
    /// The nodes that have never run podwire.
    pub unmoved_nodes: Vec<Name>,
}

impl TakeoverStatus {
    pub fn can_finish(&self) -> bool {
        self.old_pods.is_empty() && self.unmoved_nodes.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn annotations(pairs: &[(&str, &str)]) -> Labels {
        let managed = [(MANAGED, "true"), (BACKEND, VXLAN)];
        managed.iter().chain(pairs).map(|&(key, value)| (format!("{FLANNEL}{key}"), value)).collect()
    }

    #[test]
    fn flannels_annotations_are_written_as_they_are_read() {
        let given = annotations(&[
            ("public-ip", "192.0.2.1"),
            ("backend-data", r#"{"VNI":1,"VtepMAC":"12:c6:65:89:b4:e3"}"#),
        ]);
        let lease = Lease::of(&given).unwrap();
        assert_eq!(lease.tunnel(Family::V4).unwrap().1.to_string(), "12:c6:65:89:b4:e3");
        let written = Lease::annotations(Some(&lease)).filter_map(|(key, value)| Some((key, value?)));
        assert_eq!(written.collect::<Labels>(), given);
    }

    #[test]
    fn an_end_that_makes_no_sense_is_left_out() {
        for (address, mac) in [
            ("192.0.2.1", "ff:ff:ff:ff:ff:ff"),
            ("192.0.2.1", "00:00:00:00:00:00"),
            ("192.0.2.1", "12:c6"),
            ("0.0.0.0", "12:c6:65:89:b4:e3"),
            ("fd00::1", "12:c6:65:89:b4:e3"),
        ] {
            let device = format!(r#"{{"VtepMAC":"{mac}"}}"#);
            let given = annotations(&[("public-ip", address), ("backend-data", &device)]);
            assert_eq!(Lease::of(&given).unwrap().ends, [], "{address} {mac}");
        }
    }

    #[test]
    fn the_record_keeps_its_format_and_refuses_a_later_one() {
        let text = r#"{"version":1,"lease":{"backend":"vxlan","ends":[{"address":"192.0.2.1","mac":"12:c6:65:89:b4:e3"}]},"directRouting":true}"#;
        assert_eq!(Record::parse(text).unwrap().to_annotation(), text);
        assert!(Record::parse(r#"{"version":2}"#).unwrap_err().contains("version 2"));
    }
}
