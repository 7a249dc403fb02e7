//! The cache: downloads named by their digest, shared by all projects and runs.
//!
//! Files arrive by rename and never change, so readers need no lock. A download is hashed whenever it is used.

use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use talforge_config::{Factory, Pin, SchematicId};
use talforge_fs::Partial;

use crate::measure::Measure;
use crate::{Error, git};

#[derive(Clone)]
pub(crate) struct Cache {
    root: PathBuf,
}

/// A whole, checked download.
pub(crate) struct Blob {
    pub path: PathBuf,
    pub pin: Pin,
}

impl Cache {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The content with this digest, if it is there and intact.
    pub fn blob(&self, pin: &Pin) -> Option<Blob> {
        let path = self.blob_path(pin);
        let found = Measure::copy(&mut fs_err::File::open(&path).ok()?, &mut io::sink()).ok()?;
        (found == *pin).then_some(Blob { path, pin: found })
    }

    /// What was last downloaded for an asset. It stands in for a pin where there is no lock file.
    pub fn last_download(&self, key: &str) -> Option<Pin> {
        read_record(&self.named("assets", key))
    }

    /// The right to download an asset. It blocks while another run has it.
    pub fn claim(&self, key: &str, waiting: impl Fn()) -> Result<Partial, Error> {
        let partial = Partial::claim(self.named("partial", key), waiting)?;
        // A pipeline often has its cache inside the checkout. The root may hold other things, which are not ours to hide.
        for folder in ["assets", "blobs", "partial", "schematics", "unpacked"] {
            git::keep_out(&self.root.join(folder))?;
        }
        Ok(partial)
    }

    /// Moves a download that has passed its checks into the cache. `pin` must have been measured from it.
    pub fn admit(&self, key: &str, download: Partial, pin: Pin) -> Result<Blob, Error> {
        let path = self.blob_path(&pin);
        // A record without its content reads as a miss, so it can go first, while the claim holds.
        self.record_download(key, &pin)?;
        download.finish(&path)?;
        Ok(Blob { path, pin })
    }

    pub fn record_download(&self, key: &str, pin: &Pin) -> Result<(), Error> {
        write_record(&self.named("assets", key), pin)
    }

    /// The id that a factory last gave the schematic that talforge knows as `computed`.
    pub fn registration(&self, factory: &Factory, computed: &SchematicId) -> Option<SchematicId> {
        read_record(&self.registration_path(factory, computed))
    }

    pub fn record_registration(
        &self,
        factory: &Factory,
        computed: &SchematicId,
        id: &SchematicId,
    ) -> Result<(), Error> {
        if self.registration(factory, computed).as_ref() == Some(id) {
            return Ok(());
        }
        write_record(&self.registration_path(factory, computed), id)
    }

    /// What a download came to when it was unpacked.
    pub fn unpacked_content(&self, download: &Pin) -> Option<Pin> {
        read_record(&self.unpacked_path(download).with_extension("json"))
    }

    pub fn record_unpacked_content(&self, download: &Pin, content: &Pin) -> Result<(), Error> {
        write_record(&self.unpacked_path(download).with_extension("json"), content)
    }

    /// Where the unpacked form of a download goes.
    pub fn unpacked_path(&self, pin: &Pin) -> PathBuf {
        self.root.join("unpacked").join(format!("{}.raw", pin.digest.hex()))
    }

    fn blob_path(&self, pin: &Pin) -> PathBuf {
        self.root.join("blobs/sha256").join(pin.digest.hex())
    }

    fn registration_path(&self, factory: &Factory, computed: &SchematicId) -> PathBuf {
        self.named("schematics", &format!("{}/{computed}", factory.registry()))
    }

    /// A key is a URL, and may come from a bundle. Hashed, it is a file name that cannot leave its folder.
    fn named(&self, folder: &str, key: &str) -> PathBuf {
        self.root.join(folder).join(Measure::of(key).digest.hex())
    }
}

/// A record that is missing or damaged is a miss: whatever it said can be worked out or fetched again.
fn read_record<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs_err::read(path).ok()?).ok()
}

fn write_record(path: &Path, record: &impl Serialize) -> Result<(), Error> {
    Ok(talforge_fs::write_atomic(path, serde_json::to_vec(record).map_err(io::Error::from)?)?)
}
