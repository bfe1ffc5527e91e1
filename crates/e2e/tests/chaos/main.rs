//! Traffic that must go on, and traffic that must not, while podwire is upgraded, harmed and rolled back.
//! Run by `./dev test cluster`; `./dev test chaos` runs the middle part alone.

mod audit;
mod cast;
mod chaos;
mod churn;
mod faults;
mod journal;
mod lanes;
mod release;
mod traffic;
mod world;

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};
use parking_lot::Mutex;

use crate::world::World;

type Test = (&'static str, fn(&mut World) -> Result<()>);

/// In this order, each finds the release that it needs.
const TESTS: [Test; 3] =
    [("release::upgrade", release::upgrade), ("chaos", chaos::run), ("release::rollback", release::rollback)];

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    let is_chosen = |name: &str| !arguments.is_filtered_out(&Trial::test(name, || Ok(())));
    let from_earlier = TESTS.iter().any(|(name, _)| name.starts_with("release") && is_chosen(name));
    // Not a static, so that the cluster is down by the time this process ends.
    let world = Arc::new(OnceLock::new());
    let trials = TESTS.map(|(name, test)| {
        let world = Arc::clone(&world);
        Trial::test(name, move || {
            let world = world.get_or_init(|| World::new(from_earlier).map(Mutex::new));
            let mut world = world.as_ref().map_err(|error| format!("no cluster: {error:#}"))?.lock();
            Ok(world.attempt(test).map_err(|error| format!("{error:#}"))?)
        })
    });
    libtest_mimic::run(&arguments, trials.into()).exit_code()
}
