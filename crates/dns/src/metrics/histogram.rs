//! Histograms of whole numbers that take no lock, with CoreDNS's buckets.

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::encoding::{MetricEncoder, NoLabelSet};

use super::Labels;

const MAX_BOUNDS: usize = 16;

pub(super) trait Scale {
    const BOUNDS: &[u64];
    /// How many of the observed numbers make one of the metric's unit.
    const PER_UNIT: f64;

    fn bounds() -> impl Iterator<Item = f64> {
        Self::BOUNDS.iter().map(|&bound| bound as f64 / Self::PER_UNIT)
    }
}

/// Observed in nanoseconds.
#[derive(Debug, Default)]
pub(super) struct Seconds;

impl Scale for Seconds {
    const BOUNDS: &[u64] = &{
        let mut bounds = [250_000; MAX_BOUNDS];
        let mut index = 0;
        while index < MAX_BOUNDS {
            bounds[index] <<= index;
            index += 1;
        }
        bounds
    };
    const PER_UNIT: f64 = 1e9;
}

#[derive(Debug, Default)]
pub(super) struct Bytes;

impl Scale for Bytes {
    const BOUNDS: &[u64] =
        &[0, 100, 200, 300, 400, 511, 1023, 2047, 4095, 8291, 16_000, 32_000, 48_000, 64_000];
    const PER_UNIT: f64 = 1.0;
}

#[derive(Debug, Default)]
pub(super) struct Histogram<S> {
    buckets: [AtomicU64; MAX_BOUNDS + 1],
    sum: AtomicU64,
    scale: PhantomData<S>,
}

impl<S: Scale> Histogram<S> {
    pub fn observe(&self, value: u64) {
        self.buckets[S::BOUNDS.iter().take_while(|&&bound| value > bound).count()].fetch_add(1, Relaxed);
        self.sum.fetch_add(value, Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|bucket| bucket.load(Relaxed)).sum()
    }

    pub fn encode(&self, family: &mut MetricEncoder, labels: Labels) -> fmt::Result {
        let bounds = S::bounds().chain([f64::INFINITY]);
        let buckets: Vec<_> = bounds.zip(self.buckets.iter().map(|bucket| bucket.load(Relaxed))).collect();
        let (sum, count) =
            (self.sum.load(Relaxed) as f64 / S::PER_UNIT, buckets.iter().map(|bucket| bucket.1).sum());
        family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    }
}
