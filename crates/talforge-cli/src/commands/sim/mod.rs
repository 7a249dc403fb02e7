//! `sim`: simulated machines for a project, to rehearse against from another terminal.

mod console;

use std::str::FromStr;
use std::time::Duration;

use clap::Args;
use talforge_config::{Pack, Version};
use talforge_project::Node;
use talforge_sim::{Fault, Machine, Options, Rehearsal, Simulator, Start};

use crate::context::{Context, Exit, Outcome, usage};
use crate::flags::Nodes;

#[derive(Args)]
#[command(after_help = after_help())]
pub struct Command {
    /// Start as a Ready cluster that runs the project's configs, not in maintenance mode
    #[arg(long)]
    ready: bool,
    /// Start in maintenance mode with Talos already on every disk
    #[arg(long, conflicts_with = "ready")]
    installed: bool,
    /// Run the machines as containers, which have no disks and cannot reboot
    #[arg(long, conflicts_with_all = ["installed", "disk"])]
    container: bool,
    /// A disk of every machine, or of one, as in /dev/sdb,size:500GB,serial:S1 [default: each node's `disk`]
    #[arg(long, value_name = "[NODE=]DISK")]
    disk: Vec<ForNodes<String>>,
    /// The Talos release that the machines, or one of them, first boot [default: each node's `talos`]
    #[arg(long, value_name = "[NODE=]VERSION")]
    release: Vec<ForNodes<Version>>,
    /// Make something go wrong with every machine, or with one
    #[arg(long, value_name = "[NODE=]FAULT")]
    fault: Vec<ForNodes<Fault>>,
    /// How many times faster than real machines
    #[arg(long, value_name = "FACTOR", default_value = "30", value_parser = speed)]
    speed: f64,
    /// The time of a round trip
    #[arg(long, value_name = "MILLISECONDS", default_value = "0")]
    latency: u16,
    /// Take commands from standard input: `fault NODE FAULT`, `heal NODE` and `status`
    #[arg(long)]
    interactive: bool,
    #[command(flatten)]
    nodes: Nodes,
}

fn after_help() -> String {
    let faults: String = Fault::NAMED.iter().map(|(_, name, effect)| format!("  {name:<18} {effect}\n")).collect();
    format!(
        "Faults:\n{faults}  {:<18} its round trips take that many milliseconds

Examples:
  talforge sim
  talforge sim --ready --release v1.13.9 --fault worker-1=roll-back",
        "latency:N"
    )
}

fn speed(text: &str) -> Result<f64, talforge_sim::Error> {
    text.parse().ok().filter(|speed| Options::SPEEDS.contains(speed)).ok_or(talforge_sim::Error::Speed)
}

/// A value for one node, or for all.
#[derive(Clone)]
struct ForNodes<T> {
    node: Option<String>,
    value: T,
}

impl<T> ForNodes<T> {
    fn is_for(&self, name: &str) -> bool {
        self.node.as_ref().is_none_or(|node| node == name)
    }
}

impl<T: FromStr> FromStr for ForNodes<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        let (node, value) = text.split_once('=').map_or((None, text), |(node, value)| (Some(node.to_owned()), value));
        Ok(Self { node, value: value.parse()? })
    }
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        // Until they are sent a config, the machines need none of the project's secrets.
        let project = if self.ready { context.project() } else { context.keyless_project() }?;
        let nodes = self.nodes.select(&project)?;
        self.check_flags(&nodes)?;
        let start = match (self.ready, self.installed) {
            (true, _) => Start::Ready,
            (_, true) => Start::Installed,
            _ => Start::Maintenance,
        };
        let Rehearsal { mut machines, kubernetes, configs } =
            Rehearsal::of(&project, &nodes, start, |node| self.release_of(node))?;
        for machine in &mut machines {
            self.equip(machine);
        }
        let options =
            Options { machines, kubernetes, speed: self.speed, latency: Duration::from_millis(self.latency.into()) };

        context.block_on(async {
            let sim = Simulator::start(options).await?;
            sim.provision(&configs).await?;
            sim.take_notes();
            for node in sim.nodes() {
                for fault in self.fault.iter().filter(|fault| fault.is_for(&node.name())) {
                    node.inject(fault.value);
                }
            }
            console::attend(context, &sim, self.interactive).await?;
            Ok(Exit::Done)
        })
    }

    fn equip(&self, machine: &mut Machine) {
        let disks = self.disk.iter().filter(|disk| disk.is_for(&machine.name));
        let disks: Vec<_> = disks.map(|disk| disk.value.clone()).collect();
        if !disks.is_empty() {
            machine.disks = disks;
        }
        if self.container {
            machine.platform = "container".to_owned();
        }
    }

    /// A release for one node wins over one for all.
    fn release_of(&self, node: &Node) -> Option<Version> {
        let given = self.release.iter().filter(|release| release.is_for(&node.name));
        given.max_by_key(|release| release.node.is_some()).map(|release| release.value.clone())
    }

    fn check_flags(&self, nodes: &[&Node]) -> anyhow::Result<()> {
        for release in &self.release {
            Pack::for_release(&release.value).map_err(|error| usage(error.to_string()))?;
        }
        let names: Vec<_> = nodes.iter().filter(|node| !node.pool).map(|node| node.name.as_str()).collect();
        anyhow::ensure!(!names.is_empty(), "there is no machine to simulate: a pool has no address");
        let named = self.release.iter().map(|flag| &flag.node).chain(self.fault.iter().map(|flag| &flag.node));
        let named = named.chain(self.disk.iter().map(|flag| &flag.node));
        match named.flatten().find(|name| !names.contains(&name.as_str())) {
            Some(name) => {
                let hint = talforge_config::nearest(name, names).map(|near| format!("; did you mean `{near}`?"));
                Err(usage(format!("there is no simulated machine named `{name}`{}", hint.unwrap_or_default())))
            }
            None => Ok(()),
        }
    }
}
