//! Which addresses a node announces, and to whom.

use podwire_model::announce::Silence;
use podwire_model::balancer::*;
use podwire_model::labels::{Requirement, Selector};
use podwire_model::settings::Routing;
use podwire_model::{Name, ObjectName};

use crate::support::*;

fn settings() -> Settings {
    let mut settings = Settings::default();
    settings.load_balancer.enabled = true;
    settings
}

fn metallb(name: &str) -> ObjectName {
    ObjectName::new("metallb-system", name)
}

fn selector(key: &str) -> Vec<Selector> {
    vec![Selector::from_iter([Requirement::equals(key, "yes")])]
}

fn pool(name: &str, ranges: &str, change: impl FnOnce(&mut AddressPool)) -> Object {
    let mut pool = AddressPool { name: ObjectName::global(name), ranges: list(ranges), ..Default::default() };
    change(&mut pool);
    Object::Balancing(Resource::Pool(pool).into())
}

fn layer2(change: impl FnOnce(&mut L2Advertisement)) -> Object {
    let mut advertisement = L2Advertisement { name: metallb("l2"), ..Default::default() };
    change(&mut advertisement);
    Object::Balancing(Resource::Layer2(advertisement).into())
}

fn by_bgp(name: &str, change: impl FnOnce(&mut BgpAdvertisement)) -> Object {
    let mut advertisement = BgpAdvertisement {
        name: metallb(name),
        coverage: Coverage::default(),
        aggregation_length: 32,
        aggregation_length_v6: 128,
        local_pref: None,
        communities: Vec::new(),
        community_aliases: Vec::new(),
        peers: Vec::new(),
    };
    change(&mut advertisement);
    Object::Balancing(Resource::Bgp(advertisement).into())
}

fn peer(name: &str, address: &str, change: impl FnOnce(&mut BgpPeer)) -> Object {
    let session = SessionSettings {
        address: format!("{address}:179").parse().unwrap(),
        my_asn: 64512,
        peer_asn: PeerAsn::External,
        source_address: None,
        router_id: None,
        hold_seconds: 90,
        keepalive_seconds: None,
        connect_seconds: None,
        password: None,
        ebgp_multihop: false,
        graceful_restart: true,
        own_family_only: false,
    };
    let mut peer =
        BgpPeer { name: metallb(name), node_selectors: Vec::new(), session, password_secret: None };
    change(&mut peer);
    Object::Balancing(Resource::Peer(peer).into())
}

fn balancer(addresses: &str, change: impl FnOnce(&mut Service)) -> Object {
    service("web", "10.96.0.5", |service| {
        (service.balancer_ips, service.balancer) = (list(addresses), Some(Box::default()));
        change(service);
    })
}

/// One node, and a Service on 192.0.2.7 that it announces on layer 2, unless `changes` replace some of that.
fn announced(changes: &[Object]) -> Vec<Object> {
    let mut objects = vec![
        node(0, |_| {}),
        pool("public", "192.0.2.0/24", |_| {}),
        layer2(|_| {}),
        balancer("192.0.2.7", |_| {}),
        slice("web-1", &["10.244.1.5"]),
    ];
    objects.retain(|object| changes.iter().all(|other| other.reference() != object.reference()));
    [&objects[..], changes].concat()
}

fn rank(settings: Settings, objects: &[Object]) -> Result<usize, Silence> {
    let tables = compile_with(settings, objects);
    tables.announcements.addresses.values().next().unwrap().layer2.clone().map(|candidacy| candidacy.rank)
}

/// `PEER PREFIX`, then its attributes.
fn routes(tables: &Tables) -> Vec<String> {
    let sessions = tables.announcements.sessions.iter();
    let lines = sessions.flat_map(|(peer, session)| {
        session.routes.iter().map(|(prefix, attributes)| {
            let line = format!(
                "{} {prefix} {} {}",
                peer.name,
                words(attributes.local_pref),
                words(&attributes.communities)
            );
            words(line.split_whitespace())
        })
    });
    lines.collect()
}

