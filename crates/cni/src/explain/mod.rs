//! Explains a configuration file: which plugin serves what, what is missing, and what is wrong. Runs no plugin.

mod chain;
mod features;
mod lines;

use std::fmt::Display;
use std::path::Path;

use serde::Serialize;
use serde_json::Value;

pub use self::features::Feature;
use self::lines::Lines;
pub use crate::json::MAX_BYTES;
use crate::native::chain::field;
use crate::{json, reference};

const MOST_PLUGINS: usize = 64;
const MOST_FINDINGS: usize = 100;
/// A message may quote a value, which may be as long as the file.
const LONGEST_MESSAGE: usize = 400;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// No finding is an error.
    pub ok: bool,
    pub network: Option<String>,
    pub cni_version: Option<String>,
    pub plugins: Vec<Plugin>,
    pub features: Vec<Feature>,
    /// In the order of their lines.
    pub findings: Vec<Finding>,
    pub findings_left_out: usize,
}

#[derive(Debug, Serialize)]
pub struct Plugin {
    #[serde(rename = "type")]
    pub kind: String,
    pub line: usize,
    /// Unknown unless a directory of programs was given.
    pub program: Option<Program>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Program {
    Podwire,
    Other,
    Missing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// Pods will not start.
    Error,
    Warning,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub line: usize,
    pub message: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, severity: Severity, line: usize, message: impl Display) {
        let mut message = message.to_string();
        if message.len() > LONGEST_MESSAGE {
            // The fix comes last.
            let (head, tail) = (LONGEST_MESSAGE / 2, message.len() - LONGEST_MESSAGE / 2);
            message
                .replace_range(message.floor_char_boundary(head)..message.ceil_char_boundary(tail), " ... ");
        }
        self.0.push(Finding { severity, line, message });
    }

    fn error(&mut self, line: usize, message: impl Display) {
        self.add(Severity::Error, line, message);
    }

    fn warning(&mut self, line: usize, message: impl Display) {
        self.add(Severity::Warning, line, message);
    }
}

/// One plugin's object.
struct Entry<'a> {
    kind: &'a str,
    object: &'a Value,
    lines: &'a Lines,
}

impl Entry<'_> {
    fn line(&self) -> usize {
        self.lines.of(&["type"])
    }

    fn is_set(&self, key: &str) -> bool {
        field(self.object, key).is_some_and(|value| value == true)
    }

    /// The IPAM plugin's type.
    fn ipam(&self) -> Option<&str> {
        word(field(self.object, "ipam")?, "type")
    }
}

/// `file` is the name by which a runtime would find it, if it has one. With `bin_dir`, looks for the programs too.
pub fn explain(file: Option<&Path>, bytes: &[u8], bin_dir: Option<&Path>) -> Explanation {
    let (mut explanation, mut findings) = (Explanation::default(), Findings::default());
    if let Some((document, lines)) = parse(bytes, &mut findings) {
        let entries = entries(file, &document, &lines, &mut findings);
        explanation.network = word(&document, "name").map(str::to_owned);
        explanation.cni_version = word(&document, "cniVersion").map(str::to_owned);
        explanation.plugins = plugins(&entries, bin_dir, &mut findings);
        if !entries.is_empty() {
            explanation.features = features::of(&entries);
            chain::judge(&document, &lines, &entries, &explanation.plugins, &mut findings);
        }
    }
    let Findings(mut findings) = findings;
    findings.sort_by_key(|finding| finding.severity);
    explanation.ok = findings.first().is_none_or(|finding| finding.severity != Severity::Error);
    explanation.findings_left_out = findings.len().saturating_sub(MOST_FINDINGS);
    findings.truncate(MOST_FINDINGS);
    findings.sort_by_key(|finding| finding.line);
    Explanation { findings, ..explanation }
}

fn parse(bytes: &[u8], findings: &mut Findings) -> Option<(Value, Lines)> {
    let read = json::object(bytes).inspect_err(|fault| findings.error(fault.line, &fault.cause));
    // The other faults of a file with a mark can still be told.
    if let Some(rest) = bytes.strip_prefix(json::BYTE_ORDER_MARK) {
        return (!rest.starts_with(json::BYTE_ORDER_MARK)).then(|| parse(rest, findings))?;
    }
    let document = read.ok()?;
    if let Err(error) = str::from_utf8(bytes) {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        findings.warning(
            line,
            "this line is not UTF-8, so a plugin gets other text than you wrote; save the file as UTF-8",
        );
    }
    Some((document.into(), Lines::scan(&String::from_utf8_lossy(bytes), findings)))
}

