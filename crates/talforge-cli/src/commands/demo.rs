//! `talforge demo`: a whole run against simulated machines.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context as _;
use clap::Args;
use talforge_config::{Role, Version};
use talforge_ops::{Consent, Operation, Ops, Scope, Terms};
use talforge_rollout::Timing;
use talforge_secrets::bundle;
use talforge_sim::{Machine, Options, Simulator};

use super::change::change;
use super::status;
use crate::context::{Context, Exit, Outcome};
use crate::printer::style::{BOLD, DIM, GOOD};

const KUBERNETES: &str = "v1.35.4";
const NODES: [(&str, Role, Version); 5] = [
    ("cp-1", Role::ControlPlane, Version::new(1, 14, 1)),
    ("cp-2", Role::ControlPlane, Version::new(1, 14, 1)),
    ("cp-3", Role::ControlPlane, Version::new(1, 14, 1)),
    ("worker-1", Role::Worker, Version::new(1, 13, 9)),
    ("worker-2", Role::Worker, Version::new(1, 12, 6)),
];
/// Quick, but slow enough to watch.
const SPEED: f64 = 30.0;

/// A native Talos patch, and a template.
const FRAGMENTS: [(&str, &str); 2] = [
    ("fragments/all/time.yaml", "apiVersion: v1alpha1\nkind: TimeSyncConfig\nntp:\n  servers: [time.example.com]\n"),
    ("fragments/worker/labels.yaml.j2", "machine:\n  nodeLabels:\n    example.com/talos: {{ node.talos }}\n"),
];

#[derive(Args)]
#[command(after_help = "Examples:\n  talforge demo\n  talforge demo --out lab")]
pub struct Demo {
    /// Make the project in this new folder, and keep it
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Demo {
    pub fn run(self, context: &Context) -> Outcome {
        let Some(folder) = &self.out else {
            let scratch = tempfile::Builder::new()
                .prefix("talforge-demo-")
                .tempdir()
                .context("cannot make a temporary folder")?;
            return context.block_on(demonstrate(context, scratch.path(), false));
        };
        let is_empty = !folder.exists() || fs_err::read_dir(folder)?.next().is_none();
        anyhow::ensure!(is_empty, "{} is not empty; name a new folder", folder.display());
        context.block_on(demonstrate(context, folder, true))
    }
}

async fn demonstrate(context: &Context, folder: &Path, kept: bool) -> Outcome {
    let started = Instant::now();
    let chapter = |title: &str| context.out.say(format_args!("\n{GOOD}{BOLD}{title}{BOLD:#}\n"));
    let machines = NODES.map(|(name, _, release)| Machine::new(name, release)).into();
    let simulator = Simulator::start(Options { machines, speed: SPEED, ..Options::default() }).await?;
    context.out.say("Five simulated Talos machines wait in maintenance mode, inside this process.");

    chapter("1. A project says what they should become");
    let project_file = project_file(&simulator);
    for (path, text) in [("talforge.yaml", project_file.as_str())].into_iter().chain(FRAGMENTS) {
        talforge_fs::write_atomic(&folder.join(path), text)?;
        let lines: String = text.lines().map(|line| format!("  {DIM}│{DIM:#} {line}\n")).collect();
        context.out.say(format_args!("  {BOLD}{path}{BOLD:#}\n{lines}"));
    }
    talforge_fs::keep_out_of_git(&folder.join("secrets.yaml"))?;
    talforge_fs::create_private(&folder.join("secrets.yaml"), bundle::to_yaml(&bundle::quick()))?;
    context.out.say(format_args!("  {BOLD}secrets.yaml{BOLD:#} has fresh keys, and is kept out of git."));

    chapter("2. talforge up");
    let timing = Timing { poll: Duration::from_millis(200), node: Duration::from_secs(120), ..Timing::default() };
    let (ops, scope) = (Ops { dir: folder.to_owned(), ..context.ops().clone() }, Scope { timing, ..Scope::default() });
    let terms =
        Terms { scope: scope.clone(), consent: Consent { yes: true, ..Consent::default() }, ..Terms::default() };
    if change(&context.out, &ops, Operation::Up { wait: None, network_boot: None }, terms).await? != Exit::Done {
        return Ok(Exit::Failed);
    }

    chapter("3. talforge status");
    context.out.print(status::text(&ops.status(&scope).await?))?;
    context.out.say(format_args!(
        "\nA simulated cluster went from nothing to Ready in {:.1} s.\n",
        started.elapsed().as_secs_f32()
    ));
    context.out.say(next_steps(kept.then_some(folder)));
    Ok(Exit::Done)
}

fn project_file(simulator: &Simulator) -> String {
    let (_, _, talos) = &NODES[0];
    let node = |((name, role, release), machine): (&(&str, Role, Version), Machine)| {
        let own = if release == talos {
            String::new()
        } else {
            format!(",\n     talos: {release}, contract: {}", release.contract())
        };
        format!("  - {{name: {name}, role: {role}, address: {}, mac: \"{}\"{own}}}\n", machine.address, machine.mac)
    };
    let nodes: String = NODES.iter().zip(simulator.nodes().map(|node| node.machine())).map(node).collect();
    let (endpoint, contract) = (simulator.endpoint(), talos.contract());
    format!(
        "format: 1\nname: demo\nendpoint: {endpoint}\ntalos: {talos}\ncontract: {contract}\nkubernetes: {KUBERNETES}\n\
         disk: /dev/sda\nnodes:\n{nodes}"
    )
}

fn next_steps(kept: Option<&Path>) -> String {
    let (place, steps) = match kept {
        None => (
            "Next".to_owned(),
            vec![
                ("talforge demo --out lab", "keep this project, to rehearse upgrades on it"),
                ("talforge init", "start a project for your own machines"),
            ],
        ),
        Some(folder) => (
            format!("Next, in {}", folder.display()),
            vec![
                ("talforge sim", "start the machines afresh; leave it running"),
                ("talforge up", "bring them up, from a second terminal"),
                ("talforge plan", "after an edit, such as worker-2's `talos`"),
                ("talforge apply", "roll it out"),
            ],
        ),
    };
    let steps = steps.iter().map(|(command, purpose)| format!("\n  {BOLD}{command:23}{BOLD:#}  {purpose}"));
    format!("{place}:{}", steps.collect::<String>())
}
