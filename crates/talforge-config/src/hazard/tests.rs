//! Each row of the table, on base configs of both layouts.

use super::*;
use crate::{Base, Contract, KeyPair, Patch, Redactor, Secrets, Source, diff, go};

const NODE_KEY: &str = "{slot: 0, nodeID: {}}";
const STATIC_KEY: &str = "{slot: 1, static: {passphrase: example}}";
const SCHEMATIC: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";

fn pem(contents: &str) -> String {
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", go::base64::encode(contents))
}

pub(crate) fn secrets() -> Secrets {
    let pair = |name: &str| KeyPair { crt: pem(name), key: pem(&format!("key of {name}")) };
    Secrets {
        cluster_id: "id".into(),
        cluster_secret: "secret".into(),
        bootstrap_token: "abcdef.0123456789abcdef".into(),
        aescbc_secret: String::new(),
        secretbox_secret: "box".into(),
        trustd_token: "token".into(),
        etcd: pair("etcd"),
        kubernetes: pair("kubernetes"),
        aggregator: pair("aggregator"),
        service_account: pair("accounts"),
        os: pair("os"),
    }
}

/// A control plane's base. A patch that does not start with a brace is a kind and then its fields.
fn generate(release: u32, contract: u32, secrets: &Secrets, patches: &[&str]) -> Config {
    let (release, kubernetes) = (Version::new(1, release, 0), crate::KubernetesVersion::new(1, 33, 0));
    let base = Base::new(Role::ControlPlane, Contract::v1(contract), "lab", "https://a:6443", &kubernetes, secrets);
    let mut config = Config::generate(&base, &release).unwrap();
    for patch in patches {
        let text = match patch.split_once(' ') {
            Some((kind, fields)) if !patch.starts_with('{') => {
                format!("{{apiVersion: v1alpha1, kind: {kind}, {fields}}}")
            }
            _ => (*patch).to_owned(),
        };
        config.apply(&Patch::parse(&Source::new("patch", text), &release).unwrap()).unwrap();
    }
    config
}

fn config(release: u32, patches: &[&str]) -> Config {
    generate(release, release, &secrets(), patches)
}

/// The newest release with the layout before documents.
fn legacy(patches: &[&str]) -> Config {
    generate(14, 11, &secrets(), patches)
}

fn machine(config: &Config) -> MachineState<'_> {
    MachineState::new(Role::ControlPlane, config.release())
}

fn judged(old: &Config, new: &Config) -> Vec<Hazard> {
    of_config(old, new, &machine(old))
}

/// `expected` has each hazard's verdict and a part of its message.
#[track_caller]
fn assert_finds(found: Vec<Hazard>, expected: &[(Verdict, &str)]) {
    let is_expected = |(hazard, (verdict, text)): (&Hazard, &(Verdict, &str))| {
        hazard.verdict == *verdict && hazard.message.contains(text)
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_expected), "{found:#?}");
}

fn encrypted(volume: &str, keys: &[&str]) -> String {
    format!("{volume}, encryption: {{provider: luks2, keys: [{}]}}", keys.join(", "))
}

fn ephemeral(keys: &[&str]) -> Config {
    config(13, &[&encrypted("VolumeConfig name: EPHEMERAL", keys)])
}

fn with_volume<'a>(config: &'a Config, id: &str, is_open: bool, encrypted: bool) -> MachineState<'a> {
    let volume = Volume { id: id.to_owned(), is_open, encrypted, filesystem: "xfs".to_owned() };
    MachineState { volumes: Some(vec![volume]), ..machine(config) }
}

