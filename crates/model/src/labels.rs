//! Labels, and the selectors that match them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Name, Printable};

/// Every namespace has this label, with its own name for a value.
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// Sorted by key. Cloning shares them, as the pods of one workload can.
#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "BTreeMap<Name, Name>", into = "BTreeMap<Name, Name>")]
pub struct Labels(Arc<[(Name, Name)]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(other, _)| other == key).map(|(_, value)| value.as_str())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The same for a value and its clones, and for no other while they exist.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Whether a clone of this value exists.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl From<BTreeMap<Name, Name>> for Labels {
    fn from(labels: BTreeMap<Name, Name>) -> Labels {
        Labels(labels.into_iter().collect())
    }
}

impl From<Labels> for BTreeMap<Name, Name> {
    fn from(labels: Labels) -> BTreeMap<Name, Name> {
        labels.0.iter().cloned().collect()
    }
}

/// Of two values for one key, the later counts.
impl<K: Into<Name>, V: Into<Name>> FromIterator<(K, V)> for Labels {
    fn from_iter<Pairs: IntoIterator<Item = (K, V)>>(pairs: Pairs) -> Labels {
        pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect::<BTreeMap<_, _>>().into()
    }
}

/// As `kubectl --show-labels` prints them.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Printable(&pairs.join(",")).fmt(f)
    }
}

/// Requirements that must all hold, so the default matches everything. Equal selectors compare equal,
/// however they were written.
#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Selector(Vec<Requirement>);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Requirement {
    pub key: Name,
    pub test: Test,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Test {
    In(Vec<Name>),
    /// Also holds where the key is missing.
    NotIn(Vec<Name>),
    Exists,
    DoesNotExist,
}

impl Requirement {
    pub fn equals(key: impl Into<Name>, value: impl Into<Name>) -> Requirement {
        Requirement { key: key.into(), test: Test::In(vec![value.into()]) }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let among = |values: &[Name]| value.is_some_and(|value| values.iter().any(|other| other == value));
        match &self.test {
            Test::In(values) => among(values),
            Test::NotIn(values) => !among(values),
            Test::Exists => value.is_some(),
            Test::DoesNotExist => value.is_none(),
        }
    }
}

impl Selector {
    /// Matches the namespace of this name alone.
    pub fn namespace(name: impl Into<Name>) -> Selector {
        Selector(vec![Requirement::equals(NAMESPACE_NAME, name)])
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }
}

impl FromIterator<Requirement> for Selector {
    fn from_iter<All: IntoIterator<Item = Requirement>>(requirements: All) -> Selector {
        let mut requirements = Vec::from_iter(requirements);
        for requirement in &mut requirements {
            if let Test::In(values) | Test::NotIn(values) = &mut requirement.test {
                values.sort_unstable();
                values.dedup();
            }
        }
        requirements.sort_unstable();
        requirements.dedup();
        Selector(requirements)
    }
}

/// As `kubectl -l` takes it.
impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        let text = match &self.test {
            Test::In(values) if values.len() == 1 => format!("{key}={}", values[0]),
            Test::In(values) => format!("{key} in ({})", values.join(",")),
            Test::NotIn(values) => format!("{key} notin ({})", values.join(",")),
            Test::Exists => key.to_string(),
            Test::DoesNotExist => format!("!{key}"),
        };
        Printable(&text).fmt(f)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pol_7_requirements_are_anded_and_not_in_matches_a_missing_key() {
        let labels = Labels::from_iter([("app", "web"), ("tier", "front")]);
        let holds = |key: &str, test| Requirement { key: key.into(), test }.matches(&labels);
        assert!(holds("app", Test::In(vec!["db".into(), "web".into()])));
        assert!(!holds("zone", Test::In(vec!["".into()])));
        assert!(holds("zone", Test::NotIn(vec!["a".into()])));
        assert!(!holds("app", Test::NotIn(vec!["web".into()])));
        assert!(holds("tier", Test::Exists) && holds("zone", Test::DoesNotExist));

        let both = [Requirement::equals("tier", "back"), Requirement::equals("app", "web")];
        assert!(!Selector::from_iter(both.clone()).matches(&labels));
        assert_eq!(Selector::from_iter(both).to_string(), "app=web,tier=back");
        assert!(Selector::default().matches(&Labels::default()));
    }
}
