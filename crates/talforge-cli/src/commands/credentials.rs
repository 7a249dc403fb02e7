//! `talforge talosconfig` and `talforge kubeconfig`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser};
use talforge_config::{Code, Diagnostic, Source, go, yaml};

use crate::context::{Context, Exit, Outcome};
use crate::flags::Nodes;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  talforge talosconfig --out talosconfig\n  talforge talosconfig --roles os:reader --lifetime 8h"
)]
pub struct Talosconfig {
    /// What the certificate may do
    #[arg(long, value_name = "ROLES", value_delimiter = ',', default_value = talforge_secrets::Talosconfig::ADMIN)]
    #[arg(value_parser = PossibleValuesParser::new(talforge_secrets::Talosconfig::ROLES))]
    roles: Vec<String>,
    /// How long the certificate is valid, such as 8h or 90d
    #[arg(long, value_name = "DURATION", default_value = "365d", value_parser = lifetime)]
    lifetime: Duration,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    nodes: Nodes,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  talforge kubeconfig --lifetime 12h --out kubeconfig\n  talforge kubeconfig --user ana --groups talforge:readers --lifetime 8h"
)]
pub struct Kubeconfig {
    /// Issue it for this user, who may do only what RBAC grants [default: an administrator]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// That user's groups
    #[arg(long, value_name = "LIST", value_delimiter = ',', requires = "user", value_parser = NonEmptyStringValueParser::new())]
    groups: Vec<String>,
    /// How long the certificate is valid, such as 8h or 90d [default: the config's, or 365d]
    #[arg(long, value_name = "DURATION", value_parser = lifetime)]
    lifetime: Option<Duration>,
    #[command(flatten)]
    destination: Destination,
}

// Where a secret goes.
#[derive(clap::Args)]
pub struct Destination {
    /// Write it to this file, with mode 0600 and kept out of git, and not to standard output
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(short, long, requires = "out")]
    force: bool,
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let in_days = text.strip_suffix('d').and_then(|days| days.parse::<u64>().ok()?.checked_mul(86400));
    let in_go = || u64::try_from(go::duration::parse(text)?).ok().map(Duration::from_nanos);
    in_days
        .map(Duration::from_secs)
        .or_else(in_go)
        .filter(|span| !span.is_zero())
        .ok_or("expected a time such as 30m, 8h or 90d")
}

impl Talosconfig {
    pub fn run(self, context: &Context) -> Outcome {
        let project = context.project()?;
        let mut talosconfig = project.talosconfig(&self.roles, self.lifetime)?;
        if !self.nodes.selection().is_everything() {
            let picked = self.nodes.select(&project)?.into_iter();
            // A node is named without a port: whoever forwards the call picks it.
            talosconfig.nodes = picked.filter_map(|node| Some(node.address.as_ref()?.host.clone())).collect();
        }
        self.destination.deliver(context, &talosconfig.to_yaml())
    }
}

impl Kubeconfig {
    pub fn run(self, context: &Context) -> Outcome {
        let (project, admins) = (context.project()?, talforge_secrets::Kubeconfig::ADMINS);
        let kubeconfig = match &self.user {
            Some(user) => project.kubeconfig_for(user, &self.groups, self.lifetime)?,
            None => project.kubeconfig(self.lifetime)?,
        };
        if self.groups.iter().any(|group| group == admins) {
            let message = format!("the group {admins} makes this an administrator's certificate, whatever RBAC says");
            context.out.report(&[Diagnostic::warning(Code::KUBECONFIG, message)]);
        }
        self.destination.deliver(context, &kubeconfig.to_yaml())
    }
}

impl Destination {
    /// None for standard output.
    pub fn file(&self) -> Option<&std::path::Path> {
        self.out.as_deref().filter(|path| path.as_os_str() != "-")
    }

    pub fn deliver(&self, context: &Context, text: &impl AsRef<[u8]>) -> Outcome {
        match self.file() {
            None if context.out.is_json() => {
                for document in yaml::parse(&Source::from_bytes("the output", text.as_ref())?.to_secret())? {
                    context.out.reveal_json(&document.to_json())?;
                }
            }
            None => context.out.reveal(text)?,
            Some(path) => {
                // Git is told first, so that at no moment could `git add` take the file.
                let place = talforge_fs::nearest_existing(path).canonicalize();
                let inside = |folder: PathBuf| place.is_ok_and(|place| place.starts_with(folder));
                let is_exposed =
                    talforge_fs::is_in_work_tree(path) || context.directory().canonicalize().is_ok_and(inside);
                if is_exposed && (!path.exists() || self.force && path.is_file()) {
                    talforge_fs::keep_out_of_git(path)?;
                }
                if self.force {
                    talforge_fs::write_private(path, text)
                } else {
                    talforge_fs::create_private(path, text)
                }
                .map_err(|error| {
                    if error.is(Code::FILE_EXISTS) { error.help("`--force` replaces it") } else { error }
                })?;
                context.out.say(format_args!("Wrote {}.", path.display()));
            }
        }
        Ok(Exit::Done)
    }
}
