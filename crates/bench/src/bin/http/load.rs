//! One turn of wrk, and the CPU time that the proxy takes for it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use podwire_e2e::Cluster;

use crate::Args;
use crate::routes::Routes;
use crate::servers::{OTHER_CORE, Server};

const CONNECTIONS: &str = "64";
/// Between a connection's handshake and its first request. wrk has one thread and takes milliseconds for each
/// handshake of TLS, which would otherwise count as the latency of the other connections.
const PAUSE_SECONDS: u16 = 1;
const CONNECTED: &str = "connected";

/// Asks for every route in turn, in an order that has nothing to do with the tables'. The requests differ
/// also where there is one route, so that wrk does the same work for each server.
const SCRIPT: &str = r#"
local requests, at, connecting, early = {}, 0, connections, false
function init()
    for number = 0, distinct - 1 do
        local host, path = hosts[number % #hosts + 1], paths[math.floor(number / #hosts) % #paths + 1]
        local headers = {Host = host, Accept = "*/*", ["User-Agent"] = "wrk/4"}
        table.insert(requests, math.random(#requests + 1), wrk.format("GET", path .. "/item?id=" .. number, headers))
    end
end
function delay()
    if connecting == 0 then return think end
    connecting = connecting - 1
    if connecting == 0 and not early then print(connected) io.flush() end
    return pause
end
function request()
    -- wrk asks for one before it connects.
    early = early or (connecting > 0 and connecting < connections)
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

/// The handshakes count for neither CPU time nor latency.
pub fn measure(cluster: &Cluster, server: &Server, tls: bool, args: &Args) -> Result<Sample> {
    let &Args { routes: distinct, seconds, think, .. } = args;
    let routes = server.routes;
    let hosts = Vec::from_iter((0..routes.hosts).map(|it| format!("{:?}", routes.host(it)))).join(",");
    let paths = Vec::from_iter((0..routes.paths).map(|it| format!("{:?}", Routes::path(it)))).join(",");
    let script = cluster.directory().join("requests.lua");
    let values = format!(
        "{{{hosts}}}, {{{paths}}}, {distinct}, {think}, {CONNECTIONS}, {PAUSE_SECONDS}000, {CONNECTED:?}"
    );
    fs::write(
        &script,
        format!("local hosts, paths, distinct, think, connections, pause, connected = {values}{SCRIPT}"),
    )?;

    let url =
        format!("{}://127.0.0.1:{}", if tls { "https" } else { "http" }, server.ports[usize::from(tls)]);
    let (script, seconds) = (script.display().to_string(), (PAUSE_SECONDS + seconds).to_string());
    let wrk =
        ["taskset", "-c", OTHER_CORE, "wrk", "-t1", "-c", CONNECTIONS, "-d", &seconds, "-s", &script, &url];
    let mut wrk = cluster.command(&["exec", routes.node]).args(wrk).stdout(Stdio::piped()).spawn()?;
    let (mut before, mut report) = (None, String::new());
    for line in BufReader::new(wrk.stdout.take().context("wrk has no output")?).lines() {
        match line? {
            line if line == CONNECTED => before = Some(nanoseconds_by_thread(&server.proc)?),
            line => report += &(line + "\n"),
        }
    }
    ensure!(wrk.wait()?.success(), "wrk said:\n{report}");
    let before = before.with_context(|| {
        format!("wrk's handshakes with {server} took over {PAUSE_SECONDS} s; is the machine busy?")
    })?;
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
