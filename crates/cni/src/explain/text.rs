//! From bytes to a JSON object, as strictly as a runtime reads them.

use serde_json::Value;

use super::{Findings, Lines};

/// What a plugin takes.
pub const MAX_BYTES: usize = 1024 * 1024;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) fn parse(bytes: &[u8], findings: &mut Findings) -> Option<(Value, Lines)> {
    if let Some(fault) = unreadable(bytes) {
        findings.error(1, fault);
        return None;
    }
    let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).map_or(bytes, |rest| {
        findings.error(
            1,
            "the file starts with a byte order mark, which runtimes refuse; save it as UTF-8 without one",
        );
        rest
    });
    if let Err(error) = str::from_utf8(bytes) {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        findings.warning(
            line,
            "this line is not UTF-8, so a plugin gets other text than you wrote; save the file as UTF-8",
        );
    }
    let text = String::from_utf8_lossy(bytes);
    match serde_json::from_str(&text) {
        Ok(document @ Value::Object(_)) => return Some((document, Lines::scan(&text, findings))),
        Ok(_) => findings.error(1, "the file must hold one JSON object, in braces"),
        Err(error) => findings.error(error.line().max(1), syntax(&text, &error)),
    }
    None
}

fn unreadable(bytes: &[u8]) -> Option<&'static str> {
    Some(match bytes {
        _ if bytes.len() > MAX_BYTES => "the file is larger than 1 MiB, which is the most that podwire takes",
        _ if bytes.trim_ascii().is_empty() => "the file is empty",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..] => {
            "the file is in UTF-16 or UTF-32, which runtimes refuse; save it as UTF-8"
        }
        _ => return None,
    })
}

fn syntax(text: &str, error: &serde_json::Error) -> String {
    let said = error.to_string();
    let cause = said.split(" at line ").next().unwrap_or_default();
    if cause.contains("recursion") {
        return "more than 127 lists and objects lie within each other, which is the most that podwire takes"
            .into();
    }
    let line = text.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    let (before, after) = line.split_at(line.floor_char_boundary(error.column().saturating_sub(1)));
    let fix = match after.chars().next() {
        _ if error.is_eof() => "; the file ends too early",
        Some('/' | '#') => "; JSON has no comments",
        Some('\'' | '“' | '”' | '„' | '‘' | '’') => "; JSON takes only straight double quotes",
        Some('\u{a0}' | '\u{200b}' | '\u{feff}') => "; remove the invisible character there",
        Some('"' | '{') if cause.starts_with("expected `,`") => "; a comma is missing before it",
        _ => "",
    };
    format!("this is not JSON: {cause} in column {}{fix}", before.chars().count() + 1)
}
