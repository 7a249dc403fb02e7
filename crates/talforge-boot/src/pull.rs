//! Puts an artifact's files into a folder, each with a manifest.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use fs_err::File;
use serde::Serialize;
use talforge_config::{Arch, Digest, Pin, Platform, SchematicId};
use talforge_fs::Partial;

use crate::cache::{Blob, Cache};
use crate::package::Fault;
use crate::{Asset, Error, Handover, Image, Store, Wanted, git, package};

/// Says what a file is. It lies beside the file, as `<file>.json`.
#[derive(Clone, Debug, Serialize)]
pub struct Manifest {
    /// The id that the factory gave it.
    pub schematic: SchematicId,
    /// Of Talos, such as `v1.14.1`.
    pub version: String,
    /// Where the image looks for its config.
    pub platform: Platform,
    /// In Talos's spelling, which not every provider shares.
    pub arch: Arch,
    /// Whether it is signed for SecureBoot.
    pub secureboot: bool,
    /// The container image that installs and upgrades to the same system.
    pub installer: String,
    /// The file's name, without its folder.
    pub file: String,
    /// See [`Asset::name`].
    pub format: &'static str,
    /// Of the file as it lies there. For an unpacked disk that is not the download's.
    #[serde(flatten)]
    pub content: Pin,
    /// With this the file can be traced to its pin in the lock file.
    pub source: Origin,
}

/// The download that a file was made from.
#[derive(Clone, Debug, Serialize)]
pub struct Origin {
    /// At the factory, and not where that redirects to.
    pub url: String,
    /// The one that the lock file pins.
    pub digest: Digest,
}

/// One written file. Its serialised form is an entry of `image pull --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Pulled {
    /// As written to `manifest_path`.
    #[serde(flatten)]
    pub manifest: Manifest,
    /// Under the folder as it was given, so it may be relative.
    pub path: PathBuf,
    /// `path` with `.json` added.
    #[serde(rename = "manifest")]
    pub manifest_path: PathBuf,
    /// Those that boot from it; none for an image that was asked for by hand.
    pub nodes: Vec<String>,
    /// Its commands name the file by `path`.
    #[serde(flatten)]
    pub handover: Handover,
}

impl Store {
    /// Registers every image, so that a mistake in one shows before the first download.
    pub async fn register_all(&self, mut wanted: Vec<Wanted>) -> Result<Vec<Wanted>, Error> {
        for wanted in &mut wanted {
            wanted.image = self.register(&wanted.image).await?;
        }
        Ok(wanted)
    }

    /// Each file appears whole or not at all, and before its manifest.
    pub async fn pull(&self, wanted: Vec<Wanted>, folder: &Path) -> Result<Vec<Pulled>, Error> {
        let wanted = self.register_all(wanted).await?;
        let mut pulled = Vec::new();
        for (wanted, asset) in distinct_files(&wanted)? {
            let path = folder.join(wanted.image.file_name(asset));
            let manifest = self.write_file(&wanted.image, asset, &path).await?;
            let manifest_path = path.with_added_extension("json");
            let text = serde_json::to_string_pretty(&manifest).map_err(io::Error::from)? + "\n";
            git::keep_out(&manifest_path)?;
            talforge_fs::write_atomic(&manifest_path, text)?;
            let handover = Handover::of(&wanted.image, asset, &path);
            pulled.push(Pulled { manifest, path, manifest_path, nodes: wanted.nodes.clone(), handover });
        }
        Ok(pulled)
    }

    async fn write_file(&self, image: &Image, asset: Asset, path: &Path) -> Result<Manifest, Error> {
        let (target, name, cache) = (path.to_owned(), image.download_name(asset), self.cache()?);
        let write = move |download: &Blob, _| {
            let partial = Partial::beside(&target)?;
            let content = write_packaged(&cache, asset, download, &partial.file).map_err(|fault| fault.of(&name))?;
            Ok((partial, content))
        };
        let (download, (partial, content)) = self.obtain(image, asset, write).await?;
        git::keep_out(path)?;
        partial.finish(path)?;
        Ok(Manifest {
            schematic: image.schematic.id().clone(),
            version: image.talos.to_string(),
            platform: image.platform,
            arch: image.arch,
            secureboot: image.secureboot,
            installer: image.installer(),
            file: image.file_name(asset),
            format: asset.name(),
            content,
            source: Origin { url: image.url(asset), digest: download.pin.digest },
        })
    }
}

/// Hashing a disk's zeros takes longer than unpacking them, so it is done once for each download.
fn write_packaged(cache: &Cache, asset: Asset, download: &Blob, target: &File) -> Result<Pin, Fault> {
    if asset != Asset::Raw {
        return package::write(asset, &download.path, target);
    }
    if let Some(content) = cache.unpacked_content(&download.pin) {
        return package::unpack_disk(&download.path, target).map(|()| content);
    }
    let content = package::write(asset, &download.path, target)?;
    // In a read-only cache, the next run hashes again.
    let _ = cache.record_unpacked_content(&download.pin, &content);
    Ok(content)
}

/// A file's name has no factory and only the start of the schematic's id, so two images can share one. That is refused,
/// since the second would overwrite the first.
fn distinct_files(wanted: &[Wanted]) -> Result<Vec<(&Wanted, Asset)>, Error> {
    let (mut files, mut urls) = (Vec::new(), HashMap::new());
    for wanted in wanted {
        for asset in wanted.assets {
            let (name, url) = (wanted.image.file_name(*asset), wanted.image.url(*asset));
            match urls.insert(name.clone(), url.clone()) {
                None => files.push((wanted, *asset)),
                Some(other) if other == url => {}
                Some(other) => {
                    let advice = "pull them into two folders";
                    return Err(Error::Unsupported(format!("{other} and {url} would both be {name}: {advice}")));
                }
            }
        }
    }
    Ok(files)
}
