//! One client's connection: HTTP/1.1 or HTTP/2, and an end to it when the client is idle or slow.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep_until};

use crate::body::{Body, Source};
use crate::config::{BUFFER, LARGEST_HEAD, Limits, STREAM_WINDOW, STREAMS};
use crate::seldom::Seldom;

/// For an idle client to take note of a GOAWAY.
const FAREWELL: Duration = Duration::from_secs(1);

/// Keeps HTTP/2's tasks on the thread of their connection.
#[derive(Clone, Copy)]
pub(crate) struct Local;

impl<F: Future + 'static> hyper::rt::Executor<F> for Local {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Ordinary,
    /// What came was not HTTP, or its head was too large.
    Malformed,
    /// The client sent no request, or took no more of a response.
    Slow,
}

/// Requests only note the time here, which costs less than a timer each.
struct Activity {
    requests: Cell<u32>,
    /// Since when each response has had something that the client has yet to take. The oldest is first.
    offers: RefCell<Vec<Instant>>,
    /// When a response last moved or ended.
    stirred: Cell<Option<Instant>>,
    upgraded: Cell<Option<Body>>,
}

/// A request in progress.
pub(crate) struct Busy {
    activity: Rc<Activity>,
    offered: Option<Instant>,
}

impl Busy {
    fn new(activity: Rc<Activity>) -> Busy {
        activity.requests.update(|count| count + 1);
        Busy { activity, offered: None }
    }

    pub fn awaits_client(&mut self, offered: bool) {
        let (now, mut offers) = (Instant::now(), self.activity.offers.borrow_mut());
        if let Some(at) = self.offered.and_then(|since| offers.binary_search(&since).ok()) {
            offers.remove(at);
        }
        self.offered = offered.then_some(now);
        offers.extend(self.offered);
        self.activity.stirred.set(Some(now));
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.awaits_client(false);
        self.activity.requests.update(|count| count - 1);
    }
}

impl Activity {
    /// None while it is for backends to act.
    fn deadline(&self, opened: Instant, limits: &Limits) -> Option<Instant> {
        match (self.requests.get(), self.offers.borrow().first().copied(), self.stirred.get()) {
            (0, _, None) => Some(opened + limits.first_request),
            (0, _, Some(stirred)) => Some(stirred + limits.idle),
            (_, oldest, _) => oldest.map(|offered| offered + limits.stall),
        }
    }

    /// Returns once the client has let a deadline pass.
    async fn lapse(&self, limits: &Limits) {
        let opened = Instant::now();
        loop {
            // No deadline that is set meanwhile can be earlier than this.
            let soonest = Instant::now() + limits.idle.min(limits.stall);
            match self.deadline(opened, limits) {
                Some(deadline) if deadline <= Instant::now() => return,
                deadline => sleep_until(deadline.map_or(soonest, |it| it.min(soonest))).await,
            }
        }
    }
}

/// Once `closing` is ready, the connection ends after the requests in progress.
pub(crate) async fn serve<F: Future<Output = Response<Body>> + 'static>(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    limits: &Limits,
    closing: impl Future<Output = ()>,
    handle: impl Fn(Request<Incoming>) -> F,
) -> Ending {
    let activity = Rc::new(Activity {
        requests: Cell::new(0),
        offers: RefCell::default(),
        stirred: Cell::new(None),
        upgraded: Cell::new(None),
    });
    let service = service_fn(|request| {
        // Boxed, since hyper moves the future several times.
        let (activity, response) = (activity.clone(), Box::pin(handle(request)));
        async move {
            let mut busy = Busy::new(activity);
            let mut response = response.await;
            let body = response.body_mut();
            if let Source::Tunnel(_) = body.source {
                busy.activity.upgraded.set(Some(std::mem::take(body)));
            }
            busy.awaits_client(true);
            body.busy = Some(busy);
            Ok::<_, Infallible>(response)
        }
    });
    let ending = {
        let builder = builder();
        let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(io), service));
        let (closing, lapse) = (pin!(closing), pin!(activity.lapse(limits)));
        let (mut closing, mut lapse, mut closed) = (Seldom::new(closing), Seldom::new(lapse), false);
        loop {
            tokio::select! {
                biased;
                ended = &mut connection => break match ended {
                    Err(error) if error.downcast_ref().is_some_and(hyper::Error::is_parse) => Ending::Malformed,
                    _ => Ending::Ordinary,
                },
                () = &mut closing, if !closed => {
                    closed = true;
                    connection.as_mut().graceful_shutdown();
                }
                () = &mut lapse => {
                    if activity.requests.get() > 0 || activity.stirred.get().is_none() {
                        break Ending::Slow;
                    }
                    connection.as_mut().graceful_shutdown();
                    // A request may have been on its way.
                    activity.stirred.set(Some(Instant::now()));
                    let farewell = Limits { idle: FAREWELL, ..*limits };
                    tokio::select! {
                        _ = &mut connection => {}
                        () = activity.lapse(&farewell) => {}
                    }
                    break Ending::Ordinary;
                }
            }
        }
    };
    if let Some(Body { source: Source::Tunnel(tunnel), mut record, .. }) = activity.upgraded.take() {
        Box::pin(tunnel.run(record.as_mut().map_or(&mut 0, |record| &mut record.bytes))).await;
    }
    ending
}

fn builder() -> Builder<Local> {
    let mut builder = Builder::new(Local);
    builder.http1().max_buf_size(BUFFER).title_case_headers(true).header_read_timeout(None);
    builder
        .http2()
        .max_concurrent_streams(STREAMS)
        .max_header_list_size(LARGEST_HEAD as u32)
        .max_send_buf_size(BUFFER)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(4 * STREAM_WINDOW);
    builder
}
