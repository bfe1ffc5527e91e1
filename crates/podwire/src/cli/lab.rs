//! `podwire lab`: a cluster in network namespaces, from ordinary manifests.

mod listing;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use podwire_lab::MAX_MACHINES;
use podwire_lab::supervisor::{self, DEFAULT_NAME, Plan, Supervised};
use podwire_model::settings::{self, Settings};
use podwire_model::{Family, Printable};
use podwire_source::manifests::{self, Manifest};

use super::page::{self, FAINT, Format, Page, STRONG, Text, counted};

#[derive(clap::Args)]
pub struct Args {
    /// Which lab, when there are several
    #[arg(long, global = true, env = "PODWIRE_LAB")]
    name: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Start a lab
    Up(Up),
    /// Add objects, or replace those of the same kind and name
    Apply {
        /// A file, a folder, or - for standard input; may be repeated
        #[arg(short = 'f', long = "filename", value_name = "PATH", required = true, num_args = 1..)]
        paths: Vec<PathBuf>,
    },
    /// Remove one object
    Delete {
        /// As kubectl takes it, such as Service, svc or deployments
        kind: String,
        /// NAME or NAMESPACE/NAME
        object: String,
    },
    /// List the hosts, pods, Services and URLs
    #[command(visible_aliases = ["ls", "pods"])]
    List {
        #[arg(short, long, value_enum, default_value_t)]
        output: Format,
    },
    /// Run one of this machine's programs in a pod's network
    Exec {
        /// A pod or workload (NAME or NAMESPACE/NAME), a node, or `outside`
        pod: String,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Print the log of a node's agent, or that of `ingress`
    Logs { node: String },
    /// Remove the lab, and end all that runs in it
    Down,
    #[command(hide = true)]
    Supervise,
    #[command(hide = true)]
    Hold,
}

#[derive(clap::Args)]
struct Up {
    /// A file, a folder, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1..)]
    paths: Vec<PathBuf>,
    /// How many nodes
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=MAX_MACHINES as i64))]
    nodes: u8,
    /// The address families of nodes, pods and Services
    #[arg(long, value_enum, default_value = "ipv4")]
    families: Families,
    /// How pods' packets cross between nodes [default: vxlan]
    #[arg(long, value_enum)]
    routing: Option<Routing>,
    /// Leave every packet to nftables
    #[arg(long)]
    no_fast_path: bool,
    /// The agents' settings, with the same keys as the chart's values
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the manifests and list what would run; needs no privileges
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Families {
    Ipv4,
    Ipv6,
    Dual,
}

impl Families {
    pub fn list(self) -> Vec<Family> {
        match self {
            Families::Ipv4 => vec![Family::V4],
            Families::Ipv6 => vec![Family::V6],
            Families::Dual => Family::BOTH.into(),
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Routing {
    Vxlan,
    Direct,
}

pub fn run(Args { name, command }: Args) -> Result<ExitCode> {
    let find = || Supervised::find(name.as_deref());
    let mut page = Page::for_stdout();
    match command {
        Command::Up(options) => up(&mut page, name.as_deref().unwrap_or(DEFAULT_NAME), options)?,
        Command::Apply { paths } => listing::outcome(&mut page, &find()?.apply(manifests::load(&paths)?)?),
        Command::Delete { kind, object } => {
            find()?.delete(&kind, &object)?;
            page.say(Text::plain(format_args!("Deleted {kind} {object}.")));
        }
        Command::List { output: Format::Table } => listing::tables(&mut page, &find()?.describe()?),
        Command::List { output: Format::Json } => page::print(&page::json(&find()?.describe()?)?)?,
        Command::Exec { pod, command } => {
            return Ok(find()?.place(&pod)?.run(&command[0], &command[1..])?.into());
        }
        Command::Logs { node } => {
            let log = find()?.log(&node)?;
            page::print(&log.lines().map(|line| format!("{}\n", Printable(line))).collect::<String>())?;
        }
        Command::Down => down(&mut page, name.as_deref())?,
        Command::Supervise => supervisor::serve()?,
        Command::Hold => supervisor::hold_processes()?,
    }
    page::print(page.text())?;
    Ok(ExitCode::SUCCESS)
}

fn up(page: &mut Page, name: &str, options: Up) -> Result<()> {
    let plan = options.plan(name)?;
    // A broken manifest is told before a lack of privileges, and before anything starts.
    let (description, applied) = plan.rehearse()?;
    if options.dry_run {
        listing::tables(page, &description);
        listing::outcome(page, &applied);
        return Ok(());
    }
    let start = Instant::now();
    let (lab, applied) = Supervised::up(&std::env::current_exe()?, &plan)?;
    let description = lab.describe()?;
    listing::tables(page, &description);
    listing::outcome(page, &applied);

    let (nodes, pods) = (counted(plan.nodes, "node"), counted(description.pods.len(), "pod"));
    page.say(Text::new(
        STRONG,
        format_args!("The lab is up: {nodes} and {pods} in {:.1?}.", start.elapsed()),
    ));
    let flag = if name == DEFAULT_NAME { String::new() } else { format!(" --name {name}") };
    let commands = listing::suggestion(&description, &flag).map(|command| ("Try:", command));
    let commands = commands.into_iter().chain([("Remove it:", format!("podwire lab down{flag}"))]);
    page.rows(
        &commands
            .map(|(what, command)| vec![Text::new(FAINT, what), Text::plain(command)])
            .collect::<Vec<_>>(),
    );
    Ok(())
}

/// A lab that is not up is no error, so that a script may always end with this.
fn down(page: &mut Page, name: Option<&str>) -> Result<()> {
    let labs = podwire_lab::running();
    match name {
        None if labs.is_empty() => page.say(Text::plain("No lab is up.")),
        Some(name) if !labs.iter().any(|lab| lab == name) => {
            page.say(Text::plain(format_args!("No lab named {name} is up.")));
        }
        _ => {
            let lab = Supervised::find(name)?;
            lab.down()?;
            page.say(Text::plain(format_args!("The lab {} is gone.", lab.name)));
        }
    }
    Ok(())
}

impl Up {
    fn plan(&self, name: &str) -> Result<Plan> {
        let mut settings = self.config.as_deref().map_or(Ok(Settings::default()), read_settings)?;
        settings.fast_path &= !self.no_fast_path;
        settings.routing = match self.routing {
            Some(Routing::Vxlan) => settings::Routing::Vxlan,
            Some(Routing::Direct) => settings::Routing::Direct,
            None => settings.routing,
        };
        let families = self.families.list();
        let inputs = manifests::load(&self.paths)?;
        // Without settings of the user's own, what the manifests ask for is meant to work.
        let is_policy = |manifest: &Manifest| manifest.kind == "HTTPPolicy";
        settings.http_policy.enabled |=
            self.config.is_none() && manifests::parse(&inputs)?.iter().any(is_policy);
        Ok(Plan { name: name.into(), nodes: self.nodes.into(), families, settings, inputs })
    }
}

/// An agent outlives bad DNS settings by using the defaults, which is not the lab that was asked for.
fn read_settings(path: &Path) -> Result<Settings> {
    let settings = podwire_source::settings::read(path)?;
    if settings.dns.enabled {
        podwire_dns::check(&settings.dns).with_context(|| Printable(&path.to_string_lossy()).to_string())?;
    }
    Ok(settings)
}
