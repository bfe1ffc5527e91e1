//! `podwire ingress check`: what will and will not carry over from ingress-nginx.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use podwire_diagnose::Cluster;
use podwire_model::facts::http::Secret;
use podwire_model::facts::{Facts, Source};
use podwire_model::http::ingress::{ClassChoice, Ingress, PathKind};
use podwire_model::http::options::{Annotations, Finding, Verdict};
use podwire_model::http::{Action, HostPattern, Resource};
use podwire_model::settings::Settings;
use podwire_model::{Kind, Name, ObjectName, ObjectRef, Problem};
use podwire_source::survey::Routes;
use serde::Serialize;

use crate::cli::agents::block_on;
use crate::cli::page::{self, BAD, DOUBTFUL, FAINT, Format, GOOD, Page, STRONG, Text};
use crate::cli::survey;

/// In ingress-nginx, these guard every Ingress of their host.
const FOR_THE_HOST: [&str; 3] = ["/auth-tls-secret", "/server-snippet", "/ssl-passthrough"];

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    podwire ingress check -f manifests/\n  \
    helm template shop ./chart | podwire ingress check -f -\n  \
    podwire ingress check --class nginx\n\n\
    Exits 1 if something does not carry over, and 2 if the input cannot be read.")]
#[command(mut_arg("namespace", |arg| arg.help(
    "Only this namespace, which is also that of manifests that have none"
)))]
pub struct Args {
    /// Only Ingresses of this class; may be repeated
    #[arg(long, value_name = "NAME")]
    class: Vec<Name>,
    /// List what works too
    #[arg(long)]
    all: bool,
    /// A list for people, or JSON for scripts
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    survey: survey::Args,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    ingresses: Vec<Checked>,
}

#[derive(Default, Serialize)]
struct Checked {
    name: String,
    origin: Option<String>,
    outcome: Outcome,
    annotations: Vec<Finding>,
    problems: Vec<Remark>,
}

#[derive(Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    #[default]
    CarriesOver,
    Differs,
    Closed,
}

#[derive(Serialize)]
struct Remark {
    reason: Name,
    cause: String,
    fix: String,
}

pub fn run(args: Args) -> Result<ExitCode> {
    Ok(check(&args).unwrap_or_else(|error| {
        eprintln!("podwire: {error:#}");
        ExitCode::from(2)
    }))
}

