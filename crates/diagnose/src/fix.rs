//! What to do about a fault, in a form that can be pasted.

mod yaml;

use std::fmt::Display;

use podwire_model::ObjectName;
use podwire_model::cluster::ServicePort;
use podwire_model::facts::{Phase, Pod};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Fix {
    /// One sentence without a full stop. It says on which node the commands run, if not with kubectl.
    pub summary: String,
    /// For a POSIX shell, in order.
    pub commands: Vec<String>,
    /// YAML, for `kubectl apply -f`.
    pub manifest: Option<String>,
}

impl Fix {
    // Inlined, rustc 1.95 may let two builders in one function share a value.
    #[inline(never)]
    pub fn words(summary: impl Display) -> Fix {
        Fix { summary: summary.to_string(), ..Fix::default() }
    }

    pub fn command(summary: impl Display, words: impl IntoIterator<Item = impl AsRef<str>>) -> Fix {
        let mut fix = Fix::words(summary);
        fix.then(words);
        fix
    }

    /// Adds a command.
    pub fn then(&mut self, words: impl IntoIterator<Item = impl AsRef<str>>) {
        self.commands.push(words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" "));
    }

    /// `kubectl VERB KIND NAME REST...`, in the object's namespace if it has one.
    pub fn kubectl(summary: impl Display, verb: &str, kind: &str, object: &ObjectName, rest: &[&str]) -> Fix {
        // By itself, a name that begins with a dash would be an option.
        let joined = format!("{kind}/{}", object.name);
        let named = if object.name.starts_with('-') { vec![&*joined] } else { vec![kind, &object.name] };
        let namespace = ["-n", &object.namespace].into_iter().filter(|_| !object.namespace.is_empty());
        let words = [verb].into_iter().chain(named).chain(rest.iter().copied());
        Fix::command(summary, ["kubectl"].into_iter().chain(namespace).chain(words))
    }

    /// Unlike the other verbs, `logs` takes a second word for the name of a container.
    pub fn logs(summary: impl Display, pod: &ObjectName) -> Fix {
        Fix::command(summary, ["kubectl", "-n", &pod.namespace, "logs", &pod.name])
    }

    pub fn recreate(pod: &Pod) -> Fix {
        Fix::kubectl("create the pod anew", "delete", "pod", &pod.name, &[])
    }

    /// Shows why those of podwire's pods that have this label do not work, `pod` being one of them.
    pub fn for_own_pods(summary: impl Display, pod: &Pod, label: &str) -> Fix {
        let verb = if pod.phase == Phase::Pending { "describe pods" } else { "logs --prefix --tail=20" };
        let words = ["kubectl", "-n", &pod.name.namespace].into_iter().chain(verb.split(' '));
        Fix::command(summary, words.chain(["-l", label]))
    }

    /// A list is a JSON patch, and anything else a merge patch.
    pub fn patch(summary: impl Display, kind: &str, object: &ObjectName, patch: Value) -> Fix {
        let style = if patch.is_array() { "--type=json" } else { "--type=merge" };
        Fix::kubectl(summary, "patch", kind, object, &[style, "-p", &patch.to_string()])
    }

    /// Merges `template` into the pod template of the pod's workload. A bare pod or a Job cannot be patched.
    pub fn patch_template(summary: impl Display, pod: &Pod, template: Value) -> Fix {
        let patch = match pod.workload.kind.as_str() {
            "Deployment" | "StatefulSet" | "DaemonSet" => json!({"spec": {"template": template}}),
            "CronJob" => json!({"spec": {"jobTemplate": {"spec": {"template": template}}}}),
            _ => {
                return Fix::words(format_args!(
                    "{summary}, in the manifest of {}, and create it anew",
                    pod.workload
                ));
            }
        };
        let workload = ObjectName::new(pod.name.namespace.clone(), pod.workload.name.clone());
        Fix::patch(summary, &pod.workload.kind.to_ascii_lowercase(), &workload, patch)
    }

    pub fn manifest(summary: impl Display, manifest: Value) -> Fix {
        Fix { manifest: Some(yaml::document(&manifest)), ..Fix::words(summary) }
    }

    /// Sets one of the chart's values, given as `KEY=VALUE`, in a release made as the manual makes it.
    pub fn helm(summary: impl Display, setting: &str) -> Fix {
        let upgrade = "helm upgrade podwire charts/podwire -n kube-system --reuse-values --set";
        // After a comma, Helm would read a second setting.
        let setting = setting.replace('\\', r"\\").replace(',', r"\,");
        Fix::command(summary, upgrade.split(' ').chain([&*setting]))
    }

    /// Leaves only the words, unless the names of the firewall's table and chain are plain. `nft` reads its
    /// arguments as a script, in which an odd name would be more than a name.
    pub fn for_chain(self, table: &str, chain: &str) -> Fix {
        let plain = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        if plain(table) && plain(chain) { self } else { Fix::words(self.summary) }
    }

    /// `at` is the place of the slice's port.
    pub fn rename_slice_port(slice: &ObjectName, at: usize, port: &ServicePort) -> Fix {
        let set = |field, value| json!({"op": "add", "path": format!("/ports/{at}/{field}"), "value": value});
        let patch = json!([set("name", json!(port.name)), set("protocol", json!(port.protocol))]);
        Fix::patch(
            "give the slice's port the name and protocol of the Service's",
            "endpointslice",
            slice,
            patch,
        )
    }
}

/// One word of a shell's command line, whatever it holds.
pub fn quote(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=,@%+".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_word_is_more_than_data_to_the_program_that_gets_it() {
        let name = ObjectName::new("shop", "--server=elsewhere");
        assert_eq!(
            Fix::kubectl("", "describe", "job", &name, &[]).commands,
            ["kubectl -n shop describe job/--server=elsewhere"]
        );
        let helm = Fix::helm("", r"cni.binDir=/a\,image.tag=b");
        assert!(helm.commands[0].ends_with(r"--set 'cni.binDir=/a\\\,image.tag=b'"), "{helm:?}");
        let nft = Fix::command("", ["nft"]);
        assert_eq!(nft.clone().for_chain("filter", "ufw-user-input"), nft);
        assert!(nft.for_chain("filter", "in; flush ruleset").commands.is_empty());
    }

    #[test]
    fn a_shell_reads_each_word_back_as_it_was() {
        let words = ["plain-1", "", "a b", "$HOME;`x`", "it's", "*", "~", "{\"a\":[1]}", "line\nbreak"];
        let fix = Fix::command("", ["printf", "%s\\0"].iter().chain(&words));
        let output = std::process::Command::new("sh").args(["-c", &fix.commands[0]]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), words.join("\0") + "\0");
    }
}
