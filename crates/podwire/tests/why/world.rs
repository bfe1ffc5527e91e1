//! Manifests, in a file or in a running lab, and `podwire why` on them.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use nix::sys::socket::{getsockopt, sockopt};
use podwire_kernel::netns::Netns;
use podwire_lab::supervisor::{Plan, Supervised};
use podwire_lab::{PATIENCE, Signal, eventually};
use podwire_model::Family;
use podwire_model::settings::Settings;
use podwire_source::manifests::Input;
use serde_json::Value;

use crate::fixes;

const PODWIRE: &str = env!("CARGO_BIN_EXE_podwire");
const FILE: &str = "app.yaml";

pub struct World {
    pub objects: Vec<Value>,
    dir: tempfile::TempDir,
    lab: Option<Supervised>,
}

impl World {
    pub fn offline(yaml: &str) -> World {
        let world = World { objects: fixes::parse(yaml), dir: tempfile::tempdir().unwrap(), lab: None };
        std::fs::write(world.dir.path().join(FILE), yaml).unwrap();
        world
    }

    /// Three nodes. Moves the calling thread into a network namespace in which no other lab has a name.
    pub fn lab(yaml: &str, families: &[Family], settings: Settings) -> World {
        Netns::create().unwrap().enter().unwrap();
        let inputs = vec![Input::new(FILE, yaml)];
        let plan = Plan { name: "why".into(), nodes: 3, families: families.into(), settings, inputs };
        let mut world = World::offline(yaml);
        world.lab = Some(Supervised::up(Path::new(PODWIRE), &plan).unwrap().0);
        world
    }

    pub fn supervisor(&self) -> &Supervised {
        self.lab.as_ref().unwrap()
    }

    fn podwire<'a>(&self, words: impl IntoIterator<Item = &'a str>) -> Output {
        Command::new(PODWIRE)
            .args(words)
            .current_dir(&self.dir)
            .env("KUBECONFIG", "/dev/null")
            .output()
            .unwrap()
    }

    pub fn why(&self, question: &str) -> Output {
        let place = if self.lab.is_some() { ["--lab", "why"] } else { ["-f", FILE] };
        self.podwire(["why"].into_iter().chain(question.split(' ')).chain(place))
    }

    pub fn text(&self, question: &str) -> String {
        let output = self.why(question);
        format!(
            "$ podwire why {question}\n{}",
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
        )
    }

    /// Asks until the report is as `good` wants it, since a busy machine may keep a lookup waiting.
    #[track_caller]
    pub fn until(&self, question: &str, good: impl Fn(&Value) -> bool) -> Value {
        let began = std::time::Instant::now();
        loop {
            let output = self.why(&format!("{question} -o json"));
            let report: Value =
                serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{question}: {output:?}"));
            let status = [("ok", 0), ("partial", 1), ("blocked", 1), ("unknown", 2)]
                .into_iter()
                .find(|(it, _)| report["verdict"] == *it);
            assert_eq!(output.status.code(), status.map(|(_, status)| status), "{report:#}");
            if good(&report) {
                return report;
            }
            assert!(self.lab.is_some() && began.elapsed() < PATIENCE / 3, "{}", self.text(question));
        }
    }

    #[track_caller]
    pub fn finds(&self, question: &str, verdict: &str, layer: &str, cause: &str) -> Value {
        self.until(question, |it| {
            it["verdict"] == verdict && it["layer"] == layer && it["cause"].as_str().unwrap().contains(cause)
        })
    }

    /// Without a word of doubt.
    #[track_caller]
    pub fn works(&self, question: &str) -> Value {
        self.until(question, |it| it["verdict"] == "ok" && it["fix"].is_null() && warnings(it).is_empty())
    }

    /// Carries the report's fix out, and gives the question that should then have the answer "ok".
    pub fn follow(&mut self, question: &str, report: &Value) -> String {
        let (fix, mut question) = (&report["fix"], question.to_owned());
        self.objects.extend(fix["manifest"].as_str().map(fixes::parse).into_iter().flatten());
        for command in fix["commands"].as_array().unwrap() {
            let (command, words) = (command.as_str().unwrap(), fixes::words(command.as_str().unwrap()));
            match &*words[0] {
                "kubectl" => fixes::kubectl(&mut self.objects, &words),
                "podwire" => question = words[2..words.len() - 2].join(" "),
                _ => self.on(
                    fix["summary"].as_str().unwrap().strip_prefix("on ").unwrap().split(',').next().unwrap(),
                    command,
                ),
            }
        }
        question
    }

    pub fn apply(&self) {
        let text = Value::from(self.objects.clone()).to_string();
        std::fs::write(self.dir.path().join(FILE), &text).unwrap();
        if let Some(lab) = &self.lab {
            lab.apply(vec![Input::new(FILE, text)]).unwrap();
        }
    }

    #[track_caller]
    pub fn cure(&mut self, question: &str, report: &Value) {
        let question = self.follow(question, report);
        self.apply();
        self.works(&question);
    }

    #[track_caller]
    pub fn on(&self, host: &str, script: &str) {
        let output = self.podwire(["lab", "exec", host, "--", "sh", "-ec", script]);
        assert!(output.status.success(), "{script}: {output:?}");
    }

    /// Runs `work` on a thread in a pod's network namespace.
    pub fn inside<T: Send>(&self, pod: &str, work: impl FnOnce() -> T + Send) -> T {
        let mut command = Command::new(PODWIRE);
        command.args(["lab", "exec", pod, "--", "sh", "-c", "readlink /proc/self/ns/net"]);
        let name = String::from_utf8(command.output().unwrap().stdout).unwrap();
        let supervisor = self.socket(0).iter().take(4).collect::<PathBuf>();
        let mut held = std::fs::read_dir(supervisor).unwrap().flatten().map(|entry| entry.path());
        let path = held.find(|path| path.read_link().is_ok_and(|it| it == Path::new(name.trim()))).unwrap();
        Netns::open(path).unwrap().run(work).unwrap()
    }

    /// Of the form `/proc/SUPERVISOR/fd/...`.
    pub fn socket(&self, node: usize) -> PathBuf {
        podwire_lab::agent_sockets(Some("why")).unwrap().remove(node).1
    }

    pub fn signal_agent(&self, node: usize, signal: Signal) {
        let connect = || std::os::unix::net::UnixStream::connect(self.socket(node));
        let agent = getsockopt(&connect().unwrap(), sockopt::PeerCredentials).unwrap().pid();
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(agent), signal).unwrap();
        if signal == Signal::SIGKILL {
            eventually("the agent's end", || connect().err());
        }
    }

    pub fn cluster_ip(&self, service: &str) -> std::net::IpAddr {
        let services = self.supervisor().facts().unwrap().services;
        services.iter().find(|it| it.name.to_string() == service).unwrap().cluster_ips[0]
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if self.lab.is_some() {
            self.podwire(["lab", "down"]);
        }
    }
}

pub fn warnings(report: &Value) -> Vec<&str> {
    let steps = report["steps"].as_array().unwrap().iter();
    steps.filter(|step| step["status"] == "warning").map(|step| step["text"].as_str().unwrap()).collect()
}

/// Without the probe's time, which differs from run to run.
pub fn steady(text: &str) -> String {
    let line = |line: &str| match line
        .split_once(" ms")
        .and_then(|(before, after)| Some((before.rsplit_once(' ')?.0, after)))
    {
        Some((before, after)) => format!("{before} 0.1 ms{after}\n"),
        None => format!("{line}\n"),
    };
    text.lines().map(line).collect()
}
