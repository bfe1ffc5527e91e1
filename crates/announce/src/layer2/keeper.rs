//! The thread that runs all contests, and makes the kernel follow them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use podwire_model::addr::{octets, stable_hash};
use podwire_model::announce::Layer2Report;
use podwire_model::{Family, Mac, Name, Printable};

use super::contest::{Contest, Heard, RANKS, Say};
use super::wire::Wire;
use super::{Kernel, Post, Report, Shared, Wanted, frames};

/// How often the kernel is compared with what it should hold. It tells nobody when an entry goes.
const REPAIR_EVERY: Duration = Duration::from_secs(1);
/// Contests that are due this close together share one turn.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

struct Entry {
    contest: Contest,
    link: Name,
    sender: (Mac, IpAddr),
}

pub(super) struct Keeper<K> {
    kernel: K,
    shared: Arc<Shared>,
    wires: Vec<Wire>,
    /// Absent until the kernel has been asked what an earlier agent left.
    entries: Option<BTreeMap<Post, Entry>>,
    /// Addresses that no link will do for.
    homeless: Vec<IpAddr>,
    own_macs: BTreeSet<Mac>,
    held: BTreeSet<Post>,
    next_repair: Instant,
    wire_fault: Option<String>,
    kernel_fault: Option<String>,
}

impl<K: Kernel> Keeper<K> {
    pub fn new(kernel: K, shared: Arc<Shared>) -> Keeper<K> {
        Keeper {
            kernel,
            shared,
            wires: Vec::new(),
            entries: None,
            homeless: Vec::new(),
            own_macs: BTreeSet::new(),
            held: BTreeSet::new(),
            next_repair: Instant::now(),
            wire_fault: None,
            kernel_fault: None,
        }
    }

    pub fn run(mut self) {
        let mut due = Instant::now();
        loop {
            self.wait(due);
            let now = Instant::now();
            let wanted = self.shared.wanted.lock().take();
            let mut news = wanted.map(|wanted| self.follow(wanted, now)).is_some();
            // Answers first: after a stall they are waiting, and must count before the silence does.
            news |= self.listen(now);
            if news || now >= due {
                if self.act(now) || news {
                    self.publish(now);
                }
                let contests = self.entries.iter().flatten().map(|(_, entry)| entry.contest.due());
                due = contests.fold(self.next_repair, Instant::min).max(now + SHORTEST_WAIT);
            }
        }
    }

