//! A fix, printed so that it can be pasted into a shell, however it is indented.

use podwire_diagnose::Fix;

/// Its commands, and then each document of its manifest as the input of `kubectl apply`.
pub fn lines(fix: &Fix) -> Vec<String> {
    let mut lines = fix.commands.clone();
    // Neither the end of a here-document nor the `---` between documents may be indented.
    for document in fix.manifest.iter().flat_map(|manifest| manifest.split("\n---\n")) {
        // The `echo` of sh and zsh would undo YAML's escapes, and let a quoted text end early.
        lines.push(if document.contains('\\') { "printf %s '" } else { "echo '" }.into());
        lines.extend(document.lines().map(|line| line.replace('\'', r"'\''")));
        lines.push("' | kubectl apply -f -".into());
    }
    lines
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn kubectl_gets_a_pasted_manifest_as_it_was_made() {
        for text in ["it's plain", r#"a\", b: "\047\n"#] {
            let manifest = json!({"metadata": {"name": text}});
            let script = lines(&Fix::manifest("", manifest.clone())).join("\n");
            let script = format!("kubectl() {{ cat; }}\n{script}");
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(serde_saphyr::from_slice::<Value>(&output.stdout).unwrap(), manifest);
        }
    }
}
