//! What can go wrong in running the server.

use std::io;
use std::net::IpAddr;

use podwire_model::Printable;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("dns.{}: {}", Printable(.key), Printable(.problem))]
    Setting { key: String, problem: String },
    /// One sentence for each address that could not be bound.
    #[error("{}", .0.join("; "))]
    Listen(Vec<String>),
    #[error("cannot start the DNS thread: {0}")]
    Start(io::Error),
}

impl Error {
    pub(crate) fn setting(key: impl Into<String>, problem: impl Into<String>) -> Error {
        Error::Setting { key: key.into(), problem: problem.into() }
    }
}

pub(crate) fn explain_bind(address: IpAddr, error: &io::Error) -> String {
    let advice = match error.kind() {
        io::ErrorKind::AddrInUse => {
            "another program has port 53, probably on all addresses (`ss -tulpn sport = :53` names it); \
             bind it to its own addresses, as dnsmasq does with `bind-interfaces`"
                .into()
        }
        io::ErrorKind::PermissionDenied => format!("{error}; give the agent the capability NET_BIND_SERVICE"),
        _ => error.to_string(),
    };
    format!("cannot serve DNS on {address}: {advice}")
}