fn check(args: &Args) -> Result<ExitCode> {
    let facts = block_on(args.survey.survey_routes(&[], Routes::All))?.facts;
    survey::warn(&facts);
    let ingresses = judge(facts, args);
    ensure!(!ingresses.is_empty(), "there is no Ingress to check; see to -f, -n and --class");
    let report = Report { ok: ingresses.iter().all(|it| it.outcome == Outcome::CarriesOver), ingresses };
    page::print(&match args.output {
        Format::Json => page::json(&report)?,
        Format::Table => render(&report, args.all).text().into(),
    })?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Leaves only the Ingresses that are asked about, and makes them podwire's.
fn take_over(facts: &mut Facts, args: &Args) -> Settings {
    let mut settings = facts.settings.clone().unwrap_or_default();
    let default_class = facts.http.classes().find(|class| class.is_default).map(|class| class.name.clone());
    let in_scope = |name: &ObjectName| args.survey.namespace.as_ref().is_none_or(|it| *it == name.namespace);
    let known = BTreeSet::from_iter(facts.http.ingresses().map(|it| it.name.clone()));
    facts.http.resources.retain_mut(|resource| {
        let Resource::Ingress(ingress) = resource else { return false };
        let class = ingress.class.name().or(default_class.as_ref());
        let wanted = args.class.is_empty() || class.is_some_and(|class| args.class.contains(class));
        ingress.class = ClassChoice::Field(settings.ingress.class_name.clone());
        wanted && in_scope(&ingress.name)
    });
    // One that could not be read may be of any class.
    let kept = BTreeSet::from_iter(facts.http.ingresses().map(|it| it.name.clone()));
    facts.http.problems.retain(|Problem { object: ObjectRef { name, .. }, .. }| {
        kept.contains(name) || !known.contains(name) && in_scope(name)
    });
    if is_partial(facts) {
        let named = BTreeSet::from_iter(facts.http.ingresses().flat_map(Ingress::secrets));
        let absent = Vec::from_iter(named.into_iter().filter(|name| facts.http.secret(name).is_none()));
        let unknown = Some(String::from("it is not in the files"));
        let secret = |name| Secret { name, unknown: unknown.clone(), ..Secret::default() };
        facts.http.secrets.extend(absent.into_iter().map(secret));
        facts.http.secrets.sort_by(|a, b| a.name.cmp(&b.name));
    }
    settings.ingress.enabled = true;
    settings
}

/// Files need not hold the Services and Secrets that they name.
fn is_partial(facts: &Facts) -> bool {
    matches!(facts.source, Source::Manifests | Source::Dump)
}

fn judge(mut facts: Facts, args: &Args) -> Vec<Checked> {
    let (settings, partial) = (take_over(&mut facts, args), is_partial(&facts));
    let cluster = Cluster::new(facts);
    let compiler = cluster.compile_routes(&settings);
    let mut checked = BTreeMap::<&ObjectName, Checked>::new();
    let guarded = guarded_hosts(cluster.http.ingresses());
    for ingress in cluster.http.ingresses() {
        let annotations = ingress.annotations.findings.clone();
        let outcome = match annotations.iter().map(|finding| finding.verdict).max() {
            Some(Verdict::Closes) => Outcome::Closed,
            Some(Verdict::Ignored) => Outcome::Differs,
            _ => Outcome::CarriesOver,
        };
        let exposed = ingress.rules.iter().find_map(|rule| guarded.get(&rule.host));
        let problems = exposed.filter(|_| outcome != Outcome::Closed).map(|(other, annotation)| Remark {
            reason: "GuardedByAnother".into(),
            cause: format!("it would be open, though {annotation} of {other} now guards its whole host"),
            fix: "give it a guard of its own, or a host of its own".into(),
        });
        let narrowed = narrowed_guard(ingress).filter(|_| outcome != Outcome::Closed);
        let problems = problems.into_iter().chain(narrowed).collect();
        checked.insert(&ingress.name, Checked { outcome, annotations, problems, ..Checked::default() });
    }
    let tables = compiler.tables();
    for Problem { object, reason, cause, fix } in tables.problems.values().flatten() {
        let told = [Annotations::CLOSED, Annotations::IGNORED].contains(&reason.as_str());
        if object.kind == Kind::Ingress && !told && !(partial && reason == "MissingService") {
            let remark = Remark { reason: reason.clone(), cause: cause.clone(), fix: fix.clone() };
            checked.entry(&object.name).or_default().problems.push(remark);
        }
    }
    for ingress in cluster.http.ingresses() {
        let Some(host) = unlisted_host(ingress) else { continue };
        checked.entry(&ingress.name).or_default().problems.push(Remark {
            reason: "HostWithoutTls".into(),
            cause: format!(
                "spec.tls does not list {host}, so it would give it no certificate and no redirect"
            ),
            fix: "list it there; ingress-nginx goes by the names in the certificate, and podwire does not"
                .into(),
        });
    }
    let sites = tables.sites.values().flat_map(|hosts| hosts.iter());
    let routes = sites.flat_map(|(_, site)| site.routes().iter().chain(&site.fallback));
    for route in routes.filter(|route| matches!(route.action, Action::Refuse { .. })) {
        checked.entry(&route.origin.name).or_default().outcome = Outcome::Closed;
    }
    let finish = |(name, it): (&ObjectName, Checked)| Checked {
        name: name.to_string(),
        origin: cluster.origin(Kind::Ingress, name).map(Into::into),
        outcome: if it.problems.is_empty() { it.outcome } else { it.outcome.max(Outcome::Differs) },
        ..it
    };
    checked.into_iter().map(finish).collect()
}

/// In ingress-nginx, such a path takes all that starts with its text.
fn narrowed_guard(ingress: &Ingress) -> Option<Remark> {
    let Annotations { options, use_regex, .. } = &ingress.annotations;
    let guards = options.allowed.is_some()
        || !options.denied.is_empty()
        || options.basic_auth.is_some()
        || options.external_auth.is_some();
    let mut paths = ingress.rules.iter().flat_map(|rule| &rule.paths).filter(|_| guards && !use_regex);
    let path = &paths.find(|it| it.kind == PathKind::ImplementationSpecific && !it.text.ends_with('/'))?.text;
    Some(Remark {
        reason: "NarrowerGuard".into(),
        cause: format!("its guard would cover {path} and {path}/..., but no longer {path}.php and the like"),
        fix: "add use-regex: \"true\", or write pathType: Prefix if whole segments are meant".into(),
    })
}

/// With the Ingress and the annotation that do it.
fn guarded_hosts<'a>(
    ingresses: impl Iterator<Item = &'a Ingress>,
) -> BTreeMap<&'a HostPattern, (&'a ObjectName, &'static str)> {
    let mut hosts = BTreeMap::new();
    for ingress in ingresses {
        let mut closing = ingress.annotations.findings.iter().filter(|it| it.verdict == Verdict::Closes);
        if let Some(name) =
            closing.find_map(|it| FOR_THE_HOST.iter().find(|name| it.annotation.ends_with(**name)))
        {
            hosts.extend(ingress.rules.iter().map(|rule| (&rule.host, (&ingress.name, &name[1..]))));
        }
    }
    hosts
}

