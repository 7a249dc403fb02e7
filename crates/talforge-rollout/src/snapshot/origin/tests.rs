use std::sync::LazyLock;

use serde_json::json;
use talforge_secrets::bundle;
use talforge_sim::RealKubernetes;

use super::*;
use crate::tests::lab::{SECRETS, kubernetes_ca};

const PAGE: usize = 4096;
const OTHER_KEY: &[u8] = b"/registry/configmaps/apps/kube-root-ca.crt";
static STRANGER: LazyLock<Secrets> = LazyLock::new(bundle::quick);

/// A key and its new value. `None` deletes it.
type Change = (&'static [u8], Option<Vec<u8>>);

fn bytes_field(number: u8, bytes: &[u8]) -> Vec<u8> {
    let length = bytes.len();
    [&[number << 3 | 2, length as u8 | 0x80, (length >> 7) as u8], bytes].concat()
}

fn config_map(data: &[(&str, &str)]) -> Option<Vec<u8>> {
    let entry = |(name, value): &(&str, &str)| {
        bytes_field(2, &[bytes_field(1, name.as_bytes()), bytes_field(2, value.as_bytes())].concat())
    };
    Some([b"k8s\0".to_vec(), bytes_field(2, &data.iter().flat_map(entry).collect::<Vec<_>>())].concat())
}

fn issuer(secrets: &Secrets) -> Change {
    (ISSUER.key, config_map(&[("ca.crt", &secrets.kubernetes.crt)]))
}

fn accepted(all: &[&Secrets]) -> Change {
    let bundle: String = all.iter().map(|secrets| secrets.kubernetes.crt.as_str()).collect();
    let front_proxy = ("requestheader-client-ca-file", SECRETS.aggregator.crt.as_str());
    (ACCEPTED.key, config_map(&[front_proxy, ("client-ca-file", &bundle)]))
}

fn page(kind: u16, count: usize, body: &[u8]) -> Vec<u8> {
    let mut page = [&[0; 8][..], &kind.to_le_bytes(), &(count as u16).to_le_bytes(), &[0; 4], body].concat();
    assert!(page.len() <= PAGE);
    page.resize(PAGE, 0);
    page
}

fn leaf(key: &[u8], value: &[u8]) -> Vec<u8> {
    let element = [0, 16, key.len() as u32, value.len() as u32].map(u32::to_le_bytes).concat();
    page(2, 1, &[&element, key, value].concat())
}

fn change_page(change: &Change) -> Vec<u8> {
    let (key, value) = change;
    let record = [bytes_field(1, key), vec![2 << 3, 7], bytes_field(5, value.as_deref().unwrap_or_default())].concat();
    leaf(&vec![0; REVISION_LENGTH + usize::from(value.is_none())], &record)
}

/// Two meta pages, the list of buckets, a branch, and a leaf for each change.
fn database(changes: &[Change]) -> Vec<u8> {
    let mut meta = [0xED0C_DAED, 2, PAGE as u32, 0].map(u32::to_le_bytes).concat();
    meta.extend([2u64, 0, 0, 0, 1].map(u64::to_le_bytes).concat());
    meta.extend(bolt::fnv1a(&meta).to_le_bytes());
    let children: Vec<u8> = (4..4 + changes.len() as u64).flat_map(|id| [0, id]).flat_map(u64::to_le_bytes).collect();
    let buckets = leaf(b"key", &[3u64, 0].map(u64::to_le_bytes).concat());
    let head = [page(4, 0, &meta), page(4, 0, &meta), buckets, page(1, changes.len(), &children)];
    head.into_iter().chain(changes.iter().map(change_page)).flatten().collect()
}

fn origin(file: Vec<u8>) -> Origin {
    Authorities::read(&mut std::io::Cursor::new(&file), file.len() as u64).origin(&SECRETS)
}

#[test]
fn the_ca_that_the_cluster_last_published_decides() {
    let as_json = json!({"data": {"ca.crt": SECRETS.kubernetes.crt}}).to_string().into_bytes();
    let cases = [
        (vec![issuer(&SECRETS)], Origin::Ours),
        (vec![(ISSUER.key, Some(as_json))], Origin::Ours),
        (vec![accepted(&[&SECRETS])], Origin::Ours),
        (vec![issuer(&STRANGER), issuer(&SECRETS), accepted(&[&STRANGER, &SECRETS])], Origin::Ours),
        (vec![issuer(&SECRETS), issuer(&STRANGER)], Origin::Foreign),
        (vec![accepted(&[&STRANGER])], Origin::Foreign),
        (vec![issuer(&STRANGER), accepted(&[&SECRETS, &STRANGER])], Origin::Unknown),
        (vec![accepted(&[&SECRETS, &STRANGER])], Origin::Unknown),
        (vec![issuer(&STRANGER), (ISSUER.key, None)], Origin::Unknown),
        (vec![(ISSUER.key, Some(b"k8s:enc:secretbox:v1:key:...".into()))], Origin::Unknown),
        (vec![], Origin::Unknown),
    ];
    for (index, (changes, expected)) in cases.into_iter().enumerate() {
        assert_eq!(origin(database(&changes)), expected, "case {index}");
    }
}

#[test]
fn a_ca_that_is_only_stored_or_was_freed_is_no_evidence() {
    let stored = |secrets| (OTHER_KEY, issuer(secrets).1);
    assert_eq!(origin(database(&[issuer(&STRANGER), stored(&SECRETS)])), Origin::Foreign);
    assert_eq!(origin(database(&[stored(&SECRETS)])), Origin::Unknown);
    assert_eq!(origin(database(&[stored(&STRANGER)])), Origin::Unknown);
    assert_eq!(origin([database(&[issuer(&STRANGER)]), change_page(&issuer(&SECRETS))].concat()), Origin::Foreign);
}

#[test]
fn damage_causes_no_panic_no_loop_and_no_false_claim() {
    let file = database(&[issuer(&STRANGER), accepted(&[&STRANGER])]);
    let mut looped = file.clone();
    looped[3 * PAGE + 24] = 3;
    assert_eq!(origin(looped), Origin::Unknown);
    for length in (0..5 * PAGE).step_by(61) {
        assert_eq!(origin(file[..length].to_vec()), Origin::Unknown);
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut damaged = file.clone();
        for _ in 0..3 {
            damaged[random.usize(..file.len() / PAGE) * PAGE + random.usize(..128)] = random.u8(..);
        }
        assert_ne!(origin(damaged), Origin::Ours);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, etcdctl and kube-apiserver"]
async fn real_snapshots_show_their_origin() {
    let server = RealKubernetes::start(&kubernetes_ca()).await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let origins = || {
        let (path, endpoint) = (folder.path().join("db"), format!("--endpoints=http://{}", server.etcd_address()));
        let saved = std::process::Command::new("etcdctl").args([&endpoint, "snapshot", "save"]).arg(&path).output();
        assert!(saved.as_ref().unwrap().status.success(), "{saved:?}");
        let snapshot = crate::snapshot::Snapshot::read(&path, false, &talforge_secrets::sops::Keys::none()).unwrap();
        // Talos logs this revision when it restores.
        let status = std::process::Command::new("etcdctl").args(["snapshot", "status", "-wjson"]).arg(&path).output();
        let status: serde_json::Value = serde_json::from_slice(&status.unwrap().stdout).unwrap();
        assert_eq!(snapshot.revision(), Some(status["revision"].as_u64().unwrap()));
        (snapshot.origin(&SECRETS), snapshot.origin(&STRANGER))
    };
    let kubernetes = crate::kubernetes::tests::client(server.address());
    let publish = async |namespace: &str, secrets: &Secrets| {
        let metadata = json!({"name": "kube-root-ca.crt", "namespace": namespace});
        let data = json!({"ca.crt": secrets.kubernetes.crt});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        kubernetes.sync_manifests(&[object]).await.unwrap();
    };
    publish("default", &STRANGER).await;
    // The API server publishes its client CA a moment after it is ready.
    for _ in 0..60 {
        if origins().0 != Origin::Unknown {
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    }
    assert_eq!(origins(), (Origin::Ours, Origin::Foreign));
    // No controller manager runs, so this stands in for it: first as in a rotation, then as after a way back.
    publish("kube-system", &STRANGER).await;
    assert_eq!(origins(), (Origin::Unknown, Origin::Ours));
    publish("kube-system", &SECRETS).await;
    assert_eq!(origins(), (Origin::Ours, Origin::Foreign));
}
