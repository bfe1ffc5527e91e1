//! Which blocks and pools count.

use ipnet::IpNet;
use podwire_compile::Compiler;
use podwire_model::addr::overlap;
use podwire_model::blocks::{BlockSize, Claim, PodBlock, PodPool, block_name, pod_capacity};
use podwire_model::cluster::{Change, Node, Object, ServiceCidr};
use podwire_model::settings::Settings;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::*;

/// A node with a podCIDR, one without, a pool and a Service range, and these.
fn cluster(objects: &[Object]) -> Compiler {
    let base = [
        node(0, "10.244.0.0/28", "").object(),
        node(1, "", "").object(),
        pool("main", "10.32.0.0/24 fd32::/120", "").object(),
        Object::ServiceCidr(ServiceCidr { name: "kubernetes".into(), ranges: list("10.96.0.0/12") }),
    ];
    compile(&Settings::default(), &[&base, objects].concat())
}

fn routes(compiler: &Compiler) -> String {
    let network = &compiler.tables().network;
    let local = network.local.iter().map(|node| (&node.name, &node.pod_ranges));
    assert!(network.local.iter().all(|node| !node.contested), "a block stops its node");
    let all = local.chain(network.peers.iter().map(|peer| (&peer.name, &peer.pod_ranges)));
    text(all.map(|(name, ranges)| format!("{name}: {}", text(ranges))))
}

fn problems(compiler: &Compiler) -> Vec<String> {
    let all = compiler.tables().problems.values().flatten();
    all.map(|problem| format!("{}: {}", problem.object, problem.cause)).collect()
}

fn standings(compiler: &Compiler) -> String {
    text(compiler.block_map().blocks().iter().map(|held| format!("{:?}", held.standing)))
}

#[test]
fn blocks_follow_the_pod_cidrs_oldest_first() {
    let blocks = [block(0, "10.32.0.0/28", 9), block(0, "10.32.0.64/28", 2), block(1, "fd32::10/124", 3)];
    let compiler = cluster(&blocks.map(AsObject::object));
    assert_eq!(routes(&compiler), "n0: 10.244.0.0/28 10.32.0.64/28 10.32.0.0/28 n1: fd32::10/124");
    assert_eq!(problems(&compiler), [""; 0]);
}

#[test]
fn a_heartbeat_of_a_node_with_blocks_changes_nothing_and_a_new_pod_cidr_does() {
    let mut compiler = cluster(&[block(1, "10.32.0.0/28", 1).object()]);
    compiler.apply(Change::Put(node(1, "", "").object()));
    assert!(!compiler.compile().network);
    compiler.apply(Change::Put(node(1, "10.244.1.0/28", "").object()));
    assert!(compiler.compile().network);
    assert_eq!(routes(&compiler), "n0: 10.244.0.0/28 n1: 10.244.1.0/28 10.32.0.0/28");
}

#[test]
fn a_block_that_claims_what_is_not_its_own_is_not_routed_and_harms_nobody() {
    for (range, fault) in [
        ("10.244.0.0/26", "overlaps podCIDR 10.244.0.0/28 of Node n0"),
        ("192.168.0.0/26", "overlaps the address 192.168.0.10 of Node n0"),
        ("10.96.0.0/26", "overlaps the Service range 10.96.0.0/12"),
        ("10.32.0.0/26", "overlaps the block 10.32.0.16/28 of Node n0"),
        ("10.32.0.16/30", "overlaps the block 10.32.0.16/28 of Node n0"),
        ("169.254.169.0/24", "has link-local addresses"),
        ("10.0.0.0/8", "is larger than a /20"),
        ("10.32.0.64/31", "has no room for a gateway and a pod"),
    ] {
        let claim = block(1, range, 1000);
        let told = format!("PodBlock {}: {range} {fault}, so it is not routed", claim.name);
        let compiler = cluster(&[block(0, "10.32.0.16/28", 1).object(), claim.object()]);
        assert_eq!(routes(&compiler), "n0: 10.244.0.0/28 10.32.0.16/28");
        assert_eq!((standings(&compiler), problems(&compiler)), ("Open Refused".into(), vec![told]));
    }
}

#[test]
fn of_two_blocks_that_overlap_and_are_of_an_age_neither_takes_pods() {
    let compiler = cluster(&[block(0, "10.32.0.16/28", 1).object(), block(1, "10.32.0.0/26", 60).object()]);
    assert_eq!(standings(&compiler), "Draining Refused");
}

#[test]
fn a_deleted_block_and_the_block_of_a_deleted_pool_stay_routed() {
    let deleted = PodBlock { terminating: true, ..block(1, "10.32.0.0/28", 1) };
    let compiler = cluster(&[deleted.object(), block(1, "10.33.0.0/28", 2).object()]);
    assert_eq!(routes(&compiler), "n0: 10.244.0.0/28 n1: 10.32.0.0/28 10.33.0.0/28");
    assert_eq!(standings(&compiler), "Draining Draining");
    let told = "PodBlock 10-33-0-0-28: 10.33.0.0/28 is in no pool, so no new pod gets an address of it";
    assert_eq!(problems(&compiler), [told]);
}

