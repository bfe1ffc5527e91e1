//! One Service: what each node wants for it, beside what its kernel holds.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

use ipnet::IpNet;
use podwire_model::report::{FrontendReport, Handling, ServiceReport};
use podwire_model::tables::{Action, FrontendKind};
use podwire_model::{Name, ObjectName};

use super::lists::{identity, in_order};
use super::{Lists, problem_row};
use crate::cli::page::{BAD, DOUBTFUL, FAINT, GOOD, Page, STRONG, Text, counted, some_of};

/// One fact about the handling of new connections.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rule {
    Inside(Target),
    Outside(Target),
    Source(IpNet),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Backend(SocketAddr),
    Reject,
    Drop,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (clients, target) = match self {
            Rule::Source(range) => return write!(f, "admit {range}"),
            Rule::Inside(target) => ("", target),
            Rule::Outside(target) => ("from outside: ", target),
        };
        match target {
            Target::Backend(backend) => write!(f, "{clients}to {backend}"),
            Target::Reject => write!(f, "{clients}reject (no endpoints)"),
            Target::Drop => write!(f, "{clients}drop (no endpoints here)"),
        }
    }
}

fn rules(handling: &Handling) -> impl Iterator<Item = Rule> {
    let targets = |action: &Option<Action>| match action {
        Some(Action::Forward(backends)) => backends.iter().copied().map(Target::Backend).collect(),
        Some(Action::Reject) => vec![Target::Reject],
        Some(Action::Drop) => vec![Target::Drop],
        None => Vec::new(),
    };
    let inside = targets(&handling.action).into_iter().map(Rule::Inside);
    let outside = targets(&handling.outside).into_iter().map(Rule::Outside);
    inside.chain(outside).chain(handling.sources.iter().copied().map(Rule::Source))
}

/// How often each rule is wanted, and how often the kernel has it; a backend held twice gets twice its share.
fn compare(frontend: &FrontendReport) -> BTreeMap<Rule, (usize, usize)> {
    let mut counts: BTreeMap<Rule, (usize, usize)> = BTreeMap::new();
    rules(&frontend.wanted).for_each(|rule| counts.entry(rule).or_default().0 += 1);
    frontend.kernel.iter().flat_map(rules).for_each(|rule| counts.entry(rule).or_default().1 += 1);
    counts
}

/// The node knows the Service, and its kernel holds just what is wanted.
pub fn agrees(found: &[ServiceReport]) -> bool {
    let mut frontends = found.iter().flat_map(|service| &service.frontends);
    !found.is_empty()
        && frontends.all(|frontend| compare(frontend).values().all(|(wanted, held)| wanted == held))
}

/// Nodes that say the same share a table.
pub fn render(page: &mut Page, name: &ObjectName, lists: &Lists<'_, ServiceReport>) {
    let mut views: Vec<(&[ServiceReport], Vec<&Name>)> = Vec::new();
    for &(node, found) in lists {
        match views.iter_mut().find(|(view, _)| *view == found) {
            Some((_, nodes)) => nodes.push(node),
            None => views.push((found, vec![node])),
        }
    }
    for (found, nodes) in views {
        page.say(Text::new(STRONG, format!("Service {name} on {}", some_of(&nodes))));
        match found.first() {
            Some(service) => describe(page, service),
            None => page.say(Text::new(BAD, "Not known there; see `podwire status`.")),
        }
    }
    let differing: Vec<_> = lists.iter().filter(|(_, found)| !agrees(found)).map(|(node, _)| node).collect();
    page.say(if differing.is_empty() {
        Text::new(GOOD, format!("The kernel holds what is wanted on {}.", counted(lists.len(), "node")))
    } else {
        let nodes = some_of(&differing);
        Text::new(
            BAD,
            format!("The kernel differs on {nodes}. Agents repair that; if it lasts, see `podwire status`."),
        )
    });
}

fn describe(page: &mut Page, service: &ServiceReport) {
    if service.frontends.is_empty() {
        page.say(Text::plain(
            "No rules. Headless and ExternalName Services have none, nor do another proxy's.",
        ));
    } else {
        let rows = in_order(service).into_iter().flat_map(rows).collect();
        page.table(&["TYPE", "ADDRESS", "PORT NAME", "NEW CONNECTIONS", "KERNEL"], rows);
    }
    if let Some(seconds) = service.frontends.iter().find_map(|frontend| frontend.affinity_seconds) {
        page.say(Text::plain(format!(
            "A client stays with its backend until it has been away for {seconds} s."
        )));
    }
    if service.frontends.iter().any(|frontend| frontend.kind == FrontendKind::Dns) {
        page.say(Text::plain(
            "The node's agent answers DNS itself; those rules apply only while it is away.",
        ));
    }
    page.rows(&service.problems.iter().map(problem_row).collect::<Vec<_>>());
}

fn rows(frontend: &FrontendReport) -> Vec<Vec<Text>> {
    let mut lead = Some(identity(frontend));
    let mut rows = Vec::new();
    for (rule, (wanted, held)) in compare(frontend) {
        let kernel = match (wanted, held) {
            _ if frontend.kernel.is_none() => Text::new(DOUBTFUL, "not read"),
            _ if wanted == held => Text::new(GOOD, "ok"),
            (_, 0) => Text::new(BAD, "MISSING"),
            (0, _) => Text::new(BAD, "NOT WANTED"),
            _ => Text::new(BAD, format!("HELD {held} TIMES")),
        };
        let lead = lead.take().unwrap_or_else(|| std::array::from_fn(|_| Text::plain("")));
        rows.push([&lead[..], &[Text::plain(rule), kernel]].concat());
    }
    rows.extend(lead.map(|lead| [&lead[..], &[Text::new(FAINT, "-")]].concat()));
    rows
}
