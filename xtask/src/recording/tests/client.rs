//! What the client must make of each recorded moment.

use std::time::Duration;

use talforge_api::bootstrap::{Survey, survey};
use talforge_api::install::{self, Choice};
use talforge_api::{Code, Component, Error, EtcdData, Outlook, Readiness, Watch};
use talforge_config::{Base, Config, KubernetesVersion, Role, Version};

use super::raw::{API_SERVER, text};
use super::replay::Replay;
use super::{Recording, recordings};
use crate::recording::timeline::{Mode, Moment};

/// The whole moments that match, each with its place for a failure's message. There must be some.
#[track_caller]
fn moments(recording: &Recording, matches: impl Fn(&Moment) -> bool) -> Vec<(String, &Moment)> {
    let chosen = recording.timeline.0.iter().filter(|(_, moment)| moment.is_whole() && matches(moment));
    let chosen: Vec<_> = chosen.map(|(second, moment)| (format!("{recording} at {second}"), moment)).collect();
    assert!(!chosen.is_empty(), "{recording} has no such moment");
    chosen
}

/// What one wait says at each moment. It has no grace, so it gives up on anything that it would ever give up on.
async fn outlooks(recording: &Recording) -> Vec<(String, &Moment, Outlook)> {
    let (mut watch, mut outlooks) = (Watch::new(Readiness::Ready, Duration::ZERO), Vec::new());
    for (second, moment) in &recording.timeline.0 {
        let place = format!("{recording} at {second}");
        match watch.look(&Replay::start(moment).await.client).await {
            Ok(outlook) => outlooks.push((place, moment, outlook)),
            Err(Error::Maintenance { .. }) => assert_eq!(moment.mode, Mode::Maintenance, "{place}"),
            Err(error) => assert!(error.may_pass() && !moment.is_whole(), "{place}: {error}"),
        }
    }
    outlooks
}

/// The reasons with which a wait gives up. There must be some.
#[track_caller]
fn despairs(recording: &Recording, outlooks: &[(String, &Moment, Outlook)]) -> Vec<String> {
    let mut reasons = Vec::new();
    for (.., outlook) in outlooks {
        if let Outlook::Hopeless(reason) = outlook {
            reasons.push(reason.clone());
        }
    }
    assert!(!reasons.is_empty(), "{recording}: the wait never gives up");
    reasons
}

/// The reason with which a wait first gives up. By the end, when the project is mended, it must have hope again.
async fn despair_until_mended(recording: &Recording) -> String {
    let outlooks = outlooks(recording).await;
    let (place, _, last) = outlooks.last().unwrap();
    assert!(matches!(last, Outlook::Waiting(_)), "{place}: {last:?}");
    despairs(recording, &outlooks).remove(0)
}

#[tokio::test]
async fn a_wait_ends_when_the_node_is_well_and_never_gives_up_on_the_way() {
    let healthy =
        ["control-plane", "worker", "bootstrap", "join", "reboot", "upgrade", "kubernetes-upgrade", "recover"];
    for recording in recordings(&healthy) {
        for (place, moment, outlook) in outlooks(&recording).await {
            let is_well = if recording.name == "worker" { moment.claims_ready() } else { moment.serves() };
            assert!(!matches!(outlook, Outlook::Hopeless(_)), "{place}: {outlook:?}");
            assert_eq!(outlook == Outlook::Reached, is_well, "{place}: {outlook:?}");
        }
    }
}

#[tokio::test]
async fn a_wait_gives_up_on_a_missing_installer_and_not_on_the_mended_install() {
    for recording in recordings(&["missing-installer"]) {
        let reason = despair_until_mended(&recording).await;
        assert!(reason.contains("missing/installer") && reason.ends_with("not found"), "{recording}: {reason}");
    }
}

#[tokio::test]
async fn a_wait_gives_up_for_as_long_as_no_time_server_answers() {
    for recording in recordings(&["blocked-time"]) {
        let outlooks = outlooks(&recording).await;
        for (place, moment, outlook) in &outlooks {
            assert_eq!(matches!(outlook, Outlook::Hopeless(_)), moment.lacks("time"), "{place}: {outlook:?}");
        }
        let has_cause = |outlook: &Outlook| matches!(outlook, Outlook::Hopeless(why) if why.contains("i/o timeout"));
        assert!(outlooks.iter().any(|(.., outlook)| has_cause(outlook)), "{recording}: no reason has the cause");
    }
}

#[tokio::test]
async fn a_wait_gives_up_on_a_key_that_the_machine_cannot_make_and_not_on_the_mended_one() {
    for recording in recordings(&["bad-disk-key"]) {
        let reason = despair_until_mended(&recording).await;
        assert!(reason.starts_with("the volume STATE failed") && reason.contains("entropy check failed"), "{reason}");
    }
}

