//! Telling a machine's states apart, and never talking to one that is not trusted.

use std::time::Duration;

use talforge_api::{Address, Client, Code, Credentials, Error, RebootMode, machine};
use talforge_secrets::pki::{Authority, Leaf};
use talforge_sim::{Fault, Machine, Options, Simulator};

use crate::support::{Cluster, code, secrets, version};

fn credentials(cluster: &Cluster, leaf: &Leaf) -> Credentials {
    let os = &cluster.secrets.os;
    let identity = Authority::new(&os.crt, &os.key).unwrap().issue(leaf).unwrap();
    Credentials::from_pem(&os.crt, identity.certificate, identity.key).unwrap()
}

fn without_address(error: &Error, address: &Address) -> String {
    error.to_string().replace(&address.to_string(), "ADDRESS")
}

#[tokio::test]
async fn maintenance_mode_is_recognised_from_the_handshake_alone() {
    for release in ["v1.4.8", "v1.14.1"] {
        let cluster = Cluster::unconfigured(release, &["cp"]).await;
        assert!(matches!(cluster.client("cp").version().await, Err(Error::Maintenance { .. })), "{release}");
        assert_eq!(cluster.sim.calls(), []);
    }
}

#[tokio::test]
async fn what_maintenance_mode_answers_depends_on_the_release() {
    for (release, tells_release, version_call, reboot_call) in [
        ("v1.9.6", false, Some(Code::Unimplemented), Code::Unimplemented),
        ("v1.12.6", true, Some(Code::Unimplemented), Code::Unimplemented),
        ("v1.13.9", true, None, Code::PermissionDenied),
    ] {
        let cluster = Cluster::unconfigured(release, &["cp"]).await;
        let (client, machine) = (cluster.maintenance("cp"), cluster.sim.node("cp").machine());
        assert_eq!(client.release().await.unwrap(), tells_release.then(|| version(release)));
        assert_eq!(code(client.version().await), version_call);
        assert_eq!(code(client.reboot(RebootMode::Default).await), Some(reboot_call));
        assert_eq!(code(client.active_config().await), Some(Code::PermissionDenied));
        let status = client.machine_status().await.unwrap();
        assert!(status.ready && !status.is_ready());
        let identity = client.identity().await.unwrap();
        assert_eq!((identity.macs, identity.uuid), (vec![machine.mac], Some(machine.uuid)));
        assert_eq!(client.disks().await.unwrap().last().unwrap().device_name, "/dev/sda");
        assert_eq!(client.system_disk().await.unwrap(), None);
    }
}

#[tokio::test]
async fn a_fingerprint_must_match_and_the_first_key_is_kept() {
    let cluster = Cluster::unconfigured("v1.14.1", &["cp", "other"]).await;
    let node = cluster.sim.node("cp");
    let printed = node.state().fingerprint.unwrap().to_string();
    assert!(Client::maintenance(&node.address(), Some(printed.parse().unwrap())).version().await.is_ok());
    let wrong = Client::maintenance(&node.address(), cluster.sim.node("other").state().fingerprint);
    assert!(matches!(wrong.version().await, Err(Error::Certificate { .. })));

    let trusting = cluster.maintenance("cp");
    trusting.version().await.unwrap();
    node.inject(Fault::PowerOff);
    node.heal();
    cluster.until(|| node.state().boots == 2).await;
    let applied = trusting.apply(&cluster.config("cp", ""), talforge_api::ApplyMode::Auto).await;
    assert!(matches!(applied, Err(Error::Certificate { .. })), "{applied:?}");
    assert_eq!(cluster.sim.calls().len(), 2);
}

#[tokio::test]
async fn a_certificate_error_never_leads_to_an_unauthenticated_call() {
    let cluster = Cluster::ready("v1.14.1", &["cp"]).await;
    let address = cluster.sim.node("cp").address();
    let stranger = machine::Driver::new(address.clone(), Credentials::admin(&secrets()).unwrap());
    let Err(machine::Error::Call(error)) = stranger.apply("anything").await else { panic!() };
    insta::assert_snapshot!(without_address(&error, &address),
        @"ADDRESS failed the certificate check: it is not signed by this cluster's CA, so it may belong to another cluster, or the CA has been rotated");
    assert!(matches!(cluster.maintenance("cp").disks().await, Err(Error::Configured { .. })));

    cluster.sim.node("cp").inject(Fault::WrongCertificate);
    assert!(matches!(cluster.client("cp").version().await, Err(Error::Certificate { .. })));
    assert_eq!(cluster.sim.calls(), []);
}

