//! The conntrack settings that kube-proxy makes, and that nobody else does once it is gone.

use podwire_kernel::sysctl::Sysctls;
use podwire_model::settings::Settings;

const MOST_ENTRIES: u32 = 1 << 20;

/// A setting that cannot be written is logged the first time, and passed over: a node that is itself a container may
/// not size the table.
pub(crate) fn tune(sysctls: &Sysctls, settings: &Settings, first_time: bool) {
    let set = |key: &str, value: u32| {
        if let Err(error) = sysctls.set(key, value)
            && first_time
        {
            tracing::info!("{error}; the kernel's own value stays");
        }
    };
    let raise = |key: &str, value: u32| {
        if sysctls.read(key).ok().and_then(|text| text.trim().parse().ok()).is_none_or(|now: u32| now < value)
        {
            set(key, value);
        }
    };
    // A segment outside the window is then still translated, and draws no reset.
    set("netfilter/nf_conntrack_tcp_be_liberal", 1);
    if !settings.services.enabled {
        return;
    }
    let wanted = &settings.conntrack;
    if let Some(entries) = table_size(wanted.max_per_core, wanted.min, online_cores()) {
        raise("netfilter/nf_conntrack_max", entries);
        raise("netfilter/nf_conntrack_buckets", entries / 4);
    }
    for (key, seconds) in [
        ("netfilter/nf_conntrack_tcp_timeout_established", wanted.tcp_established_seconds),
        ("netfilter/nf_conntrack_tcp_timeout_close_wait", wanted.tcp_close_wait_seconds),
    ] {
        if seconds != 0 {
            set(key, seconds);
        }
    }
    if settings.services.localhost_node_ports {
        set("ipv4/conf/all/route_localnet", 1);
    }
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
