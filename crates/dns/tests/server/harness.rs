//! A server with a small cluster in it, clients, and upstreams that do as they are told.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use hickory_proto::op::{Edns, Message, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use nix::sched::{CloneFlags, unshare};
use podwire_dns::Server;
use podwire_model::dns::DnsSettings;
use podwire_model::names::{EndpointGroup, NameChange, NamedEndpoint, NamedPort, ServiceNames};
use podwire_model::{ObjectName, Protocol};
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

pub const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 10));
/// What the resolver file names, as under systemd-resolved.
pub const STUB: &str = "127.0.0.53";
pub const WEB: &str = "web.shop.svc.cluster.local";
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Dns {
    pub server: Server,
    pub resolv_conf: NamedTempFile,
    registry: Registry,
}

impl Dns {
    /// Moves this thread to a new network namespace and starts a server that knows nothing.
    pub fn unsynced(values: Value) -> Dns {
        unshare(CloneFlags::CLONE_NEWNET).expect("these tests need root; run them with ./dev test");
        assert!(
            Command::new("ip")
                .args(["link", "set", "lo", "up"])
                .status()
                .expect("install iproute2")
                .success()
        );
        let resolv_conf = NamedTempFile::new().unwrap();
        fs::write(&resolv_conf, format!("nameserver {STUB}\nsearch corp.example\n")).unwrap();
        let mut registry = Registry::default();
        let server = Server::start(&settings(values), resolv_conf.path(), &mut registry).unwrap();
        server.listen(&[ADDRESS]).unwrap();
        Dns { server, resolv_conf, registry }
    }

    pub fn start(values: Value) -> Dns {
        let dns = Dns::unsynced(values);
        dns.server.apply(vec![
            NameChange::Namespace("shop".into(), true),
            NameChange::Namespace("empty".into(), true),
        ]);
        let ports = [port("http", 80), port("", 81)].into();
        let groups = [group(8080, &[("10.244.0.5", None), ("fd00:244::", None)])].into();
        dns.put(
            "web",
            ServiceNames { cluster_ips: vec![ip("10.96.0.20")], ports, groups, external_name: None },
        );
        let members = [("10.244.1.1", Some("db-0")), ("fd00::1", Some("db-0")), ("10.244.1.2", None)];
        dns.put("db", ServiceNames { groups: [group(5432, &members)].into(), ..ServiceNames::default() });
        dns.server.set_synced();
        dns
    }

    pub fn put(&self, name: &str, names: ServiceNames) {
        self.server.apply(vec![NameChange::Service(ObjectName::new("shop", name), Some(Arc::new(names)))]);
    }

    pub fn alias(&self, name: &str, target: &str) {
        self.put(name, ServiceNames { external_name: Some(target.into()), ..ServiceNames::default() });
    }

    pub fn metrics(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).unwrap();
        text
    }

    pub fn has_fault(&self, words: &str) -> bool {
        self.server.faults().iter().any(|fault| fault.contains(words))
    }
}

pub fn settings(values: Value) -> DnsSettings {
    serde_json::from_value(values).unwrap()
}

pub fn defaults() -> Value {
    json!({})
}

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

pub fn port(name: &str, port: u16) -> NamedPort {
    NamedPort { name: name.into(), protocol: Protocol::Tcp, port }
}

