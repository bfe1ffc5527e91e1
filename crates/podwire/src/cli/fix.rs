//! A fix, printed so that it can be pasted into a shell.

use podwire_diagnose::Fix;

/// Its commands, and then its manifest as the input of `kubectl apply`.
pub fn lines(fix: &Fix) -> Vec<String> {
    let mut lines = fix.commands.clone();
    if let Some(manifest) = &fix.manifest {
        // Not a here-document, whose end could not be indented.
        lines.extend(
            format!("echo '\n{}' | kubectl apply -f -", manifest.replace('\'', r"'\''"))
                .lines()
                .map(String::from),
        );
    }
    lines
}
