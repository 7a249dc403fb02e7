//! Showing a plan, and asking whether it may run.

use std::collections::{BTreeSet, HashMap};

use talforge_api::with_causes;
use talforge_config::{Code, Diagnostic, Severity, count};
use talforge_ops::{Answer, Approver};
use talforge_rollout::{Notice, Permission, Plan};

use super::Printer;
use super::style::{BAD, BOLD, CAUTION, GOOD};

/// So many nodes that have the same notice get it once.
const MANY: usize = 4;

/// The line that ends a plan.
pub fn seal(plan: &Plan) -> String {
    let needs = Permission::list(plan.allow.iter().copied());
    let needs = if needs.is_empty() { needs } else { format!("; needs {needs}") };
    format!("Plan {}: {}{needs}", plan.digest, count(plan.steps().count(), "step"))
}

impl Printer {
    pub fn print_plan(&self, plan: &Plan) -> anyhow::Result<()> {
        let pools: String = plan.pools.iter().map(ToString::to_string).collect();
        if !plan.stages.is_empty() {
            let steps = if self.is_verbose { plan.to_string() } else { plan.folded() + "\n" };
            // Masked before it is coloured line by line, since a secret may have several lines.
            let steps: String = self.redact(&format!("{steps}{}", plan.policy)).lines().map(coloured).collect();
            self.print(format!("Summary: {}\n{pools}\n{steps}{}\n", plan.summary(), seal(plan)))?;
        } else if !pools.is_empty() {
            self.print(pools)?;
        }
        self.report_plan(plan);
        Ok(())
    }

    /// All that a plan says beside its steps.
    pub fn report_plan(&self, plan: &Plan) {
        self.report_notices(Severity::Note, None, &plan.notices);
        self.report_skipped(plan);
        self.report_notices(Severity::Error, Some(Code::REFUSED), &plan.refusals);
    }

    pub fn report_skipped(&self, plan: &Plan) {
        self.report_notices(Severity::Warning, Some(Code::SKIPPED), &plan.skipped);
    }

    fn report_notices(&self, severity: Severity, code: Option<Code>, notices: &[Notice]) {
        let mut nodes: HashMap<&str, Vec<&str>> = HashMap::new();
        for notice in notices {
            nodes.entry(&notice.message).or_default().extend(notice.node.as_deref());
        }
        let text = |notice: &Notice| match (notice.node.as_deref(), &nodes[notice.message.as_str()]) {
            (Some(node), all) if all.len() >= MANY && !self.is_verbose => {
                (node == all[0]).then(|| format!("each of {}: {}", all.join(", "), notice.message))
            }
            _ => Some(notice.to_string()),
        };
        self.report(
            &notices.iter().filter_map(text).map(|text| Diagnostic::new(severity, code, text)).collect::<Vec<_>>(),
        );
    }
}

impl Approver for Printer {
    fn review(&self, plan: &Plan) -> Result<(), Diagnostic> {
        self.print_plan(plan).map_err(|error| Diagnostic::error(None, with_causes(&*error)))
    }

    /// Each missing permission has to be typed, so that a `y` from habit wipes nothing.
    fn ask(&self, missing: &BTreeSet<Permission>) -> Answer {
        if missing.is_empty() {
            return match self.confirm("Go ahead?") {
                Some(true) => Answer::Yes(BTreeSet::new()),
                Some(false) => Answer::No,
                None => Answer::Absent,
            };
        }
        match self.prompt(&format!("To go ahead, type {}: ", Permission::list(missing.iter().copied()))) {
            Some(answer) => typed_permissions(&answer).map_or(Answer::No, Answer::Yes),
            None => Answer::Absent,
        }
    }
}

pub(super) fn is_yes(answer: &str) -> bool {
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}

/// `None` if there is any other word, which may be a "no".
fn typed_permissions(answer: &str) -> Option<BTreeSet<Permission>> {
    answer.split([',', ' ', '\r', '\n']).filter(|word| !word.is_empty()).map(|word| word.parse().ok()).collect()
}

fn coloured(line: &str) -> String {
    let style = match line.trim_start().get(..2) {
        _ if !line.starts_with(' ') => BOLD,
        Some("+ ") => GOOD,
        Some("- ") => BAD,
        Some("! ") => CAUTION,
        _ => anstyle::Style::new(),
    };
    format!("{style}{line}{style:#}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_grants_only_what_it_plainly_says() {
        assert!(is_yes("Y\r") && !is_yes("") && !is_yes("yes, but"));
        assert_eq!(typed_permissions("drop-key, reboot\r"), Some([Permission::Reboot, Permission::DropKey].into()));
        assert_eq!(typed_permissions(""), Some(BTreeSet::new()));
        assert_eq!(typed_permissions("y"), None);
        assert_eq!(typed_permissions("no reboot drop-key"), None);
    }
}
