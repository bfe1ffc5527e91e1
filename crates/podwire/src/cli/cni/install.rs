//! `podwire cni install`

use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use podwire_cni::reference::TYPES;
use podwire_cni::reference::install::{Outcome, install, restore};

use crate::cli::page::{self, BAD, FAINT, GOOD, Page, Text};

#[derive(clap::Args)]
pub struct Args {
    /// Where the runtime looks for plugins, such as /opt/cni/bin
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
    /// Only these plugins
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = PossibleValuesParser::new(TYPES))]
    only: Vec<String>,
    /// Put back the plugins that were there before
    #[arg(long)]
    restore: bool,
}

pub fn run(Args { dir, only, restore: undo }: Args) -> anyhow::Result<ExitCode> {
    let (mut rows, mut failure, mut replaced) = (Vec::new(), None, false);
    for name in TYPES.into_iter().filter(|name| only.is_empty() || only.iter().any(|wanted| wanted == name)) {
        let outcome = if undo { restore(&dir, name) } else { install(&dir, name) };
        replaced |= matches!(outcome, Ok(Outcome::Replaced(_)));
        let words = outcome.map_or_else(
            |error| {
                failure.get_or_insert(error);
                Text::new(BAD, "failed, and left as it was")
            },
            describe,
        );
        rows.push(vec![Text::plain(dir.join(name).display()), words]);
    }
    let mut page = Page::for_stdout();
    page.rows(&rows);
    if replaced {
        page.say(Text::plain("To go back, run this again with --restore."));
    }
    page::print(page.text())?;
    match failure {
        Some(error) => anyhow::bail!("{}", podwire_model::Printable(&error.to_string())),
        None => Ok(ExitCode::SUCCESS),
    }
}

fn describe(outcome: Outcome) -> Text {
    match outcome {
        Outcome::Added => Text::new(GOOD, "installed"),
        Outcome::Replaced(kept) => {
            Text::new(GOOD, format_args!("installed; the original is {}", kept.display()))
        }
        Outcome::Updated => Text::new(GOOD, "updated"),
        Outcome::AlreadyInstalled => Text::new(FAINT, "already installed"),
        Outcome::Restored => Text::new(GOOD, "restored"),
        Outcome::NoOriginal => Text::plain("stays podwire, since there was no original"),
        Outcome::NotInstalled => Text::new(FAINT, "is not podwire, and stays"),
    }
}
