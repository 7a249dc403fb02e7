//! `image bundle`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::HumanBytes;
use serde::Serialize;
use talforge_boot::bundle::{Index, Packed};
use talforge_boot::{Choice, Credentials};

use super::target::{ImageArgs, Resolved, address, in_directory};
use crate::context::{Context, Exit, Outcome};
use crate::flags::StoreArgs;

/// Pack a project's boot assets and installers for an air-gapped site, or load them there
#[derive(Args)]
#[command(after_help = "Examples:
  talforge image bundle --out site.tar
  talforge image bundle --load site.tar --registry registry.example.com

The registry's credentials come from its URL, from TALFORGE_REGISTRY_TOKEN, or from
TALFORGE_REGISTRY_USERNAME and TALFORGE_REGISTRY_PASSWORD.")]
pub struct Bundle {
    /// The bundle to write [default: talforge-bundle.tar]
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Load this bundle into the cache, for --offline
    #[arg(long, value_name = "FILE", conflicts_with_all = [
        "out", "talos", "platform", "arch", "schematic", "secureboot", "factory", "formats", "names", "role", "groups",
    ])]
    load: Option<PathBuf>,
    /// Also push the loaded installers to this container registry
    #[arg(long, value_name = "URL", requires = "load")]
    registry: Option<String>,
    #[command(flatten)]
    target: ImageArgs,
    #[command(flatten)]
    store: StoreArgs,
}

#[derive(Serialize)]
struct Json<'a> {
    bundle: &'a str,
    assets: &'a BTreeMap<String, Packed>,
    pushed: &'a [String],
}

impl Bundle {
    pub fn run(self, context: &Context) -> Outcome {
        match &self.load {
            Some(bundle) => self.load(context, bundle)?,
            None => self.pack(context)?,
        }
        Ok(Exit::Done)
    }

    fn pack(&self, context: &Context) -> anyhow::Result<()> {
        let target = self.target.resolve(context, Choice::Everything)?;
        warn_of_other_installers(context, &target);
        let store = self.store.open(context, target.lock, false)?;
        let bundle = self.out.clone().unwrap_or_else(|| in_directory(context, "talforge-bundle.tar"));
        target.project.iter().try_for_each(|project| project.check_output(&bundle))?;
        if self.out.is_none() && target.project.is_some() {
            talforge_fs::keep_out_of_git(&bundle)?;
        }
        let index = context.block_on(async { Ok(store.pack(target.wanted, &bundle).await?) })?;
        context
            .out
            .say(format_args!("wrote {}; at the site, run `talforge image bundle --load` on it", bundle.display()));
        print(context, &bundle, &index, &[])
    }

    fn load(&self, context: &Context, bundle: &Path) -> anyhow::Result<()> {
        let registry = self.registry.as_deref().map(|text| address("--registry", text)).transpose()?;
        let store = self.store.open(context, self.target.lock(context), false)?;
        let index = context.block_on(async { Ok(store.load(bundle).await?) })?;
        context.out.say("loaded the bundle into the cache: use it with --offline");
        let Some(registry) = registry else {
            context.out.say("nodes pull installers from a registry: push them to the site's with --registry");
            return print(context, bundle, &index, &[]);
        };
        let credentials = Credentials::from_env("TALFORGE_REGISTRY");
        let pushed = context.block_on(async { Ok(store.push(&index, &registry, credentials).await?) })?;
        print(context, bundle, &index, &pushed)
    }
}

fn warn_of_other_installers(context: &Context, target: &Resolved) {
    let names = target.wanted.iter().filter(|wanted| wanted.artifact == talforge_config::Artifact::Installer);
    let nodes = names.flat_map(|wanted| &wanted.nodes).filter_map(|name| target.project.as_ref()?.node(name));
    for node in nodes.filter(|node| node.settings.image.value().is_some()) {
        context.out.say(format_args!("warning: {} has its own `image`, which the bundle does not carry", node.name));
    }
}

fn print(context: &Context, bundle: &Path, index: &Index, pushed: &[String]) -> anyhow::Result<()> {
    if context.out.is_json() {
        return context.out.reveal_json(&Json { bundle: &bundle.to_string_lossy(), assets: &index.assets, pushed });
    }
    let assets = index.assets.iter().map(|(key, packed)| (HumanBytes(packed.content.size).to_string(), key));
    let lines = assets.chain(pushed.iter().map(|reference| ("pushed".into(), reference)));
    context.out.reveal(String::from_iter(lines.map(|(note, name)| format!("{note:>11}  {}\n", name.escape_debug()))))
}
