//! Whose an Ingress, a Gateway or a route is, and why podwire does not serve it.

use podwire_model::http::gateway::{self, CONTROLLER, Gateway};
use podwire_model::http::ingress::{ClassChoice, Ingress};
use podwire_model::http::{Door, HostPattern, Resource};
use podwire_model::{Kind, Name, ObjectName, ObjectRef, Problem};
use serde_json::json;

use super::{Web, covers, is_enabled, resource_name};
use crate::balancer::Trouble;
use crate::doctor::Fault;
use crate::words::some_of;
use crate::{Fix, near};

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
/// The reasons for which no listener takes a route.
const UNATTACHED: [&str; 3] = ["NoMatchingParent", "NotAllowedByListeners", "NoMatchingListenerHostname"];

pub enum Unserved {
    Faulty(Trouble),
    /// It is another controller's, or may be.
    Elsewhere(String),
}

impl<'a> Web<'a> {
    fn own_class(&self) -> Name {
        self.cluster.settings_or_default().ingress.class_name
    }

    /// Of an object that podwire serves. An error says what was assumed for that.
    pub fn class_of(&self, door: &Door, owner: &ObjectRef) -> Result<String, String> {
        if let Door::Gateway(name, port) = door {
            let class = self.compiler.gateways().gateway(name).map(|it| it.class.clone()).unwrap_or_default();
            return Ok(format!("{owner} is attached to port {port} of Gateway {name}, of the class {class}"));
        }
        let class = self.ingress(&owner.name).and_then(|it| it.class.name());
        match (class, self.ingress(&owner.name).is_some_and(|ingress| self.is_assumed(ingress))) {
            (Some(class), false) => Ok(format!("{owner} has the class {class}, which podwire serves")),
            (Some(class), true) => {
                Err(format!("{owner} has the class {class}; podwire is assumed to take that over"))
            }
            (None, false) => Ok(format!("{owner} names no class, and podwire serves the default one")),
            (None, true) => Err(format!("{owner} names no class; podwire's is assumed to be the default")),
        }
    }

    /// Whether it counts as podwire's only because manifests say nothing else.
    pub fn is_assumed(&self, ingress: &Ingress) -> bool {
        let is_its = |name: &Name, is_default: bool| ingress.class.name().map_or(is_default, |it| it == name);
        self.cluster.settings.is_none()
            && !self.is_whole()
            && ingress.class.name() != Some(&self.own_class())
            && !self.cluster.http.classes().any(|class| is_its(&class.name, class.is_default))
    }

    /// Nothing for one that podwire serves.
    pub fn unserved_ingress(&self, ingress: &Ingress) -> Option<Unserved> {
        if self.ingress(&ingress.name).is_some() {
            return None;
        }
        let (object, own, named) = (ingress.reference(), self.own_class(), ingress.class.name());
        let class =
            self.cluster.http.classes().find(|it| named.map_or(it.is_default, |name| *name == it.name));
        let has = named.map_or("names no class".into(), |name| format!("has the class {name}"));
        let elsewhere = |why: String| Some(Unserved::Elsewhere(format!("{object} {has}, {why}")));
        match class {
            Some(class) if class.controller != CONTROLLER => {
                return elsewhere(format!("and is left to the controller {}", class.controller));
            }
            _ if !is_enabled(self.cluster) && (class.is_some() || named == Some(&own)) => {
                return Some(self.switched_off());
            }
            _ if !ingress.addresses.is_empty() => {
                return elsewhere(format!(
                    "and another controller has given it {}",
                    some_of(&ingress.addresses)
                ));
            }
            _ if let Some(gap) = self.cluster.gap(Kind::IngressClass, "") => {
                return elsewhere(format!("and the classes are not known: {}", gap.cause));
            }
            _ => {}
        }
        let known = Vec::from_iter(self.cluster.http.classes().map(|class| class.name.as_str()));
        let meant = named.and_then(|name| near::closest(name, known.iter().copied()));
        let meant =
            meant.or(Some(own.as_str()).filter(|_| is_enabled(self.cluster))).or(known.first().copied());
        let fix = meant.map_or_else(
            || Fix::words("set ingress.enabled=true or run another controller, and name its class"),
            |meant| {
                let mut patch = json!({"spec": {"ingressClassName": meant}});
                if matches!(ingress.class, ClassChoice::Annotation(_)) {
                    patch["metadata"] = json!({"annotations": {CLASS_ANNOTATION: null}});
                }
                Fix::patch(format_args!("give it the class {meant}"), "ingress", &ingress.name, patch)
            },
        );
        let lack =
            if named.is_some() { "there is no such IngressClass" } else { "no IngressClass is the default" };
        let trouble =
            Trouble::new(Fault::ClassUnserved, format!("nobody serves {object}: it {has}, and {lack}"), fix)
                .because(["it has no address in its status"])
                .because((!known.is_empty()).then(|| format!("the classes are {}", some_of(&known))));
        // Some controllers take Ingresses without a class or by the annotation, and write no status.
        Some(Unserved::Faulty(Trouble {
            certain: self.is_whole() && matches!(ingress.class, ClassChoice::Field(_)),
            ..trouble
        }))
    }

