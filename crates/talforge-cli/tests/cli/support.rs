//! A temporary folder to run the binary in, cut off from the user's keys and settings.

// Each module of tests uses its own part of this.
#![allow(dead_code)]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt, fs};

use talforge_secrets::bundle;

/// The top of a `talforge.yaml`, to which a test adds its settings and nodes.
pub const HEAD: &str = "format: 1\nname: lab\nendpoint: https://10.0.0.10:6443\n";

pub struct Sandbox {
    root: tempfile::TempDir,
    variables: Vec<(String, String)>,
}

impl Sandbox {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        for folder in ["home", "project"] {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        Self { root, variables: Vec::new() }
    }

    /// A project whose `talforge.yaml` is [`HEAD`] and then `settings`, with a plain `secrets.yaml`.
    pub fn project(settings: &str) -> Self {
        let sandbox = Self::new();
        sandbox.write("talforge.yaml", format!("{HEAD}{settings}"));
        sandbox.write("secrets.yaml", bundle::to_yaml(&bundle::quick()));
        sandbox
    }

    /// Where commands run. Its parent is also the test's own.
    pub fn dir(&self) -> PathBuf {
        self.root.path().join("project")
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.dir().join(path)
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(&path)).unwrap_or_else(|error| panic!("{}: {error}", path.as_ref().display()))
    }

    /// Replaces text in a file, which must have it.
    pub fn edit(&self, path: &str, old: &str, new: &str) -> &Self {
        let text = self.read(path);
        assert!(text.contains(old), "{path} lacks {old:?}");
        self.write(path, text.replace(old, new))
    }

    /// Sets a variable for every later command.
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.variables.push((name.into(), value.into()));
    }

    pub fn unset_env(&mut self, name: &str) {
        self.variables.retain(|(known, _)| known != name);
    }

    /// Any program, with only `PATH`, a home of its own and what [`Self::set_env`] added.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir()).env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        if cfg!(windows) {
            // Without these, no socket opens, no temporary file can be made and no script is found.
            command.envs(["SystemRoot", "TEMP", "PATHEXT"].iter().filter_map(|name| Some((name, env::var_os(name)?))));
            command.envs(["USERPROFILE", "AppData"].map(|name| (name, self.root.path().join("home"))));
        }
        command.env("HOME", self.root.path().join("home")).envs(self.variables.iter().cloned());
        command
    }

    pub fn command(&self) -> Command {
        self.program(env!("CARGO_BIN_EXE_talforge"))
    }

    /// Runs talforge with arguments that are split at blanks.
    pub fn run(&self, arguments: &str) -> Output {
        self.run_args(&arguments.split_whitespace().collect::<Vec<_>>())
    }

    pub fn run_args(&self, arguments: &[&str]) -> Output {
        Output::of(self.command().args(arguments))
    }

    pub fn git(&self, arguments: &str) -> Output {
        let identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
        Output::of(self.program("git").args(identity).args(arguments.split_whitespace())).ok()
    }

    /// Commits everything, in a new repository if there is none.
    pub fn commit(&self) {
        if !self.path(".git").exists() && !self.path("../.git").exists() {
            self.git("init -q");
        }
        self.git("add -A");
        self.git("commit -q --allow-empty -m change");
    }
}

/// How a program ended. It displays as a transcript, for snapshots.
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn failed(self) -> Self {
        self.exits(1)
    }

    /// Asserts that standard error has `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "standard error lacks {text:?}\n{self}");
        self
    }

    /// Asserts that standard output has `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "standard output lacks {text:?}\n{self}");
        self
    }

    /// Asserts that neither stream has `text`.
    #[track_caller]
    pub fn lacks(self, text: &str) -> Self {
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "the output has {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "exit: {}", self.code.map_or("killed".into(), |code| code.to_string()))?;
        let streams = [("stdout", &self.stdout), ("stderr", &self.stderr)];
        streams.iter().filter(|(_, text)| !text.is_empty()).try_for_each(|(name, text)| write!(f, "-- {name}\n{text}"))
    }
}
