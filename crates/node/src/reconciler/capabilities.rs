//! Keeps pods' bandwidth limits in force.

use podwire_kernel::route::Rtnl;
use podwire_kernel::{Result, shaping};
use podwire_model::Printable;
use podwire_model::host::Attachment;

use super::Reconciler;
use super::faults::Part;

impl Reconciler {
    /// Runs at each inspection, after links and routes.
    pub(super) fn repair_bandwidth(&mut self) {
        let (mut mended, mut faults) = (Vec::new(), Vec::new());
        for pod in self.pods.iter().filter(|pod| pod.bandwidth.ingress.or(pod.bandwidth.egress).is_some()) {
            let name = pod.pod.as_ref().map_or_else(|| format!("on {}", pod.link), ToString::to_string);
            let subject = format!("the bandwidth limit of pod {}", Printable(&name));
            match shape(&mut self.rtnl, pod) {
                Ok(differences) if differences.is_empty() => {}
                Ok(differences) => mended.push(format!("{subject} ({})", differences.join("; "))),
                // A pod can go at any moment.
                Err(error) if error.is(nix::libc::ENODEV) => {}
                Err(error) => faults.push(format!("{subject} is not in force: {error}")),
            }
        }
        self.faults.set(Part::Bandwidth, faults);
        mended.into_iter().for_each(|what| self.repairs.note(what));
    }
}

fn shape(rtnl: &mut Rtnl, pod: &Attachment) -> Result<Vec<String>> {
    let Some(link) = rtnl.link_at(pod.link_index)? else { return Ok(Vec::new()) };
    shaping::apply(rtnl, &link, &shaping::own_ifb(&pod.link), pod.bandwidth)
}
