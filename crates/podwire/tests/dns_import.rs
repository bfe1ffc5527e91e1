//! `podwire dns import`, as a command.
#![allow(clippy::unwrap_used)]

use std::io::{Seek, Write};
use std::process::Command;

use serde_json::{Value, json};

const KUBEADM: &str = include_str!("../../dns/tests/corefiles/kubeadm.yaml");

/// Whether it succeeded, and what it wrote to each stream.
fn import(input: impl AsRef<[u8]>) -> (bool, String, String) {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_podwire"))
        .args(["dns", "import", "-"])
        .stdin(file)
        .output()
        .unwrap();
    (
        output.status.success(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn kubeadms_configmap_needs_no_values() {
    let (succeeded, values, remarks) = import(KUBEADM);
    assert!(
        succeeded && remarks.starts_with("standard input, line 15: `prometheus :9153` is left out"),
        "{remarks}"
    );
    assert_eq!(remarks.lines().count(), 1);
    assert_eq!(serde_saphyr::from_str::<Value>(&values).unwrap(), json!({"dns": {}}));

    let windows = format!("\u{feff}{}", KUBEADM.replace('\n', "\r\n"));
    let windows = import(Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes)));
    assert_eq!(windows, (true, values.clone(), remarks));

    let list = json!({"apiVersion": "v1", "items": [serde_saphyr::from_str::<Value>(KUBEADM).unwrap()]});
    let (_, same, remarks) = import(list.to_string());
    assert!(same == values && remarks.starts_with("the Corefile in standard input, line 12:"), "{remarks}");
}

#[test]
fn the_agent_reads_what_is_printed() {
    let corefile = include_str!("../../dns/tests/corefiles/customised");
    let settings: podwire_model::settings::Settings = serde_saphyr::from_str(&import(corefile).1).unwrap();
    assert_eq!(settings.dns, podwire_dns::corefile::import(corefile).unwrap().settings);
}

#[test]
fn other_files_are_refused_with_the_reason() {
    for (input, reason) in [
        (&b"kind: Service\n"[..], "has no ConfigMap with a Corefile"),
        (b"kind: [\n", "standard input:1: "),
        (b"```\nkind: ConfigMap\n```\n", "remove the Markdown fence"),
        (b".\0 \0{\0}\0", "save it as UTF-8"),
        (&vec![b' '; 2 << 20], "the limit of 1 MiB"),
        (b". {\n", "line 1: this { is never closed"),
    ] {
        let (succeeded, values, error) = import(input);
        assert!(!succeeded && values.is_empty() && error.contains(reason), "{error}");
    }
}
