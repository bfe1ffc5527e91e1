//! In a lab: faults in the cluster's objects and in its pods, held against real packets.

use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::time::Instant;

use podwire_model::Family;
use podwire_model::settings::Settings;
use serde_json::Value;

use crate::cases::{APP, CASES, app_with, object, yaml};
use crate::world::{World, steady, warnings};

#[test]
fn each_fault_is_named_the_probe_agrees_and_the_fix_cures_it() {
    let mut world =
        World::lab(&yaml(CASES.iter().flat_map(|case| case.objects())), &[Family::V4], Settings::default());
    let mut reports = Vec::new();
    for cases in CASES.chunks(8) {
        std::thread::scope(|scope| {
            let ask = |case: &'static crate::cases::Case| {
                scope.spawn(|| world.finds(&case.question(), case.verdict, case.layer, case.words[0]))
            };
            let asked: Vec<_> = cases.iter().map(ask).collect();
            reports.extend(asked.into_iter().map(|thread| thread.join().unwrap()));
        });
    }
    let mut questions = Vec::new();
    for (case, report) in CASES.iter().zip(&reports) {
        case.assert_evidence(report);
        assert_ne!(report["probe"]["agrees"], false, "{report:#}");
        questions.push(world.follow(&case.question(), report));
    }
    // A lab changes a workload's running pods only in place.
    world.supervisor().delete("Deployment", "host-network/client").unwrap();
    world.apply();
    for question in questions {
        let report = world.works(&question);
        assert_eq!(report["probe"]["status"], "ok", "{question}: {report:#}");
    }
}

