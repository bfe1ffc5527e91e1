//! Why a session ended or never began, in words that name the likely cause and the fix.

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use podwire_model::announce::SessionState;
use podwire_model::balancer::SessionSettings;

use super::wire::{Code, Notification};

#[derive(Debug)]
pub enum Failure {
    Password(io::Error),
    SourceAddress(io::Error),
    Connect(io::Error),
    /// The connection ended without a NOTIFICATION. `local` is the node's end of it.
    Lost {
        cause: io::Error,
        state: SessionState,
        local: IpAddr,
    },
    /// The router's NOTIFICATION.
    Told(Notification),
    /// The NOTIFICATION that the router has earned.
    Malformed(Notification),
    WrongAs(u32),
    SameRouterId,
    Silent {
        seconds: u64,
    },
}

impl Failure {
    /// What the router is told.
    pub fn reply(&self) -> Option<Notification> {
        match self {
            Failure::Malformed(reply) => Some(reply.clone()),
            Failure::WrongAs(_) => Some(Code::BAD_AS.into()),
            Failure::SameRouterId => Some(Code::BAD_IDENTIFIER.into()),
            Failure::Silent { .. } => Some(Code::HOLD_TIME_OVER.into()),
            _ => None,
        }
    }

    /// The router hung up at once. After an error, routers do that for a while.
    pub fn is_rebuff(&self) -> bool {
        matches!(self, Failure::Lost { state: SessionState::OpenSent, .. })
    }

    /// One side said what it has against the other.
    pub fn is_objection(&self) -> bool {
        matches!(self, Failure::Told(_)) || self.reply().is_some()
    }

    pub fn explain(&self, settings: &SessionSettings) -> String {
        match self {
            Failure::Password(error) if error.raw_os_error() == Some(libc::ENOPROTOOPT) => {
                "this kernel cannot sign TCP segments; use one with CONFIG_TCP_MD5SIG, or no password".into()
            }
            Failure::Password(error) => format!("the password cannot be used: {error}"),
            Failure::SourceAddress(error) => format!(
                "cannot connect from sourceAddress: {error}; give an address of this node, of peerAddress's \
                 family, and limit the peer to this node with nodeSelectors"
            ),
            Failure::Connect(error) => unreachable(error, settings),
            Failure::Lost { local, .. } if self.is_rebuff() => format!(
                "the router hung up before its OPEN; add {local} to its neighbours, and see that the session \
                 is enabled there and that no other BGP speaker on this node holds it"
            ),
            Failure::Lost { cause, .. } if cause.kind() == ErrorKind::TimedOut => {
                "the router takes nothing of what is sent to it; check its load and the path's MTU".into()
            }
            Failure::Lost { cause, .. } => {
                let how = match cause.kind() {
                    ErrorKind::UnexpectedEof => "the router closed the connection without a reason".into(),
                    kind => format!("the connection to the router broke ({kind})"),
                };
                format!(
                    "{how}; unless it was restarted, see its log, and that no other BGP speaker on this node \
                     connects to it"
                )
            }
            Failure::Told(said) => {
                format!("the router ended the session: {said}; {}", advice(said.code, settings))
            }
            Failure::Malformed(reply) => format!(
                "the router sent what BGP does not allow: {reply}; check peerAddress and peerPort, and see the \
                 router's log"
            ),
            Failure::WrongAs(asn) => {
                format!("the router is in AS {asn}, which the peer does not expect; set peerASN to {asn}")
            }
            Failure::SameRouterId => "the router has this node's router ID; change routerID".into(),
            Failure::Silent { seconds } => {
                format!("the router sent nothing for {seconds} s; check that it runs, and the link to it")
            }
        }
    }
}

fn unreachable(error: &io::Error, settings: &SessionSettings) -> String {
    let (address, port) = (settings.address.ip(), settings.address.port());
    let multihop = match super::socket::hop_limit(settings) {
        1 => ", and set ebgpMultiHop if the router is not on the node's link or wants a TTL of 255",
        _ => "",
    };
    match error.kind() {
        ErrorKind::ConnectionRefused => format!(
            "nothing listens on port {port} of {address}; start BGP on the router with this node as a \
             neighbour, or correct peerAddress and peerPort"
        ),
        // A segment with the wrong signature, or with none, gets no answer at all.
        ErrorKind::TimedOut => {
            let password = match settings.password {
                Some(_) => "has the same password",
                None => "wants no password",
            };
            format!(
                "{address} does not answer; check that the router runs BGP and {password}, that no firewall \
                 drops TCP port {port}{multihop}"
            )
        }
        ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => {
            format!("{address} cannot be reached; check peerAddress and the node's routes{multihop}")
        }
        _ if matches!(address, IpAddr::V6(address) if address.is_unicast_link_local()) => {
            format!("{address} is link-local; give another address of the router as peerAddress")
        }
        _ => format!("cannot connect to {address}: {error}; check peerAddress and the node's firewall"),
    }
}

fn advice(code: Code, settings: &SessionSettings) -> String {
    match code {
        Code::BAD_AS => {
            format!("it does not expect this node in AS {}; correct myASN, or the router", settings.my_asn)
        }
        Code::BAD_IDENTIFIER => "give this node a routerID that nothing else has".into(),
        Code::BAD_HOLD_TIME => {
            format!("raise holdTime, now {} s, to the router's minimum", settings.hold_seconds)
        }
        Code::BAD_CAPABILITY => "enable IPv4 or IPv6 unicast for this neighbour on the router".into(),
        Code::HOLD_TIME_OVER => "check the link and the node's load, or raise holdTime".into(),
        Code::TOO_MANY_PREFIXES => "raise the router's limit, or announce less with aggregationLength".into(),
        Code::SHUT_DOWN | Code::DECONFIGURED | Code::REJECTED => "enable this neighbour on the router".into(),
        _ => "see the router's log".into(),
    }
}
