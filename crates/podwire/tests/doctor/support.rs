//! A machine of the test's own, and what `doctor` reports on it.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use podwire_kernel::netns::Netns;
use podwire_lab::PATIENCE;
use serde_json::Value;
use tempfile::TempDir;

use crate::fixes;

pub const PODWIRE: &str = env!("CARGO_BIN_EXE_podwire");

/// A network namespace, in which only this test's lab has a name, and a folder to work in.
pub struct Machine {
    pub netns: Netns,
    pub dir: TempDir,
}

impl Machine {
    pub fn new() -> Machine {
        Machine { netns: Netns::create().unwrap(), dir: tempfile::tempdir().unwrap() }
    }

    pub fn with_lab(options: &str, manifests: &str) -> Machine {
        let machine = Machine::new();
        let files = if manifests.is_empty() { "" } else { "-f -" };
        machine.says(&format!("lab up {files} {options}"), manifests);
        machine
    }

    pub fn with_settings(options: &str, settings: &str, manifests: &str) -> Machine {
        let machine = Machine::new();
        machine.write("settings.yaml", settings);
        machine.says(&format!("lab up -f - --config settings.yaml {options}"), manifests);
        machine
    }

    /// What `why` prints, once it has all these phrases.
    #[track_caller]
    pub fn why_tells(&self, question: &str, status: i32, phrases: &[&str]) -> String {
        self.prints(&format!("why {question}"), status, phrases)
    }

    /// Waits for that exit status and these phrases, however the lines are broken.
    #[track_caller]
    pub fn prints(&self, words: &str, status: i32, phrases: &[&str]) -> String {
        let began = Instant::now();
        loop {
            let output = self.run(words, "");
            let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            let flat = text.split_whitespace().collect::<Vec<_>>().join(" ");
            if output.status.code() == Some(status) && phrases.iter().all(|it| flat.contains(it)) {
                return flat;
            }
            let may_change = !words.contains("-f ") && began.elapsed() < PATIENCE;
            assert!(may_change, "{words}: no {phrases:?} with {}:\n{text}", output.status);
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn output(&self, command: &mut Command, input: &str) -> Output {
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        command
            .current_dir(&self.dir)
            .env("PATH", path)
            .env("KUBECONFIG", self.path("none"))
            .env_remove("PODWIRE_LAB");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.netns.run(|| command.spawn()).unwrap().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        child.wait_with_output().unwrap()
    }

    pub fn run(&self, words: &str, input: &str) -> Output {
        self.output(Command::new(PODWIRE).args(words.split_whitespace()), input)
    }

    #[track_caller]
    pub fn says(&self, words: &str, input: &str) -> String {
        succeeded(self.run(words, input))
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        succeeded(self.output(Command::new("sh").args(["-ec", script]), ""))
    }

    /// On a host of the lab.
    #[track_caller]
    pub fn shell_on(&self, host: &str, script: &str) -> String {
        succeeded(
            self.output(Command::new(PODWIRE).args(["lab", "exec", host, "--", "sh", "-ec", script]), ""),
        )
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn write_program(&self, name: &str, script: &str) {
        self.write(name, &format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Holds the agent's `run`, `state`, `cni-bin` and `cni-conf`.
    pub fn node_dir(&self, node: usize) -> PathBuf {
        let sockets = self.netns.run(|| podwire_lab::agent_sockets(None)).unwrap().unwrap();
        sockets[node].1.ancestors().nth(2).unwrap().into()
    }

    #[track_caller]
    pub fn doctor(&self, words: &str) -> Report {
        Report::of(self.run(&format!("doctor -o json {words}"), ""))
    }

    #[track_caller]
    pub fn doctor_reads(&self, text: &str) -> Report {
        Report::of(self.run("doctor -o json -f -", text))
    }

    /// Waits until the findings are exactly these, as `layer/id`.
    #[track_caller]
    pub fn finds(&self, wanted: &[&str]) -> Report {
        let began = Instant::now();
        loop {
            let report = self.doctor("");
            if report.ids() == wanted || began.elapsed() > PATIENCE {
                return report.is(wanted);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.run("lab down", "");
    }
}

#[track_caller]
fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub struct Report(pub Value);

impl Report {
    /// Holds the exit status to the verdict.
    #[track_caller]
    pub fn of(output: Output) -> Report {
        let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let status = ["ok", "faulty", "unknown"].iter().position(|verdict| report["verdict"] == *verdict);
        assert_eq!(output.status.code(), status.map(|status| status as i32), "{output:?}");
        Report(report)
    }

    fn findings(&self) -> &[Value] {
        self.0["findings"].as_array().unwrap()
    }

    pub fn ids(&self) -> Vec<String> {
        let id = |it: &Value| format!("{}/{}", it["layer"].as_str().unwrap(), it["id"].as_str().unwrap());
        self.findings().iter().map(id).collect()
    }

    #[track_caller]
    pub fn is(self, wanted: &[&str]) -> Report {
        assert_eq!(self.ids(), wanted, "{:#}\n{:#}", self.0["findings"], self.0["unchecked"]);
        self
    }

    /// Each phrase is in some finding's cause, objects, evidence, effects or fix.
    #[track_caller]
    pub fn tells(self, phrases: &[&str]) -> Report {
        let text = self.0["findings"].to_string();
        for phrase in phrases {
            assert!(text.contains(phrase), "no {phrase:?} in {:#}", self.0["findings"]);
        }
        self
    }

    #[track_caller]
    pub fn could_not_check(self, phrase: &str) -> Report {
        assert!(
            self.0["unchecked"].to_string().contains(phrase),
            "no {phrase:?} in {:#}",
            self.0["unchecked"]
        );
        self
    }

    pub fn fixes(&self) -> impl Iterator<Item = &Value> {
        self.findings().iter().map(|finding| &finding["fix"])
    }

    /// Plays kubectl's part for all fixes.
    pub fn apply_to(&self, objects: &mut Vec<Value>) {
        for fix in self.fixes() {
            objects.extend(fix["manifest"].as_str().map(fixes::parse).into_iter().flatten());
            for command in fix["commands"].as_array().unwrap() {
                fixes::kubectl(objects, &fixes::words(command.as_str().unwrap()));
            }
        }
    }

    /// The commands of all fixes, of which there must be some.
    #[track_caller]
    pub fn script(&self) -> String {
        let commands = self.fixes().flat_map(|fix| fix["commands"].as_array().unwrap());
        let commands: Vec<_> = commands.map(|command| command.as_str().unwrap()).collect();
        assert!(!commands.is_empty(), "{:#}", self.0["findings"]);
        commands.join("\n")
    }
}

/// Two pods behind a Service, one on each of two nodes.
pub const WEB: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 2
  template: {metadata: {labels: {app: web}}, spec: {containers: [{ports: [{name: http, containerPort: 8080}]}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, spec: {selector: {app: web}, ports: [{port: 80, targetPort: http}]}}
";
