//! A DNS client for pods, and a stand-in for the resolvers outside the cluster.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hickory_proto::op::{Edns, Message, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use podwire_e2e::{DNS_ADDRESS, eventually};

use crate::probe::{Host, Protocol, udp_socket};

pub const UPSTREAM_ANSWER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 7);

/// Asks cluster DNS once, from the calling thread's network. Nothing is tried again.
pub fn query(protocol: Protocol, name: &str, kind: &str) -> Result<Message> {
    let mut question = Message::query();
    question.metadata.recursion_desired = true;
    question.add_query(Query::query(
        Name::from_ascii(format!("{}.", name.trim_end_matches('.')))?,
        kind.parse()?,
    ));
    let mut edns = Edns::new();
    edns.set_max_payload(1232);
    question.set_edns(edns);

    let server = SocketAddr::from((DNS_ADDRESS, 53));
    let reply = match protocol {
        Protocol::Udp => {
            let (socket, mut buffer) = (udp_socket(server)?, vec![0; 1232]);
            socket.send(&question.to_vec()?)?;
            let length = socket.recv(&mut buffer).with_context(|| format!("no answer for {name}"))?;
            Message::from_vec(&buffer[..length])?
        }
        Protocol::Tcp => {
            let mut stream = TcpStream::connect_timeout(&server, Duration::from_secs(5))?;
            stream.set_read_timeout(Some(Duration::from_secs(5)))?;
            write_framed(&mut stream, &question)?;
            read_framed(&mut stream).with_context(|| format!("no answer for {name} over TCP"))?
        }
    };
    ensure!(reply.metadata.id == question.metadata.id, "the answer for {name} has another id");
    Ok(reply)
}

/// The data of the answer's records, sorted. Of an SRV record only port and target are fixed, and given.
pub fn data(records: &[Record]) -> Vec<String> {
    let mut all: Vec<String> = records.iter().map(record_data).collect();
    all.sort();
    all
}

pub fn record_data(record: &Record) -> String {
    match &record.data {
        RData::SRV(srv) => format!("{} {}", srv.port, srv.target),
        RData::SOA(soa) => {
            format!(
                "{} {} {} {} {} {}",
                soa.mname, soa.rname, soa.refresh, soa.retry, soa.expire, soa.minimum
            )
        }
        other => other.to_string(),
    }
}

/// Both transports must give `pod` exactly these records.
pub fn expect(pod: &Host, name: &str, kind: &str, wanted: &[impl ToString]) -> Result<()> {
    let mut wanted: Vec<String> = wanted.iter().map(ToString::to_string).collect();
    wanted.sort();
    for protocol in Protocol::BOTH {
        let reply = pod.network.run(|| query(protocol, name, kind))?;
        let (code, got) = (reply.metadata.response_code, data(&reply.answers));
        ensure!(got == wanted, "{name} {kind} over {protocol:?} gives {code} {got:?}, not {wanted:?}");
    }
    Ok(())
}

pub fn await_records(pod: &Host, name: &str, kind: &str, wanted: &[impl ToString]) -> Result<()> {
    eventually(60, "a DNS record", || expect(pod, name, kind, wanted))
}

/// Waits for A and AAAA records of exactly these addresses.
pub fn await_addresses(pod: &Host, name: &str, addresses: &[IpAddr]) -> Result<()> {
    let (v4, v6): (Vec<IpAddr>, Vec<IpAddr>) = addresses.iter().partition(|address| address.is_ipv4());
    await_records(pod, name, "A", &v4)?;
    await_records(pod, name, "AAAA", &v6)
}

pub fn reverse_name(address: IpAddr) -> String {
    Name::from(address).to_string()
}

/// Gives every name under `example` the one IPv4 `address`, and knows no other.
pub fn serve_upstream(host: &Host, port: u16, address: Ipv4Addr) -> Result<()> {
    let local = (host.addresses[0], port);
    let (tcp, udp) = host.network.run(|| Ok((TcpListener::bind(local)?, UdpSocket::bind(local)?)))?;
    thread::spawn(move || {
        let mut buffer = [0; 1500];
        while let Ok((length, peer)) = udp.recv_from(&mut buffer) {
            let Ok(question) = Message::from_vec(&buffer[..length]) else { continue };
            let _ = upstream_reply(question, address).to_vec().map(|bytes| udp.send_to(&bytes, peer));
        }
    });
    thread::spawn(move || {
        while let Ok((mut stream, _)) = tcp.accept() {
            thread::spawn(move || -> Result<()> {
                loop {
                    let reply = upstream_reply(read_framed(&mut stream)?, address);
                    write_framed(&mut stream, &reply)?;
                }
            });
        }
    });
    Ok(())
}

fn upstream_reply(question: Message, address: Ipv4Addr) -> Message {
    let mut reply = Message::response(question.metadata.id, OpCode::Query);
    reply.metadata.recursion_desired = question.metadata.recursion_desired;
    reply.metadata.recursion_available = true;
    for query in question.queries {
        if !query.name().to_lowercase().to_string().ends_with(".example.") {
            reply.metadata.response_code = ResponseCode::NXDomain;
        } else if query.query_type() == RecordType::A {
            reply.add_answer(Record::from_rdata(query.name().clone(), 30, RData::A(address.into())));
        }
        reply.add_query(query);
    }
    reply
}

fn write_framed(stream: &mut TcpStream, message: &Message) -> Result<()> {
    let bytes = message.to_vec()?;
    Ok(stream.write_all(&[&u16::try_from(bytes.len())?.to_be_bytes()[..], &bytes].concat())?)
}

fn read_framed(stream: &mut TcpStream) -> Result<Message> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut bytes = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut bytes)?;
    Ok(Message::from_vec(&bytes)?)
}
