//! The lab as a library: what other tests rely on.
#![allow(clippy::unwrap_used)]

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use podwire_lab::{Builder, Lab, Signal};
use podwire_model::control::{Reply, Request};
use podwire_model::settings::Settings;
use podwire_model::{Family, Protocol};

const WEB: &str = "
{kind: Pod, metadata: {name: client}, spec: {nodeName: node-0}}
---
kind: Pod
metadata: {name: web, labels: {app: web}, annotations: {lab.podwire.io/silent: '9000'}}
spec:
  nodeName: node-1
  containers: [{ports: [{containerPort: 53, protocol: UDP}, {containerPort: 9000}]}]
---
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ipFamilyPolicy: PreferDualStack, ports: [{port: 80, targetPort: 8080}]}
";

fn builder() -> Builder<'static> {
    Lab::builder(env!("CARGO_BIN_EXE_podwire"))
}

fn pods_on(lab: &Lab, node: usize) -> usize {
    let Reply::Pods(pods) = lab.ask(node, Request::Pods).unwrap() else { panic!("no list of pods") };
    pods.len()
}

#[test]
fn pods_answer_on_declared_and_targeted_ports_in_each_family() {
    for families in [&[Family::V4][..], &[Family::V6], &Family::BOTH] {
        let lab = builder().families(families).manifests(WEB).start().unwrap();
        let (client, web) = (lab.pod("client"), lab.pod("web"));
        for &family in families {
            let service = client.resolve("web", family).unwrap();
            assert_eq!(service, Vec::from_iter(family.first(&lab.cluster_ips("web"))));
            let answer = client.tcp((service[0], 80)).unwrap();
            assert_eq!((&*answer.pod, &*answer.node, answer.port), ("web", "node-1", 8080));
            assert_eq!(answer.client.ip(), client.address(family));
            assert_eq!(client.udp((web.address(family), 53)).unwrap().client.ip(), client.address(family));
            let silent = client.tcp((web.address(family), 9000)).unwrap_err();
            assert_eq!(silent.kind(), ErrorKind::ConnectionRefused);
            assert_eq!(client.resolve("example.org", family).unwrap_err().kind(), ErrorKind::NotFound);
        }
    }
}

