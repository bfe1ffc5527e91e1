//! UDP, TCP, EDNS, and messages that make no sense.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Shutdown, UdpSocket};

use hickory_proto::op::ResponseCode::{FormErr, NoError};
use hickory_proto::op::{Message, OpCode};
use hickory_proto::rr::DNSClass;
use hickory_proto::rr::RecordType::{A, AAAA, PTR, SRV};
use podwire_model::names::ServiceNames;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use crate::harness::*;

fn add_large(dns: &Dns, endpoints: u32) -> &'static str {
    let addresses: Vec<_> = (0..endpoints).map(|n| format!("10.1.{}.{}", n / 256, n % 256)).collect();
    let members: Vec<_> = addresses.iter().map(|address| (address.as_str(), None)).collect();
    dns.put("large", ServiceNames { groups: [group(80, &members)].into(), ..ServiceNames::default() });
    "large.shop.svc.cluster.local"
}

#[test]
fn dns_20_f23_replies_fit_the_client() {
    let dns = Dns::start(defaults());
    let name = add_large(&dns, 300);
    dns.alias("same", name);
    let client = Client::new();
    for (name, rtype, records) in [(name, A, 300), (name, SRV, 300), ("same.shop.svc.cluster.local", A, 301)]
    {
        for size in [None, Some(1232), Some(4096)] {
            client.send(&size.into_iter().fold(query(name, rtype), with_edns));
            let (bytes, room) = (client.receive_bytes(), usize::from(size.unwrap_or(512)));
            let reply = Message::from_vec(&bytes).unwrap();
            assert!((room - 70..=room).contains(&bytes.len()), "{} bytes for {room}", bytes.len());
            assert!(reply.metadata.truncation && reply.edns.is_some() == size.is_some());
        }
        for whole in [over_tcp(&query(name, rtype)), client.exchange(&with_edns(query(name, rtype), 40_000))]
        {
            let distinct: BTreeSet<_> = whole.answers.iter().map(|record| record.data.to_string()).collect();
            assert_eq!((distinct.len(), whole.metadata.truncation), (records, false));
        }
    }
    let too_many = over_tcp(&with_edns(query(add_large(&dns, 5000), A), 512));
    assert!(too_many.metadata.truncation && too_many.answers.len() > 4000);
}

#[test]
fn dns_20_letter_case_is_kept_and_oddities_get_their_codes() {
    let _dns = Dns::start(defaults());
    let client = Client::new();
    let reply = reply_to("wEb.ShOp.SVC.cluster.LOCAL", A);
    assert_eq!(
        [reply.queries[0].name.to_ascii(), reply.answers[0].name.to_ascii()],
        ["wEb.ShOp.SVC.cluster.LOCAL."; 2]
    );

    let code = |change: fn(&mut Message)| {
        let mut message = with_edns(query(WEB, A), 1232);
        change(&mut message);
        u16::from(client.exchange(&message).metadata.response_code)
    };
    assert_eq!(code(|message| _ = message.edns.as_mut().unwrap().set_version(1)), 16);
    assert_eq!(code(|message| message.metadata.op_code = OpCode::Update), 4);
    assert_eq!(code(|message| message.queries[0].query_class = DNSClass::CH), 5);
    assert_eq!(code(|message| message.queries.clear()), 1);

    // A reply gets none, so the next that arrives is to the next query.
    client.send(&answer(&query(WEB, A), []));
    assert_eq!(summary(&client.exchange(&query(WEB, A))), "10.96.0.20");
}

#[test]
fn f20_both_of_two_queries_from_one_socket_are_answered() {
    let _dns = Dns::start(defaults());
    let (client, pair) = (Client::new(), [query(WEB, A), query(WEB, AAAA)]);
    for _ in 0..10_000 {
        pair.iter().for_each(|message| client.send(message));
        for message in &pair {
            assert_eq!(client.receive_bytes()[..2], message.metadata.id.to_be_bytes());
        }
    }
}

