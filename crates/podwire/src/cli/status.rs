//! `podwire status`: a line for each node, then all that is wrong.

mod announcements;
mod capabilities;
mod remarks;

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;
use podwire_model::Name;
use podwire_model::control::Request;
use podwire_model::host::Attachment;
use podwire_model::report::{GuardStatus, PolicyStatus, Status};
use podwire_model::settings::Routing;

use self::remarks::{doubts, faults, problems, remarks};
use super::agents::{Answer, Document, Failure, Whereabouts, block_on, pick_status};
use super::page::{self, BAD, DOUBTFUL, FAINT, Format, GOOD, Page, STRONG, Text, counted};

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
        let mut nodes = agents.ask_all(&Request::Status, pick_status).await;
        // In a migration, a node has no agent until it is moved.
        let unmoved = statuses(&nodes).filter_map(|(_, status)| status.takeover.as_ref());
        let unmoved: BTreeSet<Name> = unmoved.flat_map(|it| it.unmoved_nodes.iter().cloned()).collect();
        let counts =
            |node: &Node| !(matches!(node.outcome, Err(Failure::NoAgent)) && unmoved.contains(&node.node));
        let ok =
            nodes.iter().all(|node| !counts(node) || faults(node).is_empty()) && problems(&nodes).is_empty();
        match args.output {
            Format::Json => page::print(&page::json(&Document::new(ok, "status", &nodes))?)?,
            Format::Table => {
                nodes.retain(counts);
                let pods = capabilities::ask(&agents, &nodes).await;
                page::print(render(Page::for_stdout(), &nodes, &pods, &agents.place).text())?;
            }
        }
        Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

/// Of the nodes that answered.
fn statuses(nodes: &[Node]) -> impl Iterator<Item = (&Name, &Status)> {
    nodes.iter().filter_map(|node| Some((&node.node, &**node.outcome.as_ref().ok()?)))
}

fn render(mut page: Page, nodes: &[Node], pods: &[(Name, Attachment)], place: &str) -> Page {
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
    capabilities::table(&mut page, pods);
    announcements::layer2(&mut page, nodes);
    announcements::sessions(&mut page, nodes);
    page.rows(&remarks(nodes, faults, |names| Text::new(BAD, names)));
    page.rows(&remarks(nodes, doubts, |names| Text::new(DOUBTFUL, names)));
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
        _ if !faults(node).is_empty() => Text::new(BAD, "faulty"),
        _ => Text::new(GOOD, "ok"),
    };
    vec![
        name,
        state,
        Text::list(status.uplink.as_ref().map(|uplink| uplink.address)),
        ranges(status),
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

/// A node may have dozens of blocks.
fn ranges(status: &Status) -> Text {
    match status.pod_ranges.split_at_checked(2) {
        Some((first, more @ [_, _, ..])) => {
            Text::plain(format_args!("{},{},+{}", first[0], first[1], more.len()))
        }
        _ => Text::list(&status.pod_ranges),
    }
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
    let repairs = status
        .latest_repairs
        .iter()
        .map(|it| ("", Text::plain(format_args!("{} ago: {}", age(it.seconds_ago), it.what))));
    let guard =
        status.policy.as_ref().and_then(|policy| policy.http).map(|GuardStatus { ports, running }| {
            let text = match running {
                true => Text::plain(format_args!("running; guarded ports: {ports}")),
                false => Text::new(BAD, format_args!("down; closed ports: {ports}")),
            };
            ("HTTP guard", text)
        });
    let all_ranges = (status.pod_ranges.len() > 3).then(|| ("Pod ranges", Text::list(&status.pod_ranges)));
    details
        .into_iter()
        .chain(repairs)
        .chain(guard)
        .chain(all_ranges)
        .map(|(label, value)| vec![Text::new(STRONG, label), value])
        .collect()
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
        insta::assert_snapshot!(render(Page::default(), &[node(0, |_| {})], &[], "in the lab").text());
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
        insta::assert_snapshot!(render(Page::default(), &nodes, &[], "in the lab").text());
    }

    #[test]
    fn sessions_addresses_host_ports_and_limits_have_a_table_each() {
        let announcing = |number: u8, state: &str, error: Option<&str>| {
            let is_up = state == "Established";
            let bgp = json!([{
                "peer": {"namespace": "", "name": "tor"}, "address": "192.0.2.1:179", "state": state,
                "uptimeSeconds": is_up.then_some(4000), "prefixes": if is_up { json!(["203.0.113.1/32"]) } else { json!([]) },
                "unsent": [], "gracefulRestart": true, "lastError": error,
            }]);
            let layer2 = json!([{
                "address": "192.0.2.200", "link": "eth0", "mac": format!("02:00:00:00:00:0{number}"),
                "answering": is_up, "other": (!is_up).then_some("02:00:00:00:00:00"),
            }]);
            node(number, |status| {
                status.bgp = serde_json::from_value(bgp).unwrap();
                status.layer2 = serde_json::from_value(layer2).unwrap();
                status.pod_ranges.extend(
                    (1..5).map(|it| format!("10.{number}.{it}.0/28").parse::<ipnet::IpNet>().unwrap()),
                );
            })
        };
        let nodes = [announcing(0, "Established", None), announcing(1, "Idle", Some("it says \u{1b}[2J"))];
        let pod = Attachment {
            pod: Some(podwire_model::ObjectName::new("shop", "web")),
            host_ports: serde_json::from_value(
                json!([{"protocol": "TCP", "hostPort": 80, "containerPort": 8080}]),
            )
            .unwrap(),
            bandwidth: serde_json::from_value(
                json!({"egress": {"bitsPerSecond": 10_000_000, "burstBits": 0}}),
            )
            .unwrap(),
            ..Attachment::default()
        };
        insta::assert_snapshot!(
            render(Page::default(), &nodes, &[("node-1".into(), pod)], "in the lab").text()
        );
    }

    #[test]
    fn json_has_the_same_keys_for_a_node_that_answers_and_one_that_does_not() {
        let nodes = [node(0, |_| {}), Answer { node: "node-1".into(), outcome: Err(Failure::NoAgent) }];
        insta::assert_snapshot!(page::json(&Document::new(false, "status", &nodes)).unwrap());
    }
}
