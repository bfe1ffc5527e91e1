//! Which addresses a Service gets, and what it is told while it waits.

use podwire_compile::allocate::Usage;
use podwire_model::{ObjectName, Protocol};

use crate::support::*;

fn asking(addresses: &str) -> impl FnOnce(&mut Service) {
    move |service| request(service).addresses = list(addresses)
}

fn from_pool(pool: &str) -> impl FnOnce(&mut Service) {
    move |service| request(service).pool = Some(pool.into())
}

fn dual(one_suffices: bool) -> impl FnOnce(&mut Service) {
    move |service| {
        service.cluster_ips = list(DUAL);
        request(service).one_family_suffices = one_suffices;
    }
}

#[test]
fn lb_1_only_one_class_is_served_and_the_others_addresses_are_respected() {
    for (served, other) in [(None, Some("cloud")), (Some("podwire"), None), (Some("podwire"), Some("cloud"))]
    {
        let mut cluster = Cluster::with_pool("192.0.2.1-192.0.2.9");
        cluster.settings.class = served.map(Into::into);
        cluster.service("waiting", |it| request(it).class = other.map(Into::into));
        cluster.service("served", |it| {
            (request(it).class, request(it).assigned) = (other.map(Into::into), list("192.0.2.1"));
        });
        let theirs = cluster.services.clone();
        assert_eq!(cluster.ask("ours", |it| request(it).class = served.map(Into::into)), "192.0.2.2");
        assert!(theirs.iter().all(|(name, service)| cluster.services[name] == *service));
        assert_eq!(cluster.of("waiting"), "");
    }
}

#[test]
fn lb_2_the_oldest_service_gets_the_lowest_address_and_the_rest_wait() {
    let mut cluster = Cluster::new();
    assert_eq!(cluster.ask("c", |_| {}), "[there is no address pool]");
    ["b", "a"].into_iter().for_each(|name| cluster.service(name, |_| {}));
    cluster.pool("main", "192.0.2.9 192.0.2.1 192.0.2.1", |_| {});
    let full = "[no IPv4 address is free in the pool main]";
    assert_eq!(["c", "b", "a"].map(|name| cluster.of(name)), ["192.0.2.1", "192.0.2.9", full]);
    assert_eq!(
        cluster.ask("six", |it| it.cluster_ips = list(IPV6)),
        "[there is no IPv6 range in the pool main]"
    );
}

#[test]
fn lb_2_pools_are_tried_by_priority_among_those_that_admit_the_service() {
    let mut cluster = Cluster::new();
    cluster.put(Object::Namespace(Namespace { name: "shop".into(), labels: labelled("red") }));
    cluster.put(Object::Namespace(Namespace { name: "default".into(), labels: labelled("blue") }));
    let mut pool = |name, range, priority, change: fn(&mut ServiceAllocation)| {
        let mut allocation = ServiceAllocation { priority, ..Default::default() };
        change(&mut allocation);
        cluster.pool(name, range, |pool| pool.allocation = Some(allocation));
    };
    pool("a-unranked", "192.0.2.4", None, |it| it.namespaces = vec!["shop".into()]);
    pool("b-by-label", "192.0.2.3", Some(30), |it| it.namespace_selectors = selecting("red"));
    pool("c-either", "192.0.2.2", Some(20), |it| {
        (it.namespaces, it.namespace_selectors) = (vec!["shop".into()], selecting("green"));
    });
    pool("d-both", "192.0.2.1", Some(10), |it| {
        (it.namespaces, it.service_selectors) = (vec!["shop".into()], selecting("web"));
    });
    let closed = "[every pool has autoAssign off, or a serviceAllocation that leaves this Service out]";
    assert_eq!(cluster.ask("outsider", |it| request(it).labels = labelled("web")), closed);
    let refusal = "[the serviceAllocation of the pool d-both leaves this Service out]";
    assert_eq!(cluster.ask("by-name", from_pool("d-both")), refusal);
    assert_eq!(cluster.ask("by-address", asking("192.0.2.1")), refusal);
    assert!(cluster.ask("unseen/early", |_| {}).contains("namespace has not been seen"));

    cluster.pool("a-open", "192.0.2.5-192.0.2.6", |_| {});
    let given = ["shop/a", "shop/b", "shop/c", "shop/d"].map(|name| cluster.ask(name, |_| {}));
    assert_eq!(given, ["192.0.2.2", "192.0.2.3", "192.0.2.4", "192.0.2.6"]);
    assert_eq!(cluster.ask("shop/web", |it| request(it).labels = labelled("web")), "192.0.2.1");
}

