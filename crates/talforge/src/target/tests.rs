use talforge_api::ApplyMode;
use talforge_sim::{Fault, Options, Simulator};

use super::*;
use crate::{Machine, Role, Versions};

async fn lab() -> (Simulator, Secrets) {
    lab_on("v1.14.1").await
}

async fn lab_on(release: &str) -> (Simulator, Secrets) {
    let machines = ["cp", "worker"].map(|name| talforge_sim::Machine::new(name, release.parse().unwrap()));
    let sim = Simulator::start(Options { machines: machines.into(), ..Options::default() }).await.unwrap();
    (sim, Secrets(talforge_secrets::bundle::quick()))
}

fn recipe(sim: &Simulator, name: &str, role: Role) -> Machine {
    let release = sim.node(name).state().release;
    let versions = Versions::new(&release.to_string(), &release.contract().to_string(), "v1.35.4").unwrap();
    Machine::new(role, "lab", sim.endpoint(), versions).name(name).disk("/dev/sda")
}

fn prepare(sim: &Simulator, secrets: &Secrets, name: &str, role: Role) -> (Target, MachineConfig) {
    let target = Target::new(&sim.node(name).address().to_string(), secrets).unwrap();
    (target.timeout(Duration::from_secs(120)), recipe(sim, name, role).build(secrets).unwrap())
}

async fn ready_control_plane(sim: &Simulator, secrets: &Secrets) -> Target {
    let (target, config) = prepare(sim, secrets, "cp", Role::ControlPlane);
    target.apply(&config).await.unwrap();
    target.bootstrap(&[]).await.unwrap();
    target.wait_ready().await.unwrap();
    target
}

/// Gives a cause a moment, not minutes, to pass.
fn impatient(mut target: Target) -> Target {
    target.machine.grace = Duration::from_millis(200);
    target
}

fn client(target: &Target) -> Client {
    Client::authenticated(&target.machine.address, &target.machine.credentials)
}