#[test]
fn a_value_that_moves_to_the_other_layout_is_no_change() {
    let old = legacy(&[
        "{machine: {env: {A: b}, kubelet: {registerWithFQDN: true}, network: {hostname: a.example}}}",
        "{machine: {systemDiskEncryption: {ephemeral: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}}}}",
        "{machine: {kernel: {modules: [{name: zfs, parameters: [a=1]}]}, udev: {rules: [a]}}}",
        "{cluster: {network: {podSubnets: [10.1.0.0/16], dnsDomain: lab}, proxy: {mode: nftables}}}",
    ]);
    let new = config(
        14,
        &[
            "EnvironmentConfig variables: {A: b}",
            "KubeNodeConfig registerWithFQDN: true",
            "HostnameConfig auto: 'off', hostname: a.example",
            &encrypted("VolumeConfig name: EPHEMERAL", &[NODE_KEY]),
            "KernelModuleConfig name: zfs, parameters: [a=1]",
            "UdevRulesConfig rules: [a]",
            "KubeNetworkConfig podSubnets: [10.1.0.0/16], dnsDomain: lab",
            "SecurityProfileConfig workloadIsolation: false",
        ],
    );
    assert_finds(judged(&old, &new), &[]);
    assert_finds(judged(&new, &old), &[]);
}

#[test]
fn what_workloads_rely_on_disrupts_in_either_layout_and_only_in_a_cluster() {
    let cases = [
        ("pod subnets", "network: {podSubnets: [10.1.0.0/16]}", "KubeNetworkConfig podSubnets: [10.1.0.0/16]"),
        ("service", "network: {serviceSubnets: [10.1.0.0/16]}", "KubeNetworkConfig serviceSubnets: [10.1.0.0/16]"),
        ("DNS domain", "network: {dnsDomain: lab}", "KubeNetworkConfig dnsDomain: lab"),
        ("CNI", "network: {cni: {name: none}}", "KubeFlannelCNIConfig backendType: host-gw"),
        ("port", "controlPlane: {localAPIServerPort: 443}", "KubeAPIServerConfig apiPort: 443"),
        ("kube-proxy is", "proxy: {disabled: true}", "KubeProxyConfig enabled: false"),
        ("mode", "proxy: {mode: ipvs}", "KubeProxyConfig mode: ipvs"),
        ("CoreDNS", "coreDNS: {disabled: true}", "KubeCoreDNSConfig enabled: false"),
        ("cluster's id", "id: other", "DiscoveryIdentityConfig clusterID: other"),
        (
            "issuer",
            "apiServer: {extraArgs: {service-account-issuer: 'https://b'}}",
            "KubeServiceAccountConfig issuer: {issuerURL: 'https://b'}",
        ),
    ];
    let isolated = "SecurityProfileConfig workloadIsolation: false";
    for (text, section, document) in cases {
        let changed = [legacy(&[&format!("{{cluster: {{{section}}}}}")]), config(14, &[isolated, document])];
        for old in [legacy(&[]), config(14, &[isolated])] {
            for new in &changed {
                assert_finds(judged(&old, new), &[(Verdict::Disrupt, text)]);
                assert_finds(of_config(&old, new, &MachineState { in_cluster: false, ..machine(&old) }), &[]);
            }
        }
    }
}

#[test]
fn the_legacy_endpoint_is_the_issuer_too_and_an_issuer_that_stays_accepted_breaks_nothing() {
    let moved = legacy(&["{cluster: {controlPlane: {endpoint: 'https://b:6443'}}}"]);
    assert_finds(judged(&legacy(&[]), &moved), &[(Verdict::Disrupt, "endpoint"), (Verdict::Disrupt, "issuer")]);

    let issuer = "KubeServiceAccountConfig issuer: {issuerURL: 'https://b'}, accepted: {issuers: ['https://a:6443']}";
    let audiences = "KubeServiceAccountConfig accepted: {audiences: ['https://b', 'https://a:6443']}";
    assert_finds(judged(&config(14, &[]), &config(14, &[issuer])), &[(Verdict::Disrupt, "audience")]);
    assert_finds(judged(&config(14, &[]), &config(14, &[issuer, audiences])), &[]);
}

