//! What the tests with real packets share.
#![allow(dead_code)] // Each test binary uses its own part.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use podwire_lab::{Builder, Host, Lab};
use podwire_model::report::FastPathCounters;
use podwire_model::settings::Settings;
use podwire_model::{Family, Protocol};
use socket2::{Domain, SockRef, Socket, Type};

/// How long a test listens before it takes a packet for dropped.
pub const SILENCE: Duration = Duration::from_millis(400);
pub const PATIENCE: Duration = Duration::from_secs(20);
pub const TRANSPORTS: [Protocol; 2] = [Protocol::Tcp, Protocol::Udp];

/// Two dual-stack nodes.
pub fn lab<'a>() -> Builder<'a> {
    Lab::builder(env!("CARGO_BIN_EXE_podwire")).families(&Family::BOTH)
}

/// Runs `test` with the fast path on and with it off, in a lab that `build` makes from the settings.
/// With it on, the counters must show that it carried packets.
pub fn fast_and_slow<'a>(build: impl Fn(Settings) -> Builder<'a>, test: impl Fn(&Lab)) {
    for fast_path in [true, false] {
        println!("fast path: {fast_path}");
        let lab = build(Settings { fast_path, ..Settings::default() }).start().unwrap();
        let status = lab.status(0).unwrap().fast_path;
        assert_eq!(status.active, fast_path, "{:?}", status.reason);
        test(&lab);
        let carried: u64 = (0..lab.nodes().len())
            .filter_map(|node| lab.status(node).ok())
            .map(|status| status.fast_path.packets.total())
            .sum();
        assert_eq!(carried > 0, fast_path, "the fast path carried {carried} packets");
    }
}

pub fn is_fast(lab: &Lab) -> bool {
    lab.status(0).unwrap().fast_path.active
}

pub fn carried(lab: &Lab, node: usize) -> FastPathCounters {
    lab.status(node).unwrap().fast_path.packets
}

/// A pod labelled `app: APP`, where its name is `APP` or `APP-something`, that answers on 8080.
pub fn pod(name: &str, node: usize) -> String {
    let app = name.split('-').next().unwrap();
    let ports = "[{containerPort: 8080}, {containerPort: 8080, protocol: UDP}]";
    format!(
        "---\n{{kind: Pod, metadata: {{name: {name}, labels: {{app: {app}}}}}, spec: {{nodeName: node-{node}, containers: [{{name: c, ports: {ports}}}]}}}}\n"
    )
}

/// A Service in all of the lab's families for the pods `app: NAME`, from 80 to 8080 over TCP and UDP.
/// `spec` adds fields, as in `type: NodePort`.
pub fn service(name: &str, spec: &str) -> String {
    let ports =
        "[{name: tcp, port: 80, targetPort: 8080}, {name: udp, port: 80, targetPort: 8080, protocol: UDP}]";
    format!(
        "---\n{{kind: Service, metadata: {{name: {name}}}, spec: {{selector: {{app: {name}}}, ipFamilyPolicy: PreferDualStack, ports: {ports}, {spec}}}}}\n"
    )
}

/// A NetworkPolicy for the pods `app: APP`, or for all if that is empty. `spec` adds fields.
pub fn policy(name: &str, app: &str, spec: &str) -> String {
    let selector = if app.is_empty() { String::new() } else { format!("matchLabels: {{app: {app}}}") };
    format!(
        "---\n{{kind: NetworkPolicy, metadata: {{name: {name}}}, spec: {{podSelector: {{{selector}}}, {spec}}}}}\n"
    )
}

/// Sends a transport header of the caller's own making.
pub fn send_raw(host: &Host, protocol: u8, to: IpAddr, bytes: &[u8]) {
    let to = SocketAddr::new(to, 0);
    let open = || Socket::new(Domain::for_address(to), Type::RAW, Some(i32::from(protocol).into()));
    host.run(open).unwrap().send_to(bytes, &to.into()).unwrap();
}

/// Runs a shell command on a host, and returns what it printed.
#[track_caller]
pub fn sh(host: &Host, script: &str) -> String {
    let output = host.command("sh").args(["-ec", script]).output().unwrap();
    assert!(
        output.status.success(),
        "on {}: {script}: {}",
        host.name,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// The kernel otherwise sends a client only a few ICMP errors a second.
pub fn unration_icmp(host: &Host) {
    sh(host, "cd /proc/sys/net; echo 0 > ipv4/icmp_ratemask; echo 0 > ipv6/icmp/ratelimit");
}

pub fn failure(host: &Host, protocol: Protocol, to: impl Into<SocketAddr>) -> Option<ErrorKind> {
    host.probe(protocol, to, SILENCE).err().map(|error| error.kind())
}

/// Both ends of a new TCP connection to `dialled`, which must lead to `listener`.
pub fn tcp_pair(client: &Host, dialled: SocketAddr, listener: &TcpListener) -> (TcpStream, TcpStream) {
    let near = client.run(|| TcpStream::connect_timeout(&dialled, PATIENCE)).unwrap();
    let (far, _) = listener.accept().unwrap();
    for end in [&near, &far] {
        end.set_read_timeout(Some(PATIENCE)).unwrap();
        end.set_write_timeout(Some(PATIENCE)).unwrap();
    }
    (near, far)
}

/// Listens in both families, in place of the lab's responder.
pub fn listen(host: &Host, port: u16) -> TcpListener {
    host.silence(Protocol::Tcp, port);
    let listener = host.run(|| TcpListener::bind(("::", port))).unwrap();
    // Or `accept` would wait for ever for a connection that was lost.
    SockRef::from(&listener).set_read_timeout(Some(PATIENCE)).unwrap();
    listener
}

/// Sends `bytes` of a pattern each way, and checks every one.
pub fn transfer((near, far): &(TcpStream, TcpStream), bytes: usize) {
    let pattern: Vec<u8> = (0..251).cycle().take(251 * 256).collect();
    let rounds = bytes.div_ceil(pattern.len());
    for (mut sender, mut receiver) in [(near, far), (far, near)] {
        std::thread::scope(|scope| {
            scope.spawn(|| (0..rounds).try_for_each(|_| sender.write_all(&pattern)).unwrap());
            let mut received = vec![0; pattern.len()];
            for round in 0..rounds {
                let outcome: io::Result<()> = receiver.read_exact(&mut received);
                if outcome.is_err() || received != pattern {
                    let _ = near.shutdown(Shutdown::Both).and(far.shutdown(Shutdown::Both));
                    panic!("block {round} of {rounds} did not arrive as it was sent: {outcome:?}");
                }
            }
        });
    }
}
