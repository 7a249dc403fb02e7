//! The three versions of an imported cluster.

use talforge_config::{
    Capability, Code, Contract, Diagnostic, Diagnostics, KubernetesVersion, Location, Pack, SemVer, Version,
    compatibility,
};

use crate::Options;

/// A version as the source names it, and where.
pub type Stated<'a> = Option<(&'a str, &'a Location)>;

/// There is no default, and a release that talforge has no pack for is refused.
pub fn talos(stated: Stated, options: &Options, findings: &mut Diagnostics) -> Result<Version, Diagnostic> {
    let talos = choose(stated, options.talos.as_ref(), "--talos", findings)?.ok_or_else(|| {
        Diagnostic::error(Code::IMPORT_VERSION, "the source names no Talos version")
            .help("say which release the nodes run, such as `--talos v1.12.6`")
    })?;
    match (Pack::for_release(&talos), stated) {
        (Ok(_), _) => Ok(talos),
        (Err(error), Some((_, place))) => Err(Diagnostic::error(Code::IMPORT_VERSION, error.to_string()).at(place)),
        (Err(error), None) => Err(Diagnostic::error(Code::IMPORT_VERSION, error.to_string())),
    }
}

/// Without a version from the source or a flag, it is the default of the Talos minor, with a warning.
pub fn kubernetes(
    stated: Stated,
    talos: &Version,
    options: &Options,
    findings: &mut Diagnostics,
) -> Result<KubernetesVersion, Diagnostic> {
    if let Some(kubernetes) = choose(stated, options.kubernetes.as_ref(), "--kubernetes", findings)? {
        return Ok(kubernetes);
    }
    let help = "say which release the cluster runs, such as `--kubernetes v1.35.2`";
    let missing = "the source names no Kubernetes version";
    let default = compatibility::of(talos).map(|row| row.default_kubernetes.clone());
    let default = default.ok_or_else(|| Diagnostic::error(Code::IMPORT_VERSION, missing).help(help))?;
    findings.push(
        Diagnostic::warning(
            Code::IMPORT_VERSION,
            format!("{missing}, so it is {default}, the default of this Talos minor"),
        )
        .help(help),
    );
    Ok(default)
}

/// A flag stands in for a version that is missing or incomplete, and never overrides one.
fn choose<Of: Clone + PartialEq>(
    stated: Stated,
    given: Option<&SemVer<Of>>,
    flag: &str,
    findings: &mut Diagnostics,
) -> Result<Option<SemVer<Of>>, Diagnostic> {
    let Some((text, place)) = stated.filter(|(text, _)| !text.is_empty()) else { return Ok(given.cloned()) };
    match (text.parse::<SemVer<Of>>(), given) {
        (Ok(version), given) => {
            if given.is_some_and(|given| *given != version) {
                let message = format!("the source names {version}, so `{flag}` is not used");
                findings.push(Diagnostic::warning(Code::IMPORT_VERSION, message).at(place));
            }
            Ok(Some(version))
        }
        (Err(_), Some(given)) => Ok(Some(given.clone())),
        (Err(error), None) => Err(Diagnostic::error(Code::IMPORT_VERSION, error.to_string())
            .at(place)
            .help(format!("give the exact release with `{flag}`"))),
    }
}

/// talhelper, and topf before v0.6, never wrote the layout that has Kubernetes in documents, whatever version they were
/// given.
pub fn contract(talos: &Version) -> Contract {
    if !talos.has(Capability::MultidocKubernetes) {
        return talos.contract();
    }
    Contract::all().rev().find(|contract| !contract.has(Capability::MultidocKubernetes)).unwrap_or(talos.contract())
}

/// The release by whose rules the source tools patch a config for `talos`: they are built on one, whatever a node runs.
pub fn of_tools(talos: &Version) -> Version {
    if talos.has(Capability::MultidocKubernetes) {
        return talos.clone();
    }
    Pack::all()
        .map(Pack::release)
        .rfind(|release| !release.has(Capability::MultidocKubernetes))
        .unwrap_or(talos)
        .clone()
}
