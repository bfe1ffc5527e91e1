use ipnet::IpNet;
use podwire_model::plan::Installer;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// From words such as `pods=10.244.0.0/16`, `prefix=24`, `max=110` and `nodes=300`.
fn plan(words: &str) -> AddressPlan {
    let mut plan = AddressPlan::default();
    for (key, value) in words.split(' ').filter_map(|word| word.split_once('=')) {
        let number = value.parse::<u32>().ok().map(|number| Given::new(number, "test"));
        let length = || Given::new(value.parse().expect("a length"), "test");
        let mut add = |role| plan.ranges.push(Range::new(role, value.parse().expect("a range"), "--test"));
        match (key, number) {
            ("pods", None) => add(Role::Pods),
            ("services", None) => add(Role::Services),
            ("nodes", None) => add(Role::Nodes),
            ("avoid", None) => add(Role::Avoid),
            ("by", _) if value == "kind" => plan.installer = Some(Installer::Kind),
            ("by", _) => {
                plan.installer =
                    Some(if value == "kubeadm" { Installer::Kubeadm } else { Installer::OpenShift })
            }
            ("prefix", _) => plan.node_prefixes.push((Family::V4, length())),
            ("prefix6", _) => plan.node_prefixes.push((Family::V6, length())),
            ("max", number) => plan.max_pods = number,
            ("pods", number) => plan.wanted.pods = number,
            ("services", number) => plan.wanted.services = number,
            (_, number) => plan.wanted.nodes = number,
        }
    }
    plan
}

fn faults(report: &Report) -> String {
    let faults = report.findings.iter().filter(|finding| finding.severity != Severity::Note);
    faults.map(|finding| format!("{:?} {}", finding.severity, finding.code)).collect::<Vec<_>>().join(", ")
}

#[test]
fn each_fault_is_found_and_nothing_else() {
    for (words, expected) in [
        ("pods=10.244.0.0/16 services=10.96.0.0/12 nodes=192.168.1.7/24 avoid=10.0.0.0/16", ""),
        ("pods=10.0.0.0/16 services=10.1.0.0/16 nodes=10.2.0.0/16 avoid=10.3.0.0/16", ""),
        ("pods=10.0.0.0/8 services=10.96.0.0/12", "Error overlap"),
        ("pods=192.168.0.0/16 nodes=192.168.255.255/32", "Error overlap"),
        ("pods=10.244.0.0/16 services=10.96.0.0/12 avoid=10.0.0.0/8", "Error overlap, Error overlap"),
        ("services=fd00::/112 nodes=fd00::/64", "Error overlap"),
        ("nodes=10.0.0.0/24 avoid=10.0.0.0/16", "Warning overlap"),
        ("services=10.96.0.0/12 services=10.96.0.0/16", ""),
        ("pods=169.254.0.0/16", "Error reserved"),
        ("pods=172.32.0.0/16", "Warning public"),
        ("pods=172.16.0.0/12", "Warning docker"),
        ("pods=172.18.0.0/16 by=kind", "Warning docker"),
        ("pods=172.18.0.0/16 by=kind nodes=172.19.0.0/16", ""),
        ("pods=10.244.0.0/16 nodes=192.168.1.5/32 nodes=50", ""),
        ("pods=10.244.0.0/12", "Warning host-bits"),
        ("pods=10.244.0.0/25", "Error node-prefix"),
        ("pods=10.244.0.0/16 prefix=31", "Error node-prefix"),
        ("pods=10.244.0.0/16 prefix=64", "Error node-prefix"),
        ("pods=10.244.0.0/16 prefix=26", "Warning max-pods"),
        ("pods=10.244.0.0/16 max=253", ""),
        ("pods=10.244.0.0/16 max=254", "Warning max-pods"),
        ("pods=fd00::/48", ""),
        ("pods=fd00::/47", "Error too-large"),
        ("pods=fd00::/47 by=openshift", ""),
        ("pods=10.0.0.0/8 prefix=25", ""),
        ("pods=10.0.0.0/8 prefix=25 by=kubeadm", "Error too-large"),
        ("services=fd00::/108", ""),
        ("services=fd00::/107", "Warning too-large"),
        ("pods=10.244.0.0/16 services=10.96.0.0/11 by=kubeadm", "Error too-large"),
        ("services=10.96.0.0/29", "Error too-small"),
        ("services=10.96.0.0/28 by=kubeadm", "Warning no-pod-range"),
        ("pods=10.1.0.0/16 pods=10.2.0.0/16", "Error families"),
        ("pods=10.1.0.0/16 pods=10.2.0.0/16 by=openshift nodes=512", ""),
        ("pods=fd00::/56 services=10.96.0.0/12", "Error families"),
        ("pods=10.244.0.0/16 nodes=256 pods=28160", ""),
        ("pods=10.244.0.0/16 nodes=257 pods=28161", "Error too-small, Error too-small"),
        ("services=10.96.0.0/24 services=255", "Error too-small"),
    ] {
        let report = check(&plan(words));
        assert_eq!((faults(&report).as_str(), report.ok), (expected, !expected.contains("Error")), "{words}");
    }
}

