//! Connections that open and packets that are dropped, as the rules report them.

mod query;
mod record;

use serde::{Deserialize, Serialize};

pub use self::query::{Filter, FlowBatch, FlowQuery, HEARTBEAT, Tenancy};
pub use self::record::{Denial, Dialled, End, EndKind, Entry, Flow, HttpRequest, Loss, LossCause, Verdict};

/// The nflog group to which the rules send their reports.
pub const LOG_GROUP: u16 = 0x7077;
/// The kernel sends this many reports a second of each [`Sighting`] and family, and only counts the rest.
pub const REPORTS_PER_SECOND: u32 = 500;

/// Why the rules report a packet. Each has a chain with a counter, named as its log prefix is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sighting {
    /// The first packet of a connection that passed.
    Opened,
    EgressAudit,
    IngressAudit,
    EgressPolicy,
    IngressPolicy,
    /// To or from an isolated pod, and part of no connection.
    NoConnection,
    /// Part of no connection, so it would leave with the pod's own address.
    Unmasqueraded,
    ForgedSource,
    ForgedTunnel,
    /// From the wire to 127.0.0.0/8.
    ToLoopback,
    SourceRange,
    NoService,
    NoServicePort,
    NoEndpoint,
    NoLocalEndpoint,
    /// To a port that an HTTPPolicy selects, and not by way of the guard. Only such a node has its chain.
    NoGuard,
    /// The guard itself reports these three, so they have no chain.
    HttpPolicy,
    HttpAudit,
    NotHttp,
}

impl Sighting {
    /// Those that every node has a chain for.
    pub const ALL: [Sighting; 15] = [
        Sighting::Opened,
        Sighting::EgressAudit,
        Sighting::IngressAudit,
        Sighting::EgressPolicy,
        Sighting::IngressPolicy,
        Sighting::NoConnection,
        Sighting::Unmasqueraded,
        Sighting::ForgedSource,
        Sighting::ForgedTunnel,
        Sighting::ToLoopback,
        Sighting::SourceRange,
        Sighting::NoService,
        Sighting::NoServicePort,
        Sighting::NoEndpoint,
        Sighting::NoLocalEndpoint,
    ];

    /// Those that some node may have a chain for.
    pub fn counted() -> impl Iterator<Item = Sighting> {
        Sighting::ALL.into_iter().chain([Sighting::NoGuard])
    }

    pub fn is_of_http_policy(self) -> bool {
        !Sighting::ALL.contains(&self)
    }

    /// Its chain and its log prefix.
    pub fn label(self) -> &'static str {
        match self {
            Sighting::Opened => "note/opened",
            Sighting::EgressAudit => "note/egress-audit",
            Sighting::IngressAudit => "note/ingress-audit",
            Sighting::EgressPolicy => "drop/egress-policy",
            Sighting::IngressPolicy => "drop/ingress-policy",
            Sighting::NoConnection => "drop/no-connection",
            Sighting::Unmasqueraded => "drop/unmasqueraded",
            Sighting::ForgedSource => "drop/forged-source",
            Sighting::ForgedTunnel => "drop/forged-tunnel",
            Sighting::ToLoopback => "drop/to-loopback",
            Sighting::SourceRange => "drop/source-range",
            Sighting::NoService => "drop/no-service",
            Sighting::NoServicePort => "refuse/no-service-port",
            Sighting::NoEndpoint => "refuse/no-endpoint",
            Sighting::NoLocalEndpoint => "drop/no-local-endpoint",
            Sighting::NoGuard => "refuse/no-guard",
            Sighting::HttpPolicy => "refuse/http-policy",
            Sighting::HttpAudit => "note/http-audit",
            Sighting::NotHttp => "refuse/not-http",
        }
    }

    /// As in JSON and in the metrics.
    pub fn reason(self) -> &'static str {
        self.label().split_once('/').map_or("", |(_, reason)| reason)
    }

    pub fn verdict(self) -> Verdict {
        match self {
            Sighting::Opened => Verdict::Opened,
            _ if self.passes() => Verdict::Audited,
            _ if self.refuses() => Verdict::Refused,
            _ => Verdict::Dropped,
        }
    }

    /// Whether the packet goes on.
    pub fn passes(self) -> bool {
        self.label().starts_with("note/")
    }

    /// Whether the sender is told, by a reset, an ICMP error or an HTTP status.
    pub fn refuses(self) -> bool {
        self.label().starts_with("refuse/")
    }
}
