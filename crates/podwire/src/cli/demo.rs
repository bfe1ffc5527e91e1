//! `podwire demo`: real requests across a small lab. Every line shown is something that was observed.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use podwire_diagnose::why::{Question, Transport};
use podwire_lab::{Answer, Host, Lab, PATIENCE, Signal};
use podwire_model::facts::Facts;
use podwire_model::{Family, Name, Protocol};

use super::agents::{Agents, block_on};
use super::page::{self, DOUBTFUL, FAINT, GOOD, Page, STRONG, Text};
use super::survey::Survey;
use super::why;

const MANIFESTS: &str = include_str!("demo.yaml");
const NODES: usize = 3;
const SERVICE: &str = "web";
const PORT: u16 = 80;
const CONNECTIONS: usize = 40;
const REQUESTS: usize = 1000;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<ExitCode> {
    let start = Instant::now();
    let lab = Lab::builder(std::env::current_exe()?).nodes(NODES).manifests(MANIFESTS).start()?;
    let client = lab.pod("client");
    cluster(&lab, start)?;
    let service = by_name(&client)?;
    from_outside(&lab)?;
    fast_path(&lab, &client, service)?;
    without_agents(&lab, &client, service)?;
    broken(&lab)?;
    drop((client, lab));
    let next = [Text::new(FAINT, "Next, with your own manifests:"), Text::plain("podwire lab up -f PATH")];
    show(
        format!("Done in {:.1?}. Nothing is left on this machine.", start.elapsed()),
        &[],
        vec![next.into()],
    )?;
    Ok(ExitCode::SUCCESS)
}

fn cluster(lab: &Lab, start: Instant) -> Result<()> {
    let pods = lab.describe().pods;
    let row = |node: Host| {
        let here = pods.iter().filter(|pod| pod.node == node.name);
        let pods = here.flat_map(|pod| [Text::plain(&pod.name.name), Text::list(&pod.addresses)]);
        [Text::plain(&node.name), Text::list(&node.addresses)].into_iter().chain(pods).collect()
    };
    let title = format!("A cluster of {NODES} nodes in network namespaces, up in {:.0?}", start.elapsed());
    show(title, &["NODE", "ADDRESS", "POD", "ADDRESS"], lab.nodes().into_iter().map(row).collect())
}

fn by_name(client: &Host) -> Result<SocketAddr> {
    let found = client.resolve(SERVICE, Family::V4).with_context(|| format!("cannot look up {SERVICE}"))?;
    let service = SocketAddr::new(found[0], PORT);
    let row = vec![Text::plain(SERVICE), Text::new(FAINT, "is"), Text::new(GOOD, service.ip())];
    show("The client looks up the Service in cluster DNS".into(), &[], vec![row])?;

    let mut answers: BTreeMap<Name, (Answer, usize)> = BTreeMap::new();
    for _ in 0..CONNECTIONS {
        let answer = client.tcp(service).with_context(|| format!("cannot reach {SERVICE} at {service}"))?;
        answers.entry(answer.pod.clone()).or_insert((answer, 0)).1 += 1;
    }
    let row = |(answer, count): (Answer, usize)| {
        let share = Text::plain(format_args!("{count:>2} {}", "▪".repeat(count)));
        vec![Text::plain(&answer.pod), Text::plain(&answer.node), seen(&answer, client.addresses[0]), share]
    };
    let title = format!("It asks http://{SERVICE}/ {CONNECTIONS} times, and pods on other nodes answer");
    show(title, &["POD", "NODE", "CLIENT SEEN", "ANSWERS"], answers.into_values().map(row).collect())?;
    Ok(service)
}

fn from_outside(lab: &Lab) -> Result<()> {
    let outside = lab.outside();
    let door = SocketAddr::new(lab.node(1).addresses[0], lab.node_port(SERVICE, PORT));
    let answer = outside.tcp(door).with_context(|| format!("cannot reach the NodePort {door}"))?;
    let row = vec![Text::plain(&answer.pod), Text::plain(&answer.node), seen(&answer, outside.addresses[0])];
    show(
        format!("A host outside asks the NodePort http://{door}/"),
        &["POD", "NODE", "CLIENT SEEN"],
        vec![row],
    )
}