#[test]
fn counts_are_exact_and_the_first_limit_is_first() {
    let limits = |words| {
        let counts = |room: &Room| {
            room.limits.iter().map(|limit| limit.count.to_string()).collect::<Vec<_>>().join(" < ")
        };
        check(&plan(words)).capacity.rooms().map(|(_, room)| counts(room))
    };
    assert_eq!(
        limits("pods=10.244.0.0/16 services=10.96.0.0/12 nodes=10.0.0.0/24"),
        ["254 < 256", "110 < 253", "27,940", "1,048,574"]
    );
    assert_eq!(
        limits("pods=fd00::/48 services=fd01::/64 nodes=fd02::/16 pods=10.0.0.0/8 prefix=26"),
        ["65,536 < 262,144 < 2^112 - 1", "61 < 110 < 2^64 - 3", "3,997,696", "2^64 - 1"]
    );
    assert_eq!(limits("pods=::/0 prefix6=0 services=::/0"), ["1", "110 < 2^128 - 3", "110", "2^128 - 1"]);
    assert_eq!(
        [1 << 64, (1 << 64) + 1].map(|count| Count(count).to_string()),
        ["2^64", "18,446,744,073,709,551,617"]
    );
}

#[test]
fn an_overlap_says_when_it_will_show_and_where_there_is_room() {
    let found = &check(&plan("pods=192.168.0.0/16 nodes=192.168.17.0/24 avoid=10.244.0.0/15")).findings[0];
    assert!(found.symptom.as_ref().is_some_and(|symptom| symptom.contains("until node number 18 joins")));
    assert_eq!(found.fix.as_deref(), Some("give pods 10.246.0.0/16, which is free"));
}

#[test]
fn all_advice_can_be_followed_at_once() {
    let advice = |words| {
        let fixes = check(&plan(words)).findings.into_iter().filter_map(|finding| finding.fix);
        Vec::from_iter(fixes.collect::<std::collections::BTreeSet<_>>())
    };
    assert_eq!(
        advice("pods=10.244.0.0/16 services=10.96.0.0/16 avoid=10.0.0.0/8"),
        ["give Services 172.19.0.0/16, which is free", "give pods 172.16.0.0/16, which is free"]
    );
    assert_eq!(
        advice("pods=10.0.0.0/8 services=10.96.0.0/12 nodes=10.0.0.0/24"),
        ["give pods 10.128.0.0/9, the largest that is free"]
    );
    assert_eq!(advice("pods=10.42.16.0/20 nodes=30"), ["widen the range to 10.42.0.0/19"]);
    assert_eq!(
        advice("pods=10.42.0.0/20 nodes=30 avoid=10.42.0.0/24"),
        ["give pods 10.244.0.0/19, which is free"]
    );
}

