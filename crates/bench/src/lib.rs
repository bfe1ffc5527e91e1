//! What the benchmarks share. Each is a program in `examples/`, run by `./dev bench NAME`.

pub mod load;
pub mod objects;
mod scorecard;
pub mod work;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use scorecard::Scorecard;

/// What `./dev bench` tells every benchmark.
#[derive(clap::Args)]
pub struct Setup {
    /// The binary to measure
    #[arg(long, value_parser = |path: &str| Path::new(path).canonicalize())]
    pub podwire: PathBuf,
    /// Where Kubernetes and the other peers are installed
    #[arg(long)]
    pub tools: PathBuf,
    /// Save the figures in this file, as JSON
    #[arg(long)]
    pub results: Option<PathBuf>,
}

/// A process's memory, from its folder in `/proc`. `field` is `VmRSS` for now, or `VmHWM` for the peak.
pub fn memory_mib(process: impl AsRef<Path>, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(process.as_ref().join("status"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
    Ok(kib.with_context(|| format!("no {field}"))?.parse::<f64>()? / 1024.0)
}

/// The value below which `fraction` of the samples lie. Sorts them.
pub fn quantile(samples: &mut [f64], fraction: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * fraction).round() as usize]
}

pub fn median(samples: &mut [f64]) -> f64 {
    quantile(samples, 0.5)
}
