//! A move from a flannel-style network. Its lab lives in this process, so this asks the agents itself.

use std::time::Duration;

use podwire_diagnose::Cluster;
use podwire_diagnose::doctor::{self, NodeView, Observed, Path, Reach};
use podwire_diagnose::why::{Inquiry, Question, Silence, Transport, Witness};
use podwire_lab::{Host, Lab, eventually};
use podwire_model::control::{Reply, Request};
use podwire_model::facts::{self, Facts, Owner, Phase};
use podwire_model::probe::{Check, Finding, Place};
use podwire_model::{Name, ObjectName, cluster};
use serde_json::{Value, json};

use crate::flannel::Flannel;
use crate::support::Report;
use crate::traffic::{lab, pod, sh};

/// With the pods that the earlier network wired, each with its node.
fn cluster(lab: &Lab, old: &[(&Host, &str)]) -> Cluster {
    let mut facts: Facts = lab.facts();
    for &(host, node) in old {
        let (name, addresses) = (ObjectName::new("default", host.name.clone()), host.addresses.clone());
        let core = cluster::Pod { name, node: node.into(), addresses, ..Default::default() };
        let workload = Owner::new("Pod", host.name.clone());
        facts.pods.push(facts::Pod {
            core,
            phase: Phase::Running,
            ready: true,
            workload,
            ..Default::default()
        });
    }
    facts.pods.sort_by(|a, b| a.name.cmp(&b.name));
    Cluster::new(facts)
}

fn examine(lab: &Lab, node: &Name, checks: Vec<Check>) -> Result<Vec<Finding>, Silence> {
    match lab.ask(usize::from(node == "node-1"), Request::Examine(checks)) {
        Ok(Reply::Findings(findings)) => Ok(findings),
        other => Err(Silence::Down(format!("{other:?}"))),
    }
}

fn doctor(lab: &Lab, cluster: &Cluster) -> Report {
    let mut observed = Observed::default();
    for (index, node) in lab.nodes().into_iter().enumerate() {
        let status = Some(lab.status(index).map_err(|error| error.to_string()));
        let inspection = match lab.ask(index, Request::Inspect) {
            Ok(Reply::Inspection(inspection)) => Some(Ok(*inspection)),
            _ => None,
        };
        observed.nodes.insert(node.name, NodeView { status, inspection, ..NodeView::default() });
    }
    for (node, peers) in doctor::plan_paths(&observed) {
        let reach = |address| {
            let check = Check::PathMtu { from: Place::Node, to: address, wait: Duration::from_secs(5) };
            let Finding::PathMtu { mtu, largest } = examine(lab, &node, vec![check]).unwrap()[0] else {
                panic!()
            };
            Reach { address, mtu, largest }
        };
        let paths = peers.into_iter().map(|(peer, inner, outer)| Path {
            peer,
            inner: reach(inner),
            outer: reach(outer),
        });
        observed.nodes.get_mut(&node).unwrap().paths = Some(Ok(paths.collect()));
    }
    Report(json!(doctor::diagnose(Some(cluster), &observed)))
}

/// The warnings on a connection that works.
#[track_caller]
fn warnings(lab: &Lab, cluster: &Cluster, from: &str, to: &str) -> Vec<String> {
    let mut question = Question::parse(from, to, Transport::Usual).unwrap();
    question.wait = Duration::from_secs(6);
    let (inquiry, mut witness) = (Inquiry::new(cluster, &question, "default".into()), Witness::new(1));
    let report = loop {
        let (report, wanted) = (inquiry.walk(&witness).unwrap(), witness.take_wanted());
        if wanted.is_empty() {
            break json!(report);
        }
        for (node, checks) in wanted {
            witness.record(node.clone(), checks.clone(), examine(lab, &node, checks));
        }
    };
    assert_eq!((&report["verdict"], &report["probe"]["agrees"]), (&json!("ok"), &json!(true)), "{report:#}");
    let steps = report["steps"].as_array().unwrap().iter().filter(|step| step["status"] == "warning");
    steps.map(Value::to_string).collect()
}

#[test]
fn each_stage_of_a_migration_names_the_next_and_raises_no_alarm() {
    for backend in ["vxlan", "routes"] {
        let flannel = Flannel::start(lab(), backend);
        let (lab, near, far) = (&flannel.lab, flannel.old_pod("near", 0), flannel.old_pod("far", 1));
        sh(&lab.node(0), "iptables -t nat -N KUBE-SERVICES; iptables -t nat -A OUTPUT -j KUBE-SERVICES");
        flannel.move_node(0);
        lab.apply(&pod("new", 0)).unwrap();
        let old = [(&near, "node-0"), (&far, "node-1")];

        let now = cluster(lab, &old);
        let report = doctor(lab, &now).is(&["node/migration-unfinished", "pod/earlier-plugin"]);
        let report = report.tells(&["policy does not yet cover them", "Pod default/near"]);
        let steps =
            "kubectl label node node-1 --overwrite podwire.io/moved=true\nkubectl -n default delete pod near";
        assert_eq!((report.script().as_str(), &report.0["verdict"]), (steps, &json!("ok")));
        for to in ["default/near:8080", "default/far:8080"] {
            assert_eq!(warnings(lab, &now, "new", to), [""; 0]);
        }
        lab.apply("{kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}}}").unwrap();
        for (to, fix) in [("default/near:8080", "delete pod near"), ("default/far:8080", "label node node-1")]
        {
            let told = warnings(lab, &cluster(lab, &old), "new", to).concat();
            assert!(told.contains("policy does not yet cover") && told.contains(fix), "{told}");
        }

        flannel.move_node(1);
        let report = doctor(lab, &cluster(lab, &old)).is(&["pod/earlier-plugin"; 2]);
        assert_eq!(report.script(), "kubectl -n default delete pod near\nkubectl -n default delete pod far");
        for (node, pod) in [near, far].iter().enumerate() {
            sh(pod, "ip link delete eth0");
            eventually("the old pod's end", || lab.status(node).ok()?.takeover?.can_finish().then_some(()));
        }
        let now = cluster(lab, &[]);
        assert_eq!(doctor(lab, &now).is(&["node/migration-unfinished"]).script(), "podwire migrate finish");
        for node in 0..2 {
            let reply = lab.ask(node, Request::FinishTakeover { dry_run: false }).unwrap();
            assert!(matches!(reply, Reply::Removed(_)), "{reply:?}");
        }
        doctor(lab, &now).is(&[]);
    }
}
