//! Each timeline of the end-to-end suite, as the calls that talforge makes in it and the faults that it meets.

use serde_json::json;
use talforge_api::{ApplyMode, ImageStore, RebootMode, Reset, Wipe};
use talforge_config::Capability;
use talforge_sim::Fault;

use super::Recording;
use super::run::{CONTROL_PLANE, Run, SECOND_CONTROL_PLANE, WORKER, document};
use crate::recording::timeline::{Mode, Moment, Timeline};

/// Plays the timeline of this name on the simulator.
pub async fn play(release: &str, timeline: &str) -> Timeline {
    let run = match timeline {
        "control-plane" => bring_up(Run::blank(release, CONTROL_PLANE).await, Moment::serves).await,
        "worker" => bring_up(Run::blank(release, WORKER).await, Moment::claims_ready).await,
        "missing-installer" => missing_installer(Run::blank(release, CONTROL_PLANE).await).await,
        "bad-disk-key" => bad_disk_key(Run::blank(release, CONTROL_PLANE).await).await,
        "blocked-time" => blocked_time(restarted(release, Fault::BlockTime).await).await,
        "bootstrap" => slow_bootstrap(restarted(release, Fault::SlowPull).await).await,
        "join" => join(Run::ready(release, SECOND_CONTROL_PLANE).await).await,
        "broken-api-server" => broken_api_server(Run::ready(release, CONTROL_PLANE).await).await,
        "reboot" => reboot(Run::ready(release, CONTROL_PLANE).await).await,
        "upgrade" => upgrade(Run::ready(release, CONTROL_PLANE).await).await,
        "reset" => reset(Run::ready(release, CONTROL_PLANE).await, CONTROL_PLANE).await,
        "reset-worker" => reset(Run::ready(release, WORKER).await, WORKER).await,
        "recover" => recover(Run::ready(release, CONTROL_PLANE).await).await,
        other => panic!("there is no script for {other}"),
    };
    run.timeline
}

/// The part of a recording that its script plays. Three go on until etcd runs, and stop in the middle of a boot.
pub fn played(recording: &Recording) -> Timeline {
    let recorded = &recording.timeline;
    let end = match recording.name {
        "blocked-time" | "bad-disk-key" => {
            recorded.0.iter().position(|(_, moment)| awaits_bootstrap(moment)).map(|last| last + 1)
        }
        "bootstrap" => recorded.0.iter().position(|(_, moment)| moment.etcd_runs()),
        _ => None,
    };
    Timeline(recorded.0[..end.unwrap_or(recorded.0.len())].to_vec())
}

fn is_silent(moment: &Moment) -> bool {
    moment.mode == Mode::Silent
}

fn awaits_bootstrap(moment: &Moment) -> bool {
    moment.service_state("etcd") == Some("Preparing")
}

async fn bring_up(mut run: Run, is_ready: fn(&Moment) -> bool) -> Run {
    run.look().await;
    run.install_and_bootstrap(Run::wait).await;
    run.until(is_ready).await;
    run
}

async fn missing_installer(mut run: Run) -> Run {
    run.look().await;
    let image = format!("registry.invalid/missing:{}", run.release);
    run.install(CONTROL_PLANE, &run.config_with(CONTROL_PLANE, &image, "")).await;
    if run.release.has(Capability::UnattendedInstall) {
        run.wait(150).await;
        run.apply(CONTROL_PLANE, "", ApplyMode::Auto).await;
    } else {
        run.until(|moment| moment.stage_name() == "installing").await;
        run.until(|moment| moment.mode == Mode::Maintenance).await;
        run.wait(10).await;
        run.install(CONTROL_PLANE, &run.config(CONTROL_PLANE, "")).await;
    }
    run.until(awaits_bootstrap).await;
    run
}

