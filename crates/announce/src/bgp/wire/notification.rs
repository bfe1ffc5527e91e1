//! The message that ends a session, and says why.

use std::fmt;

use podwire_model::Printable;

/// An error code and its subcode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Code(pub u8, pub u8);

impl Code {
    pub const BAD_MARKER: Code = Code(1, 1);
    pub const BAD_LENGTH: Code = Code(1, 2);
    pub const BAD_TYPE: Code = Code(1, 3);
    pub const MALFORMED_OPEN: Code = Code(2, 0);
    pub const BAD_VERSION: Code = Code(2, 1);
    pub const BAD_AS: Code = Code(2, 2);
    pub const BAD_IDENTIFIER: Code = Code(2, 3);
    pub const BAD_PARAMETER: Code = Code(2, 4);
    pub const BAD_HOLD_TIME: Code = Code(2, 6);
    pub const BAD_CAPABILITY: Code = Code(2, 7);
    pub const BAD_ATTRIBUTE_LIST: Code = Code(3, 1);
    pub const BAD_OPTIONAL_ATTRIBUTE: Code = Code(3, 9);
    pub const BAD_PREFIX: Code = Code(3, 10);
    pub const HOLD_TIME_OVER: Code = Code(4, 0);
    pub const UNEXPECTED_IN_OPEN_SENT: Code = Code(5, 1);
    pub const UNEXPECTED_IN_OPEN_CONFIRM: Code = Code(5, 2);
    pub const UNEXPECTED_IN_ESTABLISHED: Code = Code(5, 3);
    pub const TOO_MANY_PREFIXES: Code = Code(6, 1);
    pub const SHUT_DOWN: Code = Code(6, 2);
    pub const DECONFIGURED: Code = Code(6, 3);
    pub const RESET: Code = Code(6, 4);
    pub const REJECTED: Code = Code(6, 5);
    pub const RECONFIGURED: Code = Code(6, 6);

    pub fn with(self, data: &[u8]) -> Notification {
        Notification { code: self, data: data.into() }
    }

    fn meaning(self) -> &'static str {
        match self {
            Code::BAD_MARKER => "a message that does not begin as BGP's do",
            Code::BAD_LENGTH => "bad message length",
            Code::BAD_TYPE => "bad message type",
            Code(1, _) => "bad message header",
            Code::BAD_VERSION => "unsupported version",
            Code::BAD_AS => "bad peer AS",
            Code::BAD_IDENTIFIER => "bad router ID",
            Code::BAD_PARAMETER => "unsupported optional parameter",
            Code::BAD_HOLD_TIME => "unacceptable hold time",
            Code::BAD_CAPABILITY => "unsupported capability",
            Code(2, 11) => "role mismatch",
            Code(2, _) => "malformed OPEN",
            Code::BAD_ATTRIBUTE_LIST => "malformed attribute list",
            Code(3, 8) => "invalid next hop",
            Code::BAD_OPTIONAL_ATTRIBUTE => "malformed optional attribute",
            Code::BAD_PREFIX => "malformed prefix",
            Code(3, _) => "malformed UPDATE",
            Code(4, _) => "hold timer expired",
            Code(5, _) => "a message out of turn",
            Code::TOO_MANY_PREFIXES => "too many prefixes",
            Code::SHUT_DOWN => "administrative shutdown",
            Code::DECONFIGURED => "peer removed",
            Code::RESET => "administrative reset",
            Code::REJECTED => "connection rejected",
            Code::RECONFIGURED => "configuration changed",
            Code(6, 7) => "connection collision",
            Code(6, 8) => "out of resources",
            Code(6, 10) => "BFD down",
            Code(6, _) => "cease",
            Code(7, _) => "malformed ROUTE-REFRESH",
            Code(8, _) => "send hold timer expired",
            _ => "unknown error",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notification {
    pub code: Code,
    pub data: Vec<u8>,
}

impl Notification {
    /// What the router's operator gave as the reason for a shutdown (RFC 9003).
    fn remark(&self) -> Option<&str> {
        let (&length, text) = self.data.split_first()?;
        let text = str::from_utf8(text.get(..length.into())?).ok()?;
        (matches!(self.code, Code::SHUT_DOWN | Code::RESET) && !text.is_empty()).then_some(text)
    }
}

impl From<Code> for Notification {
    fn from(code: Code) -> Notification {
        code.with(&[])
    }
}

impl fmt::Display for Notification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (NOTIFICATION {}/{})", self.code.meaning(), self.code.0, self.code.1)?;
        self.remark().map_or(Ok(()), |remark| write!(f, ", \"{}\"", Printable(remark)))
    }
}
