//! A failed kernel call, told with what it was for.

use std::fmt::Display;
use std::io;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct Error {
    action: String,
    cause: io::Error,
    /// Kept apart, because an `io::Error` cannot hold both a number and the kernel's own words.
    errno: Option<i32>,
}

impl Error {
    /// `action` completes "cannot ...", as in "add the route to 10.244.1.0/24".
    pub fn new(action: impl Display, cause: impl Into<io::Error>) -> Error {
        let cause = cause.into();
        let refusal = cause.get_ref().and_then(|inner| inner.downcast_ref::<Refusal>());
        let errno = cause.raw_os_error().or(refusal.map(|refusal| refusal.errno));
        Error { action: action.to_string(), cause, errno }
    }

    pub fn is(&self, errno: i32) -> bool {
        self.errno == Some(errno)
    }

    /// Puts what is behind the kernel's answer in its place.
    pub(crate) fn because(self, reason: impl Display) -> Error {
        Error { cause: io::Error::new(self.cause.kind(), reason.to_string()), ..self }
    }
}

/// The kernel's no to one netlink message.
#[derive(Debug, thiserror::Error)]
#[error("{}{}", io::Error::from_raw_os_error(*.errno), .words.as_ref().map(|words| format!(": {words}")).unwrap_or_default())]
pub(crate) struct Refusal {
    pub errno: i32,
    pub words: Option<String>,
    /// The message's place in its batch.
    pub index: usize,
}

pub trait Context<T> {
    /// Names the action that failed; see [`Error::new`].
    fn trying_to(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn trying_to(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::new(action, cause))
    }
}
