//! The real talosctl against the simulator.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use talforge_api::Stage;
use talforge_secrets::pki::{Authority, Leaf};
use talforge_sim::Options;
use tempfile::TempDir;

use crate::support::{Cluster, eventually, installer, machines, secrets, version};

struct Talosctl {
    cluster: Cluster,
    home: TempDir,
}

impl Talosctl {
    async fn start(release: &str, names: &[&str], speed: f64) -> Self {
        let cluster = Cluster::start(Options { speed, ..machines(release, names) }, secrets()).await;
        let os = &cluster.secrets.os;
        let admin = Authority::new(&os.crt, &os.key).unwrap().issue(&Leaf::client("", &["os:admin"])).unwrap();
        let [ca, crt, key] = [&os.crt, &admin.certificate, &admin.key].map(|pem| BASE64_STANDARD.encode(pem));
        let context =
            json!({"endpoints": [cluster.sim.node(names[0]).address().to_string()], "ca": ca, "crt": crt, "key": key});
        let talosctl = Self { cluster, home: tempfile::tempdir().unwrap() };
        talosctl.write("talosconfig", &json!({"context": "test", "contexts": {"test": context}}).to_string());
        talosctl
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.home.path().join(name), text).unwrap();
    }

    /// Everything that it printed, as the error if it failed.
    async fn attempt(&self, node: &str, arguments: &str) -> Result<String, String> {
        let mut command = tokio::process::Command::new("talosctl");
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.home.path());
        command.env("TALOSCONFIG", "talosconfig").current_dir(self.home.path()).kill_on_drop(true);
        command.args(arguments.split(' ')).args(["--nodes", &self.cluster.sim.node(node).address().to_string()]);
        let output = command.output().await.expect("talosctl is not installed");
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() { Ok(text) } else { Err(text) }
    }

    async fn run(&self, node: &str, arguments: &str) -> String {
        self.attempt(node, arguments).await.unwrap_or_else(|output| panic!("talosctl {arguments}: {output}"))
    }
}

#[tokio::test]
#[ignore = "needs talosctl"]
async fn real_talosctl_brings_up_a_cluster() {
    for release in ["v1.11.6", "v1.12.6", "v1.14.1"] {
        let talosctl = Talosctl::start(release, &["cp", "worker"], 1000.0).await;
        let cluster = &talosctl.cluster;
        assert!(talosctl.run("cp", "get disks --insecure").await.contains("sda"));
        for name in ["cp", "worker"] {
            talosctl.write(name, &cluster.config(name, ""));
            let fingerprint = cluster.sim.node(name).state().fingerprint.unwrap();
            talosctl
                .run(name, &format!("apply-config --insecure --file {name} --cert-fingerprint {fingerprint}"))
                .await;
        }
        eventually(async || cluster.client("cp").etcd_data().await == Ok(talforge_api::EtcdData::Empty)).await;
        talosctl.run("cp", "bootstrap").await;
        cluster.until_ready("worker", 2).await;
        assert!(talosctl.attempt("cp", "bootstrap").await.unwrap_err().contains("AlreadyExists"));
        assert!(talosctl.attempt("cp", "apply-config --insecure --file cp").await.unwrap_err().contains("Unavailable"));

        assert!(talosctl.run("worker", "version").await.split_once("Server:").unwrap().1.contains(release));
        assert!(talosctl.run("cp", "etcd members").await.contains("https://127.0.0.1:2380"));
        assert!(
            talosctl.attempt("worker", "etcd members").await.unwrap_err().contains("only available on control plane")
        );
        assert!(talosctl.run("cp", "service").await.lines().any(|line| line.contains("etcd") && line.contains("OK")));
        assert!(talosctl.run("cp", "service etcd").await.contains("[Preparing]: Creating service runner"));
        assert!(talosctl.run("cp", "dmesg").await.contains("[talos] bootstrap request received"));
        assert!(talosctl.run("cp", "logs machined").await.contains("Bootstrap requested"));
        assert!(talosctl.run("cp", "list /var/lib/kubelet/pki").await.contains("kubelet-client-current.pem"));
        assert!(talosctl.run("cp", "get staticpods -o yaml").await.contains("talos.dev/secrets-version"));
        assert!(talosctl.run("cp", "get volumestatus EPHEMERAL -o yaml").await.contains("location: /dev/sda6"));
        talosctl.run("cp", "kubeconfig kubeconfig").await;
        assert!(
            std::fs::read_to_string(talosctl.home.path().join("kubeconfig")).unwrap().contains(&cluster.sim.endpoint())
        );

        talosctl.write("changed", &cluster.config("worker", "machine: {certSANs: [changed.example]}"));
        assert!(talosctl.run("worker", "apply-config --file changed").await.contains("without a reboot"));
        assert!(talosctl.run("worker", "get machineconfig v1alpha1 -o yaml").await.contains("- changed.example"));
        assert!(talosctl.run("worker", "get machinestatus -o yaml").await.contains("stage: running"));
        assert!(talosctl.run("cp", "etcd snapshot etcd.db").await.contains("snapshot info: hash"));
    }
}

#[tokio::test]
#[ignore = "needs talosctl"]
async fn real_talosctl_follows_a_reboot_an_upgrade_and_a_reset() {
    // talosctl opens its event stream beside the action and asks for no history, so a sequence must not outrun it.
    let mut talosctl = Talosctl::start("v1.12.6", &["cp-1", "cp-2", "cp-3"], 8.0).await;
    talosctl.cluster = talosctl.cluster.provisioned().await;
    let node = talosctl.cluster.sim.node("cp-2");
    talosctl.run("cp-2", "reboot --timeout 2m").await;
    assert_eq!((node.state().boots, node.state().status.is_ready()), (3, true));

    talosctl.run("cp-1", &format!("upgrade --timeout 2m --image {}", installer("v1.13.9"))).await;
    assert_eq!(talosctl.cluster.sim.node("cp-1").state().release, version("v1.13.9"));

    talosctl.run("cp-2", "reset --timeout 2m --reboot --system-labels-to-wipe STATE,EPHEMERAL").await;
    assert_eq!(node.state().status.stage, Stage::Maintenance);
    let etcd = talosctl.cluster.sim.etcd();
    assert_eq!((etcd.members, etcd.quorum_losses), (vec!["cp-1".to_owned(), "cp-3".to_owned()], 0));
}
