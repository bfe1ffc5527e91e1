//! The two servers, side by side on one node, with the same Services and the same upstream.

use std::collections::HashMap;
use std::ffi::OsString;
use std::net::{Ipv4Addr, UdpSocket};
use std::path::{Path, PathBuf};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use podwire_e2e::{Cluster, DNS_ADDRESS, eventually, host_addresses};
use serde_json::{Value, json};

pub const NODE: &str = "node1";
const COREDNS_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

pub struct Server {
    pub name: &'static str,
    pub address: Ipv4Addr,
    proc: PathBuf,
}

impl Server {
    /// The CPU seconds that the whole process uses during `work`, in the kernel and outside it.
    pub fn cpu_during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
        let before = self.nanoseconds_by_thread()?;
        let outcome = work()?;
        let after = self.nanoseconds_by_thread()?;
        let used: u64 = after.iter().map(|(thread, now)| now - before.get(thread).unwrap_or(&0)).sum();
        Ok((used as f64 / 1e9, outcome))
    }

    /// `stat` has the sum, but only in hundredths of a second.
    fn nanoseconds_by_thread(&self) -> Result<HashMap<OsString, u64>> {
        let threads = fs::read_dir(self.proc.join("task"))?.flatten();
        let time = |thread: fs::DirEntry| {
            let text = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((thread.file_name(), text.split(' ').next()?.parse().ok()?))
        };
        let times: HashMap<_, _> = threads.filter_map(time).collect();
        ensure!(!times.is_empty(), "this kernel has no /proc/PID/schedstat; it needs CONFIG_SCHED_INFO");
        Ok(times)
    }

    pub fn peak_mebibytes(&self) -> Result<f64> {
        podwire_bench::memory_mib(&self.proc, "VmHWM")
    }
}

/// podwire and CoreDNS, once both know every Service.
pub fn start(cluster: &Cluster, podwire: &Path, services: u16) -> Result<[Server; 2]> {
    let kube_dns = service("kube-system", "kube-dns", DNS_ADDRESS);
    let numbered = (0..services)
        .map(|n| service("default", &format!("service-{n}"), (0x0a61_0000 + u32::from(n)).into()));
    cluster.kubectl_on(&numbered.chain([kube_dns]).collect::<Vec<_>>(), &["create", "--validate=false"])?;

    let upstream = host_addresses("outside")[0];
    let socket = cluster.network_of("outside")?.run(|| Ok(UdpSocket::bind((upstream, 53))?))?;
    thread::spawn(move || answer_everything(&socket));

    let write = |name: &str, text: String| -> Result<String> {
        let path = cluster.directory().join(name);
        fs::write(&path, text)?;
        Ok(path.display().to_string())
    };
    let kubeconfig = cluster.kubeconfig().display().to_string();
    let resolv_conf = write("resolv.conf", format!("nameserver {upstream}\n"))?;
    let corefile = write("Corefile", corefile(&kubeconfig, &resolv_conf))?;
    let podwire = podwire.display().to_string();
    let agent =
        [&podwire, "agent", "--node", NODE, "--kubeconfig", &kubeconfig, "--resolv-conf", &resolv_conf];
    cluster.start(NODE, "podwire", &agent)?;
    cluster.start(NODE, "coredns", &["coredns", "-conf", &corefile])?;

    let ready = |name, address| -> Result<Server> {
        let last = format!("service-{}.default.svc.cluster.local", services - 1);
        let dig = ["dig", "+short", "+time=1", "+tries=1", &format!("@{address}"), &last];
        let answers = || Ok(cluster.exec(NODE, &dig)?.trim().parse::<Ipv4Addr>()?);
        eventually(60, &format!("{name} to know the Services"), answers)
            .with_context(|| cluster.log(NODE, name).unwrap_or_default())?;
        Ok(Server { name, address, proc: cluster.proc_of(NODE, name)? })
    };
    Ok([ready("podwire", DNS_ADDRESS)?, ready("coredns", COREDNS_ADDRESS)?])
}

fn service(namespace: &str, name: &str, address: Ipv4Addr) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"namespace": namespace, "name": name},
        "spec": {"clusterIP": address, "ports": [{"name": "dns", "port": 53, "protocol": "UDP"}]},
    })
}

/// kubeadm's, plus an address and a way to the API server.
fn corefile(kubeconfig: &str, resolv_conf: &str) -> String {
    format!(
        ".:53 {{
            bind {COREDNS_ADDRESS}
            errors
            health
            ready
            kubernetes cluster.local in-addr.arpa ip6.arpa {{
                kubeconfig {kubeconfig}
                pods insecure
                fallthrough in-addr.arpa ip6.arpa
                ttl 30
            }}
            prometheus :9153
            forward . {resolv_conf} {{
                max_concurrent 1000
            }}
            cache 30
            loop
            reload
            loadbalance
        }}"
    )
}

/// An upstream for which every name has the address 192.0.2.1.
fn answer_everything(socket: &UdpSocket) -> Result<()> {
    const RECORD: [u8; 16] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 1, 44, 0, 4, 192, 0, 2, 1];
    let mut buffer = [0; 1500];
    loop {
        let (length, client) = socket.recv_from(&mut buffer)?;
        let name = buffer[..length].iter().skip(12).take_while(|&&byte| byte != 0).count();
        let mut reply = buffer[..12 + name + 5].to_vec();
        let wants_address = reply.ends_with(&[0, 1, 0, 1]);
        reply[2..12].copy_from_slice(&[0x81, 0x80, 0, 1, 0, wants_address.into(), 0, 0, 0, 0]);
        if wants_address {
            reply.extend(RECORD);
        }
        socket.send_to(&reply, client)?;
    }
}
