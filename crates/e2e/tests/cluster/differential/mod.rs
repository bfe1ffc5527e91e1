//! The same random objects on the same cluster and pods, under podwire alone and then under the real
//! kube-proxy (nftables mode) and CoreDNS. Nothing here knows what the right answer is.

mod names;
mod scenario;
mod services;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

use self::scenario::Scenario;
use crate::world::{Stack, World};

/// What came of each probe or question, by the Service that it concerns and its own description.
type Observations = BTreeMap<(String, String), BTreeSet<String>>;

const KUBE_PROXY_SYNC: Duration = Duration::from_secs(5);

pub struct Comparison {
    seed: u64,
    scenario: Scenario,
    /// podwire's, then the incumbents'.
    services: [Observations; 2],
    names: [Observations; 2],
}

impl Comparison {
    fn of(world: &World) -> Result<&Comparison> {
        world.comparison.get_or_init(|| Comparison::new(world)).as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    fn new(world: &World) -> Result<Comparison> {
        let seed = env::var("PODWIRE_SEED").map_or(Ok(1), |seed| seed.parse())?;
        world.switch_to(Stack::Alone)?;
        let scenario = Scenario::create(world, seed)?;
        let observe = |stack| -> Result<_> {
            world.switch_to(stack)?;
            scenario.wait_until_served(world)?;
            Ok((services::observe(world, &scenario)?, names::observe(world, &scenario)?))
        };
        let (ours, mut theirs) = (observe(Stack::Alone)?, observe(Stack::BesideBoth)?);
        // On a busy machine a kube-proxy that starts may miss its node's zone, until the label changes.
        // Only the peer gets a second try.
        if ours.0 != theirs.0 {
            scenario::label_zones(&world.cluster, "-former")?;
            scenario::label_zones(&world.cluster, "")?;
            thread::sleep(KUBE_PROXY_SYNC);
            theirs.0 = services::observe(world, &scenario)?;
        }
        Ok(Comparison { seed, scenario, services: [ours.0, theirs.0], names: [ours.1, theirs.1] })
    }

    /// `varieties` must all have been seen of the peer, or the agreement would mean little.
    fn expect_agreement(
        &self,
        [ours, theirs]: &[Observations; 2],
        peer: &str,
        varieties: &[&str],
    ) -> Result<()> {
        for variety in varieties {
            let seen = theirs.values().flatten().any(|outcome| outcome.contains(variety));
            ensure!(seen, "with seed {}, {peer} never gave {variety:?}", self.seed);
        }
        let differing: Vec<_> =
            theirs.iter().filter(|&(probe, outcome)| ours.get(probe) != Some(outcome)).collect();
        let (mut report, mut described) = (String::new(), BTreeSet::new());
        for (probe @ (service, what), outcome) in differing.iter().take(60) {
            if described.insert(service) {
                self.scenario
                    .objects_of(service)
                    .try_for_each(|object: Value| writeln!(report, "{object}"))?;
            }
            writeln!(report, "  {what}\n    podwire: {:?}\n    {peer}: {outcome:?}", ours.get(probe))?;
        }
        ensure!(
            differing.is_empty(),
            "with seed {}, {} of {} differ:\n{report}",
            self.seed,
            differing.len(),
            theirs.len()
        );
        eprint!("{} agree, ", theirs.len());
        Ok(())
    }
}

pub fn services_behave_as_under_kube_proxy(world: &World) -> Result<()> {
    let comparison = Comparison::of(world)?;
    let varieties =
        ["refused", "dropped", "sees client", "sees outside", "sees node1", "sees node2", services::STICKY];
    comparison.expect_agreement(&comparison.services, "kube-proxy", &varieties)
}

pub fn names_are_answered_as_by_core_dns(world: &World) -> Result<()> {
    let comparison = Comparison::of(world)?;
    let varieties = ["NXDomain", " A ", " AAAA ", " SRV ", " PTR ", " CNAME ", " SOA ", " TXT "];
    comparison.expect_agreement(&comparison.names, "CoreDNS", &varieties)
}
