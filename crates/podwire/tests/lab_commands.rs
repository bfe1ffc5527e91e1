//! `podwire lab` and `podwire demo`, as a user runs them.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use podwire_kernel::netns::Netns;
use podwire_kernel::route::Rtnl;
use podwire_lab::eventually;

const PODWIRE: &str = env!("CARGO_BIN_EXE_podwire");
const SHOP: &str = "
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  serviceName: db
  replicas: 2
  template: {metadata: {labels: {app: db}}, spec: {containers: [{ports: [{containerPort: 5432}]}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: db, namespace: shop}, spec: {clusterIP: None, selector: {app: db}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: {metadata: {labels: {app: web}}}}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, nodePort: 30080}]}
---
{apiVersion: policy.networking.k8s.io/v1alpha1, kind: AdminNetworkPolicy, metadata: {name: old}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}
";

/// Stands in for the user's machine: a network namespace, in which only this test's labs have names,
/// an empty folder, and a mark in the environment that all processes started from it inherit.
struct Machine {
    netns: Netns,
    dir: tempfile::TempDir,
    mark: String,
}

impl Machine {
    fn new() -> Machine {
        static MACHINES: AtomicU32 = AtomicU32::new(0);
        let mark = format!("{}-{}.", std::process::id(), MACHINES.fetch_add(1, Ordering::Relaxed));
        Machine { netns: Netns::create().unwrap(), dir: tempfile::tempdir().unwrap(), mark }
    }

    fn spawn(&self, command: &mut Command, input: &str) -> Child {
        command.env("LAB_TEST_MARK", &self.mark).env("TMPDIR", self.dir.path()).env_remove("PODWIRE_LAB");
        command.current_dir(&self.dir).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.netns.run(|| command.spawn()).unwrap().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        child
    }

    fn run(&self, words: &str, input: &str) -> Output {
        self.spawn(Command::new(PODWIRE).args(words.split(' ')), input).wait_with_output().unwrap()
    }

