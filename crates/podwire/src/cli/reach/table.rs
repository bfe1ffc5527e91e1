//! A line for each link.

use podwire_diagnose::reach::Change;

use super::words::{self, Links};
use crate::cli::page::{BAD, FAINT, GOOD, Page, Text, counted};

pub const NARROW: &str = "pick a namespace with -n or name a workload, or ask for --all";

/// `subject` is the cluster, or in a comparison the change.
pub fn render(mut page: Page, subject: &str, links: &Links, compared: bool) -> Page {
    let workloads = counted(links.workloads(), "workload");
    let namespace =
        links.only_namespace.map(|name| format!(", all in the namespace {name}")).unwrap_or_default();
    page.say(Text::plain(match (compared, links.total) {
        (true, 0) => format!("{subject} opens nothing and closes nothing."),
        (true, _) => format!("{subject} opens (+) and closes (-) these connections:"),
        (false, 0) => format!("In {subject}: {workloads}{namespace}. Policy allows no connection."),
        (false, _) => format!("In {subject}: {workloads}{namespace}. Policy allows only these connections:"),
    }));
    let rows = links.shown.iter().map(|link| {
        let sign = link.change.map(|change| match change {
            Change::Opened => Text::new(GOOD, "+"),
            Change::Closed => Text::new(BAD, "-"),
        });
        let cells = [links.name(&link.from), links.name(&link.to), words::ports(link.ports)];
        sign.into_iter().chain(cells.map(Text::plain)).collect()
    });
    if links.total > 0 {
        page.table(&["", "FROM", "TO", "PORTS"][usize::from(!compared)..], rows.collect());
    }
    if links.total > links.shown.len() {
        let more = counted(links.total - links.shown.len(), "more line");
        page.say(Text::new(FAINT, format_args!("And {more}; {NARROW}.")));
    }
    page
}
