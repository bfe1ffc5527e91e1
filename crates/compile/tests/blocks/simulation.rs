//! Agents and two controllers that share no Lease, under crashes, lost and late writes, stale views and an
//! operator who deletes and changes things. Each seed is one history.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use podwire_compile::Compiler;
use podwire_compile::blocks::{Grantor, Holder, Tenants};
use podwire_model::addr::{self, overlap};
use podwire_model::blocks::{BlockSize, CLAIM_ANNOTATION, PodPool, pod_capacity};
use podwire_model::cluster::{Node, Object};
use podwire_model::host::Attachment;
use podwire_model::settings::Settings;
use podwire_model::{Family, Kind, Name, ObjectName};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};

use crate::api::{Api, Position, Write};
use crate::support::*;

const NODES: usize = 3;
/// No request is alive for longer.
const LONGEST_REQUEST: i64 = 60;

/// A node: its pods and its disk outlive its agent.
struct Machine {
    pods: Vec<Attachment>,
    /// Wired, and not yet admitted.
    starting: Option<Attachment>,
    disk: Vec<Name>,
    /// Where the API stood when the machine joined. Its agent never lists anything older.
    joined: Position,
    agent: (Compiler, Holder, Position),
}

struct World {
    random: StdRng,
    api: Api,
    machines: Vec<Machine>,
    controllers: Vec<(Grantor, Position)>,
    /// Each with the time when it was sent.
    wire: Vec<(Write, i64)>,
    epoch: Instant,
    seconds: i64,
    /// The fault that shows what the simulation can find.
    forgetful: bool,
    admitted: usize,
}

fn settings() -> Settings {
    let mut settings = Settings::default();
    settings.pod_pools.idle_seconds = 10;
    settings
}

fn main_pool(ranges: &str, host_bits: u8) -> PodPool {
    PodPool {
        block_size: BlockSize { ipv4: 32 - host_bits, ipv6: 128 - host_bits },
        ..pool("main", ranges, "")
    }
}

fn registration(index: usize, created: i64) -> Object {
    Node { created, ..node(index, if index == 0 { "10.244.0.0/30" } else { "" }, "") }.object()
}

impl Machine {
    fn new(index: usize, joined: Position) -> Machine {
        let compiler = Compiler::new(format!("n{index}").into(), settings());
        let agent = (compiler, Holder::default(), Position::default());
        Machine { pods: Vec::new(), starting: None, disk: Vec::new(), joined, agent }
    }
}

impl World {
    fn new(seed: u64, forgetful: bool) -> World {
        let mut api = Api::default();
        (0..NODES).for_each(|index| api.put(registration(index, 0)));
        [namespace("web"), namespace("blue")].into_iter().for_each(|object| api.put(object));
        // Small, so that a returned block soon goes to another node.
        api.put(main_pool("10.32.0.0/26 fd32::/122", 3).object());
        api.put(pool("azure", "10.40.0.0/27", "blue").object());
        World {
            random: StdRng::seed_from_u64(seed),
            machines: (0..NODES).map(|index| Machine::new(index, api.now())).collect(),
            controllers: (0..2).map(|_| (Grantor::new(&settings()), Position::default())).collect(),
            api,
            wire: Vec::new(),
            epoch: Instant::now(),
            seconds: 0,
            forgetful,
            admitted: 0,
        }
    }

    fn now(&self) -> Instant {
        self.epoch + Duration::from_secs(self.seconds.unsigned_abs())
    }

    fn some_way_back(&mut self, most: usize) -> Position {
        self.api.now().map(|at| at.saturating_sub(self.random.random_range(0..=most)))
    }

    /// One pass of the reconciler. A pod that is being admitted is among its tenants.
    fn pass(&mut self, index: usize, to: Position) {
        let now = self.now();
        let Machine { pods, disk, joined, agent: (compiler, holder, position), .. } =
            &mut self.machines[index];
        let to = std::array::from_fn(|kind| to[kind].max(joined[kind]));
        self.api.watch(position, to).into_iter().for_each(|change| compiler.apply(change));
        compiler.compile();
        holder.tend(compiler, Tenants { pods, reserved: &[] }, now, |returned| {
            *disk = returned.into();
            true
        });
        let name = Name::from(format!("n{index}"));
        let claim = (!holder.claim().is_empty()).then(|| holder.claim().to_string());
        if compiler
            .nodes()
            .get(&name)
            .is_some_and(|it| it.annotations.get(CLAIM_ANNOTATION) != claim.as_deref())
        {
            self.wire.push((Write::Annotate(name, claim), self.seconds));
        }
    }

