//! Every way to a guarded port passes the guard, and nothing else does.

use podwire_model::settings::Routing;
use socket2::{Domain, Socket, Type};

use crate::support::*;

fn with_host_port(pod: String) -> String {
    pod.replacen("{containerPort: 8080}", "{containerPort: 8080, hostPort: 8888}", 1)
}

#[test]
fn every_way_in_is_judged_and_the_server_sees_the_client() {
    let manifests = [
        with_host_port(pod("api", 0)),
        pod("near", 0),
        pod("far", 1),
        service("api", "type: NodePort"),
        http_policy("api", PUBLIC),
    ];
    let build = |settings| lab().settings(guarding(settings)).manifests(&manifests.concat());
    fast_and_slow(build, |lab| {
        let ([api, near, far], outside) = (["api", "near", "far"].map(|name| lab.pod(name)), lab.outside());
        sh(&lab.node(0), "sysctl -qw net.ipv4.conf.all.rp_filter=1");
        api.respond(Protocol::Tcp, 9090).unwrap();
        for family in Family::BOTH {
            let (direct, through) = (port_of(&api, family), cluster_ip(lab, "api", family));
            let host_port = (lab.node(0).address(family), 8888).into();
            let [here, there] = [0, 1].map(|node| node_port(lab, node, "api", family));
            let own = |host: &Host| host.address(family);
            for (host, to, seen) in [
                (&near, direct, own(&near)),
                (&far, direct, own(&far)),
                (&near, through, own(&near)),
                (&far, through, own(&far)),
                (&near, host_port, own(&near)),
                (&outside, host_port, own(&outside)),
                (&outside, here, own(&outside)),
                (&outside, there, gateway(lab, 1, family)),
                (&lab.node(1), direct, gateway(lab, 1, family)),
            ] {
                println!("{} to {to}", host.name);
                let mut client = Client::new(host, to);
                // By the second round, the fast path would have taken the connection over.
                for _ in 0..2 {
                    assert_eq!(client.answer("GET /public/a").client.ip(), seen);
                    assert_eq!([client.status("GET /admin"), client.status("PUT /public")], [403; 2]);
                }
            }
            // As for NetworkPolicy, the pod's own node and the pod itself are let in.
            for (host, to) in [(&lab.node(0), direct), (&lab.node(0), through), (&api, through)] {
                assert_eq!(Client::new(host, to).status("GET /admin"), 200, "{} to {to}", host.name);
            }
            assert_eq!(Client::new(&far, (own(&api), 9090).into()).status("GET /admin"), 200);
            assert_eq!(Client::new(&api, port_of(&far, family)).status("GET /admin"), 200);
            assert!(far.udp(direct).is_ok());
        }
    });
}

#[test]
fn large_bodies_pass_with_direct_routes_and_without_offloads() {
    let settings = guarding(podwire_model::settings::Settings { routing: Routing::Direct, ..<_>::default() });
    let manifests = [pod("api", 0), pod("far", 1), http_policy("api", "{methods: [POST]}")];
    let lab = lab().settings(settings).manifests(&manifests.concat()).start().unwrap();
    let [api, far] = ["api", "far"].map(|name| lab.pod(name));
    for host in [&api, &far, &lab.node(0), &lab.node(1)] {
        sh(host, "ethtool -K eth0 tx off rx off >/dev/null");
    }
    for family in Family::BOTH {
        let connection = far.connect(Protocol::Tcp, port_of(&api, family)).unwrap();
        assert_eq!(connection.ask_with(1 << 20).unwrap().client.ip(), far.address(family));
    }
}

