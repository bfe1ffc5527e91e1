//! The plugin of type `bandwidth`: limits on the veth that an earlier plugin made.

use podwire_kernel::route::{Link, Rtnl};
use podwire_kernel::shaping;
use podwire_model::capabilities::{self, Limit};

use super::{keys, owner};
use crate::protocol::{Code, Config, Error, Plugin, Report, Result, Section, Target, ensure, warn};

pub const TYPE: &str = "bandwidth";
const KEYS: [&str; 4] = ["ingressRate", "ingressBurst", "egressRate", "egressBurst"];

pub struct Bandwidth;

impl Plugin for Bandwidth {
    fn add(&self, config: &Config, target: &Target) -> Result<Report> {
        let (limits, mut report) = (limits(config)?, keys::chained(config, TYPE)?);
        if limits.is_unlimited() {
            return target.refuse_own_namespace().map(|()| report);
        }
        let (mut host, ifb) = (Rtnl::open()?, owner(&config.network()?, target).ifb());
        let link = host_end(&mut host, &report, target)?;
        if let Err(error) = shaping::apply(&mut host, &link, &ifb, limits) {
            shaping::remove(&mut host, &ifb).unwrap_or_else(warn);
            return Err(error.into());
        }
        if limits.egress.is_some() {
            report.add_link(&host.link(&ifb)?, "");
        }
        Ok(report)
    }

    fn check(&self, config: &Config, target: &Target) -> Result<()> {
        let (limits, report) = (limits(config)?, keys::chained(config, TYPE)?);
        if limits.is_unlimited() {
            return Ok(());
        }
        let (mut host, ifb) = (Rtnl::open()?, owner(&config.network()?, target).ifb());
        let link = host_end(&mut host, &report, target)?;
        let differences = shaping::differences(&mut host, &link, &ifb, limits)?;
        ensure(differences.is_empty(), differences.join("; "))
    }

    fn delete(&self, config: &Config, target: &Target) -> Result<()> {
        Ok(shaping::remove(&mut Rtnl::open()?, &owner(&config.network()?, target).ifb())?)
    }
}

/// Any limit in the plugin's own object sets all of the runtime's aside.
pub fn limits(config: &Config) -> Result<capabilities::Bandwidth> {
    keys::refuse_others(config, TYPE, &KEYS, &["bandwidth"])?;
    let mut source = config.root();
    if !KEYS.iter().any(|key| source.child(key).is_present()) {
        source = source.child("runtimeConfig").child("bandwidth");
        keys::refuse_unknown(&source, &KEYS, TYPE)?;
    }
    let (ingress, egress) = (limit(&source, KEYS[0], KEYS[1])?, limit(&source, KEYS[2], KEYS[3])?);
    Ok(capabilities::Bandwidth { ingress, egress, ..Default::default() })
}

fn limit(source: &Section, rate: &str, burst: &str) -> Result<Option<Limit>> {
    let (rate, burst) = (source.child(rate), source.child(burst));
    match (rate.value::<u64>()?.unwrap_or(0), burst.value::<u64>()?.unwrap_or(0)) {
        (0, 0) => Ok(None),
        (_, 0) => {
            Err(rate.invalid(format_args!("if rate is set, burst must also be set; add {}", burst.key())))
        }
        (0, _) => {
            Err(burst.invalid(format_args!("if burst is set, rate must also be set; add {}", rate.key())))
        }
        (_, bits) if bits / 8 >= u32::MAX.into() => Err(burst.invalid("a burst cannot be more than 4GB")),
        (bits_per_second, burst_bits) => Ok(Some(Limit { bits_per_second, burst_bits })),
    }
}

fn host_end(host: &mut Rtnl, report: &Report, target: &Target) -> Result<Link> {
    let inner = target.open()?.rtnl.link(&target.interface)?;
    let outer = inner.peer.map(|index| host.link_at(index)).transpose()?.flatten();
    let is_reported = |link: &Link| {
        report.interfaces.iter().any(|interface| interface.sandbox.is_empty() && interface.name == link.name)
    };
    outer.filter(|outer| outer.peer == Some(inner.index) && is_reported(outer)).ok_or_else(|| {
        let message = format!(
            "{} has no veth peer among the host's interfaces in prevResult; {TYPE} limits only a veth",
            target.interface
        );
        Error::new(Code::Configuration, message)
    })
}
