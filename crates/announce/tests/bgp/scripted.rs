//! What the speaker puts on the wire, and what it does about a peer that misbehaves.

use std::net::Ipv6Addr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use podwire_e2e::Netns;
use podwire_model::announce::{Attributes, SessionState};
use podwire_model::balancer::Community;

use crate::script::*;
use crate::wiring::*;

fn has(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

#[test]
fn f11_the_table_comes_with_the_first_keepalive_and_ends_with_end_of_rib() -> Result<()> {
    let wire = Wire::new()?;
    let script = Script::listen(&wire.router, ROUTER[0])?;
    let speaker = wire.speaker(&[&script.session])?;
    let (mut line, open) = script.accept()?;
    let restart = |flags| [64, 10, flags, 120, 0, 1, 1, 0x80, 0, 2, 1, 0x80];
    ensure!(open[..9] == [4, 0x5b, 0xa0, 0, 90, 192, 0, 2, 2] && has(&open, &restart(0x80)), "{open:?}");

    line.send(&[message(OPEN, &HELLO), message(KEEPALIVE, &[])].concat())?;
    line.0.peek(&mut [0])?;
    drop(speaker);
    let table = line.table()?;
    ensure!(table.len() == 2 && table[0].ends_with(&[32, 198, 51, 100, 7]), "{table:?}");
    ensure!(line.last_words().is_none(), "the speaker's end was announced");

    // Only an agent's first session follows a restart. And a peer may wait for the first KEEPALIVE too.
    let _speaker = wire.speaker(&[&script.session])?;
    script.establish()?.table()?;
    let (mut line, open) = script.accept()?;
    ensure!(has(&open, &restart(0)), "{open:?}");
    line.send(&message(OPEN, &HELLO))?;
    ensure!(line.receive()?.0 == KEEPALIVE, "something came before the KEEPALIVE");
    Ok(())
}

#[test]
fn only_changes_are_sent_unless_the_peer_asks_for_all() -> Result<()> {
    let wire = Wire::new()?;
    let script = Script::listen(&wire.router, ROUTER[0])?;
    let mut session = script.session.clone();
    let speaker = wire.speaker(&[&session])?;
    let mut line = script.establish()?;
    let table = line.table()?;
    // An ORIGIN of 9 costs a route, not the session; and nobody offered that family.
    line.send(&message(UPDATE, &[0, 0, 0, 4, 0x40, 1, 1, 9, 8, 10]))?;
    line.send(&message(ROUTE_REFRESH, &[0, 25, 0, 70]))?;
    for family in [1, 0] {
        line.send(&message(ROUTE_REFRESH, &[0, family + 1, 0, 1]))?;
        ensure!(line.expect(UPDATE)? == table[usize::from(family)], "the refresh differs");
    }

    session.routes.remove(&PREFIXES[0].parse()?);
    session.routes.insert("198.51.100.0/24".parse()?, Arc::default());
    let (crowded, communities) =
        ("10.0.0.0/8".parse()?, (0..1100).map(|n| Community::Standard(1, n)).collect());
    session.routes.insert(crowded, Arc::new(Attributes { local_pref: None, communities }));
    // Under another name it is still the same session.
    set(&speaker, &[&plain(ABSENT)?, &session]);
    ensure!(line.expect(UPDATE)?.ends_with(&[24, 198, 51, 100]), "the new route does not come first");
    ensure!(line.expect(UPDATE)? == [0, 5, 32, 198, 51, 100, 7, 0, 0], "the old route stays");
    await_report(&speaker, 1, "a route that fits no message", |report| report.unsent == [crowded])?;

    set(&speaker, &[]);
    ensure!(line.expect(NOTIFICATION)? == [6, 3], "the peer is not told that it was removed");
    Ok(())
}

#[test]
fn a_malformed_message_ends_its_session_only() -> Result<()> {
    let hello = |at: usize, bytes: &[u8]| {
        let mut body = HELLO;
        body[at..at + bytes.len()].copy_from_slice(bytes);
        message(OPEN, &body)
    };
    let header = |rest: [u8; 3]| [&[0xff; 16][..], &rest].concat();
    let opened = |bad: Vec<u8>| [hello(0, &[]), bad].concat();
    let later = |bad: Vec<u8>| opened([message(KEEPALIVE, &[]), bad].concat());
    let update = |body: &[u8]| later(message(UPDATE, body));
    let cases: [(Vec<u8>, &[u8]); 20] = [
        (b"SSH-2.0\r\n".into(), &[1, 1]),
        (header([0, 18, KEEPALIVE]), &[1, 2, 0, 18]),
        (later(header([16, 1, UPDATE])), &[1, 2, 16, 1]),
        (later(message(KEEPALIVE, &[0])), &[1, 2, 0, 20]),
        (later(message(9, &[])), &[1, 3, 9]),
        (hello(13, &[200]), &[2, 0]),
        (hello(0, &[3]), &[2, 1, 0, 4]),
        (hello(1, &[0, 7]), &[2, 2]),
        (hello(5, &[0; 4]), &[2, 3]),
        (hello(10, &[1]), &[2, 4]),
        (hello(3, &[0, 2]), &[2, 6]),
        (update(&[0, 9, 0, 0]), &[3, 1]),
        (update(&[0, 0, 0, 4, 0x40, 1, 9, 0]), &[3, 1]),
        (update(&[0, 0, 0, 12, 0x80, 15, 3, 0, 2, 1, 0x80, 15, 3, 0, 2, 1]), &[3, 1]),
        (update(&[0, 0, 0, 7, 0x80, 15, 4, 0, 2, 1, 129]), &[3, 9]),
        (update(&[0, 0, 0, 0, 33, 1, 2, 3, 4, 5]), &[3, 10]),
        // It agrees on three seconds, and falls silent within a message of the largest size.
        ([hello(3, &[0, 3]), message(KEEPALIVE, &[]), header([16, 0, UPDATE])].concat(), &[4, 0]),
        (message(KEEPALIVE, &[]), &[5, 1]),
        (opened(message(UPDATE, END_OF_RIB[0])), &[5, 2]),
        (later(hello(0, &[])), &[5, 3]),
    ];
    let wire = Wire::new()?;
    let scripts =
        (0..=cases.len()).map(|_| Script::listen(&wire.router, ROUTER[0])).collect::<Result<Vec<_>>>()?;
    let speaker = wire.speaker(&scripts.iter().map(|script| &script.session).collect::<Vec<_>>())?;
    let mut sound = scripts[0].establish()?;
    let table = sound.table()?;

    for (script, (bytes, reply)) in scripts[1..].iter().zip(cases) {
        let (mut line, _) = script.accept()?;
        line.send(&bytes)?;
        let said = line.last_words();
        ensure!(said.as_deref() == Some(reply), "{bytes:?} gets {said:?}");
    }
    for script in &scripts[1..] {
        script.establish()?.table()?;
    }
    sound.send(&message(ROUTE_REFRESH, &[0, 1, 0, 1]))?;
    ensure!(sound.expect(UPDATE)? == table[0], "the sound session was disturbed");
    ensure!(established(&speaker, 0)?.last_error.is_none(), "the sound peer has an error");
    Ok(())
}

#[test]
fn a_peer_that_floods_and_never_reads_delays_nobody_and_is_owed_one_table() -> Result<()> {
    let wire = Wire::new()?;
    let (deaf, sound) = (Script::listen(&wire.router, ROUTER[0])?, Script::listen(&wire.router, ROUTER[1])?);
    // More than the two kernels take.
    let mut large = deaf.session.clone();
    let routes = (0..30_000u128).map(|n| ipnet::Ipv6Net::from(Ipv6Addr::from(0xfd << 120 | n)));
    large.routes.extend(routes.map(|prefix| (prefix.into(), Arc::default())));
    let speaker = wire.speaker(&[&large, &sound.session])?;
    let mut line = deaf.establish()?;
    let flood =
        [message(ROUTE_REFRESH, &[0, 2, 0, 1]), message(UPDATE, &[0, 0, 0, 0, 24, 10, 0, 0])].concat();
    line.send(&flood.repeat(20_000))?;
    sound.establish()?.table()?;

    large.routes.clear();
    set(&speaker, &[&large, &sound.session]);
    let (table, mut since) = (line.table()?.len(), 0);
    // Up to the last withdrawal, of the last route.
    while !line.expect(UPDATE).map(|body| body[5] == 15 && body.ends_with(&29_999u16.to_be_bytes()))? {
        since += 1;
        ensure!(since < 3 * table, "every request for the table was queued");
    }
    Ok(())
}

#[test]
fn a_peer_that_talks_but_never_reads_is_given_up() -> Result<()> {
    let wire = Wire::new()?;
    let mut script = Script::listen(&wire.router, ROUTER[0])?;
    script.session.settings.hold_seconds = 3;
    let routes = (0..5000u128).map(|n| ipnet::Ipv6Net::from(Ipv6Addr::from(0xfd << 120 | n)));
    script.session.routes.extend(routes.map(|prefix| (prefix.into(), Arc::default())));
    let speaker = wire.speaker(&[&script.session])?;
    let mut line = script.establish()?;
    thread::spawn(move || {
        while line.send(&message(KEEPALIVE, &[])).is_ok() {
            thread::sleep(Duration::from_millis(100));
        }
    });
    expect_error(&speaker, 0, &["takes nothing"]).map(drop)
}

#[test]
fn lb_12_a_router_two_hops_away_takes_multihop() -> Result<()> {
    let (wire, far) = (Wire::new()?, Netns::create()?);
    wire.router.ip(&format!("link add eth1 up type veth peer name eth0 netns {}", far.path()))?;
    wire.router.ip("address add 203.0.113.1/24 dev eth1")?;
    wire.router.run(|| Ok(std::fs::write("/proc/sys/net/ipv4/ip_forward", "1")?))?;
    far.ip("link set eth0 up\naddress add 203.0.113.2/24 dev eth0\nroute add default via 203.0.113.1")?;
    wire.node.ip("address add 192.0.2.3/24 dev eth0\nroute add default via 192.0.2.1")?;

    let script = Script::listen(&far, "203.0.113.2".parse()?)?;
    let mut session = script.session.clone();
    let speaker = wire.speaker(&[&session])?;
    expect_error(&speaker, 0, &["set ebgpMultiHop"])?;
    (session.settings.ebgp_multihop, session.settings.source_address) = (true, Some(ABSENT));
    set(&speaker, &[&session]);
    expect_error(&speaker, 0, &["sourceAddress", "an address of this node"])?;

    (session.settings.source_address, session.settings.own_family_only) = (Some("192.0.2.3".parse()?), true);
    set(&speaker, &[&session]);
    let mut line = script.establish()?;
    ensure!(has(&line.expect(UPDATE)?, &[0x40, 3, 4, 192, 0, 2, 3]), "the next hop is not the source");
    ensure!(line.expect(UPDATE)? == END_OF_RIB[0], "more than IPv4 was sent");
    ensure!(established(&speaker, 0)?.unsent == [PREFIXES[1].parse()?], "{:?}", speaker.reports());
    Ok(())
}

#[test]
fn an_obstacle_or_a_twin_keeps_a_session_closed() -> Result<()> {
    let wire = Wire::new()?;
    let script = Script::listen(&wire.router, ROUTER[0])?;
    let mut hindered = script.session.clone();
    hindered.obstacle = Some("the Secret is missing".into());
    let speaker = wire.speaker(&[&hindered])?;
    ensure!(
        expect_error(&speaker, 0, &["the Secret is missing"])?.state == SessionState::Idle,
        "it is tried"
    );

    set(&speaker, &[&script.session, &script.session]);
    let _line = script.establish()?;
    established(&speaker, 0)?;
    expect_error(&speaker, 1, &["peer-0 has the same address"]).map(drop)
}
