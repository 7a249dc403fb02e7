//! The comments of a source's main file.

use std::sync::Arc;

use talforge_config::yaml::{self, Comment, Comments, Node};
use talforge_config::{Diagnostic, Location, Source};

/// Its comments by place, and all their texts in order. Encrypted ones, and hints for editors, are left out.
pub fn read(on_disk: &Arc<Source>) -> Result<(Comments, Vec<String>), Diagnostic> {
    let mut documents = yaml::parse(on_disk)?;
    let mut comments = Comments::of(on_disk, &documents);
    let is_kept =
        |comment: &Comment| !comment.text.starts_with("#ENC[") && !comment.text.contains("yaml-language-server:");
    comments.head.retain(is_kept);
    let mut all = comments.head.clone();
    for document in &mut documents {
        document.visit_mut(&mut |node| {
            let mut remarks = comments.take(&node.location);
            remarks.above.retain(is_kept);
            remarks.below.retain(is_kept);
            remarks.beside.take_if(|comment| !is_kept(comment));
            let count = all.len();
            all.extend(remarks.iter_mut().map(|comment| comment.clone()));
            if all.len() > count {
                *comments.at(&node.location) = remarks;
            }
        });
    }
    all.retain(|comment| !comment.text.is_empty());
    all.sort_by_key(|comment| comment.line);
    all.dedup_by_key(|comment| comment.line);
    Ok((comments, all.into_iter().map(|comment| comment.text).collect()))
}

/// The comments at the top of the main file belong to `talforge.yaml`, and would else be repeated in every file.
pub fn without_head(comments: &Comments) -> Comments {
    let mut comments = comments.clone();
    comments.head.clear();
    comments
}

/// The comments at a place, as lines for the top of a file.
pub fn header(comments: &mut Comments, place: &Location) -> String {
    let mut remarks = comments.take(place);
    let header = remarks
        .iter_mut()
        .filter(|comment| !comment.text.is_empty())
        .map(|comment| format!("{}\n", comment.text))
        .collect();
    *comments.at(place) = remarks;
    header
}

/// The entry of a key, also through `<<`.
pub fn entry<'a>(map: &'a Node, key: &str) -> Option<&'a (Node, Node)> {
    map.merged_entries().into_iter().find(|(name, _)| name.text() == Some(key))
}

/// Where a key stands.
pub fn place<'a>(map: &'a Node, key: &str) -> Option<&'a Location> {
    entry(map, key).map(|(key, _)| &key.location)
}

/// Where to report something about a key, which may be missing.
pub fn place_or_map<'a>(map: &'a Node, key: &str) -> &'a Location {
    place(map, key).unwrap_or(&map.location)
}
