//! HTTP policy: whether a port has a guard, whether that runs, and what it makes of the request.

use std::net::SocketAddr;

use ipnet::IpNet;
use podwire_model::addr::stable_hash;
use podwire_model::facts::Pod;
use podwire_model::gates::{Outcome, PolicyTables};
use podwire_model::http::policy::Guard;
use podwire_model::{Kind, Protocol};
use serde_json::{Value, json};

use super::allow::{label_if_bare, like, object_name, selection};
use super::policy::Party;
use super::{Layer, Leg, Status, Step, Walk};
use crate::words::some_of;
use crate::{Fix, http};

/// Of the rules that are for the client, as evidence.
const MOST_RULES: usize = 4;

impl<'a> Walk<'a> {
    /// With the guard down, the port is closed even to a handshake.
    pub(super) fn check_guard(&self, leg: &mut Leg<'a>) {
        let compiled = self.compiled();
        let Some((server, _)) = self.guard(&compiled.tables().policy, leg) else { return };
        let Some(pod) = leg.backend.pod.filter(|pod| self.not_in_force(pod).is_none()) else { return };
        let status = leg.examined.then(|| self.status_of(&pod.node).ok()?.policy.as_ref()?.http).flatten();
        leg.guarded = status.is_none_or(|guard| guard.running);
        if !leg.guarded {
            let (node, port, who) = (&pod.node, server.port(), self.who(pod));
            let cause = format!("the HTTP guard on {node} does not run, so port {port} of {who} is closed");
            leg.steps.push(Step::broken(Layer::HttpPolicy, cause, http::revive_guard(self.cluster, node)));
        }
    }

    pub(super) fn check_request(&self, leg: &mut Leg<'a>) {
        let compiled = self.compiled();
        let policy = &compiled.tables().policy;
        let Some(pod) = leg.backend.pod.filter(|pod| !pod.host_network) else { return };
        let Some((server, guard)) = self.guard(policy, leg) else {
            let is_tcp = matches!(leg.backend.port, Some((Protocol::Tcp, _)));
            let is_on = self.cluster.settings.as_ref().is_none_or(|it| it.http_policy.enabled);
            let gap = self.cluster.gap(Kind::HTTPPolicy, &pod.name.namespace).filter(|_| is_tcp && is_on);
            return leg.steps.extend(gap.map(|gap| {
                let text = format!("the HTTP policies of {} are not known", self.who(pod));
                Step::unchecked(Layer::HttpPolicy, text).because([&gap.cause])
            }));
        };
        let step = self.ruling(policy, leg, server, guard);
        let step = match self.not_in_force(pod) {
            Some((why, fix)) => Step::warning(Layer::HttpPolicy, why)
                .because([format!("in force, this would hold: {}", step.text)])
                .with_fix(fix),
            None if step.is_broken() && guard.audit => {
                let text = format!("audit mode lets through what policy denies: {}", step.text);
                Step { status: Status::Warning, text, ..step }
            }
            None => step,
        };
        leg.steps.push(step);
    }

