//! Joins what the CNI plugin has wired on this node with the Pod objects that carry its labels.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use podwire_model::ObjectName;
use podwire_model::cluster::Pod;
use podwire_model::host::Attachment;

use super::census::Resident;

#[derive(Debug)]
pub(super) struct Local {
    pub attachment: Attachment,
    /// As last known: a pod keeps its policy from a forced deletion to its end, and a static pod while
    /// its mirror is made anew.
    pub resident: Option<Arc<Resident>>,
    /// It has been through a compilation without being held, so it may have connections.
    pub running: bool,
}

#[derive(Debug, Default)]
pub(super) struct Locals {
    objects: HashMap<ObjectName, Pod>,
    pub all: Vec<Local>,
    /// Those that an earlier network's pods have.
    old_addresses: Vec<IpAddr>,
}

impl Locals {
    /// Says whether that changes anything.
    pub fn set_object(&mut self, name: ObjectName, pod: Option<Pod>) -> bool {
        let pod = pod.filter(|pod| !pod.host_network);
        let changes = self.objects.get(&name) != pod.as_ref();
        match pod {
            Some(pod) => self.objects.insert(name, pod),
            None => self.objects.remove(&name),
        };
        changes
    }

    pub fn set_attachments(&mut self, attachments: &[Attachment]) {
        let mut before: HashMap<u32, Local> =
            self.all.drain(..).map(|local| (local.attachment.link_index, local)).collect();
        self.all.extend(attachments.iter().cloned().map(|attachment| {
            match before.remove(&attachment.link_index).filter(|it| it.attachment.link == attachment.link) {
                Some(known) => Local { attachment, ..known },
                None => Local { attachment, resident: None, running: false },
            }
        }));
    }

    /// Says whether that changes anything.
    pub fn set_old_addresses(&mut self, addresses: &[IpAddr]) -> bool {
        std::mem::replace(&mut self.old_addresses, addresses.to_vec()) != addresses
    }

    /// One for each address. The plugin knows nothing of them, so their statuses must do.
    pub fn of_the_old_network(&self) -> Vec<Arc<Resident>> {
        let holder = |address: &IpAddr| {
            let claims = self.objects.values().filter(|pod| pod.addresses.contains(address));
            let pod = claims.max_by_key(|pod| (!pod.terminating, pod.created, &pod.name))?;
            Some(Arc::new(Pod { addresses: vec![*address], ..pod.clone() }.into()))
        };
        self.old_addresses.iter().filter_map(holder).collect()
    }

    pub fn identify(&mut self) {
        for Local { attachment, resident, .. } in &mut self.all {
            // A successor of the same name must not lend its labels, nor borrow the old ones.
            let same_uid = |pod: &&Pod| {
                pod.uid.is_empty() || attachment.pod_uid.as_ref().is_none_or(|uid| pod.uid == uid)
            };
            let object = match &attachment.pod {
                Some(name) => self.objects.get(name).filter(same_uid),
                // A long name does not fit the link's alias, from which lost records are rebuilt.
                None => (self.objects.values().filter(same_uid))
                    .filter(|pod| {
                        attachment.pod_uid.as_ref().is_some_and(|uid| pod.uid == uid)
                            || pod.addresses.iter().any(|address| attachment.addresses.contains(address))
                    })
                    .max_by_key(|pod| (pod.created, &pod.name)),
            };
            if let Some(pod) = object {
                *resident =
                    Some(Arc::new(Pod { addresses: attachment.addresses.clone(), ..pod.clone() }.into()));
            }
        }
    }
}
