//! The Tables as the contents of one family's table: all of them, or the two sides of a change.

use std::net::IpAddr;

use podwire_model::Family;
use podwire_model::gates::{PolicyDelta, Subject};
use podwire_model::host::Attachment;
use podwire_model::tables::{ClusterIpOwner, Frontend, FrontendKey, Tables};

use super::shared::{Use, Users};
use super::{Edits, Layout, frontends, gates, skeleton};
use crate::nft::{Contents, Tuple, Value};

pub(super) struct Wanted<'a> {
    pub family: Family,
    /// As the kernel has it, or is about to with [`Wanted::whole`].
    pub layout: &'a Layout,
    pub users: &'a mut Users,
}

impl Wanted<'_> {
    pub fn whole(mut self, tables: &Tables, pods: &[Attachment]) -> Contents {
        let family = self.family;
        let mut contents = skeleton::skeleton(family, self.layout);
        for (&key, frontend) in &tables.frontends {
            self.frontend(&mut contents, Use::Begins, key, frontend);
        }
        for (&address, &owner) in &tables.cluster_ips {
            self.cluster_ip(&mut contents, address, Some(owner));
        }
        pods.iter().for_each(|pod| skeleton::add_pod(&mut contents, family, pod));
        for (&address, subject) in &tables.policy.subjects {
            self.subject(&mut contents, Use::Begins, address, subject);
        }
        for (&id, group) in &tables.policy.groups {
            gates::add_group(&mut contents, family, (id, group.of_ports), true, &group.members);
        }
        for (&id, block) in &tables.policy.blocks {
            gates::add_block(&mut contents, family, id, block);
        }
        contents
    }

    /// Before and after, with only what the edits touch.
    pub fn sides(mut self, edits: Edits) -> (Contents, Contents) {
        let family = self.family;
        let (mut before, mut after) = match edits.layout {
            Some(layout) => (skeleton::skeleton(family, self.layout), skeleton::skeleton(family, layout)),
            None => Default::default(),
        };
        // New uses are counted first, so that what is needed before and after is never touched.
        for edit in edits.frontends {
            edit.after.iter().for_each(|it| self.frontend(&mut after, Use::Begins, edit.key, it));
        }
        for edit in edits.frontends {
            edit.before.iter().for_each(|it| self.frontend(&mut before, Use::Ends, edit.key, it));
        }
        for edit in edits.cluster_ips {
            self.cluster_ip(&mut before, edit.key, edit.before);
            self.cluster_ip(&mut after, edit.key, edit.after);
        }
        edits.pods_gone.iter().for_each(|pod| skeleton::add_pod(&mut before, family, pod));
        edits.pods_new.iter().for_each(|pod| skeleton::add_pod(&mut after, family, pod));
        if let Some(delta) = edits.policy {
            self.policy(&mut before, &mut after, delta);
        }
        (before, after)
    }

    fn policy(&mut self, before: &mut Contents, after: &mut Contents, delta: &PolicyDelta) {
        for edit in &delta.subjects {
            edit.after.iter().for_each(|it| self.subject(after, Use::Begins, edit.key, it));
        }
        for edit in &delta.subjects {
            edit.before.iter().for_each(|it| self.subject(before, Use::Ends, edit.key, it));
        }
        for edit in &delta.groups {
            let group = (edit.id, edit.of_ports);
            gates::add_group(before, self.family, group, edit.existed, &edit.left);
            gates::add_group(after, self.family, group, edit.exists, &edit.joined);
        }
        for edit in &delta.blocks {
            edit.before.iter().for_each(|block| gates::add_block(before, self.family, edit.key, block));
            edit.after.iter().for_each(|block| gates::add_block(after, self.family, edit.key, block));
        }
    }

    fn frontend(&mut self, contents: &mut Contents, change: Use, key: FrontendKey, frontend: &Frontend) {
        if key.family() == self.family {
            self.users.count(self.family, change, contents, |into, uses| {
                frontends::expand(key, frontend, into, uses)
            });
        }
    }

    fn subject(&mut self, contents: &mut Contents, change: Use, address: IpAddr, subject: &Subject) {
        if Family::of(address) == self.family {
            self.users.count(self.family, change, contents, |into, uses| {
                gates::expand(address, subject, into, uses)
            });
        }
    }

    fn cluster_ip(&self, contents: &mut Contents, address: IpAddr, owner: Option<ClusterIpOwner>) {
        let set = match owner.filter(|_| Family::of(address) == self.family) {
            Some(ClusterIpOwner::Podwire) => skeleton::CLUSTER_IPS,
            Some(ClusterIpOwner::OtherProxy) => skeleton::OTHER_CLUSTER_IPS,
            None => return,
        };
        contents.insert(set, Tuple::default().address(address), Value::None);
    }
}
