//! What went wrong, in terms that do not expose the internal crates.

use std::fmt;

use talforge_config::{Code, Diagnostic, Diagnostics};

/// Every mistake that was found. No message holds a secret.
#[derive(Clone, Debug)]
pub struct Error(Vec<Finding>);

/// One error or warning.
#[derive(Clone)]
pub struct Finding(pub(crate) Diagnostic);

impl Error {
    /// The errors, of which there is at least one.
    pub fn findings(&self) -> &[Finding] {
        &self.0
    }

    // Not `From`, which would make the internal type a part of the interface.
    pub(crate) fn of(findings: impl Into<Diagnostics>) -> Self {
        Self(findings.into().into_iter().filter(Diagnostic::is_error).map(Finding).collect())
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
        f.write_str(&self.0.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Error {}