    /// The pod itself and its own node never meet the guard.
    fn guard<'t>(&self, policy: &'t PolicyTables, leg: &Leg) -> Option<(SocketAddr, &'t Guard)> {
        let Some((Protocol::Tcp, port)) = leg.backend.port else { return None };
        let server = SocketAddr::new(leg.backend.address, port);
        let guard = policy.guard(server)?;
        (leg.client != server.ip() && !self.is_from_its_node(leg)).then_some((server, guard))
    }

    fn not_in_force(&self, pod: &Pod) -> Option<(String, Fix)> {
        let moving = |fix| {
            (
                format!("HTTP policy does not yet cover {}, which is still on the earlier network", pod.name),
                fix,
            )
        };
        (http::unenforced(self.cluster).map(|trouble| (trouble.cause, trouble.fix)))
            .or_else(|| self.still_to_move(pod).map(moving))
    }

    fn ruling(&self, policy: &PolicyTables, leg: &Leg, server: SocketAddr, guard: &Guard) -> Step {
        let (policies, port) = (some_of(&guard.policies), server.port());
        let client = match self.party(leg.client) {
            Party::Pod(pod) => self.who(pod),
            Party::Node(node, _) => format!("the node {node}"),
            Party::ClusterDns | Party::Address(_) => self.source.label.clone(),
        };
        let permits: Vec<_> = policy.permits_for(guard, leg.client).take(MOST_RULES).collect();
        let rules = permits.iter().map(|permit| format!("{permit} allows it {}", permit.requests));
        let origin = guard.policies.first().and_then(|it| self.cluster.origin(it.kind, &it.name));
        let request = match &self.question.request {
            Some(request) if request.tls => {
                let cause = format!("port {port} is guarded by {policies}, and the guard cannot read TLS");
                let fix = Fix::words("speak plain HTTP to that port, or take it out of the policy's ports");
                return Step::broken(Layer::HttpPolicy, cause, fix).at(origin);
            }
            Some(request) => request,
            None if permits.is_empty() => {
                let cause = format!("every request from {client} gets 403: no rule of {policies} is for it");
                return Step::broken(Layer::HttpPolicy, cause, self.permit(leg, guard, json!({}))).at(origin);
            }
            None => {
                let text = format!("only some requests pass {policies}; give a URL to ask about one");
                return Step::unchecked(Layer::HttpPolicy, text).because(rules);
            }
        };
        let line = request.line();
        match policy.judge_request(leg.client, server, &request.method, &request.path) {
            Some(ruling) if let (Outcome::Allowed, Some(permit)) = (ruling.outcome, ruling.permit) => {
                Step::ok(Layer::HttpPolicy, format_args!("{permit} allows {line}"))
            }
            _ => {
                // A policy takes a star for a wildcard that its author expects, and refuses it.
                let path = request.path.split_once('*').map_or(
                    json!({"exact": request.path}),
                    |(before, _)| json!({"prefix": before[..=before.rfind('/').unwrap_or_default()]}),
                );
                let fix = self.permit(leg, guard, json!({"methods": [request.method], "paths": [path]}));
                let cause = format!("{line} from {client} gets 403: no rule of {policies} allows it");
                let stranger = permits.is_empty().then_some("none of the rules is for this client");
                Step::broken(Layer::HttpPolicy, cause, fix).because(rules).because(stranger).at(origin)
            }
        }
    }

    /// The rules of all policies on a port add up, so one of its own leaves the others as they are.
    fn permit(&self, leg: &Leg, guard: &Guard, mut rule: Value) -> Fix {
        let Some(server) = leg.backend.pod else { return Fix::words("add a rule that allows it") };
        let namespace = &server.name.namespace;
        let block = |address| json!({"ipBlock": {"cidr": IpNet::from(address)}});
        let (client, peer, called) = match self.party(leg.client) {
            Party::Pod(pod) if pod.name.namespace == *namespace => {
                (Some(pod), json!({"podSelector": like(pod)}), pod.workload.name.to_string())
            }
            Party::Pod(pod) => {
                (Some(pod), selection(&pod.name.namespace, like(pod)), pod.workload.name.to_string())
            }
            Party::Node(node, address) => (None, block(address), node.to_string()),
            _ if leg.client.is_unspecified() => return Fix::words("add a rule that allows it"),
            _ => (None, block(leg.client), leg.client.to_string()),
        };
        let what = self.question.request.as_ref().map_or("any request".into(), |request| request.line());
        rule["from"] = json!([peer]);
        // The digest tells apart what the name's letters do not, so that no fix replaces another.
        let digest = stable_hash(format!("{rule}{}", guard.port).as_bytes()) as u32;
        let stem = object_name(&format!("{:.100}-from-{called:.100}", server.workload.name));
        let manifest = json!({
            "apiVersion": "podwire.io/v1alpha1",
            "kind": "HTTPPolicy",
            "metadata": {"name": format!("{stem}-{digest:08x}"), "namespace": namespace},
            "spec": {"podSelector": like(server), "ports": [guard.port], "rules": [rule]},
        });
        let mut fix =
            Fix::manifest(format_args!("let {called} send {what} to {}", server.workload.name), manifest);
        client.into_iter().chain([server]).for_each(|pod| label_if_bare(&mut fix, pod));
        fix
    }
}
