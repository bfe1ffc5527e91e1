//! One turn of wrk, and the CPU time that the proxy takes for it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use podwire_e2e::Cluster;

use crate::routes::Routes;
use crate::servers::{OTHER_CORE, Server};

const CONNECTIONS: &str = "64";

/// Asks for every route in turn, in an order that has nothing to do with the tables'.
const SCRIPT: &str = r#"
local requests, at = {}, 0
function init()
    for _, host in ipairs(hosts) do
        for _, path in ipairs(paths) do
            local headers = {Host = host, Accept = "*/*", ["User-Agent"] = "wrk/4"}
            table.insert(requests, math.random(#requests + 1), wrk.format("GET", path .. "/item?id=7", headers))
        end
    end
end
function request()
    at = at % #requests + 1
    return requests[at]
end
function done(summary, latency)
    local errors = 0
    for _, count in pairs(summary.errors) do errors = errors + count end
    print(summary.requests, errors, latency:percentile(50), latency:percentile(99))
end
"#;

/// Latencies are in milliseconds.
#[derive(Default, Clone, Copy)]
pub struct Sample {
    pub per_cpu_second: f64,
    pub p50: f64,
    pub p99: f64,
}

pub fn measure(cluster: &Cluster, server: &Server, tls: bool, seconds: u16) -> Result<Sample> {
    let routes = server.routes;
    let hosts = Vec::from_iter((0..routes.hosts).map(|it| format!("{:?}", routes.host(it)))).join(",");
    let paths = Vec::from_iter((0..routes.paths).map(|it| format!("{:?}", Routes::path(it)))).join(",");
    let script = cluster.directory().join("requests.lua");
    fs::write(&script, format!("local hosts, paths = {{{hosts}}}, {{{paths}}}{SCRIPT}"))?;

    let url =
        format!("{}://127.0.0.1:{}", if tls { "https" } else { "http" }, server.ports[usize::from(tls)]);
    let (script, seconds) = (script.display().to_string(), seconds.to_string());
    let wrk =
        ["taskset", "-c", OTHER_CORE, "wrk", "-t1", "-c", CONNECTIONS, "-d", &seconds, "-s", &script, &url];
    let before = nanoseconds_by_thread(&server.proc)?;
    let report = cluster.exec(routes.node, &wrk)?;
    let after = nanoseconds_by_thread(&server.proc)?;
    let used: u64 = after.iter().map(|(thread, now)| now - before.get(thread).unwrap_or(&0)).sum();

    let figures =
        report.lines().last().unwrap_or_default().split_whitespace().filter_map(|it| it.parse().ok());
    let [requests, errors, p50, p99]: [f64; 4] =
        Vec::from_iter(figures).try_into().ok().with_context(|| format!("wrk said:\n{report}"))?;
    ensure!(errors == 0.0 && requests > 0.0, "requests to {server} failed:\n{report}");
    Ok(Sample { per_cpu_second: requests / (used as f64 / 1e9), p50: p50 / 1e3, p99: p99 / 1e3 })
}

/// In the kernel and outside it. `stat` has the sum, but only in hundredths of a second.
fn nanoseconds_by_thread(proc: &Path) -> Result<HashMap<OsString, u64>> {
    let time = |thread: fs::DirEntry| {
        let text = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        Some((thread.file_name(), text.split(' ').next()?.parse().ok()?))
    };
    let times: HashMap<_, _> = fs::read_dir(proc.join("task"))?.flatten().filter_map(time).collect();
    ensure!(!times.is_empty(), "this kernel has no /proc/PID/schedstat; it needs CONFIG_SCHED_INFO");
    Ok(times)
}
