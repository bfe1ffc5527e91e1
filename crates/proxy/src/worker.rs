//! A thread that serves connections, and all that it need not share.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use podwire_model::http::HttpTables;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::access_log::Log;
use crate::client::{self, Ending};
use crate::exchange;
use crate::forwarded::Client;
use crate::linger::Lingering;
use crate::listen::Accepted;
use crate::metrics::Tally;
use crate::server::Shared;
use crate::upstream::{Balancer, Pool};

/// How far the access log and the metrics may lag.
const TICK: Duration = Duration::from_millis(200);
const TICKS_PER_SWEEP: u64 = 5;
/// In a drain, a request that is already on its way gets this long to arrive.
const LAST_CALL: Duration = Duration::from_secs(1);

#[allow(clippy::redundant_allocation, reason = "it keeps the threads from contending for one count")]
type LocalTables = Rc<Arc<HttpTables>>;

pub(crate) struct Worker {
    pub shared: Arc<Shared>,
    pub pool: Pool,
    pub balancer: Balancer,
    pub tally: RefCell<Tally>,
    pub log: Option<RefCell<Log>>,
    /// In progress.
    pub requests: Cell<usize>,
    /// With their version.
    tables: RefCell<(u64, LocalTables)>,
    /// Becomes true in a drain.
    closing: watch::Sender<bool>,
}

/// Ends, with all its connections, when `arrivals` is closed.
pub(crate) fn run(shared: Arc<Shared>, log: Option<Log>, mut arrivals: UnboundedReceiver<Accepted>) {
    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default());
    let runtime = runtime.expect("a worker needs only two descriptors, and the limit has been raised");
    let worker = Rc::new(Worker {
        pool: Pool::new(shared.connectors.clone()),
        balancer: Balancer::default(),
        tally: RefCell::default(),
        log: log.map(RefCell::new),
        requests: Cell::new(0),
        tables: RefCell::default(),
        closing: watch::Sender::new(false),
        shared,
    });
    runtime.block_on(async {
        spawn_local(worker.clone().keep_house());
        spawn_local(worker.clone().await_drain());
        while let Some(accepted) = arrivals.recv().await {
            spawn_local(worker.clone().welcome(accepted));
        }
    });
    // A name that is being looked up must not hold up the end.
    runtime.shutdown_background();
}

impl Worker {
    /// The newest.
    pub fn tables(&self) -> LocalTables {
        let (version, mut known) = (self.shared.version(), self.tables.borrow_mut());
        if version != known.0 {
            *known = (version, Rc::new(self.shared.tables()));
            self.balancer.forget_turns();
        }
        known.1.clone()
    }

    pub fn is_overloaded(&self) -> bool {
        self.requests.get() > self.shared.requests_per_worker
    }

    async fn keep_house(self: Rc<Worker>) {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for tick in 0_u64.. {
            ticks.tick().await;
            self.shared.metrics.take(&mut self.tally.borrow_mut());
            self.log.iter().for_each(|log| log.borrow_mut().flush());
            if tick % TICKS_PER_SWEEP == 0 {
                self.pool.sweep();
                self.balancer.sweep();
                // An idle worker too must let go of old tables.
                self.tables();
            }
        }
    }

    async fn await_drain(self: Rc<Worker>) {
        self.shared.drain_begun().await;
        sleep(LAST_CALL).await;
        self.closing.send_replace(true);
    }

    async fn welcome(self: Rc<Worker>, accepted: Accepted) {
        let Accepted { stream, address, entrance, seat: _seat } = accepted;
        let Ok(stream) = TcpStream::from_std(stream).map(Lingering::new) else { return };
        let client = Client::new(address.ip(), entrance.listener.clone());
        // Boxed, so that a connection pays only for the kind that it is.
        let ending = match &entrance.tls {
            None => Box::pin(self.serve(stream, client)).await,
            Some(tls) => {
                match timeout(self.shared.limits.first_request, Box::pin(tls.accept(stream))).await {
                    Ok(Ok(stream)) => Box::pin(self.serve(Box::new(stream), client)).await,
                    // A balancer's health check only connects.
                    Ok(Err(error)) if error.kind() != io::ErrorKind::InvalidData => Ending::Ordinary,
                    Ok(Err(_)) => return self.tally.borrow_mut().closed("handshake"),
                    Err(_) => Ending::Slow,
                }
            }
        };
        match ending {
            Ending::Ordinary => {}
            Ending::Malformed => self.tally.borrow_mut().closed("malformed"),
            Ending::Slow => self.tally.borrow_mut().closed("slow"),
        }
    }

    async fn serve(
        self: &Rc<Worker>,
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        client: Client,
    ) -> Ending {
        let (client, mut closing) = (Rc::new(client), self.closing.subscribe());
        let closing = async { drop(closing.wait_for(|closing| *closing).await) };
        let handle = |request| exchange::handle(self.clone(), client.clone(), request);
        client::serve(io, &self.shared.limits, closing, handle).await
    }
}
