//! DNS over UDP.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;

use tokio::io::unix::AsyncFd;

use super::batch::{self, Batch};
use crate::resolver::Resolver;
use crate::wire::Transport;

pub(super) async fn serve(socket: Arc<AsyncFd<UdpSocket>>, resolver: Arc<Resolver>) {
    let mut batch = Batch::new();
    while let Ok(mut readiness) = socket.readable().await {
        match answer_batch(&mut batch, &socket, &resolver) {
            // A short batch emptied the queue, which saves the call that would say so.
            Ok(..batch::CAPACITY) => readiness.clear_ready(),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => readiness.clear_ready(),
            // Under a flood, other sockets get their turn and deferred queries cannot pile up.
            _ => tokio::task::yield_now().await,
        }
    }
}

/// Returns how many datagrams there were.
fn answer_batch(
    batch: &mut Batch,
    socket: &Arc<AsyncFd<UdpSocket>>,
    resolver: &Arc<Resolver>,
) -> io::Result<usize> {
    let slots = batch.receive(socket.get_ref())?;
    let count = slots.len();
    let arrival = resolver.arrival(Transport::Udp);
    for (client, message, reply) in slots.iter_mut().filter_map(|slot| slot.parts()) {
        if let Some(deferred) = resolver.respond(&arrival, client.ip(), message, reply) {
            let (socket, resolver) = (socket.clone(), resolver.clone());
            tokio::spawn(async move {
                let reply = resolver.complete(deferred).await;
                // A client that cannot be reached asks again, or is gone.
                let _ = socket.get_ref().send_to(&reply, client);
            });
        }
    }
    batch.send(socket.get_ref());
    Ok(count)
}
