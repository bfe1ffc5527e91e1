//! YAML and JSON as a tree in which every value knows its line.

use std::fmt;
use std::sync::Arc;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{MessageFormatter, Spanned, UserMessageFormatter};

use super::{Origin, Result};

const MAX_DEPTH: usize = 64;
/// In one file, with aliases expanded.
const MAX_VALUES: usize = 2_000_000;
/// What aliases may add to one file.
const MAX_ALIASED_VALUES: usize = 100_000;

#[derive(Debug, Clone)]
pub(super) struct Node {
    pub line: u64,
    pub content: Content,
}

#[derive(Debug, Clone)]
pub(super) enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn is_list(&self) -> bool {
        matches!(self.content, Content::List(_))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.content, Content::Map(_))
    }

    pub fn resembles_manifest(&self) -> bool {
        match &self.content {
            Content::Scalar(_) => false,
            Content::List(items) => items.iter().any(Node::resembles_manifest),
            Content::Map(fields) => {
                fields.iter().any(|(key, _)| matches!(&**key, "kind" | "metadata" | "spec"))
            }
        }
    }

    pub fn into_items(self) -> Vec<Node> {
        if let Content::List(items) = self.content { items } else { Vec::new() }
    }

    pub fn into_field(self, name: &str) -> Option<Node> {
        let Content::Map(fields) = self.content else { return None };
        fields.into_iter().find(|(key, _)| key == name).map(|(_, node)| node)
    }
}

pub(super) fn documents(file: &Arc<str>, text: &str) -> Result<Vec<Node>> {
    let text = text.trim_start_matches('\u{feff}');
    let separated = separate_json_stream(text);
    let text = separated.as_deref().unwrap_or(text);
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_events: 3 * MAX_VALUES,
            max_documents: MAX_VALUES,
            // The limit on what aliases expand to is what guards memory.
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_VALUES },
        // A label such as `no` or `007` stays as written.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        emit_comments: false,
        with_snippet: false,
    };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| {
        let line = error.location().map(|location| location.line()).filter(|&line| line > 0);
        let written = line.and_then(|line| text.lines().nth(line as usize - 1)).unwrap_or_default();
        let cause = UserMessageFormatter.format_message(error.original_error());
        let advice = if written.contains("{{") {
            "; if this is a template, render it first, as in `helm template CHART | podwire lab up -f -`"
        } else {
            ""
        };
        Origin { file: file.clone(), line }.error(format_args!("{cause}{advice}"))
    })
}

/// `jq` and `kubectl create -o json` print one JSON object after another, which YAML does not allow.
/// A document marker in front of each mends that and leaves the lines where they were.
fn separate_json_stream(text: &str) -> Option<String> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut separated, mut start) = (String::new(), 0);
    while let Some(value) = stream.next() {
        value.ok()?;
        let piece = &text[start..stream.byte_offset()];
        let (gap, object) = piece.split_at(piece.len() - piece.trim_start().len());
        let breaks = gap.matches('\n').count().max(usize::from(start > 0));
        separated.extend(["\n".repeat(breaks).as_str(), "--- ", object]);
        start = stream.byte_offset();
    }
    Some(separated)
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Node, D::Error> {
        let spanned = Spanned::<Content>::deserialize(deserializer)?;
        Ok(Node { line: spanned.referenced.line(), content: spanned.value })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Content, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Content::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Content::Map)
    }
}
