//! The resources of the Gateway API.

use serde::{Deserialize, Serialize};

use crate::ObjectRef;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resource {}

impl Resource {
    pub fn reference(&self) -> ObjectRef {
        match *self {}
    }
}