#[test]
fn a_node_that_registers_again_keeps_its_blocks_only_for_the_pods_in_them() {
    let blocks = [block(2, "10.32.0.0/28", 49).object(), block(2, "10.32.0.16/28", 50).object()];
    let compiler = cluster(&[&blocks[..], &[Node { created: 50, ..node(2, "", "") }.object()]].concat());
    assert_eq!(routes(&compiler), "n0: 10.244.0.0/28 n2: 10.32.0.0/28 10.32.0.16/28");
    assert_eq!(standings(&compiler), "Draining Open");
}

#[test]
fn a_new_node_does_not_take_a_block_from_its_pods() {
    let newcomer = Node { created: 50, ..node(2, "10.32.0.0/26", "") };
    let compiler = cluster(&[block(1, "10.32.0.16/28", 1).object(), newcomer.object()]);
    assert_eq!(routes(&compiler), "n0: 10.244.0.0/28 n1: 10.32.0.16/28");
    assert_eq!(
        problems(&compiler),
        [
            "Node n2: podCIDR 10.32.0.0/26 overlaps the older block 10.32.0.16/28 of Node n1, so it is not used",
            "PodPool main: its range 10.32.0.0/24 overlaps podCIDR 10.32.0.0/26 of Node n2, so the blocks there \
             are skipped",
        ]
    );
}

#[test]
fn a_pools_bad_range_costs_only_itself() {
    let late =
        PodPool { created: 5, ..pool("late", "10.32.0.0/16 127.0.0.0/24 10.40.0.0/26 10.40.0.0/27", "") };
    let odd =
        PodPool { block_size: BlockSize { ipv4: 31, ipv6: 64 }, ..pool("odd", "10.41.0.0/24 fd41::/32", "") };
    let mut settings = Settings::default();
    settings.pod_pools.ranges = list("10.32.0.7/24");
    let compiler =
        compile(&settings, &[late.object(), odd.object(), pool("podwire", "10.9.0.0/24", "").object()]);
    assert_eq!(
        problems(&compiler),
        [
            "PodPool late: its range 127.0.0.0/24 has loopback addresses, so it is not used",
            "PodPool late: its range 10.32.0.0/16 overlaps 10.32.0.0/24 of PodPool podwire, so it is not used",
            "PodPool late: its range 10.40.0.0/27 overlaps 10.40.0.0/26 of PodPool late, so it is not used",
            "PodPool odd: its range 10.41.0.0/24 would have blocks of /31, so it is not used",
            "PodPool podwire: the chart's podPools.ranges are the pool of that name, so this one is not used",
        ]
    );
    let usage = compiler.block_map().usage().into_iter().map(|it| format!("{}={}", it.pool, it.free));
    assert_eq!(text(usage), "podwire=4 odd=4294967296 late=4");
}

#[test]
fn free_blocks_are_counted_as_one_would_by_going_over_them() {
    let mut random = StdRng::seed_from_u64(7);
    for _ in 0..200 {
        let mut range = |_| {
            let address = [10, 32, random.random_range(0..2), random.random()];
            IpNet::new(address.into(), random.random_range(23..=30)).unwrap().trunc()
        };
        let holes = Vec::from_iter((0..3).map(&mut range));
        let mut objects =
            Vec::from_iter((0..3).map(|index| node(index, &holes[index].to_string(), "").object()));
        objects.push(pool("main", "10.32.0.0/24", "").object());
        let blocks = list::<IpNet>("10.32.0.0/24")[0].subnets(28).unwrap();
        let free = blocks.filter(|&block| !holes.iter().any(|&hole| overlap(hole, block))).count();
        assert_eq!(
            compile(&Settings::default(), &objects).block_map().usage()[0].free,
            free as u128,
            "{holes:?}"
        );
    }
}

#[test]
fn names_and_claims_are_the_same_in_every_release() {
    let ranges = list::<IpNet>("10.32.0.64/26 fd00:32::c0/122 fd00::/64");
    let names = "10-32-0-64-26 fd00-32-0-0-0-0-0-c0-122 fd00-0-0-0-0-0-0-0-64";
    assert_eq!(text(ranges.iter().copied().map(block_name)), names);
    assert_eq!(pod_capacity(ranges[0]), 61);

    let claim = "v1 want=IPv4:2:a,b want=IPv6:1:a return=u1 lost=fd00::/122";
    assert_eq!(format!("{claim} later=x y").parse::<Claim>().unwrap().to_string(), claim);
    let long = format!("v1{}", " return=u".repeat(9000));
    for bad in ["", "v2 return=u1", "v1 want=IPv4:-1:a", "v1 want=IPv5:1:a", "v1 return=", "v1 lost=x", &long]
    {
        assert!(bad.parse::<Claim>().is_err(), "{bad}");
    }
}
