//! What is wrong with a chain, and with each plugin's object.

use serde_json::Value;

use super::features::{CHAINED, WIRING};
use super::{Entry, Findings, Lines, Plugin, Program, Severity, word};
use crate::native::capabilities::{BANDWIDTH, CHAINED_BANDWIDTH, PORT_MAPPINGS};
use crate::native::chain::{declares, field, shaped_by};
use crate::native::{TYPE as PODWIRE, options};
use crate::protocol::{Code, Config, Version};
use crate::reference;

/// Each capability that a pod's spec can ask for, with the reference plugin that serves it.
const CAPABILITIES: [(&str, &str); 2] = [(PORT_MAPPINGS, "portmap"), (BANDWIDTH, "bandwidth")];

pub(super) fn judge(
    document: &Value,
    lines: &Lines,
    entries: &[Entry],
    programs: &[Plugin],
    findings: &mut Findings,
) {
    if let Err(error) = Config::from(document.clone()).network() {
        findings.error(lines.of(&["name"]), error);
    }
    versions(document, lines, entries, findings);
    order(entries, findings);
    for entry in entries {
        capabilities(entry, findings);
        keys(entry, programs, findings);
    }
    rivals(entries, findings);
}

fn versions(document: &Value, lines: &Lines, entries: &[Entry], findings: &mut Findings) {
    // Earlier versions have no result to pass along a chain.
    let chains = entries.len() > 1 || entries.iter().any(|entry| entry.kind == PODWIRE);
    let oldest = if chains { Version::V0_3_0 } else { Version::V0_1_0 };
    let line = lines.of(&["cniVersion"]);
    match (word(document, "cniVersion"), field(document, "cniVersion")) {
        (Some(text), _) => {
            Version::parse(text, oldest).map(drop).unwrap_or_else(|error| findings.error(line, error))
        }
        (None, Some(value)) if !value.is_string() => {
            findings.error(line, r#"cniVersion must be a string, such as "1.0.0""#)
        }
        (None, _) => {
            let severity = if chains { Severity::Error } else { Severity::Warning };
            findings.add(
                severity,
                line,
                r#"with no "cniVersion", plugins answer in version 0.1.0; set it to "1.0.0""#,
            );
        }
    }
    if field(document, "cniVersions")
        .is_some_and(|all| !all.as_array().is_some_and(|all| all.iter().all(Value::is_string)))
    {
        findings
            .error(lines.of(&["cniVersions"]), r#"cniVersions must be a list of strings, such as ["1.0.0"]"#);
    }
}

fn order(entries: &[Entry], findings: &mut Findings) {
    for entry in entries.iter().take_while(|entry| CHAINED.contains(&entry.kind)) {
        findings.error(
            entry.line(),
            format_args!("{} must come after the plugin that makes the pod's interface", entry.kind),
        );
    }
    let mut wiring = entries.iter().filter(|entry| WIRING.contains(&entry.kind));
    let Some(first) = wiring.next() else { return };
    for entry in wiring {
        let (kind, other, line) = (entry.kind, first.kind, first.line());
        findings.error(
            entry.line(),
            format_args!("{kind} makes the pod's interface, as {other} on line {line} has done; remove one"),
        );
    }
}

fn capabilities(entry: &Entry, findings: &mut Findings) {
    let (kind, lines) = (entry.kind, entry.lines.at(&["capabilities"]));
    let declared = field(entry.object, "capabilities");
    if declared.is_some_and(|all| {
        !all.as_object().is_some_and(|all| all.values().all(|on| on.is_boolean() || on.is_null()))
    }) {
        return findings.error(
            lines.line,
            r#"capabilities must be an object of true and false, as in {"portMappings": true}"#,
        );
    }
    for (capability, plugin) in CAPABILITIES {
        let simplified = |name: &str| name.trim_end_matches('s').to_ascii_lowercase();
        let misspelt =
            |&(name, _): &(&str, usize)| name != capability && simplified(name) == simplified(capability);
        if let Some((name, line)) = declared.and_then(|_| lines.keys().find(misspelt)) {
            findings
                .warning(line, format_args!("runtimes know no capability {name:?}; write {capability:?}"));
        } else if kind == plugin && !declares(entry.object, capability) && shaped_by(entry.object).is_none() {
            findings.warning(
                entry.line(),
                format_args!(
                    r#"{kind} gets nothing to do; give it "capabilities": {{"{capability}": true}}"#
                ),
            );
        }
    }
}

/// Asks the plugin's own code.
fn keys(entry: &Entry, programs: &[Plugin], findings: &mut Findings) {
    if entry.kind == PODWIRE {
        for error in options::faults(&Config::from(entry.object.clone())) {
            findings.error(entry.lines.of(&error.key), error);
        }
        let is_known = |key: &str| options::KEYS.iter().any(|known| known.eq_ignore_ascii_case(key));
        for (key, line) in entry.lines.keys().filter(|(key, _)| !is_known(key)) {
            findings.warning(line, format_args!("podwire has no key {key:?}, and passes it by"));
        }
        return;
    }
    for error in reference::faults(entry.object) {
        let of_ipam = error.key.first().is_some_and(|key| key.eq_ignore_ascii_case("ipam"));
        let kind = entry.ipam().filter(|_| of_ipam).unwrap_or(entry.kind);
        let original = programs.iter().any(|it| it.kind == kind && it.program == Some(Program::Other));
        let line = entry.lines.of(&error.key);
        match error.code {
            Code::UnsupportedField if original => {
                findings.warning(line, format_args!("podwire's {kind} would refuse this: {error}"))
            }
            _ => findings.error(line, error),
        }
    }
}

/// Two plugins for one job.
fn rivals(entries: &[Entry], findings: &mut Findings) {
    let mut mappers = entries.iter().filter(|entry| declares(entry.object, PORT_MAPPINGS));
    if let (Some(first), Some(second)) = (mappers.next(), mappers.next()) {
        let (kind, line) = (first.kind, first.line());
        findings.warning(
            second.line(),
            format_args!("{kind} on line {line} serves host ports too; remove {}", second.kind),
        );
    }
    let shapers: Vec<_> = entries.iter().filter(|entry| shaped_by(entry.object).is_some()).collect();
    let podwire = entries.iter().find(|entry| entry.kind == PODWIRE);
    match (&shapers[..], podwire) {
        ([first, second, ..], _) => {
            let (kind, line) = (first.kind, first.line());
            let message = format!(
                "{kind} on line {line} limits bandwidth too, and their queues clash; remove {}",
                second.kind
            );
            findings.error(second.line(), message);
        }
        ([shaper], Some(podwire))
            if shaper.kind != PODWIRE && field(podwire.object, CHAINED_BANDWIDTH).is_none() =>
        {
            let message = format!(
                r#"the fast path would get round {}; give podwire "{CHAINED_BANDWIDTH}": "allPods", as the agent does in its own file"#,
                shaper.kind
            );
            findings.warning(shaper.line(), message);
        }
        _ => {}
    }
}
