//! One probe. It carries nothing that an application could act on.

use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use podwire_kernel::conntrack::Conntrack;
use podwire_model::probe::{MAX_WAIT, Place, Probe, Response};
use podwire_model::{Family, Protocol};
use socket2::{Domain, Socket, Type};

use super::echo::{Echo, SMALL};

pub fn run(probe: &Probe) -> io::Result<Response> {
    let wait = probe.wait.clamp(Duration::from_millis(1), MAX_WAIT);
    let Some((protocol, port)) = probe.port else {
        let mut echo = Echo::open(probe.to)?;
        return Ok(timed(|| {
            echo.connect()?;
            echo.largest_answered(&[SMALL], wait)?.map(drop).ok_or(ErrorKind::TimedOut.into())
        }));
    };
    let to = SocketAddr::new(probe.to, port);
    let kind = match protocol {
        Protocol::Tcp => Type::STREAM,
        Protocol::Udp => Type::DGRAM,
        Protocol::Sctp => return Err(io::Error::other("podwire sends no SCTP")),
    };
    let mut socket = Socket::new(Domain::for_address(to), kind, None)?;
    if let Some(port) = probe.source_port {
        socket.bind(&SocketAddr::new(Family::of(probe.to).unspecified(), port).into())?;
    }
    socket.set_read_timeout(Some(wait))?;
    let response = timed(|| {
        if protocol == Protocol::Tcp {
            return socket.connect_timeout(&to.into(), wait);
        }
        socket.connect(&to.into())?;
        socket.send(&[])?;
        socket.read(&mut [0]).map(drop)
    });
    match redirection(&socket, protocol, to).filter(|_| probe.from != Place::Node) {
        Some(proxy) => Err(io::Error::other(format!(
            "the pod's own rules hand it to {proxy}, as a mesh's sidecar has them do, so an answer proves nothing"
        ))),
        None => Ok(response),
    }
}

/// Where this namespace's own translation sent the socket's packets, if not to `to`.
fn redirection(socket: &Socket, protocol: Protocol, to: SocketAddr) -> Option<SocketAddr> {
    let from = socket.local_addr().ok()?.as_socket()?;
    let flow = Conntrack::open().ok()?.find(protocol, from, to).ok()??;
    Some(flow.server).filter(|server| *server != to)
}

fn timed(attempt: impl FnOnce() -> io::Result<()>) -> Response {
    let began = Instant::now();
    match attempt().map_err(|error| (error.kind(), error)) {
        // A server that hangs up at once has answered too.
        Ok(()) | Err((ErrorKind::ConnectionReset, _)) => Response::Answered(began.elapsed()),
        Err((ErrorKind::ConnectionRefused, _)) => Response::Refused,
        Err((ErrorKind::TimedOut | ErrorKind::WouldBlock, _)) => Response::Silence,
        // What a sender hears when its own host's firewall drops the packet.
        Err((_, error)) if error.raw_os_error() == Some(nix::libc::EPERM) => Response::Silence,
        Err((_, error)) => Response::Unreachable(in_words(&error)),
    }
}

/// Without the number.
pub fn in_words(error: &io::Error) -> String {
    error
        .raw_os_error()
        .map_or_else(|| error.to_string(), |errno| nix::Error::from_raw(errno).desc().to_lowercase())
}
