//! A record as one line, for people or as JSON.

use std::io::{self, Write as _};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use podwire_model::flow::{
    Denial, Dialled, End, EndKind, Entry, Filter, Flow, Loss, LossCause, Sighting, Verdict,
};
use podwire_model::{Name, ObjectRef};
use serde::Serialize;

use crate::cli::page::{BAD, DOUBTFUL, FAINT, Format, GOOD, Page, Text, json_line};

/// JSON has them all.
const MOST_POLICIES: usize = 8;

pub struct Printer {
    format: Format,
    filter: Filter,
    zone: TimeZone,
    node_width: usize,
}

#[derive(Serialize)]
struct Dated<'a> {
    time: String,
    #[serde(flatten)]
    entry: &'a Entry,
}

impl Printer {
    pub fn new<'a>(format: Format, filter: Filter, nodes: impl Iterator<Item = &'a Name>) -> Printer {
        let node_width = nodes.map(|node| node.len()).max().unwrap_or(0);
        Printer { format, filter, zone: TimeZone::system(), node_width }
    }

    /// Those that the filter admits, now that they have their names. Says whether anybody still reads.
    pub async fn print(&self, entries: &[Arc<Entry>]) -> Result<bool> {
        if entries.is_empty() {
            return Ok(true);
        }
        let admitted = entries.iter().filter(|entry| self.filter.admits(entry));
        let text: String = match self.format {
            Format::Json => admitted
                .map(|entry| json_line(&Dated { time: format!("{:.3}", time(entry)), entry }))
                .collect::<Result<_>>()?,
            Format::Table => {
                let mut page = Page::for_stdout();
                page.rows(&admitted.map(|entry| self.row(entry)).collect::<Vec<_>>());
                page.text().into()
            }
        };
        // On another thread, so that a pager does not make the nodes seem silent.
        let write = move || io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush());
        match tokio::task::spawn_blocking(write).await? {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            outcome => outcome.map(|()| true).context("cannot write the output"),
        }
    }

    fn row(&self, entry: &Entry) -> Vec<Text> {
        let (node, (style, word), story) = match entry {
            Entry::Lost(loss) => (&loss.node, (DOUBTFUL, "lost"), lost(loss)),
            Entry::Flow(flow) => {
                let verdict = match flow.verdict {
                    Verdict::Opened => (GOOD, "opened"),
                    Verdict::Audited => (DOUBTFUL, "audited"),
                    Verdict::Dropped => (BAD, "dropped"),
                    Verdict::Refused => (BAD, "refused"),
                };
                (&flow.node, verdict, story(flow))
            }
        };
        vec![
            Text::new(FAINT, time(entry).to_zoned_datetime(self.zone.clone()).strftime("%H:%M:%S%.3f")),
            Text::plain(format_args!("{:1$}", node.as_str(), self.node_width)),
            Text::new(style, format_args!("{word:7}")),
            Text::plain(story),
        ]
    }
}

/// Ends when the reader of a pipe has gone, though there is nothing to write.
pub async fn stdout_closed() {
    let (open, closed) = tokio::sync::oneshot::channel::<()>();
    std::thread::spawn(move || {
        // Errors and hang-ups are told without being asked for.
        while poll(&mut [PollFd::new(io::stdout().as_fd(), PollFlags::empty())], PollTimeout::NONE).is_err() {
        }
        drop(open);
    });
    let _ = closed.await;
}

fn time(entry: &Entry) -> Timestamp {
    Timestamp::from_millisecond(entry.unix_millis()).unwrap_or_default()
}

fn story(flow: &Flow) -> String {
    let mut client = end(&flow.client);
    if flow.reason == Sighting::ForgedSource && flow.client.pod.is_some() {
        client += &format!(" as {}", flow.client.address);
    }
    let port = flow.server.port.map(|port| format!("{port}/")).unwrap_or_default();
    let protocol = if flow.protocol.parse::<u8>().is_ok() { "protocol " } else { "" };
    let (server, service) = match &flow.service {
        Some(service)
            if service.address == Some(flow.server.address) && flow.server.kind == EndKind::Service =>
        {
            (format!("Service {}", service.name), None)
        }
        service => (end(&flow.server), service.as_ref().map(|service| by_way_of(service, &flow.server))),
    };
    let details: Vec<String> = (flow.names.iter().map(ToString::to_string).chain(service))
        .chain(flow.packet.iter().map(ToString::to_string))
        .collect();
    let details = if details.is_empty() { String::new() } else { format!(" ({})", details.join(", ")) };
    let request = flow.request.as_ref().map(|it| format!(" {} {}", it.method, it.path)).unwrap_or_default();
    let repeats = if flow.count > 1 { format!(" x{}", flow.count) } else { String::new() };
    let why = why(flow).map(|why| format!("  {}: {why}", flow.reason.reason())).unwrap_or_default();
    format!("{client} -> {server} {port}{protocol}{}{details}{request}{repeats}{why}", flow.protocol)
}

