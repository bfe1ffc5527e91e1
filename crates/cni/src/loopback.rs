//! The plugin of type `loopback`, without which containerd starts no pod.

use podwire_kernel::route::LOOPBACK_INDEX;
use podwire_model::Mac;

use crate::protocol::{Code, Config, Plugin, Report, Result, Target, Version};
use crate::reference::refuse_others;

pub const TYPE: &str = "loopback";
const DEVICE: &str = "lo";

/// Acts on `lo`, whichever interface the call names.
pub struct Loopback;

impl Plugin for Loopback {
    fn oldest_version(&self) -> Version {
        Version::V0_1_0
    }

    fn add(&self, config: &Config, target: &Target) -> Result<Report> {
        let previous = config.previous_result()?;
        let mut pod = target.open()?.rtnl;
        pod.set_up(LOOPBACK_INDEX)?;
        if let Some(report) = previous {
            return Ok(report);
        }
        let mut report = Report::default();
        let interface = report.add_interface(DEVICE, Mac([0; 6]), pod.link(DEVICE)?.mtu, &target.netns_path);
        for address in pod.addresses_of(LOOPBACK_INDEX)? {
            report.add_ip(interface, address, None);
        }
        Ok(report)
    }

    fn check(&self, _: &Config, target: &Target) -> Result<()> {
        if target.open()?.rtnl.link(DEVICE)?.up { Ok(()) } else { Code::CheckFailed.fail("lo is down") }
    }

    fn delete(&self, _: &Config, target: &Target) -> Result<()> {
        match target.open() {
            Ok(mut pod) => Ok(pod.rtnl.set_down(LOOPBACK_INDEX)?),
            // Gone, or the host's own, whose `lo` is not a pod's to lower.
            Err(error) if error.code == Code::BadNamespace => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// For `cni check` alone. ADD must keep taking any key, as the `loopback` that the agent installs always has.
pub fn validate(config: &Config) -> Result<()> {
    refuse_others(config, TYPE, &[], &[])
}
