//! Policy by HTTP method and path.

use serde::{Deserialize, Serialize};

use crate::ObjectName;

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpPolicy {
    pub name: ObjectName,
}
