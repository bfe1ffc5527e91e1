//! A peer that does what a test says, byte by byte, and shares no code with the speaker.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Result, ensure};
use podwire_e2e::{Netns, eventually};
use podwire_model::announce::Session;
use socket2::SockRef;

use crate::wiring::plain;

pub const OPEN: u8 = 1;
pub const UPDATE: u8 = 2;
pub const NOTIFICATION: u8 = 3;
pub const KEEPALIVE: u8 = 4;
pub const ROUTE_REFRESH: u8 = 5;
pub const END_OF_RIB: [&[u8]; 2] = [&[0, 0, 0, 0], &[0, 0, 0, 6, 0x80, 15, 3, 0, 2, 1]];
/// Both families and graceful restart, from AS 64512, with a hold time of 90 s.
pub const HELLO: [u8; 28] =
    [4, 0xfc, 0, 0, 90, 192, 0, 2, 1, 18, 2, 16, 1, 4, 0, 1, 0, 1, 1, 4, 0, 2, 0, 1, 64, 2, 0, 0];

pub fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[0xff; 16][..], &(19 + body.len() as u16).to_be_bytes(), &[kind], body].concat()
}

pub struct Script {
    listener: TcpListener,
    /// Leads to it.
    pub session: Session,
}

impl Script {
    pub fn listen(network: &Netns, address: IpAddr) -> Result<Script> {
        let listener = network.run(|| Ok(TcpListener::bind((address, 0))?))?;
        listener.set_nonblocking(true)?;
        SockRef::from(&listener).set_recv_buffer_size(16 * 1024)?;
        let mut session = plain(address)?;
        session.settings.address = listener.local_addr()?;
        Ok(Script { listener, session })
    }

    /// Returns the speaker's OPEN too.
    pub fn accept(&self) -> Result<(Line, Vec<u8>)> {
        let (stream, _) = eventually(60, "the speaker to connect", || Ok(self.listener.accept()?))?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        let mut line = Line(stream);
        let open = line.expect(OPEN)?;
        Ok((line, open))
    }

    pub fn establish(&self) -> Result<Line> {
        let (mut line, _) = self.accept()?;
        line.send(&[message(OPEN, &HELLO), message(KEEPALIVE, &[])].concat())?;
        Ok(line)
    }
}

pub struct Line(pub TcpStream);

impl Line {
    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.0.write_all(bytes)?)
    }

    pub fn receive(&mut self) -> Result<(u8, Vec<u8>)> {
        let mut header = [0; 19];
        self.0.read_exact(&mut header)?;
        let mut body = vec![0; usize::from(u16::from_be_bytes([header[16], header[17]])) - 19];
        self.0.read_exact(&mut body)?;
        Ok((header[18], body))
    }

    /// The body of the next message but KEEPALIVEs, which must be of this kind.
    pub fn expect(&mut self, wanted: u8) -> Result<Vec<u8>> {
        loop {
            let (kind, body) = self.receive()?;
            if kind != KEEPALIVE {
                ensure!(kind == wanted, "a message of type {kind} came for one of {wanted}: {body:?}");
                return Ok(body);
            }
        }
    }

    /// The UPDATEs before the End-of-RIB of both families.
    pub fn table(&mut self) -> Result<Vec<Vec<u8>>> {
        let mut updates = Vec::new();
        while updates.last().is_none_or(|last| last != END_OF_RIB[1]) {
            updates.push(self.expect(UPDATE)?);
        }
        let ends = updates.split_off(updates.len() - 2);
        ensure!(ends == END_OF_RIB, "the table ends with {ends:?}");
        Ok(updates)
    }

    /// The NOTIFICATION before the connection's end, if there is one.
    pub fn last_words(mut self) -> Option<Vec<u8>> {
        let mut messages = std::iter::from_fn(|| self.receive().ok());
        messages.find(|(kind, _)| *kind == NOTIFICATION).map(|(_, body)| body)
    }
}
