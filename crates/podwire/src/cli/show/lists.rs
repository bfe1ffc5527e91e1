//! The tables of routes, pods, Services and names.

use podwire_model::Family;
use podwire_model::host::Attachment;
use podwire_model::report::{FrontendReport, NameRecord, PodReport, RouteReport, ServiceReport};
use podwire_model::tables::{Action, FrontendKey, FrontendKind};

use super::{Lists, problem_row};
use crate::cli::page::{DOUBTFUL, FAINT, Page, Text, some_of};

pub fn routes(page: &mut Page, lists: &Lists<'_, RouteReport>) {
    let rows = lists.iter().flat_map(|&(node, routes)| {
        routes.iter().map(move |RouteReport { route, device }| {
            vec![
                Text::plain(node),
                Text::plain(route.range),
                Text::plain(&route.node),
                Text::plain(route.via),
                Text::plain(if route.tunnel { "vxlan" } else { "direct" }),
                Text::plain(device),
                Text::plain(route.mtu),
            ]
        })
    });
    page.table(&["NODE", "DESTINATION", "PEER", "VIA", "PATH", "DEVICE", "MTU"], rows.collect());
}

pub fn pods(page: &mut Page, lists: &Lists<'_, PodReport>) {
    let mut pods: Vec<_> =
        lists.iter().flat_map(|&(node, pods)| pods.iter().map(move |pod| (node, pod))).collect();
    pods.sort_by_key(|(_, pod)| &pod.attachment.pod);
    let any_capable = pods.iter().any(|(_, it)| it.attachment.has_capabilities());
    let rows = pods.into_iter().map(|(node, PodReport { attachment, fast_path })| {
        let container: String = attachment.container_id.chars().take(12).collect();
        let mut row = vec![
            Text::list(attachment.pod.as_ref().map(|pod| &pod.namespace)),
            attachment.pod.as_ref().map_or(Text::new(FAINT, container), |pod| Text::plain(&pod.name)),
            Text::plain(node),
            Text::list(&attachment.addresses),
            Text::plain(&attachment.link),
            Text::plain(attachment.mtu),
            Text::plain(if *fast_path { "on" } else { "off" }),
        ];
        row.extend(capability_cells(attachment).into_iter().filter(|_| any_capable));
        row
    });
    let mut headings = vec!["NAMESPACE", "POD", "NODE", "ADDRESSES", "HOST LINK", "MTU", "FAST PATH"];
    headings.extend(["HOST PORTS", "BANDWIDTH"].into_iter().filter(|_| any_capable));
    page.table(&headings, rows.collect());
}

/// Its host ports, and its limits.
pub fn capability_cells(pod: &Attachment) -> [Text; 2] {
    let ports = pod.host_ports.iter().map(ToString::to_string).reduce(|all, port| format!("{all}, {port}"));
    [Text::list(ports), Text::list(Some(pod.bandwidth).filter(|limits| !limits.is_unlimited()))]
}

pub fn names(page: &mut Page, lists: &Lists<'_, NameRecord>) {
    let mut records: Vec<_> = lists.iter().flat_map(|(_, records)| *records).collect();
    // From the last label, so that a Service's records stand together.
    records.sort_by(|a, b| a.name.rsplit('.').cmp(b.name.rsplit('.')).then_with(|| a.cmp(b)));
    let rows = records.into_iter().map(|NameRecord { name, record_type, ttl, data }| {
        vec![Text::plain(name), Text::plain(ttl), Text::plain(record_type), Text::plain(data)]
    });
    page.table(&["NAME", "TTL", "TYPE", "DATA"], rows.collect());
}

pub fn services(page: &mut Page, lists: &Lists<'_, ServiceReport>) {
    let mut services: Vec<_> = lists.iter().flat_map(|(_, services)| *services).collect();
    services.sort_by_key(|service| &service.name);
    let mut rows = Vec::new();
    for service in &services {
        let name = [Text::plain(&service.name.namespace), Text::plain(&service.name.name)];
        if service.frontends.is_empty() {
            rows.push([&name[..], &[Text::new(FAINT, "no rules")]].concat());
        }
        for frontend in in_order(service) {
            rows.push([&name[..], &identity(frontend), &[backends(frontend)]].concat());
        }
    }
    page.table(&["NAMESPACE", "SERVICE", "TYPE", "ADDRESS", "PORT NAME", "BACKENDS"], rows);
    page.rows(&services.iter().flat_map(|service| &service.problems).map(problem_row).collect::<Vec<_>>());
}

pub fn in_order(service: &ServiceReport) -> Vec<&FrontendReport> {
    let mut frontends: Vec<_> = service.frontends.iter().collect();
    frontends.sort_by_key(|frontend| (frontend.kind, frontend.key));
    frontends
}

/// Its type, its address and its port's name.
pub fn identity(frontend: &FrontendReport) -> [Text; 3] {
    let kind = match frontend.kind {
        FrontendKind::Dns => "DNS",
        FrontendKind::ClusterIp => "ClusterIP",
        FrontendKind::NodePort => "NodePort",
        FrontendKind::LoadBalancer => "LoadBalancer",
        FrontendKind::ExternalIp => "ExternalIP",
    };
    let key @ FrontendKey { port, protocol, .. } = frontend.key;
    let address = match (key.is_node_port(), key.family()) {
        (true, Family::V4) => format!("*:{port}/{protocol}"),
        (true, Family::V6) => format!("[*]:{port}/{protocol}"),
        (false, _) => key.to_string(),
    };
    let port_name = Some(&frontend.port_name).filter(|name| !name.is_empty());
    [Text::plain(kind), Text::plain(address), Text::list(port_name)]
}

fn backends(frontend: &FrontendReport) -> Text {
    let in_words = |action: &Action| match action {
        Action::Forward(backends) => some_of(backends.iter()),
        Action::Reject => "none: rejected".into(),
        Action::Drop => "none on this node: dropped".into(),
    };
    match (&frontend.wanted.action, &frontend.wanted.outside) {
        _ if frontend.kind == FrontendKind::Dns => Text::plain("the node's agent"),
        (Some(action @ Action::Forward(_)), Some(outside)) if outside != action => {
            Text::plain(format!("{} (from outside, {})", in_words(action), in_words(outside)))
        }
        (Some(action @ Action::Forward(_)), _) => Text::plain(in_words(action)),
        (Some(action), _) => Text::new(DOUBTFUL, in_words(action)),
        (None, _) => Text::new(FAINT, "-"),
    }
}
