//! What every command needs: the global flags, the two output streams and the exit status.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context as _;

use crate::cli::Global;

/// How a command ended. Wrong usage (2) is clap's to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// The command has already said why.
    Failed = 1,
    Differences = 3,
}

pub type Outcome = anyhow::Result<Exit>;

pub struct Context {
    global: Global,
}

impl Context {
    pub fn new(global: Global) -> Self {
        Self { global }
    }

    pub fn directory(&self) -> &Path {
        &self.global.directory
    }

    pub fn json(&self) -> bool {
        self.global.json
    }

    /// Writes data to standard output.
    pub fn write(&self, data: impl AsRef<[u8]>) -> anyhow::Result<()> {
        let mut out = io::stdout().lock();
        out.write_all(data.as_ref()).and_then(|()| out.flush()).context("cannot write to standard output")
    }

    pub fn write_json(&self, value: &impl serde::Serialize) -> anyhow::Result<()> {
        self.write(serde_json::to_string_pretty(value)? + "\n")
    }

    /// Writes a line of progress or advice to standard error.
    pub fn say(&self, message: impl Display) {
        // With standard error closed there is nobody left to tell.
        let _ = writeln!(anstream::stderr(), "{message}");
    }

    pub fn block_on<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        tokio::runtime::Runtime::new().context("cannot start the async runtime")?.block_on(work)
    }

    pub fn finish(&self, outcome: Outcome) -> ExitCode {
        let exit = outcome.unwrap_or_else(|error| {
            self.say(format_args!("error: {error:#}"));
            Exit::Failed
        });
        ExitCode::from(exit as u8)
    }
}
