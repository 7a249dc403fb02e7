//! The top level of the command line.

use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand};

use crate::commands::*;
use crate::context::{Context, Outcome};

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
    /// List every node of a plan, and log each call; twice, also connections and waits [env: TALFORGE_LOG]
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
}

// Only the flags of the command that runs are built, since building all would slow down every start. So what the list
// of commands says of each has to stand here, and not with its flags.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Make a new project with fresh secrets
    ///
    /// The secrets are encrypted if there is a recipient: one from --age, SOPS_AGE_RECIPIENTS or .sops.yaml, or else
    /// your own age key. Otherwise they are kept out of git.
    Init(init::Arguments),
    /// Generate, encrypt, decrypt or rotate secrets, or show when certificates expire
    #[command(subcommand, after_help = "Example:\n  talforge secrets expiry")]
    Secrets(secrets::Command),
    /// Print a talosconfig with a new client certificate
    ///
    /// Its endpoints are the control planes. It has default nodes only if you pick some.
    Talosconfig(credentials::Talosconfig),
    /// Print an administrator's kubeconfig, made from the secrets with no call to a node
    Kubeconfig(credentials::Kubeconfig),
    /// Check every node by the rules of its own Talos release, and lint the fleet
    Validate(validate::Command),
    /// Render and validate the nodes' configs
    ///
    /// If any node has an error, every error is reported and nothing is written.
    Render(render::Arguments),
    /// Show the file and line that set each value of a node's config
    ///
    /// It also shows what a value replaced, and what was deleted. Secrets are redacted, and no decryption key is needed. With --kind it needs no project, and lists a kind's
    /// fields instead.
    Explain(explain::Arguments),
    /// Show what the project's changes since a git revision do to every node
    ///
    /// It also tells what `apply` would do, as far as that is known without asking a node: reboots, upgrades,
    /// permissions and refusals. Secrets are redacted, and no decryption key is needed.
    Diff(diff::Arguments),
    /// Print the JSON schema of talforge.yaml or of fragments, for editors
    Schema(schema::Arguments),
    /// Make a project of a talhelper or topf setup, or of a running cluster
    ///
    /// The source is only read. Every import renders the new project and compares it with the source. The exit status
    /// is 1 if something was not carried over, or if a node's config differs; the project is written all the same.
    #[command(subcommand, after_help = "Example:\n  talforge import talhelper talos/ --out cluster")]
    Import(import::Command),
    /// Rewrite the fragments for a later contract, so that every node behaves as before
    ///
    /// It shows the changes to the project's files, asks, and then makes all of them or none. It changes no machine:
    /// `talforge apply` does that.
    Migrate(migrate::Arguments),
    /// Name, fetch and package boot images from an Image Factory
    #[command(subcommand, after_help = "Example:\n  talforge image pull --platform aws --talos v1.14.1")]
    Image(Box<image::Command>),
    /// Write a node's config in the form that its platform reads
    Userdata(userdata::Userdata),
    /// Boot the listed machines over the network, into maintenance mode
    ///
    /// Runs proxyDHCP beside the network's own DHCP server, TFTP and HTTP until it is stopped. A machine that is listed
    /// by `mac` or `uuid` gets its node's kernel, initramfs and arguments. One that is installed boots from its disk.
    /// An unknown one is logged and left alone.
    Serve(serve::Serve),
    /// Create and destroy the libvirt machines of nodes that have a `libvirt` setting
    #[command(subcommand, after_help = "Examples:\n  talforge vm create\n  talforge vm destroy -n worker-1")]
    Vm(vm::Command),
    /// Bring up a simulated cluster from a new project, in seconds
    ///
    /// Three control planes and two workers, on three releases of Talos, go from maintenance mode to Ready. The
    /// machines are simulated inside this process, and nothing but loopback is dialled.
    Demo(demo::Demo),
    /// Take machines from nothing to a Ready cluster
    ///
    /// Creates the libvirt machines that are missing. Waits for each machine, checks its MAC or UUID, sends its config,
    /// rides out the install, bootstraps etcd once and waits for Kubernetes. Writes `talosconfig` and `kubeconfig` into
    /// the project, kept out of git. Machines that have a config are left as they are, so it can be run again at any
    /// time.
    Up(up::Up),
    /// Show what runs where, and what is behind the project
    ///
    /// Changes nothing. A machine that does not answer is `unknown`, and makes the exit status 1.
    Status(status::Status),
    /// Say why a node is not well, with the line that set the value at fault
    ///
    /// Reads the nodes and changes nothing. The exit status is 1 if it finds an error.
    Doctor(doctor::Doctor),
    /// Show the log of a node's kernel, of a service or of a pod, with secrets masked
    Logs(logs::Logs),
    /// Show the disks and links of machines in maintenance mode
    ///
    /// Needs no project, changes nothing, and dials only the addresses that it is given.
    Discover(discover::Discover),
    /// Show what `apply` would do
    ///
    /// Compares the project with what the nodes really run: their configs, booted Talos, schematics and Kubernetes
    /// components. Changes nothing. Fails if a node cannot be asked or the plan cannot be carried out.
    Plan(apply::Plan),
    /// Bring the cluster to the project: new nodes, Talos, config and Kubernetes
    ///
    /// Prints its plan and asks. Control planes change one at a time, workers by `maxUnavailable`, and the first
    /// failure stops the rollout. Run again, also after a kill, it goes on from what the cluster reports.
    Apply(apply::Apply),
    /// Drain and reboot nodes in turn, keeping etcd's quorum
    Reboot(reboot::Reboot),
    /// Take nodes out of the cluster and wipe them back to maintenance mode
    ///
    /// Drains the node, takes it out of etcd, wipes its config and data, and deletes its Node. Of a node that does not
    /// answer, or that the project no longer lists, only the etcd member and the Node are removed; `-n` also takes a
    /// member's id. Refuses whatever would cost etcd its quorum.
    Reset(reset::Reset),
    /// Save and restore etcd
    #[command(
        subcommand,
        after_help = "Examples:\n  talforge etcd snapshot\n  talforge etcd recover snapshots/etcd.db"
    )]
    Etcd(etcd::Command),
    /// Run simulated machines and Kubernetes for a project with loopback addresses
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
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(after_help = "Example:\n  talforge man ~/.local/share/man/man1")]
    Man { folder: PathBuf },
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
            Self::Schema(arguments) => schema::run(&arguments, context),
            Self::Import(command) => command.run(context),
            Self::Migrate(command) => command.run(context),
            Self::Image(command) => command.run(context),
            Self::Userdata(command) => command.run(context),
            Self::Serve(command) => context.block_on(command.run(context)),
            Self::Vm(command) => context.block_on(command.run(context)),
            Self::Demo(command) => command.run(context),
            Self::Up(command) => command.run(context),
            Self::Status(command) => command.run(context),
            Self::Doctor(command) => command.run(context),
            Self::Logs(command) => command.run(context),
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
