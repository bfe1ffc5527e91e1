//! The files by which a runtime finds its network plugin.

use std::collections::BTreeSet;

use podwire_model::Name;
use podwire_model::inspection::{BinaryFolder, Cni, ConfigurationFile, Network, RuntimeKind};

use super::casebook::Casebook;
use super::{Fault, Finding, Layer, Patient};
use crate::Fix;
use crate::words::some_of;

/// Plugins that take the first place on purpose, and call the one that they hide.
const DELEGATING: [&str; 3] = ["multus", "multus-shim", "istio-cni"];
/// What packages and tutorials leave behind. They know nothing of other nodes.
const SINGLE_HOST: [&str; 3] = ["bridge", "ptp", "loopback"];

pub fn check(patient: &Patient, book: &mut Casebook) {
    let mut checked = 0;
    for (node, inspection) in patient.inspections() {
        let cni = &inspection.cni;
        let unread = cni.binaries.iter().find_map(|folder| folder.files.as_ref().err());
        if let Some(why) = cni.configurations.files.as_ref().err().or(unread) {
            book.unchecked_on(node, &[Layer::Pod], "the CNI files", why);
            continue;
        }
        checked += 1;
        // A kubelet that calls its node Ready shows that the runtime has found a configuration.
        if let (Err(why), None) = (&cni.runtime, patient.node(node)) {
            book.unchecked_on(node, &[Layer::Pod], "which folders the runtime reads", why);
        }
        let Some(finding) = examine(cni) else {
            passed_over(book, node, cni);
            continue;
        };
        // An agent that cannot work yet writes no configuration, and says why.
        let withheld = patient.status(node).is_some_and(|status| !status.ready);
        match (finding.id, book.cause_on_node(node)) {
            (Fault::CniMissing, Some(cause)) => {
                book.follows(cause, Layer::Pod, "nodes have no CNI configuration", "Node", node)
            }
            (Fault::CniMissing, None) if withheld => {}
            _ => _ = book.add_for_node(node, finding),
        }
    }
    book.counted(Layer::Pod, "CNI files of", checked, "node");
}

fn examine(cni: &Cni) -> Option<Finding> {
    let Some(file) = cni.chosen() else {
        return Some(elsewhere(cni, |_| true).unwrap_or_else(|| missing(cni)));
    };
    let network = match &file.network {
        Ok(network) => network,
        Err(flaw) => return Some(broken(cni, file, flaw)),
    };
    if let Some(finding) = shadowed(cni, file, network) {
        return Some(finding);
    }
    if !network.has_plugin("podwire")
        && let Some(finding) =
            elsewhere(cni, |other| other.has_plugin("podwire")).filter(|_| !delegates(network))
    {
        return Some(finding);
    }
    let loopback = cni.runtime.as_ref().is_ok_and(|runtime| runtime.needs_loopback).then_some("loopback");
    let lacking = network.programs().chain(loopback).find(|name| !cni.has_program(name))?;
    Some(binary_missing(cni, file, lacking))
}

fn delegates(network: &Network) -> bool {
    DELEGATING.iter().any(|kind| network.has_plugin(kind))
}

fn files(cni: &Cni) -> &[ConfigurationFile] {
    cni.configurations.files.as_deref().unwrap_or_default()
}

pub fn path(cni: &Cni, file: &ConfigurationFile) -> String {
    format!("{}/{}", cni.configurations.path, file.name)
}

fn order(cni: &Cni) -> String {
    let names = some_of(files(cni).iter().map(|file| &file.name));
    format!("a runtime takes the first file by name, and {} holds {names}", cni.configurations.path)
}

fn set_aside(summary: &str, cni: &Cni, file: &ConfigurationFile) -> Fix {
    let path = path(cni, file);
    Fix::command(summary, ["mv", &path, &format!("{path}.disabled")])
}

fn missing(cni: &Cni) -> Finding {
    let folder = &cni.configurations.path;
    let fix =
        Fix::words("install a network plugin; if there is one, read why its pod on this node writes no file");
    Finding::error(Fault::CniMissing, format_args!("there is no CNI configuration in {folder}"), fix)
        .seen("no file there ends in .conflist, .conf or .json")
}

fn broken(cni: &Cni, file: &ConfigurationFile, flaw: &str) -> Finding {
    let (path, others) = (path(cni, file), files(cni).iter().any(|other| other.network.is_ok()));
    let fix = match (flaw.rsplit_once("its name must end in ."), path.rsplit_once('.')) {
        _ if others => set_aside("on the node, set the file aside, so that the next one counts", cni, file),
        (Some((_, ending)), Some((stem, _))) => {
            Fix::command("on the node, rename the file", ["mv", &path, &format!("{stem}.{ending}")])
        }
        _ => Fix::words("correct the file, or delete it and restart the network plugin's pod on the node"),
    };
    Finding::error(Fault::CniBroken, format_args!("the runtime cannot use {path}"), fix)
        .seen(flaw)
        .seen_all(others.then(|| order(cni)))
}

/// CRI-O goes on to the next file, which may be another network than was meant.
fn passed_over(book: &mut Casebook, node: &Name, cni: &Cni) {
    let Some(chosen) = cni.chosen() else { return };
    for file in files(cni).iter().take_while(|file| file.name != chosen.name) {
        let lacking = file.network.iter().flat_map(Network::programs).find(|name| !cni.has_program(name));
        let finding = match (&file.network, lacking) {
            (Err(flaw), _) => broken(cni, file, flaw),
            (_, Some(lacking)) => binary_missing(cni, file, lacking),
            _ => continue,
        };
        let meant = file.network.as_ref().is_ok_and(|network| network.has_plugin("podwire"));
        let finding = finding.seen(format_args!("CRI-O passes it over, and uses {}", chosen.name));
        book.add(finding.only_if(meant).at("Node", node));
    }
}

