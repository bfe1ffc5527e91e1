//! `podwire why`: puts a walk's questions to the agents, and prints its report.

mod render;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::future::join_all;
use podwire_diagnose::Cluster;
use podwire_diagnose::why::{Inquiry, OUTSIDE, Question, Report, Silence, Transport, Verdict, Witness};
use podwire_model::control::{Reply, Request};
use podwire_model::facts::Source;
use podwire_model::probe::{Check, Finding, MAX_CHECKS};
use podwire_model::{Kind, Name, Printable};
use podwire_source::survey::Routes;
use tokio::sync::Notify;
use tokio::time::Instant;

pub use self::render::render;
use super::agents::{Agents, Failure, block_on};
use super::page::{self, Format};
use super::survey::{self, Survey};

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 if it works, 1 if it fails for all backends or some, 2 for a wrong call or no answer."
)]
pub struct Args {
    /// A pod or workload (shop/web-0, shop/deploy/web), a node, or an outside address.
    /// A URL alone is asked for from outside, through Ingresses and Gateways
    from: String,
    /// What the application dials: a short or full Service name, a pod, an address or a URL
    #[arg(value_name = "TO[:PORT]")]
    to: Option<String>,
    /// The method of a URL's request [default: GET]
    #[arg(short = 'X', long, value_name = "METHOD")]
    method: Option<String>,
    /// A header of that request, for routes that match one
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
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
            page::complain(&error);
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
    let (from, to) = match &args.to {
        Some(to) => (args.from.as_str(), to),
        None if args.from.contains("://") => (OUTSIDE, &args.from),
        None => bail!("give FROM and TO[:PORT], or a URL alone, such as https://shop.example/cart"),
    };
    let mut question = Question::parse(from, to, transport).map_err(wrong_call)?;
    question.describe_request(args.method.as_deref(), &args.headers).map_err(wrong_call)?;
    (question.options, question.wait) = (options(&args.cluster), Duration::from_millis(args.wait));
    let survey = match &question.hosts()[..] {
        [] => args.cluster.survey(&question.namespaces()).await?,
        hosts => args.cluster.survey_routes(&question.namespaces(), Routes::For(hosts)).await?,
    };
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
pub async fn explain(Survey { mut facts, namespace, agents }: Survey, question: &Question) -> Result<Report> {
    let mut witness = match (&agents, &facts.source) {
        (Some(_), _) => Witness::new(RandomState::new().hash_one(std::process::id()) >> 16),
        (None, Source::Manifests | Source::Dump) => Witness::absent("this is offline"),
        (None, _) if facts.gap(Kind::Pod, "").is_some() => {
            Witness::absent("you may not see podwire's agents")
        }
        (None, _) => Witness::absent("podwire does not run in this cluster"),
    };
    question.prepare(&mut facts);
    let cluster = Cluster::new(facts);
    let inquiry = Inquiry::new(&cluster, question, namespace);
    loop {
        let report = inquiry.walk(&witness).map_err(wrong_call)?;
        let wanted = witness.take_wanted();
        let Some(agents) = agents.as_ref().filter(|_| !wanted.is_empty()) else { return Ok(report) };
        ask_round(agents, wanted, question.wait, &mut witness).await;
    }
}

/// A node that hangs is often the very fault, so once another has answered it is not waited for long.
async fn ask_round(
    agents: &Agents,
    wanted: BTreeMap<Name, Vec<Check>>,
    wait: Duration,
    witness: &mut Witness,
) {
    let batches =
        wanted.iter().flat_map(|(node, checks)| checks.chunks(MAX_CHECKS).map(move |it| (node, it)));
    let (began, deadline, answered) = (Instant::now(), OnceCell::new(), Notify::new());
    let ask = async |(node, checks)| {
        let too_late = async {
            answered.notified().await;
            tokio::time::sleep_until(deadline.get().copied().unwrap_or(began)).await;
        };
        let outcome = tokio::select! {
            biased;
            () = too_late => Err(Silence::Down("it is much slower to answer than other nodes; --wait allows more".into())),
            outcome = examine(agents, node, checks) => outcome,
        };
        if outcome.is_ok() && deadline.set(Instant::now() + began.elapsed() + wait * 7 / 4).is_ok() {
            answered.notify_waiters();
        }
        (node, checks, outcome)
    };
    for (node, checks, outcome) in join_all(batches.map(ask)).await {
        witness.record(node.clone(), checks.to_vec(), outcome);
    }
}

async fn examine(agents: &Agents, node: &Name, checks: &[Check]) -> Result<Vec<Finding>, Silence> {
    let pick = |reply| if let Reply::Findings(findings) = reply { Some(findings) } else { None };
    agents.ask_one(node, &Request::Examine(checks.to_vec()), pick).await.outcome.map_err(|failure| {
        match failure {
            Failure::Barred(why) => Silence::Barred(why),
            other => Silence::Down(other.message().into()),
        }
    })
}
