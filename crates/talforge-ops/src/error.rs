//! Why an operation failed, and what to tell of that.

use talforge_api::{InvalidInput, with_causes};
use talforge_boot::{libvirt, pxe};
use talforge_config::{Code, Diagnostic, Diagnostics};
use talforge_rollout::{Denial, Permission, snapshot};

/// What an operation gives.
pub type Result<T> = std::result::Result<T, Error>;

/// The error of whichever part failed. [`diagnostics_of`] makes it fit to show.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant is the error of the part that it is named for")]
pub enum Error {
    /// A mistake in how the operation was asked for, which only the project reveals.
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Findings(#[from] Diagnostics),
    #[error(transparent)]
    Input(#[from] InvalidInput),
    #[error(transparent)]
    Talos(#[from] talforge_api::Error),
    #[error(transparent)]
    Rollout(#[from] talforge_rollout::Error),
    #[error(transparent)]
    Snapshot(#[from] snapshot::Error),
    #[error(transparent)]
    Image(#[from] talforge_boot::Error),
    #[error(transparent)]
    Libvirt(#[from] libvirt::Error),
    #[error(transparent)]
    NetworkBoot(#[from] pxe::Error),
}

impl From<Diagnostic> for Error {
    fn from(finding: Diagnostic) -> Self {
        Self::Findings(finding.into())
    }
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Self {
        Self::Rollout(denial.into())
    }
}

/// The diagnostics in an error or its causes, or else one that says what they all say.
pub fn diagnostics_of(error: &(dyn std::error::Error + 'static)) -> Diagnostics {
    let mut doing = String::new();
    for cause in std::iter::successors(Some(error), |error| error.source()) {
        if let Some(mut found) = own_diagnostics(cause) {
            for finding in found.iter_mut().filter(|finding| finding.is_error()) {
                finding.message.insert_str(0, &doing);
            }
            return found;
        }
        doing += &format!("{cause}: ");
    }
    Diagnostic::error(None, with_causes(error)).into()
}

/// A transparent variant skips its field in the chain of causes, so each wrapper has to be looked into.
fn own_diagnostics(error: &(dyn std::error::Error + 'static)) -> Option<Diagnostics> {
    match error.downcast_ref() {
        Some(Error::Findings(found) | Error::Image(talforge_boot::Error::Input(found))) => return Some(found.clone()),
        Some(Error::Rollout(error)) => return Some(of_rollout(error)),
        _ => {}
    }
    if let Some(talforge_boot::Error::Input(found)) = error.downcast_ref() {
        return Some(found.clone());
    }
    let single = || error.downcast_ref::<Diagnostic>().cloned().map(Diagnostics::from);
    error.downcast_ref::<Diagnostics>().cloned().or_else(single)
}

fn of_rollout(error: &talforge_rollout::Error) -> Diagnostics {
    use talforge_rollout::Error::{Denied, Paused, Project, Stopped};
    let mut found: Diagnostics = match error {
        Project(found) => return found.clone(),
        Denied(denial) => return of_denial(denial).into(),
        Stopped(failures) => {
            failures.iter().map(|failure| Diagnostic::error(Code::STOPPED, failure.to_string())).collect()
        }
        Paused(pause) => {
            Diagnostic::warning(Code::PAUSED, format!("the rollout has stopped with work left: {pause}")).into()
        }
        other => Diagnostic::error(None, with_causes(other)).into(),
    };
    if let Some(last) = found.last_mut() {
        last.help = error.advice().map(str::to_owned);
    }
    found
}

fn of_denial(denial: &Denial) -> Diagnostic {
    let error = |code| Diagnostic::error(code, denial.to_string());
    match denial {
        Denial::Refused(_) => error(Code::REFUSED),
        Denial::OtherPlan(_) => {
            error(Code::UNEXPECTED_PLAN).help("the project or the cluster has changed; review the new plan")
        }
        Denial::NotAllowed(missing) => {
            error(Code::NOT_ALLOWED).help(format!("add `--allow {}`", Permission::list(missing.iter().copied())))
        }
    }
}
