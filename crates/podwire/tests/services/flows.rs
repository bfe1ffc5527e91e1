//! What becomes of open connections, and of the kernel's tables, as Services change.

use std::time::{Duration, Instant};

use podwire_lab::Connection;

use crate::support::*;

const PROMISE: Duration = Duration::from_secs(2);

/// Keeps asking from the same socket, which would keep a stale conntrack entry alive. Returns how long that took.
fn await_backend(flows: &[Connection], pod: Option<&str>) -> Duration {
    let began = Instant::now();
    for flow in flows {
        flow.set_timeout(SILENCE / 8).unwrap();
        eventually(&format!("{:?} reaches {pod:?}", flow.socket()), || {
            let outcome = flow.ask();
            let silent = outcome.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::TimedOut);
            (!silent && outcome.ok().map(|answer| answer.pod).as_deref() == pod).then_some(())
        });
        flow.set_timeout(PATIENCE).unwrap();
    }
    began.elapsed()
}

#[test]
fn f12_svc_25_26_a_udp_flow_follows_its_service() {
    let web = service("web", "type: NodePort").replace("port: 80,", "port: 80, nodePort: 30080,");
    let web = with(web, "spec", &format!("clusterIPs: [10.96.0.80, 'fd00:10:96::80'], {EXTERNAL_IPS}"));
    in_labs(&[pod("web-a", 1), pod("client", 0)], |lab| {
        let (client, node) = (lab.pod("client"), lab.node(0));
        unration_icmp(&node);
        let (mut flows, mut waits) = (Vec::new(), Vec::new());
        for (family, inner) in [(V4, "10.96.0.80:80"), (V6, "[fd00:10:96::80]:80")] {
            let (inner, port) = (inner.parse().unwrap(), (node.address(family), 30080).into());
            let ends =
                [(&client, inner), (&node, inner), (&lab.outside(), port), (&client, external_ip(family))];
            flows.extend(ends.map(|(from, to)| from.connect(Udp, to).unwrap()));
        }
        // These leave entries that no rule has translated.
        flows.iter().for_each(|flow| drop(flow.socket().send(b"early")));
        lab.apply(&web).unwrap();
        waits.push(await_backend(&flows, Some("web-a")));

        // The old backend still answers, so only a deleted entry can move a flow.
        let stream = client.connect(Tcp, cluster_ip(lab, "web", V4)).unwrap();
        lab.apply(&(pod("web-b", 0) + &unready(pod("web-a", 1)))).unwrap();
        waits.push(await_backend(&flows, Some("web-b")));
        assert_eq!(stream.ask().unwrap().pod, "web-a", "TCP connections are never cut");

        lab.kill_agent(0, Signal::SIGKILL).unwrap();
        lab.apply(&(pod("web-a", 1) + &unready(pod("web-b", 0)))).unwrap();
        lab.start_agent(0).unwrap();
        waits.push(await_backend(&flows, Some("web-a")));

        lab.apply(&unready(pod("web-a", 1))).unwrap();
        waits.push(await_backend(&flows, None));
        lab.apply(&pod("web-b", 0)).unwrap();
        waits.push(await_backend(&flows, Some("web-b")));
        // A busy machine may break the promise once.
        assert!(waits.iter().filter(|&&wait| wait > PROMISE).count() <= 1, "{waits:?}");
        lab.delete("Service", "web").unwrap();
        eventually("no entry leads to a backend", || {
            sh(&node, "conntrack -L -p udp --reply-port-src 8080").is_empty().then_some(())
        });
    });
}

