//! Whatever fails, no selected port is open.

use std::io::{ErrorKind, Write};

use podwire_model::http::policy::guard_address;

use crate::support::*;

#[test]
fn with_the_guard_down_its_ports_are_closed_and_no_others() {
    let lab = guarded_lab(&[
        pod("api", 0),
        pod("near", 0),
        pod("far", 1),
        service("api", ""),
        http_policy("api", "{}"),
    ]);
    let [api, near, far] = ["api", "near", "far"].map(|name| lab.pod(name));
    assert!(podwire(&lab, "status").contains("running; guarded ports: 1"));
    let mut open = Client::new(&far, port_of(&api, Family::V4));
    assert_eq!(open.status("GET /"), 200);
    for family in Family::BOTH {
        let port = guard_address(family).port();
        assert_refused(&near, Protocol::Tcp, (gateway(&lab, 0, family), port).into());
        assert_refused(&near, Protocol::Tcp, (lab.node(0).address(family), port).into());
        assert!(Client::new(&lab.node(0), guard_address(family)).send("GET /").is_err());
    }

    lab.kill_guard(0, Signal::SIGKILL).unwrap();
    assert!(open.ends());
    // No other server of the node stands in, neither on the guard's port nor on the pod's.
    [guard_address(Family::V4).port(), 8080]
        .into_iter()
        .for_each(|it| lab.node(0).respond(Protocol::Tcp, it).unwrap());
    for family in Family::BOTH {
        for (client, to) in [&near, &far]
            .into_iter()
            .flat_map(|it| [(it, port_of(&api, family)), (it, cluster_ip(&lab, "api", family))])
        {
            assert_refused(client, Protocol::Tcp, to);
        }
        assert!(lab.node(0).tcp(port_of(&api, family)).is_ok() && far.tcp(port_of(&near, family)).is_ok());
    }
    await_flow(&lab, "no-guard");
    eventually("the status to tell", || {
        podwire(&lab, "status").contains("the HTTP guard does not run").then_some(())
    });

    lab.node(0).silence(Protocol::Tcp, guard_address(Family::V4).port());
    lab.start_guard(0).unwrap();
    eventually("the new guard", || lab.status(0).unwrap().faults.is_empty().then_some(()));
    assert_eq!(Client::new(&far, port_of(&api, Family::V6)).answer("GET /").pod, "api");
}

#[test]
fn a_connection_from_before_the_policy_is_cut() {
    let manifests = [pod("api", 0), pod("near", 0), pod("far", 1), service("api", "")];
    let build = |settings| lab().settings(guarding(settings)).manifests(&manifests.concat());
    fast_and_slow(build, |lab| {
        let [api, near, far] = ["api", "near", "far"].map(|name| lab.pod(name));
        let mut old = Vec::new();
        for family in Family::BOTH {
            old.extend([
                Client::new(&near, cluster_ip(lab, "api", family)),
                Client::new(&far, port_of(&api, family)),
            ]);
        }
        assert!(old.iter_mut().all(|client| client.status("GET /admin") == 200));
        let listener = listen(&api, 8080);
        let (_reader, mut streaming) = tcp_pair(&far, port_of(&api, Family::V4), &listener);
        lab.apply(&http_policy("api", PUBLIC)).unwrap();
        eventually("the cut of a server that only sends", || streaming.write_all(b"event").err());
        for client in &mut old {
            let error = eventually("the cut", || client.send("GET /admin").err());
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
    });
}

#[test]
fn a_policy_with_mistakes_allows_less_and_says_why() {
    let of = |app: &str, rest: &str| {
        any_policy(app, &format!("podSelector: {{matchLabels: {{app: {app}}}}}, {rest}"))
    };
    let lab =
        guarded_lab(&["web", "typo", "part", "garbled", "portless", "bystander"].map(|name| pod(name, 0)));
    let policies = [
        of("typo", "ports: [8080], rules: [{method: [GET]}, {methods: []}]"),
        of("part", "ports: [8080], rules: [{methods: [get, PUT], paths: [{prefix: /a/..}, {exact: /}]}]"),
        of("garbled", "ports: [8080], rules: all"),
        of("portless", "ports: [80800], rules: [{}]"),
    ];
    lab.apply(&policies.concat()).unwrap();
    let (web, to) = (lab.pod("web"), |name| port_of(&lab.pod(name), Family::V4));
    for name in ["typo", "part", "garbled"] {
        await_status(&web, to(name), "GET /", 403);
    }
    assert_eq!(["PUT /", "PUT /b"].map(|it| Client::new(&web, to("part")).status(it)), [200, 403]);
    assert_eq!(failure(&web, Protocol::Tcp, to("portless")), Some(ErrorKind::TimedOut));
    await_flow(&lab, "denied by HTTPPolicy default/portless");
    assert!(web.tcp(to("bystander")).is_ok());
    let problems = lab.status(0).unwrap().problems;
    insta::assert_snapshot!("problems", problems.iter().map(|it| format!("{it}\n")).collect::<String>());
}
