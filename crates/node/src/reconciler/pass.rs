//! Takes events, and after each batch of them brings the kernel in line with the Tables.

use std::time::{Duration, Instant};

use anyhow::Result;
use podwire_kernel::route::Notice;
use podwire_model::control::Request;
use tokio::sync::mpsc;

use super::Reconciler;
use super::faults::Part;
use crate::Event;

/// So that a steady stream of events cannot put off the writing.
const EVENTS_PER_PASS: usize = 256;

impl Reconciler {
    pub fn run(mut self, mut inbox: mpsc::Receiver<Event>) -> Result<()> {
        self.serve_names_early();
        while let Some(first) = inbox.blocking_recv() {
            let mut requests = Vec::new();
            let waiting = std::iter::from_fn(|| inbox.try_recv().ok()).take(EVENTS_PER_PASS);
            for event in std::iter::once(first).chain(waiting) {
                match event {
                    Event::Source(update) => self.take_update(update),
                    Event::Kernel(Notice::PodLinkGone(link)) => self.release_pod(link),
                    Event::Kernel(Notice::Changed) => self.inspections.suspected = true,
                    Event::ApiServer(endpoints) => self.compiler.set_api_server(endpoints),
                    Event::Request(request, reply) => {
                        if let (Request::Admit(pod), true) = (&request, self.pods_known) {
                            self.take_pod(pod);
                        }
                        requests.push((request, reply));
                    }
                    Event::Lookups => {}
                    Event::Flows(errand) if self.settled => errand(&self.compiler),
                    Event::Flows(_) => {}
                    Event::Tick => self.tick(),
                    Event::Stop => {
                        self.hand_names_over();
                        return Ok(());
                    }
                }
            }
            // Until every list is complete, what is missing from the view must not be removed.
            if self.source.synced {
                self.converge();
                // An inspection may have found pods that the Tables were not compiled for.
                if self.pods_changed {
                    self.converge();
                }
                self.serve_lookups();
                self.tend_blocks();
            }
            self.publish();
            for (request, reply) in requests {
                let _ = reply.send(self.answer(request));
            }
            // After the replies: a pod's start need not wait for what only makes it faster.
            self.attach_fast_path(false);
        }
        Ok(())
    }

    fn tick(&mut self) {
        self.reload_settings();
        let retried =
            [Part::Uplink, Part::OtherNetwork, Part::FirstPods, Part::Gateway, Part::Plugin, Part::Dns];
        self.inspections.suspected |= retried.into_iter().any(|part| self.faults.has(part));
        if self.faults.has(Part::HealthChecks) {
            self.open_health_checks();
        }
        if self.settings.policy.enabled {
            self.epochs.prepare();
        }
        self.tick_takeover();
        self.check_rules();
        self.sweep_domains();
        self.pass_host_firewall();
        if self.settled {
            self.keep_sysctls();
            self.keep_plugin();
        }
        self.publish_counters();
        self.count_announcements();
    }

    fn converge(&mut self) {
        let began = Instant::now();
        let first_look = !self.pods_known;
        if first_look {
            self.recover_pods();
        }
        self.compiler.set_pod_list(self.pod_watch.list());
        let mut delta = self.compiler.compile();
        self.follow_policy(&delta.policy);
        self.follow_guards(&delta.policy);
        self.prepare_domains(&delta.policy);
        self.inspections.network_changed |= delta.network;
        let inspect = self.inspections.begin();
        // Rules written without the running pods would cut those off.
        if inspect && self.pods_known {
            self.plan_fabric();
        }
        self.layout_stale |= inspect || delta.announcements;
        if !self.settled && inspect {
            // Or the first rules would send queries to stand-ins that are not routed yet.
            self.update_names(std::mem::take(&mut delta.names));
            self.serve_names();
        }
        // Rules before links, which they guard, and before the names that lead to them.
        self.write_rules(&mut delta, began);
        self.update_names(std::mem::take(&mut delta.names));
        if inspect {
            let (settled, began) = (self.settled, Instant::now());
            // After the rules, which are for the pods that the Tables were compiled for.
            if !first_look {
                self.recover_pods();
            }
            self.look_for_stranded_pods();
            self.write_host();
            self.announcing.host = None;
            self.inspections.end(if settled { began.elapsed() } else { Duration::ZERO });
        }
        self.announcing.behind |= delta.announcements || inspect;
        self.announce();
        if self.rules_known && !self.inspections.network_changed {
            self.source.revision = self.revision;
        }
        self.report_problems(delta.problems);
    }

    fn write_host(&mut self) {
        if !self.rules_known {
            self.inspections.suspected = true;
            return;
        }
        self.serve_names();
        self.keep_sysctls();
        self.write_fabric();
        self.pass_host_firewall();
        self.write_fast_path();
        self.repair_bandwidth();
        self.install_plugin();
        self.look_for_other_proxy();
        self.faults.check(Part::Kernel, podwire_kernel::needs::conntrack_netlink());
        if !std::mem::replace(&mut self.settled, true) {
            let in_use = self.pods.iter().flat_map(|pod| pod.addresses.clone());
            self.leftovers.sweep_all_but(&self.rules.layout().local_ranges, in_use);
            podwire_kernel::return_free_memory();
        }
    }
}
