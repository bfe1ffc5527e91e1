//! Typed access to a manifest's fields, with errors that name the file, the line and the field.
//!
//! Paths are dotted, as in `spec.ports`; the empty path is the field itself. Null counts as absent.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde_json::Value;

use super::tree::{Content, Node};
use super::{Error, Origin, Result};

#[derive(Clone)]
pub(crate) struct Field<'a> {
    file: &'a Arc<str>,
    /// An absent field has the line of its nearest parent.
    line: u64,
    path: String,
    content: Option<&'a Content>,
}

impl<'a> Field<'a> {
    pub(super) fn root(file: &'a Arc<str>, node: &'a Node) -> Field<'a> {
        Field { file, line: node.line, path: String::new(), content: None }.child(String::new(), Some(node))
    }

    fn child(&self, path: String, node: Option<&'a Node>) -> Field<'a> {
        let content = node.map(|node| &node.content).filter(|it| !matches!(it, Content::Scalar(Value::Null)));
        Field { file: self.file, line: node.map_or(self.line, |node| node.line), path, content }
    }

    fn member(&self, key: &str, node: Option<&'a Node>) -> Field<'a> {
        // No label's key is longer, and each field below it gets a copy.
        let key = &key[..key.floor_char_boundary(317)];
        self.child(if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) }, node)
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn origin(&self) -> Origin {
        Origin { file: self.file.clone(), line: Some(self.line) }
    }

    /// `cause` follows the field's path, as in "spec.replicas is negative".
    pub fn error(&self, cause: impl Display) -> Error {
        self.origin().error(format!("{} {cause}", self.path).trim_start())
    }

    /// Says what the field is and what it should be.
    pub fn expected(&self, wanted: impl Display) -> Error {
        let found = match self.content {
            None => "missing".into(),
            Some(Content::Scalar(Value::String(text))) => format!("\"{text:.80}\""),
            Some(Content::Scalar(value)) => value.to_string(),
            Some(Content::List(_)) => "a list".into(),
            Some(Content::Map(_)) => "a map".into(),
        };
        self.error(format_args!("is {found}; it must be {wanted}"))
    }

    pub fn unknown(&self) -> Error {
        self.error("is not a known field and has no effect; check its spelling and indent")
    }

    pub fn is_absent(&self) -> bool {
        self.content.is_none()
    }

    pub fn has(&self, path: &str) -> bool {
        self.get(path).is_ok_and(|field| !field.is_absent())
    }

    pub fn get(&self, path: &str) -> Result<Field<'a>> {
        path.split('.').filter(|key| !key.is_empty()).try_fold(self.clone(), |parent, key| {
            let found = parent.members()?.iter().find(|(name, _)| name == key);
            Ok(parent.member(key, found.map(|(_, node)| node)))
        })
    }

    fn members(&self) -> Result<&'a [(String, Node)]> {
        match self.content {
            None => Ok(&[]),
            Some(Content::Map(members)) => Ok(members),
            Some(_) => Err(self.expected("a map of `name: value` lines")),
        }
    }

    pub fn entries(&self, path: &str) -> Result<Vec<(&'a str, Field<'a>)>> {
        let map = self.get(path)?;
        Ok(map.members()?.iter().map(|(key, node)| (key.as_str(), map.member(key, Some(node)))).collect())
    }

    pub fn items(&self, path: &str) -> Result<Vec<Field<'a>>> {
        Ok(self.slots(path)?.into_iter().filter(|item| !item.is_absent()).collect())
    }

    /// A list's items, with those that are null.
    pub fn slots(&self, path: &str) -> Result<Vec<Field<'a>>> {
        let list = self.get(path)?;
        match list.content {
            None => Ok(Vec::new()),
            Some(Content::List(items)) => Ok((items.iter().enumerate())
                .map(|(index, item)| list.child(format!("{}[{index}]", list.path), Some(item)))
                .collect()),
            Some(_) => Err(list.expected("a list, with `- ` before each item")),
        }
    }

    /// The empty string counts as absent, as it does in Kubernetes.
    pub fn text(&self, path: &str) -> Result<Option<String>> {
        let field = self.get(path)?;
        match field.content {
            None => Ok(None),
            Some(Content::Scalar(Value::String(text))) => Ok((!text.is_empty()).then(|| text.clone())),
            // 1.10 and 1.1 are one number, so what was written is lost.
            Some(Content::Scalar(value)) if value.is_f64() => Err(field.expected("text; put it in quotes")),
            Some(Content::Scalar(value)) => Ok(Some(value.to_string())),
            Some(_) => Err(field.expected("text")),
        }
    }

    pub fn texts(&self, path: &str) -> Result<Vec<String>> {
        self.items(path)?.iter().filter_map(|item| item.text("").transpose()).collect()
    }

    pub fn labels(&self, path: &str) -> Result<BTreeMap<String, String>> {
        (self.entries(path)?.into_iter())
            .map(|(key, value)| Ok((key.into(), value.text("")?.unwrap_or_default())))
            .collect()
    }

    /// The field's text as `parse` understands it; `wanted` says what that takes.
    pub fn parsed<T>(
        &self,
        path: &str,
        wanted: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let field = self.get(path)?;
        let text = field.text("").map_err(|_| field.expected(wanted))?;
        text.map(|text| parse(&text).ok_or_else(|| field.expected(wanted))).transpose()
    }

    pub fn one_of(&self, path: &str, choices: &[&'static str]) -> Result<Option<&'static str>> {
        let wanted = format!("one of {}", choices.join(", "));
        self.parsed(path, &wanted, |text| choices.iter().copied().find(|&choice| choice == text))
    }

    /// Also when it is in quotes, or written as 80.0.
    pub fn number<T>(&self, path: &str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: std::str::FromStr + PartialOrd + Display,
    {
        let field = self.get(path)?;
        let text = match field.content {
            None => return Ok(None),
            Some(Content::Scalar(Value::String(text))) => text.trim().to_owned(),
            Some(Content::Scalar(value)) => value.to_string(),
            Some(_) => String::new(),
        };
        let number = text.trim_end_matches(".0").parse().ok().filter(|number| range.contains(number));
        let wanted = || format!("a whole number from {} to {}", range.start(), range.end());
        number.map(Some).ok_or_else(|| field.expected(wanted()))
    }

    /// Kubernetes reads YAML 1.1, in which `yes` and `on` are true as well.
    pub fn flag(&self, path: &str) -> Result<Option<bool>> {
        self.parsed(path, "true or false", |text| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Some(true),
            "false" | "no" | "n" | "off" => Some(false),
            _ => None,
        })
    }

    /// Unchecked, and without its nulls.
    pub fn json(&self) -> Value {
        fn convert(content: &Content) -> Value {
            match content {
                Content::Scalar(value) => value.clone(),
                Content::List(items) => {
                    items.iter().map(|item| convert(&item.content)).filter(|item| !item.is_null()).collect()
                }
                Content::Map(members) => (members.iter())
                    .map(|(key, node)| (key.clone(), convert(&node.content)))
                    .filter(|(_, value)| !value.is_null())
                    .collect(),
            }
        }
        self.content.map_or(Value::Null, convert)
    }
}
