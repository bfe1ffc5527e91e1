//! One request on an agent's socket.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use podwire_model::control::{DEFAULT_RUN_DIR, Request, SOCKET_FILE};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

const MAX_REPLY_MIB: u64 = 512;

pub fn local() -> PathBuf {
    Path::new(DEFAULT_RUN_DIR).join(SOCKET_FILE)
}

pub async fn send(path: &Path, request: &Request) -> Result<UnixStream> {
    let mut stream = UnixStream::connect(path).await.map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => {
            anyhow!("only root may use {}; use sudo, or --kubeconfig", path.display())
        }
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
            anyhow!("no agent listens on {}; start it, or read its log", path.display())
        }
        _ => anyhow!("cannot connect to {}: {error}", path.display()),
    })?;
    let line = serde_json::to_string(request)? + "\n";
    stream.write_all(line.as_bytes()).await.context("the agent hung up")?;
    Ok(stream)
}

/// The reply, as its line of JSON.
pub async fn ask(path: &Path, request: &Request) -> Result<Vec<u8>> {
    let stream = send(path, request).await?;
    let mut reply = Vec::new();
    let mut stream = BufReader::new(stream).take(MAX_REPLY_MIB << 20);
    stream.read_until(b'\n', &mut reply).await.context("the agent hung up")?;
    ensure!(stream.limit() > 0, "the agent's reply is larger than the limit of {MAX_REPLY_MIB} MiB");
    ensure!(reply.ends_with(b"\n"), "the agent hung up in mid-reply; read its log");
    Ok(reply)
}
