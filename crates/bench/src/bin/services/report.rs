//! The figures, and whether they meet the targets.

use anyhow::{Result, bail};
use podwire_bench::{Scorecard, quantile};
use podwire_e2e::Cluster;

use crate::MANY;
use crate::contender::{Figures, Running};

fn milliseconds(samples: &[f64], fraction: f64) -> f64 {
    quantile(&mut samples.to_vec(), fraction) * 1e3
}

pub fn table(ours: &[Figures], theirs: &[Figures]) {
    println!(
        "\n{:41}{:^31}{:^22}{:^18}",
        "", "one endpoint change, ms", "with the request, ms", "first packet"
    );
    println!(
        "{:20}{:>9}{:>12}{:>11}{:>11}{:>9}{:>11}{:>11}{:>8}{:>10}{:>10}",
        "", "Services", "cold start", "p50", "p99", "samples", "p50", "p99", "µs", "× direct", "peak MiB"
    );
    for Figures { contender, services, cold_start, running, peak_mib } in ours.iter().chain(theirs) {
        print!("{contender:20}{services:>9}");
        match running {
            Some(Running { changes, changes_with_request: whole, first_packet, first_packet_ratio }) => {
                print!(
                    "{cold_start:>10.2} s{:>11.2}{:>11.2}{:>9}{:>11.2}{:>11.2}{:>8.0}{first_packet_ratio:>10.2}",
                    milliseconds(changes, 0.5),
                    milliseconds(changes, 0.99),
                    changes.len(),
                    milliseconds(whole, 0.5),
                    milliseconds(whole, 0.99),
                    first_packet * 1e6,
                )
            }
            None => {
                print!("{:>10} s{:^71}", format!("> {cold_start:.0}"), "given up; --patience allows more")
            }
        }
        println!("{peak_mib:>10.0}");
    }
    println!(
        "\nEach Service has 5 endpoints. podwire's cold start is the median of three, and its DNS is on."
    );
}

pub fn about_peers(cluster: &Cluster) -> Result<()> {
    let versions =
        ["kube-proxy", "nft", "iptables"].map(|program| cluster.exec("control", &[program, "--version"]));
    let versions = versions.into_iter().collect::<Result<String>>()?;
    println!("The peer: {}.", versions.trim().replace('\n', "; "));
    println!(
        "Its memory leaves out the programs that it runs, and CoreDNS. With so few samples its p99 is its slowest."
    );
    if versions.contains("nftables v1.0.6") {
        println!(
            "nft 1.0.6 spends most of kube-proxy's update time listing sets; a newer one would serve it better."
        );
    }
    Ok(())
}

/// `ours` is in order of size, and `theirs` is at the largest.
pub fn targets(ours: &[Figures], theirs: &[Figures]) -> Result<Scorecard> {
    let [few, .., most] = ours else { bail!("podwire was measured at one size only") };
    let of_running = |it: &Figures, figure: fn(&Running) -> f64| it.running.as_ref().map_or(f64::NAN, figure);
    let p50 = |it: &Figures| of_running(it, |running| milliseconds(&running.changes, 0.5));
    let p99 = |it: &Figures| of_running(it, |running| milliseconds(&running.changes, 0.99));
    let first_packet = |it: &Figures| of_running(it, |running| running.first_packet_ratio);
    let best_peer = |figure: &dyn Fn(&Figures) -> f64| theirs.iter().map(figure).fold(f64::NAN, f64::min);

    let mut score = Scorecard::default();
    if !theirs.is_empty() {
        let cold_start = best_peer(&|it| it.cold_start) / most.cold_start;
        score.at_least("cold start, times as fast as the better mode", cold_start, 10.0);
        score.at_least("change at p99, times as fast as the better mode", best_peer(&p99) / p99(most), 10.0);
        let memory = best_peer(&|it| it.peak_mib) / most.peak_mib;
        score.chart(format!("Memory for {} Services", most.services), "kube-proxy", memory);
    }
    let against_few = format!("as a multiple of its own at {} Services", few.services);
    score.at_most(format!("change at p50, {against_few}"), p50(most) / p50(few), 2.0);
    score.at_most(format!("change at p99, {against_few}"), p99(most) / p99(few), 2.0);
    score.at_most(format!("first packet, {against_few}"), first_packet(most) / first_packet(few), 1.25);
    let many = ours.iter().find(|it| it.services == MANY).unwrap_or(most);
    score.at_most(format!("peak MiB at {} Services", many.services), many.peak_mib, 80.0);
    if most.services > many.services {
        let growth = f64::from(most.services) / f64::from(many.services);
        let since = format!("from {} to {} Services", many.services, most.services);
        score.at_most(format!("growth of the cold start {since}"), most.cold_start / many.cold_start, growth);
        score.at_most(format!("growth of peak memory {since}"), most.peak_mib / many.peak_mib, growth);
    }
    Ok(score)
}
