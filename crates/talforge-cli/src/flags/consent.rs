//! The flags that say yes to a plan.

use clap::Args;
use talforge_rollout::{Approval, Permission};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Permission")]
pub struct Consent {
    /// Do not ask. Steps that disturb or destroy still need their word in --allow
    #[arg(short = 'y', long)]
    pub yes: bool,
    /// Allow these steps: install, bootstrap, reboot, upgrade, downgrade, rename, drop-key, disrupt, remove, wipe, rotate
    #[arg(long, value_name = "WORDS", value_delimiter = ',')]
    pub allow: Vec<Permission>,
    /// Run only the plan with this digest
    #[arg(long, value_name = "DIGEST")]
    pub expect: Option<String>,
}

impl From<Consent> for talforge_ops::Consent {
    fn from(Consent { yes, allow, expect }: Consent) -> Self {
        Self { yes, approval: Approval { allow: allow.into_iter().collect(), digest: expect } }
    }
}
