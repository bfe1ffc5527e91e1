//! Rules that answer a question about one name with the records of another.

use std::fmt::Write;

use arrayvec::ArrayString;
use podwire_model::dns::{Rewrite, RewriteKind};
use regex_lite::{Regex, RegexBuilder};

use crate::config::parse_name;
use crate::error::{Error, Result};
use crate::wire::Domain;

/// Matching takes time in proportion to this, for every query.
const MAX_REGEX_BYTES: usize = 32 * 1024;

pub(crate) struct Rewrites(Vec<Rule>);

/// Rules work on names as text, in lower case and with a final dot.
struct Rule {
    from: Pattern,
    to: String,
}

enum Pattern {
    Exact(String),
    Prefix(String),
    Suffix(String),
    Substring(String),
    Regex(Regex),
}

impl Rewrites {
    pub fn new(rewrites: &[Rewrite]) -> Result<Rewrites> {
        let rules =
            rewrites.iter().enumerate().map(|(index, rule)| Rule::new(&format!("rewrites[{index}]"), rule));
        rules.collect::<Result<_>>().map(Rewrites)
    }

    /// The name to look up instead. A rule that would not give a valid name does not match.
    pub fn apply(&self, name: &Domain) -> Option<Domain> {
        if self.0.is_empty() {
            return None;
        }
        let mut text = ArrayString::<255>::new();
        write!(text, "{name}").ok()?;
        self.0.iter().find_map(|rule| rule.apply(&text)?.parse().ok())
    }
}

impl Rule {
    fn new(key: &str, Rewrite { kind, from, to }: &Rewrite) -> Result<Rule> {
        let (from_key, to_key) = (&format!("{key}.from"), &format!("{key}.to"));
        if from.is_empty() {
            return Err(Error::setting(
                from_key,
                "is empty, and would match every name; say what to replace",
            ));
        }
        let whole = |key, text| parse_name(key, text).map(|name| name.to_string());
        let dotted = |text: String| if text.ends_with('.') { text } else { text + "." };
        let (from, to) = match kind {
            RewriteKind::Exact => (Pattern::Exact(whole(from_key, from)?), whole(to_key, to)?),
            RewriteKind::Prefix => (Pattern::Prefix(fragment(from_key, from)?), fragment(to_key, to)?),
            RewriteKind::Substring => (Pattern::Substring(fragment(from_key, from)?), fragment(to_key, to)?),
            RewriteKind::Suffix => {
                (Pattern::Suffix(dotted(fragment(from_key, from)?)), dotted(fragment(to_key, to)?))
            }
            RewriteKind::Regex => {
                let regex = RegexBuilder::new(from).size_limit(MAX_REGEX_BYTES).build().map_err(|error| {
                    Error::setting(
                        from_key,
                        format!("\"{from:.300}\" is not a usable regular expression: {error}"),
                    )
                })?;
                let groups = regex.captures_len();
                if fill(to, groups, |_| "").contains(['{', '}', '$']) {
                    let problem =
                        format!("\"{to:.300}\" may refer only to the groups {{0}} to {{{}}}", groups - 1);
                    return Err(Error::setting(to_key, problem));
                }
                fragment(to_key, &fill(to, groups, |_| ""))?;
                (Pattern::Regex(regex), to.clone())
            }
        };
        Ok(Rule { from, to })
    }

    fn apply(&self, name: &str) -> Option<String> {
        let to = &self.to;
        match &self.from {
            Pattern::Exact(from) => (name == from).then(|| to.clone()),
            Pattern::Prefix(from) => name.strip_prefix(from).map(|rest| format!("{to}{rest}")),
            Pattern::Suffix(from) => name.strip_suffix(from).map(|rest| format!("{rest}{to}")),
            Pattern::Substring(from) => name.contains(from).then(|| name.replace(from, to)),
            Pattern::Regex(from) => {
                let groups = from.captures(name)?;
                Some(fill(to, groups.len(), |index| groups.get(index).map_or("", |group| group.as_str())))
            }
        }
    }
}

fn fill<'a>(template: &str, groups: usize, group: impl Fn(usize) -> &'a str) -> String {
    (0..groups).fold(template.into(), |text, index| text.replace(&format!("{{{index}}}"), group(index)))
}

fn fragment(key: &str, text: &str) -> Result<String> {
    if text.len() < 255 && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        return Ok(text.to_ascii_lowercase());
    }
    let problem = format!("\"{text:.300}\" cannot be part of a name; use letters, digits, '-', '_' and dots");
    Err(Error::setting(key, problem))
}
