//! `podwire reach`: who can talk to whom, and what a change does to that.

mod json;
mod picture;
mod table;
mod words;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use podwire_diagnose::near;
use podwire_diagnose::reach::{self, Grouping, Options, Reach, Workload};
use podwire_model::facts::{Facts, Gap, Source};
use podwire_model::{Kind, Name, Printable};
use podwire_source::{manifests, simulate};

use super::agents::block_on;
use super::page::{self, Page, some_of};
use super::survey;

#[derive(clap::Args)]
pub struct Args {
    /// Show only connections from or to these: [NAMESPACE/][KIND/]NAME. With -n alone, a whole namespace's
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<String>,
    /// Show what these manifests open and close, and exit with 1 if anything
    ///
    /// They take the place of those of -f. Against a cluster or a lab, they are applied on top.
    #[arg(long, value_name = "OTHER")]
    diff: Vec<PathBuf>,
    /// A table for people, JSON for scripts, or a picture
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    /// Show what policies would allow if audit mode were off
    #[arg(long)]
    as_enforced: bool,
    /// Print the whole table or picture, however large
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    survey: survey::Args,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
    Mermaid,
    Dot,
}

/// Of a table's lines or a picture's arrows. Mermaid draws no more than this.
const USUAL_LIMIT: usize = 500;

/// As with diff(1), 1 is for a difference alone.
pub fn run(args: Args) -> Result<ExitCode> {
    Ok(answer(&args).unwrap_or_else(|error| {
        page::complain(&error);
        ExitCode::from(2)
    }))
}

