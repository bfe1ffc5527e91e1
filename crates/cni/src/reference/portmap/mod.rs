//! The plugin of type `portmap`: host ports for the addresses that an earlier plugin gave the pod.

mod options;

use podwire_kernel::reference::ports::{self, Forwarding};
use podwire_model::Family;

pub use self::options::Options;
use super::{keys, owner};
use crate::protocol::{Config, Plugin, Report, Result, Target, Version, ensure, warn};

pub const TYPE: &str = "portmap";

pub struct Portmap;

impl Plugin for Portmap {
    fn oldest_version(&self) -> Version {
        Version::V0_1_0
    }

    fn add(&self, config: &Config, target: &Target) -> Result<Report> {
        let (options, report) = (Options::read(config)?, keys::chained(config, TYPE)?);
        target.refuse_own_namespace()?;
        let network = config.network()?;
        let owner = owner(&network, target);
        for forwarding in forwardings(&options, &report, target)? {
            if let Err(error) = forwarding.add(owner) {
                ports::remove(owner).unwrap_or_else(warn);
                return Err(error.into());
            }
            forwarding.forget_udp_flows().unwrap_or_else(warn);
        }
        Ok(report)
    }

    fn check(&self, config: &Config, target: &Target) -> Result<()> {
        let (options, report) = (Options::read(config)?, keys::chained(config, TYPE)?);
        for forwarding in forwardings(&options, &report, target)? {
            let holds = forwarding.holds(owner(&config.network()?, target))?;
            ensure(holds, format_args!("a rule for the host ports of {} is missing", forwarding.pod.addr()))?;
        }
        Ok(())
    }

    /// Runtimes repeat the ports on DEL, so a pod without any costs nothing.
    fn delete(&self, config: &Config, target: &Target) -> Result<()> {
        if config.root().child("runtimeConfig").child("portMappings").is_empty() {
            return Ok(());
        }
        Ok(ports::remove(owner(&config.network()?, target))?)
    }
}

/// For the pod's first address of each family.
fn forwardings(options: &Options, report: &Report, target: &Target) -> Result<Vec<Forwarding>> {
    let is_elsewhere = |index: i64| {
        let interface = usize::try_from(index).ok().and_then(|index| report.interfaces.get(index));
        interface.is_some_and(|interface| interface.name != target.interface || interface.sandbox.is_empty())
    };
    let own = || report.ips.iter().filter(|ip| !ip.interface.is_some_and(is_elsewhere)).map(|ip| ip.address);
    let firsts = Family::BOTH.map(|family| own().find(|&address| Family::of_range(address) == family));
    firsts.into_iter().flatten().filter_map(|pod| options.forwarding(pod).transpose()).collect()
}
