//! From bytes to a JSON object, as strictly as a runtime reads them, and with the cause where that fails.

use serde_json::{Map, Value};

/// Four times what Kubernetes allows a pod's annotations, which a runtime may pass on.
pub const MAX_BYTES: usize = 1024 * 1024;
pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Fault {
    pub line: usize,
    pub cause: String,
}

/// As in Go, a byte that is not UTF-8 becomes the replacement character.
pub fn object(bytes: &[u8]) -> Result<Map<String, Value>, Fault> {
    let cause = match bytes {
        _ if bytes.len() > MAX_BYTES => "the file is larger than 1 MiB, which is the most that podwire takes",
        _ if bytes.trim_ascii().is_empty() => "the file is empty",
        _ if bytes.starts_with(BYTE_ORDER_MARK) => {
            "the file starts with a byte order mark, which runtimes refuse; save it as UTF-8 without one"
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..] => {
            "the file is in UTF-16 or UTF-32, which runtimes refuse; save it as UTF-8"
        }
        _ => {
            let text = String::from_utf8_lossy(bytes);
            match serde_json::from_str(&text) {
                Ok(Value::Object(object)) => return Ok(object),
                Ok(_) => "the file must hold one JSON object, in braces",
                Err(error) => return Err(Fault { line: error.line().max(1), cause: syntax(&text, &error) }),
            }
        }
    };
    Err(Fault { line: 1, cause: cause.into() })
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
        Some('`') => "; remove the Markdown fence",
        Some('\'' | '“' | '”' | '„' | '‘' | '’') => "; JSON takes only straight double quotes",
        Some('\u{a0}' | '\u{200b}' | '\u{feff}') => "; remove the invisible character there",
        Some('"' | '{') if cause.starts_with("expected `,`") => "; a comma is missing before it",
        _ => "",
    };
    format!("this is not JSON: {cause} in column {}{fix}", before.chars().count() + 1)
}
