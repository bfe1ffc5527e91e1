//! The IPAM plugin of type `host-local`. Of the configuration it judges only `ipam`; the rest is its caller's.

pub(crate) mod fuzz;
mod node;
mod ranges;
mod store;

use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use podwire_model::Family;

pub use self::node::{NodeQuery, PodCidrs};
use self::ranges::RangeSet;
use self::store::Store;
use super::keys;
use crate::protocol::{
    Code, Config, Dns, Error, Plugin, Report, ReportedRoute, Result, Section, Target, Version, ensure, warn,
};

pub const TYPE: &str = "host-local";
const KEYS: [&str; 10] = [
    "type",
    "name",
    "ranges",
    "subnet",
    "rangeStart",
    "rangeEnd",
    "gateway",
    "routes",
    "dataDir",
    "resolvConf",
];
const ROUTE_KEYS: [&str; 7] = ["dst", "gw", "mtu", "advmss", "priority", "table", "scope"];
const DEFAULT_DATA_DIR: &str = "/var/lib/cni/networks";
const MAX_RESOLV_CONF_BYTES: u64 = 64 * 1024;

pub struct HostLocal {
    pub pod_cidrs: PodCidrs,
}

impl Plugin for HostLocal {
    fn oldest_version(&self) -> Version {
        Version::V0_1_0
    }

    fn add(&self, config: &Config, target: &Target) -> Result<Report> {
        let mut report = offer(config)?;
        let requested = requested(config, keys::arguments()?.get("IP"))?;
        target.refuse_own_namespace()?;
        let mut node = node::Node::new(config, self.pod_cidrs);
        let sets = ranges::read(config, &mut |key, family| node.pod_cidr(key, family).map(Some))?;
        ranges::require_some(config, &sets)?;
        let count = |family| sets.iter().filter(|set| set.family() == family).count();
        if config.version(Version::V0_1_0)? < Version::V0_3_0
            && Family::BOTH.map(count).iter().any(|&sets| sets > 1)
        {
            return Code::IncompatibleVersion
                .fail("a cniVersion before 0.3.0 does not support more than 1 address per family");
        }
        if let Some(path) = config.root().child("ipam").text("resolvConf")? {
            report.dns = resolver(path.as_ref())?;
        }
        let mut store = Store::create(&directory(config)?)?;
        if let Some(held) =
            store.held_by(target).into_iter().find(|&held| sets.iter().any(|set| set.contains(held)))
        {
            return Code::AlreadyAttached.fail(format_args!(
                "{held} has been allocated to {}, duplicate allocation is not allowed",
                target.container_id
            ));
        }
        if let Err(error) = allocate(&mut store, target, &sets, requested, &mut report) {
            report.ips.iter().for_each(|ip| store.release(ip.address.addr()).unwrap_or_else(warn));
            return Err(error);
        }
        Ok(report)
    }

    fn check(&self, config: &Config, target: &Target) -> Result<()> {
        validate(config)?;
        let held = Store::open(&directory(config)?)?.map(|store| store.held_by(target)).unwrap_or_default();
        ensure(!held.is_empty(), format_args!("no address is reserved for container {}", target.container_id))
    }

    /// Reads no range, and so never asks the API server.
    fn delete(&self, config: &Config, target: &Target) -> Result<()> {
        let Some(mut store) = Store::open(&directory(config)?)? else { return Ok(()) };
        store.held_by(target).into_iter().map(|address| store.release(address)).fold(Ok(()), Result::and)
    }
}

/// Leaves out the ranges that only a Node can give.
pub fn validate(config: &Config) -> Result<()> {
    offer(config)?;
    requested(config, None)?;
    let mut from_node = false;
    let sets = ranges::read(config, &mut |_, _| {
        from_node = true;
        Ok(None)
    })?;
    if from_node || config.root().child("capabilities").flag("ipRanges")? {
        return Ok(());
    }
    ranges::require_some(config, &sets)
}

/// What every pod gets alike.
fn offer(config: &Config) -> Result<Report> {
    let ipam = config.root().child("ipam");
    keys::refuse_unknown(&ipam, &KEYS, TYPE)?;
    ["dataDir", "resolvConf"].into_iter().try_for_each(|key| ipam.text(key).map(drop))?;
    let mut report = Report::default();
    report.routes = ipam.child("routes").items()?.iter().map(route).collect::<Result<_>>()?;
    Ok(report)
}

