//! A node's schematic and installer.

use std::collections::BTreeMap;

use talforge_config::yaml::Node;
use talforge_config::{Code, Diagnostic, Diagnostics, Schematic, Source};

use super::data::set_runtime;
use super::{Candidate, Importer, stated};
use crate::draft::{Content, stem};
use crate::gotemplate::Value;
use crate::installer::Build;
use crate::keys::located;

pub struct Image {
    pub installer: String,
    pub build: Build,
    /// Its name and content, unless only its id is known.
    pub schematic: Option<(String, Content)>,
    /// Its schematic has an overlay, and those are all for arm64.
    pub is_board: bool,
}

impl<'a> Importer<'a, '_> {
    /// Also puts the schematic's id, and what the node reports, into `context`.
    pub(super) fn image(
        &mut self,
        candidate: &Candidate<'a>,
        context: &mut BTreeMap<String, Value>,
    ) -> Result<Image, Diagnostics> {
        let secureboot =
            [candidate.entry, self.root].iter().any(|map| map.get("secureboot").and_then(Node::as_bool) == Some(true));
        let mut build = Build { secureboot, ..Build::default() };
        let [factory, platform, id] =
            ["factory", "platform", "schematicId"].map(|key| stated(self.owner(candidate, key), key));
        let (mut file, mut is_board) = (None, false);
        context.insert("SchematicID".into(), id.map_or(build.schematic.as_str(), |(id, _)| id).into());
        set_runtime(context, &candidate.talos, "");
        if let Some((id, place)) = id {
            build.schematic = match id.strip_prefix('@') {
                None => {
                    id.parse().map_err(|error| Diagnostic::error(Code::IMPORT_SOURCE, format!("{error}")).at(place))?
                }
                Some(name) => {
                    let path = self.dir.join(name);
                    let content = self
                        .reader
                        .file(&path, &Value::Map(context.clone()), &self.data)
                        .map_err(|error| located(error, place))?;
                    let source = Source::new(path.display().to_string(), &content.text);
                    let schematic =
                        Schematic::parse(&if content.secret.is_some() { source.to_secret() } else { source })?;
                    (file, is_board) = (Some((stem(&path), content)), schematic.overlay().is_some());
                    schematic.id().clone()
                }
            };
        }
        context.insert("SchematicID".into(), build.schematic.as_str().into());
        set_runtime(context, &candidate.talos, build.schematic.as_str());
        let (factory, platform) =
            (factory.map_or(build.factory.registry(), |(text, _)| text), platform.map_or("metal", |(text, _)| text));
        let installer = format!(
            "{factory}/{platform}-installer{}/{}:{}",
            if secureboot { "-secureboot" } else { "" },
            build.schematic,
            candidate.talos
        );
        let build = Build {
            factory: factory.parse().unwrap_or_default(),
            platform: platform.parse().unwrap_or_default(),
            ..build
        };
        Ok(Image { installer, build, schematic: file, is_board })
    }
}
