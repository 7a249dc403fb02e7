//! Running a program that prints a secret.

use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use talforge_config::{Code, Diagnostic, go, limits};

const TIMEOUT_VARIABLE: &str = "TALFORGE_STORE_TIMEOUT";
const TIMEOUT: Duration = Duration::from_secs(60);
/// Somebody may have to look for a password or a token.
const TIMEOUT_AT_A_TERMINAL: Duration = Duration::from_secs(300);

/// What stores say, in lower case, and our own words for it. Theirs may quote a secret, so they are never passed on.
const REASONS: [(&[&str], &str); 4] = [
    (
        &["not currently signed in", "no accounts configured", "session expired", "missing client token"],
        "is not signed in",
    ),
    (&["permission denied", "access denied", "forbidden", "unauthorized", "authorization"], "was denied access"),
    (
        &["isn't a", "does not have a field", "not found", "no value found", "no secret found", "no such file"],
        "did not find what was asked for",
    ),
    (&["connection refused", "no such host", "is sealed", "i/o timeout"], "did not reach its store"),
];

/// What to do if [`find_program`] finds nothing.
pub const INSTALL_IT: &str =
    "install it; a script of the project needs `./` before its name, and the right to be executed";

/// Looks on the PATH, or from the project's folder for a name with a slash.
pub fn find_program(name: &str, folder: &Path) -> Option<PathBuf> {
    which::which_in(name, std::env::var_os("PATH"), std::path::absolute(folder).unwrap_or_default()).ok()
}

/// Why a program gave nothing.
pub(super) struct Failure {
    pub error: Diagnostic,
    /// Its standard error, unless that went to the terminal. Never print it.
    pub said: String,
}

impl From<Failure> for Diagnostic {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// Gives what it prints. At a terminal it has that for its prompts and messages, and `input` only takes its standard input.
pub(super) fn run(words: &[String], input: Option<String>, folder: &Path) -> Result<Vec<u8>, Failure> {
    let name = &words[0];
    let fail = |message: String, help: &str| Failure {
        error: Diagnostic::error(Code::STORE, format!("`{name}` {message}")).help(help),
        said: String::new(),
    };
    let cannot_run =
        |error: io::Error| fail(format!("cannot be run: {error}"), "see that it is a program for this computer");
    let is_at_terminal = io::stderr().is_terminal();
    let timeout = timeout(is_at_terminal).map_err(|error| Failure { error, said: String::new() })?;
    let program = find_program(name, folder).ok_or_else(|| fail("is not installed".to_owned(), INSTALL_IT))?;
    let stdin = match input {
        Some(_) => Stdio::piped(),
        None if io::stdin().is_terminal() => Stdio::inherit(),
        // It would take what was piped to talforge, or wait for ever.
        None => Stdio::null(),
    };
    let mut command = Command::new(program);
    command.args(&words[1..]).current_dir(folder).stdin(stdin).stdout(Stdio::piped());
    command.stderr(if is_at_terminal { Stdio::inherit() } else { Stdio::piped() });
    let mut child = Running(command.spawn().map_err(cannot_run)?);
    if let Some((mut stdin, input)) = child.0.stdin.take().zip(input) {
        // If it stops reading, its exit status says why.
        thread::spawn(move || stdin.write_all(input.as_bytes()));
    }
    let (output, said) = (collect(child.0.stdout.take()), collect(child.0.stderr.take()));

    let deadline = Instant::now() + timeout;
    let hangs = || {
        let help = format!("if it asks a question, run talforge at a terminal; {TIMEOUT_VARIABLE} gives it more time");
        fail(format!("did not finish within {} s", timeout.as_secs_f32()), &help)
    };
    let output = output.recv_timeout(timeout).map_err(|_| hangs())?.map_err(cannot_run)?;
    if output.len() > limits::FILE_BYTES {
        let message = format!("prints more than the limit of {} MiB", limits::FILE_BYTES >> 20);
        return Err(fail(message, "have it print only the secret"));
    }
    let status = child.wait_until(deadline).map_err(cannot_run)?.ok_or_else(hangs)?;
    if status.success() {
        return Ok(output);
    }
    let said = said.recv_timeout(Duration::from_secs(1)).ok().and_then(Result::ok).unwrap_or_default();
    let said = String::from_utf8_lossy(&said).into_owned();
    let lower = said.to_lowercase();
    let reason = REASONS.iter().find(|(signs, _)| signs.iter().any(|sign| lower.contains(sign)));
    let message = format!("{} ({status})", reason.map_or("failed", |(_, reason)| reason));
    let help = match is_at_terminal {
        true => "its own message is above",
        false => "its own message is shown only at a terminal, since it may quote a secret",
    };
    Err(Failure { said, ..fail(message, help) })
}

fn timeout(is_at_terminal: bool) -> Result<Duration, Diagnostic> {
    let Ok(text) = std::env::var(TIMEOUT_VARIABLE) else {
        return Ok(if is_at_terminal { TIMEOUT_AT_A_TERMINAL } else { TIMEOUT });
    };
    let nanoseconds = go::duration::parse(&text).and_then(|span| u64::try_from(span).ok()).filter(|&span| span > 0);
    let expected = || Diagnostic::error(Code::STORE, format!("{TIMEOUT_VARIABLE} is no time such as 30s or 10m"));
    nanoseconds.map(Duration::from_nanos).ok_or_else(expected)
}

/// Reads up to one byte past the limit. The thread is never joined, since whatever the program has started may keep the
/// pipe open.
fn collect(pipe: Option<impl Read + Send + 'static>) -> Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel();
    if let Some(pipe) = pipe {
        thread::spawn(move || {
            let mut bytes = Vec::new();
            sender.send(pipe.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes))
        });
    }
    receiver
}

/// A program that is given up on is killed.
struct Running(Child);

impl Running {
    /// `None` if it still runs then. It has closed its output, so it is about to end.
    fn wait_until(&mut self, deadline: Instant) -> io::Result<Option<ExitStatus>> {
        loop {
            match self.0.try_wait()? {
                None if Instant::now() < deadline => thread::sleep(Duration::from_millis(1)),
                status => return Ok(status),
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
