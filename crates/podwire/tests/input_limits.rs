//! Every command that reads a file refuses a hostile one with its limit, under a cap on memory and time.
#![allow(clippy::unwrap_used)]

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

const MEMORY_KIB: usize = 512 * 1024;
/// Tells a hang from an answer.
const CPU_SECONDS: usize = 30;
const COMMANDS: [&str; 6] =
    ["reach -f", "doctor -f", "why web db:80 -f", "plan -f", "ingress check -f", "dns import"];

#[track_caller]
fn assert_refused(command: &str, file: &Path, words: &str) {
    let script = format!("ulimit -d {MEMORY_KIB} && ulimit -t {CPU_SECONDS} && exec \"$0\" {command} \"$1\"");
    let ended =
        Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_podwire")]).arg(file).output().unwrap();
    let said = String::from_utf8_lossy(&ended.stderr);
    assert!(matches!(ended.status.code(), Some(1 | 2)), "{command}: {}: {said}", ended.status);
    assert!(said.contains(&*file.to_string_lossy()) && said.contains(words), "{command}: {said}");
}

#[test]
fn an_oversized_file_is_not_even_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    File::set_len(file.as_file(), 2 << 30).unwrap();
    COMMANDS.iter().for_each(|command| assert_refused(command, file.path(), "the limit of"));
}

#[test]
fn deep_truncated_and_self_multiplying_files_are_refused() {
    let laughs = |pattern: &str| {
        let level =
            |n: usize| format!("a{n}: &a{n} {}\n", pattern.replace('_', &format!("*a{},", n - 1).repeat(9)));
        format!("a0: &a0 {{a: b}}\n{}", String::from_iter((1..30).map(level)))
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    let try_on = |commands: &[&str], text: String, words: &str| {
        fs::write(&file, format!("kind: ConfigMap\n{text}")).unwrap();
        commands.iter().for_each(|command| assert_refused(command, file.path(), words));
    };
    try_on(&COMMANDS, format!("a: {}", "[".repeat(500_000)), "100 levels of nesting");
    try_on(&COMMANDS, "data: {Corefile: \". {".into(), "quote");
    try_on(
        &COMMANDS,
        format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(90_000)),
        "64 MiB of text",
    );
    // These take longer, and the others have shown that all commands share one reader.
    try_on(&COMMANDS[..1], format!("a:\n{}x", "- ".repeat(250_000)), "100 levels of nesting");
    try_on(&COMMANDS[..1], laughs("[_]"), "100000 of them from aliases");
    try_on(&COMMANDS[..1], laughs("{<<: [_]}"), "100000 of them from aliases");
}
