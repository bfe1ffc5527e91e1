//! Against Debian's BIRD and FRR.

use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use podwire_e2e::{Make, Router, eventually};
use podwire_model::announce::{Attributes, SessionState};
use podwire_model::balancer::{Community, Password, PeerAsn};

use crate::script::{Line, OPEN, Script, message};
use crate::wiring::*;

macro_rules! with_each_router {
    ($($test:ident,)*) => {$(
        mod $test {
            #[test]
            fn bird() -> anyhow::Result<()> {
                super::$test(super::Make::Bird)
            }

            #[test]
            fn frr() -> anyhow::Result<()> {
                super::$test(super::Make::Frr)
            }
        }
    )*};
}

with_each_router! {
    lb_11_ebgp_over_ipv4_carries_both_families_and_communities,
    lb_11_ibgp_over_ipv6_carries_both_families_and_a_preference,
    f11_restarts_at_any_moment_withdraw_nothing,
    f11_a_dead_node_loses_its_routes,
    lb_12_mistakes_are_named,
}

/// `extra` has a statement about the neighbour for BIRD, and one for FRR.
fn router(make: Make, wire: &Wire, node: IpAddr, node_as: u32, extra: [&str; 2]) -> Result<Router> {
    let ([bird, frr], id) = (extra, ROUTER[0]);
    let config = match make {
        Make::Bird => format!(
            "log stderr all; router id {id}; protocol device {{}}
             protocol kernel {{ ipv4 {{ export all; }}; }}
             protocol kernel {{ ipv6 {{ export all; }}; }}
             protocol bgp node {{
                 local as {ROUTER_AS}; neighbor {node} as {node_as}; direct; passive; error wait time 1, 1; {bird}
                 ipv4 {{ import all; export none; }}; ipv6 {{ import all; export none; }};
             }}"
        ),
        Make::Frr => format!(
            "router bgp {ROUTER_AS}
              bgp router-id {id}
              no bgp ebgp-requires-policy
              neighbor {node} remote-as {node_as}
              neighbor {node} passive
              neighbor {node} {frr}
              address-family ipv6 unicast
               neighbor {node} activate\n"
        ),
    };
    Router::start(make, &wire.router, &config)
}