#[test]
fn a_change_is_in_force_when_apply_returns() {
    let lab = builder().manifests(WEB).start().unwrap();
    let (client, web) = (lab.pod("client"), lab.pod("web"));
    let service = (lab.cluster_ips("web")[0], 80);
    for port in 8081..8090 {
        lab.apply(&WEB.replace("8080", &port.to_string())).unwrap();
        assert_eq!(client.tcp(service).unwrap().port, port);
    }
    assert_eq!(lab.pod("web").addresses, web.addresses);
    assert_eq!(client.tcp((web.addresses[0], 8080)).unwrap_err().kind(), ErrorKind::ConnectionRefused);

    lab.apply(&WEB.replace("node-1", "node-0")).unwrap();
    assert_eq!(client.tcp(service).unwrap().node, "node-0");
    lab.delete("Pod", "web").unwrap();
    assert_eq!(client.tcp(service).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    podwire_lab::eventually("the agents see the pod go", || {
        (pods_on(&lab, 0) + pods_on(&lab, 1) == 1).then_some(())
    });
}

#[test]
fn a_pod_that_could_not_start_does_so_once_its_agent_is_back() {
    let lab = builder().start().unwrap();
    lab.kill_agent(1, Signal::SIGKILL).unwrap();
    assert_eq!(lab.agent_pid(1), None);
    let error = format!("{:#}", lab.apply(WEB).unwrap_err());
    assert!(error.starts_with("cannot start pod default/web on node-1: the node's agent"), "{error}");
    lab.start_agent(1).unwrap();
    lab.apply("").unwrap();
    assert_eq!(lab.pod("client").tcp((lab.cluster_ips("web")[0], 80)).unwrap().pod, "web");
}

#[test]
fn a_lab_outlives_the_thread_that_started_it_and_leaves_nothing_when_dropped() {
    let lab = std::thread::spawn(|| builder().manifests(WEB).start().unwrap()).join().unwrap();
    assert!(lab.status(0).unwrap().ready);
    let agent = format!("/proc/{}", lab.agent_pid(0).unwrap());
    let file = lab.node_dir(0).join("witness");
    std::fs::write(&file, "").unwrap();
    drop(lab);
    assert!(!Path::new(&agent).exists() && !file.exists());
}

#[test]
fn an_agent_that_cannot_start_is_reported_with_its_log() {
    let broken =
        builder().before_agents(|lab| Ok(std::fs::write(lab.node_dir(0).join("../settings.json"), "[")?));
    let error = broken.start().err().unwrap().to_string();
    assert!(error.contains("it has exited") && error.contains("settings.json"), "{error}");
}

#[test]
fn the_responder_speaks_http_and_plain_lines_and_gives_up_its_port() {
    let lab = builder().nodes(1).start_hosts().unwrap();
    let (node, outside) = (lab.node(0), lab.outside());
    outside.respond(Protocol::Tcp, 80).unwrap();
    let address = (outside.addresses[0], 80);
    let exchange = |request: &str| {
        let mut stream = node.run(|| TcpStream::connect(address)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        (
            reply.matches("HTTP/1.1 200 OK").count(),
            reply.matches("host=outside port=80 client=192.168.77.10:").count(),
        )
    };
    assert_eq!(exchange("one\ntwo\n"), (0, 2));
    assert_eq!(exchange("HEAD / HTTP/1.0\r\n\r\n"), (1, 0));
    assert_eq!(exchange("POST / HTTP/1.1\r\nContent-Length: 4\r\n\r\na\nb\nGET / HTTP/1.1\r\n\r\n"), (2, 2));

    let open = node.connect(Protocol::Tcp, address).unwrap();
    open.ask_with(1 << 20).unwrap();
    outside.silence(Protocol::Tcp, 80);
    outside.run(|| TcpListener::bind(address)).unwrap();
    assert_eq!(open.ask().unwrap().client, open.local_address().unwrap());
}

#[test]
fn a_host_network_pod_answers_from_the_address_that_was_asked() {
    let host = "{kind: Pod, metadata: {name: host}, spec: {nodeName: node-0, hostNetwork: true, containers: \
                [{ports: [{containerPort: 7, protocol: UDP}, {containerPort: 10256}]}]}}";
    for families in [&[Family::V4][..], &Family::BOTH] {
        let lab = builder().families(families).manifests(WEB).start().unwrap();
        let warnings = lab.apply(host).unwrap().warnings;
        assert!(
            matches!(&warnings[..], [taken] if taken.contains("no responder on 10256/TCP")),
            "{warnings:?}"
        );
        for &address in &lab.node(0).addresses {
            assert_eq!(lab.pod("client").udp((address, 7)).unwrap().pod, "host");
        }
    }
}

#[test]
fn lb_12_a_peer_gets_its_secret_and_what_agents_pass_over_is_named() {
    let manifests = "
{kind: BGPPeer, metadata: {name: router}, spec: {myASN: 1, peerASN: 2, peerAddress: 192.168.77.1, passwordSecret: {name: key}}}
---
{apiVersion: metallb.io/v1beta2, kind: BGPPeer, metadata: {name: astray}, spec: {myASN: 1, peerASN: 2, peerAddress: 192.168.77.2}}
---
{kind: L2Advertisement, metadata: {name: all}}";
    let mut settings = Settings::default();
    settings.bgp.pod_ranges = true;
    let lab = builder().nodes(1).settings(settings).start().unwrap();
    assert_eq!(
        lab.apply(manifests).unwrap().warnings,
        [
            "manifests:6: L2Advertisement all: it has no effect unless the settings have loadBalancer.enabled",
            "manifests:4: BGPPeer default/astray: it has no effect unless the settings have \
             loadBalancer.metallbNamespace: default",
        ]
    );
    let await_session = |lacks_secret: bool| {
        let is_so = || match &lab.status(0).unwrap().bgp[..] {
            [only] => only.last_error.as_ref().is_some_and(|it| it.contains("Secret")) == lacks_secret,
            _ => false,
        };
        let deadline = Instant::now() + Duration::from_secs(60);
        while !is_so() {
            assert!(Instant::now() < deadline, "{:?}", lab.status(0).unwrap().bgp);
            std::thread::sleep(Duration::from_millis(20));
        }
    };
    await_session(true);
    lab.apply(
        "{kind: Secret, metadata: {name: key, namespace: kube-system}, stringData: {password: sesame}}",
    )
    .unwrap();
    await_session(false);
    lab.delete("secret", "kube-system/key").unwrap();
    await_session(true);
}
