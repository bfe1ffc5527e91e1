//! A rule's matches. A part that cannot be read is left out, which widens the match, and closes the rule.

use podwire_model::Name;
use podwire_model::http::gateway::{Fault, Rank};
use podwire_model::http::{Match, PathMatch, Pattern, TextMatch, normalise};
use serde::Deserialize;
use serde_json::Value;

use super::filters::header_name;
use super::{Rest, at_most, decode, invalid};
use crate::wire::check::Quoted;

const MAX_TESTS: usize = 16;
const PATTERN: &str = "RegularExpression";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HttpMatch {
    path: Test,
    method: Option<Name>,
    headers: Vec<Test>,
    query_params: Vec<Test>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GrpcMatch {
    method: Method,
    headers: Vec<Test>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Test {
    r#type: Option<String>,
    name: String,
    value: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Method {
    r#type: Option<String>,
    service: String,
    method: String,
}

struct Draft<'a> {
    field: &'a str,
    rank: Rank,
    matching: Match,
    fault: Option<Fault>,
}

/// As the prefix `/`.
pub fn everything() -> (Rank, Match) {
    (Rank::default(), Match::of_path(PathMatch::prefix("/")))
}

pub fn read(field: &str, written: &Value, grpc: bool) -> ((Rank, Match), Option<Fault>) {
    let (rank, matching) = everything();
    let mut draft = Draft { field, rank, matching, fault: None };
    let outcome = match grpc {
        true => decode(field, written).and_then(|it| draft.grpc(it)),
        false => decode(field, written).and_then(|it| draft.http(it)),
    };
    ((draft.rank, draft.matching), draft.fault.or(outcome.err()))
}

impl Draft<'_> {
    fn http(&mut self, written: HttpMatch) -> Result<(), Fault> {
        self.fault = self.path(&written.path).err();
        self.rank.method = written.method.iter().len();
        self.matching.method = written.method;
        (self.rank.headers, self.matching.headers) = self.tests("headers", &written.headers, header_name);
        (self.rank.query, self.matching.query) =
            self.tests("queryParams", &written.query_params, |_, name| Ok(name.into()));
        written.rest.check(self.field)
    }

    fn grpc(&mut self, written: GrpcMatch) -> Result<(), Fault> {
        self.fault = self.method(&written.method).err();
        (self.rank.headers, self.matching.headers) = self.tests("headers", &written.headers, header_name);
        written.rest.check(self.field)
    }

    fn path(&mut self, path: &Test) -> Result<(), Fault> {
        let (field, text) = (format!("{}.path", self.field), path.value.as_deref().unwrap_or("/"));
        let kind = path.r#type.as_deref().unwrap_or("PathPrefix");
        (self.rank.exact, self.rank.pattern) = (kind == "Exact", kind == PATTERN);
        self.rank.path = text.trim_end_matches('/').len();
        // What stands for the path if it turns out to be unreadable.
        self.matching.path = PathMatch::prefix(&normalise(certain_prefix(text)).unwrap_or_default());
        let plain = || normalise(text).map_err(|_| invalid(&field, text, "write a path such as /shop/cart"));
        self.matching.path = match kind {
            "Exact" => PathMatch::Exact(plain()?.into()),
            "PathPrefix" => PathMatch::prefix(&plain()?),
            PATTERN => PathMatch::Pattern(whole(&field, text)?),
            _ => {
                return Err(invalid(
                    &format!("{field}.type"),
                    kind,
                    "use Exact, PathPrefix or RegularExpression",
                ));
            }
        };
        if let PathMatch::Prefix(prefix) = &self.matching.path {
            self.rank.path = prefix.len();
        }
        Ok(())
    }

    fn method(&mut self, Method { r#type, service, method }: &Method) -> Result<(), Fault> {
        let field = format!("{}.method", self.field);
        self.rank.path = if service.is_empty() { 0 } else { service.len() + 1 };
        self.rank.method = method.len();
        let is_plain =
            |it: &&String| it.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte));
        let part = |text: &str| if text.is_empty() { "[^/]+".into() } else { format!("(?:{text})") };
        self.matching.path = match r#type.as_deref().unwrap_or("Exact") {
            "Exact" => match [service, method].into_iter().find(|it| !is_plain(it)) {
                Some(bad) => return Err(invalid(&field, bad, "use letters, digits, dots and underscores")),
                None if method.is_empty() => PathMatch::prefix(&format!("/{service}")),
                None if service.is_empty() => {
                    PathMatch::Pattern(whole(&field, &format!("/[^/]+/{}", method.replace('.', r"\.")))?)
                }
                None => PathMatch::Exact(format!("/{service}/{method}")),
            },
            PATTERN => PathMatch::Pattern(whole(&field, &format!("/{}/{}", part(service), part(method)))?),
            other => return Err(invalid(&format!("{field}.type"), other, "use Exact or RegularExpression")),
        };
        Ok(())
    }

    /// How many there are, and those that can be read. Of two with one name, the first counts.
    fn tests(
        &mut self,
        list: &str,
        written: &[Test],
        read_name: impl Fn(&str, &str) -> Result<Name, Fault>,
    ) -> (usize, Vec<(Name, TextMatch)>) {
        let field = format!("{}.{list}", self.field);
        let mut faults = Vec::from_iter(at_most(&field, written, MAX_TESTS).err());
        let mut tests: Vec<(Name, TextMatch)> = Vec::new();
        for (at, test) in written.iter().take(MAX_TESTS).enumerate() {
            let field = format!("{field}[{at}]");
            match read_name(&format!("{field}.name"), &test.name).and_then(|it| Ok((it, test.read(&field)?)))
            {
                Ok((name, _)) if tests.iter().any(|(earlier, _)| *earlier == name) => {}
                Ok(test) => tests.push(test),
                Err(fault) => faults.push(fault),
            }
        }
        let count = tests.len() + faults.len();
        self.fault = self.fault.take().or(faults.into_iter().next());
        (count, tests)
    }
}

