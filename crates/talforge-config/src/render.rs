//! The one way from settings and patches to a finished config: the base, the patches in order, the built-in settings,
//! and Talos's rules. A project and the library both take it, so the same inputs give them the same bytes and findings.
//!
//! The steps are separate calls so that a fleet can clone a [`Draft`] half way, and merge a shared patch only once.
//! No step stops at a mistake, so that one run shows them all.

use crate::{Base, BuiltIns, Config, Diagnostic, Mode, Patch, Redactor, Version, validate};

/// What rendering needs to know of one machine, beside its base and its patches.
pub struct Recipe<'a> {
    /// The release whose merge, printer and rules apply.
    pub talos: &'a Version,
    /// Decides which of Talos's rules apply.
    pub mode: Mode,
    /// Written after the last patch, so that no merge can erase them.
    pub built_ins: BuiltIns<'a>,
    /// The codes of the rules and warnings to switch off.
    pub ignore: &'a [String],
}

/// A config with some of its patches. A clone shares the config's values.
#[derive(Clone)]
pub struct Draft {
    config: Option<Config>,
    /// What has been found so far. A caller adds its own, such as the errors of a patch that it could not read.
    pub findings: Vec<Diagnostic>,
}

/// A config that has no error.
pub struct Finished {
    /// With the built-in settings written.
    pub config: Config,
    /// What upgrades go to: the config's installer, or else the setting's. None if there is neither.
    pub installer: Option<String>,
}

/// Has the last word on each finding of Talos's rules that is not ignored. None drops it.
pub type Weigh<'a> = &'a dyn Fn(Diagnostic) -> Option<Diagnostic>;

impl Draft {
    /// None if not even the base could be made, for a reason that is among the findings.
    pub fn config(&self) -> Option<&Config> {
        self.config.as_ref()
    }

    /// Puts a whole config in the place of the one so far.
    pub fn replace(&mut self, config: Config) {
        self.config = Some(config);
    }

    /// Merges a patch. One that fails leaves the config as it was, so the later ones are still checked against it.
    pub fn apply(&mut self, patch: &Patch) {
        match self.config.as_mut().map(|config| config.apply(patch)) {
            Some(Ok(warnings)) => self.findings.extend(warnings),
            Some(Err(error)) => self.findings.push(error),
            None => {}
        }
    }
}

impl Recipe<'_> {
    /// The base config, with the recipe's disk and installer in it where talosctl's flags would put them. Of the
    /// recipe, only those two and the release have a part in it.
    pub fn start(&self, base: Base<'_>) -> Draft {
        let base = Base {
            install_disk: self.built_ins.disk.map_or("", |disk| disk.value),
            install_image: self.built_ins.installer.map_or("", |installer| installer.value),
            ..base
        };
        match Config::generate(&base, self.talos) {
            Ok(config) => Draft { config: Some(config), findings: Vec::new() },
            Err(errors) => Draft { config: None, findings: errors.0 },
        }
    }

    /// A config of no documents, for a machine whose whole config is given by [`Draft::replace`].
    pub fn start_empty(&self) -> Draft {
        match Config::from_nodes(&[], self.talos) {
            Ok((config, findings)) => Draft { config: Some(config), findings },
            Err(errors) => Draft { config: None, findings: errors.0 },
        }
    }

    /// Writes the built-in settings and validates. Gives every finding, and the config unless one of them is an error.
    pub fn finish(&self, draft: Draft, weigh: Weigh) -> (Option<Finished>, Vec<Diagnostic>) {
        let has_every_patch = !draft.findings.iter().any(Diagnostic::is_error);
        let (finished, mut findings) = self.write_built_ins(draft);
        if let Some(Finished { config, .. }) = &finished {
            let mut broken = validate(config, self.mode);
            broken.extend(self.built_ins.check_tag(config));
            for finding in broken {
                // What no line causes is something that the config lacks, and a patch that failed may well have it.
                if (has_every_patch || finding.is_on_a_line()) && !finding.is_ignored_by(self.ignore) {
                    findings.extend(weigh(finding));
                }
            }
        }
        unless_failed(finished, findings)
    }

    /// Like [`Self::finish`], but without Talos's rules: what the inputs say, even where Talos would refuse it.
    pub fn finish_unvalidated(&self, draft: Draft) -> (Option<Finished>, Vec<Diagnostic>) {
        let (finished, findings) = self.write_built_ins(draft);
        unless_failed(finished, findings)
    }

    fn write_built_ins(&self, Draft { config, mut findings }: Draft) -> (Option<Finished>, Vec<Diagnostic>) {
        let mut finished = None;
        if let Some(mut config) = config {
            let installer = self.built_ins.write(&mut config, &mut findings);
            findings.extend(config.unprinted());
            finished = Some(Finished { config, installer });
        }
        // An error up to here means that something was not merged. To ignore it would give another config than was
        // written, whereas to ignore a rule only lets the written one through.
        findings.retain(|finding| finding.is_error() || !finding.is_ignored_by(self.ignore));
        (finished, findings)
    }
}

fn unless_failed(finished: Option<Finished>, findings: Vec<Diagnostic>) -> (Option<Finished>, Vec<Diagnostic>) {
    if findings.iter().any(Diagnostic::is_error) { (None, findings) } else { (finished, findings) }
}

impl Diagnostic {
    /// Whether it points at a line that a user wrote, and not at a whole file, a generated value or nothing.
    pub fn is_on_a_line(&self) -> bool {
        self.location.as_ref().is_some_and(|location| location.is_written())
    }

    /// Masks known secrets in its words, since a rule may quote the value that it objects to.
    pub fn redact(&mut self, redactor: &Redactor) {
        self.message = redactor.text(&self.message).into();
        self.help = self.help.as_ref().map(|help| redactor.text(help).into());
        for (_, label) in &mut self.related {
            *label = redactor.text(label).into();
        }
        for line in &mut self.evidence {
            *line = redactor.text(line).into();
        }
    }
}
