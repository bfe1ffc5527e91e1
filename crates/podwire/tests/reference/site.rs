//! A host with pods and a neighbour, on which cnitool or the test itself calls plugins.
//!
//! ```text
//! outside (192.168.77.1) ── host (192.168.77.11 and .12) ── the pods a, b, ...
//! ```

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{ErrorKind, Write};
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::rc::Rc;
use std::time::Duration;
use std::{env, fs};

use nix::sched::{CloneFlags, unshare};
use podwire_cni::reference::TYPES;
use podwire_kernel::netns::Netns;
use serde_json::{Value, json};

pub const PODWIRE: &str = env!("CARGO_BIN_EXE_podwire");
pub const HOST: &str = "host";
pub const OUTSIDE: &str = "outside";
/// Where the plugins are, in the site's own `/run`.
pub const BIN: &str = "/run/cni/bin";
/// Every pod and host answers here.
pub const PORT: u16 = 80;
const PATIENCE: Duration = Duration::from_secs(20);
const SILENCE: Duration = Duration::from_millis(300);

/// A new namespace copies some sysctls from the machine. Without duplicate detection, nobody waits for the originals.
const SETUP: &str = "
    mount --make-rprivate /; mount -t tmpfs none /run; mount -t tmpfs none /var/lib; mkdir -p /run/cni/net.d
    quick='sysctl -qw net.ipv6.conf.all.accept_dad=0 net.ipv6.conf.default.accept_dad=0'
    sysctl -qw net.ipv4.ip_forward=0 net.ipv6.conf.all.forwarding=0 net.ipv4.conf.all.route_localnet=0
    ip netns add outside; $quick; ip netns exec outside $quick
    printf '%s\n' 'link add eth0 up type veth peer eth0 netns outside' 'address add 192.168.77.11/24 dev eth0' \
        'address add 192.168.77.12/24 dev eth0' 'address add fd00:77::11/64 dev eth0' | ip -batch -
    printf '%s\n' 'link set eth0 up' 'address add 192.168.77.1/24 dev eth0' 'address add fd00:77::1/64 dev eth0' \
        'route add default via 192.168.77.11' 'route add default via fd00:77::11' | ip -n outside -batch -";

/// A file of the testbed's tools.
pub fn tool(path: &str) -> PathBuf {
    let usual = || env::home_dir().unwrap().join(".cache/k8s-testbed");
    let path = env::var_os("TESTBED_TOOLS").map_or_else(usual, PathBuf::from).join(path);
    assert!(path.exists(), "{} is missing; run: testbed/cluster install", path.display());
    path
}

#[track_caller]
pub fn sh(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs `work` as the host: on a thread with a network, a `/run` and a `/var/lib` of its own.
pub fn on_host<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let as_host = || {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        sh(SETUP);
        use_plugins(&TYPES);
        work()
    };
    Netns::create().unwrap().run(as_host).unwrap()
}

/// podwire gets these names, and the originals all others.
pub fn use_plugins(ours: &[&str]) {
    _ = fs::remove_dir_all(BIN);
    fs::create_dir_all(BIN).unwrap();
    for name in TYPES.into_iter().chain(["ptp", "static", "tuning"]) {
        let program = if ours.contains(&name) { PODWIRE.into() } else { tool(&format!("lib/cni/{name}")) };
        symlink(program, Path::new(BIN).join(name)).unwrap();
    }
}

/// Makes the pod's namespace if there is none.
pub fn path_of(pod: &str) -> String {
    let path = format!("/run/netns/{pod}");
    if !Path::new(&path).exists() {
        sh(&format!("ip netns add {pod}"));
    }
    path
}

pub fn inside<T: Send>(place: &str, work: impl FnOnce() -> T + Send) -> T {
    if place == HOST { work() } else { Netns::open(path_of(place)).unwrap().run(work).unwrap() }
}

/// The sockets of one place. They last, because a closed one lives on in whatever another test has just forked.
struct Sockets {
    tcp: TcpListener,
    udp: UdpSocket,
    udp_client: UdpSocket,
}

fn sockets(place: &str) -> Rc<Sockets> {
    thread_local!(static OPEN: RefCell<HashMap<String, Rc<Sockets>>> = RefCell::default());
    let open = || {
        let [udp, udp_client] = [PORT, 4000].map(|port| UdpSocket::bind(("::", port)).unwrap());
        let tcp = TcpListener::bind(("::", PORT)).unwrap();
        tcp.set_nonblocking(true).unwrap();
        udp.set_read_timeout(Some(PATIENCE)).and(udp_client.set_read_timeout(Some(PATIENCE))).unwrap();
        Sockets { tcp, udp, udp_client }
    };
    OPEN.with_borrow_mut(|all| {
        all.entry(place.into()).or_insert_with(|| Rc::new(inside(place, open))).clone()
    })
}