    fn wait(&self, until: Instant) {
        let sockets = self.wires.iter().map(AsFd::as_fd).chain([self.shared.wake.as_fd()]);
        let mut sockets = Vec::from_iter(sockets.map(|socket| PollFd::new(socket, PollFlags::POLLIN)));
        let left = until.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
        let _ = poll(&mut sockets, PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX));
        let _ = self.shared.wake.read();
    }

    fn follow(&mut self, wanted: Wanted, now: Instant) {
        let inherited = if self.entries.is_none() { self.kernel.posts() } else { Ok(BTreeSet::new()) };
        let inherited = match inherited {
            Ok(posts) => posts,
            Err(fault) => return self.kernel_fault = Some(fault),
        };
        self.open_wires(&wanted);
        let mut before = self.entries.take().unwrap_or_default();
        let mut entries = BTreeMap::new();
        self.homeless.clear();
        for (&address, candidacy) in &wanted.addresses {
            let links = wanted.links_for(address, candidacy).into_iter();
            let links = Vec::from_iter(links.filter_map(|link| Some((link, wanted.source(link, address)?))));
            self.homeless.extend(links.is_empty().then_some(address));
            // A node that can hear nobody would take every address.
            let has_wire = self.wires.iter().any(|wire| wire.family == Family::of(address));
            for (link, source) in links.into_iter().filter(|_| has_wire) {
                let post = (address, link.index);
                let known = before.remove(&post).filter(|entry| entry.sender.0 == link.mac);
                let mut contest = known.map(|entry| entry.contest).unwrap_or_else(|| {
                    let seed = stable_hash(&[&octets(address)[..], &link.mac.0].concat());
                    Contest::new(candidacy.rank, inherited.contains(&post), seed, now)
                });
                contest.set_rank(candidacy.rank, now);
                let belongs = link.has_in_subnet(address) || !candidacy.interfaces.is_empty();
                if candidacy.rank < RANKS || belongs || contest.holds() {
                    entries
                        .insert(post, Entry { contest, link: link.name.clone(), sender: (link.mac, source) });
                }
            }
        }
        self.own_macs = wanted.links.iter().map(|link| link.mac).collect();
        self.entries = Some(entries);
        self.held.extend(inherited);
    }

    fn open_wires(&mut self, wanted: &Wanted) {
        let families: BTreeSet<_> = wanted.addresses.keys().map(|&address| Family::of(address)).collect();
        self.wires.retain(|wire| families.contains(&wire.family));
        self.wire_fault = None;
        for family in families {
            if self.wires.iter().all(|wire| wire.family != family) {
                match Wire::open(family) {
                    Ok(wire) => self.wires.push(wire),
                    Err(error) => {
                        let fault = format!("cannot open a packet socket: {error}; the agent needs NET_RAW");
                        self.wire_fault =
                            Some(format!("no {family} address is announced on layer 2, because it {fault}"));
                    }
                }
            }
        }
    }

    /// Whether anything needs an answer before the next turn is due.
    fn listen(&mut self, now: Instant) -> bool {
        let mut urgent = false;
        for (link, address, heard) in self.wires.iter().flat_map(Wire::receive) {
            let (Heard::Answer(sender) | Heard::Announcement(sender)) = heard;
            let entry = self.entries.as_mut().and_then(|entries| entries.get_mut(&(address, link)));
            // Two links of this node may be on one wire.
            if let Some(entry) = entry.filter(|_| !self.own_macs.contains(&sender)) {
                urgent |= entry.contest.holds();
                entry.contest.hear(heard, now);
            }
        }
        urgent
    }

    /// Whether it went to the kernel.
    fn act(&mut self, now: Instant) -> bool {
        let Some(entries) = &mut self.entries else {
            self.next_repair = now + REPAIR_EVERY;
            return true;
        };
        let due = entries.iter_mut().filter(|(_, entry)| entry.contest.due() <= now);
        let said =
            Vec::from_iter(due.filter_map(|(&post, it)| Some((post, it.sender, it.contest.step(now)?))));
        let held: BTreeSet<Post> =
            entries.iter().filter(|(_, it)| it.contest.holds()).map(|(&at, _)| at).collect();
        for post in held.symmetric_difference(&self.held) {
            let link =
                entries.get(post).map_or(String::new(), |entry| format!(" on {}", Printable(&entry.link)));
            let verb = if held.contains(post) { "answers" } else { "no longer answers" };
            tracing::info!("this node {verb} for {}{link}", post.0);
        }
        let writes = held != self.held || now >= self.next_repair;
        if writes {
            self.kernel_fault = self.kernel.hold(&held).err();
            (self.held, self.next_repair) = (held, now + REPAIR_EVERY);
        }
        said.into_iter().for_each(|(post, sender, say)| self.say(say, post, sender));
        writes
    }

    fn say(&self, say: Say, (address, link): Post, sender: (Mac, IpAddr)) {
        if let Some(wire) = self.wires.iter().find(|wire| wire.family == Family::of(address)) {
            frames::write(say, address, sender).iter().for_each(|frame| wire.send(link, frame));
        }
    }

    fn publish(&self, now: Instant) {
        let mut report = Report::default();
        report.faults.extend(self.wire_fault.iter().chain(&self.kernel_fault).cloned());
        for (&(address, _), Entry { contest, link, sender: (mac, _) }) in self.entries.iter().flatten() {
            report.addresses.push(Layer2Report {
                address,
                link: Some(link.clone()),
                mac: Some(mac.to_string()),
                answering: contest.holds(),
                other: contest.other(now).map(|mac| mac.to_string()),
            });
        }
        let nowhere =
            |&address| Layer2Report { address, link: None, mac: None, answering: false, other: None };
        report.addresses.extend(self.homeless.iter().map(nowhere));
        *self.shared.report.lock() = report;
    }
}
