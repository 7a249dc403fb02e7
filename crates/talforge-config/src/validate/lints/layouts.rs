//! Half-migrated configs: settings that Talos takes in both layouts without a word, using one or mixing them.

use std::collections::HashMap;

use crate::Code;
use crate::validate::claims::{Link, links};
use crate::validate::prelude::*;

pub(super) const LINTS: &[Subject] = &[
    whole(&[custom(Code::LINK_IN_BOTH_LAYOUTS.name(), links_have_one_layout).warning()]),
    kinds(
        &["RegistryMirrorConfig"],
        &[custom(Code::MIRROR_IN_BOTH_LAYOUTS.name(), |check, mirror| hides_registry(check, mirror, "mirrors", ""))
            .warning()],
    ),
    kinds(
        &["RegistryAuthConfig"],
        &[custom(HIDDEN, |check, login| hides_registry(check, login, "config", "auth")).warning()],
    ),
    kinds(
        &["RegistryTLSConfig"],
        &[custom(HIDDEN, |check, tls| hides_registry(check, tls, "config", "tls")).warning()],
    ),
    kinds(
        &["UdevRulesConfig"],
        &[custom(HIDDEN, |check, udev| hides(check, udev, check.legacy("machine.udev.rules"))).warning()],
    ),
    kinds(
        &["KubeAPIServerCAConfig"],
        &[custom(HIDDEN, |check, ca| hides(check, ca, check.legacy("cluster.acceptedCAs"))).warning()],
    ),
];

const HIDDEN: &str = Code::SETTING_IN_BOTH_LAYOUTS.name();

fn links_have_one_layout(check: &mut Check<'_>, _: View<'_>) {
    let (old, new): (Vec<Link<'_>>, Vec<Link<'_>>) = links(check.config()).into_iter().partition(|link| link.is_legacy);
    let new: HashMap<&str, View<'_>> = new.iter().map(|link| (link.name.as_ref(), link.view)).collect();
    for link in &old {
        if let Some(&document) = new.get(link.name.as_ref()) {
            check.fail_beside(
                link.view,
                "is a link that also has a document of its own, and Talos mixes the two",
                document,
            );
        }
    }
}

/// `table` is a map under `machine.registries`, and `part` a field of its entry, or empty for the whole entry.
fn hides_registry(check: &mut Check<'_>, document: View<'_>, table: &str, part: &str) {
    let entry = check.legacy("machine.registries").get(table).key(document.get("name").str());
    hides(check, document, if part.is_empty() { entry } else { entry.get(part) });
}

fn hides(check: &mut Check<'_>, document: View<'_>, legacy: View<'_>) {
    if !legacy.is_zero() {
        check.fail_beside(
            legacy,
            format!("has no effect, since Talos uses the {} document instead", document.document().kind()),
            document,
        );
    }
}
