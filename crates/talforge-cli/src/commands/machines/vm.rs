//! `talforge vm`, and the same steps at the start of `up`.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use clap::{Args, Subcommand};
use serde_json::json;
use talforge_boot::Image;
use talforge_boot::libvirt::{self, Spec, Step};
use talforge_boot::userdata::UserData;
use talforge_config::identity::TALOS_PORT;
use talforge_config::{Code, Diagnostic};
use talforge_project::{Node, Project};
use talforge_rollout::Word;

use crate::commands::image::StoreArgs;
use crate::commands::live::{Change, Consent, duration};
use crate::context::{Context, Exit, Outcome};
use crate::report::usage;
use crate::selection::Nodes;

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
    allow: Vec<Word>,
    #[command(flatten)]
    nodes: Nodes,
}

impl Command {
    pub async fn run(self, context: &Context) -> Outcome {
        let (Self::Create { common, .. } | Self::Destroy { common, .. }) = &self;
        let consent = Consent { yes: common.yes, allow: common.allow.clone(), ..Consent::default() };
        let project = context.project()?;
        let specs = Spec::all(&project, &common.nodes.select(&project)?)?;
        if specs.is_empty() {
            let error = Diagnostic::error(Code::NO_NODES, "none of these nodes has a `libvirt` setting");
            return Err(error
                .help("add `libvirt: true` to talforge.yaml, or start from `talforge init --libvirt`")
                .into());
        }
        match self {
            Self::Create { dry_run: true, .. } => print_domains(context, &specs)?,
            Self::Create { timeout, store, .. } => {
                let steps = Step::all_to_run(specs).await?;
                let seeded = nodes_of(&project, &steps, Step::needs_seed);
                if !seeded.is_empty() {
                    context.report(&project.render_linted(&seeded)?.warnings);
                }
                confirm(context, &project, &steps, &consent, &[])?;
                start(context, &project, &steps, &store).await?;
                print_machines(context, &steps, &find_addresses(context, &steps, timeout).await?)?;
            }
            Self::Destroy { dry_run, .. } => {
                let steps = Step::all_to_destroy(specs).await?;
                if dry_run {
                    show(context, &project, steps.iter());
                } else {
                    confirm(context, &project, &steps, &consent, &[Word::Wipe])?;
                    destroy(context, &steps).await?;
                }
                if context.json() {
                    print_machines(context, &steps, &vec![None; steps.len()])?;
                }
            }
        }
        Ok(Exit::Done)
    }
}

/// Has `up`'s libvirt machines running, and tells `change` where they answer.
pub async fn start_first(context: &Context, change: &mut Change) -> anyhow::Result<()> {
    let project = &context.project()?;
    let nodes: Vec<&Node> = change.nodes.select(project)?.into_iter().filter(|node| !node.pool).collect();
    let steps = Step::all_to_run(Spec::all(project, &nodes)?).await?;
    if steps.iter().any(Step::changes_something) {
        if change.consent.expect.is_some() {
            return Err(usage(
                "--expect covers no plan that creates or starts machines: run `talforge vm create` first",
            ));
        }
        project.render_linted(&nodes)?;
        confirm(context, project, &steps, &change.consent, &[])?;
        start(context, project, &steps, &change.store).await?;
        // Machines that were made just now hold nothing that a second question could save.
        change.consent.yes |= steps.iter().filter(|step| step.creates()).count() == nodes.len();
    }
    for (step, address) in steps.iter().zip(find_addresses(context, &steps, change.timing.node).await?) {
        let is_told = project.node(&step.spec.node).is_some_and(|node| node.maintenance_address.is_some());
        if let Some(address) = address.filter(|_| !is_told && step.spec.address.is_some()) {
            // First, so that the user's own --at wins.
            change.reach.at.insert(0, (step.spec.node.clone(), SocketAddr::from((address, TALOS_PORT)).into()));
        }
    }
    Ok(())
}

fn nodes_of<'a>(project: &'a Project, steps: &[Step], wanted: fn(&Step) -> bool) -> Vec<&'a Node> {
    steps.iter().filter(|step| wanted(step)).filter_map(|step| project.node(&step.spec.node)).collect()
}

