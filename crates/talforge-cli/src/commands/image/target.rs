//! The flags that say which images are meant.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use talforge_boot::{Choice, Consumer, Image, Wanted};
use talforge_config::{Arch, Artifact, Factory, Lock, Platform, Schematic, Version};
use talforge_project::Project;

use super::id::read_schematic;
use crate::context::{Context, usage};
use crate::flags::Nodes;

#[derive(Args)]
#[command(next_help_heading = "The image (in a project, these replace the nodes' settings)")]
pub struct ImageArgs {
    /// The Talos release; needed when there is no project
    #[arg(long, value_name = "VERSION")]
    talos: Option<Version>,
    /// The platform, such as aws or nocloud [default: metal]
    #[arg(long)]
    platform: Option<Platform>,
    /// amd64 or arm64 [default: amd64]
    #[arg(long)]
    arch: Option<Arch>,
    /// A schematic's file or id [default: the empty schematic]
    #[arg(long, value_name = "FILE|ID")]
    schematic: Option<PathBuf>,
    /// Take the SecureBoot images
    #[arg(long)]
    secureboot: bool,
    /// The Image Factory's host or URL [default: factory.talos.dev]
    // Parsed later, since clap would repeat a bad URL with its password.
    #[arg(long, value_name = "URL")]
    factory: Option<String>,
    /// iso, raw, raw.gz, qcow2, vhd, tar.gz, ova, pxe, uki or installer [default: what the platform boots from]
    #[arg(long = "format", value_name = "FORMAT", value_delimiter = ',')]
    formats: Vec<Artifact>,
    /// The file that pins digests [default: the project's talforge.lock]
    #[arg(long, value_name = "FILE")]
    lock: Option<PathBuf>,
    #[command(flatten)]
    nodes: Nodes,
}

/// The images, and the project that they belong to, if any.
pub struct Resolved {
    pub wanted: Vec<Wanted>,
    pub lock: Option<PathBuf>,
    pub project: Option<Arc<Project>>,
}

impl ImageArgs {
    pub fn resolve(&self, context: &Context, default: Choice) -> anyhow::Result<Resolved> {
        let project =
            (has_project(context) || !self.nodes.selection().is_everything()).then(|| context.project()).transpose()?;
        let mut consumers = Vec::new();
        if let Some(project) = &project {
            let nodes = self.nodes.select(project)?.into_iter();
            consumers.extend(nodes.map(|node| Consumer { image: Image::of(node), node: Some(node) }));
        }
        if consumers.is_empty() {
            let missing =
                || usage("there is no project with nodes here: name a release with --talos, or a project with -C");
            consumers.push(Consumer { image: Image::new(self.talos.clone().ok_or_else(missing)?), node: None });
        }
        self.replace_settings(&mut consumers)?;
        let wanted =
            Wanted::list(&consumers, if self.formats.is_empty() { default } else { Choice::These(&self.formats) })?;
        Ok(Resolved { wanted, lock: self.lock(context), project })
    }

    pub fn lock(&self, context: &Context) -> Option<PathBuf> {
        self.lock.clone().or_else(|| has_project(context).then(|| in_directory(context, Lock::FILE_NAME)))
    }

    fn replace_settings(&self, consumers: &mut [Consumer]) -> anyhow::Result<()> {
        let schematic = self.schematic.as_deref().map(schematic).transpose()?;
        let factory = self.factory.as_deref().map(|text| address("--factory", text)).transpose()?;
        for Consumer { image, .. } in consumers {
            replace(&mut image.talos, &self.talos);
            replace(&mut image.platform, &self.platform);
            replace(&mut image.arch, &self.arch);
            replace(&mut image.schematic, &schematic);
            replace(&mut image.factory, &factory);
            image.secureboot |= self.secureboot;
        }
        Ok(())
    }
}

pub fn address(flag: &str, text: &str) -> anyhow::Result<Factory> {
    text.parse().map_err(|error| usage(format!("{flag}: {error}")))
}

/// A path in the `-C` folder, without a needless `./`.
pub fn in_directory(context: &Context, name: &str) -> PathBuf {
    context.directory().strip_prefix(".").unwrap_or(context.directory()).join(name)
}

fn has_project(context: &Context) -> bool {
    context.directory().join(talforge_project::PROJECT_FILE).exists()
}

fn schematic(file_or_id: &Path) -> anyhow::Result<Schematic> {
    match file_or_id.to_str().and_then(|text| text.parse().ok()) {
        Some(id) => Ok(Schematic::from_id(id)),
        None => read_schematic(file_or_id),
    }
}

fn replace<T: Clone>(setting: &mut T, flag: &Option<T>) {
    if let Some(value) = flag {
        setting.clone_from(value);
    }
}
