//! Text with parts of the request in it. It is parsed once, so what is put in is never read as syntax.

use serde::{Deserialize, Serialize};

use crate::Name;

/// A path, and perhaps a query.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template(pub Vec<Piece>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Piece {
    /// Visible ASCII.
    Text(Name),
    /// A group of the route's pattern.
    Capture(u8),
    Scheme,
    Host,
    /// With the port, if the client named one.
    Authority,
    Path,
    Query,
    /// The path and the query.
    Target,
    EscapedTarget,
}

/// What is absent is as in the request.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Url {
    pub tls: Option<bool>,
    /// An IPv6 address has its brackets.
    pub host: Option<Name>,
    pub port: Option<u16>,
    pub target: Template,
}

impl Template {
    /// If it has no variable.
    pub fn as_text(&self) -> Option<&str> {
        match &self.0[..] {
            [] => Some(""),
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }
}
