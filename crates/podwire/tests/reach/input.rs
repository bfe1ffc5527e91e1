//! Manifests as people keep them.

use serde_json::{Value, json};

use crate::{SHOP, allowed, entries, pod, policy, reach};

#[test]
fn every_form_gives_the_same_answer() {
    let wanted = entries(&reach(&[("shop.yaml", SHOP)], "-f shop.yaml -o json"));
    let objects: Vec<Value> = serde_saphyr::from_str_multiple(SHOP).unwrap();
    let (first, rest) = SHOP.split_once("---\n").unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let helm =
        format!("---\n# Source: shop/templates/empty.yaml\n---\n# Source: shop/templates/all.yaml\n{SHOP}");
    let pulled = format!("Pulled: registry.example/shop:1.0.0\nDigest: sha256:4f2a\n{helm}");
    let forms: [&[(&str, &str)]; 6] = [
        &[
            ("in/a.yml", first),
            ("in/below/b.yaml", rest),
            ("in/values.yaml", "replicas: 2"),
            ("in/README.md", "# Shop"),
        ],
        &[("in", &format!("\u{feff}{}", SHOP.replace('\n', "\r\n")))],
        &[("in", &format!("{list:#}"))],
        &[("in", &serde_saphyr::to_string(&list).unwrap())],
        &[("-", &helm)],
        &[("-", &pulled)],
    ];
    for files in forms {
        let ended = reach(files, if files[0].0 == "-" { "-f - -o json" } else { "-f in -o json" });
        assert_eq!((entries(&ended), &*ended.errors), (wanted.clone(), ""));
    }
}

#[test]
fn manifests_for_another_cluster_are_taken_as_they_are() {
    let service =
        "---\n{kind: Service, metadata: {name: s}, spec: {clusterIP: 172.20.0.7, ports: [{port: 80}]}}
---\n{kind: Service, metadata: {name: six}, spec: {ipFamilies: [IPv6], ports: [{port: 80}]}}\n";
    let manifests = [pod("a", "spec: {nodeName: worker-7}"), pod("b", ""), service.into()];
    assert_eq!(allowed(&manifests, "a[Pod] > b"), ["a[Pod] > b[Pod] all"]);
}

#[test]
fn manifests_without_a_namespace_go_into_that_of_the_flag() {
    let found =
        entries(&reach(&[("-", &(pod("a", "") + &pod("b", "") + &policy("b", "")))], "-f - -n shop -o json"));
    assert!(
        found.contains("shop/b[Pod] > shop/a[Pod] all") && !found.contains("shop/a[Pod] > shop/b[Pod] all")
    );
}

#[test]
fn nothing_misspelled_in_a_policy_passes_silently() {
    for (right, wrong, words) in [
        (
            "  ingress:\n    - from: [{ipB",
            "  ingress:\n    - form: [{ipB",
            "spec.ingress[0].form is not a known field",
        ),
        (
            "matchLabels: {app: db}",
            "matchLabel: {app: db}",
            "spec.podSelector.matchLabel is not a known field",
        ),
        (
            "{name: default, namespace:",
            "{name: default, namepsace:",
            "metadata.namepsace is not a known field",
        ),
        (
            "kind: ClusterNetworkPolicy",
            "kind: ClusterNetworkPolcy",
            "this ClusterNetworkPolcy of the API group",
        ),
        (
            "apiVersion: networking.k8s.io/v1",
            "apiVersion: projectcalico.org/v3",
            "\"projectcalico.org\" is left out",
        ),
        ("[Ingress, Egress]", "[Ingress, Egres]", "Egres"),
        ("containerPort", "containerport", "has no containerPort"),
    ] {
        let errors = reach(&[("shop.yaml", &SHOP.replace(right, wrong))], "-f shop.yaml").errors;
        assert!(errors.contains("shop.yaml:") && errors.contains(words), "{wrong}: {errors}");
    }
}

#[test]
fn a_question_about_nothing_is_an_error_and_not_an_empty_answer() {
    for (text, arguments, words) in [
        ("", "", "standard input: there is no manifest in it"),
        (&policy("db", ""), "", "standard input has no workload"),
        (SHOP, "shop/wbe", "there is no workload shop/wbe; did you mean shop/deployment/web?"),
        (SHOP, "-n shpo", "there is no workload in the namespace shpo, only in monitoring, shop"),
    ] {
        let ended = reach(&[("-", text)], &format!("-f - {arguments}"));
        assert!(ended.code == 2 && ended.errors.contains(words), "{}", ended.errors);
    }
}

#[test]
fn a_kustomization_is_not_passed_over_in_silence() {
    let files =
        [("in/shop.yaml", SHOP), ("in/kustomization.yaml", "namespace: prod\nresources: [shop.yaml]")];
    let errors = reach(&files, "-f in").errors;
    assert!(errors.contains("in/kustomization.yaml: a kustomization is not applied"), "{errors}");
}
