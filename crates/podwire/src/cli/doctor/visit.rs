//! Asks the nodes: through their agents, or by looking at the one that this runs on.

use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use podwire_diagnose::doctor::{self, NodeView, Observed, Reach, plan_paths};
use podwire_model::Name;
use podwire_model::control::{Reply, Request};
use podwire_model::facts::Facts;
use podwire_model::inspection::{Inspection, Seen};
use podwire_model::probe::{Check, Finding, Place};

use super::progress::Progress;
use crate::cli::agents::{AT_ONCE, Agents, Answer, Pick, pick_status, socket};
use crate::cli::survey::{capable_pods, pick_capable};

/// For an echo from another node.
const WAIT: Duration = Duration::from_secs(1);
const LOCAL_PATIENCE: Duration = Duration::from_secs(10);

pub async fn all(agents: &Agents, progress: &Progress) -> Observed {
    progress.step("Inspecting the nodes", agents.count());
    let inspected =
        stream::iter(agents.names()).map(async |node| (node.clone(), inspect(agents, node).await));
    let nodes = inspected.buffer_unordered(AT_ONCE).inspect(|_| progress.advance()).collect().await;
    let mut observed = Observed { at: now(), nodes };

    let plan = plan_paths(&observed);
    progress.step("Sending packets between the nodes", plan.len());
    let probed = stream::iter(&plan).map(async |(node, peers)| (node, probe(agents, node, peers).await));
    let probed: Vec<_> = probed.buffer_unordered(AT_ONCE).inspect(|_| progress.advance()).collect().await;
    for (node, NodeView { paths, listeners, .. }) in probed {
        let view = observed.nodes.entry(node.clone()).or_default();
        (view.paths, view.listeners) = (paths, listeners);
    }
    observed
}

fn now() -> Option<i64> {
    SystemTime::UNIX_EPOCH.elapsed().ok().map(|since| since.as_secs() as i64)
}

fn seen<T>(answer: Answer<T>) -> Seen<T> {
    answer.outcome.map_err(|failure| failure.message().into())
}

async fn inspect(agents: &Agents, node: &Name) -> NodeView {
    let pick = |reply| if let Reply::Inspection(inspection) = reply { Some(*inspection) } else { None };
    let (status, inspection) = tokio::join!(
        agents.ask_one(node, &Request::Status, pick_status),
        agents.ask_one(node, &Request::Inspect, pick)
    );
    let status = seen(status).map(|status| *status);
    // An agent's silence is told once.
    let inspection = Some(seen(inspection)).filter(|inspection| inspection.is_ok() || status.is_ok());
    let capable = match &status {
        Ok(status) => Some(capable_pods(agents, node, status).await),
        Err(_) => None,
    };
    NodeView { status: Some(status), inspection, capable, ..NodeView::default() }
}

async fn probe(agents: &Agents, node: &Name, peers: &[(Name, IpAddr, IpAddr)]) -> NodeView {
    let first = probe_once(agents, node, peers).await;
    let is_well = |path: &doctor::Path| path.inner.largest == Some(path.inner.mtu);
    // One lost packet is no finding.
    match first.paths.iter().flatten().flatten().all(is_well) {
        true => first,
        false => probe_once(agents, node, peers).await,
    }
}

async fn probe_once(agents: &Agents, node: &Name, peers: &[(Name, IpAddr, IpAddr)]) -> NodeView {
    let targets = peers.iter().flat_map(|&(_, inner, outer)| [inner, outer]);
    let echoes = targets.map(|to| Check::PathMtu { from: Place::Node, to, wait: WAIT });
    let request = Request::Examine([Check::AllListeners].into_iter().chain(echoes).collect());
    let pick = |reply| if let Reply::Findings(findings) = reply { Some(findings) } else { None };
    let mut findings = seen(agents.ask_one(node, &request, pick).await).map(Vec::into_iter);
    let mut next = || match findings.as_mut().map(Iterator::next) {
        Ok(Some(Finding::Unchecked(why))) => Err(why),
        Ok(finding) => Ok(finding),
        Err(why) => Err(why.clone()),
    };
    let other = || "the agent's reply is not understood".to_owned();
    let listeners = next().and_then(|finding| match finding {
        Some(Finding::AllListeners(all)) => Ok(all.into_iter().collect()),
        _ => Err(other()),
    });
    let mut reach = |address| match next()? {
        Some(Finding::PathMtu { mtu, largest }) => Ok(Reach { address, mtu, largest }),
        _ => Err(other()),
    };
    let path = |(peer, inner, outer): &(Name, _, _)| {
        Ok(doctor::Path { peer: peer.clone(), inner: reach(*inner)?, outer: reach(*outer)? })
    };
    NodeView {
        paths: Some(peers.iter().map(path).collect()),
        listeners: Some(listeners),
        ..NodeView::default()
    }
}

/// Adds this machine, under its Node's name if the cluster is known.
pub async fn this_node(root: &Path, facts: Option<&Facts>, observed: &mut Observed) -> Result<()> {
    let inspection = podwire_node::inspect::from_host(root);
    let socket = root.join(socket::local().strip_prefix("/")?);
    // Only root may ask, and to anyone else a silent agent would look like a dead one.
    let status = match socket.exists() && inspection.firewall.is_ok() {
        true => Some(ask_here(&socket, &Request::Status, pick_status).await.map(|status| *status)),
        false => None,
    };
    // An agent that was uninstalled leaves its socket behind.
    let status = status.filter(|status| {
        status.is_ok() || inspection.cni.network().is_none_or(|it| it.has_plugin("podwire"))
    });
    let name = match (facts.filter(|facts| !facts.nodes.is_empty()), &status) {
        (_, Some(Ok(status))) => status.node.clone(),
        (Some(facts), _) => own_node(facts, &inspection).context(
            "no Node of the cluster has an address of this machine; run --node on one of its nodes, or alone",
        )?,
        _ => host_name(root),
    };
    let view = observed.nodes.entry(name).or_default();
    view.inspection = Some(Ok(inspection));
    if view.capable.is_none() && matches!(status, Some(Ok(_))) {
        view.capable = Some(ask_here(&socket, &Request::Pods, pick_capable).await);
    }
    view.status = view.status.take().or(status);
    observed.at = observed.at.or_else(now);
    Ok(())
}

async fn ask_here<T>(socket: &Path, request: &Request, pick: Pick<T>) -> Seen<T> {
    let reply = tokio::time::timeout(LOCAL_PATIENCE, socket::ask(socket, request)).await;
    let line = reply
        .map_err(|_| format!("no answer within {LOCAL_PATIENCE:?}"))?
        .map_err(|error| format!("{error:#}"))?;
    serde_json::from_slice(&line).ok().and_then(pick).ok_or("the agent's reply is not understood".into())
}

fn own_node(facts: &Facts, inspection: &Inspection) -> Option<Name> {
    let held: Vec<IpAddr> =
        inspection.links.iter().flatten().flat_map(|link| &link.addresses).map(|it| it.addr()).collect();
    let own =
        facts.nodes.iter().find(|node| node.addresses.first().is_some_and(|address| held.contains(address)));
    own.map(|node| node.name.clone())
}

fn host_name(root: &Path) -> Name {
    let text = std::fs::read_to_string(root.join("etc/hostname")).unwrap_or_default();
    text.split_whitespace().next().unwrap_or("(this one)").into()
}
