//! Finds the release that a finished config is for.

use std::collections::HashSet;

use talforge_config::yaml::{self, Node, edit};
use talforge_config::{Code, Config, Diagnostic, Diagnostics, ImageRef, Pack, Place, Version};

use super::Finished;
use crate::Options;

/// Reads a config as the release that the node runs, or that was given, or else that its installer names.
pub fn load(finished: &Finished, options: &Options) -> Result<Config, Diagnostics> {
    let parse = |source| {
        yaml::parse(source).map(|all| all.into_iter().filter(|document| !document.is_null()).collect::<Vec<_>>())
    };
    // An error may quote its line, so it comes from a twin that is never quoted.
    let twin = finished.config.to_secret();
    let (unquoted, documents) = (parse(&twin)?, parse(&finished.config)?);
    let stated = finished.running.as_ref().map(|running| &running.talos).or(options.talos.as_ref());
    let talos = stated.cloned().or_else(|| named_release(&documents)).ok_or_else(|| {
        let message = format!("{} names no Talos version in its installer", finished.config.name());
        Diagnostic::error(Code::IMPORT_VERSION, message)
            .help("say which release the nodes run, such as `--talos v1.12.6`")
    })?;
    // An installer's tag is often older than the node, which is upgraded without a change to its config.
    let later = Pack::all()
        .map(|pack| pack.release().clone())
        .filter(|release| stated.is_none() && release.contract() > talos.contract());
    let mut readings = std::iter::once(talos.clone())
        .chain(later)
        .filter_map(|release| Config::from_nodes(&documents, &release).ok())
        .map(|(config, _)| config)
        .peekable();
    // The first release that keeps every key is taken, or else the first that reads the config at all.
    let (first, written) = (readings.peek().cloned(), leaves(&documents));
    match readings.find(|config| written.is_subset(&leaves(&config.to_nodes()))).or(first) {
        Some(config) => Ok(config),
        None => Config::from_nodes(&unquoted, &talos).map(|(config, _)| config),
    }
}

/// The installer's tag. It is read from the bare YAML, since a config can only be decoded once its release is known.
fn named_release(documents: &[Node]) -> Option<Version> {
    let Place { legacy, moved } = Place::INSTALLER;
    let paths = [moved?.1, legacy];
    let images = documents.iter().flat_map(|document| paths.map(|path| edit::get(document, path)));
    images.flatten().find_map(|image| ImageRef::parse(image.text()?).tag_as())
}

/// The path of every value outside lists.
pub fn leaves(documents: &[Node]) -> HashSet<String> {
    fn add(node: &Node, path: String, paths: &mut HashSet<String>) {
        for (key, value) in node.entries() {
            add(value, format!("{path}/{}", key.text().unwrap_or_default()), paths);
        }
        paths.insert(path);
    }
    let mut paths = HashSet::new();
    for document in documents {
        let [kind, name] = ["kind", "name"].map(|key| document.get(key).and_then(Node::text).unwrap_or_default());
        add(document, format!("{kind} {name}"), &mut paths);
    }
    paths
}
