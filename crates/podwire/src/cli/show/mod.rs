//! `podwire show`: what the agents have programmed.

mod lists;
mod service;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use podwire_model::control::{Reply, Request};
use podwire_model::{Name, ObjectName, Printable, Problem};
use serde::Serialize;

pub use self::lists::capability_cells;
use super::agents::{Agents, Answer, Document, Whereabouts, block_on};
use super::page::{self, DOUBTFUL, Format, Page, Text};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    subject: Subject,
    /// A table for people, or JSON for scripts
    #[arg(short, long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

#[derive(clap::Subcommand)]
enum Subject {
    /// How each node reaches the other nodes' pods
    #[command(alias = "route")]
    Routes,
    /// All Services, or one with its backends held against the kernel's
    #[command(aliases = ["service", "svc"])]
    Services {
        /// NAME or NAMESPACE/NAME
        name: Option<String>,
        /// Without it, NAME is in `default` and the list covers all namespaces
        #[arg(short, long)]
        namespace: Option<Name>,
    },
    /// The pods that are wired on each node
    #[command(alias = "pod")]
    Pods {
        /// Without it, the list covers all namespaces
        #[arg(short, long)]
        namespace: Option<Name>,
    },
    /// The records that cluster DNS serves
    Names,
}

/// The nodes that answered, each with its list.
type Lists<'a, T> = [(&'a Name, &'a [T])];

pub fn run(Args { subject, output, whereabouts }: Args) -> Result<ExitCode> {
    let routes = |reply| if let Reply::Routes(routes) = reply { Some(routes) } else { None };
    let pods = |reply| if let Reply::Pods(pods) = reply { Some(pods) } else { None };
    let names = |reply| if let Reply::Names(names) = reply { Some(names) } else { None };
    let services = |reply| if let Reply::Services(services) = reply { Some(services) } else { None };
    block_on(async {
        let agents = whereabouts.find().await?;
        match subject {
            Subject::Routes => present(
                output,
                "routes",
                &agents.ask_all(&Request::Routes, routes).await,
                true,
                lists::routes,
            ),
            Subject::Pods { namespace } => {
                let mut answers = agents.ask_all(&Request::Pods, pods).await;
                if let Some(namespace) = namespace {
                    for pods in answers.iter_mut().flat_map(|answer| &mut answer.outcome) {
                        pods.retain(|it| {
                            it.attachment.pod.as_ref().is_some_and(|pod| pod.namespace == namespace)
                        });
                    }
                }
                present(output, "pods", &answers, true, lists::pods)
            }
            Subject::Names => {
                let answers = agents.ask_any(&Request::Names, names).await;
                present(output, "names", &answers, true, lists::names)
                    .inspect(|_| credit(output, &agents, &answers))
            }
            Subject::Services { name: None, namespace } => {
                let answers = agents.ask_any(&Request::Services(namespace), services).await;
                present(output, "services", &answers, true, lists::services)
                    .inspect(|_| credit(output, &agents, &answers))
            }
            Subject::Services { name: Some(name), namespace } => {
                let name = service_name(&name, namespace)?;
                let answers = agents.ask_all(&Request::Service(name.clone()), services).await;
                if answers.iter().all(|answer| answer.outcome.as_ref().is_ok_and(Vec::is_empty)) {
                    let place = Printable(&agents.place);
                    bail!("there is no Service {name} {place}; `podwire show services` lists them");
                }
                let agrees =
                    answers.iter().flat_map(|answer| &answer.outcome).all(|found| service::agrees(found));
                present(output, "services", &answers, agrees, |page, lists| {
                    service::render(page, &name, lists)
                })
            }
        }
    })
}

fn service_name(text: &str, namespace: Option<Name>) -> Result<ObjectName> {
    let name = match text.split_once('/') {
        Some((written, name)) => ObjectName::new(written, name),
        None => ObjectName::new(namespace.as_deref().unwrap_or("default"), text),
    };
    let well_formed = !name.namespace.is_empty() && !name.name.is_empty() && !name.name.contains('/');
    ensure!(well_formed, "\"{}\" is neither NAME nor NAMESPACE/NAME", Printable(text));
    ensure!(namespace.is_none_or(|given| given == name.namespace), "{name} and -n name different namespaces");
    Ok(name)
}

/// Nodes that did not answer are told on standard error, so that the table stays one.
fn present<T: Serialize>(
    format: Format,
    key: &'static str,
    answers: &[Answer<Vec<T>>],
    ok: bool,
    render: impl FnOnce(&mut Page, &Lists<'_, T>),
) -> Result<ExitCode> {
    let lists: Vec<_> =
        answers.iter().filter_map(|answer| Some((&answer.node, answer.outcome.as_deref().ok()?))).collect();
    let ok = ok && lists.len() == answers.len();
    if format == Format::Json {
        page::print(&page::json(&Document::new(ok, key, answers))?)?;
    } else {
        let mut page = Page::for_stdout();
        if !lists.is_empty() {
            render(&mut page, &lists);
        }
        page::print(page.text())?;
        for Answer { node, outcome } in answers {
            if let Err(failure) = outcome {
                page::aside(format_args!("podwire: {node}: {}", failure.message()));
            }
        }
    }
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Says which of several nodes spoke.
fn credit<T>(format: Format, agents: &Agents, answers: &[Answer<T>]) {
    if let (Format::Table, 2.., [Answer { node, outcome: Ok(_) }]) = (format, agents.count(), answers) {
        page::aside(format_args!("As {node} has them; --node asks another."));
    }
}

pub fn problem_row(problem: &Problem) -> Vec<Text> {
    vec![Text::new(DOUBTFUL, &problem.object), Text::plain(format!("{}; {}", problem.cause, problem.fix))]
}