fn end(end: &End) -> String {
    match (&end.pod, &end.node, end.kind) {
        (Some(pod), ..) => pod.to_string(),
        (None, Some(node), EndKind::Node) => format!("node {node}"),
        (None, Some(node), _) => format!("{} on {node}", end.address),
        (None, None, _) => end.address.to_string(),
    }
}

fn by_way_of(Dialled { name, address, port }: &Dialled, server: &End) -> String {
    match address.zip(*port).map(SocketAddr::from) {
        None => format!("behind Service {name}"),
        Some(dialled) if dialled.ip() == server.address && *port == server.port => format!("Service {name}"),
        Some(dialled) => format!("via Service {name}:{}", dialled.port()),
    }
}

fn why(flow: &Flow) -> Option<String> {
    let plain = match flow.reason {
        Sighting::Opened => return None,
        Sighting::EgressAudit | Sighting::IngressAudit | Sighting::EgressPolicy | Sighting::IngressPolicy => {
            return flow.policy.as_ref().map(denial);
        }
        Sighting::HttpPolicy | Sighting::HttpAudit => {
            return flow.policy.as_ref().map(|policy| match policy {
                Denial::Isolated { policies } => format!("not allowed by {}", list(policies)),
                other => denial(other),
            });
        }
        Sighting::NotHttp => "an HTTPPolicy selects the port, and this was no valid request in plain HTTP",
        Sighting::NoGuard => {
            "an HTTPPolicy selects the port, and the guard is down or the connection is older"
        }
        Sighting::NoConnection => "it belongs to no connection, and the pod is isolated",
        Sighting::Unmasqueraded => "it belongs to no connection, and would leave with the pod's own address",
        Sighting::ForgedSource => "the source address is not the sender's",
        Sighting::ForgedTunnel => "only nodes may send tunnel packets",
        Sighting::ToLoopback => "the node's loopback is not open to others",
        Sighting::SourceRange => "the client is not in loadBalancerSourceRanges",
        Sighting::NoService => "no Service has this address",
        Sighting::NoServicePort => "the Service has no such port",
        Sighting::NoEndpoint => "the Service has no ready endpoint",
        Sighting::NoLocalEndpoint => "the traffic policy is Local, and no endpoint is on this node",
    };
    Some(plain.into())
}

fn denial(denial: &Denial) -> String {
    match denial {
        Denial::Rule { rule } => format!("denied by {rule}"),
        Denial::Isolated { policies } => format!("isolated by {}", list(policies)),
        Denial::Held => "the pod is held until the agent knows its policies".into(),
        Denial::Changed { policies } if policies.is_empty() => {
            "the pod or its policies have gone since".into()
        }
        Denial::Changed { policies } => format!("allowed a moment later, under {}", list(policies)),
    }
}

/// `NetworkPolicy shop/a, shop/b`
fn list(policies: &[ObjectRef]) -> String {
    let mut kind = None;
    let shown = policies.iter().take(MOST_POLICIES).map(|policy| {
        if kind.replace(policy.kind) == Some(policy.kind) {
            policy.name.to_string()
        } else {
            policy.to_string()
        }
    });
    let shown = shown.collect::<Vec<_>>().join(", ");
    match policies.len().saturating_sub(MOST_POLICIES) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

fn lost(Loss { cause, reason, count, .. }: &Loss) -> String {
    let records = if *count == 1 { "record" } else { "records" };
    let of = reason.map(|reason| format!(" of {}", reason.reason())).unwrap_or_default();
    let why = match cause {
        LossCause::Flood => "more than the node can report",
        LossCause::SlowReader => "this output was read too slowly",
    };
    format!("{count} {records}{of}: {why}")
}
