//! Builds the release archive, and proves that it works away from the checkout.

use std::env::consts::{ARCH, OS};
use std::process::Command;

use anyhow::Result;

use crate::workspace::{self, output};

const SHIPPED: [&str; 5] = ["README.md", "LICENSE-APACHE", "LICENSE-MIT", "docs", "examples"];
const COMPLETIONS: [(&str, &str); 3] = [("bash", "talforge.bash"), ("zsh", "_talforge"), ("fish", "talforge.fish")];

pub fn run() -> Result<()> {
    let binary = workspace::build("release")?;
    let name = format!("talforge-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"));
    let staging = tempfile::tempdir()?;
    let folder = staging.path().join(&name);
    fs_err::create_dir_all(folder.join("completions"))?;
    fs_err::copy(&binary, folder.join("talforge"))?;
    output(Command::new(&binary).arg("man").arg(folder.join("man1")))?;
    for (shell, file) in COMPLETIONS {
        fs_err::write(
            folder.join("completions").join(file),
            output(Command::new(&binary).args(["completions", shell]))?,
        )?;
    }
    // Only what git tracks: someone who tried an example has left secrets in it.
    for file in output(Command::new("git").arg("ls-files").args(SHIPPED).current_dir(workspace::path("")))?.lines() {
        fs_err::create_dir_all(folder.join(file).with_file_name(""))?;
        fs_err::copy(workspace::path(file), folder.join(file))?;
    }

    let archive = binary.with_file_name(format!("{name}.tar.gz"));
    output(Command::new("tar").arg("-czf").arg(&archive).arg(&name).current_dir(&staging))?;

    let elsewhere = tempfile::tempdir()?;
    output(Command::new("tar").arg("-xzf").arg(&archive).current_dir(&elsewhere))?;
    output(
        Command::new(elsewhere.path().join(&name).join("talforge")).arg("demo").env_clear().current_dir(&elsewhere),
    )?;
    println!("{}", archive.display());
    Ok(())
}
