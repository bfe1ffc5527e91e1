//! Pods that are stuck in Pending or ContainerCreating.

use podwire_model::facts::{Phase, Pod};

use super::addresses::make_room;
use super::casebook::{Casebook, Entry};
use super::{Fault, Finding, Layer, Patient};
use crate::Fix;

const STUCK: &str = "pods are stuck in ContainerCreating";
const MOST_CHARACTERS: usize = 400;

pub fn check(patient: &Patient, book: &mut Casebook) {
    if !patient.ran() {
        return;
    }
    book.counted(Layer::Pod, "", patient.pods.iter().filter(|pod| !pod.is_finished()).count(), "pod");
    let unfit = [
        Fault::NodeNotReady,
        Fault::NetworkUnavailable,
        Fault::AgentDown,
        Fault::CniMissing,
        Fault::CniBroken,
        Fault::RuntimeFolders,
    ];
    let tainted = (patient.nodes.iter().filter(|node| !node.taints.is_empty()))
        .find_map(|node| book.cause_on_node(&node.name).filter(|&cause| unfit.contains(&book.fault(cause))));
    for pod in patient.pods.iter().filter(|pod| !pod.is_finished() && !pod.terminating) {
        let cause = match pod.phase {
            Phase::Pending if pod.node.is_empty() => unscheduled(patient, book, pod, tainted),
            Phase::Pending if pod.addresses.is_empty() && !pod.host_network => {
                without_sandbox(patient, book, pod)
            }
            _ if pod.ready => None,
            _ => book.cause_on_node(&pod.node).filter(|&cause| book.fault(cause) == Fault::NodeNotReady),
        };
        cause.inspect(|&cause| book.blame_for_pod(&pod.name, cause));
    }
}

fn unscheduled(patient: &Patient, book: &mut Casebook, pod: &Pod, tainted: Option<Entry>) -> Option<Entry> {
    let refusal = pod.unmet.iter().find(|condition| condition.kind == "PodScheduled");
    if refusal.map_or(patient.is_recent(pod.created), |refusal| refusal.reason == "SchedulingGated") {
        return None;
    }
    let said = refusal.map_or("no scheduler has looked at it", |refusal| &refusal.message);
    let said =
        said.split(" no new claims").next().unwrap_or(said).split(" preemption:").next().unwrap_or(said);
    // Newer schedulers do not say which taint.
    let by_network = ["not-ready", "network-unavailable", "unreachable", "untolerated taint(s)"]
        .iter()
        .any(|taint| said.contains(taint));
    if let Some(cause) = tainted.filter(|_| by_network) {
        book.follows(cause, Layer::Pod, "pods are Pending", "Pod", &pod.name);
        return Some(cause);
    }
    let fix = match said.contains("free ports") {
        true => {
            Fix::words("run no more replicas than there are nodes, or use a Service in place of the hostPort")
        }
        false => Fix::words("ask for less in the pods, or add a node that has what the scheduler names"),
    };
    let finding = Finding::error(Fault::PodPending, "pods are Pending, because no node takes them", fix);
    Some(book.add(finding.at("Pod", &pod.name).seen(said)))
}

fn without_sandbox(patient: &Patient, book: &mut Casebook, pod: &Pod) -> Option<Entry> {
    let said = pod.sandbox_failure.as_ref().map(|failure| gist(&failure.message));
    // Pods start in spite of these two, unless the runtime says otherwise.
    let stops = |cause| !matches!(book.fault(cause), Fault::CniShadowed | Fault::NetworkUnavailable);
    let known = book.cause_on_node(&pod.node).filter(|&cause| said.is_some() || stops(cause));
    // An image that takes long to pull keeps a pod without an address too, though it has its sandbox.
    let has_sandbox = pod.waiting.as_ref().is_some_and(|waiting| waiting.reason.contains("Image"));
    if has_sandbox || said.is_none() && known.is_none() && patient.is_recent(pod.created) {
        return None;
    }
    let cause = match known
        .or_else(|| Some(book.add_for_node(&pod.node, of_node(patient, pod, said.as_ref()?)?)))
    {
        Some(cause) => cause,
        None => {
            let workload = format!("{} in {}", pod.workload, pod.name.namespace);
            let finding = match said {
                Some(said) => {
                    let fix = Fix::command(
                        "on the node, look at the plugin's files and records",
                        ["podwire", "doctor", "--node"],
                    );
                    Finding::error(
                        Fault::PodStuck,
                        format_args!("{STUCK}, because their network cannot be set up"),
                        fix,
                    )
                    .seen(said)
                }
                None => {
                    let words = ["kubectl", "-n", &pod.name.namespace, "events", "--types=Warning"];
                    let fix =
                        Fix::command("read the Events; a volume or a slow image is the usual cause", words);
                    Finding::error(Fault::PodStuck, STUCK, fix)
                        .seen(format_args!("{workload} has no address, and no Event blames the network"))
                }
            };
            return Some(book.add(finding.at("Pod", &pod.name)));
        }
    };
    book.follows(cause, Layer::Pod, STUCK, "Pod", &pod.name);
    Some(cause)
}

/// The plugin's own words, without the sandbox's id and without the configuration that some plugins echo.
pub fn gist(message: &str) -> String {
    let own = message
        .split_once("\": ")
        .filter(|(before, _)| before.contains("sandbox"))
        .map_or(message, |(_, own)| own);
    own.split("StdinData").next().unwrap_or(own).chars().take(MOST_CHARACTERS).collect()
}

/// A fault of the node that a runtime's message gives away.
fn of_node(patient: &Patient, pod: &Pod, said: &str) -> Option<Finding> {
    let between = |before, after| Some(said.split_once(before)?.1.split_once(after)?.0);
    let finding = if let Some((program, folders)) =
        between("failed to find plugin \"", "\"").zip(between("in path [", "]"))
    {
        let first = folders.split(' ').next().unwrap_or(folders);
        let installed = patient
            .inspection(&pod.node)
            .and_then(|seen| seen.cni.binaries.iter().find(|folder| folder.has_program(program)));
        match installed.map(|folder| &folder.path) {
            // It has been installed since.
            Some(folder) if folders.split(' ').any(|read| read == folder) => return None,
            Some(folder) => {
                let cause =
                    format!("the runtime looks for plugins in {folders}, and {program} is in {folder}");
                Finding::error(
                    Fault::RuntimeFolders,
                    cause,
                    Fix::helm("have podwire install it there", &format!("cni.binDir={first}")),
                )
            }
            None => {
                let fix = Fix::words(format_args!("install {program} in {first} on the node"));
                Finding::error(
                    Fault::BinaryMissing,
                    format_args!("the plugin {program} is not in {folders}"),
                    fix,
                )
            }
        }
    } else if ["no IP addresses available", "is in use; lower", "range is full"]
        .iter()
        .any(|words| said.contains(words))
    {
        Finding::error(Fault::RangeFull, "the node's pod range is full", make_room("the range's size"))
    } else {
        return None;
    };
    Some(finding.seen(format_args!("the runtime says: {said}")))
}
