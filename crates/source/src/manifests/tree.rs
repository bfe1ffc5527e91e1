//! YAML and JSON as a tree in which every value knows its line.

use std::sync::Arc;
use std::{fmt, thread};

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{DefaultMessageFormatter, MessageFormatter, Spanned};

use super::{MAX_BYTES, NOT_TEXT, Origin, Result};

const MAX_DEPTH: usize = 100;
const STACK_BYTES: usize = 32 << 20;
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
    /// All of it counts as being on one line.
    pub fn of_json(value: Value, line: u64) -> Node {
        let content = match value {
            Value::Array(items) => {
                Content::List(items.into_iter().map(|it| Node::of_json(it, line)).collect())
            }
            Value::Object(fields) => {
                Content::Map(fields.into_iter().map(|(key, it)| (key, Node::of_json(it, line))).collect())
            }
            scalar => Content::Scalar(scalar),
        };
        Node { line, content }
    }

    pub fn move_down(&mut self, lines: u64) {
        self.line += lines;
        match &mut self.content {
            Content::Scalar(_) => {}
            Content::List(items) => items.iter_mut().for_each(|item| item.move_down(lines)),
            Content::Map(fields) => fields.iter_mut().for_each(|(_, node)| node.move_down(lines)),
        }
    }

    pub fn size(&self) -> usize {
        1 + match &self.content {
            Content::Scalar(_) => 0,
            Content::List(items) => items.iter().map(Node::size).sum(),
            Content::Map(fields) => fields.iter().map(|(_, node)| node.size()).sum(),
        }
    }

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

    /// Sets a field of the map `parent`, if there is such a map.
    pub fn set_within(&mut self, parent: &str, key: &str, text: &str) {
        if let Content::Map(fields) = &mut self.content
            && let Some((_, parent)) = fields.iter_mut().find(|(name, _)| name == parent)
            && let Content::Map(members) = &mut parent.content
        {
            members.retain(|(name, _)| name != key);
            members.push((key.into(), Node { line: parent.line, content: Content::Scalar(text.into()) }));
        }
    }

    /// Removes, at any depth, the items that `unwanted` picks by the keys that lead to their list.
    pub fn prune<'a>(
        &'a mut self,
        keys: &mut Vec<&'a str>,
        unwanted: &mut impl FnMut(&[&str], &Node) -> bool,
    ) {
        match &mut self.content {
            Content::Scalar(_) => {}
            Content::List(items) => {
                items.retain(|item| !unwanted(keys, item));
                items.iter_mut().for_each(|item| item.prune(keys, unwanted));
            }
            Content::Map(fields) => {
                for (key, node) in fields {
                    keys.push(key);
                    node.prune(keys, unwanted);
                    keys.pop();
                }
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
    // The parser recurses, and the caller's stack may be too small for the depth that is allowed.
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || parse(file, text));
        let parser = parser.map_err(|cause| Origin { file: file.clone(), line: None }.error(cause))?;
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn parse(file: &Arc<str>, text: &str) -> Result<Vec<Node>> {
    // Files that were joined have their byte order marks in the middle.
    let text = text.replace('\u{feff}', "");
    let text = &separate_json_stream(&text).unwrap_or(text);
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_events: 3 * MAX_VALUES,
            max_total_scalar_bytes: MAX_BYTES as usize,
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
        let cause = DefaultMessageFormatter.format_message(error.original_error());
        if error.budget_breach().is_some() || cause.contains("limit exceeded") {
            return Origin { file: file.clone(), line }.error(format_args!(
                "this is past a file's limits: {MAX_DEPTH} levels of nesting, {MAX_VALUES} values, \
                 {MAX_ALIASED_VALUES} of them from aliases, and {} MiB of text ({cause})",
                MAX_BYTES >> 20
            ));
        }
        if text.contains('\0') {
            return Origin { file: file.clone(), line }.error(format_args!("this {NOT_TEXT}"));
        }
        if let Some(key) = duplicate_key(&cause) {
            return Origin { file: file.clone(), line }.error(format_args!(
                "the key {key} is a duplicate; remove one, or put a line with --- between two objects"
            ));
        }
        let advice = line.and_then(|line| advice(text, line as usize)).map(|it| format!("; {it}"));
        Origin { file: file.clone(), line }.error(format_args!("{cause}{}", advice.unwrap_or_default()))
    })
}

/// The parser's own advice about one is for programmers.
pub(crate) fn duplicate_key(cause: &str) -> Option<&str> {
    Some(cause.split_once("duplicate mapping key: ")?.1.rsplit_once(", set ")?.0)
}

/// The parser's words seldom name these causes, and it often notices them a line or two late.
fn advice(text: &str, line: usize) -> Option<&'static str> {
    text.lines().take(line).skip(line.saturating_sub(3)).map(str::trim_ascii).find_map(
        |written| match written {
            _ if written.contains("{{") => {
                Some("if this is a template, render it first with `helm template`")
            }
            _ if written.contains('\u{a0}') => Some("replace the no-break spaces here with plain ones"),
            _ if written.starts_with("```") => Some("remove the Markdown fence"),
            _ if written.starts_with("//") => Some("a comment starts with #"),
            _ => None,
        },
    )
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
