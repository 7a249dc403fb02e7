//! Projects in memory, for tests.

use talforge_config::Diagnostics;
use talforge_secrets::bundle;

use crate::{Options, Project};

pub const HEAD: &str = "name: lab\nendpoint: https://10.0.0.10:6443\n";
pub const VERSIONS: &str = "talos: v1.12.6\ncontract: v1.12\nkubernetes: v1.34.1\n";

/// `settings` follows [`HEAD`] in `talforge.yaml`. The bundle is the placeholder.
pub fn load(settings: &str, files: &[(&str, &str)]) -> Result<Project, Diagnostics> {
    let text = format!("{HEAD}{settings}");
    let secrets = bundle::to_yaml(&bundle::placeholder());
    let files = [("talforge.yaml", text.as_str()), ("secrets.yaml", &secrets)].into_iter().chain(files.iter().copied());
    Project::from_files(files.map(|(path, text)| (path.into(), text.into())).collect(), Options::default())
}
