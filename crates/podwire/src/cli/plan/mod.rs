//! `podwire plan`: checks an address plan, or proposes one.

mod flags;
mod map;
mod render;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use podwire_diagnose::plan::{self, MAX_RANGES};
use podwire_model::Printable;
use podwire_model::facts::{Facts, Source};
use podwire_model::plan::{AddressPlan, Role};
use podwire_source::installers;

use self::flags::Flags;
use super::agents::block_on;
use super::page::{self, Format, Page};
use super::survey;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    podwire plan --pods 10.244.0.0/16 --services 10.96.0.0/12 --nodes 192.168.1.0/24 --avoid 10.8.0.0/16\n  \
    podwire plan -f kubeadm.yaml\n  \
    podwire plan --suggest --nodes 500 --avoid 10.0.0.0/9\n  \
    podwire plan\n\n\
    Exits 1 if the plan has an error, such as an overlap, and 2 if it cannot be read.")]
#[command(mut_arg("files", |arg| arg.help(
    "A kubeadm, kind or OpenShift install configuration, or a dump; - reads standard input"
)))]
#[command(mut_arg("namespace", |arg| arg.hide(true)))]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
    /// Read the cluster even with --pods, --services or --suggest, and lay the flags over its plan
    #[arg(long, conflicts_with = "files")]
    live: bool,
    /// A map for people, or JSON for scripts
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    survey: survey::Args,
}

pub fn run(args: Args) -> ExitCode {
    check(&args).unwrap_or_else(|error| {
        page::complain(&error);
        ExitCode::from(2)
    })
}

fn check(args: &Args) -> Result<ExitCode> {
    let mut plan = gather(args)?;
    let count = plan.ranges.len();
    ensure!(
        count <= MAX_RANGES,
        "the plan has {count} ranges, and the limit is {MAX_RANGES}; join those that are neighbours"
    );
    let suggests = args.flags.suggests();
    if suggests {
        let sized = plan.wanted.nodes.is_some() || plan.wanted.pods.is_some() || plan.usage.is_some();
        ensure!(sized, "--suggest needs a size; add one, as in --nodes 200");
        plan = match plan::suggest(&plan, &args.flags.families(&plan)) {
            Ok(suggested) => suggested,
            Err(reason) => {
                page::aside(format_args!("podwire: {reason}"));
                return Ok(ExitCode::FAILURE);
            }
        };
    }
    let report = plan::check(&plan);
    page::print(&match args.output {
        Format::Json => page::json(&report)?,
        Format::Table => {
            let mut page = Page::for_stdout();
            render::report(&mut page, &report);
            if suggests && report.ok {
                render::configuration(&mut page, &report, &plan);
            }
            page.text().into()
        }
    })?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The flags, laid over what files or a cluster say.
fn gather(Args { flags, live, survey, .. }: &Args) -> Result<AddressPlan> {
    let of_cluster = |facts: &Facts| {
        Ok(plan::of_cluster(facts, flags.stated(&plan::of_cluster(facts, AddressPlan::default()))?))
    };
    if !survey.files.is_empty() {
        if let Some(mut plan) = installers::read(survey.inputs()?)? {
            plan.overlay(flags.stated(&plan)?);
            return Ok(plan);
        }
        let facts = survey.read(survey.inputs()?)?;
        ensure!(
            facts.source == Source::Dump,
            "there is no address plan in {}; give kubeadm's ClusterConfiguration, kind's Cluster, OpenShift's \
             install-config.yaml, or the output of `kubectl get nodes,servicecidrs,services,pods -A -o yaml`",
            Printable(&page::some_of(survey.inputs()?.iter().map(|input| &input.name)))
        );
        return of_cluster(&facts);
    }
    let stated = flags.stated(&AddressPlan::default())?;
    let names_a_cluster =
        *live || survey.lab.is_some() || survey.kubeconfig.is_some() || survey.context.is_some();
    let stands_alone = flags.suggests()
        || stated.ranges.iter().any(|it| matches!(it.role, Role::Pods | Role::Pool | Role::Services));
    if stands_alone && !names_a_cluster {
        return Ok(stated);
    }
    let found = block_on(survey.survey(&[]));
    if names_a_cluster {
        return of_cluster(&found?.facts);
    }
    let found = found.context("without --pods, --services or --suggest, the plan is a cluster's")?;
    let mut plan = of_cluster(&found.facts)?;
    let pools_suffice = plan.of(Role::Pods).next().is_none() && plan.of(Role::Pool).next().is_some();
    let is_unknown = |role| plan.of(role).all(|range| range.observed);
    if (is_unknown(Role::Pods) && !pools_suffice) || is_unknown(Role::Services) {
        plan.gaps.push(
            "this cluster does not show all its ranges; add them with --live, as in --live --pods RANGE"
                .into(),
        );
    }
    Ok(plan)
}
