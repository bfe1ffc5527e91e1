//! Messages in and bytes out, without ever waiting for the peer to do either.

use std::io::{self, ErrorKind};
use std::time::Duration;

use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::wire::{self, MAX_MESSAGE, Message, Notification};

/// All that a peer can make the agent hold.
const INPUT: usize = 4 * MAX_MESSAGE;
const FAREWELL: Duration = Duration::from_secs(2);

pub struct Stream {
    tcp: TcpStream,
    input: Vec<u8>,
    /// How much of `input` has been taken as messages.
    taken: usize,
    /// What the kernel has not accepted yet.
    pub output: Vec<u8>,
}

impl Stream {
    pub fn new(tcp: TcpStream) -> Stream {
        Stream { tcp, input: Vec::with_capacity(INPUT), taken: 0, output: Vec::new() }
    }

    /// Waits until `receive` or `send` may get further. The caller may have `more` to send than `output`.
    pub async fn ready(&self, more: bool) -> io::Result<()> {
        let sending = more || !self.output.is_empty();
        let interest = if sending { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE };
        // A peer that never stops sending must leave the others their turn.
        tokio::task::yield_now().await;
        self.tcp.ready(interest).await.map(drop)
    }

    /// Call it once `next` has run dry, which leaves room for a message.
    pub fn receive(&mut self) -> io::Result<()> {
        self.input.drain(..std::mem::take(&mut self.taken));
        match self.tcp.try_read_buf(&mut self.input) {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(()),
        }
    }

    pub fn next(&mut self) -> Result<Option<Message>, Notification> {
        let Some((message, length)) = wire::read(&self.input[self.taken..])? else { return Ok(None) };
        self.taken += length;
        Ok(Some(message))
    }

    pub fn send(&mut self) -> io::Result<()> {
        if !self.output.is_empty() {
            match self.tcp.try_write(&self.output) {
                Ok(length) => self.output = self.output.split_off(length),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Sends a NOTIFICATION if the peer takes it soon.
    pub async fn close(mut self, reason: Notification) {
        wire::notification(&mut self.output, &reason);
        let farewell = async {
            self.tcp.write_all(&self.output).await?;
            self.tcp.shutdown().await?;
            // Closing with anything unread resets the connection, which may overtake the NOTIFICATION.
            tokio::io::copy(&mut self.tcp, &mut tokio::io::sink()).await
        };
        // The session is over, whether the peer hears of it or not.
        let _ = timeout(FAREWELL, farewell).await;
    }
}
