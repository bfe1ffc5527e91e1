//! On which line each part of a JSON document is, which a parsed value no longer knows.

use std::collections::HashMap;

use super::Findings;

#[derive(Debug)]
pub struct Lines {
    /// For an object's member, that of its key.
    pub line: usize,
    /// A list's items have their index for a key.
    parts: Vec<(String, Lines)>,
}

impl Lines {
    /// `text` is known to be JSON, of bounded depth. Warns of keys that an object has twice.
    pub(super) fn scan(text: &str, findings: &mut Findings) -> Lines {
        Scanner { rest: text, line: 1, findings }.value()
    }

    /// The part at the end of this path, or the last one on the way that exists. Keys match in any case.
    pub fn at(&self, path: &[impl AsRef<str>]) -> &Lines {
        let Some((key, rest)) = path.split_first() else { return self };
        let last = |matches: fn(&str, &str) -> bool| {
            self.parts.iter().rfind(|(name, _)| matches(name, key.as_ref()))
        };
        last(str::eq).or_else(|| last(str::eq_ignore_ascii_case)).map_or(self, |(_, part)| part.at(rest))
    }

    pub fn of(&self, path: &[impl AsRef<str>]) -> usize {
        self.at(path).line
    }

    pub fn items(&self) -> impl Iterator<Item = &Lines> {
        self.parts.iter().map(|(_, part)| part)
    }

    /// Each with its line.
    pub fn keys(&self) -> impl Iterator<Item = (&str, usize)> {
        self.parts.iter().map(|(key, part)| (key.as_str(), part.line))
    }
}

struct Scanner<'a> {
    rest: &'a str,
    line: usize,
    findings: &'a mut Findings,
}

impl<'a> Scanner<'a> {
    fn value(&mut self) -> Lines {
        let first = self.token();
        let mut lines = Lines { line: self.line, parts: Vec::new() };
        if !matches!(first, "{" | "[") {
            return lines;
        }
        let mut seen = HashMap::new();
        loop {
            self.skip_separators();
            if self.rest.is_empty() || self.rest.starts_with(['}', ']']) {
                self.token();
                return lines;
            }
            let line = self.line;
            let key = match first {
                "{" => serde_json::from_str(self.token()).unwrap_or_default(),
                _ => lines.parts.len().to_string(),
            };
            if let Some(earlier) = seen.insert(key.to_ascii_lowercase(), line) {
                self.findings
                    .warning(line, format_args!("{key:?} is on line {earlier} too; remove one of the two"));
            }
            lines.parts.push((key, Lines { line, ..self.value() }));
        }
    }

    fn skip_separators(&mut self) {
        let rest = self.rest.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        self.line += self.rest[..self.rest.len() - rest.len()].matches('\n').count();
        self.rest = rest;
    }

    /// A bracket, a string with its quotes, or a literal.
    fn token(&mut self) -> &'a str {
        self.skip_separators();
        let length = match self.rest.as_bytes().first() {
            Some(b'{' | b'}' | b'[' | b']') => Some(1),
            Some(b'"') => {
                let mut escaped = true;
                let closes = |byte| {
                    let closing = byte == b'"' && !escaped;
                    escaped = byte == b'\\' && !escaped;
                    closing
                };
                self.rest.bytes().position(closes).map(|last| last + 1)
            }
            _ => self.rest.find([' ', '\t', '\r', '\n', ',', '}', ']']),
        };
        let token;
        (token, self.rest) = self.rest.split_at(length.unwrap_or(self.rest.len()));
        token
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_hide_nothing_and_an_absent_key_gets_its_parents_line() {
        let text = "\n{\"a\\\"\": \"}\\\\\",\r\n \"\\u0042\":\n [1,\n {\"c\": []},\n{}], \"b\\n\": null\n}";
        let lines = Lines::scan(text, &mut Findings::default());
        let paths: [&[&str]; 7] =
            [&[], &["a\""], &["b"], &["B", "0"], &["b", "1", "C"], &["b", "2", "x"], &["b\n"]];
        assert_eq!(paths.map(|path| lines.of(path)), [2, 2, 3, 4, 5, 6, 6]);
    }
}