/// The address at which `server` sees a TCP connection that `client` opens to `dialled`.
#[track_caller]
pub fn tcp_source(client: &str, dialled: &str, server: &str) -> String {
    let server = sockets(server);
    let connection = inside(client, || TcpStream::connect_timeout(&dialled.parse().unwrap(), PATIENCE));
    assert!(connection.is_ok(), "{client} to {dialled}: {connection:?}");
    let (_, source) = podwire_lab::eventually("the connection to arrive", || server.tcp.accept().ok());
    source.ip().to_canonical().to_string()
}

/// Whether `client` gets no connection to `dialled`, though `server` listens.
pub fn is_closed(client: &str, dialled: &str, server: &str) -> bool {
    sockets(server);
    inside(client, || TcpStream::connect_timeout(&dialled.parse().unwrap(), SILENCE)).is_err()
}

/// As [`tcp_source`], for one datagram each way, always from the same port.
#[track_caller]
pub fn udp_source(client: &str, dialled: &str, server: &str) -> String {
    let server = sockets(server);
    send_udp(client, dialled);
    let (_, source) = server.udp.recv_from(&mut [0]).unwrap();
    server.udp.send_to(b"!", source).unwrap();
    sockets(client).udp_client.recv(&mut [0]).unwrap();
    source.ip().to_canonical().to_string()
}

pub fn send_udp(client: &str, dialled: &str) {
    sockets(client).udp_client.send_to(b"?", dialled).unwrap();
}

pub fn addresses(result: &Value) -> Vec<IpAddr> {
    let address = |ip: &Value| ip["address"].as_str().unwrap().split('/').next().unwrap().parse().unwrap();
    result["ips"].as_array().unwrap().iter().map(address).collect()
}

/// `base` with the members of `more`.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// A gateway for 10.244.1.0/24, and for fd00:244:1::/64 if there are two `families`.
pub fn bridge(families: usize) -> Value {
    let ranges = ["10.244.1.0/24", "fd00:244:1::/64"].map(|subnet| json!([{ "subnet": subnet }]));
    json!({ "type": "bridge", "isDefaultGateway": true, "ipam": { "type": "host-local", "ranges": ranges[..families] } })
}

/// A plugin called directly, as cnitool cannot: with any verb and version, and for the code of its error.
pub struct Call {
    command: Command,
    config: Value,
}

impl Call {
    pub fn new(verb: &str, pod: &str, plugin: &Value) -> Call {
        Call::to(plugin["type"].as_str().unwrap(), verb, pod, plugin)
    }

    pub fn to(program: &str, verb: &str, pod: &str, plugin: &Value) -> Call {
        let mut command = Command::new(Path::new(BIN).join(program));
        command.envs([
            ("CNI_COMMAND", verb),
            ("CNI_CONTAINERID", pod),
            ("CNI_IFNAME", "eth0"),
            ("CNI_PATH", BIN),
        ]);
        command.env("CNI_NETNS", path_of(pod));
        Call { command, config: with(json!({ "cniVersion": "1.0.0", "name": "mynet" }), plugin.clone()) }
    }

    pub fn env(mut self, name: &str, value: &str) -> Call {
        self.command.env(name, value);
        self
    }

    pub fn set(mut self, key: &str, value: impl Into<Value>) -> Call {
        self.config[key] = value.into();
        self
    }

    pub fn output(mut self) -> Output {
        self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.command.spawn().unwrap();
        let written = child.stdin.take().unwrap().write_all(self.config.to_string().as_bytes());
        assert!(written.err().is_none_or(|error| error.kind() == ErrorKind::BrokenPipe));
        child.wait_with_output().unwrap()
    }

    /// Returns the result, or null if there was none.
    #[track_caller]
    pub fn succeeds(self) -> Value {
        let output = self.output();
        assert!(output.status.success(), "{output:?}");
        if output.stdout.is_empty() { Value::Null } else { serde_json::from_slice(&output.stdout).unwrap() }
    }

    #[track_caller]
    pub fn fails(self, code: u32, words: &str) {
        let output = self.output();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        let error: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(error["code"] == code && error["msg"].as_str().unwrap().contains(words), "{error}");
    }
}