    fn round(&mut self, index: usize, to: Position) {
        let now = self.now();
        let (grantor, position) = &mut self.controllers[index];
        self.api.watch(position, to).into_iter().for_each(|change| _ = grantor.apply(change));
        let steps = grantor.round(now, false).steps.into_iter();
        self.wire.extend(steps.map(|step| (Write::Step(step, self.seconds), self.seconds)));
    }

    fn deliver(&mut self, index: usize) {
        let (write, sent) = self.wire.remove(index);
        if self.seconds - sent <= LONGEST_REQUEST {
            self.wire.extend(self.api.write(write).map(|next| (next, self.seconds)));
        }
    }

    /// The first half of ADD. The plugin takes any free address, not only the first.
    fn wire_pod(&mut self, index: usize, namespace: &str) {
        let now = self.now();
        let Machine { pods, starting, agent: (compiler, holder, _), .. } = &mut self.machines[index];
        let routed =
            compiler.tables().network.local.iter().flat_map(|it| it.pod_ranges.clone()).collect::<Vec<_>>();
        let offer = holder.offer(compiler, Tenants { pods, reserved: &[] }, &routed, Some(namespace), now);
        let usable = |range: &IpNet| {
            let (first, last) = (range.addr(), range.broadcast());
            (2..).map(move |index| addr::offset(first, index)).take_while(move |&address| address < last)
        };
        let free = offer
            .iter()
            .flatten()
            .flat_map(usable)
            .filter(|it| !pods.iter().any(|pod| pod.addresses.contains(it)));
        let mut choose =
            |family| free.clone().filter(|&it| Family::of(it) == family).choose(&mut self.random);
        let addresses: Vec<IpAddr> = Family::BOTH.into_iter().filter_map(&mut choose).collect();
        let pod = Some(ObjectName::new(namespace, "pod"));
        *starting = (!addresses.is_empty()).then_some(Attachment { pod, addresses, ..Attachment::default() });
    }

    fn admit_pod(&mut self, index: usize) {
        let Some(pod) = self.machines[index].starting.take() else { return };
        self.machines[index].pods.push(pod.clone());
        self.pass(index, Position::default());
        let Machine { pods, agent: (compiler, holder, _), .. } = &mut self.machines[index];
        if pod.addresses.iter().any(|&address| holder.objection(compiler, address).is_some()) {
            pods.pop();
        } else {
            self.admitted += 1;
        }
    }

    fn something_happens(&mut self) {
        let (node, controller) = (self.random.random_range(0..NODES), self.random.random_range(0..2));
        let (lagging, past) = (self.some_way_back(3), self.some_way_back(12));
        let name = format!("n{node}");
        let registered = self.api.nodes.contains_key(name.as_str());
        let write = (0..self.wire.len()).choose(&mut self.random);
        match (self.random.random_range(0..400), write) {
            (0..40, _) => self.seconds += self.random.random_range(1..6),
            (40..100, _) if registered => self.pass(node, lagging),
            (100..140, _) => self.round(controller, lagging),
            (140..270, Some(write)) => self.deliver(write),
            (270..285, Some(write)) => _ = self.wire.remove(write),
            (285..310, _) if registered => self.wire_pod(node, "web"),
            (310..315, _) if registered => self.wire_pod(node, "blue"),
            (315..350, _) if registered => self.admit_pod(node),
            (350..366, _) => self.machines[node].pods.retain(|_| self.random.random_bool(0.4)),
            (366..382, _) if registered => {
                let machine = &mut self.machines[node];
                let remembered = if self.forgetful { Vec::new() } else { machine.disk.clone() };
                machine.agent = Machine::new(node, machine.joined).agent;
                machine.agent.1 = Holder::new(remembered);
                self.pass(node, past);
            }
            (382..386, _) => {
                self.controllers[controller] = (Grantor::new(&settings()), Position::default());
                self.round(controller, past);
            }
            (386..390, _) => {
                self.api.put(main_pool("10.32.0.0/26 fd32::/122", self.random.random_range(2..=4)).object())
            }
            (390, _) => self.api.remove(Kind::PodPool, ["main", "azure"].choose(&mut self.random).unwrap()),
            (391, _) => self.api.put(pool("azure", "10.40.0.0/27", "blue").object()),
            (392..394, _) => {
                let block = self.api.blocks.values().choose(&mut self.random).cloned();
                block.iter().for_each(|block| self.api.delete(block));
            }
            // Its kubelet registers it again at once, and its pods run on.
            (394, _) if registered => {
                self.api.remove(Kind::Node, &name);
                self.api.put(registration(node, self.seconds));
            }
            // The machine is gone, with its pods and its disk.
            (395, _) if registered => {
                self.api.remove(Kind::Node, &name);
                self.machines[node] = Machine::new(node, self.api.now());
            }
            (396..400, _) if !registered => self.join(node),
            _ => {}
        }
    }