#[test]
fn the_guard_hears_of_a_narrow_path_to_its_client() {
    let lab = guarded_lab(&[pod("api", 0), service("api", "type: NodePort"), http_policy("api", "{}")]);
    let (api, router, client) = (lab.pod("api"), lab.outside(), lab.add_host("client").unwrap());
    let listener = listen(&api, 8080);
    sh(
        &router,
        "sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv4.conf.all.send_redirects=0",
    );
    sh(&lab.node(0), "sysctl -qw net.ipv4.conf.all.accept_redirects=0 net.ipv6.conf.eth0.accept_redirects=0");
    for family in Family::BOTH {
        let (to, via) = (client.address(family), router.address(family));
        sh(&router, &format!("ip route add {to} dev eth0 mtu lock 1280"));
        sh(&lab.node(0), &format!("ip route add {to} via {via}"));
        let mut near = Client::new(&client, node_port(&lab, 0, "api", family));
        let body = "x".repeat(50_000);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut far = Client::from(listener.accept().unwrap().0);
                far.head().unwrap();
                far.write(&format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
            });
            assert!(near.send("GET /").unwrap().1 == body);
        });
        assert!(sh(&lab.node(0), &format!("ip route get {to}")).contains("mtu 1280"));
    }
}

#[test]
fn network_policy_comes_first_and_is_never_widened() {
    let lab = guarded_lab(&[
        pod("api", 0),
        pod("web-near", 0),
        pod("web-far", 1),
        pod("other-near", 0),
        pod("other-far", 1),
        with(pod("web-mute", 0), "labels", "mute: 'yes'"),
        policy("in", "api", &format!("policyTypes: [Ingress, Egress], ingress: [{{{}}}]", from("web"))),
        policy("mute", "web", "policyTypes: [Egress]").replace("app: web", "mute: 'yes'"),
        http_policy("api", "{}"),
        http_policy("other", "{}"),
    ]);
    let api = lab.pod("api");
    let to = |family| port_of(&api, family);
    let [mute, near, far] = ["web-mute", "other-near", "other-far"].map(|name| lab.pod(name));
    assert_dropped(&[(&mute, &to), (&near, &to), (&far, &to)]);
    near.silence(Protocol::Tcp, 8080);
    let socket = near.run(|| Socket::new(Domain::IPV4, Type::STREAM, None)).unwrap();
    socket.bind(&port_of(&near, Family::V4).into()).unwrap();
    assert!(
        socket.connect_timeout(&to(Family::V4).into(), SILENCE).is_err(),
        "from a guarded port of its own"
    );
    await_flow(&lab, "default/other-near -> default/api 8080/TCP");

    let mut open = Vec::new();
    for (name, family) in
        ["web-near", "web-far"].into_iter().flat_map(|it| Family::BOTH.map(|family| (it, family)))
    {
        open.push(Client::new(&lab.pod(name), to(family)));
    }
    assert!(open.iter_mut().all(|client| client.status("GET /") == 200));
    lab.apply(&policy("in", "api", "policyTypes: [Ingress]")).unwrap();
    for client in &mut open {
        client.0.get_ref().set_read_timeout(Some(SILENCE / 4)).unwrap();
        assert!(client.send("GET /").is_err());
    }
}

#[test]
fn only_a_node_with_a_guarded_port_has_rules_for_it() {
    let lab = guarded_lab(&[pod("api", 0), pod("far", 1)]);
    // The epoch rises, and counters count.
    let listing = |node| {
        let all = sh(&lab.node(node), "nft -s list table ip podwire; ip rule; ip -6 rule");
        let lines = all.lines().filter(|line| !line.contains("0x"));
        lines.map(str::to_owned).collect::<std::collections::BTreeSet<_>>()
    };
    let before = [listing(0), listing(1)];
    lab.apply(&http_policy("api", PUBLIC)).unwrap();
    assert!(listing(1) == before[1]);
    let table = sh(&lab.node(0), "nft -s list table ip podwire");
    let rules = table.split("\n\n").filter(|it| it.contains("guard")).collect::<Vec<_>>().join("\n\n");
    let rules: Vec<_> = rules.lines().filter(|line| !line.contains("judged in this epoch")).collect();
    insta::assert_snapshot!("rules", rules.join("\n"));
    lab.delete("HTTPPolicy", "api").unwrap();
    assert!(listing(0) == before[0]);
    assert_eq!(Client::new(&lab.pod("far"), port_of(&lab.pod("api"), Family::V4)).status("GET /admin"), 200);
}