    fn switched_off(&self) -> Unserved {
        let cause = "podwire's class is named, and its ingress is not enabled";
        Unserved::Faulty(Trouble::new(
            Fault::ClassUnserved,
            cause,
            Fix::helm("enable it", "ingress.enabled=true"),
        ))
    }

    /// Nothing for one that podwire serves.
    pub fn unserved_gateway(&self, gateway: &Gateway) -> Option<Unserved> {
        let (object, own) = (ObjectRef { kind: Kind::Gateway, name: gateway.name.clone() }, self.own_class());
        let has = format!("{object} has the class {}", gateway.class);
        let class = self.resource(&ObjectRef {
            kind: Kind::GatewayClass,
            name: ObjectName::global(gateway.class.clone()),
        });
        let controller = match class {
            Some(Resource::Gateway(gateway::Resource::Class(class, _))) => Some(&class.controller),
            _ => None,
        };
        Some(match controller {
            _ if self.compiler.gateways().status(&object).is_some() => return None,
            Some(other) if other != CONTROLLER => {
                Unserved::Elsewhere(format!("{has}, and is left to the controller {other}"))
            }
            _ if controller.is_some() || gateway.class == own => self.switched_off(),
            _ if !self.is_whole() || self.cluster.gap(Kind::GatewayClass, "").is_some() => {
                Unserved::Elsewhere(format!("{has}, which is not in view"))
            }
            _ => {
                let patch = json!({"spec": {"gatewayClassName": own}});
                let fix = Fix::patch(
                    format_args!("give it the class {own}"),
                    &resource_name(Kind::Gateway),
                    &gateway.name,
                    patch,
                );
                let cause = format!("nobody serves {object}: there is no GatewayClass {}", gateway.class);
                Unserved::Faulty(Trouble::new(Fault::ClassUnserved, cause, fix))
            }
        })
    }

    pub fn gateway_resources(&self) -> impl Iterator<Item = &'a gateway::Resource> + use<'a> {
        let all = self.cluster.http.resources.iter();
        all.filter_map(|it| if let Resource::Gateway(it) = it { Some(it) } else { None })
    }

