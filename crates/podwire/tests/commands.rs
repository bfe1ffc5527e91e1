//! `status` and `show` as a script sees them: exit codes, streams and JSON.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::process::{Command, Output};

use podwire_lab::{Lab, eventually};
use podwire_model::Family;
use podwire_model::control::Request;
use serde_json::{Value, json};
use tempfile::TempDir;

/// A socket that answers as told, for replies that a healthy agent does not give.
struct Socket(TempDir);

impl Socket {
    fn answering(reply: fn(Request) -> String) -> std::io::Result<Socket> {
        let directory = tempfile::tempdir()?;
        let listener = UnixListener::bind(directory.path().join("agent.sock"))?;
        std::thread::spawn(move || -> std::io::Result<()> {
            for stream in listener.incoming() {
                let stream = stream?;
                for line in BufReader::new(&stream).lines() {
                    (&stream).write_all(reply(serde_json::from_str(&line?)?).as_bytes())?;
                }
            }
            Ok(())
        });
        Ok(Socket(directory))
    }

    fn command(&self, words: &str) -> Command {
        let mut command = podwire(words);
        command.arg("--socket").arg(self.0.path().join("agent.sock"));
        command
    }
}

fn podwire(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_podwire"));
    command.args(words.split(' '));
    command
}

fn run(mut command: Command) -> (Option<i32>, String, String) {
    let Output { status, stdout, stderr } = command.output().expect("podwire starts");
    (status.code(), String::from_utf8_lossy(&stdout).into(), String::from_utf8_lossy(&stderr).into())
}

fn status(faults: &[&str]) -> String {
    let packets = json!({"toPod": 0, "toTunnel": 0, "toDirect": 0, "toOutside": 0});
    let status = json!({
        "node": "a", "version": "1", "uptimeSeconds": 1, "ready": true, "faults": faults, "routing": "vxlan",
        "source": {"location": "here", "synced": true}, "podRanges": [], "pods": 0, "peers": 0,
        "dnsAddresses": [], "fastPath": {"active": false, "packets": packets}, "repairs": 0, "problems": [],
    });
    format!("{}\n", json!({"status": status}))
}

fn agent(request: Request) -> String {
    match request {
        Request::Status => status(&[]),
        Request::Service(_) => "{\"services\": []}\n".into(),
        Request::Routes => "{\"notReady\": \"still \\u001b[2J listing\"}\n".into(),
        Request::Pods => "{\"fromTheFuture\": 1}\n".into(),
        _ => String::new(),
    }
}

#[test]
fn status_exits_with_1_on_a_fault_in_either_format_and_a_pipe_gets_no_colour() {
    let (well, ill) =
        (Socket::answering(agent).unwrap(), Socket::answering(|_| status(&["broken"])).unwrap());
    for (socket, code) in [(&well, 0), (&ill, 1)] {
        let (exit, table, _) = run(socket.command("status"));
        assert!(exit == Some(code) && table.starts_with("NODE") && !table.contains('\x1b'), "{table}");
        let (exit, json, _) = run(socket.command("status -o json"));
        let json: Value = serde_json::from_str(&json).unwrap();
        assert_eq!(
            (exit, &json["ok"], &json["nodes"][0]["node"]),
            (Some(code), &json!(code == 0), &json!("a"))
        );
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let socket = Socket::answering(agent).unwrap();
    let mut command = socket.command("status");
    command.stdout(std::io::pipe().unwrap().1);
    assert_eq!(run(command), (Some(0), String::new(), String::new()));
}

#[test]
fn each_failure_is_told_on_standard_error() {
    let (socket, nobody) = (Socket::answering(agent).unwrap(), Socket(tempfile::tempdir().unwrap()));
    for (command, words) in [
        (socket.command("show routes"), r"a: the agent is not ready: still \u{1b}[2J listing"),
        (socket.command("show pods"), "use the podwire of the agent's version"),
        (socket.command("show names --timeout 1"), "no answer within 1s"),
        (socket.command("show services web -n shop"), "there is no Service shop/web"),
        (socket.command("status --node b"), "there is no node b"),
        (nobody.command("show pods"), "no agent listens on"),
        (podwire("status --kubeconfig /nowhere"), "cannot read the kubeconfig /nowhere"),
    ] {
        let (exit, stdout, stderr) = run(command);
        assert!(exit == Some(1) && stdout.is_empty() && stderr.contains(words), "{words}: {stderr}");
    }
}

const SHOP: &str = "
{kind: Pod, metadata: {name: web-0, labels: {app: web}}, spec: {nodeName: node-1}}
---
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  externalTrafficPolicy: Local
  ipFamilyPolicy: RequireDualStack
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: 8080}]
";

#[test]
fn each_command_shows_what_a_real_agent_has_programmed() {
    let lab = Lab::builder(env!("CARGO_BIN_EXE_podwire")).nodes(2).families(&Family::BOTH).manifests(SHOP);
    let lab = lab.start().unwrap();
    let shown = |node, words| {
        let mut command = podwire(words);
        command.arg("--socket").arg(lab.agent_socket(node));
        let (exit, stdout, stderr) = run(command);
        eprintln!("{words}:\n{stdout}{stderr}");
        (exit == Some(0)).then_some(stdout)
    };
    let has_line = |node, words, cells: &[&str]| {
        let holds = |line: &str| cells.iter().all(|cell| line.contains(cell));
        eventually(words, || shown(node, words)?.lines().any(holds).then_some(()));
    };
    let (pod, service) = (lab.pod("web-0").address(Family::V4), lab.cluster_ips("web")[0].to_string());
    has_line(0, "status", &["node-0", " ok ", "10.244.0.0/24"]);
    has_line(0, "show routes", &["10.244.1.0/24", "node-1", "vxlan"]);
    has_line(1, "show pods", &["web-0", &pod.to_string()]);
    for (namespace, shown) in [("default", true), ("other", false)] {
        let mut command = podwire(&format!("-n {namespace} show pods --socket"));
        command.arg(lab.agent_socket(1));
        assert_eq!(run(command).1.contains("web-0"), shown);
    }
    has_line(0, "show names", &["web.default.svc.cluster.local", &service]);
    has_line(0, "show services -n default", &[&service, &format!("{pod}:8080")]);
    has_line(0, "show services web", &[&service, &format!("to {pod}:8080"), " ok"]);
    has_line(0, "show services web", &["from outside: drop", " ok"]);
    has_line(1, "show services web", &[&format!("from outside: to {pod}:8080"), " ok"]);
    has_line(0, "show services kube-system/kube-dns", &["DNS", ":53/UDP", " ok"]);
}
