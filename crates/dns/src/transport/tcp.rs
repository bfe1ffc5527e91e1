//! DNS over TCP. Queries may be pipelined, and each is answered as soon as it can be.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::resolver::Resolver;
use crate::wire::Transport;

pub(crate) const MAX_CONNECTIONS: usize = 512;
/// Of one connection. It is not read from while it has this many waiting.
const MAX_WAITING: usize = 32;
const MAX_QUERY: usize = 4096;
/// Only a whole query counts as activity, so a trickle of bytes holds no connection open.
const IDLE_TIMEOUT: Duration = Duration::from_secs(8);
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// Lets descriptors or memory come free after `accept` has failed.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub(super) async fn serve(listener: TcpListener, resolver: Arc<Resolver>) {
    loop {
        let Ok((stream, client)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        if let Some(permit) = resolver.connections.take(client.ip(), MAX_CONNECTIONS) {
            let resolver = resolver.clone();
            tokio::spawn(async move {
                // However it ends, there is nobody left to tell.
                let _ = converse(stream, client.ip(), &resolver).await;
                drop(permit);
            });
        }
    }
}

async fn converse(mut stream: TcpStream, client: IpAddr, resolver: &Resolver) -> io::Result<()> {
    let mut input = Vec::with_capacity(512);
    let mut waiting = FuturesUnordered::new();
    let mut idle_at = Instant::now() + IDLE_TIMEOUT;
    let mut more = true;
    loop {
        while waiting.len() < MAX_WAITING
            && let Some(message) = first_message(&input)?
        {
            let mut reply = Vec::new();
            let deferred = resolver.respond(&resolver.arrival(Transport::Tcp), client, message, &mut reply);
            input.drain(..2 + message.len());
            match deferred {
                Some(deferred) => waiting.push(resolver.complete(deferred)),
                None if reply.is_empty() => return Ok(()),
                None => send(&mut stream, reply).await?,
            }
            idle_at = Instant::now() + IDLE_TIMEOUT;
        }
        if !more && waiting.is_empty() {
            return Ok(());
        }
        tokio::select! {
            Some(reply) = waiting.next() => send(&mut stream, reply).await?,
            read = stream.read_buf(&mut input), if more && waiting.len() < MAX_WAITING => more = read? > 0,
            () = sleep_until(idle_at) => return Ok(()),
        }
    }
}

/// Nothing if it has not all arrived.
fn first_message(input: &[u8]) -> io::Result<Option<&[u8]>> {
    let Some((length, rest)) = input.split_first_chunk() else { return Ok(None) };
    match usize::from(u16::from_be_bytes(*length)) {
        length @ ..=MAX_QUERY => Ok(rest.get(..length)),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

async fn send(stream: &mut TcpStream, mut reply: Vec<u8>) -> io::Result<()> {
    reply.reserve_exact(2);
    reply.splice(..0, (reply.len() as u16).to_be_bytes());
    timeout(WRITE_TIMEOUT, stream.write_all(&reply)).await?
}