async fn bad_disk_key(mut run: Run) -> Run {
    let state =
        |key| document("VolumeConfig", json!({"name": "STATE", "encryption": {"provider": "luks2", "keys": [key]}}));
    run.look().await;
    run.install(CONTROL_PLANE, &run.config(CONTROL_PLANE, &state(json!({"slot": 0, "nodeID": {}})))).await;
    run.wait(90).await;
    run.apply(CONTROL_PLANE, &state(json!({"slot": 0, "static": {"passphrase": "another"}})), ApplyMode::NoReboot)
        .await;
    run.until(awaits_bootstrap).await;
    run
}

/// An installed control plane that was never bootstrapped, and that has just been switched on with a fault.
async fn restarted(release: &str, fault: Fault) -> Run {
    let mut run = Run::blank(release, CONTROL_PLANE).await;
    let node = run.sim.node(CONTROL_PLANE);
    node.inject(Fault::SlowPull);
    run.install(CONTROL_PLANE, &run.config(CONTROL_PLANE, "")).await;
    run.skip(120).await;
    node.inject(Fault::PowerOff);
    node.heal();
    node.inject(fault);
    run.look().await;
    run
}

async fn blocked_time(mut run: Run) -> Run {
    run.wait(90).await;
    let servers = document("TimeSyncConfig", json!({"ntp": {"servers": ["192.0.2.1"]}}));
    run.apply(CONTROL_PLANE, &servers, ApplyMode::Auto).await;
    run.until(awaits_bootstrap).await;
    run
}

async fn slow_bootstrap(mut run: Run) -> Run {
    run.until(awaits_bootstrap).await;
    run.client(CONTROL_PLANE).bootstrap().await.unwrap();
    run.wait(30).await;
    run
}

async fn join(mut run: Run) -> Run {
    run.install(SECOND_CONTROL_PLANE, &run.config(SECOND_CONTROL_PLANE, "")).await;
    run.until(Moment::serves).await;
    run
}

async fn broken_api_server(mut run: Run) -> Run {
    // A real kubelet answers Talos for up to five minutes after it last reached an API server. The simulated one
    // stops at once, so it needs another API server to show the crashes.
    run.install(SECOND_CONTROL_PLANE, &run.config(SECOND_CONTROL_PLANE, "")).await;
    run.skip(180).await;
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Bogus"}]});
    let patch = if run.release.has(Capability::MultidocKubernetes) {
        document("KubeAuditPolicyConfig", json!({"configuration": policy}))
    } else {
        json!({"cluster": {"apiServer": {"auditPolicy": policy}}}).to_string()
    };
    run.apply(CONTROL_PLANE, &patch, ApplyMode::Auto).await;
    run.wait(240).await;
    run.apply(CONTROL_PLANE, "", ApplyMode::Auto).await;
    run.until(Moment::serves).await;
    run
}

async fn reboot(mut run: Run) -> Run {
    run.client(CONTROL_PLANE).reboot(RebootMode::Default).await.unwrap();
    run.until(is_silent).await;
    run.until(Moment::serves).await;
    run
}

async fn upgrade(run: Run) -> Run {
    let (client, image) = (run.client(CONTROL_PLANE), Run::installer("v1.14.0-rc.1"));
    client.pull_image(ImageStore::System, &image).await.unwrap();
    client.upgrade_lifecycle(&image).await.unwrap();
    reboot(run).await
}

async fn reset(mut run: Run, name: &str) -> Run {
    let reset = Reset { graceful: false, reboot: true, wipe: Wipe::StateAndEphemeral };
    run.client(name).reset(reset).await.unwrap();
    run.until(|moment| moment.mode == Mode::Maintenance).await;
    run
}

async fn recover(mut run: Run) -> Run {
    let client = run.client(CONTROL_PLANE);
    let snapshot = client.etcd_snapshot(Vec::new()).await.unwrap();
    client.reset(Reset { graceful: false, reboot: true, wipe: Wipe::Ephemeral }).await.unwrap();
    run.until(is_silent).await;
    run.until(awaits_bootstrap).await;
    client.etcd_recover(std::io::Cursor::new(snapshot), false).await.unwrap();
    run.until(Moment::serves).await;
    run
}
