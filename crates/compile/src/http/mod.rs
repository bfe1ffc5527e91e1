//! Ingresses and Gateways to [`HttpTables`], apart from the agent's compiler and by the same rules.
//!
//! A change to an Ingress recompiles its own paths and lists its hosts' routes again. One that turns TLS or
//! patterns on or off for a host recompiles that host's Ingresses. A slice costs only its Service's backends.

mod backends;
mod claims;
pub mod gateway;
mod host;
mod ingresses;
mod problems;
mod shared;

use podwire_model::cluster::{Change, Object};
use podwire_model::http::ingress::Ingress;
use podwire_model::http::{BackendKey, Certificate, HttpTables, Resource};
use podwire_model::settings::Settings;
use podwire_model::{Kind, ObjectName, ObjectRef, Problem};

pub use self::backends::Unresolved;
use self::gateway::Gateways;
use self::ingresses::Ingresses;
pub use self::ingresses::certificates;
use self::shared::{NoCertificate, Shared};

/// Says why a certificate cannot be served.
type CertificateCheck = fn(&Certificate) -> Option<String>;

#[derive(Debug)]
pub struct HttpCompiler {
    shared: Shared,
    ingresses: Ingresses,
    gateways: Gateways,
}

/// What one [`HttpCompiler::compile`] did.
#[derive(Debug, Default)]
pub struct Compiled {
    /// Whether the tables differ in more than their problems.
    pub changed: bool,
    /// Those that are new.
    pub problems: Vec<Problem>,
    /// Those that changed, and are served or were until now.
    pub ingresses: Vec<ObjectName>,
}

impl HttpCompiler {
    pub fn new(settings: &Settings) -> HttpCompiler {
        HttpCompiler {
            shared: Shared::new(settings.ingress.default_secret()),
            ingresses: Ingresses::new(&settings.ingress),
            gateways: Gateways::new(settings),
        }
    }

    /// For a caller that has only stand-ins for Secrets.
    pub fn check_certificates_with(&mut self, check: CertificateCheck) {
        self.shared.check = check;
    }

    /// Takes note of a change of any kind.
    pub fn apply(&mut self, change: Change) {
        self.gateways.apply(&change);
        let (shared, ingresses) = (&mut self.shared, &mut self.ingresses);
        match change {
            Change::Put(Object::Service(it)) => shared.backends.set_service(&it.name, Some(&it)),
            Change::Put(Object::EndpointSlice(it)) => shared.backends.set_slice(it.name.clone(), Some(it)),
            Change::Put(Object::Http(resource)) => match *resource {
                Resource::Ingress(it) => ingresses.set(it.name.clone(), Some(it)),
                Resource::Class(it) => ingresses.set_class(it.name.clone(), Some(it)),
                Resource::Secret(it) => shared.set_secret(it.name.clone(), Some(it)),
                Resource::Gateway(_) | Resource::Policy(_) => {}
            },
            Change::Remove(ObjectRef { kind, name }) => match kind {
                Kind::Service => shared.backends.set_service(&name, None),
                Kind::EndpointSlice => shared.backends.set_slice(name, None),
                Kind::Ingress => ingresses.set(name, None),
                Kind::IngressClass => ingresses.set_class(name.name, None),
                Kind::Secret => shared.set_secret(name, None),
                _ => {}
            },
            Change::Problems(ObjectRef { kind: Kind::Ingress, name }, problems) => {
                ingresses.set_refusals(name, problems);
            }
            Change::Put(_) | Change::Problems(..) => {}
        }
    }

    pub fn compile(&mut self) -> Compiled {
        self.shared.begin();
        let ingresses = self.ingresses.compile(&mut self.shared);
        self.gateways.compile(&mut self.shared);
        Compiled { ingresses, ..self.shared.finish() }
    }

    /// Up to date after [`HttpCompiler::compile`], like all that follows.
    pub fn tables(&self) -> &HttpTables {
        self.shared.tables()
    }

    /// If it is served.
    pub fn ingress(&self, name: &ObjectName) -> Option<&Ingress> {
        self.ingresses.served.get(name).map(|served| &*served.ingress)
    }

    /// Those that are served, by name.
    pub fn ingresses(&self) -> impl Iterator<Item = &Ingress> {
        self.ingresses.served.values().map(|served| &*served.ingress)
    }

    pub fn gateways(&self) -> &Gateways {
        &self.gateways
    }

    pub fn resolve(&self, backend: &BackendKey) -> Result<(), Unresolved> {
        self.shared.resolve(backend)
    }
}
