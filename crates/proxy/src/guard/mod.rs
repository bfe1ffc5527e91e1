//! HTTP policy: judges each request on the connections that the kernel diverts here, and passes the
//! allowed ones on from the client's own address.

mod incidents;
mod seats;
mod session;
mod sockets;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread::available_parallelism;
use std::time::Duration;

use podwire_model::Family;
use podwire_model::gates::PolicyTables;
use podwire_model::http::policy::{Dispatch, guard_address};
use tokio::sync::watch;
use tokio::task::{LocalSet, spawn_local};

use self::incidents::Incidents;
use self::seats::Seats;
use self::session::Session;

const MOST_THREADS: usize = 4;
/// After an error such as too many open files.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Its threads last as long as the process.
pub struct Guard(Arc<Shared>);

struct Shared {
    tables: watch::Sender<Arc<PolicyTables>>,
    incidents: Incidents,
    seats: Seats,
}

impl Guard {
    /// From now on the kernel diverts connections here, and no longer refuses them.
    pub fn start(tables: PolicyTables) -> io::Result<Guard> {
        let listeners =
            Family::BOTH.into_iter().filter_map(|family| sockets::listen(guard_address(family)).transpose());
        let listeners: Vec<TcpListener> = listeners.collect::<io::Result<_>>()?;
        let (incidents, seats) = Default::default();
        let shared = Arc::new(Shared { tables: watch::Sender::new(Arc::new(tables)), incidents, seats });
        for _ in 0..available_parallelism().map_or(1, usize::from).min(MOST_THREADS) {
            let (runtime, shared) =
                (tokio::runtime::Builder::new_current_thread().enable_all().build()?, shared.clone());
            let own = |listener: &TcpListener| {
                let _inside = runtime.enter();
                tokio::net::TcpListener::from_std(listener.try_clone()?)
            };
            let listeners: Vec<_> = listeners.iter().map(own).collect::<io::Result<_>>()?;
            std::thread::Builder::new().name("guard".into()).spawn(move || {
                let tasks = LocalSet::new();
                for listener in listeners {
                    tasks.spawn_local(accept(listener, shared.clone()));
                }
                runtime.block_on(tasks);
            })?;
        }
        Ok(Guard(shared))
    }

    /// Holds for the next request of every connection, and ends those whose request it no longer allows.
    pub fn set(&self, tables: PolicyTables) {
        self.0.tables.send_replace(Arc::new(tables));
    }

    /// Waits until there are some.
    pub async fn incidents(&self) -> Dispatch {
        self.0.incidents.take().await
    }
}

async fn accept(listener: tokio::net::TcpListener, shared: Arc<Shared>) {
    loop {
        match listener.accept().await {
            Ok((stream, client)) => drop(spawn_local(Session::run(stream, client, shared.clone()))),
            Err(error) => {
                tracing::debug!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
