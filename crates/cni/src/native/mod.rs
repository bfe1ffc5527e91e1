//! The plugin of type `podwire`: a routed pod, with addresses from the node's own ranges.

mod add;
mod agent;
pub mod capabilities;
pub mod chain;
mod check;
pub mod label;
mod ledger;
pub mod options;
mod remove;
mod status;
mod wiring;

pub use self::ledger::recover;
pub use self::status::OUTAGE_FILE;
use crate::protocol::{Config, Plugin, Report, Result, Target};

pub const TYPE: &str = "podwire";

pub struct Native;

impl Plugin for Native {
    fn add(&self, config: &Config, target: &Target) -> Result<Report> {
        add::add(config, target)
    }

    fn check(&self, config: &Config, target: &Target) -> Result<()> {
        check::check(config, target)
    }

    fn delete(&self, config: &Config, target: &Target) -> Result<()> {
        remove::delete(config, target)
    }

    fn status(&self, config: &Config) -> Result<()> {
        status::status(config)
    }

    fn collect_garbage(&self, config: &Config) -> Result<()> {
        remove::collect_garbage(config)
    }
}
