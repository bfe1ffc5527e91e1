//! `podwire controller` against a real API server, with the chart's definitions, settings and RBAC rules.
//!
//! The tests take turns on one control plane. There is no kubelet: two controllers run as plain processes.

mod addresses;
mod lease;
mod plane;
mod resources;
mod rights;

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};

use crate::plane::Plane;

type Test = (&'static str, fn(&Plane) -> Result<()>);

macro_rules! tests {
    ($($test:path,)*) => { [$((stringify!($test), $test),)*] };
}

const TESTS: &[Test] = &tests! {
    addresses::lb_1_to_6_services_get_what_they_ask_for_or_are_told_why_not,
    addresses::a_service_that_cannot_be_written_holds_up_no_other,
    resources::pools_show_their_use_and_refusals_their_cause,
    resources::lb_6_what_metallb_assigned_stays_through_the_loss_of_its_pool,
    resources::an_edit_that_would_end_a_peers_sessions_is_refused,
    rights::an_agent_writes_only_its_own_part_of_its_own_node,
    rights::the_controller_writes_only_addresses_and_its_lease,
    rights::the_ingress_writes_only_the_services_of_gateways,
    lease::api_9_sigterm_hands_over_and_moves_nothing,
    lease::api_9_a_holder_that_is_killed_or_stopped_gives_no_address_twice,
    lease::api_9_a_holder_that_cannot_renew_stops_writing,
    lease::f30_an_outage_of_the_api_server_moves_nothing,
};

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    // Not a static, so that the cluster is down by the time this process ends.
    let plane = Arc::new(OnceLock::new());
    let trials = TESTS.iter().map(|&(name, test)| {
        let plane = Arc::clone(&plane);
        Trial::test(name, move || {
            let plane = plane.get_or_init(Plane::new).as_ref().map_err(|it| format!("no cluster: {it:#}"))?;
            let started = Instant::now();
            let outcome = test(plane).map_err(|error| format!("{error:#}\n\n{}", plane.logs()));
            let cleared = plane.clear();
            eprint!("{:5.1} s ", started.elapsed().as_secs_f32());
            outcome?;
            Ok(cleared?)
        })
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
