//! The client against Go's TLS, gRPC and COSI servers, which share no assumption with the simulator.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use talforge_secrets::bundle;
use talforge_secrets::pki::{Authority, Leaf};

use crate::{Address, ApplyMode, Client, Code, Component, Credentials, Error};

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
    resources(&Client::authenticated(&addresses[0], &credentials)).await;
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

async fn applies(client: &Client) {
    let tried = client.dry_run("text", ApplyMode::Try(Duration::from_secs(90))).await.unwrap();
    assert_eq!((tried.reboots, tried.warnings), (false, vec!["text TRY true 1m30s [fd00::1]".to_owned()]));
    assert!(client.apply("text", ApplyMode::Reboot).await.unwrap().reboots);
    let refusal = client.apply("secret", ApplyMode::NoReboot).await.unwrap_err();
    assert_eq!(refusal.code(), Some(Code::InvalidArgument));
    assert_eq!(refusal.to_string(), "fd00::1 refused ApplyConfiguration: needs a reboot");
}
