//! A real Kubernetes cluster in network namespaces, for tests and benchmarks.
//! `testbed/cluster` does the work; this crate calls it, and lets sockets be opened on its hosts.

mod cluster;
mod netns;
pub mod objects;
mod podwire;
pub mod probe;
mod router;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

pub use cluster::{API_SERVER, Cluster, DNS_ADDRESS, Options, host_addresses};
pub use netns::Netns;
pub use podwire::{AGENTS, built};
pub use router::{Make, Router};

/// A path in the checkout that this was built from.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Runs a command to its end and returns its standard output. A failure carries all that it printed.
pub fn output(command: &mut Command) -> Result<String> {
    output_with_input(command, b"")
}

pub fn output_with_input(command: &mut Command, input: &[u8]) -> Result<String> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
    let mut stdin = child.stdin.take().context("no pipe to the command")?;
    let ended = thread::scope(|scope| {
        // A command that stops reading says why through its exit status.
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output()
    })?;
    let [stdout, stderr] = [&ended.stdout, &ended.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let arguments: Vec<_> = command.get_args().collect();
    ensure!(ended.status.success(), "{arguments:?}: {}\n{stdout}{stderr}", ended.status);
    Ok(stdout.into_owned())
}

/// Repeats `attempt` until it succeeds. After `seconds`, its last error is the result.
pub fn eventually<T>(seconds: u64, what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    let mut pause = Duration::from_millis(20);
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if Instant::now() > deadline => {
                return Err(error.context(format!("waited {seconds} s for {what}")));
            }
            Err(_) => thread::sleep(pause),
        }
        pause = (pause * 2).min(Duration::from_millis(500));
    }
}
