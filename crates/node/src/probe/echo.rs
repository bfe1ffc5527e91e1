//! ICMP echo requests of chosen sizes, and with them the size at which a path begins to lose packets.

use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};
use podwire_kernel::path_mtu;
use podwire_model::Family;
use podwire_model::probe::Finding;
use socket2::{Domain, Protocol, Socket, Type};

/// Sizes are those of whole IP packets.
pub const SMALL: u32 = 64;
const LARGEST: u32 = 65_000;
/// Sizes that are tried side by side. Three rounds find the exact one even below a jumbo frame.
const RUNGS: u32 = 24;
/// What a large packet is given beyond a few times a small one's round trip.
const GRACE: Duration = Duration::from_millis(100);

pub struct Echo {
    socket: Socket,
    to: IpAddr,
    /// Tells this socket's replies from those to other probes, all of which it hears.
    id: u16,
}

impl Echo {
    pub fn open(to: IpAddr) -> io::Result<Echo> {
        static IDS: AtomicU16 = AtomicU16::new(0x7077);
        let socket = match to {
            IpAddr::V4(_) => Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::ICMPV4))?,
            IpAddr::V6(_) => Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6))?,
        };
        path_mtu::forbid_fragments(&socket, Family::of(to))?;
        // A whole ladder of jumbo replies may arrive before the first is read.
        setsockopt(&socket, sockopt::RcvBufForce, &(1 << 20))?;
        Ok(Echo { socket, to, id: IDS.fetch_add(1, Ordering::Relaxed) })
    }

    /// Gives the path's MTU, as far as the kernel has learned it.
    pub fn connect(&self) -> io::Result<u32> {
        self.socket.connect(&SocketAddr::new(self.to, 0).into())?;
        Ok(LARGEST.min(path_mtu::of(&self.socket, Family::of(self.to))?))
    }

    /// `sizes` ascend. Returns as soon as the last is answered.
    pub fn largest_answered(&mut self, sizes: &[u32], wait: Duration) -> io::Result<Option<u32>> {
        for &size in sizes {
            match self.socket.send(&self.request(size)) {
                Err(error) if error.raw_os_error() == Some(libc::EMSGSIZE) => break,
                sent => sent?,
            };
        }
        let (deadline, mut largest) = (Instant::now() + wait, None);
        while largest != sizes.last().copied() {
            let left = deadline.saturating_duration_since(Instant::now());
            self.socket.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
            let mut head = [0; 128];
            match self.socket.read(&mut head) {
                Ok(_) => largest = largest.max(self.size_answered(&head).filter(|size| sizes.contains(size))),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.raw_os_error() == Some(libc::EMSGSIZE) => {}
                Err(error) => return Err(error),
            }
            // What has arrived in time is still read, but a stream of other packets must not hold this up.
            if Instant::now() > deadline + wait {
                break;
            }
        }
        Ok(largest)
    }

    /// The sequence number is the size.
    fn request(&self, size: u32) -> Vec<u8> {
        let (kind, ip_header) = if self.to.is_ipv4() { (8, 20) } else { (128, 40) };
        let sum = (u32::from(kind) << 8) + u32::from(self.id) + size;
        let folded = (sum & 0xffff) + (sum >> 16);
        // For IPv6 the kernel writes the checksum.
        let checksum = !((folded + (folded >> 16)) as u16);
        let mut packet = [kind << 8, checksum, self.id, size as u16].map(u16::to_be_bytes).concat();
        packet.resize((size - ip_header) as usize, 0);
        packet
    }

    fn size_answered(&self, packet: &[u8; 128]) -> Option<u32> {
        let (at, kind) = if self.to.is_ipv4() { (usize::from(packet[0] & 0xf) * 4, 0) } else { (0, 129) };
        let word = |offset: usize| u16::from_be_bytes([packet[at + offset], packet[at + offset + 1]]);
        (packet[at] == kind && word(4) == self.id).then(|| word(6).into())
    }
}

pub fn measure(to: IpAddr, wait: Duration) -> io::Result<Finding> {
    let mut echo = Echo::open(to)?;
    let (mut mtu, began) = (echo.connect()?, Instant::now());
    let Some(mut passes) = echo.largest_answered(&[SMALL], wait).unwrap_or_default() else {
        return Ok(Finding::PathMtu { mtu, largest: None });
    };
    let patience = wait.min(GRACE + began.elapsed() * 3);
    passes = echo.largest_answered(&[mtu], patience)?.unwrap_or(passes);
    let mut vanishes = mtu;
    while passes < mtu && began.elapsed() < wait * 3 {
        // A "packet too big" may have lowered it, and then all is as it should be.
        mtu = echo.connect()?;
        vanishes = vanishes.min(mtu);
        let step = vanishes.saturating_sub(passes).div_ceil(RUNGS).max(1);
        // The full size goes with every round, so that one lost packet makes no black hole.
        let mut ladder: Vec<_> = (passes..vanishes).step_by(step as usize).skip(1).collect();
        ladder.push(mtu);
        passes = echo.largest_answered(&ladder, patience)?.unwrap_or(passes);
        vanishes = ladder.into_iter().find(|&size| size > passes).unwrap_or(vanishes).min(vanishes);
        if vanishes <= passes + 1 {
            break;
        }
    }
    Ok(Finding::PathMtu { mtu: echo.connect()?.max(passes), largest: Some(passes) })
}