fn route(entry: &Section) -> Result<ReportedRoute> {
    keys::refuse_unknown(entry, &ROUTE_KEYS, "a route")?;
    let dst = entry.child("dst").parsed(ranges::CIDR, |text| text.parse().ok())?;
    let positive = |key| entry.get::<u32>(key).map(|number| number.filter(|&number| number != 0));
    Ok(ReportedRoute {
        dst: dst.ok_or_else(|| entry.invalid("a route needs a dst"))?,
        gw: ranges::address(&entry.child("gw"))?,
        mtu: positive("mtu")?,
        advmss: positive("advmss")?,
        priority: positive("priority")?,
        table: entry.get("table")?,
        scope: entry.get("scope")?,
        ..ReportedRoute::default()
    })
}

fn directory(config: &Config) -> Result<PathBuf> {
    let data_dir = config.root().child("ipam").text("dataDir")?;
    Ok(Path::new(data_dir.as_deref().unwrap_or(DEFAULT_DATA_DIR)).join(config.network()?))
}

/// From all three places, each address once.
fn requested(config: &Config, argument: Option<&str>) -> Result<Vec<IpAddr>> {
    let parse = |text: &str| {
        let address = text.parse().or_else(|_| text.parse::<IpNet>().map(|address| address.addr()));
        address.ok().map(|address: IpAddr| address.to_canonical())
    };
    let mut addresses = Vec::new();
    for text in argument.into_iter().flat_map(|list| list.split(',')) {
        let unreadable =
            || Error::new(Code::Environment, format_args!("IP={text} in CNI_ARGS is not an IP address"));
        addresses.push(parse(text).ok_or_else(unreadable)?);
    }
    for list in [config.root().child("args").child("cni"), config.root().child("runtimeConfig")] {
        for item in list.child("ips").items()? {
            addresses.extend(item.parsed("an IP address", parse)?);
        }
    }
    addresses.sort();
    addresses.dedup();
    Ok(addresses)
}

/// One address of each set. `report` holds all that were reserved, also after a failure.
fn allocate(
    store: &mut Store,
    target: &Target,
    sets: &[RangeSet],
    mut requested: Vec<IpAddr>,
    report: &mut Report,
) -> Result<()> {
    for (index, set) in sets.iter().enumerate() {
        let wish = requested.iter().position(|&address| set.contains(address)).map(|at| requested.remove(at));
        let (address, range) = match wish.and_then(|address| Some((address, set.range_of(address)?))) {
            Some((address, range)) if address == range.gateway => {
                return Code::NoAddress.fail(format_args!("the requested ip {address} is subnet's gateway"));
            }
            Some((address, _)) if store.is_taken(address) => {
                return Code::NoAddress.fail(format_args!(
                    "the requested IP address {address} is not available in range set {set}"
                ));
            }
            Some(wish) => wish,
            None => {
                let free =
                    set.after(store.last_reserved(index)).find(|&(address, _)| !store.is_taken(address));
                free.ok_or_else(|| {
                    let dir = store.dir().display();
                    let message =
                        format!("no IP addresses available in range set: {set}; {dir} tells who has them");
                    Error::new(Code::NoAddress, message)
                })?
            }
        };
        store.reserve(address, target)?;
        report.add_loose_ip(IpNet::new_assert(address, range.subnet.prefix_len()), Some(range.gateway));
        store.set_last_reserved(index, address)?;
    }
    match requested.first() {
        Some(address) => Code::NoAddress.fail(format_args!(
            "failed to allocate all requested IPs: {address} is in no range, or in the same set as another"
        )),
        None => Ok(()),
    }
}

fn resolver(path: &Path) -> Result<Dns> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_RESOLV_CONF_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(Error::file("read the resolvConf", path))? as u64 > MAX_RESOLV_CONF_BYTES {
        return Code::Configuration
            .fail(format_args!("the resolvConf {} is larger than 64 KiB", path.display()));
    }
    Ok(resolver_in(&bytes))
}

fn resolver_in(file: &[u8]) -> Dns {
    let mut dns = Dns::default();
    for line in String::from_utf8_lossy(file).lines() {
        let mut words = line.split_whitespace().map(str::to_owned);
        match words.next().as_deref() {
            Some("nameserver") => dns.nameservers.extend(words.next()),
            Some("domain") => dns.domain = words.next().unwrap_or(dns.domain),
            Some("search") => dns.search.extend(words),
            Some("options") => dns.options.extend(words),
            _ => {}
        }
    }
    dns
}
