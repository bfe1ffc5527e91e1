//! `podwire status`: a line for each node, then all that is wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::Result;
use podwire_model::control::Request;
use podwire_model::report::{PolicyStatus, Status};
use podwire_model::settings::Routing;
use podwire_model::{Name, Problem};

use super::agents::{Answer, Document, Failure, Whereabouts, block_on, pick_status};
use super::page::{self, BAD, DOUBTFUL, FAINT, Format, GOOD, Page, STRONG, Text, counted, some_of};

#[derive(clap::Args)]
pub struct Args {
    /// A table for people, or JSON for scripts
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

type Node = Answer<Box<Status>>;

pub fn run(args: Args) -> Result<ExitCode> {
    block_on(async {
        let agents = args.whereabouts.find().await?;
        let nodes = agents.ask_all(&Request::Status, pick_status).await;
        let ok = nodes.iter().all(|node| faults(node).is_empty()) && problems(&nodes).is_empty();
        match args.output {
            Format::Json => page::print(&page::json(&Document::new(ok, "status", &nodes))?)?,
            Format::Table => page::print(render(Page::for_stdout(), &nodes, &agents.place).text())?,
        }
        Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

fn faults(node: &Node) -> Vec<String> {
    let status = match &node.outcome {
        Ok(status) => status,
        Err(failure) => return vec![failure.message().into()],
    };
    let mut faults = status.faults.clone();
    // The agent may have counted it among its faults already.
    if let Some(error) = &status.source.error
        && !faults.iter().any(|fault| fault.contains(error))
    {
        faults.push(format!("its view of the cluster may be stale: {error}"));
    }
    if faults.is_empty() && !status.source.synced {
        faults.push(format!("still reading the cluster from {}", status.source.location));
    } else if faults.is_empty() && !status.ready {
        faults.push("not ready for pods yet; if that lasts, read the agent's log".into());
    }
    faults
}

/// Most are seen by every node.
fn problems(nodes: &[Node]) -> BTreeSet<&Problem> {
    nodes.iter().filter_map(|node| node.outcome.as_ref().ok()).flat_map(|status| &status.problems).collect()
}

fn render(mut page: Page, nodes: &[Node], place: &str) -> Page {
    let headings = [
        "NODE",
        "STATE",
        "ADDRESS",
        "POD RANGES",
        "ROUTING",
        "MTU",
        "PODS",
        "SERVICES",
        "FAST PATH",
        "VERSION",
        "UP",
    ];
    page.table(&headings, nodes.iter().map(row).collect());
    if let [Answer { outcome: Ok(status), .. }] = nodes {
        page.rows(&details(status));
    }
    page.rows(&remarks(nodes, faults, |names| Text::new(BAD, names)));
    page.rows(&remarks(nodes, slow_path, |names| Text::new(DOUBTFUL, names)));
    let problems = problems(nodes);
    page.rows(&problems.iter().map(|problem| super::show::problem_row(problem)).collect::<Vec<_>>());

    let all = counted(nodes.len(), "node");
    let unwell = nodes.iter().filter(|node| !faults(node).is_empty()).count();
    let objects: BTreeSet<_> = problems.iter().map(|problem| &problem.object).collect();
    let refused = format!("{} refused, whole or in part", counted(objects.len(), "object"));
    page.say(match (unwell, objects.len()) {
        (0, 0) => Text::new(GOOD, format!("All is well on {all} {place}.")),
        (0, _) => Text::new(DOUBTFUL, format!("No fault on {all} {place}, but {refused}.")),
        (_, 0) => Text::new(BAD, format!("Faults on {unwell} of {all} {place}.")),
        _ => Text::new(BAD, format!("Faults on {unwell} of {all} {place}, and {refused}.")),
    });
    page
}

fn row(node: &Node) -> Vec<Text> {
    let name = Text::plain(&node.node);
    let status = match &node.outcome {
        Ok(status) => status,
        Err(Failure::NoAgent) => return vec![name, Text::new(BAD, "no agent"), Text::list(None::<Name>)],
        Err(Failure::Unreachable(_) | Failure::Barred(_)) => {
            return vec![name, Text::new(BAD, "no answer"), Text::list(None::<Name>)];
        }
    };
    let state = match status {
        _ if !status.ready || !status.source.synced => Text::new(BAD, "not ready"),
        _ if status.source.error.is_some() => Text::new(DOUBTFUL, "stale"),
        _ if !status.faults.is_empty() => Text::new(BAD, "faulty"),
        _ => Text::new(GOOD, "ok"),
    };
    vec![
        name,
        state,
        Text::list(status.uplink.as_ref().map(|uplink| uplink.address)),
        Text::list(&status.pod_ranges),
        Text::plain(match status.routing {
            Routing::Vxlan => "vxlan",
            Routing::Direct => "direct",
            Routing::Bgp => "bgp",
        }),
        Text::list(status.pod_mtu),
        Text::plain(status.pods),
        Text::list(status.services),
        if status.fast_path.active { Text::plain("on") } else { Text::new(DOUBTFUL, "off") },
        Text::plain(&status.version),
        Text::plain(age(status.uptime_seconds)),
    ]
}

fn details(status: &Status) -> Vec<Vec<Text>> {
    let packets = status.fast_path.packets;
    let packets = format!(
        "{} to pods, {} into the tunnel, {} directly to nodes, {} to the outside",
        packets.to_pod, packets.to_tunnel, packets.to_direct, packets.to_outside
    );
    let uplink = status.uplink.as_ref().map(|uplink| format!("{} with MTU {}", uplink.name, uplink.mtu));
    let policy = status.policy.as_ref().map_or("not enforced".into(), |policy| {
        let PolicyStatus { policies, selected_pods, audited_pods, .. } = policy;
        format!(
            "{policies} in the cluster; pods here: {selected_pods} selected, {audited_pods} in audit mode"
        )
    });
    let details = [
        ("Reads", Text::plain(&status.source.location)),
        ("Uplink", Text::list(uplink)),
        ("Peers", Text::plain(status.peers)),
        ("DNS", Text::list(&status.dns_addresses)),
        ("Policies", Text::plain(policy)),
        ("Fast packets", if status.fast_path.active { Text::plain(packets) } else { Text::new(FAINT, "-") }),
        ("Repairs", Text::plain(status.repairs)),
    ];
    details.into_iter().map(|(label, value)| vec![Text::new(STRONG, label), value]).collect()
}

/// Slower, but no fault.
fn slow_path(node: &Node) -> Vec<String> {
    let fast_path = node.outcome.iter().map(|status| &status.fast_path).filter(|fast_path| !fast_path.active);
    fast_path.filter_map(|off| Some(format!("the fast path is off: {}", off.reason.as_ref()?))).collect()
}

/// Each remark once, after the nodes that make it.
fn remarks(nodes: &[Node], of: fn(&Node) -> Vec<String>, label: fn(String) -> Text) -> Vec<Vec<Text>> {
    let mut makers: BTreeMap<String, Vec<&Name>> = BTreeMap::new();
    for node in nodes {
        for remark in of(node) {
            makers.entry(remark).or_default().push(&node.node);
        }
    }
    let mut remarks: Vec<_> = makers.into_iter().collect();
    remarks.sort_by(|a, b| a.1.cmp(&b.1));
    remarks.into_iter().map(|(remark, names)| vec![label(some_of(&names)), Text::plain(remark)]).collect()
}

fn age(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86400),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(number: u8, change: impl FnOnce(&mut Status)) -> Node {
        let mut status: Box<Status> = serde_json::from_value(json!({
            "node": format!("node-{number}"), "version": "1.2.3", "uptimeSeconds": 100 * 10u64.pow(number.into()),
            "ready": true, "faults": [], "source": {"location": "https://192.0.2.1:6443", "synced": true},
            "routing": "vxlan", "podMtu": 1450, "podRanges": [format!("10.244.{number}.0/24")],
            "uplink": {
                "name": "eth0", "index": 2, "mtu": 1500, "ethernet": true, "onLink": [],
                "address": format!("192.0.2.1{number}"),
            },
            "pods": 12, "peers": 2, "services": 40, "dnsAddresses": ["10.96.0.10"], "repairs": 0, "problems": [],
            "fastPath": {"active": true, "packets": {"toPod": 90, "toTunnel": 80, "toDirect": 0, "toOutside": 7}},
        }))
        .unwrap();
        change(&mut status);
        Answer { node: status.node.clone(), outcome: Ok(status) }
    }

    #[test]
    fn one_node_is_shown_in_detail() {
        insta::assert_snapshot!(render(Page::default(), &[node(0, |_| {})], "in the lab").text());
    }

    #[test]
    fn each_fault_is_told_once() {
        let stale = |status: &mut Status| {
            status.source.error = Some("no answer from the API server".into());
            status.problems = serde_json::from_value(json!([{
                "object": {"kind": "Service", "namespace": "shop", "name": "web"},
                "reason": "InvalidRange", "cause": "\"\u{1b}[2J\" is no range", "fix": "correct it",
            }]))
            .unwrap();
        };
        let nodes = [
            node(0, |status| status.fast_path = Default::default()),
            node(1, stale),
            node(2, stale),
            node(3, |status| status.faults = vec!["port 53 is taken;\nfree it".into()]),
            node(4, |status| {
                status.source.synced = false;
                status.fast_path.active = false;
                status.fast_path.reason = Some("the kernel has no BTF".into());
            }),
            Answer { node: "node-5".into(), outcome: Err(Failure::NoAgent) },
            Answer {
                node: "node-6".into(),
                outcome: Err(Failure::Unreachable("no answer within 15s".into())),
            },
        ];
        insta::assert_snapshot!(render(Page::default(), &nodes, "in the lab").text());
    }

    #[test]
    fn json_has_the_same_keys_for_a_node_that_answers_and_one_that_does_not() {
        let nodes = [node(0, |_| {}), Answer { node: "node-1".into(), outcome: Err(Failure::NoAgent) }];
        insta::assert_snapshot!(page::json(&Document::new(false, "status", &nodes)).unwrap());
    }
}
