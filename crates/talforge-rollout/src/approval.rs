//! What a user has to say yes to before a plan may run.

use std::collections::BTreeSet;

use talforge_config::Permission;

use crate::Plan;

/// A yes to a plan. It may have been given before the plan was made, so [`Self::check`] holds the two together.
#[derive(Clone, Debug, Default)]
pub struct Approval {
    /// The kinds of step that may run.
    pub allow: BTreeSet<Permission>,
    /// The digest of the one plan that may run. `None` takes any plan that `allow` covers.
    pub digest: Option<String>,
}

/// Why a plan may not run. Nothing has been changed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    /// The first of the plan's own refusals. No approval overrides one.
    #[error("the plan cannot be carried out: {0}")]
    Refused(String),
    /// The digest that the plan has instead.
    #[error("the plan is {0}, not the one that was reviewed, so nothing was changed")]
    OtherPlan(String),
    /// What the approval lacks.
    #[error("the plan has steps that were not allowed, so nothing was changed")]
    NotAllowed(BTreeSet<Permission>),
}

impl Approval {
    /// Fails unless this covers all of `plan`. A missing permission is reported last, since it alone can be cured by
    /// asking.
    pub fn check(&self, plan: &Plan) -> Result<(), Denial> {
        if let Some(refusal) = plan.refusals.first() {
            return Err(Denial::Refused(refusal.to_string()));
        }
        if self.digest.as_ref().is_some_and(|digest| !digest.trim().eq_ignore_ascii_case(&plan.digest)) {
            return Err(Denial::OtherPlan(plan.digest.clone()));
        }
        let missing = &plan.allow - &self.allow;
        if missing.is_empty() { Ok(()) } else { Err(Denial::NotAllowed(missing)) }
    }
}
