//! Which folders containerd or CRI-O is configured to read.

use std::io::ErrorKind;
use std::path::Path;

use podwire_model::inspection::{Runtime, RuntimeKind, Seen};
use toml::{Table, Value};

use super::files::Place;

/// Each runtime's socket and its main file. A distribution's own containerd comes before the machine's.
const RUNTIMES: [(RuntimeKind, &str, &str); 6] = [
    (RuntimeKind::Containerd, K3S_SOCKET, "/var/lib/rancher/k3s/agent/etc/containerd/config.toml"),
    (RuntimeKind::Containerd, K3S_SOCKET, "/var/lib/rancher/rke2/agent/etc/containerd/config.toml"),
    (RuntimeKind::Containerd, "/run/k0s/containerd.sock", "/etc/k0s/containerd.toml"),
    (
        RuntimeKind::Containerd,
        "/var/snap/microk8s/common/run/containerd.sock",
        "/var/snap/microk8s/current/args/containerd.toml",
    ),
    (RuntimeKind::CriO, "/run/crio/crio.sock", "/etc/crio/crio.conf"),
    (RuntimeKind::Containerd, "/run/containerd/containerd.sock", "/etc/containerd/config.toml"),
];
const K3S_SOCKET: &str = "/run/k3s/containerd/containerd.sock";
/// Of containerd's configuration versions 1, 2 and 3.
const CRI_PLUGINS: [&str; 3] = ["cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"];

pub struct Found {
    pub runtime: Seen<Runtime>,
    /// Without a runtime, the usual folders.
    pub configurations: String,
    pub binaries: Vec<String>,
}

pub fn find(root: &Path) -> Found {
    let exists = |path: &str| Place::under(root, path).here().exists();
    let mut found = Found {
        runtime: Err("found neither containerd's nor CRI-O's configuration or socket".into()),
        configurations: "/etc/cni/net.d".into(),
        binaries: vec!["/opt/cni/bin".into()],
    };
    let running = |socket: &str, file: &str| exists(socket) && (socket != K3S_SOCKET || exists(file));
    let chosen = (RUNTIMES.iter().find(|(_, socket, file)| running(socket, file)))
        .or_else(|| RUNTIMES.iter().find(|(_, _, file)| exists(file) || exists(&format!("{file}.d"))));
    if let Some(&(kind, _, file)) = chosen {
        found.runtime = found.configure(root, kind, file);
    }
    found
}

impl Found {
    fn configure(&mut self, root: &Path, kind: RuntimeKind, file: &str) -> Seen<Runtime> {
        let mut runtime =
            Runtime { kind, file: file.into(), needs_loopback: kind == RuntimeKind::Containerd };
        let main = Place::under(root, file);
        let patterns = match kind {
            RuntimeKind::CriO => vec![format!("{file}.d/*")],
            RuntimeKind::Containerd => texts(read(&main)?.get("imports")),
        };
        let mut places = vec![main];
        for pattern in patterns {
            places.extend(matching(root, &Path::new(file).with_file_name(pattern))?);
        }
        for place in places {
            let document = read(&place)?;
            let section = match kind {
                RuntimeKind::CriO => document.get("crio").and_then(|crio| crio.get("network")),
                RuntimeKind::Containerd => {
                    CRI_PLUGINS.iter().find_map(|plugin| document.get("plugins")?.get(plugin)?.get("cni"))
                }
            };
            let Some(section) = section else { continue };
            let first_of =
                |keys: &[&str]| keys.iter().map(|key| texts(section.get(key))).find(|all| !all.is_empty());
            if let Some(folder) = first_of(&["conf_dir", "network_dir"]).and_then(|mut all| all.pop()) {
                (self.configurations, runtime.file) = (folder, place.name());
            }
            if let Some(folders) = first_of(&["bin_dir", "bin_dirs", "plugin_dirs"]) {
                (self.binaries, runtime.file) = (folders, place.name());
            }
            if let Some(internal) = section.get("use_internal_loopback").and_then(Value::as_bool) {
                runtime.needs_loopback = !internal;
            }
        }
        Ok(runtime)
    }
}

/// An error names the line and does not show it, since registry passwords live in these files.
fn read(place: &Place) -> Seen<Table> {
    let bytes = match place.read() {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        bytes => bytes.map_err(|error| place.unreadable(&error))?,
    };
    let text = String::from_utf8_lossy(&bytes);
    text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("{} is not TOML at line {}", place.name(), before.matches('\n').count() + 1)
    })
}

/// A string, or a list of them. An empty one means the default.
fn texts(value: Option<&Value>) -> Vec<String> {
    let all =
        value.map_or(&[][..], |value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    let folder = |text: &str| if text.len() > 1 { text.trim_end_matches('/').into() } else { text.into() };
    all.iter().filter_map(Value::as_str).filter(|text| !text.is_empty()).map(folder).collect()
}

/// `pattern` may have one `*`, in its last part.
fn matching(root: &Path, pattern: &Path) -> Seen<Vec<Place>> {
    let name = pattern.file_name().unwrap_or_default().to_string_lossy();
    let Some((start, end)) = name.split_once('*') else { return Ok(vec![Place::under(root, pattern)]) };
    let folder = Place::under(root, pattern.parent().unwrap_or(pattern));
    let names = folder.list()?.into_iter().filter(|name| name.starts_with(start) && name.ends_with(end));
    Ok(names.map(|name| folder.join(&name)).filter(|place| place.here().is_file()).collect())
}
