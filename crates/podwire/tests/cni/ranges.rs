//! A node whose ranges are several, differ by namespace, and come and go.

use podwire_model::control::{PodNetwork, Reply, Request};

use crate::support::{Call, Node, Pod, addresses, exchange};

/// The first two have one address for a pod each, and the others five.
const RANGES: &[&str] =
    &["10.244.1.0/30", "fd00:244:1::/126", "10.245.0.0/29", "fd00:245::/125", "10.246.0.0/29"];

fn offer(node: &Node, first: &[usize], further: &[usize]) -> PodNetwork {
    let pick = |indices: &[usize]| indices.iter().map(|&index| node.network.ranges[index]).collect();
    PodNetwork { ranges: pick(first), further_ranges: pick(further), ..node.network.clone() }
}

/// The stand-in gives these in turn, and then stays with the last.
fn answer_with(node: &Node, mut offers: Vec<PodNetwork>) {
    node.object(move |request| {
        let next = || if offers.len() > 1 { offers.remove(0) } else { offers[0].clone() };
        matches!(request, Request::PodNetwork | Request::PodNetworkIn(_)).then(next).map(Reply::PodNetwork)
    });
}

fn add_in<'a>(node: &'a Node, namespace: &str, pod: &Pod) -> Call<'a> {
    node.call("ADD", pod).env("CNI_ARGS", &format!("K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={}", pod.id))
}

fn given(call: Call) -> String {
    addresses(&call.succeeds()).iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_full_range_leads_on_to_the_next_of_its_family_and_past_reserved_addresses() {
    let (node, [a, b, c]) = (Node::new(RANGES), ["a", "b", "c"].map(Pod::new));
    let reserved = ["10.245.0.2", "10.245.0.4"].map(|address| address.parse().unwrap()).into();
    answer_with(&node, vec![PodNetwork { reserved, ..offer(&node, &[0, 1], &[3, 2, 4]) }]);
    assert_eq!(given(node.call("ADD", &a)), "10.244.1.2 fd00:244:1::2");
    let result = node.call("ADD", &b).succeeds();
    assert_eq!([&result["ips"][0]["gateway"], &result["ips"][1]["gateway"]], ["10.245.0.1", "fd00:245::1"]);
    assert_eq!(addresses(&result)[0].to_string(), "10.245.0.3");
    addresses(&result).into_iter().for_each(|address| _ = exchange(&a.netns, &b.netns, address));
    node.call("CHECK", &b).set("prevResult", result).succeeds();

    node.call("ADD", &c).env("CNI_ARGS", "IP=10.245.0.4").fails(100, "another pod");
    assert_eq!(given(node.call("ADD", &c).env("CNI_ARGS", "IP=10.246.0.6")), "10.246.0.6 fd00:245::3");
}

#[test]
fn a_pod_waits_for_a_further_block_only_where_one_may_come() {
    let (node, [a, b]) = (Node::new(RANGES), ["a", "b"].map(Pod::new));
    let full = offer(&node, &[0], &[]);
    answer_with(&node, vec![full.clone(), full.clone(), offer(&node, &[0], &[2])]);
    node.add(&a);
    node.call("ADD", &b).fails(100, "every address of 10.244.1.0/30 is in use");

    let growing = PodNetwork { may_grow: true, ..full };
    answer_with(&node, vec![growing.clone()]);
    node.call("ADD", &b).set("agentTimeoutSeconds", 0).fails(100, "no further block");
    node.assert_holds(1);
    let none = PodNetwork { ranges: vec![], ..growing.clone() };
    answer_with(&node, vec![none, growing.clone(), growing, offer(&node, &[0], &[2])]);
    assert_eq!(given(node.call("ADD", &b)), "10.245.0.2");
}

#[test]
fn an_address_that_is_withdrawn_before_admission_is_exchanged() {
    let node = Node::new(RANGES);
    let mut network = offer(&node, &[2], &[]);
    let successor = offer(&node, &[4], &[]);
    let mut refusals = 0..2;
    node.object(move |request| match request {
        Request::Admit(pod) => refusals.next().map(|count| {
            if count == 0 {
                network.reserved = pod.addresses.clone()
            } else {
                network = successor.clone()
            }
            Reply::Failed("not that address".into())
        }),
        _ => Some(Reply::PodNetwork(network.clone())),
    });
    let pod = Pod::new("a");
    assert_eq!(given(node.call("ADD", &pod)), "10.246.0.2");
    node.assert_holds(1);
}

#[test]
fn f27_each_namespace_gets_its_ranges_and_a_range_that_was_away_keeps_its_order() {
    let (node, [a, b, c]) = (Node::new(RANGES), ["a", "b", "c"].map(Pod::new));
    let (own, common) = (offer(&node, &[4], &[]), offer(&node, &[2], &[]));
    node.object(move |request| match request {
        Request::PodNetworkIn(name) => {
            Some(Reply::PodNetwork(if *name == "shop" { &own } else { &common }.clone()))
        }
        _ => None,
    });
    let recorded = || format!("{:?}", podwire_cni::recorded(&node.path("state")).unwrap().0);
    assert_eq!(given(add_in(&node, "shop", &a)), "10.246.0.2");
    node.delete(&a);
    assert_eq!(given(add_in(&node, "other", &b)), "10.245.0.2");
    assert_eq!(recorded(), "[10.245.0.0/29]");
    assert_eq!(given(add_in(&node, "shop", &c)), "10.246.0.3");
    assert_eq!(recorded(), "[10.246.0.0/29, 10.245.0.0/29]");
}

#[test]
fn only_an_earlier_agent_is_asked_without_the_namespace() {
    let (node, pod) = (Node::new(&RANGES[2..3]), Pod::new("a"));
    let refuse = |words: &'static str| {
        node.object(move |request| {
            matches!(request, Request::PodNetworkIn(_)).then(|| Reply::Failed(words.into()))
        });
    };
    refuse("this namespace may use no pool");
    add_in(&node, "shop", &pod).fails(999, "may use no pool");
    refuse("agent 0.1.0 does not know this request: unknown variant `podNetworkIn`");
    assert_eq!(given(add_in(&node, "shop", &pod)), "10.245.0.2");
}
