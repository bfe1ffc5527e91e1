//! Host names, and the patterns that match them.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::SharedMap;
use crate::{Name, Printable};

/// Names are in lower case.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum HostPattern {
    Exact(Name),
    /// An Ingress's `*.name`.
    OneLabelBelow(Name),
    /// A Gateway's `*.name`, for any number of labels.
    Below(Name),
    Any,
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            HostPattern::Exact(name) => Printable(name).fmt(f),
            HostPattern::OneLabelBelow(name) | HostPattern::Below(name) => write!(f, "*.{}", Printable(name)),
            HostPattern::Any => f.write_str("*"),
        }
    }
}

/// What a `Host` header or an authority names: in lower case, with neither port nor final dot.
pub fn host_name(authority: &str) -> Cow<'_, str> {
    let end =
        if authority.starts_with('[') { authority.find(']').map(|at| at + 1) } else { authority.find(':') };
    let host = &authority[..end.unwrap_or(authority.len())];
    let host = host.strip_suffix('.').unwrap_or(host);
    if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
        host.to_ascii_lowercase().into()
    } else {
        host.into()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hosts<T> {
    exact: SharedMap<Name, T>,
    one_label_below: SharedMap<Name, T>,
    below: SharedMap<Name, T>,
    any: Option<T>,
}

impl<T> Default for Hosts<T> {
    fn default() -> Hosts<T> {
        let none = SharedMap::default;
        Hosts { exact: none(), one_label_below: none(), below: none(), any: None }
    }
}

impl<T> Hosts<T> {
    /// Inserts or removes, and returns what was there.
    pub fn set(&mut self, pattern: HostPattern, value: Option<T>) -> Option<T>
    where
        T: Clone,
    {
        let (map, name) = match pattern {
            HostPattern::Exact(name) => (&mut self.exact, name),
            HostPattern::OneLabelBelow(name) => (&mut self.one_label_below, name),
            HostPattern::Below(name) => (&mut self.below, name),
            HostPattern::Any => return std::mem::replace(&mut self.any, value),
        };
        match value {
            Some(value) => map.insert(name, value),
            None => map.remove(&name),
        }
    }

    pub fn get(&self, pattern: &HostPattern) -> Option<&T> {
        match pattern {
            HostPattern::Exact(name) => self.exact.get(name),
            HostPattern::OneLabelBelow(name) => self.one_label_below.get(name),
            HostPattern::Below(name) => self.below.get(name),
            HostPattern::Any => self.any.as_ref(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.exact.is_empty()
            && self.one_label_below.is_empty()
            && self.below.is_empty()
            && self.any.is_none()
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = (HostPattern, &T)> {
        let maps = [
            (&self.exact, HostPattern::Exact as fn(Name) -> HostPattern),
            (&self.one_label_below, HostPattern::OneLabelBelow),
            (&self.below, HostPattern::Below),
        ];
        let named = maps
            .into_iter()
            .flat_map(|(map, pattern)| map.iter().map(move |(name, it)| (pattern(name.clone()), it)));
        named.chain(self.any.iter().map(|it| (HostPattern::Any, it)))
    }

    /// The most specific first. `host` is as [`host_name`] gives it.
    pub fn matching<'a>(&'a self, host: &str) -> impl Iterator<Item = &'a T> {
        let parents = || host.match_indices('.').filter(|&(at, _)| at > 0).map(|(at, _)| &host[at + 1..]);
        (self.exact.get(host).into_iter())
            .chain(parents().take(1).filter_map(|parent| self.one_label_below.get(parent)))
            .chain(parents().filter_map(|parent| self.below.get(parent)))
            .chain(&self.any)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ing_2_gw_1_wildcards_match_one_label_or_many_and_never_none() {
        let mut hosts = Hosts::default();
        hosts.set(HostPattern::Exact("a.foo.com".into()), Some("exact"));
        hosts.set(HostPattern::OneLabelBelow("foo.com".into()), Some("one"));
        hosts.set(HostPattern::Below("foo.com".into()), Some("many"));
        hosts.set(HostPattern::Below("com".into()), Some("com"));
        let matching = |host| Vec::from_iter(hosts.matching(&host_name(host)).copied()).join(" ");
        assert_eq!(matching("A.Foo.com.:8080"), "exact one many com");
        assert_eq!(matching("a.b.foo.com"), "many com");
        assert_eq!([matching("foo.com"), matching(".foo.com"), matching("[::1]:80")], ["com", "com", ""]);
    }
}
