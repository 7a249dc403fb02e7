use talforge_config::{Base, Contract, KubernetesVersion, Patch, Source, Version, diff, validate};

use super::*;

fn generate(role: Role, contract: &str, release: &str, secrets: &Secrets) -> Config {
    let (kubernetes, contract): (_, Contract) = (KubernetesVersion::new(1, 33, 4), contract.parse().unwrap());
    let base = Base::new(role, contract, "lab", "https://lab:6443", &kubernetes, secrets);
    let base = Base { install_disk: "/dev/sda", install_image: "example.com/installer:v1", ..base };
    Config::generate(&base, &release.parse::<Version>().unwrap()).unwrap()
}

#[test]
fn each_phase_is_valid_and_is_read_back_and_the_last_is_what_the_new_bundle_renders() {
    let old = bundle::quick();
    for (contract, release) in [("v1.7", "v1.7.7"), ("v1.13", "v1.13.9"), ("v1.13", "v1.14.1"), ("v1.14", "v1.14.1")] {
        for (secret, role) in
            Secret::ALL.into_iter().flat_map(|secret| [(secret, Role::ControlPlane), (secret, Role::Worker)])
        {
            if !secret.concerns(role) {
                continue;
            }
            let (case, new) = (format!("{secret} {role} {contract} {release}"), secret.renewed(&old).unwrap());
            let [project, wanted] = [&old, &new].map(|secrets| generate(role, contract, release, secrets));
            assert!(secret.phase(&project, &project, &new).is_none() && !secret.is_from_a_fragment(&project), "{case}");
            let mut config = project.clone();
            let phases = [Phase::Accept, Phase::Use, Phase::Drop];
            for phase in phases.into_iter().skip(if secret.is_held_twice(&project) { 0 } else { 2 }) {
                let text = secret.advance(&config, phase, &project, &new).unwrap().to_yaml();
                config = Config::load(&Source::new("node", text), project.release()).unwrap();
                assert!(!validate(&config, talforge_config::Mode::Metal).iter().any(Diagnostic::is_error), "{case}");
                // The bundle may have been replaced by the time that the phase is read.
                assert_eq!(
                    [&project, &wanted].map(|project| secret.phase(&config, project, &new)),
                    [Some(phase); 2],
                    "{case}"
                );
                assert_eq!(secret.is_accepted(&config, &old), phase == Phase::Use, "{case} {phase:?}");
            }
            assert!(diff::is_same(&config, &wanted), "{case}");
        }
    }
}

#[test]
fn what_a_fragment_accepts_stays_and_what_it_sets_is_noticed() {
    let (old, other) = (bundle::quick(), bundle::quick());
    let patched = |text: String| {
        let mut config = generate(Role::ControlPlane, "v1.13", "v1.13.9", &old);
        config.apply(&Patch::parse(&Source::new("fragment", text), config.release()).unwrap()).unwrap();
        config
    };
    let encoded = talforge_config::go::base64::encode(&other.os.crt);
    let project = patched(format!("machine: {{acceptedCAs: [{{crt: {encoded}}}]}}"));
    let (secret, new) = (Secret::TalosCa, Secret::TalosCa.renewed(&old).unwrap());
    let phases = [Phase::Accept, Phase::Use, Phase::Drop];
    let last = phases
        .into_iter()
        .fold(project.clone(), |config, phase| secret.advance(&config, phase, &project, &new).unwrap());
    assert!(secret.is_accepted(&last, &other) && !secret.is_accepted(&last, &old));
    assert!(Secret::Tokens.is_from_a_fragment(&patched(format!("machine: {{token: {}}}", old.trustd_token))));
}

#[test]
fn an_encryption_config_of_the_user_s_own_is_left_to_them() {
    let secrets = bundle::quick();
    let mut config = generate(Role::ControlPlane, "v1.14", "v1.14.1", &secrets);
    let own = "apiVersion: v1alpha1\nkind: KubeEtcdEncryptionConfig\nconfig: {resources: [{resources: [configmaps], providers: [{identity: {}}]}]}";
    config.apply(&Patch::parse(&Source::new("fragment", own), config.release()).unwrap()).unwrap();
    let error = Secret::EtcdKey.advance(&config, Phase::Accept, &config, &secrets).unwrap_err();
    assert!(error.to_string().contains("your own KubeEtcdEncryptionConfig"));
}
