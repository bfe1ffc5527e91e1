//! STATUS. A failure makes the whole node NotReady, so neither a full range nor an agent's restart is one.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use super::agent::Agent;
use super::options;
use crate::protocol::{Code, Config, Result};

/// In the run directory. Empty; its time says when STATUS first missed the agent.
pub const OUTAGE_FILE: &str = "agent-missed";

pub fn status(config: &Config) -> Result<()> {
    let (run_dir, grace) = (options::run_dir(config)?, options::status_grace(config)?);
    let outage = run_dir.join(OUTAGE_FILE);
    match Agent::new(&run_dir, Duration::ZERO).pod_network(None) {
        Ok(_) => {
            _ = fs::remove_file(outage);
            Ok(())
        }
        Err(_) if age(&outage).is_ok_and(|age| age < grace) => Ok(()),
        Err(error) => Code::NotAvailable.fail(error),
    }
}

/// Creates the file if need be. That fails where no agent has made the directory since the node started.
fn age(file: &Path) -> io::Result<Duration> {
    let since = File::options().append(true).create(true).open(file)?.metadata()?.modified()?;
    Ok(since.elapsed().unwrap_or_default())
}
