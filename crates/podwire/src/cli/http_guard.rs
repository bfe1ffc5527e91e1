//! `podwire http-guard`

use std::cell::OnceCell;
use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use podwire_model::control::{DEFAULT_RUN_DIR, Reply, Request, SOCKET_FILE};
use podwire_model::gates::PolicyTables;
use podwire_model::http::policy::Dispatch;
use podwire_proxy::guard::Guard;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::LevelFilter;

use super::agents::block_on;

const RETRY: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Holds the agent's socket
    #[arg(long, value_name = "DIR", default_value = DEFAULT_RUN_DIR)]
    run_dir: PathBuf,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "PODWIRE_LOG", default_value = "info")]
    log: LevelFilter,
}

enum Parting {
    /// There may be another agent soon.
    Agent(io::Error),
    CannotStart(io::Error),
}

impl From<io::Error> for Parting {
    fn from(error: io::Error) -> Parting {
        Parting::Agent(error)
    }
}

pub fn run(Args { run_dir, log }: Args) -> Result<ExitCode> {
    super::start_log(log);
    // Each connection takes two descriptors.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        tokio::select! {
            error = serve(run_dir.join(SOCKET_FILE)) => Err(anyhow!(
                "{error}; the guard needs the capability NET_RAW or NET_ADMIN, and that port to itself"
            )),
            _ = terminate.recv() => Ok(ExitCode::SUCCESS),
            _ = interrupt.recv() => Ok(ExitCode::SUCCESS),
        }
    })
}

/// Listens from the first briefing on, and keeps the last one for as long as no agent is there.
async fn serve(socket: PathBuf) -> io::Error {
    let (guard, mut complained) = (OnceCell::new(), false);
    loop {
        let Err(parting) = follow(&socket, &guard, &mut complained).await;
        match parting {
            Parting::CannotStart(error) => return error,
            Parting::Agent(_) if std::mem::replace(&mut complained, true) => {}
            Parting::Agent(error) => {
                let meanwhile = guard.get().map_or("guarded ports are closed", |_| "the last policies hold");
                tracing::warn!("no agent at {}: {error}; meanwhile {meanwhile}", socket.display());
            }
        }
        tokio::time::sleep(RETRY).await;
    }
}

async fn follow(
    socket: &Path,
    guard: &OnceCell<Guard>,
    complained: &mut bool,
) -> Result<Infallible, Parting> {
    let (from_agent, mut agent) = UnixStream::connect(socket).await?.into_split();
    let mut from_agent = BufReader::new(from_agent).lines();
    send(&mut agent, &Request::Guard).await?;
    let (version, tables) = read(from_agent.next_line().await?)?;
    let guard = match guard.get() {
        Some(guard) => {
            guard.set(tables);
            guard
        }
        None => {
            let started = Guard::start(tables).map_err(Parting::CannotStart)?;
            guard.get_or_init(|| started)
        }
    };
    tracing::info!("podwire {} judges requests as the agent says", env!("CARGO_PKG_VERSION"));
    *complained = false;
    let (mut dispatch, mut incidents) = (Dispatch::InForce(version), Box::pin(guard.incidents()));
    loop {
        send(&mut agent, &dispatch).await?;
        dispatch = tokio::select! {
            line = from_agent.next_line() => {
                let (version, tables) = read(line?)?;
                guard.set(tables);
                Dispatch::InForce(version)
            }
            some = &mut incidents => {
                incidents.set(guard.incidents());
                some
            }
        };
    }
}

fn read(line: Option<String>) -> io::Result<(u64, PolicyTables)> {
    match serde_json::from_str(&line.ok_or_else(|| io::Error::other("it has gone"))?)? {
        Reply::Briefing(briefing) => Ok((briefing.version, Arc::unwrap_or_clone(briefing).into_tables())),
        other => Err(io::Error::other(format!("it answers {other:?}"))),
    }
}

async fn send(agent: &mut OwnedWriteHalf, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    agent.write_all(&line).await
}
