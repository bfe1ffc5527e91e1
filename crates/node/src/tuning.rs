//! The conntrack settings that kube-proxy makes, and that nobody else does once it is gone.

use std::sync::LazyLock;

use podwire_model::settings::Settings;

const MOST_ENTRIES: u32 = 1 << 20;
static CORES: LazyLock<u32> = LazyLock::new(online_cores);

#[derive(Clone, Copy)]
pub(crate) enum Wanted {
    Exactly(u32),
    AtLeast(u32),
}

pub(crate) fn wanted(settings: &Settings, fast_path: bool) -> Vec<(&'static str, Wanted)> {
    use Wanted::*;
    // A segment outside the window is then still translated, and draws no reset.
    let mut wanted = vec![("netfilter/nf_conntrack_tcp_be_liberal", Exactly(1))];
    wanted.extend(fast_path.then_some(("netfilter/nf_conntrack_tcp_ignore_invalid_rst", Exactly(1))));
    if !settings.services.enabled {
        return wanted;
    }
    let conntrack = &settings.conntrack;
    if let Some(entries) = table_size(conntrack.max_per_core, conntrack.min, *CORES) {
        wanted.push(("netfilter/nf_conntrack_max", AtLeast(entries)));
        wanted.push(("netfilter/nf_conntrack_buckets", AtLeast(entries / 4)));
    }
    for (key, seconds) in [
        ("netfilter/nf_conntrack_tcp_timeout_established", conntrack.tcp_established_seconds),
        ("netfilter/nf_conntrack_tcp_timeout_close_wait", conntrack.tcp_close_wait_seconds),
    ] {
        wanted.extend((seconds != 0).then_some((key, Exactly(seconds))));
    }
    wanted.extend(
        settings.services.localhost_node_ports.then_some(("ipv4/conf/all/route_localnet", Exactly(1))),
    );
    wanted
}

fn table_size(per_core: u32, least: u32, cores: u32) -> Option<u32> {
    (per_core != 0).then(|| per_core.saturating_mul(cores).min(MOST_ENTRIES).max(least))
}

/// The machine's, whatever the agent's own CPU limit.
fn online_cores() -> u32 {
    nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN)
        .ok()
        .flatten()
        .map_or(1, |cores| cores as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn svc_31_the_table_grows_with_the_cores_between_a_floor_and_a_cap() {
        let size = |cores| table_size(32768, 131_072, cores);
        assert_eq!([size(2), size(8), size(128)], [Some(131_072), Some(262_144), Some(1_048_576)]);
        assert_eq!(table_size(0, 131_072, 8), None);
    }
}