#[test]
fn a_volume_that_exists_is_neither_encrypted_nor_decrypted() {
    let (plain, locked) = (config(13, &[]), ephemeral(&[NODE_KEY]));
    assert_finds(judged(&plain, &locked), &[(Verdict::Refuse, "cannot encrypt one that exists")]);
    assert_finds(judged(&locked, &plain), &[(Verdict::Refuse, "cannot decrypt one that exists")]);
    let state = legacy(&["{machine: {systemDiskEncryption: {state: {provider: luks2, keys: [{nodeID: {}}]}}}}"]);
    assert_finds(judged(&legacy(&[]), &state), &[(Verdict::Refuse, "STATE is not encrypted")]);

    assert_finds(of_config(&plain, &locked, &MachineState { volumes: Some(Vec::new()), ..machine(&plain) }), &[]);
    assert_finds(judged(&plain, &config(13, &[&encrypted("UserVolumeConfig name: new", &[NODE_KEY])])), &[]);
}

#[test]
fn a_disk_key_is_rotated_in_two_reboots_in_every_kind_of_volume() {
    for kind in
        ["VolumeConfig name: STATE", "UserVolumeConfig name: a", "RawVolumeConfig name: a", "SwapVolumeConfig name: a"]
    {
        let [first, both, second] =
            [&[NODE_KEY][..], &[NODE_KEY, STATIC_KEY], &[STATIC_KEY]].map(|keys| config(13, &[&encrypted(kind, keys)]));
        assert_finds(judged(&first, &both), &[(Verdict::Reboot, "the encryption of")]);
        assert_finds(judged(&both, &second), &[(Verdict::Reboot, "the encryption of"), (Verdict::DropKey, "slot 0")]);
        assert_finds(judged(&first, &second), &[(Verdict::Refuse, "add the new key in another slot")]);
    }
    for other in ["{slot: 1, nodeID: {}}", "{slot: 0, nodeID: {}, lockToState: true}"] {
        assert_finds(judged(&ephemeral(&[NODE_KEY]), &ephemeral(&[other])), &[(Verdict::Refuse, "no key")]);
    }
}

#[test]
fn another_kms_endpoint_may_be_another_key() {
    let [old, new] = ["a", "b"].map(|host| ephemeral(&[&format!("{{slot: 0, kms: {{endpoint: 'https://{host}'}}}}")]));
    assert_finds(judged(&old, &new), &[(Verdict::Reboot, "EPHEMERAL"), (Verdict::DropKey, "the same KMS")]);
}

#[test]
fn the_way_back_to_what_is_on_the_disk_is_open() {
    let (plain, first, second) = (config(13, &[]), ephemeral(&[NODE_KEY]), ephemeral(&[STATIC_KEY]));
    let reboot = (Verdict::Reboot, "EPHEMERAL");
    assert_finds(of_config(&first, &plain, &with_volume(&first, "EPHEMERAL", true, false)), &[reboot]);
    assert_finds(of_config(&plain, &first, &with_volume(&plain, "EPHEMERAL", true, true)), &[reboot]);
    let stuck = with_volume(&second, "EPHEMERAL", false, false);
    assert_finds(of_config(&second, &first, &stuck), &[reboot, (Verdict::DropKey, "slot 1")]);
    let mismatched = with_volume(&first, "EPHEMERAL", true, false);
    assert_finds(of_config(&first, &first, &mismatched), &[(Verdict::Remark, "would not open at the next boot")]);
}

#[test]
fn a_volume_keeps_its_filesystem_and_its_place() {
    let [xfs, ext4, larger] = ["filesystem: {type: xfs}", "filesystem: {type: ext4}", "provisioning: {maxSize: 9GB}"]
        .map(|fields| config(14, &[&format!("UserVolumeConfig name: a, {fields}")]));
    assert_finds(judged(&xfs, &ext4), &[(Verdict::Refuse, "keeps its filesystem")]);
    assert_finds(of_config(&ext4, &xfs, &with_volume(&ext4, "u-a", true, false)), &[]);
    assert_finds(judged(&xfs, &larger), &[(Verdict::Remark, "does not move or shrink")]);
    assert_finds(judged(&xfs, &config(14, &[])), &[(Verdict::Disrupt, "unmounted")]);

    let (shared, dedicated) = (config(14, &[]), config(14, &["VolumeConfig name: ETCD, provisioning: {maxSize: 2GB}"]));
    assert_finds(judged(&shared, &dedicated), &[(Verdict::Refuse, "cannot move ETCD")]);
    assert_finds(judged(&dedicated, &shared), &[(Verdict::Refuse, "cannot move ETCD")]);
}

