//! One controller writes, whatever happens to it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use podwire_e2e::eventually;
use serde_json::{Value, json};

use crate::plane::{DAEMON, HOSTS, PATIENCE, Plane, plain};

fn batch(prefix: &str, count: usize) -> Vec<Value> {
    (0..count).map(|number| plain(&format!("{prefix}{number}"))).collect()
}

/// Waits until every Service has an address. At no look may two have the same, or one of `before` another.
fn await_all(plane: &Plane, before: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    eventually(PATIENCE, "an address for every Service", || {
        let all = plane.addresses()?;
        let given: Vec<&String> = all.values().filter(|address| !address.is_empty()).collect();
        if BTreeSet::from_iter(&given).len() < given.len() || before.iter().any(|(name, it)| all[name] != *it)
        {
            return Ok(Err(anyhow!("an address was given twice or moved: {before:?} became {all:?}")));
        }
        ensure!(given.len() == all.len(), "{all:?}");
        Ok(Ok(all))
    })?
}

fn lease(plane: &Plane) -> Result<Value> {
    Ok(plane.cluster.get(&["-n", "kube-system", "lease", "podwire-controller"])?["spec"].take())
}

fn signal(plane: &Plane, host: &str, signal: &str) -> Result<()> {
    let process = plane.cluster.proc_of(host, DAEMON)?;
    ensure!(fs::exists(&process)?, "the controller on {host} has ended");
    let id = process.file_name().context("a process has no id")?.to_string_lossy();
    plane.cluster.exec(host, &["sh", "-c", &format!("kill -s {signal} {id}")]).map(drop)
}

pub fn api_9_sigterm_hands_over_and_moves_nothing(plane: &Plane) -> Result<()> {
    let cluster = &plane.cluster;
    cluster.apply(&batch("s", 5))?;
    await_all(plane, &BTreeMap::new())?;
    // A new holder that began afresh would fill this gap.
    cluster.kubectl_on(&batch("s", 1), &["delete"])?;
    let (before, [holder, standby]) = (plane.services()?, plane.roles()?);
    cluster.stop(standby, DAEMON, "TERM")?;
    ensure!(lease(plane)?["holderIdentity"].is_string(), "the standby released a Lease that it did not hold");
    cluster.stop(holder, DAEMON, "TERM")?;
    ensure!(lease(plane)?["holderIdentity"].is_null(), "the Lease was not released");

    HOSTS.iter().try_for_each(|host| cluster.start(host, DAEMON, &[]))?;
    cluster.apply(&[plain("next")])?;
    await_all(plane, &BTreeMap::new())?;
    let after = plane.services()?;
    ensure!(before.iter().all(|(name, service)| after[name] == *service), "{before:?} became {after:?}");
    Ok(())
}

pub fn api_9_a_holder_that_is_killed_or_stopped_gives_no_address_twice(plane: &Plane) -> Result<()> {
    let mut given = BTreeMap::new();
    for (prefix, blow) in [("k", "KILL"), ("s", "STOP")] {
        let [holder, standby] = plane.roles()?;
        // The blow falls while Services are arriving, and more arrive before anyone holds the Lease.
        thread::scope(|scope| {
            let arrivals = scope.spawn(|| plane.cluster.apply(&batch(prefix, 25)));
            eventually(PATIENCE, "the first address", || {
                let first = format!("shop/{prefix}0: has");
                ensure!(
                    plane.cluster.log(holder, DAEMON)?.contains(&first) || arrivals.is_finished(),
                    "none yet"
                );
                Ok(())
            })?;
            signal(plane, holder, blow)?;
            arrivals.join().map_err(|_| anyhow!("panicked"))?
        })?;
        plane.cluster.apply(&batch(&format!("{prefix}-late"), 3))?;
        given = await_all(plane, &given)?;
        plane.await_answer(standby, "/readyz", &["holding"])?;
        match blow {
            "KILL" => plane.cluster.start(holder, DAEMON, &[])?,
            _ => signal(plane, holder, "CONT")?,
        }
        plane.await_answer(holder, "/readyz", &["200 OK", "standing by"])?;
        given = await_all(plane, &given)?;
    }
    Ok(())
}

pub fn api_9_a_holder_that_cannot_renew_stops_writing(plane: &Plane) -> Result<()> {
    let (cluster, [holder, _]) = (&plane.cluster, plane.roles()?);
    let stops = || anyhow::Ok(cluster.log(holder, DAEMON)?.matches("stopped writing").count());
    let bind = |account: &str| {
        let patch = json!([{"op": "replace", "path": "/subjects/0/name", "value": account}]).to_string();
        cluster.kubectl(&[
            "-n",
            "kube-system",
            "patch",
            "rolebinding/podwire-controller",
            "--type=json",
            "-p",
            &patch,
        ])
    };
    // They may still write Services, but not the Lease.
    let earlier = stops()?;
    bind("nobody")?;
    let without_lease = || {
        eventually(PATIENCE, "the holder to stop", || {
            ensure!(stops()? > earlier, "it has not said so");
            Ok(())
        })?;
        cluster.apply(&[plain("waiting")])?;
        for host in HOSTS {
            plane.await_answer(host, "/readyz", &["503", "grant the RBAC rule", "leases"])?;
            plane.await_answer(host, "/healthz", &["200 OK"])?;
        }
        thread::sleep(Duration::from_secs(1));
        plane.addresses()
    };
    let addresses = without_lease();
    bind("podwire-controller")?;
    ensure!(addresses?["waiting"].is_empty(), "a controller wrote without the Lease");
    plane.await_addresses(&[("waiting", "192.168.77.13")])
}

pub fn f30_an_outage_of_the_api_server_moves_nothing(plane: &Plane) -> Result<()> {
    let cluster = &plane.cluster;
    cluster.apply(&batch("s", 5))?;
    let before = await_all(plane, &BTreeMap::new())?;
    cluster.stop("control", "kube-apiserver", "KILL")?;
    let noticed = HOSTS.iter().try_for_each(|host| {
        plane.await_answer(host, "/readyz", &["503", "no answer from the API server"])?;
        plane.await_answer(host, "/healthz", &["200 OK"])
    });
    cluster.start("control", "kube-apiserver", &[])?;
    noticed?;
    eventually(PATIENCE, "the API server", || cluster.apply(&batch("after", 3)))?;
    await_all(plane, &before)?;
    plane.roles().map(drop)
}
