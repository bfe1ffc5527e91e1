//! Gateways and their listeners.

use podwire_model::http::HostPattern;
use podwire_model::http::gateway::{self, Fault, Resource, Stored};
use podwire_model::labels::{Requirement, Selector, Test};
use podwire_model::{Kind, Name, ObjectName, ObjectRef};
use serde::Deserialize;
use serde_json::Value;

use super::{Reference, Rest, Spec, at_most, host, invalid, unsupported};
use crate::wire::policy::LabelSelector;

const MAX_LISTENERS: usize = 64;
const MAX_CERTIFICATES: usize = 64;
const ROUTE_KINDS: [Kind; 2] = [Kind::HTTPRoute, Kind::GRPCRoute];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewaySpec {
    gateway_class_name: Name,
    listeners: Vec<Listener>,
    addresses: Vec<Value>,
    infrastructure: Rest,
    allowed_listeners: Value,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Listener {
    name: Name,
    port: u16,
    protocol: String,
    hostname: Option<String>,
    tls: Option<Tls>,
    allowed_routes: AllowedRoutes,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tls {
    mode: Option<String>,
    certificate_refs: Vec<Reference>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AllowedRoutes {
    namespaces: Namespaces,
    kinds: Vec<Reference>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Namespaces {
    from: Option<String>,
    selector: Option<LabelSelector>,
    #[serde(flatten)]
    rest: Rest,
}

impl Spec for GatewaySpec {
    fn read(self, ObjectRef { name, .. }: ObjectRef, created: i64) -> Resource {
        let refused = self.check().err();
        let listeners = self.listeners.iter().take(MAX_LISTENERS).map(|it| it.read(&name)).collect();
        let gateway = gateway::Gateway { name, created, class: self.gateway_class_name, listeners, refused };
        Resource::Gateway(gateway, Stored::default())
    }
}

impl GatewaySpec {
    fn check(&self) -> Result<(), Fault> {
        let called = |reason: &'static str| move |fault| Fault { reason: reason.into(), ..fault };
        if !self.addresses.is_empty() {
            let cause = "spec.addresses is set, but a Gateway gets the address of its Service";
            return Err(Fault::new("UnsupportedAddress", cause, "remove it"));
        }
        // Its annotations would let a Gateway's author act with the rights of podwire's namespace.
        self.infrastructure.check("spec.infrastructure").map_err(called("InvalidParameters"))?;
        self.rest.check("spec").map_err(called("Invalid"))?;
        if self.allowed_listeners["namespaces"]["from"].as_str().is_some_and(|from| from != "None") {
            let cause = "spec.allowedListeners admits ListenerSets, which podwire does not support";
            return Err(Fault::new("Invalid", cause, "remove it"));
        }
        at_most("spec.listeners", &self.listeners, MAX_LISTENERS).map_err(called("Invalid"))
    }
}

impl Listener {
    fn read(&self, gateway: &ObjectName) -> gateway::Listener {
        let tls = match self.protocol.as_str() {
            "HTTP" => Some(false),
            "HTTPS" => Some(true),
            _ => None,
        };
        let host = self.hostname.as_deref().map_or(Ok(HostPattern::Any), |text| {
            host(text)
                .ok_or_else(|| invalid("hostname", text, "write a lower-case name such as *.example.com"))
        });
        let namespaces = self.allowed_routes.namespaces.read(gateway);
        let refused = self.check(tls).err().or(host.clone().err()).or(namespaces.clone().err());

        let references = self.tls.iter().filter(|_| tls == Some(true)).flat_map(|it| &it.certificate_refs);
        let (secrets, others): (Vec<_>, Vec<_>) =
            references.take(MAX_CERTIFICATES).partition(|it| it.is(Kind::Secret));
        let bad_certificate = match others.first() {
            Some(other) => Some(format!("tls.certificateRefs names {}", other.describe_kind())),
            None => (tls == Some(true) && secrets.is_empty()).then(|| "it has no tls.certificateRefs".into()),
        };

        let written = &self.allowed_routes.kinds;
        let allowed =
            |&kind: &Kind| written.is_empty() || written.iter().any(|it| it.among(&[kind]).is_some());
        let bad_kinds = written.iter().find(|it| it.among(&ROUTE_KINDS).is_none()).map(|other| {
            let cause = format!("allowedRoutes.kinds has {}", other.describe_kind());
            Fault::new("InvalidRouteKinds", cause, "allow only HTTPRoute and GRPCRoute")
        });
        let nowhere =
            |_| Selector::from_iter([Requirement { key: "invalid".into(), test: Test::In(Vec::new()) }]);
        gateway::Listener {
            name: self.name.clone(),
            port: self.port,
            tls,
            // No request has a host like this one, and no other listener.
            host: host.unwrap_or_else(|_| HostPattern::Exact(format!("INVALID {}", self.name).into())),
            certificates: secrets.iter().map(|it| it.seen_from(gateway)).collect(),
            namespaces: namespaces.unwrap_or_else(nowhere),
            kinds: ROUTE_KINDS.into_iter().filter(|kind| tls.is_some() && allowed(kind)).collect(),
            refused,
            bad_certificate: bad_certificate
                .map(|it| Fault::new("InvalidCertificateRef", it, "name a Secret")),
            bad_kinds,
        }
    }

    fn check(&self, tls: Option<bool>) -> Result<(), Fault> {
        match (tls, &self.tls) {
            (None, _) => {
                let fault = invalid("protocol", &self.protocol, "use HTTP or HTTPS");
                return Err(Fault { reason: "UnsupportedProtocol".into(), ..fault });
            }
            (Some(false), Some(_)) => return Err(unsupported("it has tls, but its protocol is HTTP".into())),
            (_, Some(Tls { mode: Some(mode), .. })) if mode != "Terminate" => {
                return Err(invalid("tls.mode", mode, "use Terminate"));
            }
            (_, Some(tls)) => tls.rest.check("tls")?,
            (_, None) => {}
        }
        if self.port == 0 {
            return Err(Fault::new("PortUnavailable", "it has no port", "give one from 1 to 65535"));
        }
        self.rest.check("it")?;
        self.allowed_routes.rest.check("allowedRoutes")
    }
}

impl Namespaces {
    fn read(&self, gateway: &ObjectName) -> Result<Selector, Fault> {
        self.rest.check("allowedRoutes.namespaces")?;
        match (self.from.as_deref().unwrap_or("Same"), &self.selector) {
            ("Same", _) => Ok(Selector::namespace(gateway.namespace.clone())),
            ("All", _) => Ok(Selector::default()),
            ("Selector", Some(selector)) => selector
                .exact("allowedRoutes.namespaces.selector")
                .map_err(|it| Fault::new("UnsupportedValue", format!("{} {}", it.field, it.cause), it.fix)),
            (from, _) => Err(invalid(
                "allowedRoutes.namespaces.from",
                from,
                "use Same, All, or Selector with a selector",
            )),
        }
    }
}