fn seen(answer: &Answer, real: IpAddr) -> Text {
    match answer.client.ip() {
        address if address == real => Text::new(GOOD, format_args!("{address} (its real address)")),
        address => Text::new(DOUBTFUL, format_args!("{address} (translated)")),
    }
}

fn fast_path(lab: &Lab, client: &Host, service: SocketAddr) -> Result<()> {
    let counters = || (0..NODES).map(|node| Ok(lab.status(node)?.fast_path)).collect::<Result<Vec<_>>>();
    let connection = client.connect(Protocol::Tcp, service)?;
    let backend = connection.ask()?.pod;
    let before = counters()?;
    (0..REQUESTS).try_for_each(|_| connection.ask().map(drop))?;
    let after = counters()?;
    if let Some(off) = after.iter().find(|status| !status.active) {
        let why = Text::new(DOUBTFUL, off.reason.as_deref().unwrap_or("no reason is given"));
        return show(
            "The eBPF fast path is off here, so nftables carries every packet".into(),
            &[],
            vec![vec![why]],
        );
    }
    let count = |packets| Text::new(if packets == 0 { FAINT } else { GOOD }, packets);
    let rows = (lab.nodes().iter().zip(before).zip(after))
        .map(|((node, before), after)| {
            let (before, after) = (before.packets, after.packets);
            vec![
                Text::plain(&node.name),
                count(after.to_tunnel - before.to_tunnel),
                count(after.to_pod - before.to_pod),
            ]
        })
        .collect();
    let title = format!("{REQUESTS} more requests to {backend}: packets carried by the eBPF fast path");
    show(title, &["NODE", "INTO THE TUNNEL", "INTO A POD"], rows)
}

fn without_agents(lab: &Lab, client: &Host, service: SocketAddr) -> Result<()> {
    let open = client.connect(Protocol::Tcp, service)?;
    let before = open.ask()?;
    (0..NODES).try_for_each(|node| lab.kill_agent(node, Signal::SIGKILL).map(drop))?;
    let after = open.ask().context("an open connection broke when the agents died")?;
    ensure!(after == before, "an open connection moved when the agents died");
    let new = client.tcp(service).context("a new connection failed after the agents died")?;
    let row = |what, answer: Answer| {
        vec![Text::plain(what), Text::new(GOOD, format_args!("answered by {}", answer.pod))]
    };
    let rows = vec![row("an open connection", after), row("a new connection", new)];
    show("Every agent is killed, and the kernel carries on".into(), &[], rows)
}

fn broken(lab: &Lab) -> Result<()> {
    (0..NODES).try_for_each(|node| lab.start_agent(node))?;
    lab.apply(&MANIFESTS.replace("targetPort: http", "targetPort: 80"))?;
    let sockets = (0..NODES).map(|node| (lab.node(node).name, lab.agent_socket(node))).collect();
    let agents = Some(Agents::at_sockets("demo", sockets, PATIENCE));
    // Its manifests are in no file that the reader could open.
    let facts = Facts { origins: BTreeMap::new(), ..lab.facts() };
    let question = Question::parse("client", SERVICE, Transport::Usual).map_err(anyhow::Error::msg)?;
    let report = block_on(why::explain(Survey { facts, namespace: "default".into(), agents }, &question))?;
    show("The agents are back, and someone edits the Service. Now requests fail".into(), &[], Vec::new())?;
    page::print(&format!("\n$ podwire why client {SERVICE}\n{}", why::render(&report)))
}

/// Prints a title and an indented table at once, so that what went well shows even if a later step fails.
fn show(title: String, headings: &[&str], mut rows: Vec<Vec<Text>>) -> Result<()> {
    let (mut head, mut body) = (Page::for_stdout(), Page::for_stdout());
    head.say(Text::new(STRONG, title));
    if !headings.is_empty() {
        rows.insert(0, headings.iter().map(|heading| Text::new(FAINT, heading)).collect());
    }
    body.rows(&rows);
    let indented: String = body.text().lines().map(|line| format!("  {line}\n")).collect();
    page::print(&format!("\n{}{indented}", head.text()))
}
