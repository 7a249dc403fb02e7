//! Runs the talforge binary, and keeps a transcript.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

/// What a scenario did and saw, each line with its time.
#[derive(Clone)]
pub struct Transcript(pub PathBuf);

impl Transcript {
    pub fn note(&self, line: impl Display) {
        let line = format!("{} {line}\n", jiff::Timestamp::now().strftime("%H:%M:%S"));
        let file = fs_err::OpenOptions::new().create(true).append(true).open(&self.0);
        if let Err(error) = file.and_then(|mut file| file.write_all(line.as_bytes())) {
            eprintln!("warning: {error}");
        }
    }
}

/// A command that has been started. Dropping it kills it, with no chance to clean up.
pub struct Running {
    arguments: String,
    process: Child,
    started: Instant,
    lines: Receiver<String>,
    text: String,
    transcript: Transcript,
}

/// A command that has ended by itself.
pub struct Finished {
    arguments: String,
    /// Nothing if a signal ended it.
    status: Option<i32>,
    pub took: Duration,
    /// Standard output and standard error.
    text: String,
}

impl Running {
    pub fn start(binary: &Path, project: &Path, arguments: &str, transcript: &Transcript) -> Result<Self> {
        transcript.note(format_args!("$ talforge {arguments}"));
        let (reader, writer) = std::io::pipe()?;
        let process = Command::new(binary)
            .args(arguments.split(' '))
            .current_dir(project)
            // The user's proxies, tokens and cache have no place here.
            .env_clear()
            .env("HOME", project)
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()
            .with_context(|| format!("cannot run {}", binary.display()))?;

        let (sender, lines) = mpsc::channel();
        let copy = transcript.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(reader).lines().map_while(Result::ok) {
                copy.note(&line);
                // Nobody listens to the last words of a killed command.
                sender.send(line).ok();
            }
        });
        let (arguments, transcript) = (arguments.to_owned(), transcript.clone());
        Ok(Self { arguments, process, started: Instant::now(), lines, text: String::new(), transcript })
    }

    /// Returns as soon as it has printed these words.
    pub fn await_words(&mut self, words: &str) -> Result<()> {
        while !self.text.contains(words) {
            let Ok(line) = self.lines.recv() else {
                bail!("`{}` ended without saying {words:?}: {}", self.arguments, complaint(&self.text));
            };
            self.text += &(line + "\n");
        }
        Ok(())
    }

    pub fn has_ended(&mut self) -> Result<bool> {
        Ok(self.process.try_wait()?.is_some())
    }

    /// Its own `--timeout` limits this wait.
    pub fn finish(mut self) -> Result<Finished> {
        self.text.extend(self.lines.iter().map(|line| line + "\n"));
        let status = self.process.wait()?;
        self.transcript.note(status);
        let (arguments, text) = (self.arguments.clone(), self.text.clone());
        Ok(Finished { arguments, status: status.code(), took: self.started.elapsed(), text })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.has_ended(), Ok(false)) && self.process.kill().is_ok() {
            self.process.wait().ok();
            self.transcript.note("killed");
        }
    }
}

impl Finished {
    pub fn exits(self, status: i32) -> Result<Self> {
        let (arguments, found) = (&self.arguments, self.status.map_or("a signal".into(), |found| found.to_string()));
        ensure!(
            self.status == Some(status),
            "`{arguments}` ended with {found}, not {status}: {}",
            complaint(&self.text)
        );
        Ok(self)
    }

    /// For a command that has printed nothing else.
    pub fn json(&self) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.text)?)
    }

    pub fn fails(self) -> Result<Self> {
        ensure!(self.status != Some(0), "`{}` ended with 0", self.arguments);
        Ok(self)
    }

    pub fn says(self, words: &str) -> Result<Self> {
        ensure!(self.text.contains(words), "`{}` does not say {words:?}: {}", self.arguments, complaint(&self.text));
        Ok(self)
    }

    /// As `says`, but the plan and the progress before the first error do not count.
    pub fn complains_of(self, words: &str) -> Result<Self> {
        let found = self.text.lines().skip_while(|line| !line.starts_with("error")).any(|line| line.contains(words));
        ensure!(found, "`{}` does not complain of {words:?}: {}", self.arguments, complaint(&self.text));
        Ok(self)
    }

    pub fn never_says(self, words: &str) -> Result<Self> {
        ensure!(!self.text.contains(words), "`{}` says {words:?}", self.arguments);
        Ok(self)
    }
}

/// The first error, or else the last line.
fn complaint(text: &str) -> &str {
    let last = || text.lines().rfind(|line| !line.trim().is_empty());
    text.lines().find(|line| line.starts_with("error")).or_else(last).unwrap_or("it printed nothing")
}
