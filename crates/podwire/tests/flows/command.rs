//! The stream: filters, several nodes, and how it begins, goes on and ends.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use podwire_kernel::netns::Netns;
use podwire_kernel::nflog::Log;
use podwire_model::control::{Reply, Request};
use podwire_model::flow::{Filter, FlowQuery};

use crate::support::*;

fn in_shop(manifest: String) -> String {
    with(manifest, "metadata", "namespace: shop")
}

#[test]
fn filters_narrow_what_the_agent_sends() {
    let manifests = [
        pod("client", 0),
        pod("web-a", 0),
        in_shop(pod("db", 0)),
        in_shop(service("db", "")),
        in_shop(service("empty", "")),
    ];
    let lab = lab().nodes(1).manifests(&manifests.concat()).start().unwrap();
    let (client, web) = (lab.pod("client"), lab.pod("web-a"));
    let live = Follower::start(flows(&lab, 0, "--pod shop/db"));
    send(&client, (web.address(V4), 1));
    send(&web, cluster_ip(&lab, "shop/db", V4));
    send(&client, (cluster_ip(&lab, "shop/empty", V4).ip(), 2));
    send(&client, (lab.pod("shop/db").address(V4), 3));
    expect_line(|| live.text(), "opened default/client -> shop/db 3/UDP");
    assert_eq!(live.text().lines().count(), 2, "{}", live.text());

    for (words, ports) in [
        ("", &[1, 8080, 2, 3][..]),
        ("--pod client", &[1, 2, 3]),
        ("--pod web", &[]),
        ("--pod web-*", &[1, 8080]),
        ("--pod db -n default", &[]),
        ("--pod shop/db -n default", &[8080, 3]),
        ("--namespace shop", &[8080, 2, 3]),
        ("--port 80", &[8080]),
        ("--port 8080", &[8080]),
        ("--dropped", &[2]),
        ("--dropped --port 3", &[]),
        ("--since 10m -n shop --pod db", &[8080, 3]),
        ("--since 0s", &[]),
    ] {
        let records = parse(&kept(&lab, 0, &format!("-o json {words}")));
        let mut seen: Vec<_> =
            records.iter().map(|record| record["server"]["port"].as_u64().unwrap()).collect();
        // Each reason is reported on its own, so two may change places.
        seen.sort_by_key(|port| ports.iter().position(|wanted| wanted == port));
        assert_eq!(seen, ports, "{words}");
    }
    let query = FlowQuery { filter: Filter { dropped: true, ..Filter::default() }, ..FlowQuery::default() };
    assert!(
        matches!(lab.ask(0, Request::Flows(query)).unwrap(), Reply::Flows(batch) if batch.entries.len() == 1)
    );

    let hint = flows(&lab, 0, "--no-follow --pod web").output().unwrap().stderr;
    assert!(String::from_utf8_lossy(&hint).contains("its pods are 'web-*'"));

    for (words, complaint) in [
        ("--since yesterday", "such as 90s"),
        ("--since=-5m", "such as 90s"),
        ("--pod a/b/c", "a name in Kubernetes"),
        ("--pod shop/", "a name in Kubernetes"),
        ("--port 0", "not in 1.."),
    ] {
        let output = flows(&lab, 0, words).output().unwrap();
        let refused =
            output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(complaint);
        assert!(refused, "{words}: {output:?}");
    }
}

#[test]
fn a_stream_begins_with_the_past_outlives_its_agent_and_ends_with_its_reader() {
    let lab = lab().nodes(1).manifests(&[pod("client", 0), pod("web", 0)].concat()).start().unwrap();
    let knock = |port: u16| {
        send(&lab.pod("client"), (lab.pod("web").address(V4), port));
        format!("default/client -> default/web {port}/UDP")
    };
    let past = knock(1);
    expect(&lab, 0, &past);
    let (recent, mut live) =
        (Follower::start(flows(&lab, 0, "--since 10m")), Follower::start(flows(&lab, 0, "")));
    expect_line(|| recent.text(), &past);

    lab.kill_agent(0, Signal::SIGKILL).unwrap();
    expect_line(|| live.news().replace('\n', " "), "start it, or read its log");
    assert!(live.news().contains("node-0 is not followed"));
    let unheard = flows(&lab, 0, "").output().unwrap();
    assert_eq!((unheard.status.code(), &unheard.stdout[..]), (Some(1), &b""[..]), "{unheard:?}");
    lab.start_agent(0).unwrap();
    let present = knock(2);
    expect_line(|| live.text(), &present);
    assert!(live.news().contains("node-0 is followed again") && !live.text().contains(&past));
    assert!(live.child.try_wait().unwrap().is_none());
    // What the rules counted for the last agent is not this one's loss.
    eventually("a reading", || (metric(&lab, "podwire_opened_connections_total") >= Some(1.0)).then_some(()));
    assert_eq!(parse(&kept(&lab, 0, "-o json --port 1")).len(), 0);

    // More than may follow at once, so each must have left its place.
    for _ in 0..20 {
        let mut piped = Follower::unread(flows(&lab, 0, ""));
        drop(piped.child.stdout.take());
        assert!(eventually("it ends", || piped.child.try_wait().unwrap()).success());
        assert_eq!(piped.news().lines().count(), 1, "{}", piped.news());
    }
}

