//! What host ports need besides their rules.

use podwire_kernel::rules::HostPorts;
use podwire_model::addr;
use podwire_model::host::Attachment;

use super::Reconciler;
use super::faults::Part;

impl Reconciler {
    pub(super) fn host_ports(&self) -> HostPorts {
        // Other nodes send their queries to the gateway while their own agent is away.
        let dns_addresses = self.fabric.iter().filter(|it| !it.dns_addresses.is_empty()).flat_map(|fabric| {
            fabric.pod_ranges.iter().copied().map(addr::gateway).chain(fabric.dns_addresses.iter().copied())
        });
        HostPorts::of(&self.compiled_pods, dns_addresses)
    }

    /// Lets a connection to 127.0.0.1 go on to the pods that have host ports. The rules keep the way
    /// back closed. Returns the sysctls that it had to write.
    pub(super) fn route_localhost_to_pods(&mut self) -> Vec<String> {
        let wants_it =
            |pod: &&Attachment| !pod.host_ports.is_empty() && pod.addresses.iter().any(|it| it.is_ipv4());
        let (mut written, mut faults) = (Vec::new(), Vec::new());
        for pod in self.compiled_pods.iter().filter(wants_it) {
            let key = format!("ipv4/conf/{}/route_localnet", pod.link);
            match self.sysctls.set(&key, 1) {
                Ok(wrote) => written.extend(wrote.then_some(key)),
                Err(error) if error.is(nix::libc::ENOENT) => {}
                Err(error) => faults.push(format!("{error}; host ports do not answer on 127.0.0.1")),
            }
        }
        self.faults.set(Part::HostPorts, faults);
        written
    }
}
