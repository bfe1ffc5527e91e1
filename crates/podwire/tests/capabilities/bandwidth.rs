//! The bandwidth annotations, with the fast path on.

use podwire_lab::eventually;
use podwire_model::Family::{V4, V6};

use crate::support::{TEN_MEGABITS_EACH_WAY, asking, assert_ten_megabits, report, restart_agent};
use crate::traffic::{carried, is_fast, lab, listen, pod, sh, tcp_pair, transfer};

#[test]
fn f06_ten_megabits_hold_in_each_direction_whoever_is_at_the_other_end() {
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let limited = names.map(|name| asking(name, TEN_MEGABITS_EACH_WAY, "")).concat();
    let lab = lab().manifests(&[limited, pod("near", 0), pod("far", 1)].concat()).start().unwrap();
    assert!(is_fast(&lab) && !report(&lab, "a").fast_path && report(&lab, "near").fast_path);
    let ([a, b, c, d, e, f, g, h], near, far) =
        (names.map(|name| lab.pod(name)), lab.pod("near"), lab.pod("far"));
    // All that a pod with NET_ADMIN can reach.
    for pod in [&a, &b] {
        assert!(!sh(pod, "tc qdisc").contains("tbf"));
        sh(pod, "tc qdisc replace dev eth0 root pfifo; tc qdisc add dev eth0 clsact");
    }
    let (node, outside) = (lab.node(0), lab.outside());
    assert_ten_megabits(&[
        (&a, &far, V4),
        (&far, &b, V4),
        (&c, &far, V6),
        (&far, &d, V6),
        (&e, &near, V4),
        (&near, &f, V6),
        (&g, &outside, V4),
        (&node, &h, V4),
    ]);

    let (before, listener) = (carried(&lab, 0).total(), listen(&far, 9000));
    transfer(&tcp_pair(&near, (far.address(V4), 9000).into(), &listener), 1 << 20);
    assert!(carried(&lab, 0).total() > before, "a pod without a limit has lost the fast path");
    let status = lab.status(0).unwrap();
    assert_eq!((status.limited_pods, status.repairs, status.faults), (names.len(), 0, vec![]));
}

#[test]
fn limits_are_repaired_also_by_an_agent_that_never_saw_them_made() {
    let one_way = [("up", "egress"), ("down", "ingress")];
    let pods =
        one_way.map(|(name, way)| asking(name, &format!("kubernetes.io/{way}-bandwidth: 10M"), "")).concat();
    let lab = lab().nodes(1).manifests(&(pods + &pod("free", 0))).start().unwrap();
    let (node, [up, down]) = (lab.node(0), ["up", "down"].map(|name| report(&lab, name).attachment.link));
    let ifb = format!("pwq{}", &up[3..]);
    let shaping = || {
        sh(
            &node,
            &format!(
                "for it in {up} {down} {ifb}; do tc qdisc show dev $it; done 2>&1 | sed 's/refcnt [0-9]*//'"
            ),
        )
    };
    let (wanted, repairs) = (shaping(), || lab.status(0).unwrap().repairs);
    assert_eq!(wanted.matches("rate 10Mbit").count(), 2, "{wanted}");

    sh(
        &node,
        &format!("tc qdisc change dev {down} root tbf rate 1gbit burst 1m limit 1m; ip link del {ifb}"),
    );
    eventually("the repair", || (repairs() >= 2 && shaping() == wanted).then_some(()));
    assert!(lab.agent_log(0).contains("repaired: the bandwidth limit of pod default/up"));
    lab.pod("up").tcp((lab.pod("free").address(V4), 8080)).unwrap();

    restart_agent(&lab, || {
        sh(&node, &format!("tc qdisc del dev {down} root; tc qdisc add dev {down} root handle 1: htb"));
        sh(&node, &format!("tc qdisc del dev {up} ingress; ip link set {ifb} down"));
    });
    assert_eq!(shaping(), wanted);
    let [up, down, free] = ["up", "down", "free"].map(|name| lab.pod(name));
    assert_ten_megabits(&[(&up, &free, V4), (&free, &down, V4)]);

    lab.delete("Pod", "up").unwrap();
    eventually("the IFB device to go", || (!sh(&node, "ip link").contains(&ifb)).then_some(()));
}

#[test]
fn a_lab_names_an_annotation_that_is_no_rate() {
    let lab = lab().nodes(1).start().unwrap();
    let error = lab.apply(&asking("a", "kubernetes.io/egress-bandwidth: 10mbit", "")).map(drop).unwrap_err();
    assert!(format!("{error:#}").contains("kubernetes.io/egress-bandwidth is 10mbit"), "{error:#}");
}
