//! What the benchmarks share. Each is a program in `examples/`, run by `./dev bench NAME`.

pub mod load;
pub mod objects;
pub mod work;

/// The value below which `fraction` of the samples lie. Sorts them.
pub fn quantile(samples: &mut [f64], fraction: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * fraction).round() as usize]
}

pub fn median(samples: &mut [f64]) -> f64 {
    quantile(samples, 0.5)
}