#[test]
fn etcd_is_never_older_than_its_data() {
    let pinned = |release, tag: &str| config(release, &[&format!("{{cluster: {{etcd: {{image: 'etcd:{tag}'}}}}}}")]);
    let moving = |config: &Config, to| of_upgrade(config, "own/image", &Version::new(1, to, 0), &machine(config));
    assert_finds(moving(&config(11, &[]), 10), &[(Verdict::Refuse, "3.5 does not start on the data of 3.6; to keep")]);
    assert_finds(moving(&pinned(11, "v3.6.5"), 10), &[]);
    assert_finds(moving(&config(13, &[]), 12), &[]);
    assert_finds(moving(&config(13, &[]), 14), &[]);
    assert_finds(moving(&config(14, &[]), 13), &[(Verdict::Refuse, "cannot run 3.7")]);
    assert_finds(moving(&pinned(14, "3.7.1"), 13), &[(Verdict::Refuse, "flags")]);
    assert_finds(moving(&pinned(13, "v3.5.21"), 14), &[(Verdict::Refuse, "flags")]);

    let reboot = (Verdict::Reboot, "cluster.etcd.image");
    assert_finds(judged(&config(12, &[]), &pinned(12, "v3.5.21")), &[(Verdict::Refuse, "data of 3.6"), reboot]);
    assert_finds(judged(&pinned(10, "v3.6.5"), &config(10, &[])), &[(Verdict::Refuse, "data of 3.6"), reboot]);
    assert_finds(judged(&pinned(14, "v3.5.21"), &config(14, &[])), &[(Verdict::Refuse, "cannot follow"), reboot]);

    // An upgrade that stopped at its first control plane has not moved the data.
    let (ahead, behind) = (config(14, &[]), config(13, &[]));
    let first = MachineState { peers: vec![(&behind, behind.release())], ..machine(&ahead) };
    assert_finds(of_upgrade(&ahead, "own/image", behind.release(), &first), &[]);
}

#[test]
fn secure_boot_and_plain_installers_do_not_take_over_from_each_other() {
    let [plain, signed] =
        ["", "-secureboot"].map(|suffix| format!("f.example:5000/metal-installer{suffix}/{SCHEMATIC}:v1"));
    let [on_plain, on_signed] =
        [&plain, &signed].map(|image| config(13, &[&format!("{{machine: {{install: {{image: '{image}'}}}}}}")]));
    assert_finds(judged(&on_plain, &on_signed), &[(Verdict::Refuse, "a SecureBoot installer cannot")]);
    assert_finds(judged(&on_signed, &on_plain), &[(Verdict::Refuse, "a plain installer cannot")]);

    let is_refused = |config: &Config, installer: &str, enforced| {
        let machine = MachineState { secure_boot: Some(enforced), ..machine(config) };
        !of_upgrade(config, installer, config.release(), &machine).is_empty()
    };
    assert!(is_refused(&on_plain, &plain, true) && is_refused(&on_plain, &signed, false));
    assert!(is_refused(&on_signed, "ghcr.io/siderolabs/installer:v1.13.9", true));
    assert!(!is_refused(&on_plain, &signed, true) && !is_refused(&on_signed, &signed, false));
    assert!(!is_refused(&on_signed, "r.example/own/installer:v1.13.9", true));
}

