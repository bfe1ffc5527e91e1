//! The objects that routes and HTTP policy are compiled from.

use serde::{Deserialize, Serialize};

use super::{gateway, ingress, policy};
use crate::{Kind, ObjectName, ObjectRef};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resource {
    Ingress(ingress::Ingress),
    Class(ingress::IngressClass),
    Secret(ingress::Secret),
    Gateway(gateway::Resource),
    Policy(policy::HttpPolicy),
}

impl Resource {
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
