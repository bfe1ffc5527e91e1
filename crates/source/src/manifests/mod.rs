//! Manifests as people keep them: files, folders and streams of YAML or JSON.
//!
//! Reading keeps the line of every field, so that whoever finds a fault later can point at it.

mod field;
#[doc(hidden)]
pub mod fuzz;
mod input;
mod large;
mod tree;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use podwire_model::Printable;

pub(crate) use field::Field;
pub use input::{Input, MAX_BYTES, MAX_DUMP_BYTES, NOT_TEXT, decode, load, load_up_to};
pub(crate) use large::for_each;
use tree::Node;
pub(crate) use tree::duplicate_key;

/// One object, not yet checked beyond its kind.
#[derive(Debug, Clone)]
pub struct Manifest {
    pub kind: String,
    /// The part of `apiVersion` before the slash: empty for `v1`, absent without an `apiVersion`.
    pub group: Option<String>,
    file: Arc<str>,
    body: Node,
}

impl Manifest {
    pub fn origin(&self) -> Origin {
        self.root().origin()
    }

    pub(crate) fn default_namespace(&mut self, namespace: &str) {
        if self.root().text("metadata.namespace") == Ok(None) {
            self.body.set_within("metadata", "namespace", namespace);
        }
    }

    /// Leaves out the items of lists that `unwanted` picks, given the keys that lead to the list.
    pub(crate) fn prune(&mut self, mut unwanted: impl FnMut(&[&str], Field) -> bool) {
        self.body.prune(&mut Vec::new(), &mut |keys, item| unwanted(keys, Field::root(&self.file, item)));
    }

    /// How many values it holds.
    pub(crate) fn size(&self) -> usize {
        self.body.size()
    }

    pub(crate) fn root(&self) -> Field<'_> {
        Field::root(&self.file, &self.body)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub file: Arc<str>,
    pub line: Option<u64>,
}

impl Origin {
    pub fn error(&self, cause: impl fmt::Display) -> Error {
        Error { origin: self.clone(), cause: cause.to_string() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(&self.file).fmt(f)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {}", Printable(.cause))]
pub struct Error {
    pub origin: Origin,
    pub cause: String,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Every fault that was found, so that one round of edits can mend them all.
#[derive(Debug, Default, Clone, PartialEq, Eq, thiserror::Error)]
pub struct Errors(pub Vec<Error>);

impl Errors {
    /// Keeps the error, if it is one, and lets the caller go on.
    pub(crate) fn keep<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.0.push(error)).ok()
    }

    pub(crate) fn or<T>(mut self, value: T) -> Result<T, Errors> {
        self.0.sort_by(|a, b| a.origin.cmp(&b.origin));
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl fmt::Display for Errors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 20;
        if let [only] = &self.0[..] {
            return only.fmt(f);
        }
        write!(f, "{} faults in the manifests:", self.0.len())?;
        self.0.iter().take(SHOWN).try_for_each(|error| write!(f, "\n  {error}"))?;
        if self.0.len() > SHOWN {
            write!(f, "\n  and {} more", self.0.len() - SHOWN)?;
        }
        Ok(())
    }
}

/// Reads files, folders with all that is below them, and `-` for standard input.
pub fn read(paths: &[impl AsRef<Path>]) -> Result<Vec<Manifest>, Errors> {
    parse(&load(paths)?)
}

pub fn parse(inputs: &[Input]) -> Result<Vec<Manifest>, Errors> {
    parse_implying(inputs, None)
}

/// Whatever documents a file has, manifests or not.
pub fn documents(input: &Input) -> Result<Vec<serde_json::Value>> {
    let file = input.name.as_str().into();
    Ok(tree::documents(&file, &input.text)?.iter().map(|it| Field::root(&file, it).json()).collect())
}

/// A document without a kind has this one.
pub(crate) fn parse_implying(inputs: &[Input], kind: Option<&str>) -> Result<Vec<Manifest>, Errors> {
    let mut errors = Errors::default();
    let mut manifests = Vec::new();
    for input in inputs {
        let file: Arc<str> = input.name.as_str().into();
        for document in errors.keep(tree::documents(&file, &input.text)).unwrap_or_default() {
            if input.named || document.resembles_manifest() {
                errors.keep(unpack(&file, document, kind, &mut manifests));
            }
        }
    }
    errors.or(manifests)
}

/// `implied` is the kind of a list's items: the API leaves it out of those of a `ServiceList`.
fn unpack(file: &Arc<str>, body: Node, implied: Option<&str>, manifests: &mut Vec<Manifest>) -> Result<()> {
    let root = Field::root(file, &body);
    if root.is_absent() {
        return Ok(());
    }
    if body.is_list() {
        return body.into_items().into_iter().try_for_each(|item| unpack(file, item, implied, manifests));
    }
    if !body.is_map() {
        return Err(root.error("this is not a manifest; expected fields such as kind and metadata"));
    }
    // Some versions of `helm template oci://...` begin their output with these two lines.
    if root.has("Pulled") && root.has("Digest") && !root.has("kind") {
        return Ok(());
    }
    let kind = (root.text("kind")?.or(implied.map(String::from)).filter(|kind| !kind.is_empty()))
        .ok_or_else(|| root.error("this document has no kind; add one, as in `kind: Service`"))?;
    if !kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Err(root.get("kind")?.expected("one word in ASCII, such as Service"));
    }
    if let Some(implied) = kind.strip_suffix("List").filter(|_| root.has("items")) {
        root.items("items")?;
        return body
            .into_field("items")
            .map_or(Ok(()), |items| unpack(file, items, Some(implied), manifests));
    }
    let group = (root.text("apiVersion")?)
        .map(|version| version.split_once('/').map_or(String::new(), |(group, _)| group.into()));
    manifests.push(Manifest { kind, group, file: file.clone(), body });
    Ok(())
}
