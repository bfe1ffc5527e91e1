//! When a Service keeps its addresses, and when it loses them.

use std::time::Duration;

use podwire_compile::allocate::{GRACE, LONGEST_FLIGHT};

use crate::support::*;

const LONG: Duration = Duration::from_secs(3600);
const SECOND: Duration = Duration::from_secs(1);

/// `web` has 192.0.2.1 from `main`, and `spare` has room for it.
fn running() -> Cluster {
    let mut cluster = Cluster::with_pool("192.0.2.1-192.0.2.9 2001:db8::/64");
    cluster.pool("spare", "198.51.100.1-198.51.100.9", |_| {});
    assert_eq!(cluster.ask("web", |_| {}), "192.0.2.1");
    cluster
}

#[test]
fn lb_6_what_another_balancer_assigned_stays_and_a_restart_writes_nothing() {
    let mut cluster = Cluster::with_pool("192.0.2.1-192.0.2.9");
    cluster.service("waiting", |_| {});
    cluster.service("low", |it| request(it).assigned = list("192.0.2.1"));
    cluster.service("unread", |it| {
        (request(it).assigned, request(it).allocated_from) = (list("203.0.113.1"), Some("theirs".into()));
    });
    let stranded = "203.0.113.1 [it keeps 203.0.113.1, which is in no pool and so is not announced]";
    let outcomes = ["waiting", "low", "unread"].map(|name| cluster.after(LONG).of(name));
    assert_eq!(outcomes, ["192.0.2.2", "192.0.2.1", stranded]);
    cluster.restart();
    assert_eq!(cluster.round(9).writes, []);
    assert_eq!(cluster.ask("unread", |it| request(it).pool = Some("main".into())), "192.0.2.3");
}

#[test]
fn lb_6_an_address_is_freed_with_its_service_its_type_or_its_family() {
    let mut cluster = running();
    cluster.delete("web");
    assert_eq!(cluster.ask("next", |_| {}), "192.0.2.1");
    cluster.service("next", |it| it.balancer = None);
    assert_eq!(cluster.ask("third", |_| {}), "192.0.2.1");
    assert_eq!(cluster.ask("third", |it| it.cluster_ips = list(DUAL)), "192.0.2.1 2001:db8::");
    assert_eq!(cluster.ask("third", |it| it.cluster_ips.truncate(1)), "192.0.2.1");
}

#[test]
fn lb_3_4_a_service_that_asks_for_something_else_moves_at_once() {
    let mut cluster = running();
    assert_eq!(cluster.ask("web", |it| request(it).unreadable = Some("typo".into())), "192.0.2.1 [typo]");
    cluster.service("web", |it| request(it).unreadable = None);
    assert!(cluster.ask("web", |it| request(it).pool = Some("typo".into())).starts_with("192.0.2.1 ["));
    assert_eq!(cluster.ask("web", |it| request(it).pool = Some("spare".into())), "198.51.100.1");

    assert_eq!(cluster.ask("other", |it| request(it).addresses = list("198.51.100.2")), "198.51.100.2");
    cluster.service("web", |it| request(it).addresses = list("198.51.100.2"));
    cluster.service("other", |it| request(it).addresses = list("198.51.100.1"));
    assert_eq!([cluster.of("web"), cluster.of("other")], ["198.51.100.2", "198.51.100.1"]);
}

#[test]
fn a_pool_that_is_refused_deleted_or_renamed_strips_nobody() {
    let mut cluster = running();
    cluster.lose_pool("main", true);
    let outcome = cluster.after(LONG).of("web");
    assert!(outcome.starts_with("192.0.2.1 [") && outcome.contains("the pool main is refused"), "{outcome}");
    cluster.lose_pool("main", false);
    cluster.restart();
    assert!(cluster.after(LONG).of("web").starts_with("192.0.2.1 [it keeps"));
    cluster.pool("renamed", "192.0.2.0/28", |_| {});
    assert_eq!(cluster.of("web"), "192.0.2.1");
    assert_eq!(
        request(cluster.services.get_mut(&named("web")).unwrap()).allocated_from,
        Some("renamed".into())
    );
}

#[test]
fn lb_6_an_edit_of_its_pool_moves_a_service_after_the_grace() {
    type Edit = fn(&mut AddressPool);
    let edits: [(Edit, &str); 2] = [
        (|pool| pool.ranges = list("192.0.2.7"), "192.0.2.7"),
        (|pool| pool.allocation.get_or_insert_default().namespaces.push("shop".into()), "198.51.100.1"),
    ];
    for (edit, next) in edits {
        let mut cluster = running();
        cluster.pool("main", "192.0.2.1", edit);
        assert_eq!(cluster.settle().next, Some(GRACE));
        assert!(cluster.after(GRACE - SECOND).of("web").starts_with("192.0.2.1 [it is about to lose"));
        cluster.pool("main", "192.0.2.1", |_| {});
        assert_eq!(cluster.after(LONG).of("web"), "192.0.2.1");

        cluster.pool("main", "192.0.2.1", edit);
        cluster.stale = true;
        assert!(cluster.after(LONG).of("web").starts_with("192.0.2.1 "));
        cluster.stale = false;
        assert!(cluster.after(GRACE - SECOND).of("web").starts_with("192.0.2.1 "));
        assert_eq!(cluster.after(SECOND).of("web"), next);
    }
}

