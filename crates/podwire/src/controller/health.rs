//! The controller's role, for the log and for probes.

use std::fmt;

use anyhow::{Context, Result};
use podwire_model::Printable;
use podwire_node::http;
use tokio::sync::watch;

#[derive(Debug, PartialEq, Eq)]
pub enum Role {
    Starting,
    Holding,
    /// For this holder.
    Waiting(String),
    /// From the Lease, by this error.
    CutOff(String),
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Role::Starting => f.write_str("starting"),
            Role::Holding => f.write_str("holding the Lease"),
            Role::Waiting(holder) => write!(f, "standing by; the Lease is held by {}", Printable(holder)),
            Role::CutOff(error) => write!(f, "cannot use the Lease: {error}"),
        }
    }
}

pub struct Health(watch::Sender<Role>);

/// For the log alone.
impl Default for Health {
    fn default() -> Health {
        Health(watch::Sender::new(Role::Starting))
    }
}

impl Health {
    /// `/healthz` answers while the process turns, because a restart cures no outage of the API server.
    /// `/readyz` answers while the Lease can be used, whoever holds it.
    pub fn serve(port: u16) -> Result<Health> {
        let listener = http::listen_everywhere(port)
            .with_context(|| format!("cannot listen on port {port}; choose another with --health-port"))?;
        let (health, role) = watch::channel(Role::Starting);
        let answer = move |path: &str| {
            let role = role.borrow();
            let is_well = match path {
                "/healthz" => true,
                "/readyz" => matches!(*role, Role::Holding | Role::Waiting(_)),
                _ => return http::not_found(),
            };
            http::response(http::verdict(is_well), "text/plain", format!("{}\n", *role))
        };
        http::serve(listener, |_| true, answer);
        Ok(Health(health))
    }

    pub fn set(&self, role: Role) {
        if *self.0.borrow() != role {
            match role {
                Role::CutOff(_) => tracing::warn!("{role}"),
                _ => tracing::info!("{role}"),
            }
            self.0.send_replace(role);
        }
    }
}
