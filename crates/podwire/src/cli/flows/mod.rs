//! `podwire flows`: connections as they open, and packets as they are dropped.

mod directory;
mod line;
mod live;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use podwire_model::Name;
use podwire_model::control::{Reply, Request};
use podwire_model::flow::{Filter, FlowBatch, FlowQuery};

use self::directory::Directory;
use self::line::Printer;
use super::agents::{Agents, Answer, Whereabouts, block_on};
use super::page::{Format, aside, some_of};

/// The longest name that Kubernetes gives a pod, with its namespace.
const MAX_NAME_BYTES: usize = 253 + 1 + 63;

#[derive(clap::Args)]
pub struct Args {
    /// Only flows from or to this pod; a final * stands for any text
    #[arg(long, value_name = "[NAMESPACE/]NAME", value_parser = pod)]
    pod: Option<(Option<Name>, Name)>,
    /// Only flows from or to this namespace's pods and Services
    #[arg(short, long, value_name = "NAME", value_parser = namespace)]
    namespace: Option<Name>,
    /// Only flows to this port, of the server or of its Service
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Only what is dropped or refused, or would be but for audit mode
    #[arg(long)]
    dropped: bool,
    /// Begin with what the agents have kept of this much time, such as 90s or 5m
    #[arg(long, value_name = "TIME", value_parser = duration)]
    since: Option<Duration>,
    /// Print what the agents have kept, and exit
    #[arg(long)]
    no_follow: bool,
    /// With json, one object a line
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

pub fn run(args: Args) -> Result<ExitCode> {
    // As with kubectl, a name that has a namespace needs no other.
    let (namespace, pod) = args.pod.clone().unzip();
    let namespace = namespace.flatten().or(args.namespace.clone());
    let filter = Filter { namespace, pod, port: args.port, dropped: args.dropped, http: true };
    block_on(async {
        let (asked, all) = args.whereabouts.find_among_all().await?;
        let printer = Printer::new(args.output, filter.clone(), asked.names());
        if args.no_follow {
            let query = FlowQuery { filter, since_millis: args.since.map(millis), after: None };
            return recall(&asked, &Directory::new(all), query, &printer).await;
        }
        live::follow(&args.whereabouts, all, filter, args.since, &printer).await?;
        Ok(ExitCode::SUCCESS)
    })
}

async fn recall(
    asked: &Agents,
    directory: &Directory,
    query: FlowQuery,
    printer: &Printer,
) -> Result<ExitCode> {
    let (mut entries, mut incomplete, mut code) = (Vec::new(), Vec::new(), ExitCode::SUCCESS);
    let since = query.since_millis.is_some();
    let exact_pod = query.filter.pod.clone().filter(|name| !name.ends_with('*'));
    for Answer { node, outcome } in asked.ask_all(&Request::Flows(query), pick).await {
        match outcome {
            Ok(batch) => {
                entries.extend(batch.entries);
                incomplete.extend((since && batch.incomplete).then_some(node));
            }
            Err(failure) => {
                tell(format_args!("{node}: {}", failure.message()));
                code = ExitCode::FAILURE;
            }
        }
    }
    tell_incomplete(&incomplete);
    if let Some(name) = exact_pod.filter(|_| entries.is_empty()) {
        tell(format_args!("no record matches; if {name} is a workload, its pods are '{name}-*'"));
    }
    directory.name(&mut entries).await;
    entries.sort_by_key(|entry| entry.unix_millis());
    printer.print(&entries).await?;
    Ok(code)
}

fn pick(reply: Reply) -> Option<FlowBatch> {
    if let Reply::Flows(batch) = reply { Some(batch) } else { None }
}

/// Standard output has nothing but records.
fn tell(news: impl std::fmt::Display) {
    aside(format_args!("podwire: {news}"));
}

fn tell_incomplete(nodes: &[Name]) {
    if !nodes.is_empty() {
        tell(format_args!("{}: some records of that time have made room for newer ones", some_of(nodes)));
    }
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

fn duration(text: &str) -> Result<Duration> {
    let time = text.parse::<jiff::SignedDuration>().ok().and_then(|time| time.try_into().ok());
    time.ok_or_else(|| anyhow::anyhow!("write a time such as 90s, 5m or 1h30m"))
}

fn namespace(text: &str) -> Result<Name> {
    let usual = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    let is_name = (1..=MAX_NAME_BYTES).contains(&text.len()) && text.chars().all(usual);
    ensure!(is_name, "a name in Kubernetes is a short word of a-z, 0-9, - and .");
    Ok(text.into())
}

fn pod(text: &str) -> Result<(Option<Name>, Name)> {
    let (within, name) = text.split_once('/').map_or((None, text), |(within, name)| (Some(within), name));
    if name != "*" {
        namespace(name.strip_suffix('*').unwrap_or(name))?;
    }
    Ok((within.map(namespace).transpose()?, name.into()))
}
