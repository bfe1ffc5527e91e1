//! `podwire cni check`: explains a CNI configuration.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use podwire_cni::explain::{self, Explanation, Feature, Program, Severity};
use podwire_model::Printable;

use crate::cli::page::{self, BAD, DOUBTFUL, FAINT, Format, GOOD, Page, STRONG, Text, counted};

const USUAL_CONF_DIR: &str = "/etc/cni/net.d";
const USUAL_BIN_DIR: &str = "/opt/cni/bin";

#[derive(clap::Args)]
#[command(after_help = "Exits 1 if the configuration has an error, and 2 if the file cannot be read.")]
pub struct Args {
    /// A .conf or .conflist file; - reads standard input
    file: PathBuf,
    /// Look for each plugin's program here [default: /opt/cni/bin, for a file in /etc/cni/net.d]
    #[arg(long, value_name = "DIR")]
    cni_bin_dir: Option<PathBuf>,
    /// Tables for people, or JSON for scripts
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let file = Some(args.file.as_path()).filter(|&file| file != Path::new("-"));
    let name = file.map_or("standard input".into(), Path::to_string_lossy);
    let bytes = match read(file).with_context(|| format!("cannot read {}", Printable(&name))) {
        Ok(bytes) => bytes,
        Err(error) => {
            eprintln!("podwire: {error:#}");
            return Ok(ExitCode::from(2));
        }
    };
    let installed =
        file.and_then(|file| std::path::absolute(file).ok()).is_some_and(|it| it.starts_with(USUAL_CONF_DIR));
    let bin_dir = args.cni_bin_dir.as_deref().or(installed.then_some(Path::new(USUAL_BIN_DIR)));
    // A pipe's name, as in `<(...)`, says nothing of what the file will be called.
    let explanation = explain::explain(file.filter(|file| file.is_file()), &bytes, bin_dir);
    page::print(&match args.output {
        Format::Json => page::json(&explanation)?,
        Format::Table => render(&name, &explanation).text().into(),
    })?;
    Ok(if explanation.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// One byte more than the limit, so that an endless file is refused too.
fn read(file: Option<&Path>) -> io::Result<Vec<u8>> {
    let input: Box<dyn Read> = match file {
        Some(file) => Box::new(File::open(file)?),
        None => Box::new(io::stdin()),
    };
    let mut bytes = Vec::new();
    input.take(explain::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

fn render(file: &str, explanation: &Explanation) -> Page {
    let mut page = Page::for_stdout();
    if !explanation.plugins.is_empty() {
        page.lines(&[heading(explanation)]);
        page.table(
            &["FEATURE", "SERVED BY", "LINE", "IF YOU NEED IT"],
            explanation.features.iter().map(row).collect(),
        );
    }
    let findings = explanation.findings.iter().map(|finding| {
        let severity = match finding.severity {
            Severity::Error => Text::new(BAD, "error: "),
            Severity::Warning => Text::new(DOUBTFUL, "warning: "),
        };
        vec![
            Text::new(STRONG, format_args!("{file}:{}: ", finding.line)),
            severity,
            Text::plain(&finding.message),
        ]
    });
    page.lines(&findings.collect::<Vec<_>>());
    if explanation.findings_left_out > 0 {
        page.say(Text::plain(format_args!(
            "Not shown: {}.",
            counted(explanation.findings_left_out, "more finding")
        )));
    } else if explanation.findings.is_empty() {
        page.say(Text::new(GOOD, "No fault found."));
    }
    page
}

fn heading(explanation: &Explanation) -> Vec<Text> {
    let plugins = explanation.plugins.iter().map(|plugin| {
        let whose = match plugin.program {
            Some(Program::Podwire) if plugin.kind != "podwire" => " (podwire's)",
            Some(Program::Missing) => " (not installed)",
            _ => "",
        };
        format!("{}{whose}", plugin.kind)
    });
    let network = explanation.network.as_deref().unwrap_or("without a name");
    let version = explanation.cni_version.as_deref().unwrap_or("0.1.0");
    vec![
        Text::new(STRONG, format_args!("Network {network:.255}, CNI {version:.16}: ")),
        Text::plain(plugins.collect::<Vec<_>>().join(", ")),
    ]
}

fn row(feature: &Feature) -> Vec<Text> {
    vec![
        Text::plain(feature.name),
        Text::list(&feature.served_by),
        Text::list(feature.line),
        Text::new(FAINT, feature.advice.as_deref().unwrap_or_default()),
    ]
}
