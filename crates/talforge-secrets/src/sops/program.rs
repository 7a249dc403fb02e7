//! Running the user's `sops`, for keys that are not age keys. Clear text only ever passes through pipes.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::process::{Command, Stdio};

use super::{Format, recipients};

// Windows has no `/dev/stdin`. Without a file's name, only the subcommands of SOPS 3.10 and later read standard input.
pub const ENCRYPT: &str = if cfg!(unix) { "--encrypt" } else { "encrypt" };
pub const DECRYPT: &str = if cfg!(unix) { "--decrypt" } else { "decrypt" };

pub enum Failure {
    NoKey(String),
    Other(String),
}

impl Failure {
    pub fn into_message(self) -> String {
        let (Self::NoKey(message) | Self::Other(message)) = self;
        message
    }
}

pub fn run(arguments: &[&OsStr], format: Format, input: &[u8]) -> Result<Vec<u8>, Failure> {
    const NO_KEY: i32 = 128;
    let mut command = Command::new("sops");
    // They would take the place of the recipients that the caller chose.
    for (variable, _) in recipients::VARIABLES {
        command.env_remove(variable);
    }
    let mut child = command
        .args(arguments)
        .args(["--input-type", format.sops_name(), "--output-type", format.sops_name()])
        // Releases before 3.10 read standard input only by this name.
        .args(cfg!(unix).then_some("/dev/stdin"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Failure::NoKey("the `sops` program is not installed".to_owned()),
            _ => Failure::Other(format!("cannot run `sops`: {error}")),
        })?;
    let stdin = child.stdin.take();
    // Input is written on a thread of its own, or a file larger than a pipe could leave both sides waiting.
    let output = std::thread::scope(|scope| {
        // If sops stops reading, its exit status says why.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
        child.wait_with_output()
    });
    let output = output.map_err(|error| Failure::Other(format!("cannot run `sops`: {error}")))?;
    let said = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => Ok(output.stdout),
        Some(NO_KEY) => Err(Failure::NoKey("`sops` found no key for it either".to_owned())),
        _ => Err(Failure::Other(format!("`sops` failed: {}", summary(&said)))),
    }
}

/// The start of sops's complaint. What follows its first colon or full stop may quote a value.
fn summary(said: &str) -> &str {
    let line = said.lines().find(|line| !line.is_empty() && !line.starts_with('[')).unwrap_or_default();
    line.trim_start_matches("Error: ").split([':', '.']).next().unwrap_or_default()
}
