//! Ingresses, their classes and the Secrets that they name.

use serde::{Deserialize, Serialize};

use crate::{Name, ObjectName};

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ingress {
    pub name: ObjectName,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct IngressClass {
    pub name: Name,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret {
    pub name: ObjectName,
}
