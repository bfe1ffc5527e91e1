//! `sessionAffinity: ClientIP`.

use std::time::Duration;

use crate::support::*;

#[test]
fn svc_22_a_client_stays_with_its_backend_for_as_long_as_that_is_usable() {
    let backends = [("web-a", 0), ("web-b", 1), ("web-c", 1)];
    let pods = backends.map(|(name, node)| pod(name, node)).concat();
    let web = balancer("web", &format!("sessionAffinity: ClientIP, {EXTERNAL_IPS}"));
    in_labs(&[pods, pod("client", 0), web], |lab| {
        let clients = [lab.pod("client"), lab.outside()];
        route_through(&clients[1], &lab.node(0));
        // For each client, family and transport, the one pod behind all of the Service's addresses.
        let ties = || -> Vec<String> {
            let tie = |client: &Host, (family, protocol)| {
                let mut addresses =
                    vec![node_port(lab, 0, "web", family), balancer_ip(family), external_ip(family)];
                addresses.extend((client.name == "client").then(|| cluster_ip(lab, "web", family)));
                let mut pods: Vec<_> =
                    addresses.repeat(3).iter().map(|&to| talk(client, protocol, to).pod).collect();
                pods.dedup();
                assert_eq!(pods.len(), 1, "{client:?} over {family} {protocol}: {pods:?}");
                pods[0].to_string()
            };
            clients.iter().flat_map(|client| WAYS.map(|way| tie(client, way))).collect()
        };
        let first = ties();
        lab.apply(&(pod("web-d", 0) + &service("other", "sessionAffinity: ClientIP"))).unwrap();
        assert_eq!(ties(), first, "after a backend and a Service were added");
        restart_agent(lab, 0);
        assert_eq!(ties(), first, "after a restart");

        let (lost, node) = backends.into_iter().find(|(name, _)| *name == first[0]).unwrap();
        lab.apply(&unready(pod(lost, node))).unwrap();
        let second = ties();
        for (before, after) in first.iter().zip(&second) {
            assert!(after != lost && (after == before || before == lost), "{first:?} became {second:?}");
        }
        lab.apply(&pod(lost, node)).unwrap();
        assert_eq!(ties(), second, "after the backend came back");
    });
}

#[test]
fn svc_22_a_tie_ends_with_its_timeout_unless_a_connection_renews_it() {
    let pods = ["web-a", "web-b", "web-c", "web-d"].map(|name| pod(name, 1)).concat();
    let web = |seconds: u32| {
        let config = format!("sessionAffinityConfig: {{clientIP: {{timeoutSeconds: {seconds}}}}}");
        service("web", &format!("sessionAffinity: ClientIP, {config}"))
    };
    in_labs(&[pods, pod("client", 0), web(3600)], |lab| {
        let ties = || {
            WAYS.map(|(family, protocol)| {
                talk(&lab.pod("client"), protocol, cluster_ip(lab, "web", family)).pod
            })
        };
        let first = ties();
        lab.apply(&web(1)).unwrap();
        // These connections restart the hour's timers, at one second.
        assert_eq!(ties(), first);
        eventually("the client is given another backend", || {
            std::thread::sleep(Duration::from_millis(1200));
            (ties() != first).then_some(())
        });
    });
}
