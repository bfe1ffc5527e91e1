//! The answer. `-o json` prints these types, so their fields are public surface.

use std::fmt::{self, Display};
use std::net::IpAddr;

use podwire_model::Name;
use serde::{Serialize, Serializer};

use crate::Fix;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Report {
    pub verdict: Verdict,
    /// Of the first step that is broken, or for `unknown`, of what stands in the way of an answer.
    pub layer: Option<Layer>,
    pub cause: Option<String>,
    /// For that step, and for later ones that would break the connection too.
    pub fix: Option<Fix>,
    pub from: String,
    pub to: String,
    pub steps: Vec<Step>,
    pub probe: ProbeReport,
    pub backends: Vec<BackendReport>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// Some backends fail.
    Partial,
    Blocked,
    Unknown,
}

/// In the order in which a connection meets them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Layer {
    Pod,
    Dns,
    // These seven are a request's way from outside to its backend's Service.
    Address,
    Class,
    Host,
    Path,
    Certificate,
    Annotation,
    Backend,
    Service,
    Endpoints,
    EgressPolicy,
    Dataplane,
    Route,
    IngressPolicy,
    HttpPolicy,
    Listener,
}

impl Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Layer::Pod => "pod",
            Layer::Dns => "dns",
            Layer::Address => "address",
            Layer::Class => "class",
            Layer::Host => "host",
            Layer::Path => "path",
            Layer::Certificate => "certificate",
            Layer::Annotation => "annotation",
            Layer::Backend => "backend",
            Layer::Service => "service",
            Layer::Endpoints => "endpoints",
            Layer::EgressPolicy => "egress-policy",
            Layer::Dataplane => "dataplane",
            Layer::Route => "route",
            Layer::IngressPolicy => "ingress-policy",
            Layer::HttpPolicy => "http-policy",
            Layer::Listener => "listener",
        })
    }
}

impl Serialize for Layer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Unchecked,
    /// Something is wrong, and it is not what breaks this connection.
    Warning,
    Broken,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Step {
    pub layer: Layer,
    pub status: Status,
    /// For a broken step, the cause.
    pub text: String,
    pub evidence: Vec<String>,
    /// `FILE:LINE` of the manifest that it is about.
    pub origin: Option<String>,
    pub fix: Option<Fix>,
    /// Those of which it is true, if not of all.
    pub backends: Vec<String>,
    /// It is unchecked, and no verdict can be given without it unless a probe gets through.
    #[serde(skip)]
    pub(super) decisive: bool,
}

impl Step {
    // Inlined, rustc 1.95 may let two builders in one function share a value.
    #[inline(never)]
    fn new(layer: Layer, status: Status, text: &dyn Display) -> Step {
        let (text, evidence, backends) = (text.to_string(), Vec::new(), Vec::new());
        Step { layer, status, text, evidence, origin: None, fix: None, backends, decisive: false }
    }

    pub(super) fn ok(layer: Layer, text: impl Display) -> Step {
        Step::new(layer, Status::Ok, &text)
    }

    pub(super) fn unchecked(layer: Layer, text: impl Display) -> Step {
        Step::new(layer, Status::Unchecked, &text)
    }

    pub(super) fn unknown(layer: Layer, text: impl Display) -> Step {
        Step { decisive: true, ..Step::unchecked(layer, text) }
    }

    pub(super) fn warning(layer: Layer, text: impl Display) -> Step {
        Step::new(layer, Status::Warning, &text)
    }

    pub(super) fn broken(layer: Layer, cause: impl Display, fix: Fix) -> Step {
        Step::new(layer, Status::Broken, &cause).with_fix(fix)
    }

    pub(super) fn with_fix(self, fix: Fix) -> Step {
        Step { fix: Some(fix), ..self }
    }

    pub(super) fn because(mut self, evidence: impl IntoIterator<Item = impl Display>) -> Step {
        self.evidence.extend(evidence.into_iter().map(|line| line.to_string()));
        self
    }

    pub(super) fn at(self, origin: Option<&str>) -> Step {
        Step { origin: origin.map(String::from), ..self }
    }

    pub(super) fn is_broken(&self) -> bool {
        self.status == Status::Broken
    }
}

/// What came of the real packets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ProbeReport {
    pub status: Status,
    pub text: String,
    /// Whether it went as the cluster's objects predict. Absent if none was sent.
    pub agrees: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct BackendReport {
    /// A pod's name, or else the address.
    pub name: String,
    pub address: IpAddr,
    pub port: Option<u16>,
    pub node: Option<Name>,
    pub verdict: Verdict,
    pub layer: Option<Layer>,
}

/// "8080/TCP" or "ICMP".
pub(super) fn port_words(port: Option<(podwire_model::Protocol, u16)>) -> String {
    port.map_or("ICMP".into(), |(protocol, port)| format!("{port}/{protocol}"))
}
