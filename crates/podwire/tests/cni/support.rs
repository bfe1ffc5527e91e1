//! A node, its pods, and calls of the plugin as a runtime makes them.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Child, Command, Output, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use podwire_kernel::netns::Netns;
use podwire_kernel::route::Rtnl;
use podwire_kernel::{fabric, sysctl::Sysctls};
use podwire_model::Family;
use podwire_model::control::{PodNetwork, Reply, Request, SOCKET_FILE};
use podwire_model::host::{Attachment, Fabric, POD_LINK_GROUP};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const DUAL_STACK: &[&str] = &["10.244.1.0/24", "fd00:244:1::/64"];
/// Has five addresses for pods.
pub const TINY: &[&str] = &["10.244.1.0/29"];
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    podwire_lab::eventually(what, || holds().then_some(()));
}

pub fn sh(netns: &Netns, script: &str) -> String {
    let output = netns.run(|| Command::new("sh").args(["-ec", script]).output()).unwrap().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn path_of(netns: &Netns) -> String {
    format!("/proc/{}/fd/{}", process::id(), netns.as_fd().as_raw_fd())
}

pub fn addresses(result: &Value) -> Vec<IpAddr> {
    let address = |ip: &Value| ip["address"].as_str().unwrap().split('/').next().unwrap().parse().unwrap();
    result["ips"].as_array().unwrap().iter().map(address).collect()
}

/// One datagram each way, with no second try. Returns the source that the server saw.
pub fn exchange(client: &Netns, server: &Netns, address: IpAddr) -> IpAddr {
    let [client, server] =
        [(client, Family::of(address).unspecified()), (server, address)].map(|(netns, address)| {
            let socket = netns.run(|| UdpSocket::bind((address, 0))).unwrap().unwrap();
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            socket
        });
    client.send_to(b"?", server.local_addr().unwrap()).unwrap();
    let (_, source) = server.recv_from(&mut [0]).unwrap();
    server.send_to(b"!", source).unwrap();
    client.recv(&mut [0]).unwrap();
    source.ip()
}

pub struct Pod {
    pub id: String,
    pub netns: Netns,
}

impl Pod {
    pub fn new(id: impl ToString) -> Pod {
        Pod { id: id.to_string(), netns: Netns::create().unwrap() }
    }
}

/// May answer a request in the stand-in's place.
type Objection = Box<dyn FnMut(&Request) -> Option<Reply> + Send>;

#[derive(Default)]
pub struct StandIn {
    pub admitted: Vec<Attachment>,
    pub objection: Option<Objection>,
}

pub struct Node {
    pub netns: Netns,
    pub dir: TempDir,
    pub agent: Arc<Mutex<StandIn>>,
    pub network: PodNetwork,
}

impl Node {
    pub fn new(ranges: &[&str]) -> Node {
        let netns = Netns::create().unwrap();
        let network = PodNetwork {
            ranges: ranges.iter().map(|range| range.parse().unwrap()).collect(),
            mtu: 1450,
            fast_path: true,
            ..PodNetwork::default()
        };
        let mut rtnl = Rtnl::open_in(&netns).unwrap();
        let fabric = Fabric {
            uplink: fabric::find_uplink(&mut rtnl, &[[127, 0, 0, 1].into()]).unwrap(),
            tunnel_mtu: network.mtu,
            pod_mtu: network.mtu,
            pod_ranges: network.ranges.clone(),
            routes: vec![],
            dns_addresses: vec![],
            adopted: Default::default(),
        };
        let errors =
            netns.run(|| fabric::apply(&mut rtnl, &Sysctls::default(), &fabric, &[])).unwrap().errors;
        assert!(errors.is_empty(), "{errors:?}");
        let node = Node { netns, dir: TempDir::new().unwrap(), agent: Arc::default(), network };
        node.start_agent();
        node
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn start_agent(&self) {
        fs::create_dir_all(self.path("run")).unwrap();
        let listener = UnixListener::bind(self.path("run").join(SOCKET_FILE)).unwrap();
        let (agent, network) = (self.agent.clone(), self.network.clone());
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let (agent, network) = (agent.clone(), network.clone());
                thread::spawn(move || serve(&connection, &agent, &network));
            }
        });
    }

    pub fn stop_agent(&self) {
        fs::remove_file(self.path("run").join(SOCKET_FILE)).unwrap();
    }

    pub fn object(&self, objection: impl FnMut(&Request) -> Option<Reply> + Send + 'static) {
        self.agent.lock().unwrap().objection = Some(Box::new(objection));
    }

    /// A call that concerns no pod.
    pub fn verb(&self, verb: &str) -> Call<'_> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_podwire"));
        command.env_clear().env("CNI_COMMAND", verb).env("CNI_PATH", "/opt/cni/bin");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let config = json!({
            "cniVersion": "1.1.0", "name": "podwire", "type": "podwire",
            "runDir": self.path("run"), "stateDir": self.path("state"),
        });
        Call { node: self, command, config, input: None }
    }

    pub fn call(&self, verb: &str, pod: &Pod) -> Call<'_> {
        self.verb(verb)
            .env("CNI_CONTAINERID", &pod.id)
            .env("CNI_IFNAME", "eth0")
            .env("CNI_NETNS", &path_of(&pod.netns))
    }

    pub fn add(&self, pod: &Pod) -> Vec<IpAddr> {
        addresses(&self.call("ADD", pod).succeeds())
    }

    pub fn delete(&self, pod: &Pod) {
        assert_eq!(self.call("DEL", pod).succeeds(), Value::Null);
    }

    pub fn pod_links(&self) -> usize {
        let links = Rtnl::open_in(&self.netns).unwrap().links().unwrap();
        links.iter().filter(|link| link.group == POD_LINK_GROUP).count()
    }

    /// As the file has them, without asking the kernel.
    pub fn leases(&self) -> usize {
        let Ok(bytes) = fs::read(self.path("state/addresses.json")) else { return 0 };
        serde_json::from_slice::<Value>(&bytes).unwrap()["records"]["leases"].as_object().unwrap().len()
    }

    pub fn recover(&self) -> Vec<Attachment> {
        podwire_cni::recover(&mut Rtnl::open_in(&self.netns).unwrap(), self.path("state")).unwrap()
    }

    #[track_caller]
    pub fn assert_holds(&self, pods: usize) {
        assert_eq!((self.pod_links(), self.leases()), (pods, pods), "links and leases");
    }
}

