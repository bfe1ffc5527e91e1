//! How often, and with how many requests at once, a client may come to an Ingress.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use parking_lot::Mutex;
use podwire_model::ObjectName;
use podwire_model::http::options::RateLimits;

use super::bucket::{Buckets, Rate};

/// As in ingress-nginx, where clients have learnt to expect it.
const OVER_THE_LIMIT: StatusCode = StatusCode::SERVICE_UNAVAILABLE;

type Key = (ObjectName, IpAddr);
/// Has no more entries than there are requests in progress.
type Seats = Arc<Mutex<HashMap<Key, u32>>>;

#[derive(Default)]
pub(super) struct Limiter {
    rates: Buckets<2>,
    seats: Seats,
}

/// One of a client's requests in progress.
pub(super) struct Seat {
    seats: Seats,
    key: Key,
}

impl Limiter {
    pub fn admit(
        &self,
        ingress: &ObjectName,
        client: IpAddr,
        limits: &RateLimits,
    ) -> Result<Option<Seat>, StatusCode> {
        if limits.exempt.iter().any(|range| range.contains(&client)) {
            return Ok(None);
        }
        let rates = [(limits.per_second, 1.0), (limits.per_minute, 60.0)].map(|(count, seconds)| {
            let burst = f64::from(count) * f64::from(limits.burst_multiplier);
            (count > 0).then(|| Rate { per_second: f64::from(count) / seconds, burst })
        });
        if rates.iter().any(Option::is_some) && !self.count(ingress, client, rates) {
            return Err(OVER_THE_LIMIT);
        }
        if limits.connections == 0 {
            return Ok(None);
        }
        let key = (ingress.clone(), client);
        let mut seats = self.seats.lock();
        let taken = seats.entry(key.clone()).or_default();
        if *taken >= limits.connections {
            return Err(OVER_THE_LIMIT);
        }
        *taken += 1;
        Ok(Some(Seat { seats: self.seats.clone(), key }))
    }

    /// A request that one rate refuses does not count towards the other.
    fn count(&self, ingress: &ObjectName, client: IpAddr, rates: [Option<Rate>; 2]) -> bool {
        self.rates.with((ingress, client), |buckets, now| {
            let mut pairs = buckets.iter_mut().zip(rates);
            let fits = pairs.all(|(bucket, rate)| rate.is_none_or(|rate| bucket.has_room(rate, now)));
            let counted = buckets.iter_mut().zip(rates).filter(|(_, rate)| fits && rate.is_some());
            counted.for_each(|(bucket, _)| bucket.add(1.0));
            fits
        })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Entry::Occupied(mut taken) = self.seats.lock().entry(self.key.clone()) {
            *taken.get_mut() -= 1;
            if *taken.get() == 0 {
                taken.remove();
            }
        }
    }
}
