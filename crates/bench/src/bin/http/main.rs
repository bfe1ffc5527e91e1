//! Requests per CPU second and latency of `podwire ingress` and of nginx under wrk, and how soon a route
//! that changes is live.

mod change;
mod load;
mod routes;
mod servers;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use podwire_bench::load::{Store, peak_mib, wait_until_idle};
use podwire_bench::{Scorecard, Setup, median, quantile};
use podwire_e2e::{Cluster, Options};

use crate::load::Sample;
use crate::routes::Routes;
use crate::servers::Server;

const WITH_MANY_ROUTES: f64 = 0.9;
const CHANGE_MILLISECONDS: f64 = 10.0;

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    setup: Setup,
    /// For the second podwire, at ten to an Ingress
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(10..=100_000))]
    routes: u32,
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Of load, in each server's turn
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=600))]
    seconds: u16,
    /// Milliseconds from a response to the connection's next request. With 5, all servers get about the same
    /// load, and neither core is full
    #[arg(long, default_value_t = 0)]
    think: u16,
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u16).range(1..))]
    changes: u16,
}

#[allow(clippy::print_stdout)]
fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let options = Options {
        nodes: 2,
        control_plane_only: true,
        tools: Some(args.setup.tools.clone()),
        ..Options::default()
    };
    let cluster = Cluster::up("http", options)?;
    let store = Store::connect(&cluster)?;
    let few = Routes { class: "few", node: "node1", hosts: 1, paths: 1 };
    let many = Routes { class: "many", node: "node2", hosts: args.routes / 10, paths: 10 };
    let servers = servers::start(&cluster, &store, &args.setup.podwire, few, many)?;
    wait_until_idle(&cluster)?;

    println!("Beside {}, median of {} rounds\n", servers::nginx_version(&cluster)?, args.rounds);
    println!("{:<32}{:>20}{:>9}{:>9}", "", "requests per CPU s", "p50, ms", "p99, ms");
    let mut score = Scorecard::default();
    for (tls, kind) in [(false, "plain"), (true, "TLS")] {
        let rounds = take_turns(&cluster, &servers, tls, &args)?;
        let over_rounds =
            |figure: &dyn Fn(&[Sample; 3]) -> f64| median(&mut Vec::from_iter(rounds.iter().map(figure)));
        for (index, server) in servers.iter().enumerate() {
            println!(
                "{:<32}{:>20.0}{:>9.2}{:>9.2}",
                format!("{kind}, {server}"),
                over_rounds(&|it| it[index].per_cpu_second),
                over_rounds(&|it| it[index].p50),
                over_rounds(&|it| it[index].p99),
            );
        }
        let rate = over_rounds(&|[nginx, few, _]| few.per_cpu_second / nginx.per_cpu_second);
        let p99 = over_rounds(&|[nginx, few, _]| few.p99 / nginx.p99);
        let scaled = over_rounds(&|[_, few, many]| many.per_cpu_second / few.per_cpu_second);
        score.at_least(format!("{kind}: requests per CPU second, to nginx's"), rate, 1.0);
        score.at_most(format!("{kind}: p99, to nginx's"), p99, 1.0);
        score.at_least(
            format!("{kind}: with {} routes, to one route", many.count()),
            scaled,
            WITH_MANY_ROUTES,
        );
        score.chart(format!("HTTP requests per CPU second, {kind}"), "nginx", rate);
    }

    let [mut after_answer, mut with_request] = change::measure(&cluster, &store, many, args.changes)?;
    println!(
        "\n{:<52}{:>9}{:>9}",
        format!("One of {} routes changes, and is live", many.count()),
        "p50, ms",
        "p99, ms"
    );
    for (what, samples) in [
        ("after the API server's answer", &mut after_answer),
        ("after the request to the API server", &mut with_request),
    ] {
        println!("{what:<52}{:>9.2}{:>9.2}", median(samples), quantile(samples, 0.99));
    }
    let change = quantile(&mut after_answer, 0.99);
    score.at_most("a route change at p99, ms", change, CHANGE_MILLISECONDS);

    println!();
    for server in &servers {
        println!("Peak memory of {server}: {:.0} MiB", peak_mib(&cluster, server.routes.node, server.name)?);
    }
    score.finish(&args.setup)
}

/// Each round begins with another server, so that a machine whose speed drifts favours none.
fn take_turns(cluster: &Cluster, servers: &[Server; 3], tls: bool, args: &Args) -> Result<Vec<[Sample; 3]>> {
    // To warm up.
    for server in servers {
        load::measure(cluster, server, tls, args)?;
    }
    let mut rounds = vec![[Sample::default(); 3]; args.rounds.into()];
    for (round, samples) in rounds.iter_mut().enumerate() {
        for index in (0..servers.len()).map(|turn| (round + turn) % servers.len()) {
            samples[index] = load::measure(cluster, &servers[index], tls, args)?;
        }
    }
    Ok(rounds)
}
