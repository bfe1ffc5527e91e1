//! How a lab, and a change to it, are shown.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use podwire_lab::{Description, PodSummary, ServiceSummary, UrlSummary};
use podwire_model::ObjectName;
use podwire_source::simulate::Applied;

use crate::cli::page::{DOUBTFUL, FAINT, GOOD, Page, Text};

/// Kinds that concern the network, and that a lab accepts without acting on them.
const NOT_ENFORCED: [&str; 2] = ["AdminNetworkPolicy", "BaselineAdminNetworkPolicy"];

/// As `lab exec` takes it.
pub fn short(name: &ObjectName) -> String {
    if name.namespace == "default" { name.name.to_string() } else { name.to_string() }
}

pub fn tables(page: &mut Page, lab: &Description) {
    let hosts = lab.hosts.iter().map(|host| vec![Text::plain(&host.name), Text::list(&host.addresses)]);
    page.table(&["HOST", "ADDRESSES"], hosts.collect());
    if lab.pods.is_empty() {
        page.say(Text::new(FAINT, "There are no pods."));
    } else {
        page.table(&["POD", "NODE", "STATE", "ADDRESSES", "PORTS"], lab.pods.iter().map(pod).collect());
    }
    page.table(&["SERVICE", "CLUSTER-IP", "PORTS"], lab.services.iter().map(service).collect());
    if !lab.urls.is_empty() {
        let row = |it: &UrlSummary| {
            let route = format!("{} {}", it.route.kind, short(&it.route.name));
            vec![Text::plain(url(it, &it.host)), Text::list(&it.addresses), Text::plain(route)]
        };
        page.table(&["URL", "ADDRESSES", "ROUTE"], lab.urls.iter().map(row).collect());
    }
}

fn url(UrlSummary { tls, port, path, .. }: &UrlSummary, host: &str) -> String {
    let (scheme, usual) = if *tls { ("https", 443) } else { ("http", 80) };
    let port = if *port == usual { String::new() } else { format!(":{port}") };
    format!("{scheme}://{host}{port}{path}")
}

fn pod(pod: &PodSummary) -> Vec<Text> {
    vec![
        Text::plain(short(&pod.name)),
        Text::plain(&pod.node),
        Text::new(if pod.state == "Ready" { GOOD } else { DOUBTFUL }, &pod.state),
        Text::list(&pod.addresses),
        Text::list(&pod.ports),
    ]
}

fn service(service: &ServiceSummary) -> Vec<Text> {
    let addresses = match &service.external_name {
        Some(target) => Text::plain(format_args!("alias of {target}")),
        None if service.cluster_ips.is_empty() => Text::plain("headless"),
        None => Text::list(&service.cluster_ips),
    };
    vec![Text::plain(short(&service.name)), addresses, Text::list(&service.ports)]
}

pub fn outcome(page: &mut Page, applied: &Applied) {
    let (unenforced, skipped): (BTreeMap<_, _>, _) =
        applied.skipped.clone().into_iter().partition(|(kind, _)| NOT_ENFORCED.contains(&kind.as_str()));
    let mut lines = Vec::new();
    for (style, heading, counts) in [
        (GOOD, "Applied:", &applied.used),
        (FAINT, "Skipped:", &skipped),
        (DOUBTFUL, "Not enforced:", &unenforced),
    ] {
        let counts: Vec<String> = counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        if !counts.is_empty() {
            lines.push(vec![Text::new(style, heading), Text::plain(counts.join(", "))]);
        }
    }
    if applied.used.is_empty() && !applied.skipped.is_empty() {
        lines.push(vec![
            Text::new(DOUBTFUL, "Warning:"),
            Text::plain("the manifests have no workload or Service"),
        ]);
    }
    lines.extend(applied.warnings.iter().map(|it| vec![Text::new(DOUBTFUL, "Warning:"), Text::plain(it)]));
    page.rows(&lines);
}

/// A command to try first.
pub fn suggestion(lab: &Description, flag: &str) -> Option<String> {
    lab.urls.iter().find_map(|url| from_outside(url, flag)).or_else(|| between_pods(lab, flag))
}

/// Only for a URL that a shell takes as it is.
fn from_outside(summary: &UrlSummary, flag: &str) -> Option<String> {
    let url = url(summary, &summary.host.replace('*', "any"));
    let to = SocketAddr::new(*summary.addresses.first()?, summary.port);
    let options = if summary.tls { "-sk" } else { "-s" };
    (url.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/:.-_".contains(&byte)))
        .then(|| format!("podwire lab exec{flag} outside -- curl {options} --connect-to ::{to} {url}"))
}

fn between_pods(lab: &Description, flag: &str) -> Option<String> {
    let (service, port) = (lab.services.iter())
        .filter(|service| !service.cluster_ips.is_empty() && service.name.name != "kube-dns")
        .flat_map(|service| service.ports.iter().map(move |port| (&service.name, port)))
        .find(|(_, port)| port.protocol == podwire_model::Protocol::Tcp)?;
    let pod = lab.pods.iter().find(|pod| pod.name.namespace == service.namespace && pod.state == "Ready")?;
    Some(format!("podwire lab exec{flag} {} -- curl -s {}:{}", short(&pod.name), service.name, port.port))
}
