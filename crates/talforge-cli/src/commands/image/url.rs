//! `image url`

use std::collections::HashSet;

use clap::Args;
use serde::Serialize;
use talforge_boot::{Choice, Wanted};
use talforge_config::{Arch, Platform, SchematicId, Version};

use super::target::ImageArgs;
use crate::context::{Context, Exit, Outcome};
use crate::flags::StoreArgs;

/// Register schematics with the factory, and print the URLs of their images
#[derive(Args)]
#[command(after_help = "Examples:
  talforge image url -n cp-1
  talforge image url --platform nocloud --arch arm64 --talos v1.14.1 --format qcow2")]
pub struct Url {
    #[command(flatten)]
    target: ImageArgs,
    #[command(flatten)]
    store: StoreArgs,
}

#[derive(Serialize)]
struct Json<'a> {
    url: String,
    schematic: &'a SchematicId,
    version: &'a Version,
    platform: Platform,
    arch: Arch,
    secureboot: bool,
    installer: String,
    format: &'a str,
    nodes: &'a [String],
}

impl Url {
    pub fn run(self, context: &Context) -> Outcome {
        let target = self.target.resolve(context, Choice::Usual)?;
        let store = self.store.open(context, target.lock, false)?;
        let wanted = context.block_on(async { Ok(store.register_all(target.wanted).await?) })?;
        let assets = wanted.iter().flat_map(|wanted| wanted.assets.iter().map(move |asset| (wanted, *asset)));
        if context.out.is_json() {
            let rows = assets.map(|(Wanted { image, nodes, .. }, asset)| Json {
                url: image.url(asset),
                schematic: image.schematic.id(),
                version: &image.talos,
                platform: image.platform,
                arch: image.arch,
                secureboot: image.secureboot,
                installer: image.installer(),
                format: asset.name(),
                nodes,
            });
            context.out.reveal_json(&Vec::from_iter(rows))?;
        } else {
            let mut seen = HashSet::new();
            let lines = assets.map(|(wanted, asset)| wanted.image.url(asset) + "\n");
            context.out.reveal(String::from_iter(lines.filter(|line| seen.insert(line.clone()))))?;
        }
        Ok(Exit::Done)
    }
}
