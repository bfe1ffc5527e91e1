//! Pods and agents come and go.

use crate::support::*;

#[test]
fn a_new_pod_starts_under_its_policy() {
    let lab =
        guarded_lab(&[pod("web", 0), http_policy("api", &format!("{{{}, methods: [GET]}}", from("web")))]);
    for name in ["api-1", "api-2"] {
        lab.apply(&pod(name, 0)).unwrap();
        let mut client = Client::new(&lab.pod("web"), port_of(&lab.pod(name), Family::V4));
        assert_eq!([client.status("PUT /"), client.status("GET /")], [403, 200]);
    }
    let to = port_of(&lab.pod("api-1"), Family::V6);
    lab.apply(&pod("web-new", 1)).unwrap();
    await_status(&lab.pod("web-new"), to, "GET /", 200);
    lab.apply(&pod("web-new", 1).replace("app: web", "app: other")).unwrap();
    await_status(&lab.pod("web-new"), to, "GET /", 403);
}

#[test]
fn an_agents_restart_interrupts_nothing() {
    let rule = format!("{{{}, methods: [GET]}}", from("web"));
    let lab = guarded_lab(&[pod("api", 0), pod("web", 1), http_policy("api", &rule)]);
    let (web, to) = (lab.pod("web"), port_of(&lab.pod("api"), Family::V4));
    let mut lasting = Client::new(&web, to);
    let mut round = || {
        for client in [&mut lasting, &mut Client::new(&web, to)] {
            assert_eq!([client.status("GET /"), client.status("PUT /")], [200, 403]);
        }
    };
    await_status(&web, to, "GET /", 200);
    lab.kill_agent(0, Signal::SIGKILL).unwrap();
    round();
    lab.spawn_agent(0).unwrap();
    eventually("the guard to follow the new agent", || {
        round();
        lab.status(0).ok().filter(|status| status.ready && status.faults.is_empty())
    });
    round();
    assert_eq!(lab.status(0).unwrap().repairs, 0);
    lab.apply(&http_policy("api", "")).unwrap();
    await_status(&web, to, "GET /", 403);
}
