//! `import talhelper`, `import topf` and `import cluster`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use serde::Serialize;
use talforge_config::{Contract, Diagnostics, KubernetesVersion, Version};
use talforge_import::{Difference, Options, Protection, Report, Source};
use talforge_ops::RunningNodes;
use talforge_secrets::sops::Keys;

use crate::context::{Context, Exit, Outcome};
use crate::printer::JsonDiagnostic;

#[derive(Subcommand)]
pub enum Command {
    /// Import a talconfig.yaml, with its variables, patches and secrets
    #[command(
        after_help = "Example:\n  talforge import talhelper talos/talconfig.yaml --out cluster --against talos/clusterconfig"
    )]
    Talhelper {
        /// talconfig.yaml, or its folder
        path: PathBuf,
        /// A file of variables; repeat it for several [default: talenv.yaml and talenv.sops.yaml beside PATH]
        #[arg(long, short, value_name = "FILE")]
        env_file: Vec<PathBuf>,
        #[command(flatten)]
        against: Against,
        #[command(flatten)]
        target: NewProject,
    },
    /// Import a topf.yaml, with its patches, templates and secrets
    #[command(after_help = "Example:\n  talforge import topf talos/topf.yaml --out cluster --against talos/output")]
    Topf {
        /// topf.yaml, or its folder
        path: PathBuf,
        /// The layout that topf wrote, such as v1.14 [default: what its patches or --against show]
        #[arg(long, value_name = "VERSION")]
        contract: Option<Contract>,
        #[command(flatten)]
        against: Against,
        #[command(flatten)]
        target: NewProject,
    },
    /// Import the configs that nodes run, or a folder of finished ones, and recover the secrets bundle from them
    #[command(
        after_help = "Examples:\n  talforge import cluster --talosconfig talosconfig --out cluster\n  talforge import cluster --from configs/ --out cluster"
    )]
    Cluster {
        #[command(flatten)]
        nodes: Nodes,
        /// Read a folder with one finished config for each node, and dial nothing
        #[arg(long, value_name = "DIR", conflicts_with_all = ["addresses", "nodes", "endpoints", "talosconfig", "context"])]
        from: Option<PathBuf>,
        #[command(flatten)]
        target: NewProject,
    },
}

#[derive(Args)]
pub struct Nodes {
    /// The nodes to read [default: those of the talosconfig, and the members that they know of]
    #[arg(value_name = "ADDRESS", value_delimiter = ',')]
    addresses: Vec<String>,
    /// The same, as talosctl spells it
    #[arg(long, short, value_name = "ADDRESS", value_delimiter = ',')]
    nodes: Vec<String>,
    /// Control planes through which to reach a node that does not answer directly [default: those of the talosconfig]
    #[arg(long, short, value_name = "ADDRESS", value_delimiter = ',')]
    endpoints: Vec<String>,
    /// The client's credentials [default: TALOSCONFIG, made from --secrets, or ~/.talos/config]
    #[arg(long, value_name = "FILE")]
    talosconfig: Option<PathBuf>,
    /// The context of the talosconfig [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

#[derive(Args)]
pub struct Against {
    /// Compare each node's config with the one that the source tool wrote into this folder
    #[arg(long, value_name = "DIR")]
    against: Option<PathBuf>,
}

#[derive(Args)]
pub struct NewProject {
    /// The new project's folder, which must be missing or empty
    #[arg(long, short, value_name = "DIR")]
    out: PathBuf,
    /// The release that the nodes run, if the source names none
    #[arg(long, value_name = "VERSION")]
    talos: Option<Version>,
    /// The Kubernetes release, if the source names none
    #[arg(long, value_name = "VERSION")]
    kubernetes: Option<KubernetesVersion>,
    /// The secrets bundle, in place of the source's own
    #[arg(long, value_name = "FILE")]
    secrets: Option<PathBuf>,
    /// An age public key to encrypt secrets for that were not encrypted; repeat it for several [default: the source's
    /// recipients, SOPS_AGE_RECIPIENTS, .sops.yaml or your own key]
    #[arg(long, value_name = "RECIPIENT")]
    age: Vec<String>,
}

#[derive(Serialize)]
struct Json<'a> {
    exact: bool,
    nodes: &'a [String],
    files: &'a BTreeMap<String, Protection>,
    differences: &'a [Difference],
    diagnostics: Vec<JsonDiagnostic>,
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        let keys = Keys::from_environment();
        let mut options = Options::default();
        let mut findings = Diagnostics::default();
        let (source, target) = match self {
            Self::Talhelper { path, env_file, against, target } => {
                (options.env_files, options.against) = (env_file, against.against);
                (Source::Talhelper(path), target)
            }
            Self::Topf { path, contract, against, target } => {
                (options.contract, options.against) = (contract, against.against);
                (Source::Topf(path), target)
            }
            Self::Cluster { from: Some(folder), target, .. } => {
                (Source::Cluster(talforge_import::read_folder(&folder, &keys)?), target)
            }
            Self::Cluster { nodes, target, .. } => {
                talforge_import::check_free(&target.out)?;
                let Nodes { addresses, nodes, endpoints, talosconfig, context: name } = nodes;
                let (addresses, secrets) = ([addresses, nodes].concat(), target.secrets.clone());
                let running = RunningNodes { addresses, endpoints, talosconfig, context: name, secrets };
                let (configs, left_out) = context.block_on(async { Ok(running.read(&keys).await?) })?;
                findings = left_out;
                (Source::Cluster(configs), target)
            }
        };
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let NewProject { out, talos, kubernetes, secrets, age } = target;
        let options =
            Options { talos, kubernetes, secrets, recipients: age, environment: variables.collect(), ..options };
        let mut outcome = talforge_import::import(&source, &out, &options, &keys)?;
        outcome.findings.extend(findings);
        show(context, &outcome, &out, options.against.is_some() || matches!(source, Source::Cluster(_)))?;
        Ok(if outcome.is_exact() { Exit::Done } else { Exit::Failed })
    }
}

fn show(context: &Context, outcome: &Report, out: &std::path::Path, has_originals: bool) -> anyhow::Result<()> {
    let Report { nodes, files, findings, differences } = outcome;
    if context.out.is_json() {
        let diagnostics = context.out.diagnostics(findings);
        return context.out.print_json(&Json { exact: outcome.is_exact(), nodes, files, differences, diagnostics });
    }
    context.out.report(findings);
    for difference in differences {
        let changes: String = difference
            .changes
            .iter()
            .map(|change| format!("  {}\n", change.to_string().replace('\n', "\n  ")))
            .collect();
        context.out.print(format!("{}: from the source's config to the project's\n{changes}", difference.node))?;
    }
    context.out.say(format_args!(
        "Wrote {} for {} to {}.",
        talforge_config::count(files.len(), "file"),
        talforge_config::count(nodes.len(), "node"),
        out.display()
    ));
    let errors = findings.iter().filter(|finding| finding.is_error()).count();
    context.out.say(match (errors, differences.len()) {
        (0, 0) if has_originals => "Every node's config has the values that it had.".to_owned(),
        (0, 0) => "Every node's config has the values of the source's patches in the source's order. `--against DIR` compares with the tool's own output.".to_owned(),
        (errors, 0) => format!("The import is not exact: {}, so the nodes' configs may lack what is listed above.", talforge_config::count(errors, "error")),
        (0, nodes) => format!("The import is not exact: there are differences on {}.", talforge_config::count(nodes, "node")),
        (errors, nodes) => format!("The import is not exact: {}, and differences on {}.", talforge_config::count(errors, "error"), talforge_config::count(nodes, "node")),
    });
    Ok(())
}
