//! HTTPRoutes and GRPCRoutes.

use podwire_model::http::HostPattern;
use podwire_model::http::gateway::{self, Backend, Fault, Parent, Resource, Stored};
use podwire_model::{Kind, Name, ObjectName, ObjectRef};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Reference, Rest, Spec, at_most, decode, filters, host, invalid, matches};

const MAX_PARENTS: usize = 32;
const MAX_HOSTS: usize = 16;
const MAX_RULES: usize = 16;
/// In a whole route.
const MAX_MATCHES: usize = 128;
const MAX_BACKENDS: usize = 16;
const MAX_WEIGHT: u32 = 1_000_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteSpec {
    parent_refs: Vec<ParentRef>,
    hostnames: Vec<String>,
    rules: Option<Vec<Value>>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ParentRef {
    #[serde(flatten)]
    reference: Reference,
    section_name: Option<Name>,
    port: Option<u16>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    #[serde(rename = "name")]
    _name: IgnoredAny,
    /// Read first and by themselves, since a closed rule needs them too.
    #[serde(rename = "matches")]
    _matches: Vec<IgnoredAny>,
    filters: Vec<filters::Filter>,
    backend_refs: Vec<BackendRef>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Deserialize)]
struct BackendRef {
    port: Option<u16>,
    weight: Option<u32>,
    #[serde(flatten)]
    reference: Reference,
    #[serde(flatten)]
    rest: Rest,
}

impl Spec for RouteSpec {
    fn read(self, origin: ObjectRef, created: i64) -> Resource {
        let (name, grpc) = (&origin.name, origin.kind == Kind::GRPCRoute);
        let RouteSpec { parent_refs, hostnames, rules, rest } = self;
        // An HTTPRoute has one rule by default.
        let rules =
            rules.unwrap_or_else(|| Vec::from_iter((!grpc).then(|| Value::Object(Default::default()))));
        let size = at_most("spec.parentRefs", &parent_refs, MAX_PARENTS)
            .and(at_most("spec.hostnames", &hostnames, MAX_HOSTS))
            .and(at_most("spec.rules", &rules, MAX_RULES))
            .and(at_most(
                "spec.rules[].matches",
                &Vec::from_iter(rules.iter().flat_map(matches_of)),
                MAX_MATCHES,
            ));
        let mut rules = match size {
            Ok(()) => rules.iter().enumerate().map(|(at, it)| read_rule(at, it, name, grpc)).collect(),
            Err(fault) => {
                let matches = vec![matches::everything()];
                vec![gateway::Rule { matches, closed: Some(fault), ..Default::default() }]
            }
        };
        let bad_host = hostnames.iter().find(|text| host(text).is_none());
        let bad_host =
            bad_host.map(|it| invalid("spec.hostnames[]", it, "write a name such as *.example.com"));
        if let Some(fault) = rest.check("spec").err().or(bad_host) {
            rules.iter_mut().for_each(|rule| rule.closed = Some(fault.clone()));
        }

        let mut parents = Vec::new();
        for it in parent_refs.into_iter().take(MAX_PARENTS).filter(|it| it.reference.is(Kind::Gateway)) {
            let (gateway, names_namespace) = (it.reference.seen_from(name), it.reference.namespace.is_some());
            let parent = Parent { gateway, names_namespace, section: it.section_name, port: it.port };
            if !parents.contains(&parent) {
                parents.push(parent);
            }
        }
        let hosts = match hostnames.is_empty() {
            true => vec![HostPattern::Any],
            false => hostnames.iter().take(MAX_HOSTS).filter_map(|text| host(text)).collect(),
        };
        Resource::Route(gateway::Route { origin, created, parents, hosts, rules }, Stored::default())
    }
}

fn matches_of(rule: &Value) -> &[Value] {
    rule["matches"].as_array().map_or(&[], Vec::as_slice)
}

fn read_rule(at: usize, written: &Value, route: &ObjectName, grpc: bool) -> gateway::Rule {
    let field = format!("spec.rules[{at}]");
    let mut rule = gateway::Rule::default();
    for (at, written) in matches_of(written).iter().enumerate() {
        let (ranked, fault) = matches::read(&format!("{field}.matches[{at}]"), written, grpc);
        rule.matches.push(ranked);
        rule.closed = rule.closed.or(fault);
    }
    if rule.matches.is_empty() {
        rule.matches.push(matches::everything());
    }
    let action = decode(&field, written).and_then(|it: Rule| it.read_into(&mut rule, &field, route, grpc));
    rule.closed = rule.closed.or(action.err());
    rule
}

impl Rule {
    fn read_into(
        self,
        rule: &mut gateway::Rule,
        field: &str,
        route: &ObjectName,
        grpc: bool,
    ) -> Result<(), Fault> {
        at_most(&format!("{field}.backendRefs"), &self.backend_refs, MAX_BACKENDS)?;
        for (at, backend) in self.backend_refs.iter().enumerate() {
            rule.backends.push(backend.read(&format!("{field}.backendRefs[{at}]"), route)?);
        }
        self.rest.check(field)?;
        filters::read_into(rule, &format!("{field}.filters"), &self.filters, grpc)
    }
}

impl BackendRef {
    fn read(&self, field: &str, route: &ObjectName) -> Result<Backend, Fault> {
        self.rest.check(field)?;
        let weight = self.weight.unwrap_or(1);
        if weight > MAX_WEIGHT {
            return Err(invalid(&format!("{field}.weight"), &weight.to_string(), "use at most 1000000"));
        }
        let target = match self.port {
            _ if !self.reference.is(Kind::Service) => {
                let cause = format!("{field} names {}", self.reference.describe_kind());
                Err(Fault::new("InvalidKind", cause, "name a Service"))
            }
            Some(port) => Ok((self.reference.seen_from(route), port)),
            None => Err(Fault::new(
                "BackendNotFound",
                format!("{field} has no port"),
                "give one of the Service's",
            )),
        };
        Ok(Backend { weight, target })
    }
}
