//! This node's pods, and those that have gone lately: a record is made a moment after its packet, and
//! another node's record is given its names much later.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;

use podwire_model::flow::Tenancy;
use podwire_model::host::Attachment;

const MOST_FORMER: usize = 256;

#[derive(Default)]
pub(super) struct Tenants {
    by_link: BTreeMap<u32, Tenancy>,
    former: VecDeque<Tenancy>,
}

impl Tenants {
    pub fn replace(&mut self, gone: &[Attachment], new: &[Attachment], found: bool, now: i64) {
        for tenancy in gone.iter().filter_map(|pod| self.by_link.remove(&pod.link_index)) {
            if self.former.len() == MOST_FORMER {
                self.former.pop_front();
            }
            self.former.push_back(Tenancy { until: Some(now), ..tenancy });
        }
        self.by_link.extend(new.iter().filter_map(|new| {
            let (pod, addresses) = (new.pod.clone()?, new.addresses.clone());
            Some((new.link_index, Tenancy { pod, addresses, from: (!found).then_some(now), until: None }))
        }));
    }

    pub fn all(&self) -> impl Iterator<Item = &Tenancy> {
        self.by_link.values().chain(&self.former)
    }

    pub fn at(&self, address: IpAddr, unix_millis: i64) -> Option<&Tenancy> {
        Tenancy::find(self.all(), address, unix_millis)
    }

    pub fn behind(&self, link: u32) -> Option<&Tenancy> {
        self.by_link.get(&link)
    }
}

#[cfg(test)]
mod tests {
    use podwire_model::ObjectName;

    use super::*;

    #[test]
    fn f27_a_reused_address_is_named_after_the_pod_that_had_it_then() {
        let address = IpAddr::from([10, 244, 0, 2]);
        let pod = |name: &str, link_index| Attachment {
            container_id: name.into(),
            interface: "eth0".into(),
            pod: Some(ObjectName::new("shop", name)),
            pod_uid: None,
            link: name.into(),
            link_index,
            mtu: 1450,
            addresses: vec![address],
            ..Attachment::default()
        };
        let mut tenants = Tenants::default();
        tenants.replace(&[], &[pod("old", 1)], true, 5_000);
        tenants.replace(&[pod("old", 1)], &[], false, 10_000);
        tenants.replace(&[], &[pod("new", 2)], false, 20_000);
        let names = [0, 10_100, 15_000, 19_900, 90_000]
            .map(|time| tenants.at(address, time).map(|tenancy| tenancy.pod.name.as_str()));
        assert_eq!(names, [Some("old"), Some("old"), None, Some("new"), Some("new")]);
    }
}
