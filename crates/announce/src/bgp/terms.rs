//! What the node offers in its OPEN, and what follows from the peer's.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use podwire_model::Family;
use podwire_model::announce::Session;
use podwire_model::balancer::{PeerAsn, SessionSettings};

use super::failure::Failure;
use super::wire::{Code, Open, Restart};

/// How long a peer keeps the routes of an agent that has ended.
const RESTART_SECONDS: u16 = 120;

/// `local` is the node's end of the connection.
pub fn offer(session: &Session, local: IpAddr, restarted: bool) -> Open {
    let settings = &session.settings;
    Open {
        asn: settings.my_asn,
        wide_asn: true,
        hold_seconds: settings.hold_seconds,
        router_id: settings.router_id.unwrap_or_else(|| router_id(local, &session.node_addresses)),
        // Also a family without routes, so that its first route needs no new session.
        families: if settings.own_family_only { vec![Family::of(local)] } else { Family::BOTH.into() },
        restart: settings.graceful_restart.then_some(Restart { restarted, seconds: RESTART_SECONDS }),
    }
}

/// It must be the same after a restart, and differ between nodes.
fn router_id(local: IpAddr, node_addresses: &[IpAddr]) -> Ipv4Addr {
    match Family::V4.first(&[&[local], node_addresses].concat()).unwrap_or(local) {
        IpAddr::V4(address) => address,
        IpAddr::V6(address) => {
            let fnv = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
            // Some routers insist on what could be a host's address, so it begins with 32 to 95.
            Ipv4Addr::from((32 << 24) + (address.octets().iter().fold(0x811c_9dc5, fnv) >> 2))
        }
    }
}

#[derive(Debug, Clone)]
pub struct Terms {
    /// The node's, if the peer is in another AS.
    pub external_asn: Option<u32>,
    pub wide_asn: bool,
    pub families: Vec<Family>,
    /// Without one, no KEEPALIVEs are sent or expected.
    pub hold: Option<Duration>,
    pub keepalive: Option<Duration>,
    pub graceful_restart: bool,
}

impl Terms {
    pub fn agree(settings: &SessionSettings, ours: &Open, theirs: &Open) -> Result<Terms, Failure> {
        let external = theirs.asn != ours.asn;
        let expected = match settings.peer_asn {
            PeerAsn::Exactly(asn) => theirs.asn == asn,
            PeerAsn::External => external && theirs.asn != 0,
        };
        if !expected {
            return Err(Failure::WrongAs(theirs.asn));
        }
        if matches!(theirs.hold_seconds, 1 | 2) {
            return Err(Failure::Malformed(Code::BAD_HOLD_TIME.into()));
        }
        if theirs.router_id.is_unspecified() {
            return Err(Failure::Malformed(Code::BAD_IDENTIFIER.into()));
        }
        if theirs.router_id == ours.router_id && !external {
            return Err(Failure::SameRouterId);
        }
        let seconds = |seconds: u16| (seconds > 0).then(|| Duration::from_secs(seconds.into()));
        let hold = seconds(ours.hold_seconds.min(theirs.hold_seconds));
        // The peer may have lowered the hold time to less than the configured pace can keep up.
        let pace = settings.keepalive_seconds.and_then(seconds).unwrap_or(Duration::MAX);
        Ok(Terms {
            external_asn: external.then_some(ours.asn),
            wide_asn: theirs.wide_asn,
            families: ours
                .families
                .iter()
                .copied()
                .filter(|family| theirs.families.contains(family))
                .collect(),
            hold,
            keepalive: hold.map(|hold| pace.min(hold / 3)),
            graceful_restart: ours.restart.is_some() && theirs.restart.is_some(),
        })
    }
}
