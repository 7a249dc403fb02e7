//! The top level of the command line.

use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand};

use crate::commands::*;
use crate::context::{Context, Exit, Outcome};

/// Takes Talos Linux machines from a folder of config fragments to a running Kubernetes cluster.
#[derive(Parser)]
#[command(name = "talforge", bin_name = "talforge", version)]
#[command(
    after_help = "Examples:\n  talforge demo           see it work, on simulated machines\n  talforge init homelab   start a project"
)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The project's folder
    #[arg(short = 'C', global = true, value_name = "DIR", default_value = ".")]
    pub directory: PathBuf,
    /// Print stable JSON for programs
    #[arg(long, global = true)]
    pub json: bool,
    /// Log each call to a node, Kubernetes or a factory; twice, also connections and waits [env: TALFORGE_LOG]
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Subcommand)]
pub enum Command {
    Init(init::Arguments),
    /// Generate, encrypt or decrypt secrets, or show when certificates expire
    #[command(subcommand, after_help = "Example:\n  talforge secrets expiry")]
    Secrets(secrets::Command),
    Talosconfig(credentials::Talosconfig),
    Kubeconfig(credentials::Kubeconfig),
    Validate(validate::Command),
    Render(render::Arguments),
    Explain(explain::Arguments),
    Diff(diff::Arguments),
    /// Print the JSON schema of talforge.yaml, for editors
    #[command(after_help = "Example:\n  talforge schema > talforge.schema.json")]
    Schema,
    /// Make a project of a talhelper or topf setup, or of a running cluster
    ///
    /// The source is only read. Every import renders the new project and compares it with the source. The exit status
    /// is 1 if something was not carried over, or if a node's config differs; the project is written all the same.
    #[command(subcommand, after_help = "Example:\n  talforge import talhelper talos/ --out cluster")]
    Import(import::Command),
    Migrate(migrate::Arguments),
    /// Name, fetch and package boot images from an Image Factory
    #[command(subcommand, after_help = "Example:\n  talforge image pull --platform aws --talos v1.14.1")]
    Image(Box<image::Command>),
    Userdata(userdata::Userdata),
    Serve(serve::Serve),
    /// Create and destroy the libvirt machines of nodes that have a `libvirt` setting
    #[command(subcommand, after_help = "Examples:\n  talforge vm create\n  talforge vm destroy -n worker-1")]
    Vm(vm::Command),
    Demo(demo::Demo),
    Up(up::Up),
    Status(status::Status),
    Discover(discover::Discover),
    Plan(apply::Plan),
    Apply(apply::Apply),
    Reboot(reboot::Reboot),
    Reset(reset::Reset),
    /// Save and restore etcd
    #[command(
        subcommand,
        after_help = "Examples:\n  talforge etcd snapshot\n  talforge etcd recover snapshots/etcd.db"
    )]
    Etcd(etcd::Command),
    Sim(sim::Command),
    /// List the Talos releases and contract capabilities that this build knows
    #[command(after_help = "Example:\n  talforge versions --json")]
    Versions,
    /// Generate configs or secrets with talosctl's arguments, for scripts
    #[command(subcommand)]
    Gen(generate::Command),
    /// Patch a finished config with talosctl's arguments, for scripts
    #[command(subcommand, alias = "mc")]
    Machineconfig(machineconfig::Command),
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  talforge completions bash > ~/.local/share/bash-completion/completions/talforge"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a folder
    #[command(after_help = "Example:\n  talforge man ~/.local/share/man/man1")]
    Man {
        folder: PathBuf,
    },
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Init(command) => command.run(context),
            Self::Secrets(command) => command.run(context),
            Self::Talosconfig(command) => command.run(context),
            Self::Kubeconfig(command) => command.run(context),
            Self::Validate(command) => command.run(context),
            Self::Render(arguments) => render::run(&arguments, context),
            Self::Explain(arguments) => explain::run(&arguments, context),
            Self::Diff(arguments) => diff::run(&arguments, context),
            Self::Schema => context.out.print_json(&talforge_project::schema()).map(|()| Exit::Done),
            Self::Import(command) => command.run(context),
            Self::Migrate(command) => command.run(context),
            Self::Image(command) => command.run(context),
            Self::Userdata(command) => command.run(context),
            Self::Serve(command) => context.block_on(command.run(context)),
            Self::Vm(command) => context.block_on(command.run(context)),
            Self::Demo(command) => command.run(context),
            Self::Up(command) => command.run(context),
            Self::Status(command) => command.run(context),
            Self::Discover(command) => command.run(context),
            Self::Plan(command) => command.run(context),
            Self::Apply(command) => command.run(context),
            Self::Reboot(command) => command.run(context),
            Self::Reset(command) => command.run(context),
            Self::Etcd(command) => command.run(context),
            Self::Sim(command) => command.run(context),
            Self::Versions => versions::run(context),
            Self::Gen(command) => command.run(context),
            Self::Machineconfig(command) => command.run(context),
            Self::Completions { shell } => help::completions(context, shell),
            Self::Man { folder } => help::man(&folder),
        }
    }
}