fn answer(args: &Args) -> Result<ExitCode> {
    let from_stdin = args.survey.files.iter().chain(&args.diff).filter(|path| *path == "-").count();
    ensure!(from_stdin < 2, "standard input can be read only once; put one side in a file");
    let literal = args.output == Format::Json && args.diff.is_empty();
    let grouping = if literal { Grouping::Controller } else { Grouping::Topmost };
    let options = Options { grouping, as_enforced: args.as_enforced };

    let other = (!args.diff.is_empty())
        .then(|| visible(args.survey.read(&manifests::load_up_to(&args.diff, manifests::MAX_DUMP_BYTES)?)?))
        .transpose()?;
    let named = args.workloads.iter().filter_map(|text| Some(text.split_once('/')?.0.into()));
    let before = visible(block_on(args.survey.survey(&Vec::from_iter(named)))?.facts)?;
    let mut heading = heading(args, &before);
    let after = other.map(|other| changed(args, &before, other, &mut heading)).transpose()?;
    let sides: Vec<&Facts> = [&before].into_iter().chain(&after).collect();
    let focus = focus(args, &sides, grouping)?;
    warn(&sides, options);

    let focus = &|workload: &Workload| focus.as_ref().is_none_or(|chosen| chosen.contains(workload));
    let reach = match after {
        Some(after) => Reach::compare(before, after, options, focus),
        None => Reach::of(before, options, focus),
    };
    let limit = if args.all { usize::MAX } else { USUAL_LIMIT };
    let compared = !args.diff.is_empty();
    let differs = compared && !reach.rows.is_empty();
    match args.output {
        Format::Json => json::print(&reach)?,
        Format::Table => {
            let links = words::Links::of(&reach, limit);
            page::print(table::render(Page::for_stdout(), &heading, &links, compared).text())?;
        }
        Format::Mermaid | Format::Dot => {
            let links = words::Links::of(&reach, limit);
            ensure!(links.total <= limit, "that makes {} arrows; {}", links.total, table::NARROW);
            page::print(&if args.output == Format::Dot {
                picture::dot(&links)
            } else {
                picture::mermaid(&links)
            })?;
        }
    }
    Ok(if differs { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// A pod whose policies cannot be read would look wide open.
fn visible(mut facts: Facts) -> Result<Facts> {
    let gaps = [Kind::Pod, Kind::NetworkPolicy].map(|kind| facts.gap(kind, "").cloned());
    // A dump without pods still has its workloads' templates.
    let is_harmless =
        |gap: &Gap| facts.source == Source::Dump && gap.kind == "Pod" && gap.known_in.is_empty();
    for gap in Vec::from_iter(gaps.into_iter().flatten().filter(|gap| !is_harmless(gap))) {
        ensure!(!gap.known_in.is_empty(), "{}, or name a namespace that you may read with -n", gap.cause);
        facts.pods.retain(|pod| gap.known_in.contains(&pod.name.namespace));
        facts.workloads.retain(|workload| gap.known_in.contains(&workload.template.name.namespace));
    }
    Ok(facts)
}

fn paths(paths: &[PathBuf]) -> String {
    let name =
        |path: &PathBuf| if path == "-" { "standard input".into() } else { path.display().to_string() };
    some_of(paths.iter().map(name))
}

fn heading(args: &Args, facts: &Facts) -> String {
    match &facts.source {
        Source::Cluster(location) => format!("the cluster at {location}"),
        Source::Lab(name) => format!("the lab {name}"),
        Source::Dump | Source::Manifests => paths(&args.survey.files),
    }
}

/// The state after the change.
fn changed(args: &Args, before: &Facts, mut other: Facts, heading: &mut String) -> Result<Facts> {
    let (old, new) = (std::mem::take(heading), paths(&args.diff));
    if args.survey.files.is_empty() && other.source == Source::Manifests {
        *heading = format!("Applying {new} to {old}");
        let mut after = reach::apply_on_top(before.clone(), &other);
        after.warnings.append(&mut other.warnings);
        after.problems.append(&mut other.problems);
        return Ok(after);
    }
    ensure!(
        !other.pods.is_empty() || !other.workloads.is_empty(),
        "{} has no workload; --diff takes all manifests of the other state, and may be repeated",
        Printable(&new)
    );
    *heading = format!("Going from {old} to {new}");
    Ok(other)
}

/// The workloads that the command line picks, if it picks any.
fn focus(args: &Args, sides: &[&Facts], grouping: Grouping) -> Result<Option<BTreeSet<Workload>>> {
    let pods = || {
        sides.iter().flat_map(|facts| {
            let running = facts.pods.iter().filter(|pod| !pod.is_finished());
            running.chain(facts.workloads.iter().map(|workload| &workload.template))
        })
    };
    if pods().next().is_none() && !args.survey.files.is_empty() {
        bail!(
            "{} has no workload; add the manifests of yours with another -f",
            Printable(&paths(&args.survey.files))
        );
    }
    let namespace = args.survey.namespace.as_deref();
    let mut chosen = BTreeSet::new();
    for text in &args.workloads {
        let (namespace, kind, name) = match text.split('/').collect::<Vec<_>>()[..] {
            [name] => (namespace, None, name),
            [first, name] if pods().any(|pod| pod.name.namespace == first) => (Some(first), None, name),
            [first, name] if simulate::kind_named(first).is_some() => (namespace, Some(first), name),
            [first, name] => (Some(first), None, name),
            [first, kind, name] => (Some(first), Some(kind), name),
            _ => bail!("\"{}\" is no workload's name; write [NAMESPACE/][KIND/]NAME", Printable(text)),
        };
        let kind = kind.map(|kind| simulate::kind_named(kind).unwrap_or(kind));
        let is = |its_kind: &str, its_name: &Name| {
            its_name == name && kind.is_none_or(|it| it.eq_ignore_ascii_case(its_kind))
        };
        let mut found = pods()
            .filter(|pod| namespace.is_none_or(|namespace| pod.name.namespace == namespace))
            .filter(|pod| {
                [&pod.workload, &pod.owner].iter().any(|it| is(&it.kind, &it.name))
                    || is("Pod", &pod.name.name)
            })
            .peekable();
        if found.peek().is_none() {
            let names = || pods().map(|pod| pod.workload.name.as_str());
            let like = near::closest(name, names()).unwrap_or(name);
            let hint = pods().find(|pod| pod.workload.name == like);
            let hint = hint
                .map(|pod| format!("; did you mean {}/{}?", Printable(&pod.name.namespace), pod.workload));
            bail!("there is no workload {}{}", Printable(text), hint.unwrap_or_default());
        }
        chosen.extend(found.map(|pod| Workload::of(pod, grouping)));
    }
    if let Some(namespace) = namespace.filter(|_| args.workloads.is_empty()) {
        chosen.extend(
            pods().filter(|pod| pod.name.namespace == namespace).map(|pod| Workload::of(pod, grouping)),
        );
        let others = Vec::from_iter(
            pods().map(|pod| Printable(&pod.name.namespace).to_string()).collect::<BTreeSet<_>>(),
        );
        ensure!(
            !chosen.is_empty(),
            "there is no workload in the namespace {}, only in {}",
            Printable(namespace),
            some_of(&others)
        );
    }
    Ok((!chosen.is_empty()).then_some(chosen))
}

/// What holds for both sides of a comparison is said once.
fn warn(sides: &[&Facts], options: Options) {
    let mut seen = BTreeSet::new();
    let all =
        sides.iter().flat_map(|facts| [facts.warnings.clone(), reach::caveats(facts, options)].concat());
    let warnings = all.filter(|warning| seen.insert(warning.clone())).collect();
    survey::warn(&Facts { warnings, ..Facts::default() });
}
