//! The checkout, and the programs that tasks run.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(relative)
}

/// Runs a command to its end and gives its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let done = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(done.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&done.stdout));
    Ok(String::from_utf8(done.stdout)?)
}

/// Downloads a Go module into Go's cache, and gives its folder.
pub fn go_module(module: &str, version: impl Display) -> Result<PathBuf> {
    let outside_any_module = tempfile::tempdir()?;
    let mut go = Command::new("go");
    go.args(["mod", "download", "-json", &format!("{module}@{version}")]).current_dir(&outside_any_module);
    let module: serde_json::Value = serde_json::from_str(&output(&mut go)?)?;
    module["Dir"].as_str().map(PathBuf::from).context("go named no folder for the module")
}

/// Builds the `talforge` binary with a Cargo profile, and gives its path.
pub fn build(profile: &str) -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["build", "--locked", "--message-format=json-render-diagnostics", "--profile", profile])
        .current_dir(path(""));
    let executable = |line| Some(serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str()?.into());
    output(&mut cargo)?.lines().rev().find_map(executable).context("cargo built no binary")
}

/// Writes a generated file; with `check`, fails instead if that would change it.
pub fn generate(relative: &str, text: &str, check: bool) -> Result<()> {
    if check {
        ensure!(fs_err::read_to_string(path(relative))? == text, "{relative} is out of date; run this without --check");
        return Ok(());
    }
    Ok(fs_err::write(path(relative), text)?)
}
