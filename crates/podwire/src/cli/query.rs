//! `podwire query`: the far end of `status` and `show`, which run it in an agent's pod.

use std::process::ExitCode;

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
    let reply = block_on(socket::ask(&socket::local(), &request))?;
    print(&String::from_utf8_lossy(&reply))?;
    Ok(ExitCode::SUCCESS)
}