    fn join(&mut self, node: usize) {
        self.api.put(registration(node, self.seconds));
        self.machines[node] = Machine::new(node, self.api.now());
    }

    /// Each pod is in a block that the API server has for its node, and no two nodes use blocks that overlap.
    fn check(&self) -> Result<(), String> {
        let mut used: Vec<(usize, IpNet)> = Vec::new();
        for (index, machine) in self.machines.iter().enumerate() {
            let name = format!("n{index}");
            let blocks = self.api.blocks.values().filter(|block| block.node == name).map(|block| block.range);
            let pod_cidrs =
                self.api.nodes.get(name.as_str()).into_iter().flat_map(|it| it.pod_ranges.clone());
            let ranges: Vec<_> = blocks.chain(pod_cidrs).collect();
            for address in machine.pods.iter().flat_map(|pod| &pod.addresses) {
                let around = ranges.iter().filter(|range| range.contains(address));
                let range = *around
                    .max_by_key(|it| it.prefix_len())
                    .ok_or(format!("{name} does not hold {address}"))?;
                if let Some((other, _)) =
                    used.iter().find(|&&(other, it)| other != index && overlap(it, range))
                {
                    return Err(format!("{name} and n{other} both use {range}"));
                }
                used.push((index, range));
            }
        }
        Ok(())
    }

    /// With no more faults.
    fn calm(&mut self, seconds: i64, pods_per_node: usize) -> Result<(), String> {
        for _ in 0..seconds / 2 {
            self.seconds += 2;
            for node in 0..NODES {
                if self.machines[node].pods.len() < pods_per_node {
                    self.wire_pod(node, "web");
                    self.admit_pod(node);
                }
                self.pass(node, self.api.now());
            }
            self.round(0, self.api.now());
            while !self.wire.is_empty() {
                self.deliver(0);
            }
            self.check()?;
        }
        Ok(())
    }

    fn turmoil(&mut self) -> Result<(), String> {
        (0..2500).try_for_each(|_| {
            self.something_happens();
            self.check()
        })
    }
}

/// More with `PODWIRE_SEEDS=1000`.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("PODWIRE_SEEDS").map_or(16, |count| count.parse().unwrap())
}

#[test]
fn two_nodes_never_use_one_block_and_all_settles_afterwards() {
    let mut admitted = 0;
    for seed in seeds() {
        let mut world = World::new(seed, false);
        assert_eq!(world.turmoil(), Ok(()), "seed {seed}");
        admitted += world.admitted;

        for node in 0..NODES {
            world.machines[node].starting = None;
            if !world.api.nodes.contains_key(format!("n{node}").as_str()) {
                world.join(node);
            }
        }
        world.api.put(main_pool("10.32.0.0/24 fd32::/120", 4).object());
        assert_eq!(world.calm(80, 20), Ok(()), "seed {seed}");
        assert!(world.machines.iter().all(|machine| machine.pods.len() >= 20), "seed {seed}: a pod waits");

        world.machines.iter_mut().for_each(|machine| machine.pods.clear());
        assert_eq!(world.calm(40, 0), Ok(()), "seed {seed}");
        for (node, family) in world.api.nodes.values().flat_map(|node| Family::BOTH.map(|it| (node, it))) {
            let blocks = world.api.blocks.values().filter(|block| block.node == node.name).map(|it| it.range);
            let ranges = blocks.chain(node.pod_ranges.clone()).filter(|&it| Family::of_range(it) == family);
            // A namespace's block stays if it has come to be the node's first.
            let room = ranges.filter(|range| !range.to_string().starts_with("10.40.")).map(pod_capacity);
            let spare = room.clone().sum::<u64>() - room.max().unwrap_or(0);
            assert!(spare < 8, "seed {seed}: {} hoards {family} blocks", node.name);
        }
        assert!(world.api.nodes.values().all(|node| node.annotations.is_empty()), "seed {seed}");
        let settled = world.api.now();
        assert_eq!((world.calm(30, 0), world.api.now()), (Ok(()), settled), "seed {seed}: it flaps");
    }
    assert!(admitted > 10 * seeds().count(), "only {admitted} pods started in the turmoil");
}

#[test]
fn an_agent_that_forgot_its_returns_would_be_caught() {
    assert!((0..100).any(|seed| World::new(seed, true).turmoil().is_err()));
}
