//! The client against Go's TLS, gRPC and COSI servers, which share no assumption with the simulator.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use talforge_config::Role;
use talforge_secrets::bundle;
use talforge_secrets::pki::{Authority, Leaf};

use crate::proto::specs::EtcdSpec;
use crate::{
    Address, ApplyMode, Client, Code, Component, Credentials, Error, Outlook, PodState, Readiness, Volume, Watch,
};

const MODULE: &str = "module peer\ngo 1.25\nrequire github.com/siderolabs/talos/pkg/machinery v1.13.9\n";

#[tokio::test]
#[ignore = "needs Go"]
async fn real_go_server_is_understood() {
    let (folder, secrets) = (tempfile::tempdir().unwrap(), bundle::quick());
    let peer = include_str!("../../testdata/peer.go");
    for (name, text) in
        [("peer.go", peer), ("go.mod", MODULE), ("ca.crt", &secrets.os.crt), ("ca.key", &secrets.os.key)]
    {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let mut go = Command::new("go");
    go.args(["run", "-mod=mod", "."]).current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut peer = go.spawn().expect("go is not installed");
    let line = BufReader::new(peer.stdout.take().unwrap()).lines().next().expect("the peer did not start").unwrap();
    let addresses: Vec<Address> = line.split(' ').map(|address| address.parse().unwrap()).collect();

    let credentials = Credentials::admin(&secrets).unwrap();
    let client = Client::authenticated(&addresses[0], &credentials);
    resources(&client).await;
    disks(&client).await;
    control_plane(&client).await;
    failing_pull(&client).await;
    applies(&Client::via(&addresses[..1], &"fd00::1".parse().unwrap(), &credentials)).await;

    let ask = async |client: Client| client.release().await;
    let stranger = bundle::quick().os;
    let stranger =
        Authority::new(&stranger.crt, &stranger.key).unwrap().issue(&Leaf::client("", &["os:admin"])).unwrap();
    let refused = Credentials::from_pem(&secrets.os.crt, stranger.certificate, stranger.key).unwrap();
    for credentials in [refused, Credentials::admin(&bundle::quick()).unwrap()] {
        assert!(matches!(
            ask(Client::authenticated(&addresses[0], &credentials)).await,
            Err(Error::Certificate { .. })
        ));
    }
    assert!(matches!(ask(Client::maintenance(&addresses[0], None)).await, Err(Error::Configured { .. })));
    assert!(matches!(ask(Client::authenticated(&addresses[1], &credentials)).await, Err(Error::Maintenance { .. })));
    assert_eq!(ask(Client::maintenance(&addresses[1], None)).await, Ok("v1.13.9".parse().ok()));

    assert!(peer.wait().unwrap().success());
    assert!(ask(Client::authenticated(&addresses[0], &credentials)).await.unwrap_err().is_silent());
}

async fn resources(client: &Client) {
    let status = client.machine_status().await.unwrap();
    assert_eq!((status.to_string().as_str(), status.is_ready_but_for_node()), ("running: no CNI", true));
    let identity = client.identity().await.unwrap();
    assert_eq!((identity.uuid.as_deref(), identity.macs), (Some("abcd"), vec!["52:54:00:00:00:ab".to_owned()]));
    let texts = [
        client.schematic().await,
        client.hostname().await,
        client.system_disk().await,
        client.nodename().await,
        client.kubelet_image().await,
        client.active_config().await,
    ];
    let config = "version: v1alpha1 # kept\nmachine: {type: worker}\n";
    assert_eq!(texts.map(|text| text.unwrap().unwrap()), ["abc", "host", "/dev/vda", "node", "kubelet:1", config]);
    assert_eq!(client.persistent_config().await, Ok(None));
    let scheduler = client.component_config(Component::Scheduler).await.unwrap().unwrap();
    assert_eq!((scheduler.image.as_str(), scheduler.version.as_str()), ("scheduler:1", "1"));
    assert_eq!(client.manifests().await.unwrap(), [serde_json::json!({"ports": [53]})]);
}

async fn disks(client: &Client) {
    let (release, volumes) = (client.version().await.unwrap().release, client.volumes().await.unwrap());
    let wiped = client.disks_wiped_with_system(&release, &volumes).await.unwrap();
    assert_eq!(Vec::from_iter(wiped.iter().map(ToString::to_string)), ["/dev/vda (13 GB, QEMU)"]);
    let (id, disk, filesystem) = ("ETCD".to_owned(), "/dev/vda".to_owned(), "xfs".to_owned());
    assert_eq!(client.volumes().await.unwrap(), [Volume { id, disk, filesystem, encrypted: true, ready: true }]);
    assert_eq!(client.failed_volumes().await.unwrap(), [("EPHEMERAL".to_owned(), "no space".to_owned())]);
    assert_eq!(client.secure_boot().await, Ok(Some(true)));
}

async fn control_plane(client: &Client) {
    assert_eq!(client.role().await, Ok(Some(Role::ControlPlane)));
    assert_eq!(client.get::<EtcdSpec>("etcd").await.unwrap().unwrap().spec.image, "etcd:1");
    let wanted = client.wanted_pods().await.unwrap().remove(0);
    assert_eq!((wanted.image.as_str(), wanted.versions["talos.dev/secrets-version"].as_str()), ("scheduler:1", "2"));
    let (component, container) = (Component::Scheduler, "containerd://ab".to_owned());
    assert_eq!(client.pod_states().await.unwrap(), [PodState { component, container, ready: true, restarts: 3 }]);
    assert_eq!(client.awaited_manifests().await.unwrap(), ["https://lab/slow"]);

    let look = async |until| Watch::new(until, Duration::ZERO).look(client).await.unwrap();
    assert_eq!(look(Readiness::Running).await, Outlook::Reached);
    assert_eq!(look(Readiness::Ready).await, Outlook::Waiting(crate::Awaited::new("waiting for its Node", "no CNI")));
}

async fn failing_pull(client: &Client) {
    let error = client.upgrade_legacy_to("lab/installer:v1", &"v1.13.9".parse().unwrap()).await.unwrap_err();
    assert!(error.to_string().ends_with("pull 1: 403 Forbidden") && !error.may_pass(), "{error}");
}

async fn applies(client: &Client) {
    let tried = client.dry_run("text", ApplyMode::Try(Duration::from_secs(90))).await.unwrap();
    assert_eq!((tried.reboots, tried.warnings), (false, vec!["text TRY true 1m30s [fd00::1]".to_owned()]));
    assert!(client.apply("text", ApplyMode::Reboot).await.unwrap().reboots);
    let refusal = client.apply("secret", ApplyMode::NoReboot).await.unwrap_err();
    assert_eq!(refusal.code(), Some(Code::InvalidArgument));
    assert_eq!(refusal.to_string(), "fd00::1 refused ApplyConfiguration: needs a reboot");
}
