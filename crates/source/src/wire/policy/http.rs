//! HTTPPolicy, `v1alpha1`. As a custom resource it has no protobuf form.
//!
//! Unknown fields are noticed: one may be a misspelt restriction, or a newer podwire's.

use podwire_model::cluster::Object;
use podwire_model::http::policy::{self, HttpRule, PathRule, Requests, TcpPort};
use podwire_model::http::{Resource, normalise};
use podwire_model::labels::Selector;
use podwire_model::{Name, ObjectName};
use serde::Deserialize;
use serde_json::Value;

use super::cluster::Unknown;
use super::network::Peer;
use super::selector::LabelSelector;
use super::{Fault, Faults, numbered, port_name, port_number, usable};
use crate::wire::common::Written;
use crate::wire::{Check, Encoded, Meta, Wire};

const MAX_PORTS: usize = 64;
const MAX_RULES: usize = 100;
/// Of a rule's clients, of its methods and of its paths.
const MAX_ITEMS: usize = 100;
const LONGEST_METHOD: usize = 32;
const LONGEST_PATH: usize = 1024;
const ALL_CLOSED: &str = "every TCP port of the pods that it may select is closed";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct HttpPolicy {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    pod_selector: LabelSelector,
    ports: Vec<Written>,
    rules: Vec<Rule>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rule {
    from: Option<Vec<Client>>,
    methods: Option<Vec<String>>,
    paths: Option<Vec<Path>>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Deserialize)]
struct Client {
    #[serde(flatten)]
    peer: Peer,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Path {
    exact: Option<String>,
    prefix: Option<String>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Wire for HttpPolicy {
    const MEANWHILE: &str = "it closes every port that it may select";

    fn validate(self, _: &Meta, check: &mut Check) -> Option<Object> {
        let mut faults = Faults::default();
        let object = self.spec.read(check.name(), &mut faults);
        faults.tell(check);
        Some(object)
    }

    fn stand_in(name: ObjectName, encoded: Encoded<'_>) -> Option<Object> {
        let spec = match encoded {
            Encoded::Json(object) => object.get("spec").unwrap_or(&Value::Null),
            Encoded::Protobuf(_) | Encoded::CutShort(_) => &Value::Null,
        };
        let spec = Spec {
            pod_selector: LabelSelector::deserialize(&spec["podSelector"]).unwrap_or_default(),
            ports: Vec::deserialize(&spec["ports"]).unwrap_or_default(),
            ..Spec::default()
        };
        Some(spec.read(name, &mut Faults::default()))
    }
}

impl Spec {
    fn read(&self, name: ObjectName, faults: &mut Faults) -> Object {
        let mut unclear = Vec::from_iter(self.unknown.check("spec").err());
        let pods = self.pod_selector.widened("spec.podSelector", &mut unclear);
        if self.rules.len() > MAX_RULES {
            let cause = format!("has over {MAX_RULES} rules");
            unclear.push(Fault::new("TooLarge", "spec.rules", cause, "split the policy into several"));
        }
        let written = if unclear.is_empty() { &self.rules[..] } else { &[] };
        faults.add(unclear, "the policy guards every pod that it may select, and allows nothing");
        let ports = self.ports().map_err(|fault| faults.add([fault], ALL_CLOSED)).ok();
        let own = Selector::namespace(name.namespace.clone());
        let rules = numbered("spec.rules", written).enumerate();
        let rules =
            rules.filter_map(|(index, (field, rule))| rule.read(index, &field, &own, faults)).collect();
        Object::Http(Box::new(Resource::Policy(policy::HttpPolicy { name, pods, ports, rules })))
    }

    fn ports(&self) -> Result<Vec<TcpPort>, Fault> {
        if !(1..=MAX_PORTS).contains(&self.ports.len()) {
            let cause = format!("has {} ports, and must have from 1 to {MAX_PORTS}", self.ports.len());
            return Err(Fault::new("InvalidPort", "spec.ports", cause, "list the ports that serve HTTP"));
        }
        let read = |(field, port): (String, &Written)| match port {
            Written::Number(number) => port_number(&field, *number).map(TcpPort::Number),
            Written::Name(name) => port_name(&field, name).map(TcpPort::Named),
        };
        numbered("spec.ports", &self.ports).map(read).collect()
    }
}

impl Rule {
    fn read(&self, index: usize, field: &str, own: &Selector, faults: &mut Faults) -> Option<HttpRule> {
        let unknown =
            self.unknown.check(field).map_err(|fault| faults.add([fault], "the rule allows nothing"));
        let peers = list(&format!("{field}.from"), &self.from, faults, |field, client| {
            client.unknown.check(field).and_then(|()| client.peer.read(field, own))
        });
        let methods = list(&format!("{field}.methods"), &self.methods, faults, |field, it| method(field, it));
        let paths = list(&format!("{field}.paths"), &self.paths, faults, |field, path| path.read(field));
        unknown.ok()?;
        Some(HttpRule { index, peers: peers?, requests: Requests { methods: methods?, paths: paths? } })
    }
}

/// Empty for a list that is not there, which matches all. Absent for one that matches nothing.
fn list<W, T>(
    field: &str,
    written: &Option<Vec<W>>,
    faults: &mut Faults,
    read: impl Fn(&str, &W) -> Result<T, Fault>,
) -> Option<Vec<T>> {
    let Some(written) = written else { return Some(Vec::new()) };
    let fault = match written.len() {
        0 => Fault::new("EmptyList", field, "is empty", "fill it, or leave it out to match all"),
        1..=MAX_ITEMS => {
            let mut refused = Vec::new();
            let kept =
                usable(numbered(field, written).map(|(field, it)| read(&field, it)).collect(), &mut refused);
            faults.add(refused, "it matches nothing");
            return kept;
        }
        _ => Fault::new(
            "TooLarge",
            field,
            format!("has over {MAX_ITEMS} items"),
            "split the rule into several",
        ),
    };
    faults.add([fault], "the rule allows nothing");
    None
}

fn method(field: &str, text: &str) -> Result<Name, Fault> {
    let is_method = (1..=LONGEST_METHOD).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-');
    let refused = || Fault::value("InvalidMethod", field, text, "write a method in capitals, such as GET");
    is_method.then(|| text.into()).ok_or_else(refused)
}

impl Path {
    fn read(&self, field: &str) -> Result<PathRule, Fault> {
        self.unknown.check(field)?;
        let settled = |key: &str, text: &str| {
            let fix =
                "write a path of up to 1024 bytes such as /api/v1, without a query, a star or dot segments";
            let plain = text.len() <= LONGEST_PATH
                && !text.contains(['?', '*'])
                && !text.replace("%2e", ".").replace("%2E", ".").split('/').any(|it| it == "." || it == "..");
            let path = normalise(text).ok().filter(|_| plain);
            path.map(String::from)
                .ok_or_else(|| Fault::value("InvalidPath", &format!("{field}.{key}"), text, fix))
        };
        match (&self.exact, &self.prefix) {
            (Some(exact), None) => settled("exact", exact).map(PathRule::Exact),
            (None, Some(prefix)) => {
                settled("prefix", prefix).map(|it| PathRule::Prefix(it.trim_end_matches('/').into()))
            }
            _ => Err(Fault::new(
                "InvalidPath",
                field,
                "must have either exact or prefix",
                "give it one of the two",
            )),
        }
    }
}