#[test]
fn lb_7_10_each_reason_for_silence() {
    let excluded = node(0, |node| node.labels = [(EXCLUDE_LABEL, "")].into_iter().collect());
    let local = balancer("192.0.2.7", |service| service.external_policy = Local);
    let rangeless = node(0, |node| node.pod_ranges.clear());
    let on_node_1 = slice_with("web-1", &["10.244.1.5"], |it| it.endpoints[0].node = Some("node-1".into()));
    for (change, expected) in [
        (vec![], Ok(0)),
        (vec![balancer("198.51.100.1", |_| {})], Err(Silence::NoPool)),
        (vec![pool("public", "192.0.0.0/2", |_| {})], Err(Silence::NoPool)),
        (vec![node(1, |node| node.addresses = list("192.0.2.7"))], Err(Silence::NoPool)),
        (vec![layer2(|it| it.coverage.pools = list("other"))], Err(Silence::NoAdvertisement)),
        (vec![layer2(|it| it.coverage.pool_selectors = selector("a"))], Err(Silence::NoAdvertisement)),
        (vec![layer2(|it| it.coverage.service_selectors = selector("a"))], Err(Silence::NoAdvertisement)),
        (vec![slice("web-1", &["10.244.1.5 unready", "fd00::5"])], Err(Silence::NoEndpoint)),
        (vec![slice("web-1", &["10.244.1.5 terminating"])], Ok(0)),
        (vec![layer2(|it| it.coverage.node_selectors = selector("a"))], Err(Silence::NotSelected)),
        (vec![excluded.clone()], Err(Silence::Excluded)),
        (vec![node(0, |node| node.network_unavailable = true)], Err(Silence::NetworkUnavailable)),
        (vec![node(0, |node| node.ready = false)], Ok(0)),
        (vec![rangeless.clone(), node(1, |_| {}), on_node_1], Err(Silence::NoPodRange)),
        (vec![rangeless, slice("web-1", &["192.168.0.10 local"])], Ok(0)),
        (vec![local.clone()], Err(Silence::NoLocalEndpoint)),
        (vec![local, slice("web-1", &["10.244.0.5 local"]), node(1, |_| {}), node(2, |_| {})], Ok(0)),
    ] {
        assert_eq!(rank(settings(), &announced(&change)), expected, "{change:?}");
    }
    let mut lenient = settings();
    lenient.load_balancer.ignore_exclude_label = true;
    assert_eq!(rank(lenient, &announced(&[excluded])), Ok(0));
}

#[test]
fn lb_8_nodes_rank_by_the_digest_of_name_and_first_address() {
    // By `printf 'node-0#192.0.2.7' | sha256sum` and so on: the order is 3, 4, 2, 0, 1, 5.
    let mut changes = Vec::from_iter((1..6).map(|index| node(index, |_| {})));
    changes.extend([
        pool("public", "192.0.2.0/24 2001:db8::/64", |_| {}),
        balancer("192.0.2.7 2001:db8::1", |service| service.cluster_ips = list("10.96.0.5 fd00:96::5")),
        slice("web-6", &["fd00::5"]),
    ]);
    let addresses = compile_with(settings(), &announced(&changes)).announcements.addresses;
    assert_eq!(Vec::from_iter(addresses.values().map(|it| it.layer2.as_ref().unwrap().rank)), [3, 3]);
}

#[test]
fn lb_1_only_the_configured_class_is_announced() {
    let classy = balancer("192.0.2.7", |it| it.balancer.get_or_insert_default().class = Some("a/b".into()));
    let count = |class: Option<Name>, changes: &[Object]| {
        let mut settings = settings();
        settings.load_balancer.class = class;
        compile_with(settings, &announced(changes)).announcements.addresses.len()
    };
    let (classy, class) = ([classy], Some("a/b".into()));
    assert_eq!([count(None, &classy), count(class.clone(), &classy), count(class, &[])], [0, 1, 0]);
    assert_eq!(compile(&announced(&[])).announcements, Default::default());
}

#[test]
fn one_chart_value_is_a_pool_and_its_advertisement() {
    let mut settings = Settings::default();
    settings.load_balancer.addresses = list("192.0.2.6-192.0.2.9");
    let objects = [node(0, |_| {}), balancer("192.0.2.7", |_| {}), slice("web-1", &["10.244.1.5"])];
    assert_eq!(rank(settings.clone(), &objects), Ok(0));
    assert_eq!(
        words(compile_with(settings, &objects).announcements.pool_ranges),
        "192.0.2.6/31 192.0.2.8/31"
    );
}

#[test]
fn of_two_pools_that_overlap_the_older_counts_and_ours_replace_metallbs() {
    let tables = compile_with(
        settings(),
        &announced(&[
            pool("again", "192.0.2.200-192.0.3.9", |pool| pool.created = 5),
            pool("tenant", "203.0.113.0/24", |pool| pool.name = ObjectName::new("shop", "tenant")),
            pool("public", "198.51.100.0/24", |pool| pool.name = metallb("public")),
        ]),
    );
    assert_eq!(words(&tables.announcements.pool_ranges), "192.0.2.0/24");
    assert_eq!(
        problems(&tables),
        ["again PoolOverlap: 192.0.2.200-192.0.3.9 overlaps the older pool public, so the pool is not used"]
    );
}

