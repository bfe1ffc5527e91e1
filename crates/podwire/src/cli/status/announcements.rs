//! What the nodes tell the network around them: BGP sessions, and the addresses answered on layer 2.

use std::collections::{BTreeMap, BTreeSet};

use podwire_model::Name;
use podwire_model::announce::{Layer2Report, SessionReport, SessionState};
use podwire_model::report::Status;

use super::{Node, age, statuses};
use crate::cli::page::{BAD, DOUBTFUL, FAINT, GOOD, Page, Text, some_of};

pub fn faults(status: &Status) -> impl Iterator<Item = String> {
    let down = status.bgp.iter().filter(|session| session.state != SessionState::Established);
    let down = down.map(|session| format!("the BGP session with {} is down", session.peer));
    let rival = |report: &Layer2Report| {
        let other = report.other.as_ref().filter(|_| report.answering)?;
        Some(format!("{other} answers for {} too; `podwire doctor` says who that is", report.address))
    };
    down.chain(status.layer2.iter().filter_map(rival))
}

/// Routes that no session carries. With a session for each family, each lacks the other's.
pub fn unsent(status: &Status) -> Option<String> {
    let sent: BTreeSet<_> = status.bgp.iter().flat_map(|session| &session.prefixes).collect();
    let unsent: BTreeSet<_> = status.bgp.iter().flat_map(|session| &session.unsent).collect();
    let lacking = some_of(unsent.difference(&sent));
    (!lacking.is_empty())
        .then(|| format!("no BGP session carries {lacking}, for want of a peer of that family"))
}

pub fn sessions(page: &mut Page, nodes: &[Node]) {
    let row = |node: &Name, session: &SessionReport| {
        let is_up = session.state == SessionState::Established;
        let error = |error| Text::new(if is_up { FAINT } else { BAD }, error);
        vec![
            Text::plain(node),
            Text::plain(&session.peer),
            Text::plain(session.address),
            Text::new(if is_up { GOOD } else { BAD }, format_args!("{:?}", session.state)),
            Text::list(session.uptime_seconds.map(age)),
            Text::plain(session.prefixes.len()),
            session.last_error.as_ref().map_or(Text::new(FAINT, "-"), error),
        ]
    };
    let rows = statuses(nodes).flat_map(|(node, status)| status.bgp.iter().map(move |it| row(node, it)));
    page.table_if_any(
        &["NODE", "BGP PEER", "ADDRESS", "STATE", "UP", "PREFIXES", "LAST ERROR"],
        rows.collect(),
    );
}

pub fn layer2(page: &mut Page, nodes: &[Node]) {
    let mut candidates: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (node, status) in statuses(nodes) {
        status.layer2.iter().for_each(|it| candidates.entry(it.address).or_default().push((node, it)));
    }
    let row = |(address, candidates): (_, Vec<(&Name, &Layer2Report)>)| {
        let (holders, others): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|(_, it)| it.answering);
        let heard = others.iter().find_map(|(_, it)| it.other.as_ref()).filter(|_| holders.is_empty());
        let who = match (&holders[..], heard) {
            ([], None) => Text::new(DOUBTFUL, "nobody"),
            ([], Some(_)) => Text::plain("another host"),
            _ => Text::list(holders.iter().map(|(node, _)| node)),
        };
        let standby: Vec<_> =
            others.iter().filter(|(_, it)| it.link.is_some()).map(|(node, _)| node).collect();
        vec![
            Text::plain(address),
            who,
            Text::list(holders.iter().filter_map(|(_, it)| it.link.as_ref())),
            Text::list(holders.iter().filter_map(|(_, it)| it.mac.as_ref()).chain(heard)),
            if standby.is_empty() { Text::new(FAINT, "-") } else { Text::plain(some_of(standby)) },
        ]
    };
    let rows = candidates.into_iter().map(row).collect();
    page.table_if_any(&["BALANCER ADDRESS", "ANSWERED BY", "LINK", "MAC", "STANDING BY"], rows);
}
