//! A pod's first moment, with the test in the runtime's place: no Pod object shows these addresses.

use std::io::Write;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::process::Stdio;

use podwire_kernel::netns::Netns;
use serde_json::{Value, json};

use crate::support::*;

/// A second sandbox on node 0 for a pod of the lab, or one for a pod that does not exist.
struct Sandbox<'a> {
    lab: &'a Lab,
    pod: &'a str,
    netns: Netns,
}

impl<'a> Sandbox<'a> {
    fn new(lab: &'a Lab, pod: &'a str) -> Sandbox<'a> {
        Sandbox { lab, pod, netns: Netns::create().unwrap() }
    }

    /// The result, or the error.
    fn call(&self, verb: &str, arguments: &str, patience: u64) -> Result<Value, Value> {
        let (dir, fd) = (self.lab.node_dir(0), self.netns.as_fd().as_raw_fd());
        let (namespace, name) = self.pod.split_once('/').unwrap_or(("default", self.pod));
        let config = json!({
            "cniVersion": "1.0.0", "name": "podwire", "type": "podwire",
            "runDir": dir.join("run"), "stateDir": dir.join("state"), "agentTimeoutSeconds": patience,
        });
        let mut plugin = (self.lab.node(0).command(env!("CARGO_BIN_EXE_podwire")))
            .envs([("CNI_COMMAND", verb), ("CNI_IFNAME", "eth0"), ("CNI_PATH", "/none")])
            .env("CNI_CONTAINERID", format!("{name}-{fd}"))
            .env("CNI_NETNS", format!("/proc/{}/fd/{fd}", std::process::id()))
            .env("CNI_ARGS", format!("K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={name}{arguments}"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        plugin.stdin.take().unwrap().write_all(config.to_string().as_bytes()).unwrap();
        let output = plugin.wait_with_output().unwrap();
        let said = serde_json::from_slice(&output.stdout).unwrap_or_default();
        if output.status.success() { Ok(said) } else { Err(said) }
    }

    /// Gives a socket on its IPv4 address, which may be asked for.
    fn start(&self, address: Option<IpAddr>, port: u16) -> UdpSocket {
        let wish = address.map(|address| format!(";IP={address}")).unwrap_or_default();
        let result = self.call("ADD", &wish, PATIENCE.as_secs()).unwrap();
        let range: ipnet::IpNet = result["ips"][0]["address"].as_str().unwrap().parse().unwrap();
        self.netns.run(|| UdpSocket::bind((range.addr(), port))).unwrap().unwrap()
    }
}

#[test]
fn f26_pol_18_the_first_datagram_of_a_pod_is_judged_and_an_allowed_one_leaves_at_once() {
    let to_servers = format!("egress: [{{to: [{}, {}]}}]", peer("near"), peer("far"));
    let lab = one_lab(&[
        [pod("job", 0), pod("near", 0), pod("far", 1), pod("secret", 0)].concat(),
        policy("job", "job", &to_servers),
        policy("near", "near", &format!("ingress: [{{from: [{}]}}]", peer("job"))),
    ]);
    let forbidden = [lab.pod("secret"), lab.outside(), lab.node(0)].map(|host| udp_socket(&host, V4));
    let intruder = udp_socket(&lab.pod("secret"), V4);
    std::thread::scope(|scope| {
        for _ in 0..50 {
            scope.spawn(|| {
                let allowed = ["near", "far"].map(|name| udp_socket(&lab.pod(name), V4));
                let sandbox = Sandbox::new(&lab, "job");
                let job = sandbox.start(None, 0);
                assert!(allowed.iter().all(|to| crosses(&job, to, PATIENCE) && crosses(to, &job, PATIENCE)));
                forbidden.iter().for_each(|to| _ = job.send_to(b"first", to.local_addr().unwrap()).unwrap());
                assert!(!crosses(&intruder, &job, SILENCE));
            });
        }
    });
    for server in forbidden {
        server.set_nonblocking(true).unwrap();
        server.recv(&mut [0; 16]).unwrap_err();
    }
}

#[test]
fn f04_a_late_del_leaves_the_successor_its_policy() {
    let to_near = policy("web", "web", &format!("egress: [{{to: [{}]}}]", peer("near")));
    let lab = one_lab(&[pod("web", 0), pod("near", 0), to_near]);
    let [allowed, forbidden] = [lab.pod("near"), lab.outside()].map(|host| udp_socket(&host, V4));
    let [old, new] = [(); 2].map(|()| Sandbox::new(&lab, "web"));
    let (_, successor) = (old.start(None, 0), new.start(None, 0));
    old.call("DEL", "", 1).unwrap();
    eventually("the old sandbox is forgotten", || (lab.status(0).unwrap().pods == 3).then_some(()));
    assert!(crosses(&successor, &allowed, PATIENCE) && !crosses(&successor, &forbidden, SILENCE));
}

#[test]
fn f26_a_pod_whose_labels_are_unknown_starts_only_where_no_policy_could_select_it() {
    let lab =
        one_lab(&[pod("job", 0), deny_all("job"), "---\n{kind: Namespace, metadata: {name: open}}\n".into()]);
    let refusal = |pod, arguments| {
        let error = Sandbox::new(&lab, pod).call("ADD", arguments, 1).unwrap_err();
        assert_eq!(error["code"], 11, "{error}");
        error["msg"].as_str().unwrap().to_owned()
    };
    assert!(refusal("unseen", "").contains("NetworkPolicy default/deny may select it"));
    assert!(refusal("job", ";K8S_POD_UID=of-a-successor").contains("pod default/job is cut off"));
    let open = Sandbox::new(&lab, "open/unseen");
    assert!(crosses(&open.start(None, 0), &udp_socket(&lab.outside(), V4), PATIENCE));

    lab.kill_agent(0, Signal::SIGSTOP).unwrap();
    assert!(refusal("job", "").contains("does not answer"));
    lab.kill_agent(0, Signal::SIGCONT).unwrap();
    eventually("the refused pods are gone", || (lab.status(0).unwrap().pods == 2).then_some(()));
}

#[test]
fn f26_another_nodes_deny_rule_does_not_miss_a_pod_for_being_new() {
    let from_jobs = "{pods: {namespaceSelector: {}, podSelector: {matchLabels: {app: job}}}}";
    let deny =
        cluster_policy("no-jobs", "Admin", 0, &format!("ingress: [{{action: Deny, from: [{from_jobs}]}}]"));
    let lab = one_lab(&[pod("job", 0), pod("client", 0), pod("web", 1), deny]);
    let (web, sandbox) = (udp_socket(&lab.pod("web"), V4), Sandbox::new(&lab, "job"));
    assert!(!crosses(&sandbox.start(None, 0), &web, SILENCE));
    expect(
        &[lab.pod("client"), lab.node(0)].each_ref().map(|other| (other, at(&lab.pod("web"), 8080), OPEN)),
    );
}

#[test]
fn f27_the_next_pod_at_an_address_has_neither_the_last_ones_rights_nor_its_connections() {
    let only_trusted = policy("web", "web", &format!("ingress: [{{from: [{}]}}]", peer("trusted")));
    let to_web = policy("trusted", "trusted", &format!("egress: [{{to: [{}]}}]", peer("web")));
    let no_ingress = policy("next", "next", "ingress: []");
    in_labs(&[pod("trusted", 0), pod("next", 0), pod("web", 0), only_trusted, to_web, no_ingress], |lab| {
        let [web, outside] = [lab.pod("web"), lab.outside()].map(|host| udp_socket(&host, V4));
        for agent_away in [false, true] {
            let first = Sandbox::new(lab, "trusted");
            let socket = first.start(None, 0);
            let end = socket.local_addr().unwrap();
            (0..3)
                .for_each(|_| assert!(crosses(&socket, &web, PATIENCE) && crosses(&web, &socket, PATIENCE)));
            assert!(!crosses(&socket, &outside, SILENCE));
            if agent_away {
                lab.kill_agent(0, Signal::SIGKILL).unwrap();
            }
            first.call("DEL", "", 1).unwrap();
            if agent_away {
                lab.spawn_agent(0).unwrap();
            }

            let next = Sandbox::new(lab, "next");
            let socket = next.start(Some(end.ip()), end.port());
            assert_eq!(sh(&lab.node(0), &format!("conntrack -L --orig-src {}", end.ip())), "");
            assert!(!crosses(&web, &socket, SILENCE) && !crosses(&socket, &web, SILENCE));
            assert!(crosses(&socket, &outside, PATIENCE));
        }
        lab.pod("trusted")
            .connect(Tcp, (lab.pod("web").address(V4), 8080))
            .unwrap()
            .ask_with(100_000)
            .unwrap();
    });
}

#[test]
fn f26_a_flow_that_knocks_while_a_pod_is_wired_gets_no_pass() {
    let lab = one_lab(&[pod("job", 0), pod("near", 0), pod("far", 1), deny_all("job")]);
    // All at once, because a sandbox is named after its descriptor, which a later one would get again.
    let sandboxes = [(); 6].map(|()| Sandbox::new(&lab, "job"));
    for (number, sandbox) in (0..).zip(&sandboxes) {
        let intruder = udp_socket(&lab.pod(["near", "far"][number as usize % 2]), V4);
        let address = podwire_model::addr::offset(lab.pod("job").address(V4), 20 + number);
        let job = std::thread::scope(|scope| {
            let starting = scope.spawn(|| sandbox.start(Some(address), 5000));
            while !starting.is_finished() {
                _ = intruder.send_to(b"early", (address, 5000));
                std::thread::sleep(std::time::Duration::from_micros(100));
            }
            starting.join().unwrap()
        });
        assert!(!crosses(&intruder, &job, SILENCE));
    }
}
