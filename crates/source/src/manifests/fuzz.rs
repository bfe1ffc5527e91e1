//! A fuzz target, which `crates/fuzz` runs.

use super::{Input, Manifest, large, parse};

/// A file says the same whether it is read whole or in pieces, and however its lines end.
pub fn pieces(bytes: &[u8]) -> bool {
    // Within a string, a byte order mark is dropped from YAML and kept in a piece of JSON.
    let text = String::from_utf8_lossy(bytes).replace('\u{feff}', "");
    let summary = |manifests: Vec<Manifest>| {
        Vec::from_iter(manifests.into_iter().map(|it| (it.root().json(), it.group, it.kind)))
    };
    let read = |text: &str| parse(&[Input::new("input", text)]).map(summary);
    let (whole, cut) = (read(&text), large::in_smallest_pieces(&text).map(summary));
    let Ok(whole) = whole else { return false };
    assert!(cut.as_ref().is_none_or(|cut| *cut == whole), "{whole:?}, but in pieces {cut:?}");
    if !text.contains('\r') {
        assert_eq!(read(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), Ok(whole));
    }
    cut.is_some()
}
