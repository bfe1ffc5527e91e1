//! podwire on real Kubernetes, installed from its chart and image. Run by `./dev test cluster`.
//!
//! The tests share one dual-stack cluster of three nodes, and take turns. Each says what stack it needs,
//! so any can run alone; they are listed in the order that changes the stack least often.

mod balancer;
mod conformance;
mod differential;
mod disruption;
mod dns;
mod doctor;
mod flows;
mod install;
mod neighbours;
mod operation;
mod plan;
mod policy;
mod ports;
mod reach;
mod resources;
mod why;
mod world;

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};
use podwire_e2e::{objects, probe};

use crate::world::{Stack, World};

type Test = (&'static str, Stack, fn(&World) -> Result<()>);

macro_rules! tests {
    ($($stack:ident: [$($test:path,)*])*) => { [$($((stringify!($test), Stack::$stack, $test),)*)*] };
}

const TESTS: &[Test] = &tests! {
    Alone: [
        install::node_2_nodes_turn_ready,
        install::smoke,
        install::inst_2_the_dns_service_is_at_the_tenth_address,
        install::the_dns_address_can_be_moved,
        install::the_agent_may_do_no_more_than_it_needs,
        install::bad_values_are_refused_by_name,
        doctor::a_sound_cluster_is_quiet_and_stuck_pods_are_traced_to_their_cause,
        doctor::two_pods_with_one_address_are_named,
        conformance::pods::pods_reach_all_pods,
        conformance::pods::nodes_reach_all_pods,
        conformance::services::the_api_is_served_on_its_cluster_ip,
        conformance::services::node_port,
        conformance::services::endpoints_come_and_go_with_pods,
        conformance::services::one_port_with_two_protocols,
        conformance::services::session_affinity_holds_and_can_be_switched,
        conformance::services::type_changes_to_and_from_external_name,
        conformance::services::mirrored_endpoints_are_followed,
        conformance::services::a_hundred_new_services_all_answer,
        conformance::names::cluster,
        conformance::names::services,
        conformance::names::partial_names,
        conformance::names::hostname_and_subdomain,
        conformance::names::external_name,
        conformance::names::a_pods_own_nameservers,
        ports::one_host_port_serves_pods_that_differ_in_address_or_protocol,
        ports::f06_the_bandwidth_annotations_hold,
        operation::status_and_show_work_from_a_kubeconfig,
        operation::the_fast_path_carries_packets,
        plan::the_clusters_own_plan_is_read_through_kubectl,
        operation::f15_a_claim_on_the_api_server_gets_an_event,
        operation::overlapping_pod_ranges_are_reported_by_name,
        operation::dns_21_a_stub_domain_needs_no_restart,
        policy::operation::all_pods_are_watched_only_while_a_policy_needs_them,
        reach::the_cluster_its_dump_and_a_user_of_one_namespace_agree,
        flows::a_stream_names_pods_and_policies_outlives_an_agent_and_leaves_nothing,
        why::a_real_pod_is_probed_and_the_printed_fixes_work,
        why::what_a_user_or_a_cluster_does_not_allow_is_marked_unchecked,
        policy::cases::pol_1_to_15_network_policies,
        policy::cases::pol_20_to_23_cluster_policies,
        policy::operation::pol_20_the_definition_may_come_and_go,
        policy::operation::pol_22_a_name_opens_its_address_to_the_pod_that_asked,
        policy::operation::dns_26_rules_for_kube_dns_allow_lookups,
        policy::admission::f26_an_init_container_starts_under_policy,
        policy::admission::pol_18_a_static_pod_starts_under_policy,
        policy::admission::pol_18_another_node_admits_a_new_pod_a_moment_later,
        policy::admission::f26_pods_wait_for_an_agent_that_missed_their_policy,
        disruption::f37_svc_28_killing_every_agent_breaks_nothing_under_policy_and_slow_lists,
        disruption::f38_a_silent_api_connection_is_reported_and_replaced,
        disruption::f25_no_lookup_fails_in_a_rolling_restart,
        disruption::other_values_are_rolled_out_under_traffic,
    ]
    Balancing: [
        why::an_outside_client_is_followed_by_the_clusters_own_resources,
        resources::secrets_are_granted_by_name_and_the_controller_has_none,
        resources::lb_12_metallbs_kinds_may_come_and_go_and_a_bad_peer_blocks_no_other,
        resources::lb_12_a_password_comes_from_a_granted_secret_and_shows_nowhere,
        resources::a_missing_right_costs_no_node_its_network_and_is_named,
        balancer::lb_8_f30_one_value_serves_an_outside_client_through_the_loss_of_agents_and_api,
    ]
    Alone: [
        differential::services_behave_as_under_kube_proxy,
    ]
    BesideBoth: [
        differential::names_are_answered_as_by_core_dns,
        neighbours::kube_proxy_and_core_dns_serve_our_pods,
    ]
    BesideKubeProxy: [
        neighbours::our_dns_answers_beside_kube_proxy,
    ]
    Alone: [
        neighbours::podwire_takes_over_from_both,
        disruption::api_1_the_api_server_may_stop_and_return,
    ]
};

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    // Not a static, so that the cluster is down by the time this process ends.
    let world = Arc::new(OnceLock::new());
    let trials = TESTS.iter().map(|&(name, stack, test)| {
        let world = Arc::clone(&world);
        Trial::test(name, move || {
            let world =
                world.get_or_init(World::new).as_ref().map_err(|error| format!("no cluster: {error:#}"))?;
            let started = Instant::now();
            let outcome = world.switch_to(stack).and_then(|()| test(world));
            eprint!("{:5.1} s ", started.elapsed().as_secs_f32());
            Ok(outcome.map_err(|error| format!("{error:#}\n\n{}", world.cluster.agent_logs()))?)
        })
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
