//! `podwire doctor`: checks a whole cluster, or one bare node.

pub mod bundle;
mod progress;
mod render;
mod visit;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use podwire_diagnose::Cluster;
use podwire_diagnose::doctor::{self, Observed, Verdict};
use podwire_model::Printable;
use podwire_model::facts::{Facts, Source};
use podwire_source::survey::Routes;

use self::progress::Progress;
use super::agents::block_on;
use super::page::{self, Format, Page};
use super::survey;

#[derive(clap::Args)]
pub struct Args {
    /// Look at this machine itself, whichever plugin it has; with --kubeconfig or -f, at its cluster too
    #[arg(long)]
    node: bool,
    /// With --node: where the node's files are, such as /host under `kubectl debug node`
    #[arg(long, value_name = "DIR", default_value = "/", requires = "node")]
    root: PathBuf,
    /// Save what was seen, without keys or passwords, for a bug report; -f reads it back
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// A report for people, or JSON for scripts
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    survey: survey::Args,
}

/// 1 is kept for a cluster with faults.
const NO_ANSWER: u8 = 2;

pub fn run(args: Args) -> ExitCode {
    match block_on(examine(&args)) {
        Ok(Verdict::Ok) => ExitCode::SUCCESS,
        Ok(Verdict::Faulty) => ExitCode::FAILURE,
        Ok(Verdict::Unknown) => ExitCode::from(NO_ANSWER),
        Err(error) => {
            page::complain(&error);
            ExitCode::from(NO_ANSWER)
        }
    }
}

async fn examine(args: &Args) -> Result<Verdict> {
    let root = Printable(&args.root.to_string_lossy()).to_string();
    ensure!(
        args.root.is_dir(),
        "--root {root} is not a folder; name the one that holds the node's etc and opt"
    );
    let progress = Progress::start();
    let (facts, mut observed) = gather(args, &progress).await?;
    if args.node {
        progress.step("Looking at this node", 0);
        visit::this_node(&args.root, facts.as_ref(), &mut observed).await?;
    }
    progress.step("Looking for root causes", 0);
    let cluster = facts.map(Cluster::new);
    let report = doctor::diagnose(cluster.as_ref(), &observed);
    drop(progress);

    let facts = cluster.as_deref();
    facts.inspect(|facts| survey::warn(facts));
    match args.output {
        Format::Json => page::print(&page::json(&report)?)?,
        Format::Table => page::print(render::report(Page::for_stdout(), &report, &place(facts)).text())?,
    }
    if let Some(path) = &args.bundle {
        bundle::write(path, facts, &observed)?;
        page::aside(format_args!("Saved what was seen in {}.", path.display()));
    }
    Ok(report.verdict)
}

async fn gather(args: &Args, progress: &Progress) -> Result<(Option<Facts>, Observed)> {
    let survey::Args { files, lab, kubeconfig, context, .. } = &args.survey;
    if args.node && files.is_empty() && lab.is_none() && kubeconfig.is_none() && context.is_none() {
        return Ok((None, Observed::default()));
    }
    progress.step("Reading the cluster", 0);
    if let Some(saved) = bundle::read(args.survey.inputs()?)? {
        return Ok(saved);
    }
    let survey = args.survey.survey_routes(&[], Routes::Served).await?;
    let observed = match &survey.agents {
        Some(agents) => visit::all(agents, progress).await,
        None => Observed { at: survey.facts.taken, ..Observed::default() },
    };
    Ok((Some(survey.facts), observed))
}

fn place(facts: Option<&Facts>) -> String {
    match facts.map(|facts| &facts.source) {
        None => "on the node".into(),
        Some(Source::Cluster(url)) => format!("in the cluster at {url}"),
        Some(Source::Lab(name)) => format!("in the lab {name}"),
        Some(Source::Dump) => "in the dump".into(),
        Some(Source::Manifests) => "in the manifests".into(),
    }
}
