//! Label selectors.

use std::collections::BTreeMap;

use podwire_model::labels::{Requirement, Selector, Test};
use prost::Message;
use serde::Deserialize;

use super::{Fault, is_word, numbered};

const REASON: &str = "InvalidSelector";

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    #[prost(btree_map = "string, string", tag = "1")]
    match_labels: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "2")]
    match_expressions: Vec<Expression>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Expression {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    operator: String,
    #[prost(string, repeated, tag = "3")]
    values: Vec<String>,
}

impl LabelSelector {
    pub fn exact(&self, field: &str) -> Result<Selector, Fault> {
        self.requirements(field).into_iter().collect()
    }

    /// Without the requirements that are refused, so it matches at least what was meant.
    pub fn widened(&self, field: &str, refused: &mut Vec<Fault>) -> Selector {
        let requirements = self.requirements(field).into_iter();
        requirements.filter_map(|requirement| requirement.map_err(|fault| refused.push(fault)).ok()).collect()
    }

    fn requirements(&self, field: &str) -> Vec<Result<Requirement, Fault>> {
        let (labels, expressions) = (format!("{field}.matchLabels"), format!("{field}.matchExpressions"));
        let equals = |(key, value): (&String, &String)| {
            check_label(&labels, key, std::slice::from_ref(value)).map(|()| Requirement::equals(key, value))
        };
        let expressions = numbered(&expressions, &self.match_expressions).map(|(field, it)| it.read(&field));
        self.match_labels.iter().map(equals).chain(expressions).collect()
    }
}

impl Expression {
    fn read(&self, field: &str) -> Result<Requirement, Fault> {
        let Expression { key, operator, values } = self;
        let names = || values.iter().map(Into::into).collect();
        let test = match operator.as_str() {
            "In" => Test::In(names()),
            "NotIn" => Test::NotIn(names()),
            "Exists" => Test::Exists,
            "DoesNotExist" => Test::DoesNotExist,
            _ => {
                let fix = "use In, NotIn, Exists or DoesNotExist";
                return Err(Fault::value(REASON, &format!("{field}.operator"), operator, fix));
            }
        };
        if matches!(test, Test::In(_) | Test::NotIn(_)) == values.is_empty() {
            let cause = format!("has the operator {operator} and {} values", values.len());
            return Err(Fault::new(REASON, field, cause, "give values to In and NotIn, and to no other"));
        }
        check_label(field, key, values)?;
        Ok(Requirement { key: key.into(), test })
    }
}

fn check_label(field: &str, key: &str, values: &[String]) -> Result<(), Fault> {
    let is_value = |text: &str| {
        let inner = ['-', '_', '.'];
        text.len() <= 63
            && text.trim_matches(inner) == text
            && text.chars().all(|c| c.is_ascii_alphanumeric() || inner.contains(&c))
    };
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    let is_key = prefix.is_none_or(|prefix| prefix.len() <= 253 && prefix.split('.').all(is_word))
        && !name.is_empty()
        && is_value(name);
    let wrong =
        if is_key { values.iter().map(String::as_str).find(|value| !is_value(value)) } else { Some(key) };
    wrong.map_or(Ok(()), |text| {
        let cause = format!("has {}, which no label can be", super::Quoted(text));
        Err(Fault::new(
            REASON,
            field,
            cause,
            "use up to 63 letters, digits and inner dashes, dots or underscores",
        ))
    })
}