/// In ingress-nginx, any entry of `spec.tls` turns TLS on for the hosts of all rules.
fn unlisted_host(ingress: &Ingress) -> Option<&HostPattern> {
    let has_tls = !ingress.tls.is_empty() && ingress.annotations.canary.is_none();
    let covered = podwire_compile::http::certificates(ingress);
    let mut hosts = ingress.rules.iter().map(|rule| &rule.host);
    hosts.find(|&host| has_tls && *host != HostPattern::Any && !covered.contains_key(host))
}

fn render(report: &Report, all: bool) -> Page {
    let mut page = Page::for_stdout();
    for ingress in report.ingresses.iter().filter(|it| all || it.outcome != Outcome::CarriesOver) {
        let outcome = match ingress.outcome {
            Outcome::CarriesOver => Text::new(GOOD, " carries over"),
            Outcome::Differs => Text::new(DOUBTFUL, " differs"),
            Outcome::Closed => Text::new(BAD, " would be closed"),
        };
        let origin = ingress.origin.iter().map(|origin| Text::new(FAINT, format!("  {origin}")));
        let mut lines = vec![[Text::new(STRONG, &ingress.name), outcome].into_iter().chain(origin).collect()];
        let mut tell = |style, word: &str, subject: &str, cause: &str, fix: &str| {
            let colon = if subject.is_empty() || cause.is_empty() { "" } else { ": " };
            lines.push(vec![
                Text::new(style, format!("  {word:10}")),
                Text::plain(format!("{subject}{colon}{cause}")),
            ]);
            lines.extend((!fix.is_empty()).then(|| vec![Text::new(FAINT, format!("{:12}fix: {fix}", ""))]));
        };
        let mut findings =
            Vec::from_iter(ingress.annotations.iter().filter(|it| all || it.verdict > Verdict::Needless));
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.verdict));
        for Remark { cause, fix, .. } in &ingress.problems {
            tell(DOUBTFUL, "problem", "", cause, fix);
        }
        for Finding { annotation, verdict, cause, fix } in findings {
            let (style, word) = match verdict {
                Verdict::Works => (GOOD, "works"),
                Verdict::Needless => (FAINT, "needless"),
                Verdict::Ignored => (DOUBTFUL, "ignored"),
                Verdict::Closes => (BAD, "closes"),
            };
            tell(
                style,
                word,
                annotation.strip_prefix("nginx.ingress.kubernetes.io/").unwrap_or(annotation),
                cause,
                fix,
            );
        }
        page.lines(&lines);
    }
    let count = |outcome| report.ingresses.iter().filter(|it| it.outcome == outcome).count();
    let [whole, different, closed] = [Outcome::CarriesOver, Outcome::Differs, Outcome::Closed].map(count);
    let total = report.ingresses.len();
    page.say(Text::plain(format!(
        "Ingresses: {total}. Carried over: {whole}. Different: {different}. Closed: {closed}."
    )));
    page
}
