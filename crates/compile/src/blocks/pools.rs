//! Which ranges of which pools can be used.

use ipnet::IpNet;
use podwire_model::addr::overlap;
use podwire_model::blocks::{BlockSize, CHART_POOL, PodPool, unfit_for_pods};
use podwire_model::{Family, Kind, Problem};

use super::problem;

#[derive(Debug, Clone)]
pub(super) struct Pool {
    /// As written. A pool whose ranges are refused still keeps its namespaces from other pools.
    pub spec: PodPool,
    /// Those that no older pool has a part of.
    pub ranges: Vec<IpNet>,
}

impl Pool {
    /// Each range with the prefix length of its blocks.
    pub fn ranges_of(&self, family: Family) -> impl Iterator<Item = (IpNet, u8)> {
        let ranges = self.ranges.iter().filter(move |&&range| Family::of_range(range) == family);
        ranges.map(|&range| (range, self.spec.block_size.within(range)))
    }
}

/// Oldest first, and the chart's before all.
pub(super) fn usable<'a>(
    chart: Option<PodPool>,
    written: impl Iterator<Item = &'a PodPool>,
    problems: &mut Vec<Problem>,
) -> Vec<Pool> {
    let mut specs = Vec::from_iter(chart);
    let has_chart = !specs.is_empty();
    for spec in written {
        if has_chart && spec.name == CHART_POOL {
            let cause = "the chart's podPools.ranges are the pool of that name, so this one is not used";
            problems.push(problem(
                Kind::PodPool,
                &spec.name,
                "NameTaken",
                cause.into(),
                "give it another name",
            ));
        } else {
            specs.push(spec.clone());
        }
    }
    specs.sort_by(|a, b| (a.created, &a.name).cmp(&(b.created, &b.name)));

    let mut pools: Vec<Pool> = Vec::new();
    for spec in specs {
        let mut pool = Pool { spec, ranges: Vec::new() };
        for range in pool.spec.ranges.clone() {
            match refusal(range, &pool, &pools) {
                Some(refusal) => problems.push(refusal),
                None => pool.ranges.push(range),
            }
        }
        pools.push(pool);
    }
    pools
}

fn refusal(range: IpNet, pool: &Pool, older: &[Pool]) -> Option<Problem> {
    let refuse = |reason, fault: String, fix: &str| {
        let cause = format!("its range {range} {fault}, so it is not used");
        problem(Kind::PodPool, &pool.spec.name, reason, cause, fix)
    };
    let family = Family::of_range(range);
    let (size, limits) = (pool.spec.block_size.of(family), BlockSize::limits(family));
    if let Some(fault) = unfit_for_pods(range) {
        return Some(refuse("InvalidRange", fault, "use a private range such as 10.32.0.0/16"));
    } else if !limits.contains(&size) {
        let fix = format!("use a blockSize from {} to {} for {family}", limits.start(), limits.end());
        return Some(refuse("InvalidBlockSize", format!("would have blocks of /{size}"), &fix));
    }
    older.iter().chain([pool]).find_map(|other| {
        let theirs = other.ranges.iter().find(|&&theirs| overlap(range, theirs))?;
        let fault = format!("overlaps {theirs} of PodPool {}", other.spec.name);
        Some(refuse("PoolOverlap", fault, "give each pool ranges of its own"))
    })
}