fn show<'a>(context: &Context, project: &Project, steps: impl Iterator<Item = &'a Step>) {
    let redactor = project.redactor();
    steps.for_each(|step| context.say(redactor.text(&step.to_string())));
}

fn confirm(
    context: &Context,
    project: &Project,
    steps: &[Step],
    consent: &Consent,
    words: &[Word],
) -> anyhow::Result<()> {
    if !steps.iter().any(Step::changes_something) {
        context.say("Nothing to do.");
        return Ok(());
    }
    show(context, project, steps.iter().filter(|step| step.changes_something()));
    consent.obtain(&words.iter().copied().collect())
}

async fn start(context: &Context, project: &Project, steps: &[Step], store: &StoreArgs) -> anyhow::Result<()> {
    let store = store.open(context, &project.dir)?;
    let is_repinned = store.register_installers(nodes_of(project, steps, Step::needs_seed)).await?;
    let reloaded = is_repinned.then(|| Project::load(&project.dir, Default::default())).transpose()?;
    let project = reloaded.as_ref().unwrap_or(project);
    for step in steps.iter().filter(|step| step.changes_something()) {
        let Some(node) = project.node(&step.spec.node) else { continue };
        let configs = if step.needs_seed() { project.render(&[node])?.items } else { Vec::new() };
        let seed = configs.first().map(|rendered| UserData::of_config(node, &rendered.config).volume()).transpose()?;
        step.start(&Image::of(node), &store, seed.as_ref()).await?;
        context.say(format_args!("{}: started", node.name));
    }
    Ok(())
}

async fn destroy(context: &Context, steps: &[Step]) -> anyhow::Result<()> {
    for step in steps.iter().filter(|step| step.changes_something()) {
        step.destroy().await?;
        context.say(format_args!("{}: destroyed", step.spec.node));
    }
    Ok(())
}

async fn find_addresses(
    context: &Context,
    steps: &[Step],
    patience: Duration,
) -> anyhow::Result<Vec<Option<Ipv4Addr>>> {
    let (start, mut addresses) = (std::time::Instant::now(), Vec::new());
    for Step { spec, .. } in steps {
        let waiting =
            || context.say(format_args!("{}: waiting for a lease in the network {}", spec.node, spec.network));
        let address = libvirt::find_address(spec, patience.saturating_sub(start.elapsed()), waiting).await?;
        if address.is_none() && spec.address.is_none() {
            let error = Diagnostic::error(
                Code::NO_LEASE,
                format!("{} runs, but has no lease in the network {}", spec.domain, spec.network),
            );
            let help = "look at its console; on a network without libvirt's DHCP, give the node an `address`";
            return Err(error.node(&spec.node).help(help).into());
        }
        addresses.push(address);
    }
    Ok(addresses)
}

fn print_domains(context: &Context, specs: &[Spec]) -> anyhow::Result<()> {
    if !context.json() {
        return specs.iter().try_for_each(|spec| context.write(libvirt::preview(spec)));
    }
    let machine =
        |spec: &Spec| json!({"node": spec.node, "domain": spec.domain, "uri": spec.uri, "xml": libvirt::preview(spec)});
    context.write_json(&json!({"machines": specs.iter().map(machine).collect::<Vec<_>>()}))
}

fn print_machines(context: &Context, steps: &[Step], leases: &[Option<Ipv4Addr>]) -> anyhow::Result<()> {
    let machines = steps.iter().zip(leases);
    if context.json() {
        let machine = |(step, lease): (&Step, &Option<Ipv4Addr>)| {
            let Spec { node, domain, uri, mac, .. } = &step.spec;
            json!({"node": node, "domain": domain, "uri": uri, "action": step.verb(), "mac": mac, "address": lease})
        };
        return context.write_json(&json!({"machines": machines.map(machine).collect::<Vec<_>>()}));
    }
    let line = |(step, lease): (&Step, &Option<Ipv4Addr>)| {
        format!("{} {}\n", step.spec.node, lease.map_or_else(|| "-".to_owned(), |ip| ip.to_string()))
    };
    context.write(machines.map(line).collect::<String>())
}