#[test]
fn f12_svc_25_28_no_healthy_flow_is_moved() {
    let web = |spec: &str| service("web", &format!("type: NodePort, {spec}"));
    in_labs(&[pod("web-a", 1), pod("canary", 1), pod("client", 0), web(""), service("canary", "")], |lab| {
        let (client, outside) = (lab.pod("client"), lab.outside());
        let mut flows = Vec::new();
        for (family, protocol) in WAYS {
            flows.push(client.connect(protocol, cluster_ip(lab, "web", family)).unwrap());
            flows.push(outside.connect(protocol, node_port(lab, 0, "web", family)).unwrap());
        }
        // Another host's port that has the number of the NodePort.
        outside.respond(Udp, lab.node_port("web", 80)).unwrap();
        flows.push(client.connect(Udp, (outside.address(V4), lab.node_port("web", 80))).unwrap());
        // An entry made anew would show in the backend, or in the masqueraded port.
        let answers = || flows.iter().map(|flow| flow.ask().unwrap()).collect::<Vec<_>>();
        let first = answers();
        let canaries =
            Family::BOTH.map(|family| client.connect(Udp, cluster_ip(lab, "canary", family)).unwrap());
        await_backend(&canaries, Some("canary"));

        let local = web("internalTrafficPolicy: Local, externalTrafficPolicy: Local");
        lab.apply(&(pod("web-b", 0) + &terminating(pod("web-a", 1)) + &local)).unwrap();
        assert_eq!(answers(), first);
        lab.kill_agent(0, Signal::SIGKILL).unwrap();
        assert_eq!(answers(), first);
        assert_eq!(talk(&client, Tcp, cluster_ip(lab, "web", V6)).pod, "web-b", "rules outlive the agent");

        // Once the canaries have moved, the new agent's clean-up is over.
        lab.apply(&(pod("canary-new", 1) + &unready(pod("canary", 1)))).unwrap();
        lab.start_agent(0).unwrap();
        await_backend(&canaries, Some("canary-new"));
        assert_eq!(answers(), first);
    });
}

#[test]
fn f19_churn_among_many_services_leaves_nothing_in_the_kernel() {
    let many = |namespace: &str, count: usize, spec: &str| -> String {
        let one = |index: usize| {
            let endpoints: Vec<_> = (0..=index % 7)
                .map(|step| {
                    format!(
                        "{{addresses: [10.244.1.{}], conditions: {{ready: {}, terminating: true}}}}",
                        100 + step,
                        index.is_multiple_of(2)
                    )
                })
                .collect();
            let name = format!("name: s{index}, namespace: {namespace}");
            format!(
                "---\n{{kind: Service, metadata: {{{name}}}, spec: {{ports: [{{port: 80, protocol: UDP}}], {spec}}}}}\n\
                ---\n{{kind: EndpointSlice, metadata: {{{name}, labels: {{kubernetes.io/service-name: s{index}}}}}, \
                addressType: IPv4, ports: [{{port: 80, protocol: UDP}}], endpoints: [{}]}}\n",
                endpoints.join(", ")
            )
        };
        (0..count).map(one).collect()
    };
    in_labs(
        &[many("steady", 200, ""), pod("web-a", 1), pod("web-b", 1), pod("client", 0), service("web", "")],
        |lab| {
            // Every word of every chain, set and element, in an order that owes nothing to hashing.
            let inventory = || {
                let rules = sh(&lab.node(0), "nft --stateless list ruleset");
                let mut words: Vec<_> =
                    rules.split([' ', ',', '\t', '\n']).filter(|it| !it.is_empty()).collect();
                words.sort_unstable();
                words.join(" ")
            };
            let first = inventory();
            for spec in [
                "type: NodePort",
                "sessionAffinity: ClientIP",
                "type: LoadBalancer, externalTrafficPolicy: Local, sessionAffinity: ClientIP",
            ] {
                lab.apply(&(many("churn", 30, spec) + &unready(pod("web-a", 1)))).unwrap();
                assert_eq!(reached(&lab.pod("client"), Tcp, cluster_ip(lab, "web", V4)), ["web-b"]);
                assert!(inventory().len() > first.len());
                lab.delete("Namespace", "churn").unwrap();
            }
            lab.apply(&pod("web-a", 1)).unwrap();
            assert!(inventory() == first, "{}", sh(&lab.node(0), "nft --terse list ruleset"));
            assert_eq!(metric(lab, "kubeproxy_sync_proxy_rules_nftables_sync_failures_total"), Some(0.0));
        },
    );
}
