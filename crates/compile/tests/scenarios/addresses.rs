//! Which addresses a Service gets, and how each treats its clients.

use podwire_model::Protocol;

use crate::support::*;

/// `web` with every kind of address, a backend here and one elsewhere.
fn exposed(settings: Settings, change: impl FnOnce(&mut Service)) -> Tables {
    let web = service("web", "10.96.0.1", |service| {
        service.ports[0].node_port = Some(30080);
        service.balancer_ips = list("203.0.113.1");
        service.external_ips = list("203.0.113.2");
        change(service);
    });
    let slice = slice("web-1", &["10.0.0.1 local", "10.0.0.2"]);
    compile_with(settings, &[node(0, |_| {}), service_cidr("10.96.0.0/12"), web, slice])
}

#[test]
fn svc_9_10_16_17_the_internal_policy_governs_only_the_cluster_ip() {
    assert_eq!(
        frontends(&exposed(Settings::default(), |service| service.internal_policy = Local)),
        [
            "0.0.0.0:30080/TCP -> 10.0.0.1:8080 10.0.0.2:8080, masquerade",
            "10.96.0.1:80/TCP -> 10.0.0.1:8080",
            "203.0.113.1:80/TCP -> 10.0.0.1:8080 10.0.0.2:8080, masquerade",
            "203.0.113.2:80/TCP -> 10.0.0.1:8080 10.0.0.2:8080, masquerade",
        ]
    );
}

#[test]
fn svc_10_11_22_an_external_local_policy_binds_only_outside_clients() {
    let tables = exposed(Settings::default(), |service| {
        (service.internal_policy, service.external_policy, service.affinity) = (Local, Local, Some(60));
    });
    assert_eq!(
        frontends(&tables),
        [
            "0.0.0.0:30080/TCP -> 10.0.0.1:8080 10.0.0.2:8080, outside 10.0.0.1:8080, affinity 60",
            "10.96.0.1:80/TCP -> 10.0.0.1:8080, affinity 60",
            "203.0.113.1:80/TCP -> 10.0.0.1:8080 10.0.0.2:8080, outside 10.0.0.1:8080, affinity 60",
            "203.0.113.2:80/TCP -> 10.0.0.1:8080 10.0.0.2:8080, outside 10.0.0.1:8080, affinity 60",
        ]
    );
}

#[test]
fn svc_12_16_17_settings_masquerade_all_and_switch_external_ips_off() {
    let mut settings = Settings::default();
    (settings.services.masquerade_all, settings.services.external_ips) = (true, false);
    let tables = exposed(settings.clone(), |service| service.ports[0].node_port = None);
    assert_eq!(
        frontends(&tables),
        [
            "10.96.0.1:80/TCP -> 10.0.0.1:8080 10.0.0.2:8080, masquerade",
            "203.0.113.1:80/TCP -> 10.0.0.1:8080 10.0.0.2:8080, masquerade",
        ]
    );
    assert_eq!(
        problems(&tables),
        [
            "web AddressRefused: the external IP 203.0.113.2 is not served, because external IPs are switched off"
        ]
    );
    settings.services.enabled = false;
    assert_eq!(frontends(&exposed(settings, |_| {})), NOTHING);
}

#[test]
fn svc_18_source_ranges_guard_the_balancer_address_which_a_listed_node_may_send_from() {
    let guarded = |ranges: &str| {
        let tables = exposed(Settings::default(), |service| service.source_ranges = list(ranges));
        let guarded = tables.frontends.iter().filter(|(_, frontend)| !frontend.sources.is_empty());
        words(guarded.map(|(key, frontend)| format!("{key} from {}", words(&frontend.sources))))
    };
    assert_eq!(guarded("192.0.2.0/24 192.0.2.8/29"), "203.0.113.1:80/TCP from 192.0.2.0/24");
    assert_eq!(guarded("192.168.0.0/24"), "203.0.113.1:80/TCP from 192.168.0.0/24 203.0.113.1/32");
}

#[test]
fn svc_19_27_each_family_has_its_own_backends_and_source_ranges() {
    let web = service("web", "10.96.0.1 fd00::1", |service| {
        service.ports[0].node_port = Some(30080);
        service.balancer_ips = list("203.0.113.1 2001:db8::1");
        service.source_ranges = list("192.0.2.0/24");
    });
    let tables = compile(&[web, slice("web-6", &["fd01::1"])]);
    assert_eq!(
        frontends(&tables),
        [
            "0.0.0.0:30080/TCP -> reject, masquerade",
            "10.96.0.1:80/TCP -> reject",
            "203.0.113.1:80/TCP -> reject, masquerade, from 192.0.2.0/24",
            "[::]:30080/TCP -> [fd01::1]:8080, masquerade",
            "[2001:db8::1]:80/TCP -> [fd01::1]:8080, masquerade",
            "[fd00::1]:80/TCP -> [fd01::1]:8080",
        ]
    );
    assert_eq!(
        problems(&tables),
        [
            "web SourceRangesIncomplete: loadBalancerSourceRanges has no IPv6 range, so 2001:db8::1 is open to every source"
        ]
    );
}

