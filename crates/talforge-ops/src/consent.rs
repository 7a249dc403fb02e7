//! Getting a yes: from what was said beforehand, or else by asking.

use std::collections::BTreeSet;

use talforge_config::{Code, Diagnostic};
use talforge_rollout::{Approval, Denial, Permission, Plan};

use crate::{Ops, Result};

/// Whoever decides: usually a person at a terminal.
pub trait Approver: Send + Sync {
    /// Shows a plan. Every plan comes here first, also one that is refused or needs no question. An error stops the
    /// operation, since nothing may run that could not be shown.
    fn review(&self, plan: &Plan) -> std::result::Result<(), Diagnostic>;

    /// Asks whether to go ahead with what was last shown, and for the permissions that are `missing`, if any.
    fn ask(&self, missing: &BTreeSet<Permission>) -> Answer;
}

/// What came of a question.
pub enum Answer {
    /// Go ahead, with these permissions on top of those given beforehand.
    Yes(BTreeSet<Permission>),
    /// Anything but a clear yes.
    No,
    /// There is nobody to ask.
    Absent,
}

/// What the user said before there was a plan to see.
#[derive(Clone, Debug, Default)]
pub struct Consent {
    /// Nobody is asked. It gives no permission: a timer that says yes must not wipe a disk because the project changed.
    pub yes: bool,
    /// The permissions, and the digest of a plan that was reviewed.
    pub approval: Approval,
}

impl Ops {
    /// Succeeds if work that `needs` these permissions may go ahead, and gives all that were granted.
    pub(crate) fn obtain(&self, consent: &Consent, needs: &BTreeSet<Permission>) -> Result<BTreeSet<Permission>> {
        let missing = needs - &consent.approval.allow;
        if consent.yes && missing.is_empty() {
            return Ok(consent.approval.allow.clone());
        }
        if consent.yes {
            return Err(Denial::NotAllowed(missing).into());
        }
        match self.approver.ask(&missing) {
            Answer::Yes(granted) if granted.is_superset(&missing) => Ok(&granted | &consent.approval.allow),
            Answer::Yes(_) | Answer::No => Err(Diagnostic::error(Code::NOT_CONFIRMED, "nothing was changed").into()),
            Answer::Absent => {
                let allow =
                    if missing.is_empty() { String::new() } else { format!(" --allow {}", Permission::list(missing)) };
                let error =
                    Diagnostic::error(Code::NOT_CONFIRMED, "there is no terminal to ask on, so nothing was changed");
                Err(error.help(format!("add `--yes{allow}`")).into())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use Permission::{DropKey, Reboot};

    /// Says yes with these permissions, or is absent.
    struct Person(Option<&'static [Permission]>);

    impl Approver for Person {
        fn review(&self, _: &Plan) -> std::result::Result<(), Diagnostic> {
            Ok(())
        }

        fn ask(&self, _: &BTreeSet<Permission>) -> Answer {
            self.0.map_or(Answer::Absent, |granted| Answer::Yes(granted.iter().copied().collect()))
        }
    }

    fn verdict(yes: bool, allow: &[Permission], person: Person) -> String {
        let ops =
            Ops { dir: ".".into(), store: Default::default(), approver: Arc::new(person), sink: Arc::new(|_| ()) };
        let consent = Consent { yes, approval: Approval { allow: allow.iter().copied().collect(), digest: None } };
        match ops.obtain(&consent, &[Reboot, DropKey].into()) {
            Ok(granted) => Permission::list(granted),
            Err(error) => crate::diagnostics_of(&error).to_string(),
        }
    }

    #[test]
    fn no_yes_stands_in_for_a_permission() {
        assert_eq!(verdict(true, &[Reboot, DropKey], Person(None)), "reboot,drop-key");
        assert_eq!(verdict(false, &[Reboot], Person(Some(&[DropKey]))), "reboot,drop-key");
        assert_eq!(verdict(false, &[Reboot], Person(Some(&[]))), "nothing was changed");
        assert!(verdict(true, &[Reboot], Person(Some(&[DropKey]))).ends_with("add `--allow drop-key`"));
        assert!(verdict(false, &[Reboot], Person(None)).ends_with("add `--yes --allow drop-key`"));
        assert!(verdict(false, &[Reboot, DropKey], Person(None)).ends_with("add `--yes`"));
    }
}
