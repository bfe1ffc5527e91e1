//! What one node said, and its JSON.

use podwire_model::Name;
use podwire_source::api;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

pub struct Answer<T> {
    pub node: Name,
    pub outcome: Result<T, Failure>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    NoAgent,
    Unreachable(String),
    /// The agent may be well: this user may not ask it, or it does not know the request.
    Barred(String),
}

impl Failure {
    pub(super) fn of(error: anyhow::Error) -> Failure {
        let why = format!("{error:#}");
        let forbidden =
            matches!(error.downcast_ref(), Some(api::Error::Forbidden(_) | api::Error::Unauthorized));
        // An older agent, or its `query`, can only say so in words.
        if forbidden || why.contains("does not know th") {
            Failure::Barred(why)
        } else {
            Failure::Unreachable(why)
        }
    }

    pub fn message(&self) -> &str {
        match self {
            Failure::NoAgent => {
                "no agent pod is on this node; check the DaemonSet, its tolerations and its nodeSelector"
            }
            Failure::Unreachable(why) | Failure::Barred(why) => why,
        }
    }
}

/// `{"ok": ..., "nodes": [{"node": ..., "error": ..., KEY: ...}]}`, where the error or the value is null.
#[derive(Serialize)]
pub struct Document<'a, T> {
    ok: bool,
    nodes: Vec<Entry<'a, T>>,
}

struct Entry<'a, T>(&'static str, &'a Answer<T>);

impl<'a, T> Document<'a, T> {
    pub fn new(ok: bool, key: &'static str, answers: &'a [Answer<T>]) -> Document<'a, T> {
        Document { ok, nodes: answers.iter().map(|answer| Entry(key, answer)).collect() }
    }
}

impl<T: Serialize> Serialize for Entry<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Entry(key, Answer { node, outcome }) = self;
        let mut fields = serializer.serialize_map(Some(3))?;
        fields.serialize_entry("node", node)?;
        fields.serialize_entry("error", &outcome.as_ref().err().map(Failure::message))?;
        fields.serialize_entry(key, &outcome.as_ref().ok())?;
        fields.end()
    }
}
