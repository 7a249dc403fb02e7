//! `image pull`

use std::path::PathBuf;

use clap::Args;
use indicatif::HumanBytes;
use talforge_boot::{Choice, Pulled};

use super::target::{ImageArgs, in_directory};
use crate::context::{Context, Exit, Outcome};
use crate::flags::StoreArgs;

/// Download images, package them for their platforms, and say how to import them
#[derive(Args)]
#[command(after_help = "Examples:
  talforge image pull
  talforge image pull -n cp-1 --format pxe --out /srv/tftp
  talforge image pull --platform aws --arch arm64 --talos v1.14.1 --json

A private factory's credentials come from its URL, from TALFORGE_FACTORY_TOKEN, or from
TALFORGE_FACTORY_USERNAME and TALFORGE_FACTORY_PASSWORD. HTTPS_PROXY and NO_PROXY are followed.")]
pub struct Pull {
    /// The folder for the images and their manifests [default: images]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Download again, and pin what the factory serves now
    #[arg(long, conflicts_with = "offline")]
    update: bool,
    #[command(flatten)]
    target: ImageArgs,
    #[command(flatten)]
    store: StoreArgs,
}

impl Pull {
    pub fn run(self, context: &Context) -> Outcome {
        let target = self.target.resolve(context, Choice::Usual)?;
        let store = self.store.open(context, target.lock, self.update)?;
        let folder = self.out.clone().unwrap_or_else(|| in_directory(context, "images"));
        if self.out.is_none() && target.project.is_some() {
            talforge_fs::keep_out_of_git(&folder)?;
        }
        let pulled = context.block_on(async { Ok(store.pull(target.wanted, &folder).await?) })?;
        if context.out.is_json() {
            context.out.reveal_json(&pulled)?;
        } else {
            context.out.reveal(pulled.iter().map(describe).collect::<Vec<_>>().join("\n"))?;
        }
        Ok(Exit::Done)
    }
}

fn describe(Pulled { manifest, path, manifest_path, nodes, handover }: &Pulled) -> String {
    let mut rows = vec![
        ("content", format!("{}, {}", HumanBytes(manifest.content.size), manifest.content.digest)),
        ("manifest", manifest_path.display().to_string()),
        ("installer", manifest.installer.clone()),
    ];
    rows.extend((!nodes.is_empty()).then(|| ("nodes", nodes.join(", "))));
    rows.extend(handover.cluster_api.map(|field| ("Cluster API", field.to_owned())));
    rows.extend(handover.notes.iter().map(|note| ("note", note.to_string())));
    let mut text = format!("{}\n", path.display());
    text.extend(rows.iter().map(|(label, value)| format!("  {label:<12} {value}\n")));
    if !handover.import.is_empty() {
        text += "  import with\n";
        text.extend(handover.import.iter().map(|command| format!("    {command}\n")));
    }
    text
}
