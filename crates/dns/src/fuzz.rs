//! Fuzz targets, with hickory as the oracle. `crates/fuzz` runs them.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use hickory_proto::op::{Message, MessageType, OpCode, ResponseCode};
use hickory_proto::rr::{DNSClass, RData};
use podwire_model::dns::{CacheSettings, DnsSettings, Rewrite, RewriteKind};
use podwire_model::names::{EndpointGroup, NameChange, NamedEndpoint, NamedPort, ServiceNames};
use podwire_model::{ObjectName, Protocol};
use tokio::runtime::{self, Runtime};

use crate::cache::Cache;
use crate::config::Config;
use crate::forward::compressed;
use crate::resolv_conf::ResolvConf;
use crate::resolver::Resolver;
use crate::wire::{self, Domain, Edns, HEADER, PLAIN_UDP_SIZE, Query, Question, Rcode, Transport};

const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 244, 0, 2));

/// It has no upstream, so it sends nothing anywhere.
static SERVER: LazyLock<(Resolver, Runtime)> = LazyLock::new(|| {
    let (from, to) = (r"^(.*)\.old\.$".into(), "{1}.shop.svc.cluster.local".into());
    let settings = DnsSettings {
        autopath: true,
        rewrites: vec![Rewrite { kind: RewriteKind::Regex, from, to }],
        hosts: [("nas.example".into(), vec![CLIENT])].into(),
        ..DnsSettings::default()
    };
    let resolver =
        Resolver::new(Config::new(settings, ResolvConf::default()).expect("valid"), Arc::default());
    let ports = Box::new([NamedPort { name: "http".into(), protocol: Protocol::Tcp, port: 80 }]);
    let endpoint = |host| NamedEndpoint { address: [10, 244, 1, host].into(), hostname: None };
    let groups =
        Box::new([EndpointGroup { ports: ports.clone(), endpoints: (0..40).map(endpoint).collect() }]);
    let none = ServiceNames::default;
    for (name, names) in [
        ("web", ServiceNames { cluster_ips: vec![[10, 96, 0, 20].into()], ports, ..none() }),
        ("db", ServiceNames { groups, ..none() }),
        ("in", ServiceNames { external_name: Some("db.shop.svc.cluster.local".into()), ..none() }),
    ] {
        resolver.zone.write().apply(NameChange::Service(ObjectName::new("shop", name), Some(names.into())));
    }
    resolver.zone.write().synced = true;
    resolver.clients.write().insert(CLIENT, "shop".into());
    (resolver, runtime::Builder::new_current_thread().enable_time().build().expect("a runtime"))
});

/// Every reply is well-formed, and one to a well-formed query repeats its question and fits its client.
pub fn query(bytes: &[u8]) -> bool {
    let ((resolver, runtime), mut reply) = (&*SERVER, Vec::new());
    if let Some(deferred) = resolver.respond(&resolver.arrival(Transport::Udp), CLIENT, bytes, &mut reply) {
        reply = runtime.block_on(resolver.complete(deferred));
    }
    let answered = Message::from_vec(&reply);
    assert!(reply.len() <= HEADER || answered.is_ok(), "{answered:?}");
    assert!(reply.is_empty() || reply[..2] == bytes[..2]);
    let is_query = |it: &Message| {
        (it.metadata.message_type, it.metadata.op_code) == (MessageType::Query, OpCode::Query)
            && it.queries.len() == 1
            && Domain::read(&bytes[HEADER..]).is_some()
    };
    let Some(asked) = Message::from_vec(bytes).ok().filter(is_query) else { return false };
    let answered = answered.expect("a query gets a reply");
    assert_ne!(answered.metadata.response_code, ResponseCode::FormErr);
    assert!(answered.queries == asked.queries && answered.queries[0].name.eq_case(&asked.queries[0].name));
    assert!(reply.len() <= asked.max_payload().into());
    true
}

/// An upstream's reply, to the question in it. Clients get its records, and policy the addresses that they do.
pub fn reply(bytes: &[u8]) -> bool {
    let asked = || {
        let name = Domain::read(bytes.get(HEADER..)?)?;
        let rtype = u16::from_be_bytes(*bytes[HEADER + name.as_bytes().len()..].first_chunk()?);
        let (id, question) = (u16::from_be_bytes(*bytes.first_chunk()?), Question::new(name, rtype));
        Some((compressed(wire::draft_from_reply(bytes, id, &question)?), question))
    };
    let Some((mut draft, question)) = asked() else { return false };
    let (mut aliases, mut addresses) = Default::default();
    wire::trace_addresses(&draft, &question, &mut aliases, &mut addresses);
    // hickory takes a name that points into the header, which we rewrite.
    let into_header = bytes.windows(2).any(|pair| matches!(pair, [0xc0, ..12]));
    let sound = Message::from_vec(bytes).ok().filter(|it| it.queries.len() == 1 && !into_header);
    let sound = sound.filter(|_| Rcode::of(&draft) == Rcode::NOERROR && !wire::is_truncated(&draft));
    if let Some(original) = &sound {
        assert_eq!(Message::from_vec(&draft).expect("a draft is well-formed").answers, original.answers);
        assert_eq!(addresses[..], addresses_in(original));
    }

    let (mut cache, now) = (Cache::new(CacheSettings::default()), Instant::now());
    cache.put(&question, &mut draft, now);
    cache.get(&question, now, &mut draft);
    for (transport, edns, room) in
        [(Transport::Udp, Edns::Omitted, PLAIN_UDP_SIZE), (Transport::Tcp, Edns::Offered, wire::MAX_MESSAGE)]
    {
        let query = Query::parse(&question.to_query(1, edns), transport).expect("our own query");
        let mut reply = draft.clone();
        wire::finish(&mut reply, &query);
        assert!(reply.len() <= room && wire::draft_from_reply(&reply, 1, &question).is_some());
    }
    sound.is_some()
}

/// As a stub resolver finds them.
fn addresses_in(message: &Message) -> Vec<IpAddr> {
    let mut name = &message.queries[0].name;
    for _ in 0..wire::MAX_LINKS {
        let own = message.answers.iter().filter(|it| it.name == *name && it.dns_class == DNSClass::IN);
        let addresses = Vec::from_iter(own.clone().filter_map(|record| record.data.ip_addr()));
        match own.rev().find_map(|it| if let RData::CNAME(alias) = &it.data { Some(alias) } else { None }) {
            Some(alias) if addresses.is_empty() => name = &alias.0,
            _ => return addresses,
        }
    }
    Vec::new()
}

/// The file that is written from what was read says the same.
pub fn resolv_conf(bytes: &[u8]) -> bool {
    let read = ResolvConf::parse(&String::from_utf8_lossy(bytes));
    let search = String::from_iter(read.search.iter().map(|domain| format!(" {domain}")));
    let servers = String::from_iter(read.servers.iter().map(|server| format!("nameserver {server}\n")));
    let again = ResolvConf::parse(&format!("{servers}search{search}"));
    // A link's name is written as its number, in brackets, which no resolver file has.
    assert!(again == read || servers.contains('%'), "{read:?}");
    Config::new(DnsSettings::default(), read).is_ok_and(|config| !config.resolv_conf.servers.is_empty())
}
