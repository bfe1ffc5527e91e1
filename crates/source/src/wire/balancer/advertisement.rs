//! L2Advertisement, BGPAdvertisement, and MetalLB's Community.

use podwire_model::Name;
use podwire_model::balancer::{self, Community, CommunityAliases, Coverage, Resource};
use serde::Deserialize;

use super::{Spec, leave_out, number};
use crate::wire::check::Quoted;
use crate::wire::policy::LabelSelector;
use crate::wire::{Check, Meta, Unknown};

/// So many large ones still leave a BGP message room for its routes.
const MAX_COMMUNITIES: usize = 200;
const COMMUNITY_FIX: &str = "write one such as 65000:100 or large:65000:1:2";

/// The shared fields are written twice, because an error inside a flattened struct would lose its path.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct L2Advertisement {
    ip_address_pools: Vec<String>,
    ip_address_pool_selectors: Vec<LabelSelector>,
    node_selectors: Vec<LabelSelector>,
    service_selectors: Vec<LabelSelector>,
    interfaces: Vec<String>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BgpAdvertisement {
    ip_address_pools: Vec<String>,
    ip_address_pool_selectors: Vec<LabelSelector>,
    node_selectors: Vec<LabelSelector>,
    service_selectors: Vec<LabelSelector>,
    aggregation_length: Option<i64>,
    aggregation_length_v6: Option<i64>,
    local_pref: i64,
    communities: Vec<String>,
    peers: Vec<String>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Communities {
    communities: Vec<Alias>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Alias {
    name: String,
    value: String,
}

fn names(texts: &[String]) -> Vec<Name> {
    texts.iter().map(Into::into).collect()
}

fn coverage(
    pools: &[String],
    [by_label, nodes, services]: [&[LabelSelector]; 3],
    check: &mut Check,
) -> Coverage {
    Coverage {
        pools: names(pools),
        pool_selectors: check.selectors("spec.ipAddressPoolSelectors", by_label),
        node_selectors: check.selectors("spec.nodeSelectors", nodes),
        service_selectors: check.selectors("spec.serviceSelectors", services),
    }
}

impl Spec for L2Advertisement {
    fn read(self, _: &Meta, check: &mut Check) -> Option<Resource> {
        check.unknown_fields("spec", &self.unknown);
        let is_link = |text: &str| {
            (1..16).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/')
        };
        // They stay in the list, which would otherwise stand for every link once it is empty.
        for bad in self.interfaces.iter().filter(|text| !is_link(text)) {
            let cause = format!("{} in spec.interfaces cannot be the name of a link", Quoted(bad));
            check.refuse("InvalidName", cause, "write it as `ip link` shows it; until then it matches none");
        }
        let selectors = [&self.ip_address_pool_selectors[..], &self.node_selectors, &self.service_selectors];
        Some(Resource::Layer2(balancer::L2Advertisement {
            name: check.name(),
            coverage: coverage(&self.ip_address_pools, selectors, check),
            interfaces: names(&self.interfaces),
        }))
    }
}

impl Spec for BgpAdvertisement {
    fn read(self, _: &Meta, check: &mut Check) -> Option<Resource> {
        let length = number(check, "spec.aggregationLength", self.aggregation_length.unwrap_or(32), 1, 32)?;
        let length_v6 =
            number(check, "spec.aggregationLengthV6", self.aggregation_length_v6.unwrap_or(128), 1, 128)?;
        if !self.service_selectors.is_empty() && (length, length_v6) != (32, 128) {
            let cause = "spec.serviceSelectors picks Services, and an aggregate would announce others too";
            return leave_out(
                check,
                "InvalidChoice",
                cause.into(),
                "remove the selectors or the aggregation",
            );
        }
        let local_pref: u32 = number(check, "spec.localPref", self.local_pref, 0, u32::MAX.into())?;
        let (communities, community_aliases) = communities(&self.communities, check)?;
        check.unknown_fields("spec", &self.unknown);
        let selectors = [&self.ip_address_pool_selectors[..], &self.node_selectors, &self.service_selectors];
        Some(Resource::Bgp(balancer::BgpAdvertisement {
            name: check.name(),
            coverage: coverage(&self.ip_address_pools, selectors, check),
            aggregation_length: length,
            aggregation_length_v6: length_v6,
            local_pref: Some(local_pref).filter(|&preference| preference != 0),
            communities,
            community_aliases,
            peers: names(&self.peers),
        }))
    }
}

/// A route without one of its communities could spread further than is meant, so one bad entry costs all.
fn communities(texts: &[String], check: &mut Check) -> Option<(Vec<Community>, Vec<Name>)> {
    if texts.len() > MAX_COMMUNITIES {
        let cause = format!("spec.communities has over {MAX_COMMUNITIES} entries");
        return leave_out(check, "TooLarge", cause, "use fewer");
    }
    let (mut communities, mut aliases) = (Vec::new(), Vec::new());
    for text in texts {
        match text.parse() {
            Ok(community) => communities.push(community),
            Err(_) if !text.is_empty() && !text.contains(':') => aliases.push(text.into()),
            Err(_) => {
                let cause = format!("{} in spec.communities is no community", Quoted(text));
                return leave_out(check, "InvalidCommunity", cause, COMMUNITY_FIX);
            }
        }
    }
    Some((communities, aliases))
}

impl Spec for Communities {
    fn read(self, _: &Meta, check: &mut Check) -> Option<Resource> {
        check.unknown_fields("spec", &self.unknown);
        let mut aliases = Vec::new();
        for (index, Alias { name, value }) in self.communities.iter().enumerate() {
            match value.parse() {
                Ok(community) => aliases.push((name.into(), community)),
                Err(_) => check.refuse(
                    "InvalidCommunity",
                    format!("{} in spec.communities[{index}].value is no community", Quoted(value)),
                    &format!("{COMMUNITY_FIX}; until then {} is not defined", Quoted(name)),
                ),
            }
        }
        Some(Resource::Communities(CommunityAliases { name: check.name(), aliases }))
    }
}
