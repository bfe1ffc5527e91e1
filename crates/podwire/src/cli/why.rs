//! `podwire why`: puts a walk's questions to the agents, and prints its report.

use std::hash::{BuildHasher, RandomState};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::join_all;
use podwire_diagnose::Cluster;
use podwire_diagnose::why::{Inquiry, Question, Report, Silence, Status, Step, Transport, Verdict, Witness};
use podwire_model::control::{Reply, Request};
use podwire_model::facts::Source;
use podwire_model::probe::{Check, MAX_CHECKS};
use podwire_model::{Kind, Name, Printable};

use super::agents::{Agents, Failure, block_on};
use super::page::{self, BAD, DOUBTFUL, FAINT, Format, GOOD, PLAIN, Page, STRONG, Text, some_of};
use super::survey::{self, Survey};

/// Lines of one layer that differ only in their backends.
const MOST_ALIKE: usize = 3;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 if it works, 1 if it fails for all backends or some, 2 for a wrong call or no answer."
)]
pub struct Args {
    /// A pod or workload (shop/web-0, shop/deploy/web), a node, or an outside address
    from: String,
    /// What the application dials: a short or full Service name, a pod, an address or a URL
    #[arg(value_name = "TO[:PORT]")]
    to: String,
    /// Over UDP
    #[arg(long, conflicts_with = "icmp")]
    udp: bool,
    /// As ping would
    #[arg(long)]
    icmp: bool,
    /// How long a probe waits for its answer
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 1000)]
    #[arg(value_parser = clap::value_parser!(u64).range(50..=6000))]
    wait: u64,
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    cluster: survey::Args,
}

pub fn run(args: Args) -> ExitCode {
    let answered = block_on(answer(&args)).and_then(|report| {
        page::print(&if args.output == Format::Json { page::json(&report)? } else { render(&report) })?;
        Ok(report.verdict)
    });
    ExitCode::from(match answered {
        Ok(Verdict::Ok) => 0,
        Ok(Verdict::Partial | Verdict::Blocked) => 1,
        Ok(Verdict::Unknown) => 2,
        Err(error) => {
            eprintln!("podwire: {error:#}");
            2
        }
    })
}

async fn answer(args: &Args) -> Result<Report> {
    let transport = match (args.udp, args.icmp) {
        (true, _) => Transport::Udp,
        (_, true) => Transport::Icmp,
        _ => Transport::Usual,
    };
    let mut question = Question::parse(&args.from, &args.to, transport).map_err(wrong_call)?;
    (question.options, question.wait) = (options(&args.cluster), Duration::from_millis(args.wait));
    let survey = args.cluster.survey(&question.namespaces()).await?;
    survey::warn(&survey.facts);
    explain(survey, &question).await
}

fn wrong_call(complaint: String) -> anyhow::Error {
    anyhow!("{}", Printable(&complaint))
}

/// As they would be typed again.
fn options(cluster: &survey::Args) -> Vec<String> {
    let path = |path: &std::path::PathBuf| path.display().to_string();
    let single = [
        ("-n", cluster.namespace.as_ref().map(Name::to_string)),
        ("--lab", cluster.lab.clone()),
        ("--kubeconfig", cluster.kubeconfig.as_ref().map(path)),
        ("--context", cluster.context.clone()),
    ];
    let all = single.into_iter().chain(cluster.files.iter().map(|file| ("-f", Some(path(file)))));
    all.filter_map(|(flag, value)| Some([flag.into(), value?])).flatten().collect()
}

/// Walks until the agents have nothing more to tell. Each round asks all nodes at once.
pub async fn explain(Survey { facts, namespace, agents }: Survey, question: &Question) -> Result<Report> {
    let mut witness = match (&agents, &facts.source) {
        (Some(_), _) => Witness::new(RandomState::new().hash_one(std::process::id()) >> 16),
        (None, Source::Manifests | Source::Dump) => Witness::absent("this is offline"),
        (None, _) if facts.gap(Kind::Pod, "").is_some() => {
            Witness::absent("you may not see podwire's agents")
        }
        (None, _) => Witness::absent("podwire does not run in this cluster"),
    };
    let cluster = Cluster::new(facts);
    let inquiry = Inquiry::new(&cluster, question, namespace);
    loop {
        let report = inquiry.walk(&witness).map_err(wrong_call)?;
        let wanted = witness.take_wanted();
        let Some(agents) = agents.as_ref().filter(|_| !wanted.is_empty()) else { return Ok(report) };
        let batches = wanted
            .iter()
            .flat_map(|(node, checks)| checks.chunks(MAX_CHECKS).map(move |batch| (node, batch)));
        let asked = batches.map(async |(node, checks)| (node, checks, examine(agents, node, checks).await));
        for (node, checks, outcome) in join_all(asked).await {
            witness.record(node.clone(), checks.to_vec(), outcome);
        }
    }
}

