//! The `nat` table, through the host's own programs. Only they know whether it is the legacy one, and only they
//! understand the matches that a configuration may name.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use podwire_model::Family;

use crate::{Context, Error, Result};

const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LONGEST_COMMENT: usize = 255;
/// The exit status for a lock that was not to be had, or memory. Any other says that there is no such thing.
const RESOURCE_PROBLEM: i32 = 4;

#[derive(Debug, Clone)]
pub(super) struct Rule {
    chain: String,
    words: Vec<String>,
    first: bool,
}

impl Rule {
    /// `words` are split at spaces.
    #[inline(never)] // For the reason given at nftables' `Rule::new`.
    pub fn new(chain: &str, words: &str) -> Rule {
        Rule { chain: chain.into(), words: words.split_whitespace().map(Into::into).collect(), first: false }
    }

    /// Each stays one word, whatever it holds.
    pub fn with(mut self, words: &[impl AsRef<str>]) -> Rule {
        self.words.extend(words.iter().map(|word| word.as_ref().to_owned()));
        self
    }

    pub fn comment(self, text: &str) -> Rule {
        self.with(&["-m", "comment", "--comment", &text[..text.floor_char_boundary(LONGEST_COMMENT)]])
    }

    pub fn jump(self, target: &str) -> Rule {
        self.with(&["-j", target])
    }

    /// Goes before its chain's other rules.
    pub fn first(self) -> Rule {
        Rule { first: true, ..self }
    }

    fn arguments<'a>(&'a self, operation: &'a str) -> Vec<&'a str> {
        [operation, &self.chain].into_iter().chain(self.words.iter().map(String::as_str)).collect()
    }

    fn addition(&self) -> Vec<&str> {
        self.arguments(if self.first { "-I" } else { "-A" })
    }
}

/// A chain, with the rules in it and those that lead to it.
pub(super) struct Chain {
    pub name: String,
    pub rules: Vec<Rule>,
}

pub(super) struct Nat {
    program: PathBuf,
}

impl Nat {
    pub fn find(family: Family) -> Option<Nat> {
        let name = if family == Family::V4 { "iptables" } else { "ip6tables" };
        let path = env::var_os("PATH").unwrap_or_else(|| USUAL_PATH.into());
        let mut programs = env::split_paths(&path).filter(|dir| dir.is_absolute()).map(|dir| dir.join(name));
        programs.find(|program| program.is_file()).map(|program| Nat { program })
    }

    pub fn open(family: Family) -> Result<Nat> {
        Nat::find(family).ok_or(io::ErrorKind::NotFound).trying_to(format_args!("run iptables for {family}"))
    }

    /// For a chain that is most likely new, which takes one call however many rules it has.
    pub fn add(&self, chain: &Chain) -> Result<()> {
        let additions = chain.rules.iter().map(|rule| quoted(&rule.addition()));
        let lines = [format!("-N {}", chain.name)].into_iter().chain(additions);
        // Rule by rule either does the job or says which one is wrong.
        self.restore(lines).or_else(|_| self.complete(chain))
    }

    /// For a chain that is most likely there.
    pub fn complete(&self, chain: &Chain) -> Result<()> {
        let mut created = false;
        for rule in &chain.rules {
            if !self.has(rule)? {
                if !std::mem::replace(&mut created, true) {
                    // If it fails for another reason than that the chain exists, so does the next step.
                    self.run(&["-N", &chain.name])?;
                }
                self.insist(&rule.addition())?;
            }
        }
        Ok(())
    }

    pub fn holds(&self, chain: &Chain) -> Result<bool> {
        chain.rules.iter().try_fold(true, |all, rule| Ok(all && self.has(rule)?))
    }

    /// Removes a chain, if it is there, and the rules of `parent` that lead to it.
    pub fn remove(&self, name: &str, parent: &str) -> Result<()> {
        if self.ask(&["-S", name])?.is_none() {
            return Ok(());
        }
        let (listed, jump) = (self.ask(&["-S", parent])?.unwrap_or_default(), format!(" -j {name}"));
        let entries = listed.lines().filter(|line| line.ends_with(&jump));
        let removals = entries.filter_map(|line| Some(format!("-D {}", line.strip_prefix("-A ")?)));
        self.restore(removals.chain([format!("-F {name}"), format!("-X {name}")]))
    }

    /// Removes one rule that leads to a chain, and the chain unless another of `entry`'s chain does too.
    pub fn withdraw(&self, name: &str, entry: &Rule) -> Result<()> {
        if self.has(entry)? {
            self.insist(&entry.arguments("-D"))?;
        }
        let (listed, jump) = (self.ask(&["-S", &entry.chain])?.unwrap_or_default(), format!(" -j {name}"));
        if listed.lines().any(|line| line.ends_with(&jump)) {
            Ok(())
        } else {
            self.remove(name, &entry.chain)
        }
    }

    fn has(&self, rule: &Rule) -> Result<bool> {
        Ok(self.ask(&rule.arguments("-C"))?.is_some())
    }

    /// `None` if the chain, the rule or the whole table is absent.
    fn ask(&self, arguments: &[&str]) -> Result<Option<String>> {
        let output = self.run(arguments)?;
        match output.status.code() {
            Some(0) => Ok(Some(String::from_utf8_lossy(&output.stdout).into_owned())),
            Some(RESOURCE_PROBLEM) | None => Err(self.failure(arguments, &output)),
            Some(_) => Ok(None),
        }
    }

    fn insist(&self, arguments: &[&str]) -> Result<()> {
        let output = self.run(arguments)?;
        if output.status.success() { Ok(()) } else { Err(self.failure(arguments, &output)) }
    }

    fn run(&self, arguments: &[&str]) -> Result<Output> {
        let output = Command::new(&self.program).args(["--wait", "-t", "nat"]).args(arguments).output();
        output.trying_to(format_args!("run {}", self.program.display()))
    }

    fn failure(&self, arguments: &[&str], output: &Output) -> Error {
        Error::new(
            format_args!("run {} -t nat {}", self.program.display(), arguments.join(" ")),
            complaint(output),
        )
    }

    /// All lines take effect, or none.
    fn restore(&self, lines: impl Iterator<Item = String>) -> Result<()> {
        let lines: Vec<_> = lines.collect();
        let script = format!("*nat\n{}\nCOMMIT\n", lines.join("\n"));
        let mut program = self.program.clone().into_os_string();
        program.push("-restore");
        let run = || {
            if lines.iter().any(|line| line.contains(['\n', '\0'])) {
                return Err(io::Error::other("a rule holds a line break, which cannot be quoted"));
            }
            let mut command = Command::new(&program);
            command
                .args(["--wait", "--noflush"])
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::piped());
            let mut child = command.spawn()?;
            // It stops reading at the first line that it refuses, and says why.
            child.stdin.take().map(|mut stdin| stdin.write_all(script.as_bytes()));
            let output = child.wait_with_output()?;
            if output.status.success() { Ok(()) } else { Err(complaint(&output)) }
        };
        run().trying_to(format_args!("run {}", program.display()))
    }
}

fn complaint(output: &Output) -> io::Error {
    let said = String::from_utf8_lossy(&output.stderr);
    let lines = said.lines().filter(|line| !line.is_empty() && !line.starts_with("Try `"));
    io::Error::other(format!("{} ({})", lines.collect::<Vec<_>>().join(" "), output.status))
}

/// As `iptables-restore` splits a line.
fn quoted(words: &[&str]) -> String {
    let quote = |word: &&str| match *word {
        word if !word.is_empty() && !word.contains([' ', '"', '\\', '\'']) => word.to_owned(),
        word => format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"")),
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}
