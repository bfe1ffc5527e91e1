//! A fix, printed so that it can be pasted into a shell, however it is indented.

use podwire_diagnose::Fix;

/// Its commands, and then each document of its manifest as the input of `kubectl apply`.
pub fn lines(fix: &Fix) -> Vec<String> {
    let mut lines = fix.commands.clone();
    // Neither the end of a here-document nor the `---` between documents may be indented.
    for document in fix.manifest.iter().flat_map(|manifest| manifest.split("\n---\n")) {
        lines.push("echo '".into());
        lines.extend(document.lines().map(|line| line.replace('\'', r"'\''")));
        lines.push("' | kubectl apply -f -".into());
    }
    lines
}
