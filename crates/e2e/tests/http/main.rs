//! Ingress, the Gateway API and HTTP policy on real Kubernetes. Run by `./dev test cluster`.
//!
//! All share one cluster of two nodes, in this order. Pods only sleep, and this process answers in their
//! networks.

mod authority;
mod client;
mod diagnosis;
mod echo;
mod gateway;
mod ingress;
mod load;
mod operation;
mod policy;
mod world;

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};

use crate::world::World;

type Test = (&'static str, fn(&World) -> Result<()>);

macro_rules! tests {
    ($($module:ident::$test:ident,)*) => {
        [$((concat!(stringify!($module), "::", stringify!($test)), $module::$test),)*]
    };
}

const TESTS: &[Test] = &tests![
    ingress::ing_5_6_a_default_backend_takes_every_request_and_all_its_pods_serve,
    ingress::ing_2_7_hosts_match_by_name_or_one_wildcard_label,
    ingress::ing_3_4_paths_match_whole_or_by_segments,
    ingress::ing_1_8_another_class_gets_neither_traffic_nor_status,
    operation::ing_10_a_backend_is_told_the_clients_own_address,
    operation::the_pods_are_spread_unprivileged_and_may_do_little,
    operation::a_bad_certificate_gets_an_event_and_its_host_the_default,
    operation::f32_a_hostile_ingress_gets_an_event_and_harms_no_other,
    policy::a_guarded_pod_is_probed_by_its_kubelet_and_denies_other_pods,
    gateway::gw_2_paths_and_headers_match_in_order_of_precedence,
    gateway::gw_1_hostnames_of_routes_and_listeners_intersect,
    gateway::gw_3_filters_edit_and_redirect_and_an_unknown_one_closes_its_rule,
    gateway::gw_3_backends_of_every_type_share_by_weight,
    gateway::gw_4_namespaces_need_leave_to_attach_and_to_refer,
    gateway::grpc_routes_match_by_service_method_header_and_host,
    gateway::gw_4_status_follows_edits_and_leaves_other_controllers_alone,
    gateway::a_gateways_service_lasts_as_long_as_it_and_its_definition,
    diagnosis::a_missing_secret_is_found_and_one_that_may_not_be_read_is_unchecked,
    load::f33_routes_certificates_and_backends_change_and_no_request_fails,
    load::f32_a_rolling_restart_of_the_ingress_fails_no_request,
    operation::secrets_can_be_limited_to_some_namespaces,
];

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    // Not a static, so that the cluster is down by the time this process ends.
    let world = Arc::new(OnceLock::new());
    let trials = TESTS.iter().map(|&(name, test)| {
        let world = Arc::clone(&world);
        Trial::test(name, move || {
            let world =
                world.get_or_init(World::new).as_ref().map_err(|error| format!("no cluster: {error:#}"))?;
            let started = Instant::now();
            let outcome = test(world);
            eprint!("{:5.1} s ", started.elapsed().as_secs_f32());
            Ok(outcome.map_err(|error| format!("{error:#}\n\n{}", world::state(&world.cluster)))?)
        })
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
