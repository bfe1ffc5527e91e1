//! Facts from files.
#![cfg(test)]

use podwire_model::facts::{DnsPolicy, Facts, Owner, Phase, Source, TargetPort};
use podwire_model::{Kind, ObjectName};
use podwire_source::manifests::Input;
use podwire_source::survey;

const DUMP: &str = "
kind: Node
metadata: {name: big, uid: n}
spec: {podCIDR: 10.244.0.0/24, taints: [{key: node.kubernetes.io/not-ready, effect: NoSchedule}]}
status:
  allocatable: {pods: '110'}
  conditions: [{type: Ready, status: 'False', message: cni plugin not initialized}]
---
kind: Pod
metadata:
  name: web-5c9-a
  uid: first
  labels: {app: web, pod-template-hash: 5c9}
  annotations: {kubernetes.io/egress-bandwidth: 1M, note: hunter2}
  ownerReferences: [{kind: ReplicaSet, name: web-5c9, controller: true}]
spec:
  nodeName: big
  dnsPolicy: Default
  containers:
    - {args: [hunter2], env: [{name: A, value: hunter2}], ports: [{name: http, containerPort: 8080, hostPort: 80}]}
status: {phase: Running, podIP: 10.244.0.2, conditions: [{type: Ready, status: 'True'}]}
---
kind: Pod
metadata: {name: stuck, uid: second}
spec: {nodeName: big}
status: {phase: Pending, containerStatuses: [{state: {waiting: {reason: ContainerCreating}}}]}
---
{kind: Event, involvedObject: {kind: Pod, name: stuck, uid: second}, reason: FailedCreatePodSandBox, message: full}
---
{kind: Secret, metadata: {name: s}, stringData: {password: hunter2}}
---
kind: Service
metadata: {name: web, uid: s}
spec: {clusterIP: 172.20.0.7, selector: {app: web}, ports: [{port: 80, targetPort: http}]}
";

const NEW: &str = "
kind: Deployment
metadata: {name: canary}
spec: {template: {metadata: {labels: {app: web}}, spec: {containers: [{ports: [{name: http, containerPort: 81}]}]}}}
";

fn facts(texts: &[&str]) -> Facts {
    survey::from_inputs(&Vec::from_iter(texts.iter().map(|&text| Input::new("file", text)))).unwrap()
}

fn backends(facts: &Facts) -> Vec<String> {
    let each =
        facts.slices.iter().flat_map(|slice| slice.endpoints.iter().map(move |it| (it.address, slice)));
    each.map(|(address, slice)| format!("{address}:{}", slice.ports[0].port)).collect()
}

#[test]
fn a_dump_keeps_what_ran_and_says_what_it_lacks() {
    let facts = facts(&[DUMP]);
    let ([node], [stuck, web], [service]) = (&facts.nodes[..], &facts.pods[..], &facts.services[..]) else {
        panic!("{facts:#?}")
    };
    assert_eq!(facts.source, Source::Dump);
    assert_eq!((node.max_pods, node.conditions[0].holds, node.taints.len()), (Some(110), Some(false), 1));
    assert_eq!(
        (stuck.phase, &*stuck.waiting.as_ref().unwrap().reason),
        (Phase::Pending, "ContainerCreating")
    );
    assert_eq!(stuck.sandbox_failure.as_ref().unwrap().message, "full");
    assert_eq!((&web.workload, web.dns.policy), (&Owner::new("Deployment", "web"), DnsPolicy::Default));
    assert_eq!((web.container_ports[0].host_port, web.bandwidth.len(), web.invented), (Some(80), 1, false));
    assert_eq!(service.cluster_ips[0].to_string(), "172.20.0.7");
    assert_eq!(service.targets, [TargetPort::Named("http".into())]);
    assert_eq!(backends(&facts), ["10.244.0.2:8080"]);
    assert!(facts.slices[0].invented && facts.gap(Kind::EndpointSlice, "default").is_some());
    assert!(facts.gap(Kind::Pod, "default").is_none());
    assert_eq!(facts.origin(Kind::Pod, &ObjectName::new("default", "stuck")), Some("file:23"));

    let stored = serde_json::to_string(&facts).unwrap();
    assert!(!stored.contains("hunter2"));
    assert_eq!(serde_json::from_str::<Facts>(&stored).unwrap(), facts);
}

#[test]
fn an_event_about_an_earlier_pod_of_that_name_does_not_count() {
    let facts = facts(&[&DUMP.replace("stuck, uid: second}, reason", "stuck, uid: earlier}, reason")]);
    assert_eq!(facts.pods[0].sandbox_failure, None);
}

#[test]
fn details_that_cannot_be_read_are_told() {
    let facts = facts(&[&DUMP.replace("hostPort: 80", "hostPort: eighty")]);
    assert!(
        facts.warnings[0]
            .starts_with("Pod default/web-5c9-a is read only in part; correct spec.containers[0]")
    );
    assert_eq!(facts.pods[1].addresses.len(), 1);
}

#[test]
fn a_manifest_beside_a_dump_gets_a_free_address_on_a_real_node() {
    for facts in [facts(&[DUMP, NEW]), facts(&[NEW, DUMP])] {
        assert!(facts.pods[0].invented && facts.pods[0].node == "big");
        assert_eq!(backends(&facts), ["10.244.0.3:81", "10.244.0.2:8080"]);
    }
}

#[test]
fn plain_manifests_are_marked_as_invented() {
    let facts = facts(&[NEW]);
    assert_eq!((&facts.source, &facts.gaps[..]), (&Source::Manifests, &[][..]));
    assert!(facts.pods[0].invented && facts.pods[0].invented_node && facts.pods[0].ready);
    assert_eq!(facts.pods[0].workload, Owner::new("Deployment", "canary"));
    assert_eq!(facts.workloads[0].replicas, Some(1));
}

#[test]
fn an_owner_that_no_object_could_be_is_passed_over() {
    let facts = facts(&[&DUMP.replace("name: web-5c9,", "name: --server=elsewhere-5c9,")]);
    let pod = facts.pods.iter().find(|pod| pod.name.name == "web-5c9-a").unwrap();
    assert_eq!(pod.workload, Owner::new("Pod", "web-5c9-a"));
}

#[test]
fn new_pods_may_outnumber_a_range_at_the_end_of_all_addresses() {
    let dump = DUMP.replace("10.244.0.0/24", "255.255.255.252/30");
    let facts = facts(&[&dump, &NEW.replace("spec: {template", "spec: {replicas: 4, template")]);
    assert_eq!(facts.pods.iter().filter(|pod| pod.workload.name == "canary").count(), 4);
}