fn entries<'a>(
    file: Option<&Path>,
    document: &'a Value,
    lines: &'a Lines,
    findings: &mut Findings,
) -> Vec<Entry<'a>> {
    let ending = file.map(|file| file.extension().and_then(|ending| ending.to_str()).unwrap_or_default());
    let single = word(document, "type").is_some() && ending != Some("conflist");
    let list = field(document, "plugins").filter(|_| !single);
    let (fitting, holds) = match list {
        Some(_) => (&["conflist"][..], "a list of plugins"),
        None => (&["conf", "json"][..], "a single plugin"),
    };
    match ending.filter(|ending| !fitting.contains(ending)) {
        Some("conflist") if word(document, "type").is_none() => {
            findings.error(lines.line, "there is no list \"plugins\"; add one");
            return Vec::new();
        }
        Some("conf" | "json" | "conflist") => {
            findings.error(
                lines.line,
                format_args!("the file holds {holds}, so its name must end in .{}", fitting[0]),
            );
        }
        Some(_) => findings
            .warning(lines.line, format_args!("runtimes pass this file by; end its name in .{}", fitting[0])),
        None => {}
    }
    let objects: Vec<_> = match list.map(Value::as_array) {
        None => vec![(document, lines)],
        Some(Some(list)) if (1..=MOST_PLUGINS).contains(&list.len()) => {
            list.iter().zip(lines.at(&["plugins"]).items()).collect()
        }
        Some(_) => {
            findings.error(
                lines.of(&["plugins"]),
                format_args!("\"plugins\" must be a list of 1 to {MOST_PLUGINS} objects"),
            );
            Vec::new()
        }
    };
    let entry = |(object, lines): (&'a Value, &'a Lines)| {
        let kind = word(object, "type").filter(|kind| is_file_name(kind));
        if kind.is_none() {
            findings.error(
                lines.of(&["type"]),
                "a plugin needs a \"type\": the name of its program, without a directory",
            );
        }
        Some(Entry { kind: kind?, object, lines })
    };
    objects.into_iter().filter_map(entry).collect()
}

/// All programs that a runtime would run, each IPAM plugin after the plugin that calls it.
fn plugins(entries: &[Entry], bin_dir: Option<&Path>, findings: &mut Findings) -> Vec<Plugin> {
    let named = entries.iter().flat_map(|entry| {
        let ipam = entry.ipam().map(|kind| (kind, entry.lines.of(&["ipam", "type"])));
        [(entry.kind, entry.line())].into_iter().chain(ipam)
    });
    let plugin = |(kind, line): (&str, usize)| {
        let program = bin_dir.map(|dir| Program::at(dir, kind));
        if let (Some(Program::Missing), Some(dir)) = (program, bin_dir) {
            let fix = match kind {
                crate::native::TYPE => "the agent installs it",
                _ if reference::TYPES.contains(&kind) => "`podwire cni install` puts one there",
                _ => "install it, or take it out of the chain",
            };
            findings.error(line, format_args!("{} has no program {kind}; {fix}", dir.display()));
        }
        Plugin { kind: kind.to_owned(), line, program }
    };
    named.map(plugin).collect()
}

impl Program {
    fn at(dir: &Path, kind: &str) -> Program {
        use std::os::unix::fs::MetadataExt;
        let path = dir.join(kind);
        match path.metadata() {
            Ok(file) if is_file_name(kind) && file.is_file() && file.mode() & 0o111 != 0 => {
                if reference::is_podwire(&path) {
                    Program::Podwire
                } else {
                    Program::Other
                }
            }
            _ => Program::Missing,
        }
    }
}

fn word<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    field(object, key)?.as_str().filter(|text| !text.is_empty())
}

fn is_file_name(text: &str) -> bool {
    text.len() <= 255 && !text.contains(['/', '\0'])
}
