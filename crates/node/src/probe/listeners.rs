//! The sockets that listen in the calling thread's network namespace.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;

use podwire_model::probe::Listener;
use podwire_model::{Protocol, addr};

/// Of each protocol and family.
const MOST_LINES: usize = 100_000;
const TCP_LISTEN: &str = "0A";
/// What an unconnected UDP socket shows.
const TCP_CLOSE: &str = "07";

/// From /proc, which unlike `sock_diag` needs no module.
pub fn here() -> io::Result<Vec<Listener>> {
    let mut found = Vec::new();
    for (protocol, waiting) in [(Protocol::Tcp, TCP_LISTEN), (Protocol::Udp, TCP_CLOSE)] {
        for suffix in ["", "6"] {
            let file = match File::open(format!("/proc/thread-self/net/{}{suffix}", protocol.lowercase())) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && suffix == "6" => continue,
                file => file?,
            };
            for line in BufReader::new(file).lines().skip(1).take(MOST_LINES) {
                match parse(&line?) {
                    Some((address, state)) if state == waiting => found.push(Listener { protocol, address }),
                    // Listeners come first, and a busy server's connections are many.
                    _ if protocol == Protocol::Tcp => break,
                    _ => {}
                }
            }
        }
    }
    found.sort_unstable();
    found.dedup();
    Ok(found)
}

/// The local address and the state. Addresses are printed as words in the machine's byte order.
pub fn parse(line: &str) -> Option<(SocketAddr, &str)> {
    let mut columns = line.split_ascii_whitespace();
    let ((address, port), state) = (columns.nth(1)?.split_once(':')?, columns.nth(1)?);
    let word = |at| Some(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let words: Vec<_> = (0..address.len()).step_by(8).map(word).collect::<Option<_>>()?;
    Some((
        SocketAddr::new(addr::from_octets(words.as_flattened())?, u16::from_str_radix(port, 16).ok()?),
        state,
    ))
}
