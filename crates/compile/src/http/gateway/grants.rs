//! Who may refer to what in another namespace.

use std::collections::BTreeMap;

use podwire_model::http::gateway::{Fault, Grant};
use podwire_model::{Kind, ObjectName, ObjectRef};

use super::{Gateways, replace};

#[derive(Debug, Default)]
pub struct Grants(BTreeMap<ObjectName, Grant>);

impl Grants {
    /// Comes before any look at the target, so that a refusal does not tell whether that exists.
    pub fn check(&self, from: &ObjectRef, kind: Kind, to: &ObjectName) -> Result<(), Fault> {
        let onwards = self.0.range(ObjectName::new(to.namespace.clone(), "")..).map(|(_, grant)| grant);
        let mut grants = onwards.take_while(|grant| grant.name.namespace == to.namespace);
        if from.name.namespace == to.namespace || grants.any(|grant| grant.permits(from, kind, &to.name)) {
            return Ok(());
        }
        let fix = format!(
            "add one to the namespace {}, from the kind {} in {} to the kind {kind}",
            to.namespace, from.kind, from.name.namespace
        );
        Err(Fault::new("RefNotPermitted", format!("no ReferenceGrant lets it use {kind} {to}"), fix))
    }
}

impl Gateways {
    pub(super) fn grant(&mut self, name: &ObjectName, grant: Option<&Grant>) {
        if replace(&mut self.grants.0, name, grant) {
            self.stale_gateways = true;
            self.stale.backend_namespaces.insert(name.namespace.clone());
        }
    }
}