#[test]
fn tcp_answers_pipelined_queries_as_they_are_ready() {
    let _dns = Dns::start(defaults());
    let _upstream = Upstream::silent(STUB);
    let mut stream = connect();
    let bytes = [framed(&query("slow.example", A)), framed(&query(WEB, A)).repeat(100)].concat();
    bytes.chunks(7).for_each(|chunk| stream.write_all(chunk).unwrap());
    stream.shutdown(Shutdown::Write).unwrap();
    let replies: Vec<_> =
        std::iter::from_fn(|| read_framed(&mut stream)).map(|reply| summary(&reply)).collect();
    assert_eq!((replies.len(), replies[0].as_str()), (101, "10.96.0.20"));
    assert!(replies.contains(&"SERVFAIL".into()));
}

#[test]
fn tcp_connections_are_limited_and_idle_ones_closed() {
    let _dns = Dns::start(defaults());
    let served = |mut stream: std::net::TcpStream| {
        stream.write_all(&framed(&query(WEB, A))).ok()?;
        read_framed(&mut stream).map(|_| stream)
    };
    let mut held: Vec<_> = std::iter::from_fn(|| served(connect())).take(1000).collect();
    assert_eq!(held.len(), 256);

    let other = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    other.bind(&std::net::SocketAddr::new(ip("127.0.0.77"), 0).into()).unwrap();
    other.connect(&std::net::SocketAddr::new(ADDRESS, 53).into()).unwrap();
    assert!(served(other.into()).is_some());

    held[0].write_all(&[0]).unwrap();
    assert_eq!(held[0].read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_query_past_the_limit_or_cut_short_is_refused_at_once() {
    let _dns = Dns::start(defaults());
    // An additional record of zeros makes it that long.
    let padded = |length: usize| {
        let mut bytes = query(WEB, A).to_vec().unwrap();
        bytes[11] = 1;
        bytes.extend([0, 0, 10, 0, 1, 0, 0, 0, 0]);
        bytes.extend(((length - bytes.len() - 2) as u16).to_be_bytes());
        bytes.resize(length, 0);
        bytes
    };
    let client = Client::new();
    for (length, expected) in [(1232, NoError), (1233, FormErr), (65_000, FormErr)] {
        client.0.send(&padded(length)).unwrap();
        assert_eq!(client.receive().metadata.response_code, expected, "{length}");
    }
    for (length, sent, answered) in [(4096, 4096, true), (4096, 4095, false), (4097, 4097, false)] {
        let mut stream = connect();
        stream.write_all(&[&(length as u16).to_be_bytes(), &padded(length)[..sent]].concat()).unwrap();
        _ = stream.shutdown(Shutdown::Write);
        assert_eq!(read_framed(&mut stream).is_some(), answered, "{sent} of {length}");
    }
    assert_eq!(ask(WEB, A), "10.96.0.20");
}

#[test]
fn an_address_that_is_taken_is_explained_and_stops_no_other() {
    let dns = Dns::start(defaults());
    let squatter = UdpSocket::bind("127.0.0.11:53").unwrap();
    let wanted = [ip("127.0.0.11"), ip("::1"), ip("10.96.0.10"), ip("fd00::a"), ADDRESS];
    let error = dns.server.listen(&wanted).unwrap_err().to_string();
    assert!(error.starts_with("cannot serve DNS on 127.0.0.11: another program has port 53"), "{error}");
    assert!(dns.has_fault(&error) && error.matches("cannot").count() == 1);
    let ask_at = |from, to| {
        let socket = UdpSocket::bind((from, 0)).unwrap();
        socket.connect((to, 53)).unwrap();
        summary(&Client(socket).exchange(&query(WEB, A)))
    };
    assert_eq!(ask_at("::1", "::1"), "10.96.0.20");

    drop(squatter);
    eventually("the address is bound", || !dns.has_fault("cannot serve"));
    assert_eq!(ask_at("127.0.0.1", "127.0.0.11"), "10.96.0.20");
    dns.server.listen(&[ADDRESS]).unwrap();
    eventually("the address is released", || UdpSocket::bind("127.0.0.11:53").is_ok());
}

/// Valid messages with some bytes changed and their end cut off, which reach further than noise does.
fn damaged(samples: Vec<Message>) -> impl Strategy<Value = Vec<u8>> {
    let samples: Vec<_> = samples.iter().map(|message| message.to_vec().unwrap()).collect();
    let byte = prop_oneof![any::<u8>(), select(vec![0, 1, 2, 12, 41, 63, 64, 0xc0, 0xff])];
    (select(samples), vec((any::<Index>(), byte), 0..4), any::<Option<Index>>()).prop_map(
        |(mut bytes, edits, end)| {
            for (at, byte) in edits {
                *at.get_mut(&mut bytes) = byte;
            }
            bytes.truncate(end.map_or(usize::MAX, |end| end.index(bytes.len())));
            bytes
        },
    )
}

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(53),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    })
}

