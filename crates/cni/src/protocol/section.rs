//! A part of the configuration that knows where it is, so that an error can name the key at fault.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Code, Error, Result};

/// Keys match in any case, and `null` counts as absent, as for plugins written in Go.
#[derive(Debug, Clone)]
pub struct Section<'a> {
    path: Vec<String>,
    value: &'a Value,
}

impl<'a> Section<'a> {
    pub(super) fn root(value: &'a Value) -> Section<'a> {
        Section { path: Vec::new(), value }
    }

    /// Absent if there is no such key.
    pub fn child(&self, key: &str) -> Section<'a> {
        self.below(key, member(self.value, key).unwrap_or(&Value::Null))
    }

    fn below(&self, key: &str, value: &'a Value) -> Section<'a> {
        Section { path: self.path.iter().cloned().chain([key.to_owned()]).collect(), value }
    }

    pub fn is_present(&self) -> bool {
        !self.value.is_null()
    }

    /// Runtimes send empty values for what a pod does not use.
    pub fn is_empty(&self) -> bool {
        is_empty(self.value)
    }

    pub fn value<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let value = self.is_present().then(|| T::deserialize(self.value));
        value.transpose().map_err(|cause| match self.meant().filter(|meant| T::deserialize(meant).is_ok()) {
            Some(meant) => self.invalid(format_args!("{} has the wrong type; write {meant}", self.value)),
            None => self.invalid(cause),
        })
    }

    /// A number or a flag without its quotes or its `.0`. Plugins in Go refuse those too.
    fn meant(&self) -> Option<Value> {
        let text = self.value.as_str().map_or_else(|| self.value.to_string(), str::to_ascii_lowercase);
        serde_json::from_str(text.trim_end_matches(".0"))
            .ok()
            .filter(|it: &Value| it.is_number() || it.is_boolean())
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.child(key).value()
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.get(key)?.unwrap_or(false))
    }

    /// An empty string counts as absent.
    pub fn text(&self, key: &str) -> Result<Option<String>> {
        Ok(self.get(key)?.filter(|text: &String| !text.is_empty()))
    }

    /// A string, as `parse` understands it. `what` completes "is not ...".
    pub fn parsed<T>(&self, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        let Some(text) = self.value::<String>()?.filter(|text| !text.is_empty()) else { return Ok(None) };
        parse(&text).map(Some).ok_or_else(|| self.invalid(format_args!("{text:?} is not {what}")))
    }

    /// The items of a list. An absent list has none.
    pub fn items(&self) -> Result<Vec<Section<'a>>> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items
                .iter()
                .enumerate()
                .map(|(index, item)| self.below(&index.to_string(), item))
                .collect()),
            _ => Err(self.invalid("must be a list")),
        }
    }

    /// The members of an object that bear none of these names.
    pub fn others(&self, known: &[&str]) -> Result<Vec<Section<'a>>> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(members) => Ok((members.iter())
                .filter(|(key, _)| !known.iter().any(|known| known.eq_ignore_ascii_case(key)))
                .map(|(key, value)| self.below(key, value))
                .filter(Section::is_present)
                .collect()),
            _ => Err(self.invalid("must be an object")),
        }
    }

    /// The key by which this part was reached.
    pub fn key(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    pub fn invalid(&self, cause: impl Display) -> Error {
        self.fault(Code::Configuration, format_args!("{} in the network configuration: {cause}", self.name()))
    }

    pub fn unsupported(&self, advice: impl Display) -> Error {
        let (name, value) = (self.name(), self.value);
        self.fault(Code::UnsupportedField, format_args!("{name} = {value} is not supported; {advice}"))
    }

    fn name(&self) -> String {
        self.path.join(".")
    }

    fn fault(&self, code: Code, message: impl Display) -> Error {
        let mut error = Error::new(code, message);
        error.key.clone_from(&self.path);
        error
    }
}

pub(super) fn member<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    let members = object.as_object()?;
    let in_any_case =
        || members.iter().find_map(|(name, value)| name.eq_ignore_ascii_case(key).then_some(value));
    members.get(key).or_else(in_any_case)
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
    }
}