const NOTHING: [&str; 2] = ["", "description node"];
const PASSWORD: [&str; 2] = [r#"password "sesame";"#, "password sesame"];

/// Waits until the router describes both routes with `words`: BIRD's, or FRR's.
fn expect_attributes(router: &Router, words: [&[&str]; 2]) -> Result<()> {
    PREFIXES.iter().zip(["ipv4", "ipv6"]).try_for_each(|(prefix, family)| match router.make {
        Make::Bird => router.expect(&format!("show route all {prefix}"), words[0]),
        Make::Frr => router.expect(&format!("show bgp {family} unicast {prefix}"), words[1]),
    })
}

fn lb_11_ebgp_over_ipv4_carries_both_families_and_communities(make: Make) -> Result<()> {
    let wire = Wire::new()?;
    let router = router(make, &wire, NODE[0], NODE_AS, PASSWORD)?;
    let communities = [Community::Standard(64512, 7), Community::Large(NODE_AS, 1, 2)].into();
    let mut session = session(ROUTER[0], Attributes { local_pref: Some(300), communities })?;
    session.settings.password = Some(Password("sesame".into()));
    session.settings.peer_asn = PeerAsn::External;
    let speaker = wire.speaker(&[&session])?;
    wire.expect_routes(true)?;
    let bird = ["as_path: 4200000001", "(64512,7)", "(4200000001, 1, 2)", "local_pref: 100"];
    expect_attributes(&router, [&bird, &["  4200000001\n", "Community: 64512:7", "4200000001:1:2"]])?;
    let report = established(&speaker, 0)?;
    ensure!(report.graceful_restart && report.prefixes.iter().eq(session.routes.keys()), "{report:?}");

    // Many messages' worth.
    let routes = std::mem::take(&mut session.routes);
    for n in 0..1200u16 {
        let v4 = format!("{}/32", Ipv4Addr::from(0x0a00_0000 + u32::from(n)));
        session
            .routes
            .extend([v4.parse()?, format!("fd00::{n:x}/128").parse()?].map(|it| (it, Arc::default())));
    }
    set(&speaker, &[&session]);
    wire.expect_routes(false)?;
    match make {
        Make::Bird => router.expect("show route count", &["Total: 2400 of 2400"])?,
        Make::Frr => ["ipv4", "ipv6"].iter().try_for_each(|family| {
            router.expect(&format!("show bgp {family} unicast summary json"), &[r#""pfxRcd":1200"#])
        })?,
    }
    session.routes = routes;
    set(&speaker, &[&session]);
    wire.expect_routes(true)?;

    set(&speaker, &[]);
    wire.expect_routes(false)
}

fn lb_11_ibgp_over_ipv6_carries_both_families_and_a_preference(make: Make) -> Result<()> {
    let wire = Wire::new()?;
    let router = router(make, &wire, NODE[1], ROUTER_AS, PASSWORD)?;
    let preferring = |local_pref| -> Result<_> {
        let mut session = session(ROUTER[1], Attributes { local_pref, ..Attributes::default() })?;
        (session.settings.my_asn, session.settings.password) = (ROUTER_AS, Some(Password("sesame".into())));
        Ok(session)
    };
    let speaker = wire.speaker(&[&preferring(Some(300))?])?;
    wire.expect_routes(true)?;
    expect_attributes(&router, [&["local_pref: 300"], &["localpref 300", "internal"]])?;
    set(&speaker, &[&preferring(None)?]);
    expect_attributes(&router, [&["local_pref: 100"], &["localpref 100"]])?;

    // A node without IPv4 has no next hop for that family, and makes up its router ID.
    let mut session = preferring(None)?;
    (session.node_addresses, session.settings.hold_seconds) = (vec![NODE[1]], 0);
    set(&speaker, &[&session]);
    wire.router.expect_next_hops(PREFIXES[0], &[])?;
    let unsent = PREFIXES[0].parse()?;
    await_report(&speaker, 0, "an unsent route", |report| report.unsent == [unsent])?;
    wire.router.expect_next_hops(PREFIXES[1], &NODE[1..])
}

#[test]
fn lb_12_a_router_of_two_byte_numbers_learns_the_whole_as() -> Result<()> {
    let wire = Wire::new()?;
    let router = router(Make::Bird, &wire, NODE[0], 0, ["enable as4 off; neighbor external;", ""])?;
    let _speaker = wire.speaker(&[&plain(ROUTER[0])?])?;
    expect_attributes(&router, [&["as_path: 4200000001\n"], &[]])
}

#[test]
fn lb_12_multihop_passes_ttl_security_and_routes_are_refreshed() -> Result<()> {
    let wire = Wire::new()?;
    let router = router(Make::Bird, &wire, NODE[1], NODE_AS, ["ttl security on;", ""])?;
    let mut session = plain(ROUTER[1])?;
    session.settings.ebgp_multihop = true;
    let _speaker = wire.speaker(&[&session])?;
    wire.expect_routes(true)?;
    router.ask("reload in node")?;
    eventually(60, "each family's route to come again", || {
        let text = router.ask("show protocols all node")?.split_whitespace().collect::<Vec<_>>().join(" ");
        ensure!(text.matches("Import updates: 2 ").count() == 2, "{text}");
        Ok(())
    })
}

fn f11_restarts_at_any_moment_withdraw_nothing(make: Make) -> Result<()> {
    let wire = Wire::new()?;
    let router = router(make, &wire, NODE[0], NODE_AS, NOTHING)?;
    let (mut session, dead) = (plain(ROUTER[0])?, plain(ABSENT)?);
    let mut obsolete = session.clone();
    obsolete.routes.insert("203.0.113.0/24".parse()?, Arc::default());
    let mut speaker = Some(wire.speaker(&[&dead, &obsolete])?);
    wire.expect_routes(true)?;
    wire.router.expect_next_hops("203.0.113.0/24", &NODE[..1])?;

    let (script, up) = (Script::listen(&wire.router, ROUTER[0])?, SessionState::Established);
    let open = wire.speaker(&[&script.session]).and_then(|_speaker| script.accept())?.1;

    let changes = wire.router.route_changes(|| {
        for _ in 0..3 {
            speaker = None;
            // An agent that ends between its OPEN and its first KEEPALIVE.
            eventually(60, "the router's KEEPALIVE", || {
                let mut line = Line(wire.node.run(|| Ok(TcpStream::connect((ROUTER[0], 179))?))?);
                line.send(&message(OPEN, &open))?;
                line.expect(OPEN).and_then(|_| line.receive())
            })?;
            // And one that ends as soon as it has a session.
            let (speaker, start) = (speaker.insert(wire.speaker(&[&dead, &session])?), Instant::now());
            while speaker.reports()[1].state != up {
                ensure!(start.elapsed() < Duration::from_secs(60), "{:?}", speaker.reports());
                thread::sleep(Duration::from_micros(50));
            }
            // FRR throws away what it has read and not yet looked at when a connection ends.
            if make == Make::Frr {
                router.expect("show bgp neighbors", &["received: IPv4 Unicast, IPv6 Unicast"])?;
            }
        }
        // Only End-of-RIB makes the router drop this so soon.
        wire.router.expect_next_hops("203.0.113.0/24", &[])?;

        session.settings.hold_seconds = 33;
        speaker.iter().for_each(|speaker| set(speaker, &[&dead, &session]));
        match make {
            Make::Bird => router.expect("show protocols all node", &["Established", "/33\n"]),
            Make::Frr => router.expect("show bgp neighbors", &["= Established", "Hold time is 33"]),
        }?;
        wire.expect_routes(true)
    })?;
    let lost =
        |line: &String| line.starts_with("Deleted") && (line.contains("198.51") || line.contains("db8:1:"));
    ensure!(!changes.iter().any(lost), "{changes:#?}\n{}", router.log());
    Ok(())
}

fn f11_a_dead_node_loses_its_routes(make: Make) -> Result<()> {
    let wire = Wire::new()?;
    let _router = router(make, &wire, NODE[0], NODE_AS, NOTHING)?;
    let mut session = plain(ROUTER[0])?;
    session.settings.hold_seconds = 3;
    let speaker = wire.speaker(&[&session])?;
    wire.expect_routes(true)?;
    // The link stays up, so only the hold timer tells.
    wire.node.ip(&format!("route add blackhole {}", ROUTER[0]))?;
    wire.expect_routes(false)?;
    wire.node.ip(&format!("route delete blackhole {}", ROUTER[0]))?;
    wire.expect_routes(true)?;

    // Without graceful restart, the end of the agent is enough.
    (session.settings.hold_seconds, session.settings.graceful_restart) = (90, false);
    set(&speaker, &[&session]);
    await_report(&speaker, 0, "a new session", |report| {
        !report.prefixes.is_empty() && !report.graceful_restart
    })?;
    wire.expect_routes(true)?;
    drop(speaker);
    wire.expect_routes(false)
}

fn lb_12_mistakes_are_named(make: Make) -> Result<()> {
    let wire = Wire::new()?;
    wire.node.ip(&format!("address add {ABSENT}/24 dev eth0"))?;
    let (right, mut stranger) = (plain(ROUTER[0])?, plain(ROUTER[0])?);
    stranger.settings.source_address = Some(ABSENT);
    let speaker = wire.speaker(&[&right, &stranger])?;
    expect_error(&speaker, 0, &["nothing listens on port 179"])?;
    let router = router(make, &wire, NODE[0], NODE_AS, NOTHING)?;
    ensure!(established(&speaker, 0)?.last_error.is_some(), "the last error is forgotten");
    expect_error(&speaker, 1, &["add 192.0.2.9 to its neighbours"])?;

    let mut wrong = right.clone();
    wrong.settings.peer_asn = PeerAsn::Exactly(64999);
    set(&speaker, &[&wrong]);
    expect_error(&speaker, 0, &["set peerASN to 64512"])?;
    wrong = right.clone();
    wrong.settings.my_asn = 64999;
    set(&speaker, &[&wrong]);
    expect_error(&speaker, 0, &["AS 64999", "correct myASN"])?;
    set(&speaker, &[&right]);
    established(&speaker, 0)?;

    router.ask(match make {
        Make::Bird => r#"disable node "new optics""#,
        Make::Frr => "configure\nrouter bgp\nneighbor 192.0.2.2 shutdown message new optics",
    })?;
    expect_error(&speaker, 0, &["administrative shutdown", "\"new optics\""]).map(drop)
}

#[test]
fn lb_12_a_wrong_or_missing_password_is_suspected() -> Result<()> {
    let wire = Wire::new()?;
    let _router = router(Make::Bird, &wire, NODE[0], NODE_AS, PASSWORD)?;
    let speaker = |password: Option<&str>| {
        let mut session = plain(ROUTER[0])?;
        session.settings.password = password.map(|text| Password(text.into()));
        wire.speaker(&[&session])
    };
    let (wrong, missing, long) = (speaker(Some("barley"))?, speaker(None)?, speaker(Some(&"x".repeat(81)))?);
    expect_error(&long, 0, &["longer than 80 bytes"])?;
    expect_error(&missing, 0, &["does not answer", "wants no password"])?;
    let report = expect_error(&wrong, 0, &["does not answer", "has the same password"])?;
    ensure!(!format!("{report:?}").contains("barley"), "the password is in {report:?}");
    Ok(())
}
