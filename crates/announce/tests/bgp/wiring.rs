//! A node and its router on one wire, and what the node is to say.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use podwire_announce::bgp::Speaker;
use podwire_e2e::{Netns, eventually};
use podwire_model::ObjectName;
use podwire_model::announce::{Attributes, Session, SessionReport, SessionState};
use podwire_model::balancer::{PeerAsn, SessionSettings};

pub const ROUTER: [IpAddr; 2] = host(1);
pub const NODE: [IpAddr; 2] = host(2);
/// On the wire, and nobody's.
pub const ABSENT: IpAddr = host(9)[0];
pub const ROUTER_AS: u32 = 64512;
pub const NODE_AS: u32 = 4_200_000_001;
pub const PREFIXES: [&str; 2] = ["198.51.100.7/32", "2001:db8:1::/64"];

const fn host(number: u8) -> [IpAddr; 2] {
    let v6 = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, number as u16);
    [IpAddr::V4(Ipv4Addr::new(192, 0, 2, number)), IpAddr::V6(v6)]
}

pub struct Wire {
    pub node: Netns,
    pub router: Netns,
}

impl Wire {
    pub fn new() -> Result<Wire> {
        let (node, router) = (Netns::create()?, Netns::create()?);
        node.ip(&format!("link add eth0 type veth peer name eth0 netns {}", router.path()))?;
        for (network, [v4, v6]) in [(&node, NODE), (&router, ROUTER)] {
            network.run(|| Ok(std::fs::write("/proc/sys/net/ipv6/conf/eth0/accept_dad", "0")?))?;
            network.ip(&format!(
                "link set eth0 up\naddress add {v4}/24 dev eth0\naddress add {v6}/64 dev eth0"
            ))?;
        }
        Ok(Wire { node, router })
    }

    pub fn speaker(&self, sessions: &[&Session]) -> Result<Speaker> {
        let speaker = self.node.run(|| Ok(Speaker::start()?))?;
        set(&speaker, sessions);
        Ok(speaker)
    }

    /// Waits until the router's kernel has both of [`PREFIXES`], or neither.
    pub fn expect_routes(&self, present: bool) -> Result<()> {
        PREFIXES.iter().zip(NODE).try_for_each(|(prefix, node)| {
            self.router.expect_next_hops(prefix, present.then_some(node).as_slice())
        })
    }
}

/// The peers are named `peer-0`, `peer-1` and so on.
pub fn set(speaker: &Speaker, sessions: &[&Session]) {
    let name = |number| ObjectName::global(format!("peer-{number}"));
    let named = sessions.iter().enumerate().map(|(number, &session)| (name(number), session.clone()));
    speaker.set(&named.collect::<BTreeMap<_, _>>());
}

/// eBGP, with both of [`PREFIXES`].
pub fn session(peer: IpAddr, attributes: Attributes) -> Result<Session> {
    let settings = SessionSettings {
        address: (peer, 179).into(),
        my_asn: NODE_AS,
        peer_asn: PeerAsn::Exactly(ROUTER_AS),
        source_address: None,
        router_id: None,
        hold_seconds: 90,
        keepalive_seconds: None,
        connect_seconds: Some(1),
        password: None,
        ebgp_multihop: false,
        graceful_restart: true,
        own_family_only: false,
    };
    let attributes = Arc::new(attributes);
    let routes = PREFIXES.iter().map(|prefix| Ok((prefix.parse()?, Arc::clone(&attributes))));
    Ok(Session {
        settings,
        obstacle: None,
        node_addresses: NODE.into(),
        routes: routes.collect::<Result<_>>()?,
    })
}

pub fn plain(peer: IpAddr) -> Result<Session> {
    session(peer, Attributes::default())
}

pub fn await_report(
    speaker: &Speaker,
    peer: usize,
    what: impl Debug,
    holds: impl Fn(&SessionReport) -> bool,
) -> Result<SessionReport> {
    eventually(60, &format!("a report of {what:?}"), || {
        let report = speaker.reports().into_iter().nth(peer).context("no such peer")?;
        ensure!(holds(&report), "it is {report:?}");
        Ok(report)
    })
}

pub fn established(speaker: &Speaker, peer: usize) -> Result<SessionReport> {
    let up =
        |report: &SessionReport| report.state == SessionState::Established && !report.prefixes.is_empty();
    await_report(speaker, peer, "a session", up)
}

pub fn expect_error(speaker: &Speaker, peer: usize, words: &[&str]) -> Result<SessionReport> {
    await_report(speaker, peer, words, |report| {
        report.last_error.as_ref().is_some_and(|error| words.iter().all(|word| error.contains(word)))
    })
}
