//! What this node's pods have looked up. The DNS thread notes it here, and holds an answer back until
//! the reconciler has put its addresses into the kernel, if a rule by DNS name needs them there.

mod client;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use podwire_dns::{Answer, Hold, Observer};
use podwire_model::Name;
use podwire_model::host::Attachment;

pub(crate) use self::client::{Client, MAX_PAIRS};

/// However long an answer's TTL, its addresses are admitted for no longer.
const MAX_TTL: u32 = 86_400;

pub(crate) struct Lookups {
    clients: Mutex<Clients>,
    min_ttl: u32,
    /// Tells the reconciler that an answer waits for it. It must not block.
    wake: Box<dyn Fn() + Send + Sync>,
}

/// A pod may ask over one family about the other, so it is one client under all its addresses.
#[derive(Default)]
pub(crate) struct Clients {
    links: HashMap<IpAddr, u32>,
    by_link: BTreeMap<u32, Client>,
}

impl Lookups {
    pub fn new(min_ttl: u32, wake: impl Fn() + Send + Sync + 'static) -> Lookups {
        Lookups { clients: Mutex::default(), min_ttl: min_ttl.clamp(1, MAX_TTL), wake: Box::new(wake) }
    }

    /// The names for which a local pod was recently given `server`: the latest question first, then the
    /// aliases that it led through.
    pub fn names(&self, client: IpAddr, server: IpAddr) -> Vec<Name> {
        self.clients().get(client).map(|client| client.names(server)).unwrap_or_default()
    }

    /// Every answer to a pod waits while this is held.
    pub fn clients(&self) -> MutexGuard<'_, Clients> {
        self.clients.lock()
    }
}

impl Observer for Lookups {
    fn answered(&self, client: IpAddr, answer: Answer<'_>) -> Option<Hold> {
        let now = Instant::now();
        let until = now + Duration::from_secs(answer.ttl.clamp(self.min_ttl, MAX_TTL).into());
        let hold = self.clients().get(client)?.was_given(answer.names, answer.addresses, until)?;
        (self.wake)();
        Some(hold)
    }
}

impl Clients {
    pub fn add(&mut self, pod: &Attachment) -> &mut Client {
        self.links.extend(pod.addresses.iter().map(|&address| (address, pod.link_index)));
        self.by_link.entry(pod.link_index).insert_entry(Client::new(pod)).into_mut()
    }

    /// Answers that wait for it fail.
    pub fn remove(&mut self, pod: &Attachment) -> Option<Client> {
        self.links.retain(|_, link| *link != pod.link_index);
        self.by_link.remove(&pod.link_index)
    }

    pub fn get(&mut self, address: IpAddr) -> Option<&mut Client> {
        self.by_link.get_mut(self.links.get(&address)?)
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Client> {
        self.by_link.values_mut()
    }
}