#[track_caller]
fn assert_fails<T: fmt::Debug>(result: Result<T, Error>, code: &str, words: &str) {
    let error = result.unwrap_err();
    assert!(error.findings()[0].code() == code && error.to_string().contains(words), "{error:?}");
    assert!(!error.kind().is_transient(), "{error:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn simulated_machines_become_ready_by_async_and_by_blocking_steps() {
    let (sim, secrets) = lab().await;
    let (worker, config) = prepare(&sim, &secrets, "worker", Role::Worker);
    let worker = tokio::spawn(async move {
        worker.apply(&config).await?;
        worker.wait_ready().await
    });

    let (control_plane, config) = prepare(&sim, &secrets, "cp", Role::ControlPlane);
    let console = sim.node("cp").state().fingerprint.unwrap().to_string();
    let control_plane = control_plane.mac(sim.node("cp").machine().mac).fingerprint(&console).unwrap().blocking();
    control_plane.apply(&config).unwrap();
    assert!(control_plane.bootstrap(&[]).unwrap());
    control_plane.wait_ready().unwrap();
    assert!(!control_plane.bootstrap(&[]).unwrap());
    assert!(control_plane.kubeconfig().unwrap().contains(&sim.endpoint()));

    worker.await.unwrap().unwrap();
    assert!(sim.nodes().all(|node| node.state().status.is_ready()));
    assert_eq!(sim.node("cp").config(), Some(config.yaml()));
}

#[tokio::test]
async fn each_failure_has_its_code_and_sends_no_config() {
    let (sim, secrets) = lab().await;
    let (target, config) = prepare(&sim, &secrets, "cp", Role::ControlPlane);
    let another = sim.node("worker").state().fingerprint.unwrap().to_string();
    let errors = [
        Target::new("https://cp", &secrets).unwrap_err(),
        target.clone().uuid("0").apply(&config).await.unwrap_err(),
        target.clone().fingerprint(&another).unwrap().apply(&config).await.unwrap_err(),
        target.kubeconfig().await.unwrap_err(),
        target.timeout(Duration::ZERO).wait_ready().await.unwrap_err(),
    ];
    let codes = errors.each_ref().map(|error| error.findings()[0].code());
    assert_eq!(codes, ["invalid-input", "wrong-machine", "certificate", "refused", "timeout"]);
    // A machine in maintenance mode has no kubeconfig yet, which time may mend.
    let kinds = errors.each_ref().map(Error::kind);
    use ErrorKind::*;
    assert_eq!(kinds, [Input, WrongMachine, Certificate, Unavailable, Timeout]);
    assert_eq!(kinds.map(ErrorKind::is_transient), [false, false, false, true, true]);
    assert!(sim.calls().iter().all(|call| !call.changes));
}

#[tokio::test]
async fn a_machine_without_the_disk_gets_no_config() {
    for release in ["v1.13.9", "v1.14.1"] {
        let (sim, secrets) = lab_on(release).await;
        let (target, _) = prepare(&sim, &secrets, "cp", Role::ControlPlane);
        let config = recipe(&sim, "cp", Role::ControlPlane).disk("/dev/vdz").build(&secrets).unwrap();
        assert_fails(target.apply(&config).await, "refused", "it has no disk /dev/vdz; it has /dev/sda (");
        assert!(sim.calls().iter().all(|call| !call.changes));
    }
}

#[tokio::test]
async fn a_missing_installer_ends_the_wait_with_talos_reason() {
    let (sim, secrets) = lab().await;
    sim.node("cp").inject(Fault::MissingInstaller);
    let (target, config) = prepare(&sim, &secrets, "cp", Role::ControlPlane);
    assert_fails(impatient(target).apply(&config).await, "stuck", "not found");
}

#[tokio::test]
async fn a_blocked_time_server_ends_the_wait_for_the_bootstrap() {
    let (sim, secrets) = lab_on("v1.13.9").await;
    sim.node("cp").inject(Fault::BlockTime);
    let (target, config) = prepare(&sim, &secrets, "cp", Role::ControlPlane);
    target.apply(&config).await.unwrap();
    assert_fails(impatient(target).bootstrap(&[]).await, "stuck", "it reaches no time server");
}

#[tokio::test]
async fn a_bootstrap_that_has_written_no_data_yet_is_not_repeated() {
    let (sim, secrets) = lab().await;
    sim.node("cp").inject(Fault::SlowPull);
    let (target, config) = prepare(&sim, &secrets, "cp", Role::ControlPlane);
    target.apply(&config).await.unwrap();
    assert!(target.bootstrap(&[]).await.unwrap());
    assert!(!target.bootstrap(&[]).await.unwrap());
    assert_eq!(sim.calls().iter().filter(|call| call.method == "Bootstrap" && call.refusal.is_none()).count(), 1);
}

#[tokio::test]
async fn a_control_plane_is_not_sent_a_workers_config() {
    let (sim, secrets) = lab().await;
    let target = ready_control_plane(&sim, &secrets).await;
    let config = recipe(&sim, "cp", Role::Worker).build(&secrets).unwrap();
    assert_fails(target.apply(&config).await, "wrong-machine", "its role is controlplane, not worker");
}

#[tokio::test]
async fn a_change_is_applied_only_once_the_api_server_is_back() {
    let (sim, secrets) = lab_on("v1.13.9").await;
    let target = impatient(ready_control_plane(&sim, &secrets).await);
    let naming = |name: &str| {
        let patch = format!("cluster: {{apiServer: {{certSANs: [{name}]}}}}");
        recipe(&sim, "cp", Role::ControlPlane).patch("names.yaml", patch).build(&secrets).unwrap()
    };
    let before = client(&target).pod_states().await.unwrap();
    target.apply(&naming("one.example.com")).await.unwrap();
    let after = client(&target).pod_states().await.unwrap();
    assert!(after.len() == 3 && after.iter().all(|pod| pod.ready && !before.contains(pod)), "{after:?}");

    sim.node("cp").inject(Fault::CrashApiServer);
    assert_fails(target.apply(&naming("two.example.com")).await, "stuck", "kube-apiserver keeps crashing");
}

#[tokio::test]
async fn a_config_that_is_being_tried_is_saved() {
    let (sim, secrets) = lab_on("v1.13.9").await;
    let target = impatient(ready_control_plane(&sim, &secrets).await);
    let label = |rack: &str| {
        let patch = format!("machine: {{nodeLabels: {{rack: {rack}}}}}");
        recipe(&sim, "cp", Role::ControlPlane).patch("label.yaml", patch).build(&secrets).unwrap()
    };
    target.apply(&label("a")).await.unwrap();
    client(&target).apply(&label("b").yaml(), ApplyMode::Try(Duration::from_secs(600))).await.unwrap();
    target.apply(&label("b")).await.unwrap();
    assert_eq!(client(&target).persistent_config().await.unwrap(), Some(label("b").yaml()));
}
