//! `import talhelper`, `import topf` and `import cluster`.

mod running;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use serde_json::json;
use talforge_config::{KubernetesVersion, Version};
use talforge_import::{Options, Report, Source};
use talforge_secrets::sops::Keys;

use crate::context::{Context, Exit, Outcome};
use crate::report;

#[derive(Subcommand)]
pub enum Command {
    /// Make a project of a talhelper or topf setup, or of a running cluster
    ///
    /// The source is only read. Every import renders the new project and compares it with the source. The exit status
    /// is 1 if something was not carried over, or if a node's config differs; the project is written all the same.
    #[command(subcommand, after_help = "Example:\n  talforge import talhelper talos/ --out cluster")]
    Import(Origin),
}

#[derive(Subcommand)]
pub enum Origin {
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
        target: Target,
    },
    /// Import a topf.yaml, with its patches, templates and secrets
    #[command(after_help = "Example:\n  talforge import topf talos/topf.yaml --out cluster --against talos/output")]
    Topf {
        /// topf.yaml, or its folder
        path: PathBuf,
        #[command(flatten)]
        against: Against,
        #[command(flatten)]
        target: Target,
    },
    /// Import the configs that nodes run, or a folder of finished ones, and recover the secrets bundle from them
    #[command(
        after_help = "Examples:\n  talforge import cluster --talosconfig talosconfig --out cluster\n  talforge import cluster --from configs/ --out cluster"
    )]
    Cluster {
        #[command(flatten)]
        nodes: running::Nodes,
        /// Read a folder with one finished config for each node, and dial nothing
        #[arg(long, value_name = "DIR", conflicts_with_all = ["addresses", "nodes", "endpoints", "talosconfig", "context"])]
        from: Option<PathBuf>,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(Args)]
pub struct Against {
    /// Compare each node's config with the one that the source tool wrote into this folder
    #[arg(long, value_name = "DIR")]
    against: Option<PathBuf>,
}

#[derive(Args)]
pub struct Target {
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

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        let Self::Import(origin) = self;
        let keys = Keys::from_environment();
        let mut options = Options::default();
        let mut findings = Vec::new();
        let (source, target) = match origin {
            Origin::Talhelper { path, env_file, against, target } => {
                (options.env_files, options.against) = (env_file, against.against);
                (Source::Talhelper(path), target)
            }
            Origin::Topf { path, against, target } => {
                options.against = against.against;
                (Source::Topf(path), target)
            }
            Origin::Cluster { from: Some(folder), target, .. } => {
                (Source::Cluster(talforge_import::read_folder(&folder, &keys)?), target)
            }
            Origin::Cluster { nodes, target, .. } => {
                talforge_import::check_free(&target.out)?;
                (
                    Source::Cluster(context.block_on(nodes.read(target.secrets.as_deref(), &keys, &mut findings))?),
                    target,
                )
            }
        };
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let Target { out, talos, kubernetes, secrets, age } = target;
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
    if context.json() {
        let diagnostics = report::json(findings);
        return context.write_json(&json!({"exact": outcome.is_exact(), "nodes": nodes, "files": files, "differences": differences, "diagnostics": diagnostics}));
    }
    context.report(findings);
    for difference in differences {
        let changes: String = difference
            .changes
            .iter()
            .map(|change| format!("  {}\n", change.to_string().replace('\n', "\n  ")))
            .collect();
        context.write(format!("{}: from the source's config to the project's\n{changes}", difference.node))?;
    }
    context.say(format_args!(
        "Wrote {} for {} to {}.",
        report::count(files.len(), "file"),
        report::count(nodes.len(), "node"),
        out.display()
    ));
    let errors = findings.iter().filter(|finding| finding.is_error()).count();
    context.say(match (errors, differences.len()) {
        (0, 0) if has_originals => "Every node's config has the values that it had.".to_owned(),
        (0, 0) => "Every node's config has the values of the source's patches in the source's order. `--against DIR` compares with the tool's own output.".to_owned(),
        (errors, nodes) => format!("The import is not exact: {}, and differences on {}.", report::count(errors, "error"), report::count(nodes, "node")),
    });
    Ok(())
}