#[test]
fn every_part_of_a_bundle_is_followed_in_either_layout() {
    let before = Secrets { aescbc_secret: "cbc".into(), ..secrets() };
    let after = Secrets {
        cluster_id: "2".into(),
        cluster_secret: "2".into(),
        bootstrap_token: "fedcba.0123456789abcdef".into(),
        aescbc_secret: "2".into(),
        secretbox_secret: "2".into(),
        trustd_token: "2".into(),
        etcd: before.os.clone(),
        kubernetes: before.etcd.clone(),
        aggregator: before.etcd.clone(),
        service_account: before.etcd.clone(),
        os: before.etcd.clone(),
    };
    for contract in [11, 14] {
        let found = judged(&generate(14, contract, &before, &[]), &generate(14, contract, &after, &[]));
        for part in before.parts() {
            // The legacy base has only the secretbox key.
            let is_used = contract == 14 || !part.path.contains("aescbc");
            assert_eq!(
                found.iter().any(|hazard| hazard.topic == Topic::Key(Some(part.path))),
                is_used,
                "{}",
                part.path
            );
        }
        assert!(found.iter().all(|hazard| hazard.verdict != Verdict::Refuse));
    }
}

#[test]
fn a_legacy_list_of_accepted_cas_does_not_count_beside_a_document() {
    let renewed = Secrets { kubernetes: KeyPair { crt: pem("renewed"), ..secrets().kubernetes }, ..secrets() };
    let in_legacy = format!("{{cluster: {{acceptedCAs: [{{crt: {}}}]}}}}", go::base64::encode(pem("kubernetes")));
    let in_document = format!("KubeAPIServerCAConfig acceptedCAs: [{:?}]", pem("kubernetes"));
    assert_finds(judged(&legacy(&[]), &generate(14, 11, &renewed, &[&in_legacy])), &[]);
    let old = config(14, &[]);
    assert_finds(judged(&old, &generate(14, 14, &renewed, &[&in_document])), &[]);
    assert_finds(judged(&old, &generate(14, 14, &renewed, &[&in_legacy])), &[(Verdict::DropKey, "a Kubernetes CA")]);
}

#[test]
fn a_ca_that_stays_accepted_is_not_dropped_and_etcd_members_share_theirs() {
    let old = config(13, &[]);
    let accepted = format!("{{machine: {{acceptedCAs: [{{crt: {}}}]}}}}", go::base64::encode(pem("os")));
    let renewed = Secrets { os: KeyPair { crt: pem("renewed"), ..secrets().os }, ..secrets() };
    let both = generate(13, 13, &renewed, &[&accepted]);
    assert_finds(judged(&old, &both), &[]);
    assert_finds(judged(&both, &generate(13, 13, &renewed, &[])), &[(Verdict::DropKey, "a Talos CA")]);

    let new = generate(13, 13, &Secrets { etcd: secrets().os, ..secrets() }, &[]);
    let is_refused = |from: &Config, to: &Config| {
        let member = MachineState { peers: vec![(&old, old.release())], ..machine(from) };
        of_config(from, to, &member).iter().any(|hazard| hazard.verdict == Verdict::Refuse)
    };
    assert!(is_refused(&old, &new) && !is_refused(&new, &old));
}

#[test]
fn what_acts_only_at_a_boot_depends_on_the_release() {
    let after = |release, patch| judged(&config(release, &[]), &config(release, &[patch]));
    let login = "{machine: {registries: {config: {r.example: {auth: {username: me}}}}}}";
    let login_document = "RegistryAuthConfig name: r.example, username: me";
    assert_finds(after(11, login), &[(Verdict::Reboot, "registry logins")]);
    assert_finds(after(13, login_document), &[(Verdict::Reboot, "registry logins")]);
    assert_finds(after(14, login_document), &[]);
    assert_finds(judged(&config(13, &[login]), &config(13, &[login_document])), &[]);

    assert_finds(after(14, "KernelModuleConfig name: zfs"), &[]);
    assert_finds(after(14, "KernelModuleConfig name: zfs, parameters: [a=1]"), &[(Verdict::Reboot, "module zfs")]);
    for release in [13, 14] {
        assert_finds(after(release, "{machine: {env: {A: b}}}"), &[(Verdict::Reboot, "machine.env")]);
    }
    let (old, new) = (config(14, &[]), config(14, &["{machine: {env: {A: b}}}"]));
    assert_finds(of_config(&old, &new, &MachineState { awaits_install: true, ..machine(&old) }), &[]);
}

