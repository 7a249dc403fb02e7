//! `talforge vm`.

use std::net::Ipv4Addr;
use std::time::Duration;

use clap::{Args, Subcommand};
use serde::Serialize;
use talforge_boot::libvirt::{self, Spec};
use talforge_ops::VirtualMachine;
use talforge_rollout::Permission;

use crate::context::{Context, Exit, Outcome};
use crate::flags::{Consent, Nodes, StoreArgs, duration};

#[derive(Subcommand)]
pub enum Command {
    /// Create the machines that are missing, start those that are off, and print their addresses
    ///
    /// A metal machine boots the ISO into maintenance mode. A nocloud machine boots the disk image, with its config on
    /// a cidata seed. A domain or volume that talforge did not make for the node is never touched.
    #[command(after_help = "Examples:\n  talforge vm create\n  talforge vm create -n cp-1 --dry-run")]
    Create {
        /// Print each domain's XML, without asking libvirt or the factory
        #[arg(long)]
        dry_run: bool,
        /// How long to wait for a machine's lease
        #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5m")]
        timeout: Duration,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        store: StoreArgs,
    },
    /// Switch machines off and remove them with their disks
    ///
    /// This does not take a node out of its cluster: run `talforge reset` first if the cluster is to live on.
    #[command(after_help = "Examples:\n  talforge vm destroy\n  talforge vm destroy -n worker-1 --yes --allow wipe")]
    Destroy {
        /// Print what would be removed
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Args)]
pub struct Common {
    /// Do not ask. Destroying a machine still needs --allow wipe
    #[arg(short = 'y', long)]
    yes: bool,
    /// Allow these steps: wipe
    #[arg(long, value_name = "WORDS", value_delimiter = ',')]
    allow: Vec<Permission>,
    #[command(flatten)]
    nodes: Nodes,
}

#[derive(Serialize)]
struct Json<'a> {
    machines: Vec<JsonMachine<'a>>,
}

#[derive(Serialize)]
struct JsonMachine<'a> {
    node: &'a str,
    domain: &'a str,
    uri: &'a str,
    #[serde(flatten)]
    details: Details<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Details<'a> {
    Preview { xml: String },
    Done { action: &'a str, mac: &'a str, address: Option<Ipv4Addr> },
}

impl Command {
    pub async fn run(self, context: &Context) -> Outcome {
        let (Self::Create { common, .. } | Self::Destroy { common, .. }) = &self;
        let consent = Consent { yes: common.yes, allow: common.allow.clone(), expect: None }.into();
        let nodes = common.nodes.selection();
        match self {
            Self::Create { dry_run: true, .. } => print_domains(context, &context.ops().describe_machines(&nodes)?)?,
            Self::Create { timeout, store, .. } => {
                print_machines(context, &context.ops_with(&store).create_machines(&nodes, &consent, timeout).await?)?;
            }
            Self::Destroy { dry_run, .. } => {
                let machines = context.ops().destroy_machines(&nodes, &consent, dry_run).await?;
                if context.out.is_json() {
                    print_machines(context, &machines)?;
                }
            }
        }
        Ok(Exit::Done)
    }
}

impl<'a> JsonMachine<'a> {
    fn new(spec: &'a Spec, details: Details<'a>) -> Self {
        Self { node: &spec.node, domain: &spec.domain, uri: &spec.uri, details }
    }
}

fn print_domains(context: &Context, specs: &[Spec]) -> anyhow::Result<()> {
    if !context.out.is_json() {
        return context.out.reveal(specs.iter().map(libvirt::preview).collect::<String>());
    }
    let machines = specs.iter().map(|spec| JsonMachine::new(spec, Details::Preview { xml: libvirt::preview(spec) }));
    context.out.reveal_json(&Json { machines: machines.collect() })
}

fn print_machines(context: &Context, machines: &[VirtualMachine]) -> anyhow::Result<()> {
    if context.out.is_json() {
        let machines = machines.iter().map(|VirtualMachine { step, lease }| {
            JsonMachine::new(&step.spec, Details::Done { action: step.verb(), mac: &step.spec.mac, address: *lease })
        });
        return context.out.reveal_json(&Json { machines: machines.collect() });
    }
    let line = |VirtualMachine { step, lease }: &VirtualMachine| {
        format!("{} {}\n", step.spec.node, lease.map_or_else(|| "-".to_owned(), |ip| ip.to_string()))
    };
    context.out.reveal(machines.iter().map(line).collect::<String>())
}
