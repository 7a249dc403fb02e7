//! What a migration has to tell: what stays in the legacy form, and why it cannot go on.

use crate::layout::SECTIONS;
use talforge_config::{Capability, Code, Contract, Diagnostic, Diagnostics, Location, View};

use crate::compare::Difference;
use crate::fragment::guard;
use crate::subject::{Reason, Stage, Subject, is_in_fragment};
use crate::{Request, refusal};

/// Sections in which not even a project's own new form may differ.
///
/// Under another hostname a machine joins Kubernetes as a new Node, and with other keys etcd's Secrets are unreadable.
pub const NEVER_CHANGE: [&str; 2] = ["hostname", "etcd-encryption"];

/// The line of a fragment that a difference is about.
pub fn location(subject: &Subject, difference: &Difference) -> Option<Location> {
    let roots = difference.place.sections().flat_map(|section| section.roots);
    let roots = roots.map(|root| subject.old.config.legacy().get(root)).filter(|root| root.is_set());
    let expected = difference.expected.iter().map(|setting| &setting.location);
    expected.chain(roots.flat_map(locations_within)).find(|location| is_in_fragment(location)).cloned()
}

/// Its values come first, since a section stands where the base or the first fragment made it.
fn locations_within(view: View<'_>) -> Vec<&Location> {
    let inner = view.children().into_iter().map(|(_, value)| value).chain(view.items());
    inner.flat_map(locations_within).chain([view.location()]).collect()
}

/// Why a section stays whose fragments, once moved, did not add up as before. `unreadable` names the templates that
/// cannot be taken apart.
pub fn why_kept(subject: &Subject, difference: &Difference, unreadable: &[&str]) -> Reason {
    let (location, label) = (location(subject, difference), difference.place.label());
    let text = match location.as_ref().map(|location| location.source.name()) {
        Some(file) if unreadable.contains(&file) => {
            format!("{file} cannot be rewritten line by line, as with a macro, an include or a tag that prints a key")
        }
        Some(file) if file.ends_with(".j2") => {
            format!("the form of {label} depends on a value that {file} computes; write that document by hand")
        }
        _ => format!("once moved, the fragments would not give {label} its value"),
    };
    Reason { text, location }
}

/// The error for a difference that neither a remedy nor a kept section removes.
pub fn stuck(subject: &Subject, difference: &Difference, contract: Contract) -> Diagnostic {
    let section = difference.place.sections().next();
    let guard = guard("when", contract);
    let by_hand = format!("write the new form yourself, under `{}`, with `unless` on the old", guard.trim());
    let (message, choice) = match section.map(|section| (section.name, section.secret, section.roots)) {
        Some(("etcd-encryption", ..)) => (
            "the etcd encryption keys would change, since the new layout needs all of them in one document".to_owned(),
            "encrypt the fragment that sets a key, so that the bundle's key may be repeated in it",
        ),
        Some(("hostname", ..)) => ("the hostname would change".to_owned(), "give it as `hostname` in talforge.yaml"),
        Some((_, true, roots)) => (
            format!(
                "`{}` would have to stay legacy, and no fragment may repeat the bundle's values",
                roots.join("` and `")
            ),
            "mend what holds it back",
        ),
        _ => (format!("{} would change under contract {contract}", difference.place.label()), by_hand.as_str()),
    };
    let mut error = refusal(message)
        .node(&subject.node.name)
        .help(format!("{choice}; or remove the setting; or leave this node behind, by picking others with `-n`"));
    if section.is_none_or(|section| !section.secret) {
        error.location = location(subject, difference);
    }
    // Legacy discovery is what needs the legacy identity.
    let is_cause =
        |name: &str| section.is_some_and(|own| own.name == name || (own.name, name) == ("identity", "discovery"));
    let causes = subject.kept.iter().filter(|(name, _)| is_cause(name)).filter_map(|(_, reason)| reason.as_ref());
    for Reason { text, location } in causes {
        let location = location.as_ref().filter(|location| is_in_fragment(location)).unwrap_or(&subject.node.location);
        error.related.push((location.clone(), text.clone()));
    }
    error
}

/// Errors in the project as it would be.
pub fn broken(errors: Diagnostics) -> Diagnostics {
    let prefixed = |mut error: Diagnostic| {
        error.message.insert_str(0, "after the move, ");
        error
    };
    let end =
        refusal("nothing was written").help("mend these in the fragments as they are, or write their new form by hand");
    errors.into_iter().filter(Diagnostic::is_error).map(prefixed).chain([end]).collect()
}

/// The warning for a difference that the project's own guards or templates ask for.
pub fn own_choice(subject: &Subject, difference: &Difference) -> Diagnostic {
    let message =
        format!("{} changes, because the project has a form of its own for this contract", difference.place.label());
    let mut warning = Diagnostic::warning(Code::MIGRATE_DIFFERS, message).node(&subject.node.name);
    warning.location = difference.actual.as_ref().map(|actual| actual.location.clone()).filter(is_in_fragment);
    warning
}

/// What a node keeps in the legacy form, and what changes for it although its values do not.
pub fn notes(subject: &Subject, request: &Request) -> Vec<Diagnostic> {
    if subject.stage != Stage::Moving {
        return Vec::new();
    }
    let (contract, legacy) = (request.contract, subject.old.config.legacy());
    let mut notes = Vec::new();
    for section in SECTIONS {
        let Some(Some(reason)) = subject.kept.get(section.name) else { continue };
        let root = section.roots.first().copied().unwrap_or("machine.files");
        let mut note =
            Diagnostic::warning(Code::MIGRATE_KEPT, format!("`{root}` stays in the legacy document: {}", reason.text))
                .help("Talos supports that, and the node behaves as before");
        note.location = reason.location.clone().filter(is_in_fragment);
        notes.push(note);
    }
    let interfaces = legacy.get("machine.network.interfaces");
    if !interfaces.is_zero() && contract.has(Capability::MultidocNetwork) {
        let effect = "with any link document, Talos no longer runs DHCP on the links that none names";
        let (message, help) = if request.links {
            let help = "a selector must also match exactly one link now";
            (format!("the interfaces become documents: {effect}"), help.to_owned())
        } else {
            let message = "`machine.network.interfaces` stays as it is, which Talos supports";
            (message.to_owned(), format!("`--links` moves it too, but {effect}"))
        };
        notes.push(Diagnostic::note(Code::MIGRATE_LINKS, message).help(help));
    }
    if subject.moves("install") && subject.has_legacy_disk() && !legacy.get("machine.install.grubUseUKICmdline").bool()
    {
        let message =
            "from its next upgrade, a node that boots with GRUB takes its kernel arguments from the image alone";
        let help = "put them in the schematic, or set `machine.install.grubUseUKICmdline: false` to keep the legacy install section";
        notes.push(Diagnostic::note(Code::MIGRATE_GRUB, message).help(help));
    }
    notes.into_iter().map(|note| note.node(&subject.node.name)).collect()
}
