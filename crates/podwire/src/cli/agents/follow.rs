//! A request that an agent goes on answering.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use podwire_model::Name;
use podwire_model::control::Request;
use podwire_source::api::Running;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::{Agents, Pick, Way, socket, understand, within};

const MAX_REPLY_MIB: u64 = 64;

/// Dropping it hangs up.
pub struct Feed {
    replies: BufReader<Pin<Box<dyn AsyncRead>>>,
    /// In a cluster, the process that relays them.
    relay: Option<Running>,
    timeout: Duration,
}

impl Agents {
    pub async fn follow(&self, node: &Name, request: &Request) -> Result<Feed> {
        let (_, way) = self.nodes.iter().find(|(name, _)| name == node).context("the node is gone")?;
        let (replies, relay): (Pin<Box<dyn AsyncRead>>, _) = match way {
            Way::Socket(path) => (Box::pin(within(self.timeout, socket::send(path, request)).await?), None),
            Way::Exec(api, pod) => {
                let command = ["podwire", "query", &serde_json::to_string(request)?];
                let (output, relay) =
                    within(self.timeout, async { Ok(api.spawn(pod, &command).await?) }).await?;
                (Box::pin(output), Some(relay))
            }
            Way::None(failure) => bail!("{}", failure.message()),
        };
        Ok(Feed { replies: BufReader::new(replies), relay, timeout: self.timeout })
    }
}

impl Feed {
    /// The next reply, which the agent may take `pause` to begin.
    pub async fn next<T>(&mut self, pause: Duration, pick: Pick<T>) -> Result<T> {
        within(self.timeout + pause, async {
            let (mut line, mut replies) = (Vec::new(), (&mut self.replies).take(MAX_REPLY_MIB << 20));
            replies.read_until(b'\n', &mut line).await.context("the agent hung up")?;
            ensure!(replies.limit() > 0, "the agent's reply is larger than the limit of {MAX_REPLY_MIB} MiB");
            if line.ends_with(b"\n") {
                return understand(&line, pick);
            }
            let last_words = match &mut self.relay {
                Some(relay) => relay.last_words().await,
                None => String::new(),
            };
            ensure!(last_words.is_empty(), "{}", last_words.trim_start_matches("podwire: "));
            bail!("the agent hung up")
        })
        .await
    }
}
