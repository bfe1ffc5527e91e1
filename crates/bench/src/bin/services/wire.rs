//! Connections from a node to the backends. One thread plays both ends.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use anyhow::Result;
use podwire_e2e::{Cluster, host_addresses};
use socket2::{Domain, Socket, Type};

pub const SERVICE_PORT: u16 = 80;
pub const BACKEND_PORT: u16 = 8080;

/// The nodes' default gateway, `outside`, is every backend.
pub struct Backends(TcpListener);

pub struct Delivery {
    pub backend: IpAddr,
    pub handshake: Duration,
}

impl Backends {
    pub fn start(cluster: &Cluster) -> Result<Backends> {
        // It has the ClusterIPs too, so that a connection that no rule has translated is refused at once.
        for range in ["10.128.0.0/10", "10.96.0.0/12"] {
            cluster.exec("outside", &["ip", "route", "add", "local", range, "dev", "lo"])?;
        }
        let listener = cluster
            .network_of("outside")?
            .run(|| Ok(TcpListener::bind((Ipv4Addr::UNSPECIFIED, BACKEND_PORT))?))?;
        listener.set_nonblocking(true)?;
        Ok(Backends(listener))
    }

    pub fn through(&self, cluster_ip: Ipv4Addr) -> Result<Option<Delivery>> {
        self.connect((cluster_ip, SERVICE_PORT).into())
    }

    pub fn directly(&self) -> Result<Option<Delivery>> {
        self.connect((host_addresses("outside")[0], BACKEND_PORT).into())
    }

    /// From the calling thread's network.
    fn connect(&self, to: SocketAddr) -> Result<Option<Delivery>> {
        let client = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        // Ending with a reset leaves no ports waiting.
        client.set_linger(Some(Duration::ZERO))?;
        let started = Instant::now();
        if client.connect_timeout(&to.into(), Duration::from_millis(100)).is_err() {
            return Ok(None);
        }
        let handshake = started.elapsed();
        // Ours is the newest; any before it finished after its client gave up.
        let accepted = std::iter::from_fn(|| self.0.accept().ok()).last();
        drop(client);
        accepted.map(|(server, _)| Ok(Delivery { backend: server.local_addr()?.ip(), handshake })).transpose()
    }
}