impl Test {
    fn read(&self, field: &str) -> Result<TextMatch, Fault> {
        let text = self.value.as_deref().unwrap_or_default();
        match self.r#type.as_deref().unwrap_or("Exact") {
            "Exact" => Ok(TextMatch::Exact(text.into())),
            PATTERN => whole(field, text).map(TextMatch::Pattern),
            other => Err(invalid(&format!("{field}.type"), other, "use Exact or RegularExpression")),
        }
    }
}

fn whole(field: &str, text: &str) -> Result<Pattern, Fault> {
    Pattern::try_from(format!("^(?:{text})$")).map_err(|error| {
        let cause = format!("{field} has the expression {}: {error}", Quoted(text));
        Fault::new("UnsupportedValue", cause, "write one without look-around or back-references")
    })
}

/// Whether it may have a `|` outside all groups. A parenthesis in a class or an escape may be no group.
fn has_branches(text: &str) -> bool {
    let (mut depth, mut in_doubt, mut last) = (0, false, ' ');
    text.chars().any(|c| {
        match c {
            '(' | ')' if last == '\\' => in_doubt = true,
            '[' | '#' => in_doubt = true,
            '(' => depth += 1,
            ')' => depth -= 1,
            _ => {}
        }
        last = c;
        c == '|' && (depth <= 0 || in_doubt)
    })
}

/// The whole segments with which every path starts that this expression can have been meant for.
fn certain_prefix(text: &str) -> &str {
    let text = if has_branches(text) { "" } else { text.trim_start_matches('^') };
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"/-_~".contains(c)).unwrap_or(text.len());
    let optional = usize::from(text[end..].starts_with(['?', '*', '{']));
    text[..end.saturating_sub(optional)].rsplit_once('/').map_or("", |(segments, _)| segments)
}
