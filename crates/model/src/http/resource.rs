//! The objects that routes and HTTP policy are compiled from.

use serde::{Deserialize, Serialize};

use super::{gateway, ingress, policy};
use crate::{Kind, ObjectName, ObjectRef};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "it is boxed as a whole")]
pub enum Resource {
    Ingress(ingress::Ingress),
    Class(ingress::IngressClass),
    Secret(ingress::Secret),
    Gateway(gateway::Resource),
    Policy(policy::HttpPolicy),
}

impl Resource {
    /// Those that it names.
    pub fn secrets(&self) -> Vec<ObjectName> {
        match self {
            Resource::Ingress(ingress) => ingress.secrets(),
            Resource::Gateway(resource) => resource.secrets(),
            Resource::Class(_) | Resource::Secret(_) | Resource::Policy(_) => Vec::new(),
        }
    }

    pub fn reference(&self) -> ObjectRef {
        let (kind, name) = match self {
            Resource::Ingress(ingress) => (Kind::Ingress, ingress.name.clone()),
            Resource::Class(class) => (Kind::IngressClass, ObjectName::global(class.name.clone())),
            Resource::Secret(secret) => (Kind::Secret, secret.name.clone()),
            Resource::Gateway(resource) => return resource.reference(),
            Resource::Policy(policy) => (Kind::HTTPPolicy, policy.name.clone()),
        };
        ObjectRef { kind, name }
    }
}
