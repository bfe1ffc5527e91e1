//! A second real runtime: podman with its CNI backend, and the originals of the plugins that podwire is not.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::process::{self, Command};

use crate::site::{BIN, HOST, OUTSIDE, inside, on_host, sh};

const PODMAN: &str = "CONTAINERS_CONF=/run/containers.conf podman --root /var/lib/podman --runroot /run/podman --storage-driver vfs";

/// Ends the containers, and removes the cgroup that they are in.
struct Containers {
    cgroup: String,
}

impl Drop for Containers {
    fn drop(&mut self) {
        let cgroup = &self.cgroup;
        let script = format!(
            "{PODMAN} rm --all --force --time 0; rmdir /sys/fs/cgroup/{cgroup} /sys/fs/cgroup/*/{cgroup}"
        );
        _ = Command::new("sh").args(["-c", &script]).output();
    }
}

fn podman(arguments: &str) -> String {
    sh(&format!("{PODMAN} {arguments}"))
}

fn greeting(client: &str, dialled: &str) -> String {
    podwire_lab::eventually("the container to answer", || {
        let (mut connection, mut text) =
            (inside(client, || TcpStream::connect(dialled)).ok()?, String::new());
        connection.read_to_string(&mut text).ok().map(|_| text)
    })
}

#[test]
fn podman_runs_containers_on_its_own_networks() {
    on_host(|| {
        let settings = format!(
            "[containers]\ncgroups = 'no-conmon'\ndefault_ulimits = ['nofile=1024:1024', 'nproc=1024:1024']\nlog_driver = 'k8s-file'\n\
             [engine]\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\nruntime = 'runc'\n\
             [network]\nnetwork_backend = 'cni'\nnetwork_config_dir = '/run/cni/net.d'\ncni_plugin_dirs = ['{BIN}', '/usr/lib/cni']\n"
        );
        fs::write("/run/containers.conf", settings).unwrap();
        sh("mount -t tmpfs none /dev/shm; mkdir /run/rootfs; cp $(command -v busybox) /run/rootfs/");
        let containers = Containers { cgroup: format!("podwire-test-{}", process::id()) };
        podman("network create --subnet 10.89.0.0/24 --subnet fd00:89::/64 --opt mtu=1400 second");
        let server = format!(
            "--cgroup-parent /{} --rootfs /run/rootfs /busybox timeout 300 /busybox nc -ll -p 80 -e /busybox ip address",
            containers.cgroup
        );
        podman(&format!("run --detach --name usual --publish 8080:80 {server}"));
        podman(&format!(
            "run --detach --name chosen --publish 8081:80 --network second --ip 10.89.0.7 --mac-address 02:00:00:00:00:07 {server}"
        ));

        let ports = sh("ip -o link | grep -o 'veth[0-9a-f]*'");
        assert!(ports.lines().all(|name| name.len() == 15), "these are the original's names: {ports}");
        for (client, dialled) in
            [(OUTSIDE, "192.168.77.11:8080"), (HOST, "127.0.0.1:8080"), (HOST, "10.88.0.2:80")]
        {
            assert!(greeting(client, dialled).contains("inet 10.88.0.2/16"));
        }
        let chosen = greeting(OUTSIDE, "[fd00:77::11]:8081");
        assert!(
            ["10.89.0.7/24", "02:00:00:00:00:07", "mtu 1400"].iter().all(|part| chosen.contains(part)),
            "{chosen}"
        );
        podman("network connect second usual");
        assert!(greeting(HOST, "10.88.0.2:80").contains("inet 10.89.0.8/24"));

        drop(containers);
        let left = sh("ip link; iptables-save -t nat; ip6tables-save -t nat; ls /var/lib/cni/networks/*");
        assert!(
            ["veth", "10.88.", "10.89.", "fd00:89", "CNI-DN-"].iter().all(|part| !left.contains(part)),
            "{left}"
        );
    });
}
