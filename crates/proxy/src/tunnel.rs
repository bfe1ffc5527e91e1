//! Bytes in both directions, after an upgrade such as to WebSocket.

use std::cell::Cell;
use std::future::pending;
use std::io;
use std::time::Duration;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::time::{Instant, sleep_until};

use crate::upstream::http1::Connection;

const CHUNK: usize = 8 * 1024;

pub(crate) struct Tunnel {
    pub client: OnUpgrade,
    pub backend: Box<Connection>,
    /// For silence in both directions.
    pub patience: Duration,
}

impl Tunnel {
    /// Ends when the backend closes, or the client takes no more. Counts what goes to the client.
    pub async fn run(self, sent: &mut u64) {
        let stirred = Cell::new(Instant::now());
        let relay = async {
            let client = self.client.await.map_err(io::Error::other)?;
            let (from_client, to_client) = split(TokioIo::new(client));
            let (from_backend, to_backend) = split(self.backend.io);
            let from_backend = self.backend.input[..].chain(from_backend);
            let up = async {
                // A client that has closed its half may still await an answer, and a backend that has
                // stopped reading may have left one.
                let _ = pump(from_client, to_backend, &stirred, &mut 0).await;
                pending().await
            };
            tokio::select! {
                ended = up => ended,
                ended = pump(from_backend, to_client, &stirred, sent) => ended,
            }
        };
        let silence = async {
            while stirred.get().elapsed() < self.patience {
                sleep_until(stirred.get() + self.patience).await;
            }
        };
        tokio::select! {
            _ = relay => {}
            () = silence => {}
        }
    }
}

async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    stirred: &Cell<Instant>,
    count: &mut u64,
) -> io::Result<()> {
    let mut chunk = Vec::with_capacity(CHUNK);
    // A reset, or TLS without its closing alert, is passed on as the end.
    while from.read_buf(&mut chunk).await.is_ok_and(|length| length > 0) {
        to.write_all(&chunk).await?;
        to.flush().await?;
        *count += chunk.len() as u64;
        stirred.set(Instant::now());
        chunk.clear();
    }
    to.shutdown().await
}