#[tokio::test]
async fn a_wait_gives_up_on_a_crashing_api_server_of_which_talos_hears_no_more() {
    for recording in recordings(&["broken-api-server"]) {
        let reasons = despairs(&recording, &outlooks(&recording).await);
        assert!(reasons.iter().all(|reason| reason.starts_with("kube-apiserver keeps crashing")), "{reasons:#?}");
        assert!(reasons.iter().any(|reason| reason.contains("its container has exited")), "{reasons:#?}");
    }
}

#[tokio::test]
async fn a_bad_audit_policy_shows_in_the_wanted_pod_while_the_old_one_is_still_ready() {
    for recording in recordings(&["broken-api-server"]) {
        let read = async |moment| {
            let replay = Replay::start(moment).await;
            let wanted = replay.client.wanted_pods().await.unwrap();
            let states = replay.client.pod_states().await.unwrap();
            let wanted = wanted.into_iter().find(|pod| pod.component == Component::ApiServer).unwrap();
            (wanted.versions, states.into_iter().find(|pod| pod.component == Component::ApiServer).unwrap())
        };
        let first = moments(&recording, |_| true)[0].1;
        let changed = moments(&recording, |moment| moment.static_pod(API_SERVER) != first.static_pod(API_SERVER))[0].1;
        let ((before, old), (after, still)) = (read(first).await, read(changed).await);

        let moved = before.iter().filter(|(key, value)| after[*key] != **value).map(|(key, _)| key);
        assert_eq!(Vec::from_iter(moved), ["talos.dev/config-file-version"], "{recording}");
        assert!(old.ready && old.container.starts_with("containerd://") && still == old, "{recording}: {still:?}");
    }
}

#[tokio::test]
async fn a_machine_with_data_never_looks_empty() {
    for recording in recordings(&["reboot", "upgrade"]) {
        for (place, moment) in moments(&recording, |_| true) {
            assert_ne!(Replay::start(moment).await.client.etcd_data().await.unwrap(), EtcdData::Empty, "{place}");
        }
    }
}

#[tokio::test]
async fn etcd_is_empty_only_until_a_bootstrap_is_accepted() {
    for recording in recordings(&["control-plane", "bootstrap", "blocked-time"]) {
        let mut seen = Vec::new();
        for (place, moment) in moments(&recording, |moment| moment.mode == Mode::Configured) {
            let replay = Replay::start(moment).await;
            let data = replay.client.etcd_data().await.unwrap();
            let is_accepted = moment.has_logged("Bootstrap requested") || moment.stage_name() == "running";
            match data {
                _ if is_accepted => assert_eq!(data, EtcdData::Present, "{place}"),
                EtcdData::Empty => assert_eq!(moment.service_state("etcd"), Some("Preparing"), "{place}"),
                EtcdData::Present | EtcdData::Unknown(_) => {}
            }
            assert!(!replay.client.etcd_gave_up().await.unwrap(), "{place}");
            seen.push(data);
        }
        let founded = seen.iter().position(|data| *data == EtcdData::Present).unwrap();
        assert!(founded > 0 && seen[founded..].iter().all(|data| *data == EtcdData::Present), "{recording}: {seen:?}");
    }
}

#[tokio::test]
async fn a_bootstrap_that_still_waits_for_its_image_counts_as_data() {
    for recording in recordings(&["bootstrap"]) {
        let looks_new = |moment: &Moment| {
            moment.service_state("etcd") == Some("Preparing") && moment.files("etcd-folder").is_empty()
        };
        for (place, moment) in
            moments(&recording, |moment| looks_new(moment) && moment.has_logged("Bootstrap requested"))
        {
            let replay = Replay::start(moment).await;
            assert_eq!(survey(&[("cp-1", &replay.client)], &[]).await, Survey::Founded, "{place}");
        }
    }
}

#[tokio::test]
async fn only_a_machine_that_never_ran_may_found_a_cluster() {
    let awaits_bootstrap = |moment: &Moment| {
        moment.service_state("etcd") == Some("Preparing")
            && moment.stage_name() == "booting"
            && moment.files("etcd-folder").is_empty()
    };
    for recording in recordings(&["missing-installer"]) {
        let (place, moment) = moments(&recording, awaits_bootstrap).pop().unwrap();
        let replay = Replay::start(moment).await;
        assert_eq!(survey(&[("cp-1", &replay.client)], &[]).await, Survey::Empty, "{place}");
    }
    for recording in recordings(&["control-plane", "worker"]) {
        let (place, moment) = moments(&recording, Moment::claims_ready).pop().unwrap();
        assert!(Replay::start(moment).await.client.earlier_life().await.unwrap().is_some(), "{place}");
    }
}

