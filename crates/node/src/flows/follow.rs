//! Writes entries to a client of the control socket for as long as it listens.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use podwire_model::control::Reply;
use podwire_model::flow::{Entry, FlowBatch, FlowQuery, HEARTBEAT, Loss, LossCause};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::journal::{MOST_FOLLOWERS, Subscription};
use super::{Flows, now};
use crate::control::write_reply;

const MOST_PER_BATCH: usize = 256;

impl Flows {
    pub async fn follow(&self, query: FlowQuery, mut client: UnixStream) -> io::Result<()> {
        if let Some(fault) = self.fault() {
            return write_reply(&mut client, Reply::Failed(fault)).await;
        }
        let subscribed = self.journal.lock().subscribe(query, now());
        let Some((kept, subscription)) = subscribed else {
            let full =
                format!("{MOST_FOLLOWERS} others follow this node's flows, which is the limit; end one");
            return write_reply(&mut client, Reply::NotReady(full)).await;
        };
        let outcome = self.feed(client, kept, subscription).await;
        self.journal.lock().forget_the_departed();
        outcome
    }

    async fn feed(
        &self,
        mut client: UnixStream,
        mut batch: FlowBatch,
        mut feed: Subscription,
    ) -> io::Result<()> {
        loop {
            let mut cursor = batch.cursor;
            write_reply(&mut client, Reply::Flows(batch)).await?;
            let mut arrived = Vec::new();
            tokio::select! {
                _hung_up = client.read_u8() => return Ok(()),
                _ = tokio::time::timeout(HEARTBEAT, feed.entries.recv_many(&mut arrived, MOST_PER_BATCH)) => {}
            }
            cursor = arrived.last().map_or(cursor, |(number, _)| *number);
            let mut entries: Vec<_> = arrived.into_iter().map(|(_, entry)| entry).collect();
            if let count @ 1.. = feed.missed.swap(0, Ordering::Relaxed) {
                let (node, cause) = (self.node.clone(), LossCause::SlowReader);
                entries.push(Arc::new(Entry::Lost(Loss {
                    unix_millis: now(),
                    node,
                    cause,
                    reason: None,
                    count,
                })));
            }
            batch = FlowBatch { entries, cursor, incomplete: false };
        }
    }
}
