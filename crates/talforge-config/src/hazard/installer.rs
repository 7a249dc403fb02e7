//! Installers that a machine cannot boot from.

use super::{Hazard, MachineState, Topic, Verdict};
use crate::diff::Pair;
use crate::{Config, ImageRef};

/// Whether an installer is signed for SecureBoot. None for an image of one's own, which may be either.
pub fn is_for_secure_boot(installer: &str) -> Option<bool> {
    let image = ImageRef::parse(installer);
    let mut path = image.name.rsplit('/');
    let (last, parent) = (path.next()?, path.next()?);
    let is_schematic = image.schematic().is_some();
    if is_schematic && parent.ends_with("installer-secureboot") {
        Some(true)
    } else if is_schematic && parent.ends_with("installer") || (parent, last) == ("siderolabs", "installer") {
        Some(false)
    } else {
        None
    }
}

/// A config's installer does nothing at once, but the next upgrade would take it for what the machine has.
pub(super) fn judge_config(configs: Pair<'_>, machine: &MachineState<'_>) -> Option<Hazard> {
    if !configs.disagree(kind_in) {
        return None;
    }
    judge(configs.old, configs.new.installer()?.str(), machine)
}

/// Judges `installer` for a machine that has `config`.
pub(super) fn judge(config: &Config, installer: &str, machine: &MachineState<'_>) -> Option<Hazard> {
    let is_signed = is_for_secure_boot(installer)?;
    let fits = match machine.secure_boot {
        Some(enforced) if enforced == is_signed => true,
        Some(true) => false,
        // A signed system also boots where the firmware does not ask for it, so only a switch is refused.
        _ => machine.awaits_install || kind_in(config) != Some(!is_signed),
    };
    if fits {
        return None;
    }
    let reason = if is_signed {
        "a SecureBoot installer cannot take over from a plain one; \
         keep the plain one, or reset the node with --wipe-system-disk and boot it from a SecureBoot image"
    } else {
        "a plain installer cannot take over from a SecureBoot one; \
         keep `secureboot: true`, or reset the node with --wipe-system-disk and boot it with SecureBoot off"
    };
    Some(Hazard::new(Verdict::Refuse, Topic::Image, reason))
}

/// Whether the config's installer is for SecureBoot. None if it has none, or one of the user's own.
fn kind_in(config: &Config) -> Option<bool> {
    is_for_secure_boot(config.installer()?.str())
}