#[test]
fn a_healthy_lab_raises_no_alarm_whoever_dials_whatever() {
    let manifests = app_with(&[
        "Pod near {nodeName: node-0, containers: [{ports: [{containerPort: 7000, protocol: UDP}, {containerPort: 7000}]}]}",
        "Pod host {nodeName: node-1, hostNetwork: true, dnsPolicy: ClusterFirstWithHostNet, containers: [{ports: [{containerPort: 9100}]}]}",
        "Pod member {nodeName: node-2, hostname: one, subdomain: members, containers: [{ports: [{containerPort: 7000}]}]}",
        "Service members {clusterIP: None, selector: {app: member}, ports: [{port: 7000}]}",
        "Service game {selector: {app: near}, ports: [{port: 70, targetPort: 7000, protocol: UDP}]}",
        "Service metrics {selector: {app: host}, ports: [{port: 9100}]}",
        "Service alias {type: ExternalName, externalName: web.default.svc.cluster.local}",
        "Service six {ipFamilies: [IPv6], selector: {app: web}, ports: [{port: 80, targetPort: http}]}",
        "Service door {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: http, nodePort: 30080}]}",
        "NetworkPolicy web {podSelector: {matchLabels: {app: web}}, ingress: [{ports: [{port: http}]}]}",
    ]);
    let world = World::lab(&manifests, &Family::BOTH, Settings::default());
    // Like most servers, it has nothing to say to an empty datagram.
    let mute = world.inside("member", || UdpSocket::bind("0.0.0.0:5000").unwrap());
    let by_address = format!("node/node-0 {}:80", world.cluster_ip("default/web"));
    let questions = "client web, deploy/client http://web.default/a?b, client web.default.svc.cluster.local.:http, \
        client alias:80, client six, client members, client one.members:7000, client metrics, client default/host, \
        client near:7000, client game:70 --udp, member game, client member:5000 --udp, client member --icmp, \
        client node-2 --icmp, web-a web, web-a localhost:8080, host web, node-2 svc/web, client 192.168.77.1:80, \
        client 192.168.77.10:30080, client 192.168.77.11:30080, client [fd00:77::1]:80, 192.168.77.1 door, \
        client 10.96.0.10:53, client kube-dns.kube-system:53 --udp";
    for question in questions.split(", ").chain([&*by_address]) {
        let report = world.works(question);
        assert_eq!(
            (&report["probe"]["status"], &report["probe"]["agrees"]),
            (&"ok".into(), &true.into()),
            "{}",
            world.text(question)
        );
    }
    assert_eq!(mute.recv(&mut [0; 8]).unwrap(), 0, "a probe carries no data");
    let checked =
        |report: &Value| report["steps"].as_array().unwrap().iter().all(|step| step["status"] == "ok");
    let layers = world.until("client web", checked)["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["layer"].clone())
        .collect::<Vec<_>>();
    let mut layers: Vec<_> = layers.iter().map(|layer| layer.as_str().unwrap()).collect();
    layers.dedup();
    assert_eq!(
        layers.join(" "),
        "pod dns service endpoints egress-policy dataplane route ingress-policy listener"
    );
    insta::assert_snapshot!("works", steady(&world.text("client web --wait 6000")));

    for (what, question) in [
        ("works", "client web"),
        ("works over UDP", "client member:5000 --udp"),
        ("is dropped", "client web-a --icmp"),
    ] {
        let began = Instant::now();
        world.why(question);
        eprintln!("a connection that {what} is explained in {} ms", began.elapsed().as_millis());
    }
}

#[test]
fn pods_that_are_not_there_not_ready_or_not_listening() {
    let unwell = "
---
{kind: Pod, metadata: {name: slow, labels: {app: slow}}, status: {conditions: [{type: Ready, status: 'False'}]}}
---
{kind: Pod, metadata: {name: gone, labels: {app: gone}, deletionTimestamp: 2025-01-01T00:00:00Z}, status: {conditions: [{type: Ready, status: 'False'}]}}
---
{kind: Pod, metadata: {name: shy, labels: {app: shy}, annotations: {lab.podwire.io/silent: all}}}
---
{kind: Service, metadata: {name: fenced}, status: {loadBalancer: {ingress: [{ip: 198.51.100.7}]}},
 spec: {type: LoadBalancer, loadBalancerSourceRanges: [203.0.113.0/24], selector: {app: web}, ports: [{port: 80, targetPort: http}]}}
---
{kind: EndpointSlice, metadata: {name: db, labels: {kubernetes.io/service-name: db}}, addressType: IPv4,
 ports: [{name: sql, port: 80}], endpoints: [{addresses: [192.168.77.1]}]}
";
    let services = ["slow", "gone", "shy"]
        .map(|name| object(&format!("Service {name} {{selector: {{app: {name}}}, ports: [{{port: 80}}]}}")));
    let others = [
        "Service db {ports: [{name: postgres, port: 5432}]}",
        "Service lb {type: LoadBalancer, selector: {app: web}, ports: [{port: 80, targetPort: http}]}",
    ];
    let mut world =
        World::lab(&(app_with(&others) + unwell + &yaml(services)), &[Family::V4], Settings::default());

    world.finds("client slow", "blocked", "endpoints", "no ready endpoint: its pod slow is not ready");
    world.finds("client gone", "blocked", "endpoints", "no ready endpoint: its pod gone is terminating");
    world.finds("client shy", "blocked", "listener", "nothing in pod/shy listens on 80/TCP");
    let local = world.inside("shy", || TcpListener::bind("127.0.0.1:80").unwrap());
    let report = world.finds("client shy", "blocked", "listener", "listens on 127.0.0.1:80 only");
    assert_eq!(report["fix"]["summary"], "have the program listen on 0.0.0.0:80");
    drop(local);
    let everywhere = world.inside("shy", || TcpListener::bind("0.0.0.0:80").unwrap());
    world.works("client shy");
    let received = everywhere.accept().unwrap().0.read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(received, 0, "a probe carries no data");

    world.on(
        "shy",
        "nft 'table inet own { chain input { type filter hook input priority 0; policy drop; }; }'",
    );
    world.finds("client shy", "blocked", "listener", "gets the packet and does not answer");
    let _sidecar = world.inside("slow", || TcpListener::bind("0.0.0.0:15001").unwrap());
    world.on("slow", "iptables -t nat -A OUTPUT -p tcp -j REDIRECT --to-ports 15001");
    world.finds("default/slow web", "unknown", "dataplane", "the pod's own rules hand it to 127.0.0.1:15001");
    world.finds("client 192.168.77.1:81", "blocked", "listener", "192.168.77.1 refuses on 81/TCP");
    world.finds("client 10.244.1.99:80", "blocked", "pod", "no pod has the address 10.244.1.99");
    world.finds("client 10.96.9.9:80", "blocked", "service", "no Service has the ClusterIP 10.96.9.9");
    world.finds("client nowhere.example:80", "blocked", "dns", "nowhere.example does not exist");
    for (question, layer, cause) in [
        ("client db", "endpoints", "EndpointSlice default/db has no TCP port named \"postgres\""),
        ("192.168.77.1 lb:80", "service", "the balancer address of Service default/lb is pending"),
        ("192.168.77.1 fenced:80", "service", "admit only 203.0.113.0/24, not 192.168.77.1"),
        ("client node-1:30001", "service", "no Service has the NodePort 30001/TCP"),
        ("node-0 web:80", "dns", "a node does not use cluster DNS"),
    ] {
        let report = world.finds(question, "blocked", layer, cause);
        world.cure(question, &report);
    }
}

#[test]
fn a_policy_that_nothing_enforces_is_a_warning_on_a_connection_that_works() {
    let mut settings = Settings::default();
    settings.policy.enabled = false;
    let world = World::lab(
        &format!("{APP}---\n{}", object("NetworkPolicy deny {podSelector: {}}")),
        &[Family::V4],
        settings,
    );
    let report = world.until("client web-a", |report| report["verdict"] == "ok");
    assert!(
        warnings(&report)[0]
            .starts_with("nothing enforces policy, since podwire runs with policy.enabled=false"),
        "{report:#}"
    );
}
