//! Records what Talos makes of the project's own cases, so that `cargo test` can compare with it and needs no Go.

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use talforge_config::{Source, Version, yaml};

use super::talos::{self, Outcome};
use crate::workspace;

/// Holds the cases, the answers, and the test that reads both and describes the answers' format.
const FOLDER: &str = "crates/talforge-config/tests/recorded";

#[derive(clap::Args)]
pub struct Options {
    /// Fail if the committed answers differ
    #[arg(long)]
    check: bool,
}

/// `cases.yaml`. The keys of `base` and of each case are those of a question in `xtask/talos/main.go`.
#[derive(Deserialize)]
struct Cases {
    releases: Vec<String>,
    base: Map<String, Value>,
    cases: Map<String, Value>,
}

pub fn run(options: &Options) -> Result<()> {
    let read = |name| fs_err::read_to_string(workspace::path(FOLDER).join(name));
    let documents = yaml::parse(&Source::new("cases.yaml", read("cases.yaml")?))?;
    let cases: Cases = serde_json::from_value(documents.first().context("cases.yaml is empty")?.to_json())?;
    for release in &cases.releases {
        let answers = record(&cases, &release.parse()?, &read("secrets.yaml")?)?;
        workspace::generate(&format!("{FOLDER}/{release}.txt"), &answers, options.check)?;
    }
    Ok(())
}

fn record(cases: &Cases, release: &Version, bundle: &str) -> Result<String> {
    // Each case is asked twice, first without its patches, so that the answer need show only what they changed.
    let mut questions = Vec::new();
    for (name, case) in &cases.cases {
        let mut patched = cases.base.clone();
        patched.insert("contract".into(), json!(release.contract()));
        patched.extend(case.as_object().with_context(|| format!("{name} is no map"))?.clone());
        let mut unpatched = patched.clone();
        unpatched.remove("patches");
        questions.extend([unpatched, patched]);
    }
    let answers = talos::ask(release, bundle, &questions)?;

    let mut text = format!("# What Talos {release} makes of cases.yaml. Made by `cargo xtask answers`. Do not edit.\n");
    for (name, [unpatched, patched]) in cases.cases.keys().zip(answers.as_chunks().0) {
        match patched.outcome {
            Outcome::Crashes => bail!("Talos {release} crashes on {name}, which leaves nothing to compare with"),
            Outcome::Refuses => {
                // A slip in a case is refused by both sides and would pass for ever, so its author must see why.
                println!("{release} refuses {name}: {}", patched.reason);
                text += &format!("\n== {name}: refused\n");
            }
            // Validation fails on the bundle's made-up keys, so only the bytes count.
            Outcome::Prints | Outcome::Invalid | Outcome::Valid => {
                text += &format!("\n== {name}: {}\n", hex::encode(Sha256::digest(&patched.config)));
                let diff = diffy::create_patch(&unpatched.config, &patched.config).to_string();
                // The first two lines would name the files.
                text.extend(diff.split_inclusive('\n').skip(2));
            }
        }
    }
    Ok(text)
}