#[test]
fn another_listener_stops_the_records_but_neither_the_agent_nor_its_counters() {
    let mut other = None;
    let take_the_group =
        |lab: &Lab| lab.node(0).run(Log::open).map(|log| other = Some(log)).map_err(Into::into);
    let lab = lab().nodes(1).manifests(&pod("client", 0)).before_agents(take_the_group).start().unwrap();
    assert!(lab.status(0).unwrap().faults.concat().contains("nflog group"));
    let refused = flows(&lab, 0, "").output().unwrap();
    assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("nflog group"));
    send(&lab.pod("client"), ([10, 96, 200, 200], 1));
    for name in ["podwire_dropped_packets_total{reason=\"no-service\"}", "podwire_lost_flow_records_total"] {
        eventually(name, || (metric(&lab, name) == Some(1.0)).then_some(()));
    }

    drop(other);
    eventually("the agent listens", || lab.status(0).unwrap().faults.is_empty().then_some(()));
    send(&lab.pod("client"), ([10, 96, 200, 200], 2));
    expect(&lab, 0, "node-0 lost 1 record of no-service: more than the node can report");
    expect(&lab, 0, "10.96.200.200 2/UDP no-service: no Service has this address");
}

/// A lab as `podwire lab up` starts it, whose name shows in this network namespace only.
struct Supervised(Netns);

impl Supervised {
    fn run(&self, words: &[&str], input: &str) -> Output {
        let mut command = Command::new(PODWIRE);
        command.args(words).env_remove("PODWIRE_LAB").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = self.0.run(|| command.spawn()).unwrap().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap()
    }

    #[track_caller]
    fn says(&self, words: &str, input: &str) -> String {
        let output = self.run(&words.split(' ').collect::<Vec<_>>(), input);
        assert!(output.status.success(), "{words}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        self.run(&["lab", "down", "--name", "flows"], "");
    }
}

#[test]
fn all_nodes_are_followed_and_name_each_others_pods() {
    let lab = Supervised(Netns::create().unwrap());
    lab.says("lab up --name flows -f -", &[pod("client", 0), service("web", "")].concat());
    let follow = |words: &str| {
        let mut command = Command::new(PODWIRE);
        command.args(["flows", "--lab", "flows"]).args(words.split_whitespace());
        lab.0.run(|| Follower::start(command)).unwrap()
    };
    let (all, one) = (follow(""), follow("--node node-0 --pod web-*"));
    assert!(all.news().contains("following 2 nodes") && one.news().contains("following 1 node "));
    let story = |pod| {
        format!(
            "default/client -> default/{pod} 8080/TCP (web.default.svc.cluster.local, via Service default/web:80)"
        )
    };
    // The second pod is newer than the names that the command has asked for.
    for name in ["web-a", "web-b"] {
        lab.says("lab apply -f -", &pod(name, 1));
        lab.says("lab exec client -- curl -sS -m 30 web", "");
        expect_line(|| all.text(), &format!("node-0 opened {}", story(name)));
        expect_line(|| all.text(), &format!("node-1 opened default/client -> default/{name} 8080/TCP"));
        expect_line(|| one.text(), &format!("node-0 opened {}", story(name)));
        lab.says(&format!("lab delete pod {name}"), "");
    }
    assert!(!one.text().contains("node-1"));
    expect_line(|| lab.says("flows --lab flows --node node-0 --no-follow", ""), &story("web-a"));
}
