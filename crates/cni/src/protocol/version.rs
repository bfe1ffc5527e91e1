//! The versions of the specification that we speak.

use super::{Code, Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V0_1_0,
    V0_2_0,
    V0_3_0,
    V0_3_1,
    V0_4_0,
    V1_0_0,
    V1_1_0,
}

impl Version {
    pub const LATEST: Version = Version::V1_1_0;

    /// This version and all later ones.
    pub fn onwards(self) -> impl Iterator<Item = Version> {
        use Version::*;
        [V0_1_0, V0_2_0, V0_3_0, V0_3_1, V0_4_0, V1_0_0, V1_1_0]
            .into_iter()
            .filter(move |&other| other >= self)
    }

    pub fn parse(text: &str, oldest: Version) -> Result<Version> {
        oldest.onwards().find(|version| version.as_str() == text).ok_or_else(|| {
            let message = format!("cniVersion {text:?} is not supported; use one of {}", oldest.list());
            Error::new(Code::IncompatibleVersion, message)
        })
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Version::V0_1_0 => "0.1.0",
            Version::V0_2_0 => "0.2.0",
            Version::V0_3_0 => "0.3.0",
            Version::V0_3_1 => "0.3.1",
            Version::V0_4_0 => "0.4.0",
            Version::V1_0_0 => "1.0.0",
            Version::V1_1_0 => "1.1.0",
        }
    }

    /// [`Version::onwards`], in words.
    pub fn list(self) -> String {
        self.onwards().map(Version::as_str).collect::<Vec<_>>().join(", ")
    }
}
