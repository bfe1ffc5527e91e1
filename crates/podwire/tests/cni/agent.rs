//! The plugin when the agent is away, late or unwilling.

use std::os::unix::net::UnixListener;
use std::time::SystemTime;
use std::{fs, thread};

use podwire_model::control::{Reply, Request};

use crate::support::{Node, PATIENCE, Pod, TINY};

#[test]
fn f26_add_ends_in_try_later_and_leaves_nothing_without_the_agents_consent() {
    let (node, pod) = (Node::new(TINY), Pod::new("a"));
    let add = || node.call("ADD", &pod).set("agentTimeoutSeconds", 0);
    node.object(|request| {
        matches!(request, Request::Admit(_)).then(|| Reply::NotReady("still syncing".into()))
    });
    add().set("agentTimeoutSeconds", 3).fails(11, "the podwire agent");
    node.assert_holds(0);
    node.object(|request| {
        matches!(request, Request::Admit(_)).then(|| Reply::Failed("table not found".into()))
    });
    node.call("ADD", &pod).fails(999, "table missing");
    node.stop_agent();
    add().fails(11, "agent.sock");
    let _frozen = UnixListener::bind(node.path("run/agent.sock")).unwrap();
    add().fails(11, "timed out");
    node.assert_holds(0);
}

#[test]
fn add_waits_for_an_agent_that_is_starting() {
    let (node, pod) = (Node::new(TINY), Pod::new("a"));
    node.stop_agent();
    let mut refusals = 0..3;
    node.object(move |_| refusals.next().map(|_| Reply::NotReady("still syncing".into())));
    let dying = UnixListener::bind(node.path("run/agent.sock")).unwrap();
    thread::scope(|scope| {
        let adding =
            scope.spawn(|| node.call("ADD", &pod).set("agentTimeoutSeconds", PATIENCE.as_secs()).succeeds());
        drop((dying.accept().unwrap(), dying));
        node.stop_agent();
        node.start_agent();
        adding.join().unwrap();
    });
    assert_eq!(node.recover(), node.agent.lock().unwrap().admitted);
}

#[test]
fn cni_13_rt_12_status_fails_only_for_an_agent_that_stays_away() {
    let node = Node::new(TINY);
    let pods = [0, 1, 2, 3, 4].map(Pod::new);
    pods.iter().for_each(|pod| _ = node.add(pod));
    node.verb("STATUS").succeeds();
    for _ in 0..2 {
        node.stop_agent();
        node.verb("STATUS").succeeds();
        node.verb("STATUS").set("statusGraceSeconds", 0).fails(50, "agent.sock");
        fs::File::open(node.path("run/agent-missed")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        node.verb("STATUS").fails(50, "agent.sock");
        node.start_agent();
        node.verb("STATUS").succeeds();
    }
    // As after a reboot.
    fs::remove_dir_all(node.path("run")).unwrap();
    node.verb("STATUS").fails(50, "agent.sock");
}