#[test]
fn lb_2_4_a_pool_without_auto_assign_serves_those_that_ask_for_it() {
    let mut cluster = Cluster::new();
    cluster.pool("dear", "192.0.2.255-192.0.3.3", |it| (it.auto_assign, it.avoid_buggy_ips) = (false, true));
    assert!(cluster.ask("any", |_| {}).contains("autoAssign off"));
    assert_eq!(cluster.ask("named", from_pool("dear")), "192.0.3.1");
    assert_eq!(
        request(cluster.services.get_mut(&named("named")).unwrap()).allocated_from,
        Some("dear".into())
    );
    assert_eq!(cluster.ask("pinned", asking("192.0.3.3")), "192.0.3.3");
    let buggy = "[it asks for 192.0.3.0, but the pool dear has avoidBuggyIPs]";
    assert_eq!(cluster.ask("zero", asking("192.0.3.0")), buggy);
    assert_eq!(cluster.ask("typo", from_pool("deer")), "[it asks for the pool deer, which does not exist]");
    cluster.lose_pool("deer", true);
    assert_eq!(cluster.of("typo"), "[the pool deer is refused]");
}

#[test]
fn lb_3_a_requested_address_is_given_or_none_is() {
    let mut cluster = Cluster::with_pool("192.0.2.1-192.0.2.9");
    cluster.service("older", |_| {});
    assert_eq!(cluster.ask("first", asking("192.0.2.1")), "192.0.2.1");
    assert_eq!(cluster.of("older"), "192.0.2.2");
    let taken = cluster.ask("second", asking("192.0.2.1"));
    assert!(taken.starts_with("[it asks for 192.0.2.1, but the Service default/first has it"), "{taken}");
    assert_eq!(cluster.ask("far", asking("198.51.100.1")), "[it asks for 198.51.100.1, which is in no pool]");
    assert_eq!(
        cluster.ask("six", asking("2001:db8::1")),
        "[it asks for 2001:db8::1, but has no IPv6 ClusterIP]"
    );
    assert_eq!(
        cluster.ask("garbled", |it| request(it).unreadable = Some("no address".into())),
        "[no address]"
    );
    cluster.pool("other", "198.51.100.0/24", |_| {});
    cluster.service("torn", from_pool("other"));
    assert!(cluster.ask("torn", asking("192.0.2.7")).ends_with("must all come from other]"));

    cluster.service("late", |_| {});
    cluster.delete("first");
    assert_eq!([cluster.of("second"), cluster.of("late")], ["192.0.2.1", "192.0.2.3"]);
}