pub fn group(http_port: u16, members: &[(&str, Option<&str>)]) -> EndpointGroup {
    let endpoint = |&(address, name): &(&str, Option<&str>)| NamedEndpoint {
        address: ip(address),
        hostname: name.map(|name| Box::new(name.into())),
    };
    EndpointGroup {
        ports: [port("http", http_port)].into(),
        endpoints: members.iter().map(endpoint).collect(),
    }
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

pub fn query(name: &str, rtype: RecordType) -> Message {
    let mut message = Message::query();
    message.metadata.recursion_desired = true;
    message.add_query(Query::query(Name::from_ascii(name).unwrap(), rtype));
    message
}

pub fn with_edns(mut message: Message, size: u16) -> Message {
    let mut edns = Edns::new();
    edns.set_max_payload(size);
    message.set_edns(edns);
    message
}

pub struct Client(pub UdpSocket);

impl Client {
    pub fn at(address: &str) -> Client {
        let socket = UdpSocket::bind((address, 0)).unwrap();
        socket.connect((ADDRESS, 53)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Client(socket)
    }

    pub fn new() -> Client {
        Client::at("127.0.0.1")
    }

    pub fn send(&self, message: &Message) {
        self.0.send(&message.to_vec().unwrap()).unwrap();
    }

    pub fn receive_bytes(&self) -> Vec<u8> {
        let mut buffer = vec![0; 65_535];
        let length = self.0.recv(&mut buffer).expect("no reply");
        buffer[..length].into()
    }

    pub fn receive(&self) -> Message {
        Message::from_vec(&self.receive_bytes()).unwrap()
    }

    pub fn exchange(&self, message: &Message) -> Message {
        self.send(message);
        let reply = self.receive();
        assert_eq!(reply.metadata.id, message.metadata.id);
        reply
    }
}

pub fn connect() -> TcpStream {
    let stream = TcpStream::connect((ADDRESS, 53)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

pub fn framed(message: &Message) -> Vec<u8> {
    let bytes = message.to_vec().unwrap();
    [&(bytes.len() as u16).to_be_bytes(), bytes.as_slice()].concat()
}

pub fn read_framed(stream: &mut TcpStream) -> Option<Message> {
    let mut length = [0; 2];
    stream.read_exact(&mut length).ok()?;
    let mut bytes = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut bytes).ok()?;
    Some(Message::from_vec(&bytes).unwrap())
}

pub fn over_tcp(message: &Message) -> Message {
    let mut stream = connect();
    stream.write_all(&framed(message)).unwrap();
    read_framed(&mut stream).expect("no reply")
}

pub fn reply_to(name: &str, rtype: RecordType) -> Message {
    Client::new().exchange(&query(name, rtype))
}

/// The answers' data, sorted; or else NODATA or the response code.
pub fn ask(name: &str, rtype: RecordType) -> String {
    summary(&reply_to(name, rtype))
}

pub fn summary(reply: &Message) -> String {
    match reply.metadata.response_code {
        ResponseCode::NoError if reply.answers.is_empty() => "NODATA".into(),
        ResponseCode::NoError => data(&reply.answers),
        code => format!("{code:?}").to_uppercase(),
    }
}

pub fn data(records: &[Record]) -> String {
    let mut data: Vec<_> = records.iter().map(|record| record.data.to_string()).collect();
    data.sort();
    data.join(", ")
}

/// A reply to `query` with these addresses, and a TTL of 300.
pub fn answer(query: &Message, addresses: impl IntoIterator<Item = Ipv4Addr>) -> Message {
    let mut reply = Message::response(query.metadata.id, OpCode::Query);
    let name = &query.queries[0].name;
    reply.add_answers(
        addresses.into_iter().map(|address| Record::from_rdata(name.clone(), 300, RData::A(address.into()))),
    );
    reply.add_queries(query.queries.clone());
    with_edns(reply, 4096)
}

pub fn error(query: &Message, code: ResponseCode) -> Message {
    let mut reply = answer(query, []);
    reply.metadata.response_code = code;
    reply
}

#[derive(Clone)]
pub struct Seen {
    pub name: String,
    pub id: u16,
    pub from: SocketAddr,
    pub tcp: bool,
}

pub struct Upstream(Arc<Mutex<Vec<Seen>>>);

impl Upstream {
    /// Sends the messages that `script` gives for a query, which is also told whether that came by TCP.
    pub fn scripted(
        address: &str,
        script: impl Fn(&Message, bool) -> Vec<Message> + Send + Sync + 'static,
    ) -> Upstream {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        let handle = Arc::new(move |query: Message, from, tcp| {
            log.lock().unwrap().push(Seen {
                name: query.queries[0].name.to_ascii(),
                id: query.metadata.id,
                from,
                tcp,
            });
            script(&query, tcp)
        });
        let (socket, listener) =
            (UdpSocket::bind((address, 53)).unwrap(), TcpListener::bind((address, 53)).unwrap());
        let on_udp = handle.clone();
        thread::spawn(move || {
            let mut buffer = [0; 1500];
            while let Ok((length, from)) = socket.recv_from(&mut buffer) {
                for reply in on_udp(Message::from_vec(&buffer[..length]).unwrap(), from, false) {
                    socket.send_to(&reply.to_vec().unwrap(), from).unwrap();
                }
            }
        });
        thread::spawn(move || {
            while let Ok((mut stream, from)) = listener.accept() {
                let handle = handle.clone();
                thread::spawn(move || {
                    while let Some(query) = read_framed(&mut stream) {
                        handle(query, from, true)
                            .iter()
                            .for_each(|reply| stream.write_all(&framed(reply)).unwrap());
                    }
                });
            }
        });
        Upstream(seen)
    }

    /// Every name is 192.0.2.`host`, but for those with "missing" or "corp" in them.
    pub fn giving(address: &str, host: u8) -> Upstream {
        Upstream::scripted(address, move |query, _| {
            let name = query.queries[0].name.to_ascii();
            let missing = name.contains("missing") || name.contains("corp");
            vec![if missing {
                error(query, ResponseCode::NXDomain)
            } else {
                answer(query, [[192, 0, 2, host].into()])
            }]
        })
    }

    pub fn silent(address: &str) -> Upstream {
        Upstream::scripted(address, |_, _| Vec::new())
    }

    /// What it was asked, the server's own probes aside.
    pub fn seen(&self) -> Vec<Seen> {
        let is_probe = |seen: &&Seen| seen.name == "." || seen.name.starts_with("podwire-loop-");
        self.0.lock().unwrap().iter().filter(|seen| !is_probe(seen)).cloned().collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.seen().into_iter().map(|seen| seen.name).collect()
    }
}