    #[track_caller]
    fn says(&self, words: &str, input: &str) -> String {
        let output = self.run(words, input);
        assert!(output.status.success(), "{words}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn refuses(&self, words: &str, input: &str) -> String {
        let output = self.run(words, input);
        assert_eq!(output.status.code(), Some(1), "{words}: {output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    fn shell(&self, pod: &str, script: &str) -> Output {
        let words = ["lab", "exec", pod, "--", "sh", "-c", script];
        self.spawn(Command::new(PODWIRE).args(words), "").wait_with_output().unwrap()
    }

    /// Each with its command line.
    fn processes(&self) -> Vec<(Pid, String)> {
        let marked = |entry: fs::DirEntry| {
            let text = |name| {
                Some(String::from_utf8_lossy(&fs::read(entry.path().join(name)).ok()?).replace('\0', " "))
            };
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
            text("environ")?
                .contains(&format!("LAB_TEST_MARK={}", self.mark))
                .then_some((pid, text("cmdline")?))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(marked).collect()
    }

    fn process(&self, word: &str) -> Option<Pid> {
        self.processes().into_iter().find(|(_, line)| line.contains(word)).map(|(pid, _)| pid)
    }

    #[track_caller]
    fn assert_untouched(&self) {
        let links = Rtnl::open_in(&self.netns).unwrap().links().unwrap();
        assert!(links.iter().all(|link| link.name == "lo" || !link.up), "{links:?}");
        assert_eq!(fs::read_dir(&self.dir).unwrap().count(), 0);
        assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains("podwire-lab"));
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        eventually("the lab's processes end", || self.processes().is_empty().then_some(()));
        eventually("its name is free", || {
            self.netns.run(podwire_lab::running).unwrap().is_empty().then_some(())
        });
        self.assert_untouched();
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        for (pid, _) in self.processes() {
            let _ = kill(pid, Signal::SIGKILL);
        }
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text:?}");
    }
}

#[test]
fn a_lab_comes_up_serves_by_name_changes_and_goes() {
    let machine = Machine::new();
    let up = machine.says("lab up -f - --nodes 3 --families dual", SHOP);
    assert_has(
        &up,
        &["web-0 node-2 Ready 10.244.2.", "Not enforced: 1 AdminNetworkPolicy", "Skipped: 1 ConfigMap"],
    );
    machine.assert_untouched();

    let curl = |from: &str, url: &str| machine.says(&format!("lab exec {from} -- curl -sS -m 30 {url}"), "");
    assert_has(
        &curl("shop/db-1", "web.default"),
        &["pod=default/web-0 node=node-2 port=80 client=10.244.1."],
    );
    assert_has(&curl("web", "db-1.db.shop:5432"), &["pod=shop/db-1 node=node-1"]);
    assert_has(&curl("outside", "192.168.77.10:30080"), &["pod=default/web-0"]);
    assert_has(&curl("db", "192.168.77.1"), &["host=outside port=80 client=192.168.77.10:"]);
    assert_has(&machine.says("status", ""), &["node-0", "node-2"]);
    assert_has(&machine.says("lab logs node-1", ""), &["INFO"]);

    // No node has a copy of the program to itself.
    let (agent, line) =
        machine.processes().into_iter().find(|(_, line)| line.contains("--node node-0")).unwrap();
    let plugins = line.split(' ').skip_while(|word| *word != "--cni-bin-dir").nth(1).unwrap();
    let file = |name| fs::metadata(format!("{plugins}/{name}")).unwrap();
    assert_eq!((file("podwire").nlink(), file("loopback").len()), (4, 0));

    // An agent that has died is started again.
    kill(agent, Signal::SIGKILL).unwrap();
    let status = || fs::read_to_string(format!("/proc/{agent}/status")).unwrap();
    eventually("its threads end", || {
        (status().contains("zombie") && status().contains("Threads:\t1\n")).then_some(())
    });
    assert_has(&machine.says("lab apply -f -", &SHOP.replace("replicas: 2", "replicas: 3")), &["Applied:"]);
    assert_has(&curl("web", "db-2.db.shop:5432"), &["pod=shop/db-2"]);
    machine.says("lab delete statefulset shop/db", "");
    let listing: serde_json::Value = serde_json::from_str(&machine.says("lab list -o json", "")).unwrap();
    assert_eq!(listing["pods"].as_array().unwrap().len(), 1);

    assert!(machine.shell("web", "setsid sleep 1000 >/dev/null 2>&1 &").status.success());
    eventually("the daemon runs", || machine.process("sleep 1000"));
    machine.says("lab down", "");
    assert_eq!(machine.processes(), []);
    machine.assert_nothing_is_left();
    assert_has(&machine.says("lab down", ""), &["No lab is up"]);
}

#[test]
fn up_shows_an_ingresss_urls_and_a_command_that_reaches_one() {
    let machine = Machine::new();
    let door = "---
kind: Ingress
metadata: {name: door}
spec:
  rules:
    - host: '*.shop.test'
      http: {paths: [{path: /cart, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}";
    let up = machine.says("lab up -f - --nodes 1", &format!("{SHOP}{door}"));
    assert_has(&up, &["http://*.shop.test/cart 198.51.100.1 Ingress door"]);
    let suggested = up.lines().find_map(|line| line.split_once("podwire ")).unwrap().1;
    assert_has(&machine.says(suggested, ""), &["pod=default/web-0"]);
    assert_has(&machine.says("lab logs ingress", ""), &["serving"]);
    machine.says("lab down", "");
    assert_eq!(machine.processes(), []);
}

#[test]
fn exec_gives_the_pods_view_and_passes_the_status_on() {
    let machine = Machine::new();
    let own_resolver = fs::read("/etc/resolv.conf").unwrap();
    machine.says("lab up -f - --nodes 1 --routing direct --no-fast-path", SHOP);
    let view = machine.shell("db-1", "uname -n; cat /etc/resolv.conf /etc/hosts; ls /sys/class/net");
    assert_has(
        &String::from_utf8(view.stdout).unwrap(),
        &[
            "db-1 nameserver 10.96.0.10 search shop.svc.cluster.local svc.",
            "db-1.db.shop.svc.cluster.local db-1",
            "eth0",
        ],
    );
    assert_eq!(fs::read("/etc/resolv.conf").unwrap(), own_resolver);
    assert_eq!(machine.says("lab exec node-0 -- cat", "through"), "through");
    assert_eq!(machine.shell("web", "exit 7").status.code(), Some(7));
    assert_eq!(machine.shell("web", "kill -TERM $$").status.code(), Some(143));
    let mut waiting = machine.spawn(Command::new(PODWIRE).args("lab exec web sleep 1000".split(' ')), "");
    let status = format!("/proc/{}/status", waiting.id());
    let attends = || fs::read_to_string(&status).unwrap().contains("SigBlk:\t0000000000014007");
    eventually("exec waits for signals", || attends().then_some(()));
    kill(Pid::from_raw(waiting.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(waiting.wait().unwrap().code(), Some(143));
    assert_eq!(machine.run("lab exec web -- no-such-program", "").status.code(), Some(127));
    assert_has(&machine.refuses("lab exec nobody -- true", ""), &["no pod, workload or host named nobody"]);
    assert_has(&machine.says("status -o json", ""), &["\"routing\": \"direct\"", "\"active\": false"]);
}

#[test]
fn a_broken_manifest_starts_and_changes_nothing() {
    let machine = Machine::new();
    let broken = SHOP.replace("port: 80,", "port: eighty,").replace("replicas: 2", "replicas: 1");
    let told = ["standard input:17: Service default/web: spec.ports[0].port is \"eighty\""];
    assert_has(&machine.refuses("lab up -f -", &broken), &told);
    assert_has(
        &machine.refuses("lab up -f -", &SHOP.replace("replicas: 2", "replicas: 900")),
        &["has room for 250"],
    );
    assert_has(&machine.refuses("lab up -f -", "# nothing"), &["there is no manifest in it"]);
    assert_has(&machine.refuses("lab apply -f -", SHOP), &["no lab is up"]);
    machine.assert_nothing_is_left();

    machine.says("lab up -f - --nodes 1", SHOP);
    let before = machine.says("lab list", "");
    assert_has(&machine.refuses("lab apply -f -", &broken), &told);
    assert_eq!(machine.says("lab list", ""), before);
}

#[test]
fn delete_takes_kubectls_names_for_kinds() {
    let machine = Machine::new();
    machine.says("lab up -f - --nodes 1", SHOP);
    for object in ["svc web", "services shop/db", "deploy web", "STS shop/db"] {
        machine.says(&format!("lab delete {object}"), "");
    }
    let listing = machine.says("lab list", "");
    assert!(!listing.contains("web") && !listing.contains("shop/db"), "{listing}");
    assert_has(&machine.refuses("lab delete svc web", ""), &["the lab has no Service web"]);
    assert_has(
        &machine.refuses("lab delete srv web", ""),
        &["no kind srv; use one of Namespace, Node,", "CronJob"],
    );
}

#[test]
fn bad_dns_settings_start_nothing() {
    let machine = Machine::new();
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().display();
    let settings = |to| format!("dns: {{rewrites: [{{match: regex, from: '(.*)[.]a', to: '{to}'}}]}}");
    fs::write(&file, settings("$1.b")).unwrap();
    for command in ["lab up --dry-run", "lab up"] {
        assert_eq!(
            machine.refuses(&format!("{command} --config {path}"), ""),
            format!(
                "podwire: {path}: dns.rewrites[0].to: \"$1.b\" may refer only to the groups {{0}} to {{1}}\n"
            )
        );
    }
    machine.assert_nothing_is_left();
    fs::write(&file, settings("{1}.b")).unwrap();
    assert_has(&machine.says(&format!("lab up --dry-run --config {path}"), ""), &["node-1"]);
}

#[test]
fn labs_are_told_apart_by_name() {
    let machine = Machine::new();
    for name in ["a", "b"] {
        machine.says(
            &format!("lab up -f - --nodes 1 --name {name}"),
            &format!("{{kind: Pod, metadata: {{name: in-{name}}}}}"),
        );
    }
    assert_has(&machine.refuses("lab up -f - --name a", SHOP), &["the lab a is up already"]);
    assert_has(&machine.refuses("lab down", ""), &["--name with one of: a, b"]);
    machine.says("lab down --name a", "");
    assert_has(&machine.says("lab list", ""), &["in-b"]);
}

#[test]
fn nothing_is_left_after_ctrl_c_during_up() {
    let machine = Machine::new();
    let slow = SHOP.replace("replicas: 2", "replicas: 400");
    let up = machine.spawn(Command::new(PODWIRE).args(["lab", "up", "-f", "-"]), &slow);
    // With an agent stopped, `up` cannot finish before the interrupt.
    kill(eventually("an agent runs", || machine.process(" agent ")), Signal::SIGSTOP).unwrap();
    killpg(Pid::from_raw(up.id() as i32), Signal::SIGINT).unwrap();
    assert!(!up.wait_with_output().unwrap().status.success());
    machine.assert_nothing_is_left();
}

#[test]
fn nothing_is_left_after_the_supervisor_is_killed() {
    let machine = Machine::new();
    machine.says("lab up -f -", SHOP);
    assert!(machine.shell("web", "setsid sleep 1000 >/dev/null 2>&1 &").status.success());
    eventually("the daemon runs", || machine.process("sleep 1000"));
    kill(machine.process("lab supervise").unwrap(), Signal::SIGKILL).unwrap();
    machine.assert_nothing_is_left();
}

#[test]
fn without_privileges_it_says_what_to_do() {
    let machine = Machine::new();
    // The checkout may be closed to other users.
    let open = tempfile::tempdir().unwrap();
    for dir in [&open, &machine.dir] {
        fs::set_permissions(dir, fs::Permissions::from_mode(0o755)).unwrap();
    }
    assert!(Command::new("install").arg(PODWIRE).arg(open.path()).status().unwrap().success());
    let as_nobody = |words: &str| {
        let mut command = Command::new(open.path().join("podwire"));
        let output =
            machine.spawn(command.args(words.split(' ')).uid(65534), SHOP).wait_with_output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert_has(&as_nobody("demo"), &["with sudo"]);
    assert_has(&as_nobody("lab up -f -"), &["with sudo"]);
    assert_has(&as_nobody("lab up -f - --dry-run"), &["shop/db-1 node-1 Ready 10.244.1.2 5432/TCP"]);
    machine.says("lab up -f - --nodes 1", SHOP);
    assert_has(&as_nobody("lab down"), &["belongs to root"]);
    assert_has(&machine.says("lab list", ""), &["web-0"]);
}

#[test]
fn the_demo_needs_no_other_program_and_leaves_nothing() {
    let machine = Machine::new();
    let output =
        machine.spawn(Command::new(PODWIRE).arg("demo").env("PATH", ""), "").wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let shown = String::from_utf8(output.stdout).unwrap();
    assert_has(
        &shown,
        &["web-0 node-", "web-1 node-", "192.168.77.1 (its real address)", "carried by the eBPF fast path"],
    );
    assert!(!shown.contains("translated"), "{shown}");
    assert_has(&shown, &["the targetPort is wrong", "blocked at listener", "patch service web"]);
    assert_eq!(machine.processes(), []);
    machine.assert_nothing_is_left();
}
