//! The versions of the specification that we speak.

use super::{Code, Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V0_3_0,
    V0_3_1,
    V0_4_0,
    V1_0_0,
    V1_1_0,
}

impl Version {
    pub const ALL: [Version; 5] =
        [Version::V0_3_0, Version::V0_3_1, Version::V0_4_0, Version::V1_0_0, Version::V1_1_0];
    pub const LATEST: Version = Version::V1_1_0;

    pub fn parse(text: &str) -> Result<Version> {
        Version::ALL.into_iter().find(|version| version.as_str() == text).ok_or_else(|| {
            let message = format!("cniVersion {text:?} is not supported; use one of {}", Version::list());
            Error::new(Code::IncompatibleVersion, message)
        })
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Version::V0_3_0 => "0.3.0",
            Version::V0_3_1 => "0.3.1",
            Version::V0_4_0 => "0.4.0",
            Version::V1_0_0 => "1.0.0",
            Version::V1_1_0 => "1.1.0",
        }
    }

    pub fn list() -> String {
        Version::ALL.map(Version::as_str).join(", ")
    }
}
