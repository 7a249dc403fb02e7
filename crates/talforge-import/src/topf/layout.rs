//! Which release the nodes run, and which layout topf wrote for it.
//!
//! For Talos v1.14, topf before v0.6 writes the layout of v1.13, and later ones that of v1.14. Its files do not say which
//! topf was used, and the wrong base would change every node.

use std::path::Path;

use talforge_config::yaml::{self, edit};
use talforge_config::{Code, Contract, Diagnostic, Diagnostics, ImageRef, Mode, Pack, Source, Version, validate};
use talforge_secrets::sops::Keys;

use super::{Importer, stated};
use crate::cluster::read_folder;
use crate::draft::DraftNode;
use crate::{Options, versions};

impl Importer<'_, '_> {
    pub(super) fn settle_versions(
        &mut self,
        patches: &Path,
        options: &Options,
        keys: &Keys,
    ) -> Result<(), Diagnostics> {
        let named = stated(self.root, "talosVersion");
        let is_open = named.is_none() && options.talos.is_none();
        self.talos = match is_open.then(|| self.trial(patches)).transpose()?.and_then(|nodes| installer_tag(&nodes)) {
            Some(tag) => {
                let message = format!("the source names no Talos version, so it is {tag}, the tag of its installer");
                self.findings.push(Diagnostic::note(Code::IMPORT_VERSION, message));
                versions::talos(None, &Options { talos: Some(tag), ..Options::default() }, &mut self.findings)?
            }
            None => versions::talos(named, options, &mut self.findings)?,
        };
        let kubernetes = stated(self.root, "kubernetesVersion");
        self.kubernetes = versions::kubernetes(kubernetes, &self.talos, options, &mut self.findings)?;
        self.contract = match options.contract {
            Some(given) if given > self.talos.contract() => {
                let message = format!("Talos {} cannot read contract {given}", self.talos);
                return Err(Diagnostic::error(Code::IMPORT_VERSION, message).into());
            }
            Some(given) => given,
            None => self.contract_by_evidence(patches, options, keys)?,
        };
        Ok(())
    }

    fn contract_by_evidence(
        &mut self,
        patches: &Path,
        options: &Options,
        keys: &Keys,
    ) -> Result<Contract, Diagnostics> {
        let (old, new) = (versions::contract(&self.talos), self.talos.contract().min(Contract::NEWEST));
        if old == new {
            return Ok(old);
        }
        let (contract, reason) = if let Some(folder) = &options.against {
            let files = read_folder(folder, keys)?;
            match files.iter().find_map(|file| later_kind(file.config.text(), old)) {
                Some(kind) => (new, format!("the configs in {} have the document {kind}", folder.display())),
                None => (old, format!("the configs in {} have no document that is new in {new}", folder.display())),
            }
        } else {
            self.contract = new;
            by_patches(&self.trial(patches)?, old, new).ok_or_else(|| {
                let message = format!(
                    "topf writes contract {old} before its v0.6 and {new} from then on, and no patch that can be read shows which"
                );
                Diagnostic::error(Code::IMPORT_VERSION, message)
                    .help(format!("pass topf's own output with `--against DIR`, or say which with `--contract {new}`"))
            })?
        };
        let note = Diagnostic::note(Code::IMPORT_VERSION, format!("the contract is {contract}, since {reason}"));
        self.findings.push(note.help("`--contract` decides otherwise"));
        Ok(contract)
    }
}

/// `machines` were built on the base of `new`.
fn by_patches(machines: &[DraftNode], old: Contract, new: Contract) -> Option<(Contract, String)> {
    // The first stage is topf's own.
    let mut steps = machines.iter().flat_map(|machine| &machine.steps).filter(|step| step.stage > 0);
    let by_kind = steps.find_map(|step| {
        let (kind, file) = (later_kind(&step.content.text, old)?, step.origin.locate(1));
        Some((new, format!("{} has the document {kind}, which only topf v0.6 and later can read", file.source.name())))
    });
    let is_conflict = |finding: &Diagnostic| finding.code.is_some_and(Code::is_conflict);
    let conflict = || {
        let found = machines.iter().flat_map(|machine| validate(&machine.expected, Mode::Metal)).find(is_conflict)?;
        let file = found.location.as_ref().map_or("a patch", |place| place.source.name());
        Some((old, format!("{file} has a legacy setting that Talos refuses on the base of {new}")))
    };
    by_kind.or_else(conflict)
}

/// A kind of document in this text that Talos has only after `contract`.
fn later_kind(text: &str, contract: Contract) -> Option<String> {
    let pack = Pack::all().find(|pack| pack.release().contract() == contract)?;
    let documents = yaml::parse(&Source::secret("config", text)).ok()?;
    let is_later = |kind: &&str| !pack.has_kind(kind) && Pack::newest().has_kind(kind);
    documents.iter().filter_map(edit::kind).find(is_later).map(str::to_owned)
}

/// The release of the first installer that a patch names.
fn installer_tag(machines: &[DraftNode]) -> Option<Version> {
    machines.iter().find_map(|machine| {
        let image = machine.expected.installer()?.str();
        let is_patched = machine.steps.iter().any(|step| step.stage > 0 && step.content.text.contains(image));
        ImageRef::parse(image).tag_as().filter(|_| is_patched)
    })
}
