//! Deletes the tracked connections of pods that are gone, so that the next pod at an address has none.
//!
//! Walking conntrack is slow, so it has a thread of its own, and only a pod that gets such an address
//! waits for it.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use ipnet::IpNet;
use parking_lot::Mutex;
use podwire_kernel::conntrack::Conntrack;
use podwire_model::{Family, addr};

const RETRY: Duration = Duration::from_secs(1);

/// Addresses that no pod has.
#[derive(Clone)]
struct Vacancy {
    ranges: Vec<IpNet>,
    except: HashSet<IpAddr>,
}

impl Vacancy {
    fn contains(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|range| range.contains(&address)) && !self.except.contains(&address)
    }
}

pub(crate) struct Leftovers {
    /// Each stays until it has been swept.
    due: Arc<Mutex<Vec<Vacancy>>>,
    wake: mpsc::Sender<()>,
    spared: Vec<IpAddr>,
}

impl Leftovers {
    pub fn start() -> Result<Leftovers> {
        let (mut conntrack, due) = (Conntrack::open()?, Arc::new(Mutex::new(Vec::new())));
        let (wake, woken) = mpsc::channel();
        let leftovers = Leftovers { due: due.clone(), wake, spared: Vec::new() };
        std::thread::Builder::new().name("leftovers".into()).spawn(move || {
            while woken.recv().is_ok() {
                let (began, batch): (_, Vec<Vacancy>) = (Instant::now(), due.lock().clone());
                while let Err(error) = sweep(&mut conntrack, &batch) {
                    tracing::warn!("{error}");
                    std::thread::sleep(RETRY);
                }
                due.lock().drain(..batch.len());
                // When many pods go at once, a large table would otherwise take a whole core.
                std::thread::sleep(began.elapsed().min(RETRY));
            }
        })?;
        Ok(leftovers)
    }

    pub fn sweep(&self, freed: impl IntoIterator<Item = IpAddr>) {
        let freed = freed.into_iter().filter(|address| !self.spared.contains(address));
        self.add(Vacancy { ranges: freed.map(IpNet::from).collect(), except: HashSet::new() });
    }

    /// These are in use, though by none of podwire's pods.
    pub fn spare(&mut self, addresses: impl IntoIterator<Item = IpAddr>) {
        self.spared = addresses.into_iter().collect();
    }

    /// For the pods that went while no agent ran.
    pub fn sweep_all_but(&self, ranges: &[IpNet], in_use: impl IntoIterator<Item = IpAddr>) {
        // flannel gave the node a range's very first address, and connections from then may last.
        let own = ranges.iter().flat_map(|&range| [range.network(), addr::gateway(range)]);
        let except = in_use.into_iter().chain(own).chain(self.spared.iter().copied()).collect();
        self.add(Vacancy { ranges: ranges.to_vec(), except });
    }

    fn add(&self, vacancy: Vacancy) {
        if !vacancy.ranges.is_empty() {
            self.due.lock().push(vacancy);
            let _ = self.wake.send(());
        }
    }

    pub fn remain_at(&self, address: IpAddr) -> bool {
        self.due.lock().iter().any(|vacancy| vacancy.contains(address))
    }
}

fn sweep(conntrack: &mut Conntrack, batch: &[Vacancy]) -> podwire_kernel::Result<()> {
    let vacant = |address| batch.iter().any(|vacancy| vacancy.contains(address));
    for family in Family::BOTH {
        if batch.iter().flat_map(|vacancy| &vacancy.ranges).any(|&range| Family::of_range(range) == family) {
            conntrack.delete(family, None, |flow| vacant(flow.client.ip()) || vacant(flow.server.ip()))?;
        }
    }
    Ok(())
}