#[tokio::test]
async fn a_client_certificate_is_judged_by_its_purpose_and_its_role() {
    let cluster = Cluster::ready("v1.14.1", &["cp"]).await;
    let address = cluster.sim.node("cp").address();
    let server = Client::authenticated(&address, &credentials(&cluster, &Leaf::server("x", &["x"])));
    let error = server.version().await.unwrap_err();
    assert!(
        matches!(&error, Error::Certificate { reason, .. } if reason.contains("our client certificate")),
        "{error}"
    );

    let reader = Client::authenticated(&address, &credentials(&cluster, &Leaf::client("", &["os:reader"])));
    assert!(reader.machine_status().await.unwrap().is_ready());
    assert_eq!(code(reader.active_config().await), Some(Code::PermissionDenied));
    insta::assert_snapshot!(without_address(&reader.read("/proc/cmdline").await.unwrap_err(), &address),
        @"ADDRESS refused Read: not authorized");
    assert!(talforge_api::is_kernel_boot_id(&reader.boot_id().await.unwrap()));

    let backup = Client::authenticated(&address, &credentials(&cluster, &Leaf::client("", &["os:etcd:backup"])));
    assert!(backup.etcd_status().await.is_ok() && backup.etcd_snapshot(Vec::new()).await.is_ok());
    assert_eq!(code(backup.version().await), Some(Code::PermissionDenied));
    assert_eq!(code(reader.etcd_snapshot(Vec::new()).await), Some(Code::PermissionDenied));
}

#[tokio::test]
async fn silence_says_whether_the_request_may_have_arrived() {
    let cluster = Cluster::ready("v1.14.1", &["cp", "worker"]).await;
    let node = cluster.sim.node("worker");
    for fault in [Fault::Silent, Fault::DropOff] {
        node.inject(fault);
        let answer = cluster.client("worker").with_timeout(Duration::from_millis(200)).version().await;
        assert!(matches!(answer, Err(Error::Silent { sent: false, .. })), "{fault}: {answer:?}");
        node.heal();
    }
    node.inject(Fault::LoseReply);
    assert!(matches!(
        cluster.client("worker").reboot(RebootMode::Default).await,
        Err(Error::Silent { sent: true, .. })
    ));
    cluster.until_ready("worker", 3).await;
    assert_eq!(cluster.changes(), ["Reboot"]);
}

#[tokio::test]
async fn a_machine_is_reached_through_a_control_plane_and_through_nothing_else() {
    let cluster = Cluster::unconfigured("v1.13.9", &["cp", "worker", "new"]).await;
    cluster.sim.provision(&["cp", "worker"].map(|name| (name, cluster.config(name, "")))).await.unwrap();
    let address = |name| cluster.sim.node(name).address();
    let via = |proxies: &[&'static str], name| {
        Client::via(
            &proxies.iter().map(|proxy| address(proxy)).collect::<Vec<_>>(),
            &address(name),
            &cluster.credentials,
        )
    };
    assert_eq!(code(via(&["worker"], "cp").version().await), Some(Code::PermissionDenied));
    assert!(matches!(via(&["new"], "worker").version().await, Err(Error::Silent { sent: false, .. })));
    assert!(matches!(via(&["cp"], "new").version().await, Err(Error::Certificate { .. })));
    assert_eq!(cluster.sim.calls(), []);

    cluster.sim.node("worker").inject(Fault::Firewalled);
    assert!(cluster.client("worker").version().await.unwrap_err().is_silent());
    assert_eq!(via(&["new", "cp"], "worker").hostname().await.unwrap().as_deref(), Some("worker"));
    assert_eq!(cluster.sim.calls()[0].proxy.as_deref(), Some("cp"));
    cluster.sim.node("worker").inject(Fault::PowerOff);
    assert!(via(&["cp"], "worker").version().await.unwrap_err().is_silent());
}

#[tokio::test]
async fn the_simulator_stays_on_loopback() {
    let machine = Machine { address: "192.0.2.1:50000".parse().unwrap(), ..Machine::new("cp", version("v1.14.1")) };
    let error = Simulator::start(Options { machines: vec![machine], ..Options::default() }).await.err().unwrap();
    insta::assert_snapshot!(error, @"cp is at 192.0.2.1:50000, but the simulator only uses loopback addresses");
}