fn serve(mut connection: &UnixStream, agent: &Mutex<StandIn>, network: &PodNetwork) {
    for line in BufReader::new(connection).lines().map_while(Result::ok) {
        let request = serde_json::from_str(&line).unwrap();
        let mut agent = agent.lock().unwrap();
        let reply =
            agent.objection.as_mut().and_then(|object| object(&request)).unwrap_or_else(|| match request {
                Request::PodNetwork | Request::PodNetworkIn(_) => Reply::PodNetwork(network.clone()),
                Request::Admit(attachment) => {
                    agent.admitted.push(attachment);
                    Reply::Done
                }
                other => panic!("the plugin has no business asking {other:?}"),
            });
        _ = connection.write_all(format!("{}\n", json!(reply)).as_bytes());
    }
}

pub struct Call<'a> {
    pub node: &'a Node,
    pub command: Command,
    config: Value,
    input: Option<String>,
}

impl Call<'_> {
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.config[key] = value.into();
        self
    }

    /// In place of the configuration.
    pub fn input(self, text: impl Into<String>) -> Self {
        Call { input: Some(text.into()), ..self }
    }

    pub fn loopback(mut self) -> Self {
        self.command.arg0("/opt/cni/bin/loopback");
        self.config = json!({ "cniVersion": "1.1.0", "name": "cni-loopback", "type": "loopback" });
        self
    }

    /// On a thread that is in the node's namespace.
    pub fn spawn(&mut self) -> Child {
        let mut child = self.command.spawn().unwrap();
        let input = self.input.take().unwrap_or_else(|| self.config.to_string());
        // A plugin may refuse before it has read everything.
        _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        child
    }

    pub fn output(mut self) -> Output {
        self.node.netns.run(|| self.spawn().wait_with_output().unwrap()).unwrap()
    }

    /// Returns the result, or null if there was none.
    #[track_caller]
    pub fn succeeds(self) -> Value {
        let output = self.output();
        assert!(output.status.success(), "{output:?}");
        if output.stdout.is_empty() { Value::Null } else { serde_json::from_slice(&output.stdout).unwrap() }
    }

    #[track_caller]
    pub fn fails(self, code: u32, words: &str) -> Value {
        let output = self.output();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        let error: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(error["code"] == code && error["msg"].as_str().unwrap().contains(words), "{error}");
        error
    }
}
