//! IPAddressPool.

use podwire_model::balancer::{AddressPool, AddressRange, Resource, ServiceAllocation};
use serde::Deserialize;

use super::{Spec, leave_out};
use crate::wire::check::Quoted;
use crate::wire::policy::LabelSelector;
use crate::wire::{Check, Meta, Unknown};

const MAX_RANGES: usize = 10_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pool {
    addresses: Vec<String>,
    auto_assign: Option<bool>,
    #[serde(rename = "avoidBuggyIPs")]
    avoid_buggy_ips: bool,
    service_allocation: Option<Allocation>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocation {
    priority: i64,
    namespaces: Vec<String>,
    namespace_selectors: Vec<LabelSelector>,
    service_selectors: Vec<LabelSelector>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Spec for Pool {
    fn read(self, meta: &Meta, check: &mut Check) -> Option<Resource> {
        if self.addresses.len() > MAX_RANGES {
            let cause = format!("spec.addresses has over {MAX_RANGES} entries");
            return leave_out(check, "TooLarge", cause, "join neighbouring addresses into ranges");
        }
        let ranges = ranges(&self.addresses, check);
        if ranges.is_empty() {
            let fix = "add a range such as 192.0.2.10-192.0.2.20";
            return leave_out(
                check,
                "NoAddresses",
                "spec.addresses has no range that can be used".into(),
                fix,
            );
        }
        check.unknown_fields("spec", &self.unknown);
        Some(Resource::Pool(AddressPool {
            name: check.name(),
            created: meta.created(),
            labels: meta.labels.iter().collect(),
            ranges,
            auto_assign: self.auto_assign.unwrap_or(true),
            avoid_buggy_ips: self.avoid_buggy_ips,
            allocation: self.service_allocation.map(|allocation| allocation.read(check)),
        }))
    }
}

fn ranges(texts: &[String], check: &mut Check) -> Vec<AddressRange> {
    let mut ranges: Vec<AddressRange> = Vec::new();
    for (index, text) in texts.iter().enumerate() {
        let (fault, fix) = match text.parse::<AddressRange>() {
            Err(_) => (
                "is no range".into(),
                "write a CIDR, or two addresses of one family with the lower first, as in 192.0.2.10-192.0.2.20",
            ),
            Ok(range) => match (range.special_part(), ranges.iter().find(|other| other.overlaps(range))) {
                (Some(special), _) => (
                    format!("overlaps the reserved range {special}"),
                    "use addresses that other hosts can reach",
                ),
                (_, Some(other)) => (format!("overlaps {other}"), "list each address once"),
                (None, None) => {
                    ranges.push(range);
                    continue;
                }
            },
        };
        let cause = format!("{} in spec.addresses[{index}] {fault}", Quoted(text));
        check.refuse("InvalidRange", cause, &format!("{fix}; until then that entry is left out"));
    }
    ranges
}

impl Allocation {
    fn read(self, check: &mut Check) -> ServiceAllocation {
        const FIELD: &str = "spec.serviceAllocation";
        check.unknown_fields(FIELD, &self.unknown);
        let priority = u32::try_from(self.priority).ok();
        if priority.is_none() {
            let fix = format!("use 1 to {}; until then the pool comes last", u32::MAX);
            check.refuse("InvalidNumber", format!("{FIELD}.priority is {}", self.priority), &fix);
        }
        ServiceAllocation {
            priority: priority.filter(|&priority| priority != 0),
            namespaces: self.namespaces.iter().map(Into::into).collect(),
            namespace_selectors: check
                .selectors(&format!("{FIELD}.namespaceSelectors"), &self.namespace_selectors),
            service_selectors: check.selectors(&format!("{FIELD}.serviceSelectors"), &self.service_selectors),
        }
    }
}
