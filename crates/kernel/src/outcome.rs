//! What came of writing a difference, by an applier that goes on past errors.

use std::fmt::Display;

use crate::sysctl::Sysctls;
use crate::{Error, Result};

#[derive(Debug, Default)]
pub struct Outcome {
    /// What had to be written, in words.
    pub changes: Vec<String>,
    pub errors: Vec<Error>,
}

impl Outcome {
    pub(crate) fn check<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.errors.push(error)).ok()
    }

    /// Notes a change. What an error means is for the caller to say.
    pub(crate) fn set_sysctl(&mut self, sysctls: &Sysctls, key: &str, value: u8) -> Result<()> {
        if sysctls.set(key, value)? {
            self.changes.push(format!("set the sysctl {key} to {value}"));
        }
        Ok(())
    }

    /// Notes one write, and says whether it was made.
    pub(crate) fn record(&mut self, result: Result<()>, change: impl Display) -> bool {
        match result {
            // The link went after it was listed, as a pod's does at any time. The monitor tells of that.
            Err(error) if error.is(libc::ENODEV) => false,
            result => self.check(result).inspect(|()| self.changes.push(change.to_string())).is_some(),
        }
    }
}