#[test]
fn a_suggestion_keeps_what_will_do_and_makes_do_where_room_is_short() {
    let suggested = |words: &str| {
        let ranges = suggest(&plan(words), &[Family::V4])?.ranges.into_iter();
        let ours = ranges.filter(|range| matches!(range.role, Role::Pods | Role::Services));
        Ok::<_, String>(
            ours.map(|range| format!("{}:{}", range.range, capacity::prefix(&range)))
                .collect::<Vec<_>>()
                .join(" "),
        )
    };
    let nothing_but = "avoid=10.0.0.0/8 avoid=172.16.0.0/12 avoid=100.64.0.0/10";
    for (words, expected) in [
        ("nodes=100".into(), Ok("10.244.0.0/16:24 10.96.0.0/17:0")),
        ("nodes=1000 max=250 services=100".into(), Ok("10.240.0.0/12:23 10.96.0.0/24:0")),
        ("nodes=100 pods=10.32.0.0/12 services=10.40.0.0/16".into(), Ok("10.32.0.0/12:24 10.96.0.0/17:0")),
        ("pods=11001 avoid=10.0.0.0/8".into(), Ok("172.16.0.0/16:24 172.19.0.0/17:0")),
        (format!("nodes=50 {nothing_but}"), Ok("192.168.0.0/17:24 192.168.128.0/17:0")),
        (format!("nodes=100 {nothing_but}"), Ok("192.168.0.0/17:24 192.168.128.0/17:0")),
        (format!("nodes=200 {nothing_but}"), Ok("192.168.0.0/17:25 192.168.128.0/17:0")),
        (format!("nodes=600 {nothing_but}"), Err("no private IPv4 ranges are free for 600 nodes")),
        ("nodes=65537".into(), Err("at most 65,536 blocks")),
    ] as [(String, _); 9]
    {
        match (suggested(&words), expected) {
            (Err(error), Err(expected)) => assert!(error.contains(expected), "{error}"),
            (found, expected) => assert_eq!(found.as_deref().map_err(String::as_str), expected, "{words}"),
        }
    }
}

/// Mostly private, so that they meet, and of any length.
fn ranges() -> impl Strategy<Value = Range> {
    let role = prop::sample::select(&[Role::Pods, Role::Services, Role::Nodes, Role::Avoid][..]);
    let v4 = (prop::sample::select(&[10_u8, 10, 172, 255][..]), any::<u8>(), 0..=32_u8)
        .prop_map(|(a, b, length)| IpNet::new_assert([a, b, 0, 0].into(), length));
    let v6 = (prop::sample::select(&[0xfd00_u16, 0xffff][..]), 0..32_u16, 0..=128_u8)
        .prop_map(|(a, b, length)| IpNet::new_assert([a, b, 0x244, 0, 0, 0, 0, 0].into(), length));
    (role, prop_oneof![v4, v6]).prop_map(|(role, range)| Range::new(role, range, "--test"))
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_plan_is_checked_and_a_suggested_one_passes(
        ranges in prop::collection::vec(ranges(), 0..6),
        (nodes, max_pods, services) in (1..6000_u32, 1..600_u32, 1..200_000_u32),
        prefixes in prop::collection::vec((prop::sample::select(&Family::BOTH[..]), 0..=128_u8), 0..2),
    ) {
        let node_prefixes = prefixes.into_iter().map(|(family, length)| (family, Given::new(length, "test"))).collect();
        let size = plan(&format!("nodes={nodes} max={max_pods} services={services} by=kubeadm"));
        let given = AddressPlan { ranges, node_prefixes, ..size };
        check(&given);
        if let Ok(suggested) = suggest(&given, &Family::BOTH) {
            // The nodes' own network is not the suggestion's to change.
            let ours = |finding: &&Finding| finding.evidence.first().is_none_or(|first| first.what != "nodes");
            let report = check(&suggested);
            let error = report.findings.iter().filter(ours).find(|finding| finding.severity == Severity::Error);
            prop_assert!(error.is_none() && !faults(&report).contains("max-pods"), "{error:?} in {suggested:?}");
        }
    }
}
