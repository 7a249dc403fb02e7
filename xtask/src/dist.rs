//! Builds the release archive, and proves that it works away from the checkout.

use std::env::consts::{ARCH, EXE_SUFFIX, OS};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::workspace::{self, output};

const SHIPPED: [&str; 5] = ["README.md", "LICENSE-APACHE", "LICENSE-MIT", "docs", "examples"];
const COMPLETIONS: [(&str, &str); 3] = [("bash", "talforge.bash"), ("zsh", "_talforge"), ("fish", "talforge.fish")];

#[derive(clap::Args)]
pub struct Options {
    /// Only write what an archive holds beside the binary, into this new folder. A release packs that for each system
    #[arg(long, value_name = "DIR")]
    contents: Option<PathBuf>,
    /// The binary to use, instead of a new build. The archive is written beside it
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let profile = if options.contents.is_some() { "dev" } else { "release" };
    let binary = std::path::absolute(options.binary.clone().map_or_else(|| workspace::build(profile), Ok)?)?;
    if let Some(folder) = &options.contents {
        ensure!(!folder.exists(), "{} is there already, and what it holds would be shipped", folder.display());
        return write_contents(&binary, folder);
    }

    let (name, program) =
        (format!("talforge-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION")), format!("talforge{EXE_SUFFIX}"));
    let staging = tempfile::tempdir()?;
    let folder = staging.path().join(&name);
    write_contents(&binary, &folder)?;
    fs_err::copy(&binary, folder.join(&program))?;

    // The archive goes by a name without a folder, since GNU tar takes the `C:` of a path for a host.
    let (file, elsewhere) = (format!("{name}.tar.gz"), tempfile::tempdir()?);
    let archive = binary.with_file_name(&file);
    output(Command::new("tar").args(["-czf", &file, &name]).current_dir(&staging))?;
    fs_err::copy(staging.path().join(&file), &archive)?;
    fs_err::copy(&archive, elsewhere.path().join(&file))?;
    output(Command::new("tar").args(["-xzf", &file]).current_dir(&elsewhere))?;

    let mut demo = Command::new(elsewhere.path().join(&name).join(program));
    // Without these, Windows opens no socket and has no folder for temporary files.
    let needed = std::env::vars_os()
        .filter(|(name, _)| cfg!(windows) && ["SystemRoot", "TEMP"].iter().any(|one| name.eq_ignore_ascii_case(one)));
    output(demo.arg("demo").env_clear().envs(needed).current_dir(&elsewhere))?;
    println!("{}", archive.display());
    Ok(())
}

fn write_contents(binary: &Path, folder: &Path) -> Result<()> {
    fs_err::create_dir_all(folder.join("completions"))?;
    output(Command::new(binary).arg("man").arg(folder.join("man1")))?;
    for (shell, file) in COMPLETIONS {
        fs_err::write(
            folder.join("completions").join(file),
            output(Command::new(binary).args(["completions", shell]))?,
        )?;
    }
    // Only what git tracks: someone who tried an example has left secrets in it.
    for file in output(Command::new("git").arg("ls-files").args(SHIPPED).current_dir(workspace::path("")))?.lines() {
        fs_err::create_dir_all(folder.join(file).with_file_name(""))?;
        fs_err::copy(workspace::path(file), folder.join(file))?;
    }
    Ok(())
}
