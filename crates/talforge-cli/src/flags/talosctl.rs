//! Arguments that the talosctl-like commands share.

use std::path::Path;

use talforge_config::{Capability, Config, Diagnostics, Pack, Patch, Source, Version};

#[derive(clap::Args)]
pub struct Release {
    /// Behave as this release's talosctl [default: the newest]
    #[arg(long, value_name = "VERSION", value_parser = release)]
    release: Option<Version>,
}

/// A minor alone stands for the release that its pack was made from.
fn release(text: &str) -> anyhow::Result<Version> {
    let pack_of_minor = |error| match format!("{text}.0").parse() {
        Ok(first) => Pack::for_release(&first).map(|pack| pack.release().clone().max(first)),
        Err(_) => Err(error),
    };
    Ok(text.parse().or_else(pack_of_minor)?)
}

impl Release {
    pub fn version(&self) -> Version {
        self.release.clone().unwrap_or_else(|| Pack::newest().release().clone())
    }
}

/// Reads each argument as `@FILE` or as a patch's text, and gives the errors of all of them.
pub fn patches(flag: &str, arguments: &[String], release: &Version) -> Result<Vec<Patch>, Diagnostics> {
    let (mut patches, mut errors) = (Vec::new(), Diagnostics::default());
    for (number, argument) in (1..).zip(arguments) {
        let is_file_name = release.has(Capability::BarePatchFileName)
            && !(argument.is_empty() || argument.contains([' ', '\n']) || argument.starts_with(['[', '{']));
        let source = match argument.strip_prefix('@').or(is_file_name.then_some(argument)) {
            Some(path) => talforge_fs::read(Path::new(path)),
            None => Ok(Source::new(format!("{flag} #{number}"), argument)),
        };
        match source.map_err(Diagnostics::from).and_then(|source| Patch::parse(&source, release)) {
            Ok(patch) => patches.push(patch),
            Err(found) => errors.extend(found),
        }
    }
    if errors.is_empty() { Ok(patches) } else { Err(errors) }
}

/// Applies patches in order, and gives the warnings.
pub fn apply<'a>(
    config: &mut Config,
    patches: impl IntoIterator<Item = &'a Patch>,
) -> Result<Diagnostics, Diagnostics> {
    let mut warnings = Diagnostics::default();
    for patch in patches {
        warnings.extend(config.apply(patch)?);
    }
    warnings.extend(config.unprinted());
    Ok(warnings)
}
