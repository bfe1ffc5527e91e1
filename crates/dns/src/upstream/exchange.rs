//! One query to one upstream.

use std::cell::RefCell;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use socket2::{SockRef, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;

use crate::wire::{Edns, MAX_MESSAGE, Question, draft_from_reply};

const MAX_IDLE_CONNECTIONS: usize = 8;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// Only a few replies above this size are read at a time, so that slow upstreams cannot fill memory.
const LARGE_REPLY: usize = 4096;
static LARGE_REPLIES: Semaphore = Semaphore::const_new(32);

thread_local! {
    /// Shared by all waiting queries. It takes any datagram, since some servers exceed the size offered.
    static DATAGRAM: RefCell<Vec<u8>> = RefCell::new(vec![0; MAX_MESSAGE]);
}

/// A forger must guess the id, and the random port that the kernel gives each new socket.
pub(super) async fn over_udp(server: SocketAddr, question: &Question, edns: Edns) -> io::Result<Vec<u8>> {
    let socket = Socket::new(socket2::Domain::for_address(server), Type::DGRAM.nonblocking(), None)?;
    socket.connect(&server.into())?;
    let id = rand::random();
    socket.send(&question.to_query(id, edns))?;
    let socket = UdpSocket::from_std(socket.into())?;
    loop {
        let receive = || {
            DATAGRAM.with_borrow_mut(|buffer| {
                let length = (&*SockRef::from(&socket)).read(buffer)?;
                Ok(draft_from_reply(&buffer[..length], id, question))
            })
        };
        // Anything but the reply is ignored, so that a forgery cannot even make the query fail.
        match socket.async_io(Interest::READABLE | Interest::ERROR, receive).await? {
            Some(draft) => return Ok(draft),
            None => tokio::task::yield_now().await,
        }
    }
}

/// The TCP connections to one upstream that wait for their next query.
#[derive(Default)]
pub(super) struct Connections(Mutex<Vec<(TcpStream, Instant)>>);

impl Connections {
    pub async fn ask(&self, server: SocketAddr, question: &Question, edns: Edns) -> io::Result<Vec<u8>> {
        let idle = self.0.lock().pop();
        // The server may have closed it meanwhile, which is no failure.
        if let Some((stream, _)) = idle
            && let Ok(draft) = self.ask_on(stream, question, edns).await
        {
            return Ok(draft);
        }
        self.ask_on(TcpStream::connect(server).await?, question, edns).await
    }

    async fn ask_on(&self, mut stream: TcpStream, question: &Question, edns: Edns) -> io::Result<Vec<u8>> {
        let id = rand::random();
        let query = question.to_query(id, edns);
        stream.write_all(&[&(query.len() as u16).to_be_bytes(), query.as_slice()].concat()).await?;
        let length = usize::from(stream.read_u16().await?);
        let _turn = if length > LARGE_REPLY { LARGE_REPLIES.acquire().await.ok() } else { None };
        let mut reply = vec![0; length];
        stream.read_exact(&mut reply).await?;
        let draft = draft_from_reply(&reply, id, question).ok_or(io::ErrorKind::InvalidData)?;
        let mut idle = self.0.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push((stream, Instant::now()));
        }
        Ok(draft)
    }

    pub fn close_idle(&self) {
        self.0.lock().retain(|(_, since)| since.elapsed() < IDLE_TIMEOUT);
    }
}
