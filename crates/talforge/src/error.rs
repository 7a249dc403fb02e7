//! What went wrong, in terms that do not expose the internal crates.

use std::fmt;

use talforge_config::{Code, Diagnostic, Diagnostics};

/// Every mistake that was found. No message holds a secret.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    findings: Vec<Finding>,
}

/// What an [`Error`] means for the caller's next step. [`Finding::code`] says more exactly what happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, a patch or a project is wrong, or a file cannot be read or written.
    Input,
    /// The operating system gave no random numbers, thread or async runtime.
    System,
    /// A wait ran out while the machine may still have been on its way.
    Timeout,
    /// The machine does not answer, or answers as one does while it boots or installs.
    Unavailable,
    /// Waiting cannot help until the cause is mended, such as an installer that its registry lacks.
    Stuck,
    /// The machine's fingerprint or certificate authority is not the expected one.
    Certificate,
    /// The machine's MAC address, UUID or role is not the expected one.
    WrongMachine,
    /// Talos refused the call, or talforge found it unsafe to make.
    Refused,
}

impl ErrorKind {
    /// Whether the same call may succeed later, with nothing changed. Every step is safe to repeat.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Timeout | Self::Unavailable)
    }
}

/// How much a [`Finding`] weighs. The lightest sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Severity {
    /// Nothing needs to change.
    Note,
    /// The config was built, but probably does not say what was meant.
    Warning,
    /// The call failed.
    Error,
}

/// One error or warning.
#[derive(Clone)]
pub struct Finding(pub(crate) Diagnostic);

impl Error {
    /// The errors, of which there is at least one.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// What went wrong, in the terms that decide whether to try again.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    // Not `From`, which would make the internal type a part of the interface.
    pub(crate) fn of(findings: impl Into<Diagnostics>) -> Self {
        let findings = findings.into().into_iter().filter(Diagnostic::is_error).map(Finding).collect();
        Self { kind: ErrorKind::Input, findings }
    }

    // The kind does not follow from the code: `certificate` is also that of a bundle's key that cannot be used.
    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn new(code: Code, message: impl fmt::Display) -> Self {
        Self::of(Diagnostic::error(code, message.to_string()))
    }
}

impl Finding {
    /// A stable name for this kind of finding, such as `unknown-field`.
    pub fn code(&self) -> &str {
        self.0.code.map_or("", Code::name)
    }

    /// What is wrong, without the place. The wording may change.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The name of the patch or file that caused it, and the line in it.
    pub fn place(&self) -> Option<(&str, u32)> {
        let at = self.0.location.as_ref()?;
        Some((at.source.name(), at.line()?))
    }

    /// The column in the line of [`Self::place`], counted from 1. None if there is no place, or only the line is known.
    pub fn column(&self) -> Option<u32> {
        self.0.location.as_ref()?.column()
    }

    /// Those of an [`Error`] are all errors, and those of a finished config never are.
    pub fn severity(&self) -> Severity {
        match self.0.severity {
            talforge_config::Severity::Note => Severity::Note,
            talforge_config::Severity::Warning => Severity::Warning,
            talforge_config::Severity::Error => Severity::Error,
        }
    }

    /// What to do about it, such as the field that was probably meant. The wording may change.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {self}", self.code())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.findings.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Error {}
