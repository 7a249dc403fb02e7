//! `image url`

use std::collections::HashSet;

use clap::Args;
use serde_json::json;
use talforge_boot::{Choice, Wanted};

use super::store::StoreArgs;
use super::target::Target;
use crate::context::{Context, Exit, Outcome};

/// Register schematics with the factory, and print the URLs of their images
#[derive(Args)]
#[command(after_help = "Examples:
  talforge image url -n cp-1
  talforge image url --platform nocloud --arch arm64 --talos v1.14.1 --format qcow2")]
pub struct Url {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    store: StoreArgs,
}

impl Url {
    pub fn run(self, context: &Context) -> Outcome {
        let target = self.target.resolve(context, Choice::Usual)?;
        let store = self.store.open_with(target.lock, false)?;
        let wanted = context.block_on(async { Ok(store.register_all(target.wanted).await?) })?;
        let assets = wanted.iter().flat_map(|wanted| wanted.assets.iter().map(move |asset| (wanted, *asset)));
        if context.json() {
            let rows = assets.map(|(Wanted { image, nodes, .. }, asset)| {
                json!({
                    "url": image.url(asset),
                    "schematic": image.schematic.id(),
                    "version": image.talos.to_string(),
                    "platform": image.platform,
                    "arch": image.arch,
                    "secureboot": image.secureboot,
                    "installer": image.installer(),
                    "format": asset.name(),
                    "nodes": nodes,
                })
            });
            context.write_json(&Vec::from_iter(rows))?;
        } else {
            let mut seen = HashSet::new();
            let lines = assets.map(|(wanted, asset)| wanted.image.url(asset) + "\n");
            context.write(String::from_iter(lines.filter(|line| seen.insert(line.clone()))))?;
        }
        Ok(Exit::Done)
    }
}
