//! Running the programs of gates and hooks.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use talforge_api::with_causes;
use talforge_config::{Code, Diagnostic, Redactor};
use talforge_project::Project;
use talforge_project::policy::Program;
use talforge_rollout::{Host, Invocation, Milestone};
use talforge_secrets::{Talosconfig, store};
use tokio::process::{Child, Command};

use crate::{Result, Scope};

/// Credentials outlive their program by this much, for the sake of clocks that differ.
const CLOCK_SKEW: Duration = Duration::from_secs(10 * 60);
/// How much of a program's last output is kept.
const LAST_BYTES: u64 = 64 << 10;
const LINES_IN_AN_ERROR: usize = 10;
#[cfg(windows)]
const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

/// This computer, with a project's folder on it.
pub(crate) struct Computer {
    pub project: Arc<Project>,
    pub scope: Scope,
    pub interrupted: Arc<AtomicBool>,
}

impl Host for Computer {
    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    fn run<'a>(&'a self, invocation: Invocation<'a>) -> BoxFuture<'a, std::result::Result<(), String>> {
        Box::pin(async move { self.run_to_its_end(&invocation).await.map_err(|error| with_causes(&error)) })
    }

    fn reach(&self, milestone: Milestone) -> std::result::Result<String, String> {
        crate::rotation::reach(&self.project, milestone).map_err(|errors| {
            let messages: Vec<&str> = errors.iter().map(|error| error.message.as_str()).collect();
            messages.join("; ")
        })
    }
}

pub(crate) fn find(project: &Project, program: &Program) -> std::result::Result<PathBuf, Diagnostic> {
    let name = &program.0[0];
    store::find_program(name, &project.dir).ok_or_else(|| {
        Diagnostic::error(Code::NO_PROGRAM, format!("`rollout` runs `{name}`, and there is no such program"))
            .help(store::INSTALL_IT)
    })
}

impl Computer {
    async fn run_to_its_end(&self, invocation: &Invocation<'_>) -> Result<()> {
        let (name, mut redactor) = (&invocation.program.0[0], Redactor::default());
        let failed = |error: std::io::Error| Diagnostic::error(None, format!("it cannot be run: {error}"));
        // A file, since a pipe stays open for as long as anything that the program started.
        let (folder, mut output) = (tempfile::tempdir().map_err(failed)?, tempfile::tempfile().map_err(failed)?);
        let mut command = Command::new(find(&self.project, invocation.program)?);
        command.args(&invocation.program.0[1..]).current_dir(&self.project.dir);
        command.env("TALFORGE_NODES", invocation.nodes.join(" "));
        let (talosconfig, kubeconfig) = self.credentials(invocation, folder.path(), &mut redactor)?;
        command.env("TALOSCONFIG", std::path::absolute(talosconfig).map_err(failed)?);
        command.env("KUBECONFIG", std::path::absolute(kubeconfig).map_err(failed)?);
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone().map_err(failed)?)
            .stderr(output.try_clone().map_err(failed)?);
        // Out of the terminal's group, so that a first Ctrl-C lets it finish.
        #[cfg(unix)]
        command.process_group(0);
        #[cfg(windows)]
        command.creation_flags(CREATE_NEW_PROCESS_GROUP);
        let mut running = Running(command.kill_on_drop(true).spawn().map_err(failed)?);
        let status = running.0.wait().await.map_err(failed)?;

        let said = last_output(&mut output).map_err(failed)?;
        let said = redactor.text(&said);
        tracing::debug!("{name} ended with {status}: {said}");
        if status.success() {
            return Ok(());
        }
        let lines: Vec<&str> = said.lines().filter(|line| !line.trim().is_empty()).collect();
        let last: String =
            lines[lines.len().saturating_sub(LINES_IN_AN_ERROR)..].iter().map(|line| format!("\n  {line}")).collect();
        Err(Diagnostic::error(None, format!("it ended with {status}{last}")).into())
    }

    /// The user's own files, or else new ones in `folder`. Never those of the environment, which may be another cluster's.
    fn credentials(
        &self,
        invocation: &Invocation,
        folder: &Path,
        redactor: &mut Redactor,
    ) -> Result<(PathBuf, PathBuf)> {
        let (lifetime, Scope { talosconfig, kubeconfig, .. }) = (invocation.timeout + CLOCK_SKEW, &self.scope);
        let (mut talos, mut kubernetes) = (String::new(), String::new());
        // With a talosconfig of the user's, the project has no keys to issue from.
        if talosconfig.is_none() {
            talos = self.project.talosconfig(&[Talosconfig::ADMIN], lifetime)?.to_yaml();
            let mut issued = self.project.kubeconfig(Some(lifetime))?;
            issued.endpoint.clone_from(&invocation.endpoint);
            kubernetes = issued.to_yaml();
        }
        let mut place = |own: &Option<PathBuf>, name: &str, issued: String| -> Result<PathBuf> {
            let path = own.clone().unwrap_or_else(|| folder.join(name));
            if own.is_none() {
                talforge_fs::create_private(&path, issued)?;
            }
            redactor.add_found_in(talforge_fs::read(&path)?.text());
            Ok(path)
        };
        Ok((place(talosconfig, "talosconfig", talos)?, place(kubeconfig, "kubeconfig", kubernetes)?))
    }
}

/// Whole lines only, since a secret that is cut would not be found and masked. Control characters could forge a prompt.
fn last_output(file: &mut std::fs::File) -> std::io::Result<String> {
    let (start, mut bytes) = (file.metadata()?.len().saturating_sub(LAST_BYTES), Vec::new());
    file.seek(SeekFrom::Start(start))?;
    file.take(LAST_BYTES).read_to_end(&mut bytes)?;
    let text =
        String::from_utf8_lossy(&bytes).replace(|character: char| character.is_control() && character != '\n', " ");
    Ok(if start == 0 { text } else { text.split_once('\n').unwrap_or_default().1.to_owned() })
}

/// A program that is given up on is killed with all that it has started.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        #[cfg(unix)]
        if let Some(group) = self.0.id().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?)) {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
        #[cfg(windows)]
        if let Some(id) = self.0.id() {
            let _ = std::process::Command::new("taskkill").args(["/T", "/F", "/PID", &id.to_string()]).output();
        }
    }
}
