//! The pods that have a host port or a bandwidth limit.

use futures_util::{StreamExt, stream};
use podwire_model::Name;
use podwire_model::host::Attachment;

use super::{Node, statuses};
use crate::cli::agents::{AT_ONCE, Agents};
use crate::cli::page::{FAINT, Page, Text};
use crate::cli::show::capability_cells;
use crate::cli::survey::capable_pods;

const MOST_ROWS: usize = 20;

/// Asks only as many nodes as it takes to overfill the table.
pub async fn ask(agents: &Agents, nodes: &[Node]) -> Vec<(Name, Attachment)> {
    let with_any = statuses(nodes).filter(|(_, it)| it.host_ports + it.limited_pods > 0).take(MOST_ROWS + 1);
    let asked = stream::iter(with_any).map(async |(node, status)| {
        let pods = capable_pods(agents, node, status).await.unwrap_or_default();
        pods.into_iter().map(|pod| (node.clone(), pod)).collect::<Vec<_>>()
    });
    asked.buffered(AT_ONCE).concat().await
}

pub fn table(page: &mut Page, pods: &[(Name, Attachment)]) {
    let row = |(node, pod): &(Name, Attachment)| {
        let name = pod.pod.as_ref().map_or(Text::new(FAINT, &pod.link), Text::plain);
        [[Text::plain(node), name], capability_cells(pod)].concat()
    };
    let mut rows: Vec<_> = pods.iter().take(MOST_ROWS).map(row).collect();
    rows.extend(
        (pods.len() > MOST_ROWS).then(|| vec![Text::new(FAINT, "`podwire show pods` lists the rest")]),
    );
    page.table_if_any(&["NODE", "POD", "HOST PORTS", "BANDWIDTH"], rows);
}
