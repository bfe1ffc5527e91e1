//! Who may write: the holder of a Lease.
//!
//! No two clocks are compared. The holder stops when two thirds of the Lease's duration have passed since it
//! last sent a renewal that succeeded. Another starts when it has itself seen no change for the whole of it.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Result, anyhow};
use podwire_model::{ObjectName, Printable};
use podwire_source::api::lease::Lease;
use podwire_source::api::{self, Api};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::health::{Health, Role};

const TIME_TO_RESIGN: Duration = Duration::from_secs(3);
const CONFLICT: u16 = 409;

pub struct Election<'a> {
    api: &'a Api,
    name: ObjectName,
    identity: String,
    duration: Duration,
    health: &'a Health,
    /// The Lease as it last existed, and since when it has looked like that.
    seen: RefCell<Option<(Lease, Instant)>>,
}

/// The right to write.
pub struct Mandate {
    /// Differs from that of every earlier term.
    pub id: String,
    until: Instant,
}

impl<'a> Election<'a> {
    pub fn new(api: &'a Api, name: ObjectName, node: &str, duration: Duration, health: &'a Health) -> Self {
        // A process must not take its predecessor's Lease for its own: that one may only be stopped.
        let identity = format!("{node}_{:016x}", RandomState::new().hash_one(node));
        Election { api, name, identity, duration, health, seen: RefCell::default() }
    }

    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Waits for as long as it takes.
    pub async fn win(&self) -> Mandate {
        loop {
            match self.briefly(self.stand()).await {
                Ok(Some(mandate)) => return mandate,
                Ok(None) => {}
                Err(error) => self.health.set(Role::CutOff(error.to_string())),
            }
            sleep(self.pause()).await;
        }
    }

    async fn stand(&self) -> api::Result<Option<Mandate>> {
        let read = self.api.lease(&self.name).await?;
        if let Some(holder) = self.rival(read.as_ref()) {
            self.health.set(Role::Waiting(holder));
            return Ok(None);
        }
        match self.claim(read.as_ref()).await {
            Err(error) if error.code() == Some(CONFLICT) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Another controller that may still be writing. To delete the Lease does not stop that one at once.
    fn rival(&self, read: Option<&Lease>) -> Option<String> {
        let mut seen = self.seen.borrow_mut();
        if let Some(lease) = read.filter(|&lease| seen.as_ref().is_none_or(|(last, _)| last != lease)) {
            *seen = Some((lease.clone(), Instant::now()));
        }
        let (lease, since) = seen.as_ref()?;
        lease.holder.clone().filter(|holder| *holder != self.identity && since.elapsed() < lease.duration)
    }

    async fn claim(&self, read: Option<&Lease>) -> api::Result<Mandate> {
        let until = Instant::now() + self.duration * 2 / 3;
        let lease = self.api.hold_lease(&self.name, read, &self.identity, self.duration).await?;
        self.health.set(Role::Holding);
        let id = lease.version.clone();
        self.seen.replace(Some((lease, Instant::now())));
        Ok(Mandate { id, until })
    }

    /// Runs `work` for as long as the Lease can be renewed, and then drops it.
    pub async fn hold(&self, mandate: Mandate, work: impl Future<Output = ()>) {
        let until = Cell::new(mandate.until);
        let mut work = pin!(work);
        // A process that was stopped wakes with events waiting, and must look at the clock first.
        let in_time = poll_fn(|context| match Instant::now() < until.get() {
            true => work.as_mut().poll(context),
            false => Poll::Ready(()),
        });
        tokio::select! {
            () = self.keep_renewing(&until) => {}
            () = in_time => {}
        }
        self.health.set(Role::CutOff("it was not renewed in time, or is gone; stopped writing".into()));
    }

    async fn keep_renewing(&self, until: &Cell<Instant>) {
        loop {
            let attempt = async {
                sleep(self.pause()).await;
                self.briefly(self.renew()).await
            };
            match timeout_at(until.get(), attempt).await {
                Ok(Ok(Some(mandate))) => until.set(mandate.until),
                Ok(Err(error)) => self.health.set(Role::CutOff(error.to_string())),
                Ok(Ok(None)) | Err(_) => return,
            }
        }
    }

    async fn renew(&self) -> api::Result<Option<Mandate>> {
        match self.own_lease().await? {
            Some(lease) => self.claim(Some(&lease)).await.map(Some),
            None => Ok(None),
        }
    }

    async fn own_lease(&self) -> api::Result<Option<Lease>> {
        Ok(self.api.lease(&self.name).await?.filter(|lease| lease.holder.as_ref() == Some(&self.identity)))
    }

    /// Releases the Lease, if it is this controller's.
    pub async fn resign(&self) {
        let release = async {
            while let Some(lease) = self.own_lease().await? {
                match self.api.release_lease(&self.name, &lease).await {
                    // The last renewal was still under way.
                    Err(error) if error.code() == Some(CONFLICT) => {}
                    outcome => return outcome.map(|()| tracing::info!("released the Lease {}", self.name)),
                }
            }
            Ok(())
        };
        if let Err(error) = within(TIME_TO_RESIGN, release).await {
            tracing::warn!("the Lease {} is left to expire: {}", self.name, Printable(&error.to_string()));
        }
    }

    /// Two seconds, for the usual duration of 15.
    fn pause(&self) -> Duration {
        self.duration * 2 / 15
    }

    /// One dead connection must leave time for a second attempt.
    async fn briefly<T>(&self, attempt: impl Future<Output = api::Result<T>>) -> Result<T> {
        within(self.duration / 3, attempt).await
    }
}

async fn within<T>(limit: Duration, attempt: impl Future<Output = api::Result<T>>) -> Result<T> {
    Ok(timeout(limit, attempt)
        .await
        .map_err(|_| anyhow!("no answer from the API server in {limit:.0?}"))??)
}
