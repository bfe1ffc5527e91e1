//! What an agent offers, asks for and returns.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use podwire_compile::Compiler;
use podwire_compile::blocks::{Holder, Tenants};
use podwire_model::blocks::PodBlock;
use podwire_model::cluster::{Change, Object};
use podwire_model::host::Attachment;
use podwire_model::settings::Settings;
use podwire_model::{Name, ObjectName, addr};

use crate::support::*;

struct Agent {
    compiler: Compiler,
    holder: Holder,
    pods: Vec<Attachment>,
    /// Absent while it cannot be written.
    disk: Option<Vec<Name>>,
    now: Instant,
}

impl Agent {
    fn new(pod_cidrs: &str, objects: &[Object]) -> Agent {
        let base = [node(0, pod_cidrs, "").object(), namespace("web"), namespace("blue")];
        let compiler = compile(&Settings::default(), &[&base, objects].concat());
        Agent {
            compiler,
            holder: Holder::default(),
            pods: Vec::new(),
            disk: Some(Vec::new()),
            now: Instant::now(),
        }
    }

    fn sees(&mut self, object: Object) {
        self.compiler.apply(Change::Put(object));
        self.compiler.compile();
    }

    /// From now on the range has so many pods.
    fn fill(&mut self, range: &str, namespace: &str, pods: u32) {
        let range: IpNet = range.parse().unwrap();
        self.pods.retain(|pod| !range.contains(&pod.addresses[0]));
        self.pods.extend((0..pods).map(|index| Attachment {
            pod: Some(ObjectName::new(namespace, "pod")),
            addresses: vec![addr::offset(range.addr(), 2 + index)],
            ..Attachment::default()
        }));
    }

    /// Its claim, once this state has lasted so long.
    fn after(&mut self, seconds: u64) -> String {
        for wait in [0, seconds] {
            self.now += Duration::from_secs(wait);
            let store = |returned: &[Name]| self.disk.as_mut().map(|disk| *disk = returned.into()).is_some();
            self.holder.tend(&self.compiler, Tenants { pods: &self.pods, reserved: &[] }, self.now, store);
        }
        self.holder.claim().to_string()
    }

    fn offer(&mut self, namespace: &str) -> String {
        let (routed, tenants) =
            (&self.compiler.nodes()["n0"].pod_ranges, Tenants { pods: &self.pods, reserved: &[] });
        self.holder
            .offer(&self.compiler, tenants, routed, Some(namespace), self.now)
            .map_or_else(|why| why, text)
    }

    fn admits(&self, address: &str) -> bool {
        self.holder.objection(&self.compiler, address.parse::<IpAddr>().unwrap()).is_none()
    }
}

fn with_a_spare_block() -> Agent {
    Agent::new(
        "10.244.0.0/28",
        &[pool("main", "10.32.0.0/24", "").object(), block(0, "10.32.0.0/28", 1).object()],
    )
}

#[test]
fn a_node_asks_ahead_of_need_and_does_not_flap_at_the_edge() {
    let mut agent = Agent::new("10.244.0.0/28", &[pool("main", "10.32.0.0/24 fd32::/120", "").object()]);
    agent.fill("10.244.0.0/28", "web", 9);
    assert_eq!(agent.after(0), "v1");
    agent.fill("10.244.0.0/28", "web", 10);
    assert_eq!(agent.after(0), "v1 want=IPv4:1:main");
    agent.sees(block(0, "10.32.0.0/28", 1).object());
    assert_eq!(agent.offer("web"), "10.244.0.0/28 10.32.0.0/28");
    for pods in [9, 10, 6, 13, 6] {
        agent.fill("10.244.0.0/28", "web", pods);
        assert_eq!(agent.after(600), "v1");
    }
    agent.fill("10.244.0.0/28", "web", 5);
    assert_eq!([agent.after(59), agent.after(1)], ["v1", "v1 return=u1"]);
}