fn shadowed(cni: &Cni, file: &ConfigurationFile, network: &Network) -> Option<Finding> {
    let first = network.plugins.first()?.kind.as_str();
    let later = files(cni).iter().skip_while(|other| other.name != file.name).skip(1);
    let (hidden, meant) = later
        .filter_map(|other| Some((other, other.network.as_ref().ok()?.plugins.first()?)))
        .find(|(_, plugin)| match plugin.kind.as_str() {
            _ if delegates(network) || network.has_plugin("podwire") => false,
            "podwire" => true,
            other => {
                !SINGLE_HOST.contains(&other) && (SINGLE_HOST.contains(&first) || !cni.has_program(first))
            }
        })?;
    let cause =
        format!("{} hides {}, so new pods get {first} and not {}", file.name, hidden.name, meant.kind);
    let fix = set_aside("on the node, set the file aside; then delete the pods that it has wired", cni, file);
    Some(Finding::error(Fault::CniShadowed, cause, fix).seen(order(cni)))
}

fn elsewhere(cni: &Cni, wanted: impl Fn(&Network) -> bool) -> Option<Finding> {
    let (folder, file) = cni.stray_configurations.iter().find_map(|folder| {
        let mut files = folder.files.iter().flatten();
        Some((&folder.path, files.find(|file| file.network.as_ref().is_ok_and(&wanted))?))
    })?;
    let read = &cni.configurations.path;
    let cause = format!("the runtime reads configurations from {read}, and the plugin's is in {folder}");
    let is_podwire = file.network.as_ref().is_ok_and(|network| network.has_plugin("podwire"));
    let fix = match is_podwire {
        true => Fix::helm("have podwire install it there", &format!("cni.confDir={read}")),
        false => point_runtime(cni, ["conf_dir", "network_dir"], folder),
    };
    Some(
        Finding::error(Fault::RuntimeFolders, cause, fix)
            .seen_all(configured_in(cni))
            .seen(format_args!("{folder} holds {}", file.name)),
    )
}

fn binary_missing(cni: &Cni, file: &ConfigurationFile, program: &str) -> Finding {
    let read = some_of(cni.binaries.iter().map(|folder| &folder.path));
    let first = cni.binaries.first().map_or("", |folder| &folder.path);
    let needed = match program {
        "loopback" => "containerd runs loopback for every pod".into(),
        _ => format!("{} names the plugin {program}", path(cni, file)),
    };
    if let Some(folder) = cni.stray_binaries.iter().find(|folder| folder.has_program(program)) {
        let cause = format!("the runtime looks for plugins in {read}, and {program} is in {}", folder.path);
        let fix = match program {
            "podwire" => Fix::helm("have podwire install it there", &format!("cni.binDir={first}")),
            _ => {
                let needed = file.network.iter().flat_map(Network::programs).chain(["loopback"]);
                let there = needed.filter(|name| !cni.has_program(name) && folder.has_program(name));
                let sources: BTreeSet<String> = there.map(|name| format!("{}/{name}", folder.path)).collect();
                let mut fix =
                    Fix::command("on the node, link the plugins into that folder", ["mkdir", "-p", first]);
                fix.then(["ln", "-s"].into_iter().chain(sources.iter().map(String::as_str)).chain([first]));
                fix
            }
        };
        return Finding::error(Fault::RuntimeFolders, cause, fix).seen(needed).seen_all(configured_in(cni));
    }
    let holds = |folder: &&BinaryFolder| folder.files.iter().any(|files| files.contains_key(program));
    if let Some(folder) = cni.binaries.iter().find(holds) {
        let path = format!("{}/{program}", folder.path);
        let fix = Fix::command("on the node, make it executable", ["chmod", "+x", &path]);
        return Finding::error(Fault::BinaryMissing, format_args!("{path} is not executable"), fix)
            .seen(needed);
    }
    let present: Vec<&str> = cni
        .binaries
        .iter()
        .flat_map(|folder| folder.files.iter().flatten())
        .map(|(name, _)| name.as_str())
        .collect();
    let fix = match crate::near::closest(program, present.iter().copied()) {
        Some(meant) => Fix::words(format_args!("write {meant} for {program} in {}", path(cni, file))),
        None if program == "podwire" => Fix::words("start podwire's agent on the node, which installs it"),
        None => Fix::words(format_args!(
            "install {program} in {first}; the reference plugins come from github.com/containernetworking/plugins"
        )),
    };
    let there = if present.is_empty() { "nothing".into() } else { some_of(present) };
    Finding::error(Fault::BinaryMissing, format_args!("the plugin {program} is not in {read}"), fix)
        .seen(needed)
        .seen(format_args!("there is {there}"))
}

/// Where only a runtime's behaviour shows that it reads other folders.
pub fn find_folders() -> Fix {
    let summary = "on the node, find its folders, and give them to the chart as cni.confDir and cni.binDir";
    Fix::command(summary, ["podwire", "doctor", "--node"])
}

fn configured_in(cni: &Cni) -> Option<String> {
    cni.runtime.as_ref().ok().map(|runtime| format!("the runtime is configured in {}", runtime.file))
}

fn point_runtime(cni: &Cni, [containerd, crio]: [&str; 2], folder: &str) -> Fix {
    match &cni.runtime {
        Ok(runtime) => {
            let key = if runtime.kind == RuntimeKind::CriO { crio } else { containerd };
            Fix::words(format_args!("set {key} = {folder:?} in {}, and restart the runtime", runtime.file))
        }
        Err(_) => Fix::words(format_args!("have the plugin install into {}", cni.configurations.path)),
    }
}