#[test]
fn a_range_may_move_to_another_pool_even_one_that_is_refused_at_first() {
    let mut cluster = running();
    cluster.pool("main", "192.0.2.9", |_| {});
    cluster.after(SECOND).lose_pool("new", true);
    assert!(cluster.after(LONG).of("web").starts_with("192.0.2.1 [it keeps"));
    cluster.pool("new", "192.0.2.1", |_| {});
    assert_eq!(cluster.after(LONG).of("web"), "192.0.2.1");
}

#[test]
fn nobody_takes_an_address_away_by_claiming_it() {
    let mut cluster = running();
    cluster
        .service("tenant", |it| (it.created, it.balancer, it.external_ips) = (-1, None, list("192.0.2.1")));
    cluster.service("elder", |it| (it.created, request(it).addresses) = (-1, list("192.0.2.1")));
    assert_eq!(cluster.after(LONG).of("web"), "192.0.2.1");
    cluster.put(Object::Node(Node { name: "node1".into(), addresses: list("192.0.2.1"), ..Node::default() }));
    let warning = "192.0.2.1 [it keeps 192.0.2.1, which is now also an address of the node node1]";
    assert_eq!(cluster.after(LONG).of("web"), warning);
}

#[test]
fn lb_5_of_two_that_cannot_share_the_older_keeps_the_address() {
    let mut cluster = running();
    assert_eq!(cluster.ask("copy", |it| request(it).assigned = list("192.0.2.1")), "192.0.2.2");

    let keyed = |key: &'static str| move |it: &mut Service| request(it).sharing_key = Some(key.into());
    cluster.service("web", keyed("old"));
    cluster.service("tls", keyed("old"));
    assert_eq!(cluster.ask("tls", |it| it.ports = tcp(443)), "192.0.2.1");
    cluster.service("web", keyed("new"));
    cluster.after(SECOND).service("tls", keyed("new"));
    assert_eq!(cluster.after(LONG).of("tls"), "192.0.2.1");
    cluster.service("web", |it| it.ports = tcp(443));
    assert_eq!(["web", "tls"].map(|name| cluster.after(GRACE).of(name)), ["192.0.2.1", "192.0.2.3"]);
}

#[test]
fn a_write_without_an_answer_keeps_its_address_and_is_repeated_ever_more_slowly() {
    let mut cluster = running();
    cluster.service("unlucky", |_| {});
    cluster.deliver(0, 9);
    let lost = cluster.round(9).writes;
    assert_eq!(cluster.ask("elder", |it| it.created = -1), "192.0.2.3");
    let pauses = [(); 7].map(|()| {
        let due = cluster.round(9).next.unwrap();
        let pause = due - std::mem::replace(&mut cluster.now, due);
        assert_eq!(cluster.round(9).writes, lost);
        pause.as_secs()
    });
    assert_eq!(pauses, [1, 2, 4, 8, 16, 30, 30]);
}

#[test]
fn api_9_a_new_holder_gives_nothing_that_a_late_write_could_give_again() {
    let mut cluster = running();
    cluster.service("late", |_| {});
    cluster.deliver(0, 9);
    let late = cluster.round(9).writes.remove(0);
    cluster.restart();
    assert_eq!(cluster.ask("elder", |it| it.created = -1), "192.0.2.2");
    assert!(!cluster.land(&late));

    // A Service that cannot be written holds up the others only for a while.
    cluster.service("stuck", |_| {});
    cluster.restart();
    assert!(cluster.round(9).writes[0].fence);
    assert_eq!(cluster.ask("patient", |it| it.created = -1), "");
    cluster.now += LONGEST_FLIGHT;
    assert_eq!(cluster.of("patient"), "192.0.2.4");
}

#[test]
fn lb_5_6_sharing_that_metallb_allowed_stays_but_no_stranger_joins_it() {
    let mut cluster = Cluster::with_pool("192.0.2.1-192.0.2.9");
    let sharer = |port, policy| {
        move |it: &mut Service| {
            (it.ports, it.external_policy) = (tcp(port), policy);
            (request(it).sharing_key, request(it).addresses) = (Some("k".into()), list("192.0.2.1"));
        }
    };
    for policy in [TrafficPolicy::Local, TrafficPolicy::Cluster] {
        for (name, port) in [("shop/web", 443), ("blog/web", 80)] {
            cluster.service(name, sharer(port, policy));
            cluster.service(name, |it| request(it).assigned = list("192.0.2.1"));
        }
        assert_eq!(["shop/web", "blog/web"].map(|name| cluster.after(LONG).of(name)), ["192.0.2.1"; 2]);
    }
    cluster.service("guest/elder", |it| it.created = -1);
    for port in [8443, 443] {
        assert!(cluster.ask("guest/elder", sharer(port, TrafficPolicy::Cluster)).starts_with('['));
    }
    assert_eq!(cluster.after(LONG).of("shop/web"), "192.0.2.1");
}