#[tokio::test]
async fn a_blank_machine_tells_its_release_and_its_disks() {
    let secrets = talforge_secrets::bundle::quick();
    for recording in recordings(&["control-plane", "worker", "missing-installer"]) {
        let (place, moment) = moments(&recording, |moment| moment.mode == Mode::Maintenance).remove(0);
        let replay = Replay::start(moment).await;
        assert!(matches!(replay.client.version().await, Err(Error::Maintenance { .. })), "{place}");

        let client = replay.maintenance_client();
        let release: Version = recording.release.parse().unwrap();
        assert_eq!(client.release().await.unwrap().as_ref(), Some(&release), "{place}");
        assert_eq!(client.system_disk().await.unwrap(), None, "{place}");
        assert_eq!(client.volumes().await.unwrap(), [], "{place}");
        assert_eq!(client.role().await.unwrap(), None, "{place}");
        assert_eq!(client.identity().await.unwrap().macs.len(), 1, "{place}");
        assert!(client.schematic().await.unwrap().is_some_and(|id| id.len() == 64), "{place}");

        let (disks, kubernetes) = (client.block_devices().await.unwrap(), KubernetesVersion::new(1, 34, 0));
        let choice = |install_disk| {
            let base = Base::new(Role::Worker, release.contract(), "e2e", "https://cp:6443", &kubernetes, &secrets);
            install::disk(&Config::generate(&Base { install_disk, ..base }, &release).unwrap(), &disks)
        };
        assert!(matches!(choice("/dev/sda"), Choice::Disk(disk) if disk.path == "/dev/sda" && !disk.model.is_empty()));
        for unusable in ["/dev/nvme0n1", "/dev/loop0"] {
            let Choice::Missing(why) = choice(unusable) else { panic!("{place}: {unusable} was chosen") };
            let offered = why.split_once("; it has ").unwrap().1;
            assert!(offered.contains("/dev/sda") && offered.contains("/dev/vda") && !offered.contains("loop"), "{why}");
        }
    }
}

#[tokio::test]
async fn a_ready_node_tells_who_it_is_and_what_it_holds() {
    for recording in recordings(&["control-plane", "worker"]) {
        let (place, moment) = moments(&recording, Moment::claims_ready).pop().unwrap();
        let replay = Replay::start(moment).await;
        let client = &replay.client;
        let is_worker = recording.name == "worker";
        let (name, role) = if is_worker { ("worker-1", Role::Worker) } else { ("cp-1", Role::ControlPlane) };

        assert_eq!(client.role().await.unwrap(), Some(role), "{place}");
        assert_eq!(client.hostname().await.unwrap().as_deref(), Some(name), "{place}");
        assert_eq!(client.nodename().await.unwrap().as_deref(), Some(name), "{place}");
        assert!(client.node_status().await.unwrap().unwrap().node_ready, "{place}");
        assert!(client.kubelet().await.unwrap().unwrap().started.is_some(), "{place}");
        assert_eq!(client.boot_id().await.unwrap(), text(&moment.parts("boot-id")[0]["2"]).trim(), "{place}");
        assert_eq!(client.read("/no-such-file").await.unwrap_err().code(), Some(Code::NotFound), "{place}");
        assert_eq!(client.secure_boot().await.unwrap(), Some(false), "{place}");
        assert_eq!(client.system_disk().await.unwrap().as_deref(), Some("/dev/sda"), "{place}");

        let volumes = client.volumes().await.unwrap();
        let has_own_etcd = !is_worker && recording.release.starts_with("v1.14");
        let expected = ["EPHEMERAL", "ETCD", "META", "STATE"].into_iter().filter(|id| *id != "ETCD" || has_own_etcd);
        assert_eq!(Vec::from_iter(volumes.iter().map(|volume| &volume.id)), Vec::from_iter(expected), "{place}");
        assert!(volumes.iter().all(|volume| volume.disk == "/dev/sda" && !volume.encrypted), "{place}: {volumes:?}");

        let wanted: Vec<_> = client.wanted_pods().await.unwrap().iter().map(|pod| pod.component).collect();
        assert_eq!(wanted, if is_worker { &[][..] } else { &Component::ALL }, "{place}");
        if is_worker {
            assert_eq!(client.etcd_members().await.unwrap_err().code(), Some(Code::Unimplemented), "{place}");
        } else {
            let (members, status) = (client.etcd_members().await.unwrap(), client.etcd_status().await.unwrap());
            assert_eq!(Vec::from_iter(members.iter().map(|m| (m.id, m.hostname.as_str()))), [(status.leader, name)]);
        }
    }
}
