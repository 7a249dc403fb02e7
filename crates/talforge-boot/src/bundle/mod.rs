//! Bundles: one tar file that carries assets to a site with no way to the factory.
//!
//! It holds `bundle.json`, then each download once, as `blobs/sha256/<digest>`.

mod container;
mod registry;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufReader, BufWriter, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use talforge_config::{Factory, Pin, SchematicId};
use talforge_fs::Partial;

use crate::cache::Cache;
use crate::lock_file::LockFile;
use crate::measure::Measure;
use crate::package::{read_up_to, tar_header};
use crate::store::blocking;
use crate::{Asset, Error, Store, Wanted, git};

const FORMAT: u32 = 1;
const INDEX: &str = "bundle.json";
const LARGEST_INDEX: usize = 16 << 20;

/// What a bundle holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Index {
    format: u32,
    /// By URL without the scheme, as in the lock file.
    pub assets: BTreeMap<String, Packed>,
    schematics: Vec<Registration>,
}

/// One asset of a bundle. Several may share their content, which is then packed once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Packed {
    /// Of the download, as the factory served it.
    #[serde(flatten)]
    pub content: Pin,
    /// For an installer, the reference that nodes pull.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installer: Option<String>,
}

/// The factory's id for a schematic. A site without the factory needs it to work out the keys of the assets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Registration {
    factory: String,
    computed: SchematicId,
    id: SchematicId,
}

#[derive(Debug, thiserror::Error)]
enum IndexError {
    #[error("its {INDEX} is damaged")]
    Damaged(#[from] serde_json::Error),
    #[error("this talforge reads only format {FORMAT} of bundles; update it")]
    Format,
}

impl Store {
    /// Fetches what is wanted and writes the bundle, which appears whole or not at all.
    pub async fn pack(&self, wanted: Vec<Wanted>, target: &Path) -> Result<Index, Error> {
        let mut index = Index { format: FORMAT, assets: BTreeMap::new(), schematics: Vec::new() };
        let mut blobs = BTreeMap::new();
        for Wanted { image, assets, .. } in self.register_all(wanted).await? {
            for asset in assets {
                if index.assets.contains_key(&image.key(*asset)) {
                    continue;
                }
                let blob = self.blob(&image, *asset).await?;
                let installer = (*asset == Asset::Installer).then(|| image.installer());
                blobs.insert(member_name(&blob.pin), blob.path);
                index.assets.insert(image.key(*asset), Packed { content: blob.pin, installer });
            }
            let (computed, id) = (image.schematic.computed_id(), image.schematic.id().clone());
            let registration = Registration { factory: image.factory.to_string(), computed, id };
            if !index.schematics.contains(&registration) {
                index.schematics.push(registration);
            }
        }
        let target = target.to_owned();
        blocking(move || {
            write(&index, &blobs, &target)?;
            Ok(index)
        })
        .await
    }

    /// Puts a bundle's assets into the cache, if they are what its index and the lock file say.
    pub async fn load(&self, bundle: &Path) -> Result<Index, Error> {
        let (bundle, cache, lock) = (bundle.to_owned(), self.cache()?, self.lock.clone());
        blocking(move || read(&bundle, &cache, &lock)).await
    }
}

fn member_name(content: &Pin) -> String {
    format!("blobs/sha256/{}", content.digest.hex())
}

fn write(index: &Index, blobs: &BTreeMap<String, PathBuf>, target: &Path) -> Result<(), Error> {
    let partial = Partial::beside(target)?;
    git::keep_out(target)?;
    let mut archive = tar::Builder::new(BufWriter::with_capacity(1 << 20, &partial.file));
    let text = serde_json::to_vec_pretty(index).map_err(io::Error::from)?;
    archive.append_data(&mut tar_header(text.len() as u64), INDEX, &text[..])?;
    for (name, path) in blobs {
        let file = fs_err::File::open(path)?;
        archive.append_data(&mut tar_header(file.metadata()?.len()), name, BufReader::with_capacity(1 << 20, file))?;
    }
    archive.into_inner()?.into_inner().map_err(io::Error::from)?;
    Ok(partial.finish(target)?)
}

/// No name in the tar becomes a path. A member is taken only if the index awaits it, and is stored under the digest
/// that it is measured to have.
fn read(bundle: &Path, cache: &Cache, lock_file: &LockFile) -> Result<Index, Error> {
    let mut archive = tar::Archive::new(fs_err::File::open(bundle)?);
    let mut members = archive.entries()?;
    let first = members.next().and_then(Result::ok).filter(|member| *member.path_bytes() == *INDEX.as_bytes());
    let mut first = first.ok_or_else(|| Error::unusable(bundle, "it is not a talforge bundle"))?;
    let index = read_index(&mut first).map_err(|error| Error::unusable(bundle, error))?;

    let (lock, mut awaited) = (lock_file.read()?, HashMap::<_, Vec<_>>::new());
    for (key, packed) in &index.assets {
        lock_file.verify(&lock, key, &packed.content)?;
        awaited.entry(member_name(&packed.content)).or_default().push((key, &packed.content));
    }
    // A tar that is cut short just ends here, and what it lacks is reported below.
    for member in members.map_while(Result::ok) {
        let Some(assets) = awaited.remove(&*String::from_utf8_lossy(&member.path_bytes())) else { continue };
        let (mut partial, size) = (cache.claim(assets[0].0, || {})?, assets[0].1.size);
        let found = Measure::copy(&mut member.take(size), &mut partial.file)?;
        if let Some((key, _)) = assets.iter().find(|(_, content)| **content != found) {
            let reason = format!("{key} is cut short or does not have its digest; copy the bundle again");
            return Err(Error::unusable(bundle, reason));
        }
        for (key, _) in &assets[1..] {
            cache.record_download(key, &found)?;
        }
        cache.admit(assets[0].0, partial, found)?;
    }
    if let Some((key, _)) = awaited.values().flatten().min_by_key(|(key, _)| key) {
        return Err(Error::unusable(bundle, format!("{key} is missing; copy the bundle again")));
    }
    for Registration { factory, computed, id } in &index.schematics {
        let factory = factory.parse::<Factory>().map_err(|error| Error::unusable(bundle, error))?;
        cache.record_registration(&factory, computed, id)?;
    }
    Ok(index)
}

/// The format is read before the rest, so that a later one, which may have other fields, is not taken for damage.
fn read_index(member: &mut dyn Read) -> Result<Index, IndexError> {
    let text = read_up_to(member, LARGEST_INDEX).map_err(serde_json::Error::io)?;
    let index: serde_json::Value = serde_json::from_slice(&text)?;
    if index["format"] != FORMAT {
        return Err(IndexError::Format);
    }
    Ok(serde_json::from_value(index)?)
}
