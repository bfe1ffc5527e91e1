//! Completion: a script for a shell, and candidates for kubectl.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap_complete::Shell;

use super::page;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    source <(podwire completions bash)\n  \
    podwire completions fish > ~/.config/fish/completions/podwire.fish")]
pub struct Args {
    shell: Shell,
}

pub fn run(Args { shell }: Args, mut command: clap::Command) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "podwire", &mut script);
    page::print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}

/// kubectl reads a candidate from each line, then a directive: 4 if file names will not do instead.
pub fn for_kubectl(mut command: clap::Command, mut words: Vec<OsString>) -> Result<ExitCode> {
    words.resize(words.len().max(2), OsString::new());
    let last = words.len() - 1;
    let mut text = String::new();
    // Given no folder, it offers no files, and leaves those to the shell.
    let candidates = clap_complete::engine::complete(&mut command, words, last, None).unwrap_or_default();
    for candidate in candidates.iter().filter(|candidate| !candidate.is_hide_set()) {
        let help = candidate.get_help().map(ToString::to_string).unwrap_or_default();
        text +=
            &format!("{}\t{}\n", candidate.get_value().display(), help.lines().next().unwrap_or_default());
    }
    text += if text.is_empty() { ":0\n" } else { ":4\n" };
    page::print(&text)?;
    Ok(ExitCode::SUCCESS)
}
