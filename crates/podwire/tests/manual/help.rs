//! The program's commands, as its `--help` tells them.

use std::process::Command;

pub struct Help {
    /// What follows `podwire`.
    words: Vec<String>,
    text: String,
    below: Vec<Help>,
}

impl Help {
    pub fn of(words: &[&str]) -> Help {
        let mut program = Command::new(env!("CARGO_BIN_EXE_podwire"));
        let output = program.args(words).arg("--help").env_clear().output().unwrap();
        assert!(output.status.success(), "{words:?}: {output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        let listed = text.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
        let below = names.map(|name| Help::of(&[words, &[name]].concat())).collect();
        Help { words: words.iter().map(|&word| word.into()).collect(), text, below }
    }

    pub fn as_page(&self) -> String {
        let preface = "# Command line\n\nThis page is made from `podwire --help`. [diagnose.md](../diagnose.md) says which \
                       command answers which question.\n";
        preface.to_owned() + &self.sections()
    }

    fn sections(&self) -> String {
        let text: String = self.text.lines().flat_map(|line| [line.trim_end(), "\n"]).collect();
        let own = format!("\n## {}\n\n```text\n{text}```\n", self.name());
        own + &self.below.iter().map(Help::sections).collect::<String>()
    }

    fn name(&self) -> String {
        format!("podwire {}", self.words.join(" ")).trim_end().into()
    }

    /// `words` follow this command's name.
    pub fn fault_in(&self, words: &[&str]) -> Option<String> {
        let is_name = |word: &str| word.starts_with(|letter: char| letter.is_ascii_lowercase());
        if let Some(at) = words.iter().position(|&word| self.command(word).is_some()) {
            return self.command(words[at])?.fault_in(&[&words[..at], &words[at + 1..]].concat());
        }
        if let Some(word) = words.first().filter(|word| !self.below.is_empty() && is_name(word)) {
            return Some(format!("`{}` has no command {word}", self.name()));
        }
        let flags = words.iter().filter(|word| word.starts_with('-') && word.len() > 1);
        let unknown = flags.filter_map(|flag| flag.split('=').next()).find(|flag| !self.takes(flag))?;
        Some(format!("`{}` has no flag {unknown}", self.name()))
    }

    fn command(&self, name: &str) -> Option<&Help> {
        self.below.iter().find(|it| it.words.last().is_some_and(|last| last == name))
    }

    fn takes(&self, flag: &str) -> bool {
        let declarations = self.text.lines().map(str::trim_start).filter(|line| line.starts_with('-'));
        declarations.flat_map(|line| line.split([' ', ',', '[']).take(3)).any(|declared| declared == flag)
    }
}
