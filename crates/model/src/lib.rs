//! Addresses, cluster objects and Tables as plain types.
//!
//! A source turns Kubernetes objects into [`cluster`] types, the compiler turns those into
//! [`tables`], and appliers turn tables into kernel state. No type here does I/O.

/// For `#[serde(try_from = "String", into = "String")]`, by `FromStr` and `Display`.
macro_rules! serialized_as_text {
    ($($type:ty),*) => {$(
        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$type> for String {
            fn from(value: $type) -> String {
                value.to_string()
            }
        }
    )*};
}
pub mod addr;
pub mod announce;
pub mod balancer;
pub mod blocks;
pub mod capabilities;
pub mod cluster;
pub mod control;
pub mod dns;
pub mod facts;
pub mod flow;
pub mod gates;
pub mod host;
pub mod http;
pub mod inspection;
pub mod labels;
pub mod name;
pub mod names;
pub mod plan;
pub mod policy;
pub mod ports;
pub mod probe;
pub mod report;
pub mod settings;
pub mod tables;
pub mod takeover;

pub use addr::{Family, Mac, Protocol};
pub use name::{Kind, Name, ObjectName, ObjectRef, Printable, Problem};
