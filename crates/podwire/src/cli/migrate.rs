//! `podwire migrate finish`: removes the network that podwire has taken over, once nothing needs it.

use std::process::ExitCode;

use anyhow::Result;
use podwire_model::control::{Reply, Request};
use podwire_model::report::Status;

use super::agents::{Agents, Answer, Document, Failure, Whereabouts, block_on, pick_status};
use super::page::{self, BAD, FAINT, Format, GOOD, Page, Text, counted, some_of};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Remove the devices and rules of flannel and kube-proxy, if no old pod or unmoved node needs them
    Finish {
        /// Say what would be removed, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// A table for people, or JSON for scripts
        #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
        output: Format,
    },
}

type Removal = Answer<Vec<String>>;

pub fn run(Args { command: Command::Finish { dry_run, output }, whereabouts }: Args) -> Result<ExitCode> {
    block_on(async {
        let agents = whereabouts.find().await?;
        let mut nodes = rehearse(&agents).await;
        // A node that cannot be asked may still send by the old ways, so it is all of them or none.
        let acted = !dry_run && nodes.iter().all(|node| node.outcome.is_ok());
        if acted {
            nodes = agents.ask_all(&Request::FinishTakeover { dry_run }, pick_removed).await;
        }
        let ok = nodes.iter().all(|node| node.outcome.is_ok());
        match output {
            Format::Json => page::print(&page::json(&Document::new(
                ok,
                if acted { "removed" } else { "toRemove" },
                &nodes,
            ))?)?,
            Format::Table => page::print(render(Page::for_stdout(), &nodes, acted).text())?,
        }
        Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

/// An agent refuses with its first reason. Its status has them all.
async fn rehearse(agents: &Agents) -> Vec<Removal> {
    let mut nodes = agents.ask_all(&Request::FinishTakeover { dry_run: true }, pick_removed).await;
    if nodes.iter().any(|node| node.outcome.is_err()) {
        for (node, status) in nodes.iter_mut().zip(agents.ask_all(&Request::Status, pick_status).await) {
            let why = match status.outcome {
                Ok(status) => needs(&status),
                Err(Failure::NoAgent) => Some("it has no agent; move it to podwire first".into()),
                Err(_) => None,
            };
            if let (Err(failure), Some(why)) = (&mut node.outcome, why) {
                *failure = Failure::Unreachable(why);
            }
        }
    }
    nodes
}

fn needs(status: &Status) -> Option<String> {
    let takeover = status.takeover.as_ref()?;
    let (nodes, pods) = (&takeover.unmoved_nodes, &takeover.old_pods);
    let needs = [
        (!nodes.is_empty()).then(|| format!("first move {}", some_of(nodes))),
        (!pods.is_empty())
            .then(|| format!("recreate the old pods at {}, which podwire doctor names", some_of(pods))),
    ];
    needs.into_iter().flatten().reduce(|first, second| format!("{first}; {second}"))
}

fn pick_removed(reply: Reply) -> Option<Vec<String>> {
    if let Reply::Removed(removed) = reply { Some(removed) } else { None }
}

fn render(mut page: Page, nodes: &[Removal], acted: bool) -> Page {
    let refused = nodes.iter().filter(|node| node.outcome.is_err()).count();
    let lines = |node: &Removal| match &node.outcome {
        Ok(_) if refused > 0 && !acted => vec![Text::new(FAINT, "nothing")],
        Ok(removed) if removed.is_empty() => vec![Text::new(FAINT, "nothing")],
        Ok(removed) => removed.iter().map(Text::plain).collect(),
        Err(failure) => vec![Text::new(BAD, failure.message())],
    };
    let rows = nodes.iter().flat_map(|node| {
        let names = std::iter::once(node.node.as_str()).chain(std::iter::repeat(""));
        names.zip(lines(node)).map(|(name, line)| vec![Text::plain(name), line])
    });
    let (all, some) = (counted(nodes.len(), "node"), counted(refused, "node"));
    let (heading, verdict) = match (acted, refused) {
        (true, 0) => ("REMOVED", Text::new(GOOD, format_args!("Finished on {all}."))),
        (true, _) => {
            ("REMOVED", Text::new(BAD, format_args!("Not finished on {some}. Run the command again.")))
        }
        (false, 0) => ("WOULD REMOVE", Text::plain("Nothing was changed. Run without --dry-run to finish.")),
        (false, _) => {
            ("IN THE WAY", Text::new(BAD, format_args!("Nothing was changed: {some} cannot finish yet.")))
        }
    };
    page.table(&["NODE", heading], rows.collect());
    page.say(verdict);
    page
}