#[test]
fn lb_4_both_families_come_from_one_pool() {
    let mut cluster = Cluster::with_pool("192.0.2.0/24");
    cluster.pool("six", "2001:db8:6::/64", |_| {});
    let split = "[it needs IPv4 and IPv6 from one pool, and there are not both in the pools main, six]";
    assert_eq!(cluster.ask("requires", dual(false)), split);
    assert_eq!(cluster.ask("prefers", dual(true)), "192.0.2.0");
    cluster.service("reversed", dual(true));
    assert_eq!(cluster.ask("reversed", |it| it.cluster_ips.reverse()), "2001:db8:6::");

    cluster.pool("two", "198.51.100.1-198.51.100.9 2001:db8:2::1-2001:db8:2::3", |_| {});
    assert_eq!(cluster.of("requires"), "198.51.100.1 2001:db8:2::1");
    assert_eq!(cluster.ask("later", dual(true)), "198.51.100.2 2001:db8:2::2");
    cluster.service("half", dual(false));
    assert_eq!(cluster.ask("half", asking("198.51.100.7")), "198.51.100.7 2001:db8:2::3");
    assert_eq!(cluster.ask("last", dual(false)), "[no IPv4 or no IPv6 address is free in the pool two]");

    cluster.pool("main", "192.0.2.0/24 2001:db8:1::/64", |_| {});
    assert_eq!(cluster.of("prefers"), "192.0.2.0 2001:db8:1::");
}

#[test]
fn lb_5_sharing_needs_one_key_one_policy_and_other_ports() {
    use TrafficPolicy::{Cluster as Anywhere, Local};
    type Change = fn(&mut Service);
    let cases: [(TrafficPolicy, &str, Change, &str); 9] = [
        (Anywhere, "b", |it| request(it).selector = labelled("blue"), ""),
        (Anywhere, "b", |it| it.ports[0] = ServicePort { protocol: Protocol::Udp, ..tcp(80).remove(0) }, ""),
        (Local, "b", |_| {}, ""),
        (Anywhere, "b", |it| request(it).sharing_key = None, "differ in the annotation"),
        (Anywhere, "b", |it| it.ports.extend(tcp(80)), "both use port 80/TCP"),
        (Anywhere, "b", |it| it.external_policy = Local, "differ in externalTrafficPolicy"),
        (Local, "b", |it| request(it).selector = labelled("blue"), "select different pods"),
        (Anywhere, "elsewhere/b", |_| {}, "in different namespaces"),
        (Local, "elsewhere/b", |_| {}, "select different pods"),
    ];
    for ((policy, name, change, clash), pinned) in cases.into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let mut cluster = Cluster::with_pool("192.0.2.1-192.0.2.9");
        let selector = |it: &mut Service| request(it).selector = labelled("red");
        let sharer =
            |it: &mut Service| (it.external_policy, request(it).sharing_key) = (policy, Some("k".into()));
        cluster.service("a", sharer);
        cluster.service("a", selector);
        cluster.service("a", asking("192.0.2.5"));
        let outcome = cluster.ask(name, |it| {
            sharer(it);
            selector(it);
            (it.ports, request(it).addresses) = (tcp(443), list(if pinned { "192.0.2.5" } else { "" }));
            change(it);
        });
        match (clash, pinned) {
            ("", _) => assert_eq!(outcome, "192.0.2.5"),
            (_, false) => assert_eq!(outcome, "192.0.2.1", "{clash}"),
            (_, true) => assert!(outcome.starts_with('[') && outcome.contains(clash), "{outcome}"),
        }
    }
}

#[test]
fn addresses_of_nodes_pods_cluster_ips_and_external_ips_are_never_given() {
    let mut cluster = Cluster::with_pool("10.0.0.0/8");
    let (addresses, pod_ranges) = (list("10.129.0.0"), list("10.128.0.0/16"));
    cluster.put(Object::Node(Node { name: "node1".into(), addresses, pod_ranges, ..Node::default() }));
    cluster.put(Object::ServiceCidr(ServiceCidr { name: "kubernetes".into(), ranges: list("10.0.0.0/9") }));
    cluster.service("plain", |it| (it.balancer, it.external_ips) = (None, list("10.129.0.1")));
    assert_eq!(cluster.ask("any", |_| {}), "10.129.0.2");
    for (address, why) in [
        ("10.129.0.0", "an address of the node node1"),
        ("10.129.0.1", "an external IP of the Service default/plain"),
        ("10.128.3.3", "in the pod or Service range 10.128.0.0/16"),
        ("10.96.0.1", "in the pod or Service range 10.0.0.0/9"),
    ] {
        assert_eq!(
            cluster.ask("pinned", asking(address)),
            format!("[it asks for {address}, but that is {why}]")
        );
    }
    cluster.service("pinned", |it| it.external_ips = list("10.129.0.9"));
    assert_eq!(cluster.ask("pinned", asking("10.129.0.9")), "10.129.0.9");
    let usage = cluster.settle().usage[&ObjectName::global("main")];
    assert_eq!(usage, Usage { assigned: [2, 0], available: [(1 << 23) - (1 << 16) - 4, 0] });
}

