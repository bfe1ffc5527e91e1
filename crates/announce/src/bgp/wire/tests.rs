use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use podwire_model::announce::Attributes;
use podwire_model::balancer::Community;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

fn messages(mut bytes: &[u8]) -> Result<Vec<Message>, Notification> {
    let mut messages = Vec::new();
    while let Some((message, length)) = read(bytes)? {
        messages.push(message);
        bytes = &bytes[length..];
    }
    Ok(messages)
}

fn framed(kind: u8, body: &[u8]) -> Vec<u8> {
    [&MARKER[..], &((HEADER + body.len()) as u16).to_be_bytes(), &[kind], body].concat()
}

fn any_open() -> impl Strategy<Value = Open> {
    let families = prop::sample::subsequence(&Family::BOTH[..], 1..=2);
    let restart = prop::option::of((any::<bool>(), 0..4096u16));
    (any::<(u32, u16, u32)>(), families, restart).prop_map(|((asn, hold_seconds, id), families, restart)| {
        let restart = restart.map(|(restarted, seconds)| Restart { restarted, seconds });
        Open { asn, wide_asn: true, hold_seconds, router_id: id.into(), families, restart }
    })
}

/// Announcements, withdrawals and End-of-RIB.
fn any_updates(most_prefixes: usize, most_communities: u16) -> impl Strategy<Value = Vec<u8>> {
    let prefixes = prop::collection::vec(any::<(u128, u8)>(), 1..most_prefixes);
    (any::<(bool, bool, Option<u32>)>(), 0..most_communities, prefixes).prop_map(
        |((v4, wide_asn, asn), communities, prefixes)| {
            let address = |bits: u128| match v4 {
                true => IpAddr::from(Ipv4Addr::from(bits as u32)),
                false => Ipv6Addr::from(bits).into(),
            };
            let prefix =
                |(bits, length)| IpNet::new_assert(address(bits), length % if v4 { 33 } else { 129 });
            let prefixes: Vec<IpNet> = prefixes.into_iter().map(prefix).collect();
            let community = |n: u16| {
                if n.is_multiple_of(8) { Community::Large(1, 2, n.into()) } else { Community::Standard(1, n) }
            };
            let attributes =
                Attributes { local_pref: asn, communities: (0..communities).map(community).collect() };
            let (mut out, next_hop) = (Vec::new(), address(1));
            let fits = Path { asn, wide_asn, next_hop }.announce(&mut out, &attributes, &prefixes);
            assert_eq!(fits, !out.is_empty());
            assert!(fits || communities > 790);
            withdraw(&mut out, Family::of(next_hop), &prefixes);
            end_of_rib(&mut out, Family::of(next_hop));
            out
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(179), failure_persistence: None, cases: 100, ..Default::default() })]

    #[test]
    fn an_open_is_read_as_written_and_only_when_whole(written in any_open(), cut: Index) {
        let mut bytes = Vec::new();
        open(&mut bytes, &written);
        prop_assert_eq!(read(&bytes[..cut.index(bytes.len())]), Ok(None));
        prop_assert_eq!(messages(&bytes), Ok(vec![Message::Open(written)]));
    }

    #[test]
    fn a_table_of_any_size_makes_valid_messages(bytes in any_updates(1200, 900)) {
        prop_assert!(messages(&bytes).is_ok_and(|all| all.len() >= 2 && all.iter().all(|it| *it == Message::Update)));
    }
}

#[test]
fn parameters_may_have_wide_lengths() {
    let body = [4, 0x5b, 0xa0, 0, 90, 1, 1, 1, 1, 255, 255, 0, 9, 2, 0, 6, 65, 4, 0, 1, 0, 0];
    let Ok(Some((Message::Open(open), _))) = read(&framed(kind::OPEN, &body)) else {
        panic!("it is refused")
    };
    assert_eq!((open.asn, open.families), (65536, vec![Family::V4]));
}

#[test]
fn a_routers_remark_cannot_steer_a_terminal() {
    let said = Code::SHUT_DOWN.with(b"\x07ab\n\x1b[2Jmore").to_string();
    assert_eq!(said, r#"administrative shutdown (NOTIFICATION 6/2), "ab\n\u{1b}[2J""#);
}