#[test]
fn svc_8_service_ranges_are_all_service_cidrs_unless_they_are_set() {
    let cidrs = [
        service_cidr("10.96.0.0/16 fd00::/112"),
        service_cidr("10.96.1.0/24"),
        service_cidr("10.200.0.0/24"),
    ];
    assert_eq!(words(compile(&cidrs).network.service_ranges), "10.96.0.0/16 10.200.0.0/24 fd00::/112");
    let mut settings = Settings::default();
    settings.services.ranges = list("10.43.0.0/16");
    assert_eq!(words(compile_with(settings, &cidrs).network.service_ranges), "10.43.0.0/16");
}

#[test]
fn f15_no_service_captures_the_api_server() {
    let greedy = service("greedy", "10.96.0.2", |service| {
        // The address that the agent uses, and another API server's.
        service.external_ips = list("192.168.0.100 192.168.0.101");
        service.ports = [("a", Protocol::Tcp, 6443), ("b", Protocol::Udp, 6443), ("c", Protocol::Tcp, 8080)]
            .map(|(name, protocol, port)| ServicePort { name: name.into(), protocol, port, node_port: None })
            .into();
    });
    let tables =
        compile(&[greedy, slice_with("kubernetes", &["192.168.0.101"], |slice| slice.ports[0].port = 6443)]);
    assert_eq!(
        words(tables.frontends.keys().skip(3)),
        "192.168.0.100:8080/TCP 192.168.0.100:6443/UDP 192.168.0.101:8080/TCP 192.168.0.101:6443/UDP"
    );
    let refusal = "6443/TCP is the API server's own endpoint, and would cut this node off from it";
    assert_eq!(
        problems(&tables),
        [100, 101].map(|host| format!("greedy AddressRefused: 192.168.0.{host}:{refusal}"))
    );
}

#[test]
fn f15_no_node_port_captures_this_nodes_api_server() {
    let greedy = || service("greedy", "10.96.0.2", |service| service.ports[0].node_port = Some(6443));
    let is_served = |api_server| {
        let api = slice_with("kubernetes", &[api_server], |slice| slice.ports[0].port = 6443);
        compile(&[node(0, |_| {}), greedy(), api]).frontends.keys().any(|key| key.port == 6443)
    };
    assert_eq!(["192.168.0.10", "192.168.0.11"].map(is_served), [false, true]);
}

#[test]
fn f17_an_address_that_cannot_be_served_costs_only_itself() {
    let ordinary = exposed(Settings::default(), |service| service.source_ranges = list("192.0.2.0/24"));
    for (address, why) in [
        ("2001:db8::1", "the Service has no IPv6 ClusterIP"),
        ("0.0.0.0", "no client can connect to it"),
        ("127.0.0.1", "no client can connect to it"),
        ("224.0.0.1", "no client can connect to it"),
        ("10.96.0.10", "it lies in the Service range 10.96.0.0/12"),
    ] {
        let odd = exposed(Settings::default(), |service| {
            service.balancer_ips.push(address.parse().unwrap());
            service.source_ranges = list("192.0.2.0/24 2001:db8:1::/48");
        });
        assert_eq!(frontends(&odd), frontends(&ordinary));
        let cause = format!("the load-balancer address {address} is not served, because {why}");
        assert_eq!(problems(&odd), [format!("web AddressRefused: {cause}")]);
    }
}

#[test]
fn no_external_ip_captures_a_pod() {
    let greedy = service("greedy", "10.96.0.80", |it| it.external_ips = list("10.244.1.7 10.244.2.7"));
    let tables = compile(&[node(0, |_| {}), node(1, |_| {}), greedy]);
    assert_eq!(
        frontends(&tables),
        ["10.96.0.80:80/TCP -> reject", "10.244.2.7:80/TCP -> reject, masquerade"]
    );
    let cause = "the external IP 10.244.1.7 is not served, because it lies in a node's pod range";
    assert_eq!(problems(&tables), [format!("greedy AddressRefused: {cause}")]);
}

#[test]
fn a_slice_serves_only_its_own_namespace() {
    let foreign = slice_with("web-1", &["10.244.1.7"], |it| it.name.namespace = "other".into());
    let web = service("web", "10.96.0.80", |_| {});
    assert_eq!(compile(&[web.clone(), foreign]), compile(&[web]));
}

#[test]
fn of_two_claims_on_one_address_and_port_the_stronger_kind_wins_and_then_the_older() {
    let external = |name, cluster_ip, created, address| {
        service(name, cluster_ip, |it| (it.created, it.external_ips) = (created, list(address)))
    };
    let owner = |objects: &[Object], address: &str| {
        let tables = compile(objects);
        let (_, frontend) =
            tables.frontends.iter().find(|(key, _)| key.address.to_string() == address).unwrap();
        (frontend.service.name.to_string(), words(tables.problems.keys().map(|object| &object.name.name)))
    };
    let (old, new) =
        (external("old", "10.96.0.1", 1, "203.0.113.1"), external("new", "10.96.0.2", 2, "203.0.113.1"));
    assert_eq!(
        problems(&compile(&[old.clone(), new.clone()])),
        ["new AddressTaken: 203.0.113.1:80/TCP is not served for it, because Service default/old has it"]
    );
    let balancer = service("lb", "10.96.0.3", |it| (it.created, it.balancer_ips) = (3, list("203.0.113.1")));
    assert_eq!(owner(&[old, new.clone(), balancer], "203.0.113.1"), ("lb".into(), "new old".into()));
    let thief = external("thief", "10.96.0.4", 0, "10.96.0.2");
    assert_eq!(owner(&[thief, new], "10.96.0.2"), ("new".into(), "thief".into()));
}
