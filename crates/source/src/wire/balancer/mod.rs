//! The resources of load balancers and BGP. podwire's and MetalLB's have the same fields, and only MetalLB's
//! have a namespace.
//!
//! To leave an object out withdraws addresses that are in use, so that is kept for the faults that could
//! otherwise announce the wrong thing, or to the wrong router. Each problem says what holds meanwhile.

mod advertisement;
mod peer;
mod pool;
pub(super) mod request;
mod secret;
#[cfg(test)]
mod tests;

use podwire_model::balancer::Resource;
use podwire_model::cluster::Object;
use serde::Deserialize;

pub use self::advertisement::{BgpAdvertisement, Communities, L2Advertisement};
pub use self::peer::Peer;
pub use self::pool::Pool;
pub use self::secret::Secret;
use super::{Check, Meta, Wire};

const LEFT_OUT: &str = "until then the object is left out";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Custom<S> {
    spec: S,
}

pub trait Spec {
    fn read(self, meta: &Meta, check: &mut Check) -> Option<Resource>;
}

impl<S: Spec> Wire for Custom<S> {
    fn validate(self, meta: &Meta, check: &mut Check) -> Option<Object> {
        self.spec.read(meta, check).map(|resource| Object::Balancing(Box::new(resource)))
    }
}

/// For a fault that costs the whole object.
fn leave_out<T>(check: &mut Check, reason: &str, cause: String, fix: &str) -> Option<T> {
    check.refuse_first(reason, cause, &format!("{fix}; {LEFT_OUT}"));
    None
}

fn number<T: TryFrom<i64>>(check: &mut Check, field: &str, number: i64, least: i64, most: i64) -> Option<T> {
    T::try_from(number).ok().filter(|_| (least..=most).contains(&number)).or_else(|| {
        leave_out(check, "InvalidNumber", format!("{field} is {number}"), &format!("use {least} to {most}"))
    })
}