#[test]
fn huge_pools_are_counted_and_never_walked() {
    let mut cluster = Cluster::new();
    cluster.pool("huge", "2000::/3 100.64.0.1-100.127.255.255", |pool| pool.avoid_buggy_ips = true);
    cluster.pool("small", "fd00::/120", |pool| pool.auto_assign = false);
    cluster.put(Object::ServiceCidr(ServiceCidr { name: "wide".into(), ranges: list("2000::/4") }));
    (0..3000).for_each(|number| cluster.service(&format!("s{number}"), dual(false)));
    assert_eq!(cluster.of("s2999"), "100.64.11.206 3000::bb7");
    let usage: Vec<Usage> = cluster.settle().usage.into_values().collect();
    let huge = Usage { assigned: [3000; 2], available: [(1 << 14) * 254 - 3000, i64::MAX] };
    assert_eq!(usage, [huge, Usage { assigned: [0; 2], available: [0, 256] }]);
}

#[test]
fn lb_5_namespaces_share_only_where_the_pool_names_both_and_never_under_local() {
    let mut cluster = Cluster::new();
    cluster.pool("main", "192.0.2.1-192.0.2.9", |pool| {
        let allocation = pool.allocation.get_or_insert_default();
        (allocation.namespaces, allocation.namespace_selectors) = (list("shop blog"), selecting("red"));
    });
    cluster.put(Object::Namespace(Namespace { name: "guest".into(), labels: labelled("red") }));
    let mut join = |name, port, policy, selector: &str| {
        cluster.ask(name, |it| {
            (it.ports, it.external_policy, request(it).sharing_key) = (tcp(port), policy, Some("k".into()));
            request(it).selector = if selector.is_empty() { Default::default() } else { labelled(selector) };
        })
    };
    let anywhere = [("shop/a", 1), ("blog/b", 2), ("guest/c", 3)];
    let given = anywhere.map(|(name, port)| join(name, port, TrafficPolicy::Cluster, ""));
    assert_eq!(given, ["192.0.2.1", "192.0.2.1", "192.0.2.2"]);
    let local = [("shop/d", 4, "web"), ("blog/e", 5, "web"), ("shop/f", 6, ""), ("shop/g", 7, "")];
    let given = local.map(|(name, port, selector)| join(name, port, TrafficPolicy::Local, selector));
    assert_eq!(given, ["192.0.2.3", "192.0.2.4", "192.0.2.5", "192.0.2.6"]);
}

#[test]
fn external_ips_use_up_no_pool_if_they_are_off_or_it_is_closed_to_their_namespace() {
    let full = "[no IPv4 address is free in the pool main]";
    for (name, off, outcome) in
        [("plain", false, full), ("plain", true, "192.0.2.1"), ("guest/plain", false, "192.0.2.1")]
    {
        let mut cluster = Cluster::new();
        cluster.without_external_ips = off;
        cluster.pool("main", "192.0.2.1", |it| {
            it.allocation.get_or_insert_default().namespaces = list("default")
        });
        cluster.service(name, |it| (it.balancer, it.external_ips) = (None, list("192.0.2.1")));
        assert_eq!(cluster.ask("web", |_| {}), outcome, "{name} {off}");
    }
}
