//! The simulator's terminal: the machines on standard output, their story on standard error, commands on input.

use std::time::Duration;

use serde::Serialize;
use talforge_config::count;
use talforge_sim::Simulator;
use tokio::sync::mpsc;

use crate::context::Context;
use crate::signal::stop_signal;

const REFRESH: Duration = Duration::from_millis(100);

#[derive(Serialize)]
struct Json {
    endpoint: String,
    machines: Vec<JsonMachine>,
    etcd: JsonEtcd,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonMachine {
    name: String,
    address: String,
    talos: String,
    stage: String,
    ready: bool,
    boots: u32,
    reboot_pending: bool,
    fingerprint: Option<String>,
    faults: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonEtcd {
    members: Vec<String>,
    leader: Option<String>,
    bootstraps: usize,
    quorum_losses: usize,
}

/// Returns when the user stops it.
pub async fn attend(context: &Context, sim: &Simulator, interactive: bool) -> anyhow::Result<()> {
    let mut stopped = std::pin::pin!(stop_signal()?);
    let mut commands = input(interactive);
    context.out.say(format_args!(
        "Simulating {}. Run talforge in another terminal; Ctrl-C stops.",
        count(sim.nodes().count(), "machine")
    ));
    list(context, sim)?;
    loop {
        tokio::select! {
            () = &mut stopped => break,
            () = tokio::time::sleep(REFRESH) => tell(context, sim),
            Some(line) = commands.recv() => if let Err(error) = obey(context, sim, &line) {
                context.out.say(format_args!("error: {error:#}"));
            },
        }
    }
    tell(context, sim);
    let etcd = sim.etcd();
    context.out.say(format_args!(
        "Stopped. etcd was founded {} and lost its quorum {}.",
        count(etcd.bootstraps, "time"),
        count(etcd.quorum_losses, "time")
    ));
    Ok(())
}

/// Only on request, since a shell stops a background job that reads the terminal. The thread is not the runtime's,
/// which would wait for the read at exit.
fn input(interactive: bool) -> mpsc::UnboundedReceiver<String> {
    let (sender, receiver) = mpsc::unbounded_channel();
    if interactive {
        std::thread::spawn(move || {
            std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
    }
    receiver
}

fn obey(context: &Context, sim: &Simulator, line: &str) -> anyhow::Result<()> {
    match line.split_whitespace().collect::<Vec<_>>().as_slice() {
        [] => {}
        ["status"] => list(context, sim)?,
        ["fault", node, fault] => sim.find(node)?.inject(fault.parse().map_err(anyhow::Error::msg)?),
        ["heal", node] => sim.find(node)?.heal(),
        _ => anyhow::bail!("type `fault NODE FAULT`, `heal NODE` or `status`"),
    }
    Ok(())
}

/// With `--json` one line, so that a script knows when it has all of it.
fn list(context: &Context, sim: &Simulator) -> anyhow::Result<()> {
    let width = sim.nodes().map(|node| node.name().len()).max().unwrap_or_default();
    let (mut lines, mut objects) = (String::new(), Vec::new());
    for node in sim.nodes() {
        let (name, state) = (node.name(), node.state());
        let (elsewhere, fingerprint) =
            if state.configured { (None, None) } else { (node.machine().maintenance_address, state.fingerprint) };
        let address = elsewhere.map_or(node.address(), Into::into).to_string();
        let stage = if state.powered { state.status.stage.to_string() } else { "off".to_owned() };
        let fingerprint = fingerprint.map(|fingerprint| fingerprint.to_string());
        let release = state.release.to_string();
        let shown = fingerprint.iter().map(|fingerprint| format!(", fingerprint {fingerprint}"));
        let shown: String = shown.chain(state.status.is_ready().then(|| ", ready".to_owned())).collect();
        lines += &format!("{name:<width$}  {address:<15}  {release:<7}  {stage}{shown}\n");
        objects.push(JsonMachine {
            name,
            address,
            talos: release,
            stage,
            ready: state.status.is_ready(),
            boots: state.boots,
            reboot_pending: state.reboot_pending,
            fingerprint,
            faults: state.faults.iter().map(ToString::to_string).collect(),
        });
    }
    if !context.out.is_json() {
        return context
            .out
            .print(format!("{lines}The Kubernetes API is at {} while a control plane serves it.\n", sim.endpoint()));
    }
    let etcd = sim.etcd();
    let etcd = JsonEtcd {
        members: etcd.members,
        leader: etcd.leader,
        bootstraps: etcd.bootstraps,
        quorum_losses: etcd.quorum_losses,
    };
    context.out.print_json_line(&Json { endpoint: sim.endpoint(), machines: objects, etcd })
}

fn tell(context: &Context, sim: &Simulator) {
    sim.take_calls();
    for note in sim.take_notes() {
        context.out.say(format_args!("{}: {}", note.node, note.text));
    }
}
