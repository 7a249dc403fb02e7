//! Folders of finished configs.

use std::path::Path;
use std::sync::Arc;

use talforge_config::yaml::{self, Node, edit};
use talforge_config::{Code, Diagnostic, Diagnostics, Source};
use talforge_secrets::sops::Keys;

use super::Finished;
use crate::draft::stem;
use crate::topf::children;
use crate::vault::Vault;

/// Each machine config of a folder, named after its file; or one file. Other YAML, such as a bundle, is passed over.
pub fn read_folder(path: &Path, keys: &Keys) -> Result<Vec<Finished>, Diagnostics> {
    let unreadable = |error| Diagnostic::error(Code::UNREADABLE_FILE, format!("{error}"));
    let is_yaml = |path: &std::path::PathBuf| {
        path.is_file() && path.extension().is_some_and(|ending| ending == "yaml" || ending == "yml")
    };
    let files = if path.is_file() {
        vec![path.to_owned()]
    } else {
        children(path).map_err(unreadable)?.into_iter().filter(is_yaml).collect()
    };
    let mut configs = Vec::new();
    for file in files {
        let opened = Vault::new(keys).open(&file)?;
        configs.extend(config(&opened.source)?.map(|config| Finished { name: stem(&file), config, running: None }));
    }
    if configs.is_empty() {
        let error = Diagnostic::error(Code::IMPORT_SOURCE, format!("{} holds no machine config", path.display()));
        return Err(error.help("a config is a .yaml file with `machine.type`").into());
    }
    Ok(configs)
}

/// Also takes what `talosctl get machineconfig -o yaml` prints.
fn config(source: &Arc<Source>) -> Result<Option<Arc<Source>>, Diagnostic> {
    let documents = yaml::parse(&source.to_secret())?;
    let is_config =
        |document: &Node| document.get("version").is_some() && edit::get(document, "machine.type").is_some();
    if documents.iter().any(is_config) {
        return Ok(Some(Source::new(source.name(), source.text())));
    }
    let is_active = |document: &&Node| edit::get(document, "metadata.id").and_then(Node::text) == Some("v1alpha1");
    let spec = documents.iter().find(is_active).and_then(|resource| resource.get("spec"));
    Ok(spec.map(|spec| {
        Source::new(
            source.name(),
            spec.text().map_or_else(|| yaml::print(std::slice::from_ref(spec), 2), str::to_owned),
        )
    }))
}
