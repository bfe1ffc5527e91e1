//! Plays one scenario through cnitool with the originals and with podwire, and compares all that it saw.
//!
//! A scenario also says what it expects, so the two cannot agree on failing.

use std::fs;
use std::process::{Command, Output};

use podwire_cni::reference::TYPES;
use serde_json::{Value, json};

use crate::observe::{self, steady};
use crate::site::{BIN, on_host, path_of, tool, use_plugins};

/// Which names are podwire's for ADD, and which for CHECK and DEL.
type Cast = (&'static [&'static str], &'static [&'static str]);

const ORIGINALS: Cast = (&[], &[]);
const PODWIRE: Cast = (&TYPES, &TYPES);
const SOME: &[&str] = &["bridge", "bandwidth"];
const THE_REST: &[&str] = &["host-local", "portmap", "loopback"];
/// Two chains of both, a change to podwire under running pods, and the way back.
const MIXED: [Cast; 4] = [(SOME, SOME), (THE_REST, THE_REST), (&[], &TYPES), (&TYPES, &[])];

pub fn compare(scenario: impl Fn(&mut Runtime) + Sync) {
    compare_casts(&[PODWIRE], scenario);
}

pub fn compare_mixed(scenario: impl Fn(&mut Runtime) + Sync) {
    compare_casts(&[&[PODWIRE], &MIXED[..]].concat(), scenario);
}

fn compare_casts(casts: &[Cast], scenario: impl Fn(&mut Runtime) + Sync) {
    let play = |cast: Cast| {
        println!("podwire's for ADD, and for CHECK and DEL: {cast:?}");
        on_host(|| {
            let mut runtime = Runtime { cast, network: "mynet", variables: Vec::new(), seen: Vec::new() };
            scenario(&mut runtime);
            runtime.seen
        })
    };
    let expected = play(ORIGINALS);
    for &cast in casts {
        for (theirs, ours) in expected.iter().zip(play(cast)) {
            let lines = |side: &[String], other: &[String]| {
                side.iter().filter(|line| !other.contains(line)).cloned().collect::<Vec<_>>().join("\n")
            };
            let (missing, extra) = (lines(theirs, &ours), lines(&ours, theirs));
            assert!(
                *theirs == ours,
                "{} differs\nonly the originals:\n{missing}\nonly {cast:?}:\n{extra}",
                ours[0]
            );
        }
    }
}

pub struct Runtime {
    cast: Cast,
    network: &'static str,
    variables: Vec<(&'static str, String)>,
    /// For each step its name, and then what it showed.
    seen: Vec<Vec<String>>,
}

impl Runtime {
    pub fn chain(&mut self, plugins: &[Value]) {
        self.list("mynet", "1.0.0", plugins);
    }

    pub fn list(&mut self, network: &'static str, version: &str, plugins: &[Value]) {
        self.file(
            network,
            "conflist",
            &json!({ "cniVersion": version, "name": network, "plugins": plugins }).to_string(),
        );
    }

    pub fn file(&mut self, network: &'static str, extension: &str, text: &str) {
        fs::write(format!("/run/cni/net.d/{network}.{extension}"), text).unwrap();
        self.network = network;
    }

    /// For all later calls: `CNI_ARGS`, `CNI_IFNAME`, or `CAP_ARGS` with the values of capabilities.
    pub fn set(&mut self, variable: &'static str, value: impl ToString) {
        self.variables.push((variable, value.to_string()));
    }

    #[track_caller]
    pub fn add(&mut self, pod: &str) -> Value {
        let result: Value = serde_json::from_slice(&self.succeed("add", pod).stdout).unwrap();
        self.note(format!("the result for {pod}"), format!("{result:#}").lines().map(steady).collect());
        result
    }

    #[track_caller]
    pub fn check(&mut self, pod: &str) {
        self.succeed("check", pod);
    }

    #[track_caller]
    pub fn delete(&mut self, pod: &str) {
        self.succeed("del", pod);
    }

    /// With a message that holds `words`, in any case.
    #[track_caller]
    pub fn fails(&mut self, verb: &str, pod: &str, words: &str) {
        let output = self.call(verb, pod);
        let message = String::from_utf8_lossy(&output.stderr).to_lowercase();
        assert!(
            !output.status.success() && message.contains(&words.to_lowercase()),
            "{verb}: no {words:?} in {output:?}"
        );
    }

    /// Notes the state of the host and of these pods.
    pub fn look(&mut self, pods: &[&str]) {
        self.note("the host".into(), observe::host());
        for pod in pods {
            self.note(format!("the pod {pod}"), observe::network(&format!("ip -n {pod}")));
        }
    }

    fn note(&mut self, what: String, mut lines: Vec<String>) {
        lines.insert(0, format!("step {}, {what},", self.seen.len()));
        self.seen.push(lines);
    }

    #[track_caller]
    fn succeed(&mut self, verb: &str, pod: &str) -> Output {
        let output = self.call(verb, pod);
        assert!(output.status.success(), "{verb} {pod}: {output:?}");
        output
    }

    fn call(&mut self, verb: &str, pod: &str) -> Output {
        use_plugins(if verb == "add" { self.cast.0 } else { self.cast.1 });
        // A pod that is deleted may have lost its namespace.
        let netns = if verb == "del" { format!("/run/netns/{pod}") } else { path_of(pod) };
        let mut cnitool = Command::new(tool("bin/cnitool"));
        cnitool.envs([("NETCONFPATH", "/run/cni/net.d"), ("CNI_PATH", BIN)]).envs(self.variables.clone());
        cnitool.args([verb, self.network, &netns]).output().unwrap()
    }
}