#[test]
fn what_talos_refuses_live_reboots() {
    let renewed = Secrets { os: KeyPair { crt: pem("renewed"), ..secrets().os }, ..secrets() };
    let renewal = |release| judged(&config(release, &[]), &generate(release, release, &renewed, &[]));
    assert_finds(renewal(6), &[(Verdict::DropKey, "Talos CA"), (Verdict::Reboot, "machine.ca")]);
    assert_finds(renewal(7), &[(Verdict::DropKey, "Talos CA")]);

    let (none, some) = ("{machine: {features: {$patch: delete}}}", "{machine: {features: {hostDNS: {enabled: true}}}}");
    let adding = |release| {
        judged(&generate(release, 13, &secrets(), &[none]), &generate(release, 13, &secrets(), &[none, some]))
    };
    assert_finds(adding(13), &[(Verdict::Reboot, "machine.features")]);
    assert_finds(adding(14), &[]);
}

#[test]
fn registering_with_the_domain_renames_a_node_that_has_one() {
    let fqdn = "{machine: {kubelet: {registerWithFQDN: true}}}";
    let named = |name: &str| format!("{{machine: {{network: {{hostname: {name}}}}}}}");
    let switching_on = |name| judged(&legacy(&[&named(name)]), &legacy(&[&named(name), fqdn]));
    assert_finds(switching_on("a.example"), &[(Verdict::Rename, "registerWithFQDN")]);
    assert_finds(switching_on("a"), &[]);
    let document = config(14, &["KubeNodeConfig registerWithFQDN: true"]);
    assert_finds(judged(&config(14, &[]), &document), &[(Verdict::Rename, "if its hostname has a domain")]);

    let old = legacy(&[fqdn]);
    let known_as = |nodename| MachineState { hostname: Some("a"), nodename: Some(nodename), ..machine(&old) };
    assert_finds(of_config(&old, &legacy(&[]), &known_as("a")), &[]);
    assert_finds(of_config(&old, &legacy(&[]), &known_as("a.example")), &[(Verdict::Rename, "domain")]);
    assert_finds(
        of_config(&old, &legacy(&[fqdn, &named("a")]), &known_as("a.example")),
        &[(Verdict::Rename, "domain")],
    );
    assert_finds(of_config(&old, &legacy(&[fqdn, &named("a.example")]), &known_as("a.example")), &[]);
}

#[test]
fn an_empty_list_is_a_change_only_where_it_means_something() {
    let changes = |old: &Config, new: &Config| -> Vec<String> {
        diff::between(old, new, &Redactor::default()).iter().map(ToString::to_string).collect()
    };
    let (old, cleared) = (config(14, &[]), config(14, &["ResolverConfig searchDomains: {domains: []}"]));
    assert_eq!(changes(&old, &cleared), ["+ ResolverConfig searchDomains.domains: []"]);
    assert_eq!(changes(&cleared, &old), ["- ResolverConfig searchDomains.domains: []"]);
    assert_eq!(Vec::from_iter(Pair { old: &old, new: &cleared }.changed_kinds()), ["ResolverConfig"]);
    let handed_on = config(14, &["KubeletConfig config: {enforceNodeAllocatable: []}"]);
    assert_eq!(changes(&old, &handed_on), ["+ KubeletConfig config.enforceNodeAllocatable: []"]);

    let mount = "{machine: {kubelet: {extraMounts: [{destination: /a, type: bind, source: /a}]}}}";
    let (printed, omitted) = (generate(3, 3, &secrets(), &[mount]), generate(14, 3, &secrets(), &[mount]));
    assert!(printed.to_yaml().contains("options: []") && !omitted.to_yaml().contains("options: []"));
    assert!(!changes(&printed, &omitted).concat().contains("extraMounts"));
    assert!(!Pair { old: &printed, new: &omitted }.differ_at("machine.kubelet"));
}
