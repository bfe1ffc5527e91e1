//! A lookup as a pod's resolver library would make it, with every step kept.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{Name, RecordType};
use podwire_model::Family;
use podwire_model::dns::DNS_PORT;
use podwire_model::probe::{DnsAnswer, Lookup, MAX_WAIT, Resolver, Tried};

use super::knock::in_words;

/// The limits of resolv.conf.
const MOST_SERVERS: usize = 3;
const MOST_SEARCHES: usize = 32;

pub fn run(lookup: &Lookup, node_file: &Path) -> Result<Vec<Tried>> {
    let resolver = complete(lookup.resolver.clone(), node_file)?;
    let deadline = Instant::now() + MAX_WAIT.min(lookup.wait);
    let mut servers = &resolver.servers[..];
    let mut tried = Vec::new();
    for name in resolver.candidates(&lookup.name) {
        // One that is too long with this suffix is passed over.
        let Ok(question) = Name::from_ascii(format!("{name}.")) else { continue };
        let answer = loop {
            let share = deadline.saturating_duration_since(Instant::now()) / servers.len() as u32;
            match addresses(servers[0], &question, &lookup.families, Instant::now() + share) {
                DnsAnswer::Silence | DnsAnswer::Unreachable(_) if servers.len() > 1 => {
                    servers = &servers[1..]
                }
                answer => break answer,
            }
        };
        let goes_on = matches!(&answer, DnsAnswer::Failure(_)) || answer == DnsAnswer::Addresses(Vec::new());
        tried.push(Tried { name, server: servers[0], answer });
        if !goes_on {
            break;
        }
    }
    Ok(tried)
}

/// The agent's own resolver file is the one that the kubelet starts from.
fn complete(mut resolver: Resolver, node_file: &Path) -> Result<Resolver> {
    let text = match std::fs::read_to_string(node_file) {
        Err(_) if !resolver.with_node_servers => String::new(),
        text => text.with_context(|| format!("cannot read {}", node_file.display()))?,
    };
    let values = |keyword| {
        let lines = text.lines().map(str::split_ascii_whitespace);
        lines.filter_map(move |mut words| (words.next()? == keyword).then_some(words))
    };
    if resolver.with_node_servers {
        resolver.servers.splice(..0, values("nameserver").filter_map(|mut words| words.next()?.parse().ok()));
    }
    if resolver.with_node_searches {
        resolver.searches.extend(values("search").next_back().into_iter().flatten().map(String::from));
    }
    resolver.servers.truncate(MOST_SERVERS);
    resolver.searches.truncate(MOST_SEARCHES);
    ensure!(!resolver.servers.is_empty(), "{} names no DNS server", node_file.display());
    Ok(resolver)
}

fn addresses(server: IpAddr, name: &Name, families: &[Family], deadline: Instant) -> DnsAnswer {
    let mut found = Vec::new();
    for family in Family::BOTH.into_iter().filter(|family| families.contains(family)) {
        let kind = if family == Family::V4 { RecordType::A } else { RecordType::AAAA };
        let failure = match exchange((server, DNS_PORT).into(), Query::query(name.clone(), kind), deadline) {
            Ok(reply) if reply.metadata.response_code == ResponseCode::NXDomain => break,
            Ok(reply) if reply.metadata.response_code == ResponseCode::NoError => {
                found.extend(reply.answers.iter().filter_map(|record| record.data.ip_addr()));
                continue;
            }
            Ok(reply) => DnsAnswer::Failure(format!("{:?}", reply.metadata.response_code).to_uppercase()),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                DnsAnswer::Silence
            }
            Err(error) => DnsAnswer::Unreachable(in_words(&error)),
        };
        if found.is_empty() {
            return failure;
        }
    }
    DnsAnswer::Addresses(found)
}

fn exchange(server: SocketAddr, question: Query, deadline: Instant) -> io::Result<Message> {
    let mut query = Message::query();
    query.metadata.recursion_desired = true;
    query.add_query(question);
    let bytes = query.to_vec().map_err(io::Error::other)?;
    let left = || deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(10));

    let socket = UdpSocket::bind((Family::of(server.ip()).unspecified(), 0))?;
    socket.connect(server)?;
    let mut buffer = vec![0; usize::from(u16::MAX)];
    let mut attempt = |wait| {
        socket.set_read_timeout(Some(wait))?;
        socket.send(&bytes)?;
        socket.recv(&mut buffer)
    };
    // Twice, so that one lost datagram is no fault.
    let length = attempt(left() / 2).or_else(|_| attempt(left()))?;
    let reply = Message::from_vec(&buffer[..length]).map_err(io::Error::other)?;
    if !reply.metadata.truncation || !reply.answers.is_empty() {
        return Ok(reply);
    }
    let mut stream = TcpStream::connect_timeout(&server, left())?;
    stream.set_read_timeout(Some(left()))?;
    stream.write_all(&[&(bytes.len() as u16).to_be_bytes(), &bytes[..]].concat())?;
    stream.read_exact(&mut buffer[..2])?;
    let length = usize::from(u16::from_be_bytes([buffer[0], buffer[1]]));
    stream.read_exact(&mut buffer[..length])?;
    Message::from_vec(&buffer[..length]).map_err(io::Error::other)
}