#[test]
fn lb_11_advertisements_give_each_peer_its_prefixes_and_attributes() {
    let aliases = vec![("quiet".into(), Community::Standard(65535, 65282))];
    let tables = compile_with(
        settings(),
        &announced(&[
            peer("a", "192.168.0.1", |_| {}),
            peer("b", "192.168.0.2", |_| {}),
            peer("far", "192.168.0.3", |peer| peer.node_selectors = selector("rack")),
            Object::Balancing(
                Resource::Communities(CommunityAliases { name: metallb("all"), aliases }).into(),
            ),
            by_bgp("hosts", |it| (it.local_pref, it.community_aliases) = (Some(100), list("quiet"))),
            by_bgp("more", |it| (it.communities, it.peers) = (list("large:1:2:3"), list("b"))),
            by_bgp("wide", |it| (it.aggregation_length, it.peers) = (8, list("a"))),
            by_bgp("unknown", |it| (it.aggregation_length, it.community_aliases) = (30, list("loud"))),
        ]),
    );
    assert_eq!(
        routes(&tables),
        ["a 192.0.2.0/24", "a 192.0.2.7/32 100 65535:65282", "b 192.0.2.7/32 100 65535:65282 large:1:2:3"]
    );
    let reasons = tables.problems.values().flatten().map(|problem| &problem.reason);
    assert_eq!(words(reasons), "UnknownCommunity AggregateTooWide");
}

#[test]
fn pod_and_service_ranges_are_announced_when_asked_for() {
    let objects = [node(0, |_| {}), service_cidr("10.96.0.0/16"), peer("a", "192.168.0.1", |_| {})];
    assert_eq!(routes(&compile_with(settings(), &objects)), NOTHING);
    let mut settings = Settings { routing: Routing::Bgp, ..Settings::default() };
    assert_eq!(routes(&compile_with(settings.clone(), &objects)), ["a 10.244.0.0/24"]);
    settings.bgp.service_ranges = true;
    let tables = compile_with(settings.clone(), &objects);
    assert_eq!(routes(&tables), ["a 10.96.0.0/16", "a 10.244.0.0/24"]);
    assert_eq!(words(tables.announcements.attracted), "10.96.0.0/16");
    let excluded = node(0, |node| node.labels = [(EXCLUDE_LABEL, "")].into_iter().collect());
    assert_eq!(routes(&compile_with(settings, &[&objects[1..], &[excluded]].concat())), ["a 10.244.0.0/24"]);
}

#[test]
fn lb_12_a_session_waits_for_its_secret_and_a_router_gets_only_one() {
    let secret = PeerSecret { name: metallb("known"), password: Password("sesame".into()) };
    let objects = [
        node(0, |_| {}),
        Object::Balancing(Resource::Secret(secret.clone()).into()),
        peer("a", "192.168.0.1", |peer| peer.password_secret = Some(metallb("known"))),
        peer("b", "192.168.0.2", |peer| peer.password_secret = Some(metallb("unknown"))),
        peer("c", "192.168.0.1", |_| {}),
    ];
    let sessions = Vec::from_iter(compile_with(settings(), &objects).announcements.sessions.into_values());
    assert_eq!((&sessions[0].obstacle, &sessions[0].settings.password), (&None, &Some(secret.password)));
    assert!(sessions[1].obstacle.as_ref().unwrap().contains("Secret metallb-system/unknown is missing"));
    assert!(sessions[2].obstacle.as_ref().unwrap().contains("BGPPeer metallb-system/a leads"));
}

#[test]
fn lb_5_a_shared_local_address_needs_an_endpoint_of_each_service_that_has_any() {
    let local = |service: &mut Service| service.external_policy = Local;
    let sharer = balancer("192.0.2.7", |service| {
        local(service);
        (service.name.name, service.cluster_ips, service.ports[0].port) =
            ("mail".into(), list("10.96.0.6"), 25);
    });
    let both = [balancer("192.0.2.7", local), slice("web-1", &["10.244.0.5 local"]), sharer];
    assert_eq!(rank(settings(), &announced(&both)), Ok(0));
    let elsewhere = slice_with("mail-1", &["10.244.1.5"], |it| it.endpoints[0].node = Some("node-1".into()));
    assert_eq!(
        rank(settings(), &announced(&[&both[..], &[elsewhere]].concat())),
        Err(Silence::NoLocalEndpoint)
    );
}
