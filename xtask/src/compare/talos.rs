//! Talos's own Go module, linked to `xtask/talos/main.go`.

use std::io::{Seek, Write};
use std::process::Command;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use talforge_config::{Capability, Pack, Version};

use crate::pack::MODULE;
use crate::workspace;

#[derive(Deserialize)]
pub struct Answer {
    pub outcome: Outcome,
    /// Empty if Talos crashes or refuses.
    pub config: String,
    /// Talos's error, if it refuses the case or finds it invalid.
    pub reason: String,
}

/// The last step that Talos reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// It panics, or prints what it cannot read.
    Crashes,
    Refuses,
    /// It renders, and then its validation panics.
    Prints,
    Invalid,
    Valid,
}

/// Builds the program against a release, and gives one answer for each case. `bundle` is a secrets bundle's text.
pub fn ask(release: &Version, bundle: &str, cases: &[impl Serialize]) -> Result<Vec<Answer>> {
    let folder = tempfile::tempdir()?;
    let go = |arguments: &[&str]| workspace::output(Command::new("go").args(arguments).current_dir(&folder));
    fs_err::copy(workspace::path("xtask/talos/main.go"), folder.path().join("main.go"))?;
    fs_err::write(folder.path().join("secrets.yaml"), bundle)?;
    fs_err::write(
        folder.path().join("go.mod"),
        format!("module talos\nrequire {MODULE} {release}\n{}", replacements(release)),
    )?;
    go(&["build", "-mod=mod", "-o", "talos", "."])?;
    // Only here does the program have its dependencies. Once is enough.
    if release == Pack::newest().release() {
        go(&["vet", "."])?;
    }

    let mut questions = tempfile::tempfile()?;
    for case in cases {
        writeln!(questions, "{}", serde_json::to_string(case)?)?;
    }
    questions.rewind()?;
    let mut talos = Command::new(folder.path().join("talos"));
    let answers = workspace::output(talos.arg(folder.path().join("secrets.yaml")).stdin(questions))?;
    let answers: Vec<Answer> = answers.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    ensure!(answers.len() == cases.len(), "Talos {release} answered only {} cases", answers.len());
    Ok(answers)
}

/// The `replace` lines of the program's go.mod.
fn replacements(release: &Version) -> &'static str {
    if !release.has(Capability::YamlV4) {
        // talosctl was built with this fork, which the module's own go.mod cannot ask for.
        "replace gopkg.in/yaml.v3 => github.com/unix4ever/yaml v0.0.0-20220527175918-f17b0f05cf2c\n"
    } else if release.has(Capability::YamlV4Rc6) {
        // Not every module proxy has the versions that it asks for, and configs use only these modules' types.
        "replace github.com/cosi-project/runtime => github.com/cosi-project/runtime v1.14.1\n\
         replace github.com/jsimonetti/rtnetlink/v2 => github.com/jsimonetti/rtnetlink/v2 v2.2.1-0.20260317095713-310581b9c6ac\n"
    } else {
        ""
    }
}
