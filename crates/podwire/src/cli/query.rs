//! `podwire query`: the far end of the commands that run it in an agent's pod.

use std::io::{self, BufRead, BufReader};
use std::process::{self, ExitCode};

use anyhow::{Context, Result, ensure};
use podwire_model::control::Request;

use super::agents::{block_on, socket};
use super::page::print;

#[derive(clap::Args)]
pub struct Args {
    /// A request of the agent's protocol, as JSON
    request: String,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let request =
        serde_json::from_str(&args.request).context("this version of podwire does not know the request")?;
    ensure!(!matches!(request, Request::Admit(_)), "query only reads");
    if matches!(request, Request::Follow(_)) {
        return relay(&request);
    }
    let reply = block_on(socket::ask(&socket::local(), &request))?;
    print(&String::from_utf8_lossy(&reply))?;
    Ok(ExitCode::SUCCESS)
}

/// Until the agent hangs up, or standard input ends: that is the only sign that the caller has gone.
fn relay(request: &Request) -> Result<ExitCode> {
    let replies = block_on(async { Ok(socket::send(&socket::local(), request).await?.into_std()?) })?;
    replies.set_nonblocking(false)?;
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(0)
    });
    // Line by line, so that no reply waits in a buffer for the next.
    for line in BufReader::new(replies).lines() {
        print(&(line.context("the agent hung up")? + "\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}
