//! A failure, as a runtime is told of it.

use std::fmt::Display;
use std::io;
use std::path::Path;

pub type Result<T> = std::result::Result<T, Error>;

/// Below 100, and 999, as the specification and its library number them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    IncompatibleVersion = 1,
    UnsupportedField = 2,
    Environment = 4,
    Io = 5,
    Decoding = 6,
    Configuration = 7,
    BadNamespace = 8,
    TryLater = 11,
    NotAvailable = 50,
    NoAddress = 100,
    AlreadyAttached = 101,
    CheckFailed = 102,
    Internal = 999,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    /// The way to the key at fault in the plugin's object, in any case. It may be empty, or end at an absent key.
    pub key: Vec<String>,
    /// Another plugin's code, which the runtime gets in place of ours.
    relayed: Option<u32>,
    message: String,
}

impl Error {
    pub(crate) fn new(code: Code, message: impl Display) -> Error {
        Error { code, key: Vec::new(), relayed: None, message: message.to_string() }
    }

    pub(super) fn relayed(code: Option<u32>, message: String) -> Error {
        Error { relayed: code, ..Error::new(Code::Internal, message) }
    }

    pub(super) fn number(&self) -> u32 {
        self.relayed.unwrap_or(self.code as u32)
    }

    /// For `map_err`. `verb` completes "cannot ... PATH".
    pub(crate) fn file(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::new(Code::Io, format_args!("cannot {verb} {}: {cause}", path.display()))
    }
}

impl From<podwire_kernel::Error> for Error {
    fn from(error: podwire_kernel::Error) -> Error {
        Error::new(Code::Internal, error)
    }
}

impl Code {
    pub(crate) fn fail<T>(self, message: impl Display) -> Result<T> {
        Err(Error::new(self, message))
    }
}

/// For CHECK.
pub fn found<T>(thing: Option<T>, fault: impl Display) -> Result<T> {
    thing.ok_or_else(|| Error::new(Code::CheckFailed, fault))
}

/// For CHECK.
pub fn ensure(holds: bool, fault: impl Display) -> Result<()> {
    found(holds.then_some(()), fault)
}
