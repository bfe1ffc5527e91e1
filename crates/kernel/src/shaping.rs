//! Bandwidth limits, as token buckets on the host's side of a pod's veth, where the pod cannot lift them.
//!
//! Only what leaves a device can be queued. So what the pod sends takes a detour through an IFB device.

use podwire_model::capabilities::{Bandwidth, Limit};

use crate::Result;
use crate::route::qdisc::{Bucket, Side};
use crate::route::{Link, Rtnl};

/// No pod's link starts like this, since `q` is not a hexadecimal digit.
const OWN_IFB_PREFIX: &str = "pwq";
const OWN_IFB_DIGITS: usize = 12;
/// Before every other filter, so that none lets a packet pass the bucket by.
const REDIRECT_PRIORITY: u16 = 1;

/// Runtimes must name a burst and have none to name, so they send this or more.
const LEAST_FILLER_BITS: u64 = i32::MAX as u64;
/// In place of a filler: adds 3% to a transfer of three seconds, and carries a sender over a busy CPU.
const USUAL_BURST_MILLIS: u64 = 100;
const LARGEST_USUAL_BURST_BYTES: u64 = 16 << 20;
/// What the queue holds besides one burst.
const QUEUE_MILLIS: u64 = 25;
/// The queue is the node's memory.
const LARGEST_QUEUE_BYTES: u64 = 64 << 20;
const ETHERNET_HEADER_BYTES: u64 = 14;

/// The name of the IFB device for one of podwire's own pod links.
pub fn own_ifb(link: &str) -> String {
    format!("{OWN_IFB_PREFIX}{}", link.get(OWN_IFB_PREFIX.len()..).unwrap_or_default())
}

pub fn is_own_ifb(name: &str) -> bool {
    name.strip_prefix(OWN_IFB_PREFIX)
        .is_some_and(|rest| rest.len() == OWN_IFB_DIGITS && rest.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Writes what is missing of these limits, and tells what that was. `link` is the host's end of the veth, and
/// `ifb` the name for the device that an egress limit needs. A direction without a limit is left alone.
pub fn apply(rtnl: &mut Rtnl, link: &Link, ifb: &str, bandwidth: Bandwidth) -> Result<Vec<String>> {
    Shaper { rtnl, link, writes: true, differences: Vec::new() }.run(ifb, bandwidth)
}

/// How the kernel differs from what [`apply`] makes, in words. Changes nothing.
pub fn differences(rtnl: &mut Rtnl, link: &Link, ifb: &str, bandwidth: Bandwidth) -> Result<Vec<String>> {
    Shaper { rtnl, link, writes: false, differences: Vec::new() }.run(ifb, bandwidth)
}

/// Removes the IFB device, if there is one. All else goes with the pod's link.
pub fn remove(rtnl: &mut Rtnl, ifb: &str) -> Result<()> {
    rtnl.find_link(ifb)?.map_or(Ok(()), |ifb| rtnl.delete_link(ifb.index))
}

struct Shaper<'a> {
    rtnl: &'a mut Rtnl,
    link: &'a Link,
    writes: bool,
    differences: Vec<String>,
}

impl Shaper<'_> {
    fn run(mut self, ifb: &str, bandwidth: Bandwidth) -> Result<Vec<String>> {
        if let Some(limit) = bandwidth.ingress {
            self.hold(self.link, limit)?;
        }
        if let Some(limit) = bandwidth.egress
            && let Some(ifb) = self.ifb(ifb)?
        {
            self.hold(&ifb, limit)?;
            self.redirect(&ifb)?;
        }
        Ok(self.differences)
    }

    /// Notes a difference, and says whether to mend it.
    fn differs(&mut self, difference: String) -> bool {
        self.differences.push(difference);
        self.writes
    }

    fn hold(&mut self, device: &Link, limit: Limit) -> Result<()> {
        let wanted = bucket(limit, self.link.mtu);
        let difference = match self.rtnl.bucket(device)? {
            Some(actual) if wanted.is_met_by(actual) => return Ok(()),
            Some(_) => format!("the token bucket of {} is not the one for {limit}", device.name),
            None => format!("{} has no token bucket for {limit}", device.name),
        };
        if self.differs(difference) { self.rtnl.set_bucket(device, wanted) } else { Ok(()) }
    }

    fn ifb(&mut self, name: &str) -> Result<Option<Link>> {
        let ifb = match self.rtnl.find_link(name)? {
            Some(ifb) if ifb.up || !self.differs(format!("{name} is down")) => return Ok(Some(ifb)),
            Some(ifb) => ifb,
            None if self.differs(format!("there is no IFB device {name}")) => {
                self.rtnl.add_ifb(name, self.link.mtu)?;
                self.rtnl.link(name)?
            }
            None => return Ok(None),
        };
        self.rtnl.forgo_link_local(ifb.index)?;
        self.rtnl.set_up(ifb.index)?;
        Ok(Some(ifb))
    }

    fn redirect(&mut self, ifb: &Link) -> Result<()> {
        let mut filters = self.rtnl.filters(self.link, Side::Ingress)?;
        filters.retain(|filter| filter.priority == REDIRECT_PRIORITY);
        if filters.iter().any(|filter| filter.redirect == Some(ifb.index))
            || !self.differs(format!("{} does not redirect to {}", self.link.name, ifb.name))
        {
            return Ok(());
        }
        if !filters.is_empty() {
            self.rtnl.delete_filters(self.link, Side::Ingress, REDIRECT_PRIORITY)?;
        }
        self.rtnl.add_redirect(self.link, REDIRECT_PRIORITY, ifb)
    }
}

/// A burst that somebody chose is kept, unless a full frame would never pass it.
fn bucket(limit: Limit, mtu: u32) -> Bucket {
    let bytes_per_second = (limit.bits_per_second / 8).max(1);
    let bytes_in = |millis: u64| bytes_per_second.saturating_mul(millis) / 1000;
    let frame = u64::from(mtu) + ETHERNET_HEADER_BYTES;
    let burst = match limit.burst_bits {
        0 | LEAST_FILLER_BITS.. => bytes_in(USUAL_BURST_MILLIS).min(LARGEST_USUAL_BURST_BYTES).max(2 * frame),
        chosen => (chosen / 8).max(frame),
    };
    let queue = (burst + bytes_in(QUEUE_MILLIS)).min(LARGEST_QUEUE_BYTES);
    Bucket { bytes_per_second, burst_bytes: burst as u32, queue_bytes: queue as u32 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn f06_a_filler_burst_is_brought_into_proportion_and_a_chosen_one_stays() {
        let burst =
            |bits_per_second, burst_bits| bucket(Limit { bits_per_second, burst_bits }, 1450).burst_bytes;
        for filler in [0, (1 << 31) - 1, (1 << 32) - 1, 34_359_738_359, u64::MAX] {
            assert_eq!(burst(10_000_000, filler), 125_000);
            assert_eq!(burst(1000, filler), 2 * 1464);
            assert_eq!(burst(u64::MAX, filler), 16 << 20);
        }
        assert_eq!(burst(10_000_000, 80_000_000), 10_000_000);
        assert_eq!(burst(123, 456), 1464);
    }
}
