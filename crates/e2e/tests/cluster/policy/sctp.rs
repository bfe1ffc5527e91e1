//! The first packet of an SCTP association, through raw sockets, since many kernels have no SCTP ones.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};

use socket2::{Domain, Protocol, Socket, Type};

const INIT_BYTES: usize = 32;

pub struct Sctp(Socket);

impl Sctp {
    /// In the calling thread's network.
    pub fn bind(address: IpAddr) -> io::Result<Sctp> {
        let local = SocketAddr::new(address, 0);
        let socket = Socket::new(Domain::for_address(local), Type::RAW.nonblocking(), Some(Protocol::SCTP))?;
        socket.bind(&local.into())?;
        Ok(Sctp(socket))
    }

    /// `tag` is not zero, and also chooses the source port.
    pub fn send_init(&self, to: SocketAddr, tag: u32) -> io::Result<()> {
        let ports = [10_000 + (tag % 50_000) as u16, to.port()].map(u16::to_be_bytes).concat();
        let (chunk, window, streams) = (0x0100_0014, 0xffff, 0x0001_0001);
        let mut packet =
            [ports, [0, 0, chunk, tag, window, streams, 1].map(u32::to_be_bytes).concat()].concat();
        let checksum = crc32c(&packet);
        packet[8..12].copy_from_slice(&checksum.to_le_bytes());
        self.0.send_to(&packet, &SocketAddr::new(to.ip(), 0).into()).map(drop)
    }

    /// The tags of those that have arrived since the last call.
    pub fn arrivals(&self) -> Vec<u32> {
        let (mut tags, mut buffer) = (Vec::new(), [0; 256]);
        while let Ok(length) = (&self.0).read(&mut buffer) {
            // An IPv4 packet comes with its header.
            if let Some([.., 1, 0, 0, 20, a, b, c, d]) =
                buffer[..length].last_chunk::<INIT_BYTES>().map(|init| &init[..20])
            {
                tags.push(u32::from_be_bytes([*a, *b, *c, *d]));
            }
        }
        tags
    }
}

fn crc32c(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ if crc & 1 == 1 { 0x82f6_3b78 } else { 0 };
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}
