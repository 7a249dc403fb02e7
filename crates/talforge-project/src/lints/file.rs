//! Reviewing one finished config, without a project.

use std::sync::Arc;

use talforge_config::validate::{Machine, lint};
use talforge_config::{Config, Diagnostic, Diagnostics, Mode, Redactor, Severity, Source, Version, validate};
use talforge_secrets::sops;

use super::Review;

impl Review {
    /// Talos's rules decide, as they would in `talosctl validate`. Lints only warn.
    pub fn of_file(source: &Arc<Source>, release: &Version, mode: Mode) -> Self {
        Self { findings: findings(source, release, mode).unwrap_or_else(|errors| errors), partial: false }
    }
}

fn findings(source: &Arc<Source>, release: &Version, mode: Mode) -> Result<Diagnostics, Diagnostics> {
    let source = sops::open(source, &sops::Keys::from_environment())?.source;
    let (config, warnings) = Config::load_with_warnings(&source, release)?;
    let soften = |mut lint: Diagnostic| {
        lint.severity = Severity::Warning;
        lint
    };
    let lints = lint(&config, mode, Machine::default()).into_iter().map(soften);
    let mut findings: Diagnostics = warnings.into_iter().chain(validate(&config, mode)).chain(lints).collect();
    let mut redactor = Redactor::default();
    redactor.add_config(&config);
    crate::excerpt::redact(&mut findings, &redactor);
    Ok(findings)
}
