//! Lookups that fail for the resolver that is asked, whatever the name.

use std::net::IpAddr;

use podwire_model::Protocol;
use podwire_model::dns::DNS_PORT;
use podwire_model::facts::DnsPolicy;
use podwire_model::probe::{DnsAnswer, Tried};
use serde_json::json;

use super::ends::{self};
use super::{Backend, Layer, Status, Step, Target, Walk};
use crate::Fix;

impl<'a> Walk<'a> {
    /// The name would resolve with the usual resolv.conf, and does not with the client's.
    pub(super) fn wrong_resolver(&self, name: &str, full: &str, asks_cluster: bool) -> Step {
        let Some(pod) = self.source.pod else {
            let Some((_, Target::Service(service))) = self.predict(&self.cluster_resolver(), name) else {
                return Step::broken(
                    Layer::Dns,
                    "a node does not use cluster DNS",
                    Fix::words("dial an address"),
                );
            };
            let host = self
                .source
                .choose(&service.cluster_ips)
                .map_or(service.name.to_string(), |it| it.to_string());
            let cause = format!("a node does not use cluster DNS, so {name} does not resolve there");
            return Step::broken(Layer::Dns, cause, self.question.redial_host(&host));
        };
        if asks_cluster {
            let cause = format!(
                "the search path in the dnsConfig of {} does not lead from {name} to {full}",
                pod.name
            );
            return Step::broken(Layer::Dns, cause, self.question.redial_host(full));
        }
        let policy = if pod.host_network { "ClusterFirstWithHostNet" } else { "ClusterFirst" };
        let fix = Fix::patch_template(
            format_args!("set dnsPolicy to {policy}"),
            pod,
            json!({"spec": {"dnsPolicy": policy}}),
        );
        let how = match pod.dns.policy {
            DnsPolicy::ClusterFirst => {
                "is on the host's network, where dnsPolicy ClusterFirst means the node's resolver"
            }
            DnsPolicy::Default => "has dnsPolicy Default, which means the node's resolver",
            DnsPolicy::ClusterFirstWithHostNet | DnsPolicy::None => {
                "has dnsPolicy None, and a resolver of its own"
            }
        };
        let step = match pod.dns.policy {
            // That resolver may well forward to the cluster's.
            DnsPolicy::None if self.witness.absence().is_some() => {
                Step::unknown(Layer::Dns, format_args!("{} {how}", pod.name))
            }
            _ => Step::broken(Layer::Dns, format_args!("{} {how}", pod.name), fix),
        };
        step.because([format!("only cluster DNS knows {full}")]).at(ends::origin(self.cluster, pod))
    }

    pub(super) fn failed_upstream(&self, failure: &Tried, asks_cluster: bool) -> Step {
        let (name, server) = (&failure.name, failure.server);
        let what = match &failure.answer {
            DnsAnswer::Failure(code) => format!("{server} answers {code} for {name}"),
            DnsAnswer::Unreachable(why) => format!("the query to {server} for {name} fails: {why}"),
            _ => format!("{server} gives no answer for {name}"),
        };
        if !asks_cluster {
            return Step::broken(
                Layer::Dns,
                what,
                Fix::words("repair that DNS server, or give the client another"),
            );
        }
        let status = self.source.node.as_ref().and_then(|node| self.status_of(node).ok());
        let faults = status.into_iter().flat_map(|status| &status.faults);
        let fault = faults
            .filter(|fault| fault.contains("dns.upstreams") || fault.contains("dns.stubDomains"))
            .find_map(|it| it.split(';').next());
        let fix = match self.cluster.settings.as_ref().is_none_or(|settings| settings.dns.enabled) {
            true => {
                Fix::helm("name a working outside resolver in place of ADDRESS", "dns.upstreams={ADDRESS}")
            }
            false => Fix::words("name a working outside resolver in the `forward` line of CoreDNS"),
        };
        let cause = fault.unwrap_or("cluster DNS gets no answer from its upstream, so outside names fail");
        Step::broken(Layer::Dns, cause, fix)
            .because([what, "it does answer for the cluster's own names".into()])
    }

    pub(super) fn silent_server(&self, server: IpAddr) -> Step {
        let port = Some((Protocol::Udp, DNS_PORT));
        let local = self.compiled().tables().network.dns_addresses.contains(&server);
        let backend =
            Backend { address: server, port, pod: None, node: self.source.node.clone().filter(|_| local) };
        let cause = format!("cluster DNS at {server} does not answer");
        match self.trace(&[&self.leg(None, backend, 0)], 0).pop().and_then(|traced| traced.fault) {
            Some(step) => Step {
                layer: Layer::Dns,
                text: format!("{cause}: {}", step.text),
                status: Status::Broken,
                ..step
            },
            None => {
                Step::broken(Layer::Dns, cause, Fix::command("check the DNS servers", ["podwire", "doctor"]))
            }
        }
    }
}
