//! More drops than can be reported, and more records than can be kept or read.

use serde_json::Value;

use crate::support::*;

fn total<'a>(records: impl IntoIterator<Item = &'a Value>) -> u64 {
    records.into_iter().map(|record| record["count"].as_u64().unwrap()).sum()
}

#[test]
fn a_flood_is_counted_in_full_and_pushes_out_nothing_else() {
    let manifests = [pod("scanner", 0), pod("quiet", 0), service("empty", ""), service("web", "")].concat();
    let lab = lab()
        .nodes(1)
        .manifests(&(manifests + &policy("stay-in", "scanner", "policyTypes: [Egress]")))
        .start()
        .unwrap();
    let nowhere = ["10.96.200.200", "fd00:10:96::c8c8"].map(|text| text.parse().unwrap());
    send(&lab.pod("quiet"), (nowhere[0], 1));
    let first = "dropped default/quiet -> 10.96.200.200 1/UDP no-service: no Service has this address";
    expect(&lab, 0, first);
    let memory = || metric(&lab, "process_resident_memory_bytes").unwrap();
    let before = memory();

    let prompt = Follower::start(flows(&lab, 0, "-o json --dropped"));
    let mut slow = Follower::unread(flows(&lab, 0, "-o json --dropped"));
    // Three reasons in two families, each with an allowance of its own, and no two packets alike.
    let targets = [(V4, nowhere[0]), (V6, nowhere[1])].map(|(family, nowhere)| {
        let addresses = [nowhere, cluster_ip(&lab, "web", family).ip(), lab.outside().address(family)];
        (udp_socket(&lab.pod("scanner"), family), addresses)
    });
    let (mut sent, mut ports) = (0, (100..=u16::MAX).cycle());
    let mut scan = |count| {
        for port in ports.by_ref().take(count) {
            for (socket, addresses) in &targets {
                sent +=
                    addresses.iter().filter(|&&to| socket.send_to(b"?", (to, port)).is_ok()).count() as u64;
            }
        }
    };
    // On a machine too slow to pass the rules' limit, this overruns the agent's queue.
    lab.kill_agent(0, Signal::SIGSTOP).unwrap();
    scan(3000);
    lab.kill_agent(0, Signal::SIGCONT).unwrap();
    eventually("more records than are kept", || {
        scan(50);
        (prompt.text().lines().count() > 6000).then_some(())
    });

    slow.begin_reading();
    for follower in [&prompt, &slow] {
        eventually("the records and the losses add up", || {
            (total(&parse(&follower.text())) >= sent).then_some(())
        });
        assert_eq!(total(&parse(&follower.text())), sent);
    }
    let lost = |follower: &Follower, cause: &str| {
        total(parse(&follower.text()).iter().filter(|it| it["cause"] == cause))
    };
    assert!(lost(&slow, "slow-reader") > 0);
    assert!(lost(&prompt, "flood") > 0);
    let told = total(parse(&kept(&lab, 0, "-o json")).iter().filter(|it| it["type"] == "lost"));
    assert_eq!(metric(&lab, "podwire_lost_flow_records_total"), Some(told as f64));
    let dropped = ["no-service", "no-service-port", "egress-policy"].map(|reason| {
        metric(&lab, &format!("podwire_dropped_packets_total{{reason=\"{reason}\"}}")).unwrap()
    });
    assert_eq!(dropped.iter().sum::<f64>(), sent as f64 + 1.0);

    expect(&lab, 0, first);
    let recalled = flows(&lab, 0, "--no-follow --since 1h").output().unwrap();
    assert!(String::from_utf8_lossy(&recalled.stdout).lines().count() <= 4096);
    assert!(String::from_utf8_lossy(&recalled.stderr).contains("have made room for newer ones"));
    let grown = (memory() - before) / f64::from(1 << 20);
    println!("{sent} packets, {told} without a record; the agent grew by {grown:.1} MiB");
    assert!(grown < 24.0);
}
