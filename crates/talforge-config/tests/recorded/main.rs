//! Holds merged configs, byte for byte, to the answers that Talos's own code gave for `cases.yaml`.
//!
//! `cargo xtask answers` records them, one file for each release. An answer starts with `== CASE: ` and either the
//! SHA-256 of the whole config or `refused`. The diff below that, from the unpatched config, is only for readers.

use serde_json::Value;
use sha2::{Digest, Sha256};
use talforge_config::{Base, Config, Diagnostics, Patch, Secrets, Source, Version, yaml};

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn render(base: &Value, case: &Value, release: &Version) -> Result<String, Diagnostics> {
    let secrets = Secrets::parse(&Source::new("secrets.yaml", include_str!("secrets.yaml"))).unwrap();
    let role = text(&case["role"]).parse().unwrap();
    let contract = case["contract"].as_str().map_or(release.contract(), |contract| contract.parse().unwrap());
    let kubernetes = text(&base["kubernetes"]).parse().unwrap();
    let base = Base {
        install_disk: text(&base["disk"]),
        install_image: text(&base["image"]),
        ..Base::new(role, contract, text(&base["name"]), text(&base["endpoint"]), &kubernetes, &secrets)
    };
    let mut config = Config::generate(&base, release).unwrap();
    for patch in case["patches"].as_array().unwrap() {
        config.apply(&Patch::parse(&Source::new("patch", text(patch)), release)?)?;
    }
    Ok(config.to_yaml())
}

#[test]
fn merged_configs_are_those_that_talos_printed() {
    let file = yaml::parse(&Source::new("cases.yaml", include_str!("cases.yaml"))).unwrap()[0].to_json();
    for release in file["releases"].as_array().unwrap() {
        let release: Version = text(release).parse().unwrap();
        let path = format!("{}/tests/recorded/{release}.txt", env!("CARGO_MANIFEST_DIR"));
        let answers = std::fs::read_to_string(path).unwrap();
        for (name, case) in file["cases"].as_object().unwrap() {
            let answer = answers.split("\n== ").find_map(|answer| answer.strip_prefix(&format!("{name}: ")));
            let answer = answer.unwrap_or_else(|| panic!("{name} has no answer; run `cargo xtask answers`"));
            let (verdict, ours) = match render(&file["base"], case, &release) {
                Ok(config) => (hex::encode(Sha256::digest(&config)), config),
                Err(errors) => ("refused".to_owned(), errors.to_string()),
            };
            let is_same = answer.lines().next() == Some(&verdict);
            assert!(is_same, "{name} differs on {release}.\n-- Talos\n{answer}\n-- talforge\n{ours}");
        }
    }
}
