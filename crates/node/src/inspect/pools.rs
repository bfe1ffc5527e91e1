//! Who has which address: podwire's records, and host-local's.

use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;
use podwire_model::addr::{self, gateway};
use podwire_model::control::DEFAULT_STATE_DIR;
use podwire_model::inspection::{Cni, Keeper, Lease, Pool, Seen};
use serde_json::Value;

use super::files::Place;

const HOST_LOCAL_DIR: &str = "/var/lib/cni/networks";
const FLANNEL_FILE: &str = "/run/flannel/subnet.env";

pub fn of_podwire(state_dir: &Place) -> Seen<Vec<Pool>> {
    let (ranges, leases) = podwire_cni::recorded(state_dir.here()).map_err(|error| error.to_string())?;
    let pool = |range: IpNet| Pool {
        keeper: Keeper::Podwire,
        path: state_dir.name(),
        ranges: vec![range],
        capacity: count(gateway(range), range.broadcast()).saturating_sub(2),
        leases: leases.iter().filter(|lease| range.contains(&lease.address)).cloned().collect(),
    };
    Ok(ranges.into_iter().map(pool).collect())
}

/// Of the network that the runtime has chosen from `folder`.
pub fn of_host(root: &Path, folder: &Place, cni: &Cni) -> Seen<Vec<Pool>> {
    let (Some(file), Some(network)) = (cni.chosen(), cni.network()) else { return Ok(Vec::new()) };
    let place = folder.join(&file.name);
    let bytes = place.read().map_err(|error| place.unreadable(&error))?;
    let document: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let main = document["plugins"].get(0).unwrap_or(&document);
    let (kind, ipam) = (main["type"].as_str().unwrap_or_default(), &main["ipam"]);
    let sets = match (kind, ipam["type"].as_str()) {
        ("podwire", _) => {
            return of_podwire(&Place::under(root, main["stateDir"].as_str().unwrap_or(DEFAULT_STATE_DIR)));
        }
        ("flannel", _) => {
            let file = Place::under(root, main["subnetFile"].as_str().unwrap_or(FLANNEL_FILE));
            flannel_ranges(&String::from_utf8_lossy(&file.read().map_err(|error| file.unreadable(&error))?))
        }
        (_, Some("host-local")) => configured_ranges(ipam),
        (_, keeper) => return Err(format!("{} keeps its address records elsewhere", keeper.unwrap_or(kind))),
    };
    if sets.is_empty() {
        return Err(format!("{} does not say which range host-local hands out", place.name()));
    }
    let records = Place::under(root, ipam["dataDir"].as_str().unwrap_or(HOST_LOCAL_DIR)).join(&network.name);
    let taken: Vec<IpAddr> = records.list()?.iter().filter_map(|name| name.parse().ok()).collect();
    let pool = |set: Vec<Span>| Pool {
        keeper: Keeper::HostLocal,
        path: records.name(),
        ranges: set.iter().map(|span| span.subnet).collect(),
        capacity: set.iter().map(Span::capacity).fold(0, u64::saturating_add),
        leases: (taken.iter().filter(|&&address| set.iter().any(|span| span.contains(address))))
            .map(|&address| Lease { address, pod: None, link: None })
            .collect(),
    };
    Ok(sets.into_iter().map(pool).collect())
}

/// One of host-local's ranges.
pub struct Span {
    subnet: IpNet,
    first: IpAddr,
    last: IpAddr,
    gateway: IpAddr,
}

impl Span {
    fn new(subnet: IpNet, settings: &Value) -> Span {
        let given = |key: &str| settings[key].as_str().and_then(|text| text.parse().ok());
        let last = match subnet.broadcast() {
            IpAddr::V4(broadcast) => IpAddr::V4(u32::from(broadcast).saturating_sub(1).into()),
            last => last,
        };
        Span {
            subnet: subnet.trunc(),
            first: given("rangeStart").unwrap_or(gateway(subnet)),
            last: given("rangeEnd").unwrap_or(last),
            gateway: given("gateway").unwrap_or(gateway(subnet)),
        }
    }

    fn contains(&self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address)
    }

    pub fn capacity(&self) -> u64 {
        count(self.first, self.last).saturating_sub(self.contains(self.gateway).into())
    }
}

pub fn configured_ranges(ipam: &Value) -> Vec<Vec<Span>> {
    let span = |range: &Value| Some(Span::new(range["subnet"].as_str()?.parse().ok()?, range));
    let sets = ipam["ranges"].as_array().into_iter().flatten().filter_map(Value::as_array);
    let sets = sets.map(|set| set.iter().filter_map(span).collect::<Vec<_>>());
    span(ipam).map(|span| vec![span]).into_iter().chain(sets).filter(|set| !set.is_empty()).collect()
}

pub fn flannel_ranges(text: &str) -> Vec<Vec<Span>> {
    let subnet = |line: &str| match line.split_once('=')? {
        ("FLANNEL_SUBNET" | "FLANNEL_IPV6_SUBNET", subnet) => subnet.trim().parse().ok(),
        _ => None,
    };
    text.lines().filter_map(subnet).map(|subnet| vec![Span::new(subnet, &Value::Null)]).collect()
}

/// With both ends.
fn count(first: IpAddr, last: IpAddr) -> u64 {
    let between = addr::number(last).checked_sub(addr::number(first));
    between.map_or(0, |between| u64::try_from(between).unwrap_or(u64::MAX).saturating_add(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_locals_capacity_leaves_out_the_network_the_gateway_and_the_broadcast() {
        let ipam = serde_json::json!({"subnet": "10.0.0.0/24", "ranges": [
            [{"subnet": "10.1.0.0/24", "rangeStart": "10.1.0.10", "rangeEnd": "10.1.0.19"}],
            [{"subnet": "fd00::/126"}],
            [{"subnet": "fd00::/48"}],
            [{"subnet": "usePodCidr"}],
        ]});
        let capacities: Vec<_> = configured_ranges(&ipam).iter().flatten().map(Span::capacity).collect();
        assert_eq!(capacities, [253, 10, 2, u64::MAX - 1]);
    }
}
