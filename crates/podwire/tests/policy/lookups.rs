//! To policy, the agent's DNS is the `kube-dns` pod that it replaces.

use crate::support::*;

const NAME: &str = "web.default.svc.cluster.local.";

/// Whether a query to each DNS address is answered, over UDP and over TCP.
fn answered(lab: &Lab, client: &Host, expected: [bool; 2]) {
    std::thread::scope(|scope| {
        for server in lab.dns_addresses() {
            for (transport, expected) in ["+notcp", "+tcp"].into_iter().zip(expected) {
                scope.spawn(move || {
                    let wait = if expected { "+time=20" } else { "+time=1" };
                    let arguments = [&format!("@{server}"), transport, wait, "+tries=1", "+short", NAME];
                    let output = client.command("dig").args(arguments).output().unwrap();
                    assert_eq!(output.status.success(), expected, "{server} {transport}");
                });
            }
        }
    });
}

#[test]
fn dns_26_f25_the_customary_rule_is_enough_also_while_the_agent_is_away() {
    let lab = one_lab(&[pod("client", 0), service("web", ""), deny_all("")]);
    let client = lab.pod("client");
    answered(&lab, &client, [SHUT; 2]);

    let system = "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}";
    let dns = "podSelector: {matchLabels: {k8s-app: kube-dns}}";
    let both = "ports: [{port: 53, protocol: UDP}, {port: 53}]";
    let customary = format!("to: [{{{system}, {dns}}}], {both}");
    for (rule, expected) in [
        (format!("to: [{{{dns}}}], {both}"), [SHUT; 2]),
        (both.to_owned(), [OPEN; 2]),
        (format!("to: [{{{system}}}], ports: [{{port: dns, protocol: UDP}}]"), [OPEN, SHUT]),
        ("to: [{ipBlock: {cidr: 10.244.0.0/16}}]".into(), [OPEN; 2]),
        (customary, [OPEN; 2]),
    ] {
        println!("{rule}");
        lab.apply(&policy("dns", "", &format!("egress: [{{{rule}}}]"))).unwrap();
        answered(&lab, &client, expected);
    }
    // The rule opens the DNS address, and nothing else of the node.
    expect(&[(&client, Family::BOTH.map(|family| (gateway(&lab, 0, family), 53).into()).into(), SHUT)]);

    lab.kill_agent(0, Signal::SIGKILL).unwrap();
    answered(&lab, &client, [OPEN; 2]);
    lab.start_agent(0).unwrap();
    lab.delete("NetworkPolicy", "dns").unwrap();
    lab.kill_agent(0, Signal::SIGKILL).unwrap();
    answered(&lab, &client, [SHUT; 2]);
}
