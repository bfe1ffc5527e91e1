//! docs/security.md lists what the chart grants, for each feature, and nothing else.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use podwire_e2e::{in_repository, output};
use podwire_model::Family;
use podwire_model::dns::DNS_PORT;
use podwire_model::host::TUNNEL_PORT;
use podwire_model::http::gateway::LOCAL_PORTS;
use podwire_model::http::policy::guard_address;
use podwire_model::settings::Settings;
use serde_json::Value;

const NOTHING: &str = "apiServer=control:6443,services.enabled=false,dns.enabled=false,policy.enabled=false,\
    fastPath=false,podProbes=false";
/// The page's words for what is switched on, and the values that do it.
const FEATURES: [(&[&str], &str); 12] = [
    (&[], "mtu=1500"),
    (&["Services"], "services.enabled=true"),
    (&["DNS"], "dns.enabled=true"),
    (&["DNS", "verified pod records"], "dns.enabled=true,dns.podRecords=verified"),
    (&["policy"], "policy.enabled=true"),
    (&["policy", "HTTP policy"], "policy.enabled=true,httpPolicy.enabled=true"),
    (&["fast path"], "fastPath=true"),
    (&["probes"], "podProbes=true"),
    (&["BGP"], "routing=bgp"),
    (&["BGP", "balancers"], "loadBalancer.enabled=true"),
    (&["pools"], "podPools.enabled=true"),
    (&["ingress"], "ingress.enabled=true"),
];

fn render(values: &str) -> Vec<Value> {
    let usual = || env::home_dir().expect("a home").join(".cache/k8s-testbed");
    let mut helm =
        Command::new(env::var_os("TESTBED_TOOLS").map_or_else(usual, PathBuf::from).join("bin/helm"));
    helm.args(["template", "-n", "kube-system", "--set", NOTHING, "--set", values]);
    let text =
        output(helm.arg(in_repository("charts/podwire"))).expect("helm, from `testbed/cluster install`");
    serde_saphyr::from_multiple(&text).expect("helm prints YAML")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The cells of the first table under a heading.
fn table(heading: &str) -> Vec<Vec<String>> {
    let page = fs::read_to_string(in_repository("docs/security.md")).expect("the page");
    let lines = page.lines().skip_while(|line| *line != heading).skip_while(|line| !line.starts_with('|'));
    let cells = |line: &str| line.split('|').skip(1).map(|cell| cell.trim().into()).collect();
    lines.take_while(|line| line.starts_with('|')).skip(2).map(cells).collect()
}

fn code(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}

fn applies(cell: &str, words: &[&str]) -> bool {
    cell.split(", ").any(|word| word == "always" || words.contains(&word))
}

/// Each container's name, with its pod's spec and its own.
fn containers(objects: &[Value]) -> impl Iterator<Item = (&str, &Value, &Value)> {
    let pods = objects.iter().map(|object| &object["spec"]["template"]["spec"]);
    pods.flat_map(|pod| {
        let all = items(&pod["containers"]).chain(items(&pod["initContainers"]));
        all.map(move |container| (text(&container["name"]), pod, container))
    })
}

/// `CONTAINER PRIVILEGE`
fn privileges(objects: &[Value]) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for (name, pod, container) in containers(objects) {
        let context = &container["securityContext"];
        assert_eq!(context["capabilities"]["drop"][0], "ALL", "{name}");
        assert_eq!(context["seccompProfile"]["type"], "RuntimeDefault", "{name}");
        assert_eq!(context["readOnlyRootFilesystem"], true, "{name}");
        let switches = [(pod, "hostNetwork"), (pod, "hostPID"), (pod, "hostIPC"), (context, "privileged")];
        let paths = items(&container["volumeMounts"]).filter_map(|mount| {
            items(&pod["volumes"]).find(|volume| volume["name"] == mount["name"])?["hostPath"]["path"]
                .as_str()
        });
        let own = (switches.into_iter().filter(|(holder, key)| holder[key] == true).map(|(_, key)| key))
            .chain((context["runAsNonRoot"] != true).then_some("root"))
            .chain(context["seLinuxOptions"]["type"].as_str())
            .chain(items(&context["capabilities"]["add"]).map(text))
            .chain(paths);
        all.extend(own.map(|privilege| format!("{name} {privilege}")));
    }
    all
}

