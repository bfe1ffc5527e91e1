//! Nodes on two subnets behind a BGP router, set up as docs/reference/bgp.md says. Run by `./dev test cluster`.
//!
//! The tests take turns on one cluster: all of them with BIRD as the router, and then all with FRR.

mod balancers;
mod pods;
mod sessions;
mod site;

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};
use podwire_e2e::{Make, objects, probe};

use crate::site::Site;

type Test = (&'static str, fn(&Site) -> Result<()>);

macro_rules! tests {
    ($($test:path,)*) => { &[$((stringify!($test), $test),)*] };
}

const WITH_EACH: &[Test] = tests![
    sessions::status_shows_each_peer_and_doctor_is_content,
    pods::two_subnets_need_no_tunnel_and_take_the_fast_path,
    pods::only_chosen_ranges_see_pod_addresses,
    balancers::lb_11_a_client_is_spread_over_all_nodes,
    balancers::lb_11_local_policy_keeps_the_source_and_follows_the_endpoints,
    balancers::cluster_ips_are_reached_from_outside,
    balancers::f31_what_no_service_takes_ends_at_the_node,
    sessions::f11_restarting_every_agent_loses_no_packet_while_another_peer_is_down,
];
/// It leaves the cluster without sessions.
const LAST: &[Test] = tests![sessions::what_is_no_longer_wanted_is_withdrawn,];

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    // On the main thread, which a router does not outlive.
    arguments.test_threads = Some(1);
    // Not a static, so that the cluster is down by the time this process ends.
    let site = Arc::new(OnceLock::new());
    let rounds = [(Make::Bird, WITH_EACH), (Make::Frr, WITH_EACH), (Make::Frr, LAST)];
    let tests = rounds.into_iter().flat_map(|(make, tests)| tests.iter().map(move |&test| (make, test)));
    let trials = tests.map(|(make, (name, test))| {
        let site = Arc::clone(&site);
        Trial::test(format!("{make:?}::{name}").to_lowercase(), move || {
            let site =
                site.get_or_init(Site::new).as_ref().map_err(|error| format!("no cluster: {error:#}"))?;
            let started = Instant::now();
            let outcome = site.switch_to(make).and_then(|()| test(site));
            eprint!("{:5.1} s ", started.elapsed().as_secs_f32());
            Ok(outcome.map_err(|error| format!("{error:#}\n\n{}", site.cluster.agent_logs()))?)
        })
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
