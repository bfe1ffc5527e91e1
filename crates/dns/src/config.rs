//! The settings, checked and made ready for use. A change makes a new [`Config`].

use std::net::IpAddr;
use std::ops::RangeInclusive;

use podwire_model::dns::{DnsSettings, Upstream};

use crate::error::{Error, Result};
use crate::forward::Forwarder;
use crate::hosts::Hosts;
use crate::resolv_conf::ResolvConf;
use crate::rewrite::Rewrites;
use crate::upstream::{MAX_UPSTREAMS, Pool};
use crate::wire::Domain;

pub(crate) const MAX_TTL: usize = 3600;
pub(crate) const MAX_CONCURRENT: usize = 10_000;
pub(crate) const MAX_CACHE_SIZE: usize = 1_000_000;
const MAX_STUB_DOMAINS: usize = 256;
const MAX_HOSTS: usize = 10_000;
const MAX_REWRITES: usize = 256;

pub(crate) struct Config {
    pub settings: DnsSettings,
    pub resolv_conf: ResolvConf,
    pub domain: Domain,
    pub hosts: Hosts,
    pub rewrites: Rewrites,
    /// What follows a pod's own namespace in its search path, ending with the root.
    pub search_path: Vec<Domain>,
    /// Holds the cache, so that no answer outlives the settings that led to it.
    pub forwarder: Forwarder,
}

impl Config {
    pub fn new(settings: DnsSettings, resolv_conf: ResolvConf) -> Result<Config> {
        within("ttl", settings.ttl as usize, 0..=MAX_TTL)?;
        within("cache.ttl", settings.cache.ttl as usize, 0..=MAX_TTL)?;
        within("cache.size", settings.cache.size as usize, 0..=MAX_CACHE_SIZE)?;
        within("maxConcurrent", settings.max_concurrent as usize, 1..=MAX_CONCURRENT)?;
        at_most("upstreams", settings.upstreams.len(), MAX_UPSTREAMS)?;
        at_most("stubDomains", settings.stub_domains.len(), MAX_STUB_DOMAINS)?;
        at_most("hosts", settings.hosts.values().map(|list| list.len().max(1)).sum(), MAX_HOSTS)?;
        at_most("rewrites", settings.rewrites.len(), MAX_REWRITES)?;

        let domain = parse_name("domain", &settings.domain)?;
        // The longest of the zone's fixed names must fit.
        let services = domain.child(&["dns-version"]).and(domain.child(&["svc"]));
        let services =
            services.ok_or_else(|| Error::setting("domain", "leaves no room for names; shorten it"))?;
        let search_path = [&[services, domain.clone()], &resolv_conf.search[..], &[Domain::root()]].concat();
        Ok(Config {
            hosts: Hosts::new(&settings.hosts)?,
            rewrites: Rewrites::new(&settings.rewrites)?,
            forwarder: Forwarder::new(pools(&settings, &resolv_conf, &domain)?, &settings),
            search_path,
            domain,
            settings,
            resolv_conf,
        })
    }

    /// Keeps queries from going to any of the server's own addresses.
    pub fn exclude(&self, listening: impl Iterator<Item = IpAddr>) {
        let own: Vec<IpAddr> = listening.chain(self.settings.address).collect();
        self.forwarder.pools().flat_map(Pool::peers).for_each(|peer| peer.set_own_addresses(&own));
    }
}

/// Refuses the settings that a server would refuse, without starting one.
pub fn check(settings: &DnsSettings) -> Result<()> {
    Config::new(settings.clone(), ResolvConf::default()).map(drop)
}

fn pools(settings: &DnsSettings, resolv_conf: &ResolvConf, cluster: &Domain) -> Result<Vec<Pool>> {
    let pool = |domain, servers: &[Upstream], origin: String| {
        Pool::new(domain, servers, settings.upstream_order, origin)
    };
    let mut pools = vec![match settings.upstreams.as_slice() {
        [] => pool(Domain::root(), &resolv_conf.servers, resolv_conf.origin.clone()),
        servers => pool(Domain::root(), servers, "dns.upstreams".into()),
    }];
    for (name, servers) in &settings.stub_domains {
        let domain = parse_name("stubDomains", name)?;
        let key = format!("stubDomains.{name}");
        at_most(&key, servers.len(), MAX_UPSTREAMS)?;
        if servers.is_empty() {
            return Err(Error::setting(key, "has no servers; list at least one address"));
        } else if domain == *cluster {
            return Err(Error::setting(key, "is the cluster domain, which is never forwarded; remove it"));
        } else if pools.iter().any(|other| other.domain == domain) {
            return Err(Error::setting(key, "is there twice, in different spellings; remove one"));
        }
        pools.push(pool(domain, servers, format!("dns.{key}")));
    }
    Ok(pools)
}

pub(crate) fn parse_name(key: &str, text: &str) -> Result<Domain> {
    text.parse().map_err(|rule| Error::setting(key, format!("\"{text:.300}\" is not a domain name: {rule}")))
}

fn within(key: &str, value: usize, range: RangeInclusive<usize>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Error::setting(key, format!("{value} is out of range; use {} to {}", range.start(), range.end())))
}

fn at_most(key: &str, count: usize, limit: usize) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    Err(Error::setting(key, format!("has {count} entries; the limit is {limit}")))
}
