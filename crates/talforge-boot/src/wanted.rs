//! Which artifacts a set of nodes needs, each named once.

use std::collections::HashMap;

use talforge_api::with_causes;
use talforge_config::{Artifact, Code, Diagnostic, Diagnostics};
use talforge_project::{BootMedium, Node};

use crate::{Asset, Error, Image};

/// An artifact of an image, and who needs it.
#[derive(Clone, Debug)]
pub struct Wanted {
    /// Under the computed id, until [`crate::Store::register_all`] puts in the factory's.
    pub image: Image,
    /// What the user asks for by `--format`.
    pub artifact: Artifact,
    /// Its files: one, except for PXE without SecureBoot, which has three.
    pub assets: &'static [Asset],
    /// Empty for an image that was asked for by hand.
    pub nodes: Vec<String>,
}

/// A machine to find artifacts for: a node, or an image asked for by hand.
pub struct Consumer<'a> {
    /// The caller may have changed it from the node's own.
    pub image: Image,
    /// Where a problem is reported, and whose `libvirt.boot` picks the usual artifact.
    pub node: Option<&'a Node>,
}

/// Which artifacts of each image are meant.
#[derive(Clone, Copy)]
pub enum Choice<'a> {
    /// What the machine boots from.
    Usual,
    /// That, the PXE set where the platform has one, and the installer.
    Everything,
    /// Each must exist for each image, or the whole list is an error.
    These(&'a [Artifact]),
}

impl Wanted {
    /// In the order of first need. Every image that a platform lacks is reported, and not only the first.
    pub fn list(consumers: &[Consumer], choice: Choice) -> Result<Vec<Self>, Error> {
        let (mut list, mut positions, mut problems) = (Vec::<Self>::new(), HashMap::new(), Diagnostics::default());
        for consumer in consumers {
            let (image, name) = (&consumer.image, consumer.node.map(|node| node.name.clone()));
            let flaws = consumer.flaws();
            if !flaws.is_empty() {
                problems.extend(flaws);
                continue;
            }
            for artifact in consumer.artifacts(choice) {
                match image.assets(artifact) {
                    Ok(assets) => {
                        let key = (image.factory.clone(), image.schematic.id().clone(), image.name(), artifact);
                        let position = *positions.entry(key).or_insert_with(|| {
                            list.push(Self { image: image.clone(), artifact, assets, nodes: Vec::new() });
                            list.len() - 1
                        });
                        list[position].nodes.extend(name.clone());
                    }
                    Err(error) => problems.push(consumer.blame(&error)),
                }
            }
        }
        if problems.is_empty() { Ok(list) } else { Err(problems.grouped().into()) }
    }
}

impl Consumer<'_> {
    fn artifacts(&self, choice: Choice) -> Vec<Artifact> {
        let mut artifacts = match choice {
            Choice::These(artifacts) => artifacts.to_vec(),
            Choice::Usual => vec![self.usual()],
            Choice::Everything => {
                let mut artifacts = vec![self.usual(), Artifact::Installer];
                let is_board = self.image.schematic.overlay().is_some();
                if self.image.platform.facts().artifacts.contains(&Artifact::Pxe) && !is_board {
                    artifacts.push(Artifact::Pxe);
                }
                artifacts
            }
        };
        artifacts.sort_unstable();
        artifacts.dedup();
        artifacts
    }

    fn usual(&self) -> Artifact {
        match self.node.and_then(|node| node.settings.libvirt.as_ref()?.boot) {
            Some(BootMedium::Iso) => Artifact::Iso,
            Some(BootMedium::Image) => Artifact::Raw,
            None => self.image.default_artifact(),
        }
    }

    /// The lines of `talforge.yaml` are to blame only for the node's own image, which no flag has changed.
    fn flaws(&self) -> Vec<Diagnostic> {
        match self.node.filter(|node| Image::of(node) == self.image) {
            Some(node) => flaws_of(node),
            None => self.image.flaws().iter().map(|flaw| flaw.diagnostic(Code::IMAGE, None)).collect(),
        }
    }

    fn blame(&self, error: &Error) -> Diagnostic {
        let problem = Diagnostic::error(Code::IMAGE, with_causes(&error));
        match self.node {
            Some(node) => problem.at(&node.location).node(&node.name),
            None => problem,
        }
    }
}

/// Why a node's settings give no image that works, each at its line.
pub(crate) fn flaws_of(node: &Node) -> Vec<Diagnostic> {
    let flaws = node.settings.image_flaws().into_iter();
    flaws.map(|flaw| flaw.diagnostic(Code::IMAGE, Some(node.location_of(flaw.key))).node(&node.name)).collect()
}
