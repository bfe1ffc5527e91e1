use std::net::Ipv4Addr;

use podwire_kernel::rules::Pair;
use podwire_model::policy::DomainPattern;
use tokio::sync::oneshot::error::TryRecvError;

use super::client::{MAX_RECENT, MAX_WAITING};
use super::*;

const POD: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 244, 0, 2));
const OTHER: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 244, 0, 3));

fn pod(link_index: u32, address: IpAddr) -> Attachment {
    let (container_id, interface, link) = Default::default();
    let addresses = vec![address];
    Attachment {
        container_id,
        interface,
        pod: None,
        pod_uid: None,
        link,
        link_index,
        mtu: 1500,
        addresses,
        ..Attachment::default()
    }
}

fn lookups() -> Lookups {
    let lookups = Lookups::new(60, || ());
    lookups.clients().add(&pod(1, POD));
    lookups.clients().add(&pod(2, OTHER));
    lookups
}

fn server(number: usize) -> IpAddr {
    Ipv4Addr::from(0xc612_0000 + number as u32).into()
}

fn give(lookups: &Lookups, client: IpAddr, names: &[&str], addresses: &[IpAddr], ttl: u32) -> Option<Hold> {
    lookups.answered(client, Answer { names, addresses, ttl })
}

fn follow(lookups: &Lookups, client: IpAddr, pattern: &str) -> Vec<Pair> {
    lookups.clients().get(client).expect("a client").follow(&[&DomainPattern::new(pattern)].into())
}

/// As the reconciler does, with a kernel that takes everything. Returns each server and its seconds.
fn serve(lookups: &Lookups) -> Vec<(IpAddr, u64)> {
    let (now, mut written) = (Instant::now(), Vec::new());
    for client in lookups.clients().all() {
        let mut plan = BTreeMap::new();
        client.plan(&mut plan, now).into_iter().for_each(|release| _ = release.send(()));
        plan.iter().for_each(|(pair, &until)| client.admit(pair, until));
        written.extend(plan.into_iter().map(|(pair, until)| (pair.server, (until - now).as_secs())));
    }
    written
}

#[test]
fn names_are_kept_for_the_pod_that_asked_within_bounds_and_until_it_goes() {
    let lookups = lookups();
    assert!(give(&lookups, POD, &["old.example"], &[server(0)], 5).is_none());
    give(&lookups, POD, &["www.example", "cdn.example"], &[server(0), server(1)], 5);
    assert_eq!(lookups.names(POD, server(0)), ["www.example", "cdn.example", "old.example"]);
    assert!(lookups.names(OTHER, server(0)).is_empty());
    (2..MAX_RECENT + 2).for_each(|number| _ = give(&lookups, POD, &["a.example"], &[server(number)], 5));
    assert_eq!([0, 2].map(|number| lookups.names(POD, server(number)).len()), [0, 1]);
    lookups.clients().remove(&pod(1, POD));
    lookups.clients().add(&pod(3, POD));
    assert!(lookups.names(POD, server(2)).is_empty());
}

#[test]
fn an_answer_waits_only_while_the_kernel_does_not_admit_it_for_long_enough() {
    let lookups = lookups();
    follow(&lookups, POD, "*.example");
    let ask = |name, ttl| give(&lookups, POD, &[name], &[server(0)], ttl);
    assert!(ask("www.other", 5).is_none());
    assert!(give(&lookups, POD, &["www.example"], &["2001:db8::1".parse().expect("valid")], 5).is_none());
    for (ttl, seconds) in [(5, 60..=90), (300, 300..=450), (u32::MAX, 86_400..=129_600)] {
        let mut hold = ask("www.example", ttl).expect("held");
        assert_eq!(hold.try_recv(), Err(TryRecvError::Empty));
        assert!(matches!(serve(&lookups)[..], [(_, written)] if seconds.contains(&written)));
        assert!(hold.try_recv().is_ok() && ask("www.example", ttl).is_none());
    }
}

#[test]
fn a_new_pattern_starts_with_what_was_looked_up_and_what_a_narrower_one_admitted() {
    let lookups = lookups();
    let servers = |written: Vec<(IpAddr, u64)>| Vec::from_iter(written.into_iter().map(|(server, _)| server));
    give(&lookups, POD, &["a.example"], &[server(0)], 5);
    give(&lookups, POD, &["a.other"], &[server(1)], 5);
    follow(&lookups, POD, "a.example");
    assert_eq!(servers(serve(&lookups)), [server(0)]);
    let from_the_kernel = Pair { pattern: DomainPattern::new("a.example"), client: POD, server: server(2) };
    lookups.clients().get(POD).expect("a client").admit(&from_the_kernel, Instant::now());
    assert_eq!(follow(&lookups, POD, "*.example").len(), 2);
    assert_eq!(servers(serve(&lookups)), [server(0), server(2)]);
}

#[test]
fn a_pod_at_its_limits_fails_alone() {
    let lookups = lookups();
    [POD, OTHER].into_iter().for_each(|client| _ = follow(&lookups, client, "*.example"));
    let ask =
        |client, number, ttl| give(&lookups, client, &["a.example"], &[server(number)], ttl).expect("held");
    let mut flood: Vec<_> = (0..=MAX_WAITING).map(|number| ask(POD, number, 5)).collect();
    assert_eq!(flood[MAX_WAITING].try_recv(), Err(TryRecvError::Closed));
    serve(&lookups);
    give(&lookups, POD, &["a.example"], &Vec::from_iter((0..MAX_PAIRS).map(server)), 5);
    serve(&lookups);
    let holds = [ask(POD, MAX_PAIRS, 5), ask(POD, 0, 600), ask(OTHER, MAX_PAIRS, 5)];
    serve(&lookups);
    assert_eq!(holds.map(|mut hold| hold.try_recv().is_ok()), [false, true, true]);
    assert_eq!(Vec::from_iter(lookups.clients().all().map(|client| client.crowded)), [true, false]);
}
