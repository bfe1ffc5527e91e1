//! Names the pods of other nodes, which an agent knows only while a policy needs them. Each node's own agent
//! is asked, because it also knows who had an address before.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use podwire_model::Name;
use podwire_model::control::{Reply, Request};
use podwire_model::flow::{Entry, Tenancy};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use crate::cli::agents::{AT_ONCE, Agents};

/// An answer, or the lack of one, holds for this long.
const LONGEST_GAP: Duration = Duration::from_secs(30);
/// However many addresses are unknown, a node is asked no more often.
const SHORTEST_GAP: Duration = Duration::from_millis(500);
/// An address that nobody had is not asked about again for this long.
const VACANCY: Duration = Duration::from_secs(5);
/// Records wait no longer for their names.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Directory {
    agents: RefCell<Rc<Agents>>,
    nodes: RefCell<BTreeMap<Name, Rc<Mutex<Known>>>>,
}

#[derive(Default)]
struct Known {
    tenancies: Vec<Tenancy>,
    asked: Option<Instant>,
    silent: bool,
    vacant: BTreeMap<IpAddr, Instant>,
}

/// Addresses, each at a time.
type Wanted = BTreeSet<(IpAddr, i64)>;

impl Directory {
    pub fn new(agents: Agents) -> Directory {
        Directory { agents: RefCell::new(Rc::new(agents)), nodes: RefCell::default() }
    }

    pub fn agents(&self) -> Rc<Agents> {
        self.agents.borrow().clone()
    }

    pub fn set_agents(&self, agents: Agents) {
        self.agents.replace(Rc::new(agents));
    }

    /// For when a node's agent has been replaced.
    pub fn forget(&self, node: &Name) {
        self.nodes.borrow_mut().remove(node);
    }

    pub async fn name(&self, entries: &mut [Arc<Entry>]) {
        let mut wanted: BTreeMap<Name, Wanted> = BTreeMap::new();
        for entry in entries.iter() {
            let Entry::Flow(flow) = &**entry else { continue };
            for (end, node) in flow.ends().into_iter().filter_map(|end| Some((end, end.node.as_ref()?))) {
                if flow.lacks_name(end) {
                    wanted.entry(node.clone()).or_default().insert((end.address, flow.unix_millis));
                }
            }
        }
        let asked = stream::iter(wanted).map(|(node, wanted)| async move {
            let tenancies = self.tenancies(&node, &wanted).await;
            (node, tenancies)
        });
        let found: BTreeMap<_, _> = asked.buffer_unordered(AT_ONCE).collect().await;
        for entry in entries {
            let Entry::Flow(flow) = Arc::make_mut(entry) else { continue };
            let lacking = flow.ends().map(|end| flow.lacks_name(end));
            for (end, _) in [&mut flow.client, &mut flow.server].into_iter().zip(lacking).filter(|it| it.1) {
                let tenancies = end.node.iter().filter_map(|node| found.get(node)).flatten();
                end.pod = Tenancy::find(tenancies, end.address, flow.unix_millis).map(|it| it.pod.clone());
            }
        }
    }

    /// Those that have to do with the addresses.
    async fn tenancies(&self, node: &Name, wanted: &Wanted) -> Vec<Tenancy> {
        let (arrived, known) =
            (Instant::now(), self.nodes.borrow_mut().entry(node.clone()).or_default().clone());
        let known = &mut *known.lock().await;
        known.vacant.retain(|_, since| since.elapsed() < VACANCY);
        let stale = known.asked.is_none_or(|asked| {
            let news = asked < arrived && !known.silent && !known.unexplained(wanted).is_empty();
            news || asked.elapsed() > LONGEST_GAP
        });
        if stale {
            sleep_until(known.asked.map_or(arrived, |asked| asked + SHORTEST_GAP)).await;
            known.asked = Some(Instant::now());
            let pick = |reply| if let Reply::Tenancies(all) = reply { Some(all) } else { None };
            let answer = timeout(PATIENCE, self.agents().ask_one(node, &Request::Tenancies, pick)).await;
            let answer = answer.ok().and_then(|answer| answer.outcome.ok());
            known.silent = answer.is_none();
            known.tenancies = answer.unwrap_or_else(|| std::mem::take(&mut known.tenancies));
            known.vacant.extend(known.unexplained(wanted).into_iter().map(|address| (address, arrived)));
        }
        let concerned =
            |tenancy: &&Tenancy| wanted.iter().any(|(address, _)| tenancy.addresses.contains(address));
        known.tenancies.iter().filter(concerned).cloned().collect()
    }
}

impl Known {
    fn unexplained(&self, wanted: &Wanted) -> Vec<IpAddr> {
        let unknown = wanted.iter().filter(|(address, unix_millis)| {
            !self.vacant.contains_key(address)
                && Tenancy::find(&self.tenancies, *address, *unix_millis).is_none()
        });
        unknown.map(|(address, _)| *address).collect()
    }
}