    fn gateway(&self, name: &ObjectName) -> Option<&'a Gateway> {
        match self.resource(&ObjectRef { kind: Kind::Gateway, name: name.clone() })? {
            Resource::Gateway(gateway::Resource::Gateway(gateway, _)) => Some(gateway),
            _ => None,
        }
    }

    /// For a parent that does not exist, of which no controller would ever say a word.
    pub fn orphaned(&self, route: &gateway::Route) -> Option<Trouble> {
        let is_absent = |name: &ObjectName| {
            self.gateway(name).is_none()
                && !self.left_out().any(|it| it.object.kind == Kind::Gateway && it.object.name == *name)
                && self.cluster.gap(Kind::Gateway, &name.namespace).is_none()
        };
        let parent = route.parents.iter().map(|it| &it.gateway).find(|name| is_absent(name))?;
        let mut ours = self.compiler.gateways().gateways().map(|it| &it.name);
        let meant = ours.find(|it| {
            it.name == parent.name
                || it.namespace == parent.namespace && near::resembles(&it.name, &parent.name)
        });
        let fix = match meant.filter(|_| route.parents.len() == 1) {
            Some(meant) => {
                let set = |key, value| {
                    let path = format!("/spec/parentRefs/0/{key}");
                    json!({"op": "add", "path": path, "value": value})
                };
                let steps = json!([set("name", &meant.name), set("namespace", &meant.namespace)]);
                self.patch(format!("attach it to Gateway {meant}"), &route.origin, steps)
            }
            None => Fix::words("create the Gateway, or correct parentRefs"),
        };
        let cause = format!("nobody serves {}: its parent, Gateway {parent}, does not exist", route.origin);
        Some(Trouble {
            certain: self.is_whole() || meant.is_some(),
            ..Trouble::new(Fault::ClassUnserved, cause, fix)
        })
    }

    /// The first object that has a rule for this host, and does not get to serve it on this port. Once a Gateway
    /// has routed the request, a route for any host says nothing about it.
    pub fn unserved_at(&self, host: &str, port: u16, is_routed: bool) -> Option<(ObjectRef, Unserved)> {
        let names_it = |it: &HostPattern| *it != HostPattern::Any && covers(it, host);
        let ingresses =
            self.cluster.http.ingresses().filter(|it| it.rules.iter().any(|rule| names_it(&rule.host)));
        let ingresses = ingresses.filter_map(|it| Some((it.reference(), self.unserved_ingress(it)?)));
        let routes = self.gateway_resources().filter_map(|resource| {
            let gateway::Resource::Route(route, _) = resource else { return None };
            route.hosts.iter().find(|it| covers(it, host))?;
            let is_named = route.hosts.iter().any(names_it);
            let mut parents = route.parents.iter().filter_map(|it| self.gateway(&it.gateway));
            let unserved = parents.find_map(|gateway| {
                let is_about_it =
                    is_named || !is_routed && gateway.listeners.iter().any(|it| covers(&it.host, host));
                is_about_it.then(|| {
                    self.unserved_gateway(gateway).or_else(|| self.unattached(route, gateway, host, port))
                })?
            });
            Some((
                route.origin.clone(),
                unserved.or_else(|| self.orphaned(route).filter(|_| is_named).map(Unserved::Faulty))?,
            ))
        });
        ingresses.chain(routes).min_by_key(|(_, unserved)| matches!(unserved, Unserved::Elsewhere(_)))
    }

    fn unattached(
        &self,
        route: &gateway::Route,
        gateway: &Gateway,
        host: &str,
        port: u16,
    ) -> Option<Unserved> {
        let refused = |problem: &Problem| {
            Trouble::new(
                Fault::ObjectRefused,
                format!("in {}, {}", problem.object, problem.cause),
                self.mend(problem),
            )
        };
        let of_listener = || {
            let listeners = gateway.listeners.iter().filter(|it| it.port == port && covers(&it.host, host));
            let listener = listeners.max_by_key(|it| Web::rank(&it.host))?;
            let absent = listener.certificates.iter().find_map(|secret| self.unusable(secret));
            let mut problems =
                self.problems_of(&ObjectRef { kind: Kind::Gateway, name: gateway.name.clone() });
            absent.or_else(|| {
                problems
                    .find(|it| {
                        gateway.refused.is_some()
                            || it.cause.starts_with(&format!("listener {}:", listener.name))
                    })
                    .map(refused)
            })
        };
        let own = self.problems_of(&route.origin).find(|it| UNATTACHED.contains(&it.reason.as_str()));
        own.map(refused).or_else(of_listener).map(Unserved::Faulty)
    }
}