#[test]
fn no_datagram_stops_the_server_or_gets_a_malformed_reply() {
    let rewrites = [json!({"match": "regex", "from": "^(.*)\\.old\\.$", "to": "{1}.shop.svc.cluster.local"})];
    let dns =
        Dns::start(json!({"autopath": true, "rewrites": rewrites, "hosts": {"nas.example": ["192.0.2.9"]}}));
    dns.server.set_client(ip("127.0.0.1"), Some("shop".into()));
    dns.alias("in", WEB);
    let names = [
        WEB,
        "_http._tcp.db.shop.svc.cluster.local",
        "in.shop.svc.cluster.local",
        "1-2-3-4.shop.pod.cluster.local",
    ];
    let names = names.into_iter().chain(["db.old", "nas.example", "20.0.96.10.in-addr.arpa"]);
    let samples = names.flat_map(|name| [query(name, A), query(name, PTR), with_edns(query(name, SRV), 600)]);
    let client = Client::new();
    let outcome = runner(10_000).run(
        &prop_oneof![9 => damaged(samples.collect()), 1 => vec(any::<u8>(), 0..2000)],
        |bytes| {
            client.0.send(&bytes).unwrap();
            if bytes.len() >= 12 && bytes[2] & 0x80 == 0 {
                let reply = client.receive_bytes();
                prop_assert_eq!(&reply[..2], &bytes[..2]);
                // An unknown opcode is echoed, in a bare header.
                prop_assert!(reply.len() == 12 || Message::from_vec(&reply).is_ok());
            }
            Ok(())
        },
    );
    outcome.unwrap();
    assert_eq!(ask(WEB, A), "10.96.0.20");
}

#[test]
fn no_reply_of_an_upstream_stops_the_server() {
    let dns = Dns::start(json!({"upstreams": ["127.0.0.54"]}));
    let (client, upstream) = (Client::new(), UdpSocket::bind("127.0.0.54:53").unwrap());
    upstream.set_read_timeout(client.0.read_timeout().unwrap()).unwrap();
    let sample = |count| answer(&query("n0000.example", A), (0..count).map(|host| [192, 0, 2, host].into()));
    let cases = std::cell::Cell::new(0);
    let outcome = runner(1000).run(&damaged(vec![sample(0), sample(2), sample(60)]), |mut bytes| {
        let case = cases.replace(cases.get() + 1);
        let name = format!("n{case:04}.example");
        // Half of the replies are passed on, and half taken apart.
        dns.alias("out", &name);
        client.send(&query(if case % 2 == 0 { &name } else { "out.shop.svc.cluster.local" }, A));
        let mut buffer = [0; 512];
        let (asked, from) = loop {
            let (length, from) = upstream.recv_from(&mut buffer).unwrap();
            if buffer[13..18] == name.as_bytes()[..5] {
                break (Message::from_vec(&buffer[..length]).unwrap(), from);
            }
        };
        for at in [0, 1, 14, 15, 16, 17] {
            bytes.get_mut(at).into_iter().for_each(|byte| *byte = buffer[at]);
        }
        upstream.send_to(&bytes, from).unwrap();
        upstream.send_to(&answer(&asked, []).to_vec().unwrap(), from).unwrap();
        prop_assert!(client.receive_bytes().len() <= 512);
        Ok(())
    });
    outcome.unwrap();
}