/// `ACCOUNT VERB RESOURCE SCOPE`
fn rights(objects: &[Value]) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for binding in objects.iter().filter(|object| text(&object["kind"]).ends_with("RoleBinding")) {
        let is_bound = |role: &&Value| {
            role["kind"] == binding["roleRef"]["kind"]
                && role["metadata"]["name"] == binding["roleRef"]["name"]
        };
        let role = objects.iter().find(is_bound).expect("a role of the chart's own");
        for (subject, rule) in
            items(&binding["subjects"]).flat_map(|it| items(&role["rules"]).map(move |rule| (it, rule)))
        {
            let account = text(&subject["name"]).trim_start_matches("podwire-");
            let scope = match (rule["resourceNames"].is_array(), binding["kind"] == "RoleBinding") {
                (true, _) => "by name",
                (false, true) => "own namespace",
                (false, false) => "all",
            };
            for resource in items(&rule["resources"]).map(text) {
                all.extend(
                    items(&rule["verbs"]).map(|verb| format!("{account} {} {resource} {scope}", text(verb))),
                );
            }
        }
    }
    all
}

#[track_caller]
fn assert_same(chart: &BTreeSet<String>, page: &BTreeSet<String>, values: &str) {
    let [unlisted, surplus] = [chart - page, page - chart];
    assert!(chart == page, "with {values}, the page lacks {unlisted:#?} and the chart lacks {surplus:#?}");
}

#[test]
fn the_page_lists_each_privilege_right_and_port_of_the_chart_and_no_other() {
    let mut ports = BTreeSet::new();
    for (words, values) in FEATURES {
        let objects = render(values);
        let mut listed = BTreeSet::new();
        for row in table("## Privileges on a node").iter().filter(|row| applies(&row[2], words)) {
            listed.extend(code(&row[1]).map(|privilege| format!("{} {privilege}", row[0])));
        }
        assert_same(&privileges(&objects), &listed, values);

        listed.clear();
        for row in table("## Rights in the API").iter().filter(|row| applies(&row[4], words)) {
            let runs = |account: &&str| containers(&objects).any(|(name, ..)| name == *account);
            for account in row[0].split(", ").filter(runs) {
                for verb in row[1].split(", ") {
                    listed.extend(code(&row[2]).map(|it| format!("{account} {verb} {it} {}", row[3])));
                }
            }
        }
        assert_same(&rights(&objects), &listed, values);

        for (_, _, container) in containers(&objects) {
            let declared = items(&container["ports"]).map(|port| &port["containerPort"]);
            let probed = &container["readinessProbe"]["httpGet"]["port"];
            ports.extend(declared.chain([probed]).filter(|port| port.is_number()).map(Value::to_string));
        }
    }

    // The chart does not show these.
    let mut beside_kube_proxy = Settings::default();
    beside_kube_proxy.services.enabled = false;
    let metrics = [Settings::default(), beside_kube_proxy].map(|settings| settings.metrics_address().port());
    let fixed =
        [DNS_PORT, TUNNEL_PORT, guard_address(Family::V4).port(), LOCAL_PORTS.start, LOCAL_PORTS.end - 1];
    ports.extend(fixed.iter().chain(&metrics).map(u16::to_string));
    let rows = table("## Open ports");
    assert_same(&ports, &rows.iter().flat_map(|row| code(&row[0])).map(Into::into).collect(), "any values");
}

#[test]
fn every_test_that_the_page_names_exists() {
    let mut sources = Command::new("grep");
    let names = output(sources.args(["-rhoE", "--include=*.rs", r"fn \w{20,}"]).arg(in_repository("crates")))
        .unwrap();
    let rows = table("## What a tenant cannot do");
    assert!(!rows.is_empty());
    for row in rows {
        assert!(code(&row[2]).next().is_some(), "no test for: {}", row[1]);
        for test in code(&row[2]) {
            assert!(names.contains(test), "no test has {test} in its name");
        }
    }
}
