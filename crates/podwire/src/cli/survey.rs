//! Where diagnosis gets its facts: from files, a running lab or a cluster.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use podwire_lab::supervisor::Supervised;
use podwire_model::control::{Reply, Request};
use podwire_model::facts::{Facts, Source};
use podwire_model::host::Attachment;
use podwire_model::inspection::Seen;
use podwire_model::report::Status;
use podwire_model::{Name, Printable};
use podwire_source::api::{Api, Options};
use podwire_source::manifests::{self, Input};
use podwire_source::survey::Routes;

use super::agents::Agents;
use super::doctor::bundle;
use super::page::aside;

#[derive(clap::Args)]
#[group(id = "survey")]
#[command(next_help_heading = "Which cluster (by default: a running lab, else the kubeconfig's)")]
pub struct Args {
    /// Work offline, on manifests or a dump: a file, a folder, or - for standard input
    #[arg(short, long = "filename", value_name = "PATH", conflicts_with_all = ["lab", "kubeconfig", "context"])]
    pub files: Vec<PathBuf>,
    /// The namespace of names that have none, and of manifests that have none
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<Name>,
    /// Ask this lab
    #[arg(long, value_name = "NAME", conflicts_with_all = ["kubeconfig", "context"])]
    pub lab: Option<String>,
    /// Ask the cluster in this kubeconfig
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Ask the cluster of this kubeconfig context
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// How long to wait for each answer
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=3600))]
    timeout: u64,
    #[arg(skip)]
    inputs: OnceCell<Vec<Input>>,
}

pub struct Survey {
    pub facts: Facts,
    /// That of `-n`, else the kubeconfig context's, else `default`.
    pub namespace: Name,
    /// Absent for files, and where no agent's pod is to be seen.
    pub agents: Option<Agents>,
}

impl Args {
    /// The texts of `-f`. Standard input can be read only once, so they are kept.
    pub fn inputs(&self) -> Result<&[Input]> {
        if self.inputs.get().is_none() {
            let _ = self.inputs.set(manifests::load_up_to(&self.files, manifests::MAX_DUMP_BYTES)?);
        }
        Ok(self.inputs.get().map_or(&[], Vec::as_slice))
    }

    /// `namespaces` are read, besides the user's own, if the user may not read the whole cluster.
    pub async fn survey(&self, namespaces: &[Name]) -> Result<Survey> {
        self.gather(namespaces, None).await
    }

    /// The same, with a cluster's Ingresses and Gateways. Files and labs always give theirs.
    pub async fn survey_routes(&self, namespaces: &[Name], routes: Routes<'_>) -> Result<Survey> {
        self.gather(namespaces, Some(routes)).await
    }

    async fn gather(&self, namespaces: &[Name], routes: Option<Routes<'_>>) -> Result<Survey> {
        if !self.files.is_empty() {
            return Ok(self.offline(self.read(self.inputs()?)?));
        }
        let names_a_cluster = self.kubeconfig.is_some() || self.context.is_some();
        if self.lab.is_some() || (!names_a_cluster && !podwire_lab::running().is_empty()) {
            return self.in_lab();
        }
        let options =
            Options { server: None, kubeconfig: self.kubeconfig.clone(), context: self.context.clone() };
        match Api::connect(options).await {
            Ok(api) => self.in_cluster(api, namespaces, routes).await,
            Err(error) if names_a_cluster => Err(error.into()),
            Err(error) => Err(error).context("no -f is given and no lab is up"),
        }
    }

    /// As `kubectl apply` would, puts manifests without a namespace into that of `-n`.
    pub fn read(&self, inputs: &[Input]) -> Result<Facts> {
        Ok(match bundle::read(inputs)? {
            Some((Some(facts), _)) if facts.source == Source::Manifests => facts,
            Some((Some(facts), _)) => Facts { source: Source::Dump, ..facts },
            Some((None, _)) => bail!("this bundle is of one node, and has none of the cluster's objects"),
            None => podwire_source::survey::from_inputs_in(inputs, self.namespace.as_deref())?,
        })
    }

    pub fn offline(&self, facts: Facts) -> Survey {
        Survey { facts, namespace: self.namespace.clone().unwrap_or("default".into()), agents: None }
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout)
    }

    fn in_lab(&self) -> Result<Survey> {
        let lab = Supervised::find(self.lab.as_deref())?;
        let facts = Facts { source: Source::Lab(lab.name.clone()), ..lab.facts()? };
        Ok(Survey { agents: Some(Agents::of_lab(&lab.name, self.timeout())?), ..self.offline(facts) })
    }

    async fn in_cluster(&self, api: Api, others: &[Name], routes: Option<Routes<'_>>) -> Result<Survey> {
        let namespace = self.namespace.clone().unwrap_or_else(|| api.default_namespace());
        let mut namespaces = [others, &[namespace.clone(), api.default_namespace()]].concat();
        namespaces.sort();
        namespaces.dedup();
        let late = |_| anyhow!("no answer within {:?}; --timeout allows more", self.timeout());
        let surveyed = tokio::time::timeout(self.timeout(), api.survey_with(&namespaces, routes)).await;
        let facts = (surveyed.map_err(late).and_then(|facts| Ok(facts?)))
            .with_context(|| format!("cannot read the cluster at {}", Printable(&api.location())))?;
        Ok(Survey { agents: Agents::of_cluster(api, &facts, self.timeout()), facts, namespace })
    }
}

/// A node's pods that have a host port or a bandwidth limit. Its status says whether there are any.
pub async fn capable_pods(agents: &Agents, node: &Name, status: &Status) -> Seen<Vec<Attachment>> {
    if status.host_ports + status.limited_pods == 0 {
        return Ok(Vec::new());
    }
    let answer = agents.ask_one(node, &Request::Pods, pick_capable).await;
    answer.outcome.map_err(|failure| failure.message().into())
}

pub fn pick_capable(reply: Reply) -> Option<Vec<Attachment>> {
    let Reply::Pods(pods) = reply else { return None };
    Some(pods.into_iter().map(|pod| pod.attachment).filter(Attachment::has_capabilities).collect())
}

/// What the input allows and probably does not mean.
pub fn warn(facts: &Facts) {
    const SHOWN: usize = 20;
    facts.warnings.iter().take(SHOWN).for_each(|warning| aside(format_args!("warning: {warning}")));
    if facts.warnings.len() > SHOWN {
        aside(format_args!("warning: and {} more", facts.warnings.len() - SHOWN));
    }
}
