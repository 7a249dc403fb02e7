//! Getting a yes to a plan.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};

use clap::Args;
use talforge_config::{Code, Diagnostic};
use talforge_rollout::{Plan, Word};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Consent")]
pub struct Consent {
    /// Do not ask. Steps that disturb or destroy still need their word in --allow
    #[arg(short = 'y', long)]
    pub yes: bool,
    /// Allow these steps: install, bootstrap, reboot, upgrade, downgrade, rename, drop-key, disrupt, remove, wipe
    #[arg(long, value_name = "WORDS", value_delimiter = ',')]
    pub allow: Vec<Word>,
    /// Run only the plan with this digest
    #[arg(long, value_name = "DIGEST")]
    pub expect: Option<String>,
}

impl Consent {
    pub fn check_digest(&self, plan: &Plan) -> Result<(), Diagnostic> {
        match &self.expect {
            Some(digest) if !digest.trim().eq_ignore_ascii_case(&plan.digest) => {
                let message =
                    format!("the plan is {}, not the one that was reviewed, so nothing was changed", plan.digest);
                Err(Diagnostic::error(Code::UNEXPECTED_PLAN, message)
                    .help("the project or the cluster has changed; review the new plan"))
            }
            _ => Ok(()),
        }
    }

    /// Succeeds if a plan that needs these words may run. At a terminal, the words that `--allow` lacks have to be typed.
    pub fn obtain(&self, needed: &BTreeSet<Word>) -> anyhow::Result<()> {
        let missing: BTreeSet<Word> = needed.iter().filter(|word| !self.allow.contains(word)).copied().collect();
        let words = Word::list(missing.iter().copied());
        if self.yes && missing.is_empty() {
            return Ok(());
        }
        if self.yes {
            let error = Diagnostic::error(
                Code::NOT_ALLOWED,
                "the plan has steps that were not allowed, so nothing was changed",
            );
            return Err(error.help(format!("add `--allow {words}`")).into());
        }
        if !io::stdin().is_terminal() {
            let flags = if missing.is_empty() { "--yes".to_owned() } else { format!("--yes --allow {words}") };
            let error =
                Diagnostic::error(Code::NOT_CONFIRMED, "there is no terminal to ask on, so nothing was changed");
            return Err(error.help(format!("add `{flags}`")).into());
        }
        let question =
            if missing.is_empty() { "Go ahead? [y/N] ".to_owned() } else { format!("To go ahead, type {words}: ") };
        write!(io::stderr(), "{question}")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        if agrees(&answer, &missing) {
            Ok(())
        } else {
            Err(Diagnostic::error(Code::NOT_CONFIRMED, "nothing was changed").into())
        }
    }
}

fn agrees(answer: &str, missing: &BTreeSet<Word>) -> bool {
    if missing.is_empty() {
        return matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
    }
    let typed = answer.split([',', ' ', '\r', '\n']).filter(|word| !word.is_empty()).map(str::parse);
    typed.collect::<Result<BTreeSet<Word>, _>>().is_ok_and(|typed| typed.is_superset(missing))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_yes_does_not_stand_in_for_a_word() {
        let missing = BTreeSet::from([Word::Reboot, Word::DropKey]);
        assert!(agrees("Y\r\n", &BTreeSet::new()));
        assert!(agrees("drop-key, reboot\n", &missing));
        for answer in ["", "\n", "y\n", "reboot\n", "no reboot drop-key\n"] {
            assert!(!agrees(answer, &missing), "{answer:?}");
        }
        assert!(!agrees("\n", &BTreeSet::new()));
    }
}
