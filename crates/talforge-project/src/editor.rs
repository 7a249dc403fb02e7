//! What lets an editor complete and check a project's files.

use serde_json::{Value, json};
use talforge_config::Pack;
use talforge_config::pack::fragment_schema;

use crate::{PROJECT_FILE, Project};

pub(crate) const PROJECT_SCHEMA: &str = "talforge.schema.json";
pub(crate) const FRAGMENT_SCHEMA: &str = "fragments.schema.json";

/// The comment by which yaml-language-server finds a file's schema, in any editor.
pub(crate) fn modeline(schema: &str) -> String {
    format!("# yaml-language-server: $schema={schema}\n")
}

impl Project {
    /// The JSON schema of a fragment, for the releases that the nodes run. Without nodes it is for the newest.
    pub fn fragment_schema(&self) -> Value {
        let mut packs: Vec<_> =
            self.nodes.iter().filter_map(|node| Pack::for_release(&node.settings.talos).ok()).collect();
        packs.sort_by_key(|pack| pack.release());
        packs.dedup_by_key(|pack| pack.release());
        if packs.is_empty() {
            packs.push(Pack::newest());
        }
        fragment_schema(&packs)
    }

    /// Each with its path from the project's folder. The schemas are as `talforge schema` prints them.
    pub(crate) fn editor_files(&self) -> [(&'static str, String); 3] {
        let settings = json!({"yaml.schemas": {
            format!("./{PROJECT_SCHEMA}"): PROJECT_FILE,
            format!("./{FRAGMENT_SCHEMA}"): ["fragments/**/*.yaml", "fragments/**/*.yml"],
        }});
        [
            (PROJECT_SCHEMA, crate::schema()),
            (FRAGMENT_SCHEMA, self.fragment_schema()),
            (".vscode/settings.json", settings),
        ]
        .map(|(path, content)| (path, format!("{content:#}\n")))
    }
}
