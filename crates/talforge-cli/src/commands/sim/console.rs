//! The simulator's terminal: the machines on standard output, their story on standard error, commands on input.

use std::time::Duration;

use serde_json::json;
use talforge_sim::Simulator;
use tokio::sync::mpsc;

use crate::context::Context;
use crate::report::count;
use crate::signal::stop_signal;

const REFRESH: Duration = Duration::from_millis(100);

/// Returns when the user stops it.
pub async fn attend(context: &Context, sim: &Simulator, interactive: bool) -> anyhow::Result<()> {
    let mut stopped = std::pin::pin!(stop_signal()?);
    let mut commands = input(interactive);
    context.say(format_args!(
        "Simulating {}. Run talforge in another terminal; Ctrl-C stops.",
        count(sim.nodes().count(), "machine")
    ));
    list(context, sim)?;
    loop {
        tokio::select! {
            () = &mut stopped => break,
            () = tokio::time::sleep(REFRESH) => tell(context, sim),
            Some(line) = commands.recv() => if let Err(error) = obey(context, sim, &line) {
                context.say(format_args!("error: {error:#}"));
            },
        }
    }
    tell(context, sim);
    let etcd = sim.etcd();
    context.say(format_args!(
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
        let elsewhere = node.machine().maintenance_address.filter(|_| !state.configured);
        let address = elsewhere.map_or(node.address(), Into::into).to_string();
        let stage = if state.powered { state.status.stage.to_string() } else { "off".to_owned() };
        let fingerprint = state.fingerprint.filter(|_| !state.configured).map(|fingerprint| fingerprint.to_string());
        let release = state.release.to_string();
        let shown = fingerprint.iter().map(|fingerprint| format!(", fingerprint {fingerprint}"));
        let shown: String = shown.chain(state.status.is_ready().then(|| ", ready".to_owned())).collect();
        lines += &format!("{name:<width$}  {address:<15}  {release:<7}  {stage}{shown}\n");
        objects.push(json!({
            "name": name, "address": address, "talos": release, "stage": stage, "ready": state.status.is_ready(),
            "boots": state.boots, "rebootPending": state.reboot_pending, "fingerprint": fingerprint,
            "faults": state.faults.iter().map(ToString::to_string).collect::<Vec<_>>(),
        }));
    }
    let etcd = sim.etcd();
    let etcd = json!({
        "members": etcd.members, "leader": etcd.leader,
        "bootstraps": etcd.bootstraps, "quorumLosses": etcd.quorum_losses,
    });
    context.write(match context.json() {
        true => format!("{}\n", json!({"endpoint": sim.endpoint(), "machines": objects, "etcd": etcd})),
        false => format!("{lines}The Kubernetes API is at {} while a control plane serves it.\n", sim.endpoint()),
    })
}

fn tell(context: &Context, sim: &Simulator) {
    sim.take_calls();
    for note in sim.take_notes() {
        context.say(format_args!("{}: {}", note.node, note.text));
    }
}
