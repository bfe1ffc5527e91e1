//! How the program was called: as itself, or by kubectl as a plugin.

use std::ffi::OsString;
use std::path::Path;

/// kubectl looks for programs of these names on the `PATH`.
const PLUGIN: &str = "kubectl-podwire";
const COMPLETER: &str = "kubectl_complete-podwire";
/// kubectl takes these anywhere, so people also put them in front of the command.
const ANYWHERE: [&str; 4] = ["--kubeconfig", "--context", "--namespace", "-n"];

pub enum Invocation {
    Command(clap::Command, Vec<OsString>),
    /// kubectl asks what the last of these words could become.
    Completion(clap::Command, Vec<OsString>),
}

impl Invocation {
    /// `words` start with the program's path.
    pub fn new(command: clap::Command, words: Vec<OsString>) -> Invocation {
        let is_named = |name| words.first().is_some_and(|program| Path::new(program).ends_with(name));
        let (is_plugin, is_completer) = (is_named(PLUGIN), is_named(COMPLETER));
        let words = reorder(&command, words, is_completer);
        match (is_completer, is_plugin) {
            (true, _) => Invocation::Completion(command, words),
            (_, true) => Invocation::Command(as_plugin(command).bin_name("kubectl podwire"), words),
            _ => Invocation::Command(command, words),
        }
    }
}

/// With the examples in its help as a kubectl user would type them.
fn as_plugin(mut command: clap::Command) -> clap::Command {
    if let Some(examples) = command.get_after_help().map(ToString::to_string) {
        command = command.after_help(
            examples.replace("  podwire ", "  kubectl podwire ").replace("| podwire ", "| kubectl podwire "),
        );
    }
    command.mut_subcommands(as_plugin)
}

/// Moves kubectl's flags from in front of the command to right behind it, where they are declared.
fn reorder(mut command: &clap::Command, mut words: Vec<OsString>, last_is_unfinished: bool) -> Vec<OsString> {
    let finished = words.len().saturating_sub(last_is_unfinished.into());
    let mut flags_end = 1;
    while let Some(word) = words.get(flags_end).and_then(|word| word.to_str()) {
        let has_its_value =
            |flag: &&str| word.strip_prefix(flag).is_some_and(|rest| rest.starts_with('=') || *flag == "-n");
        flags_end += match ANYWHERE.contains(&word) {
            true => 2,
            false if ANYWHERE.iter().any(has_its_value) => 1,
            false => break,
        };
    }
    let mut command_end = None;
    for (index, word) in words.iter().enumerate().take(finished).skip(flags_end) {
        if let Some(inner) = command.find_subcommand(word) {
            (command, command_end) = (inner, Some(index + 1));
        }
    }
    match command_end {
        Some(end) => words[1..end].rotate_left(flags_end - 1),
        // With no command, they would only hide the help or the candidates that list the commands.
        None if flags_end <= finished => drop(words.drain(1..flags_end)),
        None => {}
    }
    words
}
