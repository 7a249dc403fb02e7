//! Bundles: their form, their checks, and their way into a config and back.

use talforge_config::{Base, Config, Version};

use super::*;

fn config(secrets: &Secrets, role: Role, contract: Contract) -> Config {
    let kubernetes = talforge_config::KubernetesVersion::new(1, 35, 0);
    let base = Base::new(role, contract, "lab", "https://10.0.0.10:6443", &kubernetes, secrets);
    Config::generate(&base, &Version::new(1, 14, 1)).unwrap()
}

#[test]
fn a_new_bundle_is_sound_and_reads_back() {
    let secrets = quick();
    assert_eq!(check(&secrets, Demand::Complete), []);
    assert!(Secrets::parse(&Source::new("secrets.yaml", to_yaml(&secrets))).unwrap() == secrets);
    assert!(secrets.parts().iter().zip(quick().parts()).all(|(a, b)| a.text.is_empty() || a.text != b.text));
    let (id, secret) = secrets.bootstrap_token.split_once('.').unwrap();
    assert_eq!((id.len(), secret.len()), (6, 16));
    let years =
        |expiry: &Expiry| (expiry.not_after.as_second() - jiff::Timestamp::now().as_second() + 86400) / 86400 / 365;
    assert_eq!(expiry(&secrets).unwrap().iter().map(years).collect::<Vec<_>>(), [10; 4]);
}

#[test]
fn the_placeholder_is_sound_and_constant() {
    assert_eq!(check(&placeholder(), Demand::Complete), []);
    assert!(placeholder() == placeholder());
    assert_eq!(BASE64_STANDARD.decode(placeholder().cluster_secret).unwrap().len(), 32);
}

#[test]
fn every_fault_is_named_without_its_value() {
    let mut secrets = quick();
    secrets.trustd_token.clear();
    secrets.aescbc_secret = "x".into();
    secrets.etcd.key.clone_from(&secrets.kubernetes.key);
    secrets.os.crt = "junk".into();
    secrets.service_account.key = "junk".into();
    insta::assert_snapshot!(Diagnostics(check(&secrets, Demand::Complete)), @r"
    the secrets bundle has no `trustdinfo.token`
    the secrets bundle has both an aescbc and a secretbox key, which talosctl refuses
    in `certs.os` of the secrets bundle, the certificate is not an X.509 certificate in PEM form
    in `certs.etcd` of the secrets bundle, the key does not belong to the certificate
    in `certs.k8sserviceaccount` of the secrets bundle, the key is not an Ed25519, ECDSA or RSA private key in PEM form
    ");
}

#[test]
fn a_control_plane_gives_the_bundle_back_in_every_layout() {
    let secrets = quick();
    for contract in Contract::all() {
        let (recovered, warnings) = recover(&config(&secrets, Role::ControlPlane, contract)).unwrap();
        assert!(recovered == secrets && warnings.is_empty(), "{contract}");
        let worker = config(&secrets, Role::Worker, contract);
        assert_eq!(from_config(&worker).missing_for(Role::Worker), [""; 0]);
        assert!(recover(&worker).is_err());
    }
}

#[test]
fn an_etcd_key_of_another_name_is_warned_of() {
    let text = config(&quick(), Role::ControlPlane, Contract::NEWEST).to_yaml().replace("name: key2", "name: key1");
    let config = Config::load(&Source::new("cp.yaml", text), &Version::new(1, 14, 1)).unwrap();
    assert_eq!(recover(&config).unwrap().1[0].code, Some(Code::ETCD_KEY_NAME));
}

#[test]
fn kubeadms_authorities_are_taken_over() {
    let (dir, old) = (tempfile::tempdir().unwrap(), quick());
    let pairs = [
        ("ca", &old.kubernetes),
        ("etcd/ca", &old.etcd),
        ("front-proxy-ca", &old.aggregator),
        ("sa", &old.service_account),
    ];
    for (name, pair) in pairs {
        talforge_fs::write_atomic(&dir.path().join(format!("{name}.crt")), &pair.crt).unwrap();
        talforge_fs::write_atomic(&dir.path().join(format!("{name}.key")), &pair.key).unwrap();
    }
    let new = from_kubernetes_pki(dir.path(), &old.bootstrap_token, Contract::NEWEST).unwrap();
    let same: Vec<_> =
        new.parts().into_iter().zip(old.parts()).filter(|(a, b)| a.text == b.text).map(|(a, _)| a.path).collect();
    assert_eq!(same.len(), 9, "{same:?}");
    assert!(new.os != old.os && check(&new, Demand::Complete).is_empty());
}

#[test]
fn repeated_keys_and_a_second_bundle_are_refused() {
    let (ours, other) = (to_yaml(&quick()), to_yaml(&quick()));
    let verdict = |text: String| match Secrets::parse(&Source::new("s.yaml", text)) {
        Ok(secrets) => format!("the first: {}", to_yaml(&secrets) == ours),
        Err(error) => format!("{}: {}", error.location.as_ref().unwrap(), error.message),
    };
    let verdicts = [
        format!("{ours}{other}"),
        ours.replace("    os:\n", "    os:\n        key: eA==\n"),
        ours.replace("trustdinfo:\n", "trustdinfo:\n    <<: {token: a, token: b}\n"),
        format!("{ours}---\n{other}"),
        format!("{ours}notes: {{a: 1, a: 2}}\n---\nnotes: more\n"),
    ];
    insta::assert_snapshot!(verdicts.map(verdict).join("\n"), @r"
    s.yaml:24: this key is set twice
    s.yaml:24: this key is set twice
    s.yaml:8: this key is set twice
    s.yaml:25: a second secrets bundle starts here
    the first: true
    ");

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{ours}---\n{other}")).unwrap();
    assert_eq!(to_yaml(&read(file.path()).unwrap()), ours, "`gen config` takes the first, as talosctl does");
}
