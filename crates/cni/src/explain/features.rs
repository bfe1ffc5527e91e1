//! What pods need of a network, and which plugin of a chain gives it.

use serde::Serialize;
use serde_json::Value;

use super::{Entry, word};
use crate::native::TYPE as PODWIRE;
use crate::native::capabilities::PORT_MAPPINGS;
use crate::native::chain::{declares, field, shaped_by};

/// Well-known plugins that give a pod its interface.
pub(super) const WIRING: [&str; 7] = [PODWIRE, "bridge", "ptp", "macvlan", "ipvlan", "vlan", "host-device"];
/// Well-known plugins that work on what an earlier one has made.
pub(super) const CHAINED: [&str; 8] =
    ["portmap", "bandwidth", "tuning", "firewall", "sbr", "vrf", "istio-cni", "linkerd-cni"];

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Feature {
    pub name: &'static str,
    /// None if no plugin is known to serve it.
    pub served_by: Option<String>,
    pub line: Option<usize>,
    /// How to get what is missing.
    pub advice: Option<String>,
}

/// A plugin's type and the line that makes it serve.
type Server<'a> = Option<(&'a str, usize)>;

pub(super) fn of(entries: &[Entry]) -> Vec<Feature> {
    let is_known =
        |entry: &Entry| entry.kind == "loopback" || WIRING.iter().chain(&CHAINED).any(|&it| it == entry.kind);
    // What flannel, Calico and their like do is set up elsewhere.
    let stranger = entries.first().filter(|first| !is_known(first));
    let podwire = entries.iter().any(|entry| entry.kind == PODWIRE);
    let feature = |name, server: Server, advice: String| Feature {
        name,
        served_by: server.map(|(kind, _)| kind.to_owned()),
        line: server.map(|(_, line)| line),
        advice: server.is_none().then_some(advice),
    };
    let basic = |name, serves: for<'a> fn(&'a Entry<'a>) -> Server<'a>, advice: &str| {
        let server = entries
            .iter()
            .find_map(|entry| if entry.kind == PODWIRE { itself(entry) } else { serves(entry) });
        let unknown = stranger.map(|it| format!("{} may serve it; this file does not say", it.kind));
        feature(name, server, unknown.unwrap_or(advice.into()))
    };
    let capability = |name, serves: fn(&Value) -> bool, capability, plugin| {
        let declaration = format!(r#""capabilities": {{"{capability}": true}}"#);
        let advice = match entries.iter().any(|entry| entry.kind == plugin) {
            true => format!("give {plugin} {declaration}"),
            false if podwire => format!("give {PODWIRE} {declaration}"),
            false => format!(r#"chain {{"type": "{plugin}", {declaration}}}"#),
        };
        feature(name, entries.iter().find(|entry| serves(entry.object)).and_then(itself), advice)
    };
    let wiring = stranger.or(entries.iter().find(|entry| WIRING.contains(&entry.kind)));
    vec![
        feature(
            "interface",
            wiring.and_then(itself),
            "start the chain with podwire, bridge or their like".into(),
        ),
        basic("addresses", addresses, r#"add "ipam": {"type": "host-local", "subnet": ...}"#),
        basic("default route", default_route, r#"add "routes": [{"dst": "0.0.0.0/0"}] to ipam"#),
        basic("masquerade", masquerade, r#"set "ipMasq": true, unless your routers know the pods' range"#),
        capability("host ports", |plugin| declares(plugin, PORT_MAPPINGS), PORT_MAPPINGS, "portmap"),
        capability("bandwidth limits", |plugin| shaped_by(plugin).is_some(), "bandwidth", "bandwidth"),
        basic("network policy", |_| None, "needs an agent on each node, such as podwire's"),
    ]
}

fn itself<'a>(entry: &Entry<'a>) -> Server<'a> {
    Some((entry.kind, entry.line()))
}

fn addresses<'a>(entry: &'a Entry) -> Server<'a> {
    Some((entry.ipam()?, entry.lines.of(&["ipam", "type"])))
}

fn default_route<'a>(entry: &'a Entry) -> Server<'a> {
    if entry.is_set("isDefaultGateway") {
        return Some((entry.kind, entry.lines.of(&["isDefaultGateway"])));
    }
    if entry.ipam()? == "dhcp" {
        return addresses(entry);
    }
    let routes = field(field(entry.object, "ipam")?, "routes")?.as_array()?;
    let index =
        routes.iter().position(|route| word(route, "dst").is_some_and(|range| range.ends_with("/0")))?;
    Some((entry.ipam()?, entry.lines.of(&["ipam", "routes", &index.to_string()])))
}

fn masquerade<'a>(entry: &'a Entry) -> Server<'a> {
    entry.is_set("ipMasq").then(|| (entry.kind, entry.lines.of(&["ipMasq"])))
}
