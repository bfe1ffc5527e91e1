//! The agent's socket, for the CNI plugin, the HTTP guard and the command line.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use podwire_model::control::{MAX_REQUEST_BYTES, Reply, Request, SOCKET_FILE};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};

use crate::flows::Flows;
use crate::guard::Liaison;
use crate::probe::Prober;
use crate::{Event, Options, inspect};

/// The chart runs the HTTP guard in this group, which it lacks the capability to leave.
const GUARD_GROUP: u32 = 65532;

pub(crate) fn serve(
    options: Arc<Options>,
    flows: Arc<Flows>,
    guard: Arc<Liaison>,
    events: mpsc::Sender<Event>,
) -> Result<()> {
    let path = options.run_dir.join(SOCKET_FILE);
    // The last agent's; the lock says that it is gone.
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path)
        .and_then(|listener| fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener))
        .with_context(|| format!("cannot listen on {}", path.display()))?;
    let prober = Prober::new(&options);
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(converse(
                    stream,
                    options.clone(),
                    prober.clone(),
                    flows.clone(),
                    guard.clone(),
                    events.clone(),
                ))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(())
}

async fn converse(
    stream: UnixStream,
    options: Arc<Options>,
    prober: Arc<Prober>,
    flows: Arc<Flows>,
    guard: Arc<Liaison>,
    events: mpsc::Sender<Event>,
) -> io::Result<()> {
    let peer = stream.peer_cred()?;
    // The file's mode says the same, but only from a moment after it is made.
    if peer.uid() != 0 {
        return Ok(());
    }
    let mut stream = BufReader::new(stream);
    loop {
        let mut line = Vec::new();
        if (&mut stream).take(MAX_REQUEST_BYTES as u64).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        let too_long = line.len() == MAX_REQUEST_BYTES;
        let reply = match serde_json::from_slice(&line) {
            _ if too_long => {
                Reply::Failed(format!("a request must be shorter than {MAX_REQUEST_BYTES} bytes"))
            }
            Err(error) => Reply::Failed(format!(
                "agent {} does not know this request: {error}",
                env!("CARGO_PKG_VERSION")
            )),
            Ok(Request::Guard) => return guard.converse(stream.into_inner(), &flows, &events).await,
            // It parses what any client sends, so it is trusted with nothing else.
            Ok(_) if peer.gid() == GUARD_GROUP => Reply::Failed(format!(
                "group {GUARD_GROUP} is the HTTP guard's, and gets only its policies; ask from the container agent"
            )),
            // Not the reconciler's work, so that a slow disk or a long ruleset delays no Service.
            Ok(Request::Inspect) => {
                let options = options.clone();
                Reply::Inspection(
                    tokio::task::spawn_blocking(move || inspect::from_agent(&options)).await?.into(),
                )
            }
            Ok(Request::Examine(checks)) => prober.examine(checks, &events).await,
            Ok(Request::Flows(query)) => flows.recent(&query),
            Ok(Request::Follow(query)) => return flows.follow(query, stream.into_inner()).await,
            Ok(Request::Tenancies) => flows.tenancies(),
            Ok(request) => {
                let (sender, reply) = oneshot::channel();
                let _ = events.send(Event::Request(request, sender)).await;
                reply.await.unwrap_or_else(|_| Reply::NotReady("the agent is stopping".into()))
            }
        };
        write_reply(stream.get_mut(), reply).await?;
        if too_long {
            return Ok(());
        }
    }
}

pub(crate) async fn write_reply(stream: &mut (impl AsyncWrite + Unpin), reply: Reply) -> io::Result<()> {
    let mut text = serde_json::to_vec(&reply)?;
    drop(reply);
    text.push(b'\n');
    stream.write_all(&text).await
}
