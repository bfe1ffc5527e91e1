//! Hands out the annotations by name, and notes what became of each.

use std::collections::BTreeMap;

use podwire_model::http::options::{Finding, Verdict};

use super::value::Parsed;
use super::{PREFIX, unread};
use crate::wire::check::Quoted;

/// Enough for some 3,000 address ranges.
const LONGEST_VALUE: usize = 64 * 1024;

pub struct Reader<'a> {
    /// By their whole names.
    unread: BTreeMap<&'a str, &'a str>,
    findings: Vec<Finding>,
}

impl<'a> Reader<'a> {
    /// Takes also what was meant for some nginx under another prefix, since it may guard access.
    pub fn new(annotations: impl Iterator<Item = (&'a str, &'a str)>) -> Reader<'a> {
        let for_nginx = |key: &str| {
            let prefix = key.split('/').next().unwrap_or_default().to_ascii_lowercase();
            prefix.contains("nginx") || prefix == "ingress.kubernetes.io"
        };
        Reader { unread: annotations.filter(|(key, _)| for_nginx(key)).collect(), findings: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }

    /// Whether it is there and has not been read.
    pub fn has(&self, name: &str) -> bool {
        self.unread.contains_key(&*format!("{PREFIX}{name}"))
    }

    /// A bad value is ignored.
    pub fn get<T>(&mut self, name: &str, parse: impl FnOnce(&'a str) -> Parsed<T>) -> Option<T> {
        self.take(name, Verdict::Ignored, parse)
    }

    /// A bad value closes the routes.
    pub fn guard<T>(&mut self, name: &str, parse: impl FnOnce(&'a str) -> Parsed<T>) -> Option<T> {
        self.take(name, Verdict::Closes, parse)
    }

    fn take<T>(
        &mut self,
        name: &str,
        if_bad: Verdict,
        parse: impl FnOnce(&'a str) -> Parsed<T>,
    ) -> Option<T> {
        let (key, text) = self.unread.remove_entry(&*format!("{PREFIX}{name}"))?;
        let parsed = match text.len() {
            ..=LONGEST_VALUE => parse(text.trim()),
            _ => Err(("is longer than 64 KiB", "shorten it").into()),
        };
        let (verdict, cause, fix) = match &parsed {
            Ok(_) => (Verdict::Works, String::new(), String::new()),
            // A URL may hold a password, and Events are widely read.
            Err(bad) if text.contains('@') => (if_bad, format!("its value {}", bad.cause), bad.fix.into()),
            Err(bad) => (if_bad, format!("{} {}", Quoted(text), bad.cause), bad.fix.into()),
        };
        self.findings.push(Finding { annotation: key.into(), verdict, cause, fix });
        parsed.ok()
    }

    pub fn finish(mut self, is_canary: bool) -> Vec<Finding> {
        let rest = self.unread.iter().map(|(key, text)| unread::judge(key, text.trim(), is_canary));
        self.findings.extend(rest);
        self.findings.sort_by(|a, b| a.annotation.cmp(&b.annotation));
        self.findings.shrink_to_fit();
        self.findings
    }
}