async fn examine(
    agents: &Agents,
    node: &Name,
    checks: &[Check],
) -> Result<Vec<podwire_model::probe::Finding>, Silence> {
    let pick = |reply| if let Reply::Findings(findings) = reply { Some(findings) } else { None };
    agents.ask_one(node, &Request::Examine(checks.to_vec()), pick).await.outcome.map_err(|failure| {
        match failure {
            Failure::Barred(why) => Silence::Barred(why),
            other => Silence::Down(other.message().into()),
        }
    })
}

pub fn render(report: &Report) -> String {
    let mut page = Page::for_stdout();
    page.say(Text::new(STRONG, format_args!("{} → {}", report.from, report.to)));
    let mut rows = Vec::new();
    for alike in report.steps.chunk_by(|a, b| (a.layer, a.status) == (b.layer, b.status)) {
        rows.extend(alike.iter().take(MOST_ALIKE).flat_map(step_rows));
        if let Some(more @ 1..) = alike.len().checked_sub(MOST_ALIKE) {
            rows.push(beneath(Text::new(
                FAINT,
                format_args!("and {more} more like it; -o json has them all"),
            )));
        }
    }
    rows.push(line(report.probe.status, "probe", &report.probe.text));
    page.rows(&rows);
    page.say(conclusion(report));
    let advice = || {
        report.steps.iter().filter(|step| step.status == Status::Warning).find_map(|step| step.fix.as_ref())
    };
    if let Some(fix) = report.fix.as_ref().or_else(advice) {
        let label = if report.fix.is_some() { "fix:" } else { "for the warning:" };
        page.say(Text::new(STRONG, format_args!("{label} {}", fix.summary)));
        page.rows(
            &super::fix::lines(fix)
                .iter()
                .map(|line| vec![Text::plain(""), Text::plain(line)])
                .collect::<Vec<_>>(),
        );
    }
    page.text().into()
}

fn line(status: Status, layer: &str, text: &str) -> Vec<Text> {
    let (mark, colour, style) = match status {
        Status::Ok => ('✓', GOOD, PLAIN),
        Status::Unchecked => ('?', DOUBTFUL, FAINT),
        Status::Warning => ('!', DOUBTFUL, PLAIN),
        Status::Broken => ('✗', BAD, STRONG),
    };
    vec![Text::plain(""), Text::new(colour, format_args!("{mark} {layer}")), Text::new(style, text)]
}

fn beneath(text: Text) -> Vec<Text> {
    vec![Text::plain(""), Text::plain(""), text]
}

fn step_rows(step: &Step) -> Vec<Vec<Text>> {
    let which =
        if step.backends.is_empty() { String::new() } else { format!("[{}] ", some_of(&step.backends)) };
    let origin = step.origin.iter().map(|origin| Text::new(FAINT, format_args!("--> {origin}")));
    let evidence = step.evidence.iter().map(|evidence| Text::plain(format_args!("  | {evidence}")));
    let first = line(step.status, &step.layer.to_string(), &format!("{which}{}", step.text));
    [first].into_iter().chain(origin.chain(evidence).map(beneath)).collect()
}

fn conclusion(report: &Report) -> Text {
    let layer = report.layer.map(|layer| layer.to_string()).unwrap_or_default();
    let failing: Vec<_> =
        report.backends.iter().filter(|it| it.verdict == Verdict::Blocked).map(|it| &it.name).collect();
    match report.verdict {
        Verdict::Ok if report.probe.agrees.is_some() => Text::new(GOOD, "ok: the connection works"),
        Verdict::Ok => Text::new(GOOD, "ok: nothing that could be checked stands in its way"),
        Verdict::Blocked => Text::new(BAD, format_args!("blocked at {layer}")),
        Verdict::Partial => Text::new(
            BAD,
            format_args!(
                "partial: blocked at {layer} for {} of {} backends: {}",
                failing.len(),
                report.backends.len(),
                some_of(&failing)
            ),
        ),
        Verdict::Unknown => Text::new(
            DOUBTFUL,
            format_args!("unknown: no fault was found, but {}", report.cause.as_deref().unwrap_or_default()),
        ),
    }
}