#[test]
fn a_returned_block_admits_no_pod_ever_again() {
    let mut agent = with_a_spare_block();
    assert!(agent.admits("10.32.0.2"));
    assert_eq!(agent.after(60), "v1 return=u1");
    agent.fill("10.244.0.0/28", "web", 12);
    for _restart in 0..2 {
        assert_eq!(agent.after(0), "v1 want=IPv4:1:main return=u1");
        assert_eq!(agent.offer("web"), "10.244.0.0/28");
        assert!(!agent.admits("10.32.0.2") && agent.admits("10.244.0.14"));
        agent.holder = Holder::new(agent.disk.clone().unwrap());
    }
    // The file is lost, and the Node has the annotation.
    agent.holder = Holder::default();
    agent.sees(node(0, "10.244.0.0/28", "v1 return=u1").object());
    assert_eq!(agent.after(0), "v1 want=IPv4:1:main return=u1");
    assert!(!agent.admits("10.32.0.2"));
    agent.sees(block(0, "10.32.0.0/28", 2).object());
    assert!(agent.admits("10.32.0.2"), "the same range, granted anew");
}

#[test]
fn nothing_is_returned_before_it_is_stored() {
    let mut agent = with_a_spare_block();
    agent.disk = None;
    assert_eq!(agent.after(600), "v1");
    assert!(!agent.admits("10.32.0.2"), "a write that failed may have reached the disk");
    agent.disk = Some(Vec::new());
    assert_eq!(agent.after(0), "v1 return=u1");
}

#[test]
fn the_file_keeps_the_latest_returns_and_all_that_are_not_yet_taken() {
    let mut agent = with_a_spare_block();
    for created in 2..300 {
        agent.sees(block(0, "10.32.0.16/28", created).object());
        agent.after(60);
    }
    let disk = agent.disk.unwrap();
    assert_eq!((disk.len(), disk.contains(&"u1".into()), disk.last().unwrap().as_str()), (256, true, "u299"));
}

#[test]
fn a_node_without_a_pod_cidr_keeps_its_first_block_of_each_family() {
    let mut agent = Agent::new("", &[pool("main", "fd32::/120 10.32.0.0/24", "").object()]);
    assert_eq!(agent.after(0), "v1 want=IPv6:1:main want=IPv4:1:main");
    assert!(agent.offer("web").contains("no free IPv6 address, and waits for a block of PodPool main"));
    for (range, created) in [("10.32.0.0/28", 1), ("fd32::/124", 2), ("10.32.0.16/28", 3)] {
        agent.sees(block(0, range, created).object());
    }
    agent.fill("10.32.0.16/28", "web", 1);
    assert_eq!([agent.after(600), agent.offer("web")], ["v1", "fd32::/124 10.32.0.0/28 10.32.0.16/28"]);
}

#[test]
fn a_namespace_takes_its_own_pool_and_no_other_even_when_that_is_full() {
    let pools = [pool("main", "10.32.0.0/24", "").object(), pool("azure", "10.40.0.0/28", "blue").object()];
    let mut agent = Agent::new("10.244.0.0/28 fd44::/64", &pools);
    assert_eq!(agent.after(0), "v1");
    assert!(agent.offer("unseen").contains("the namespace unseen, which chooses the pool, is not known yet"));
    assert!(agent.offer("blue").contains("waits for a block of PodPool azure"));
    assert_eq!(agent.after(0), "v1 want=IPv4:1:azure");
    agent.sees(block(0, "10.40.0.0/28", 1).object());
    assert_eq!(
        [agent.offer("blue"), agent.offer("web")],
        ["10.40.0.0/28 fd44::/64", "10.244.0.0/28 fd44::/64"]
    );

    agent.fill("10.40.0.0/28", "blue", 13);
    let full = "this node has no free IPv4 address, and no IPv4 block is free in PodPool azure; \
                add a range to the pool, or add a pool";
    assert_eq!([agent.offer("blue"), agent.after(600)], [full, "v1 want=IPv4:2:azure"]);
    assert_eq!(agent.holder.shortages(&agent.compiler, Tenants { pods: &agent.pods, reserved: &[] }), [full]);
    agent.fill("10.40.0.0/28", "blue", 0);
    assert_eq!(agent.after(60), "v1 return=u1");
}

#[test]
fn a_deleted_block_drains_and_a_vanished_one_is_asked_back() {
    let mut agent = with_a_spare_block();
    agent.fill("10.32.0.0/28", "web", 1);
    agent.fill("10.32.0.64/28", "web", 2);
    agent.sees(PodBlock { terminating: true, ..block(0, "10.32.0.0/28", 1) }.object());
    assert_eq!([agent.after(600), agent.offer("web")], ["v1 lost=10.32.0.64/28", "10.244.0.0/28"]);
    assert!(!agent.admits("10.32.0.3"));
    agent.pods.clear();
    assert_eq!(agent.after(5), "v1 return=u1");
}
