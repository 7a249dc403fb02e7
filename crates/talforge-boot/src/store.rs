//! Gets assets: from the cache where it can, from the factory where it must, and only as pinned.

use std::collections::HashMap;
use std::env;
use std::path::PathBuf;

use talforge_config::{Factory, Pin, SchematicId, Version};
use talforge_fs::Partial;
use tokio::sync::{Mutex, OnceCell};

use crate::cache::{Blob, Cache};
use crate::http::Http;
use crate::lock_file::LockFile;
use crate::{Asset, Credentials, Error, Event, Image, Patience, Progress, factory, package};

/// The default has no cache, no lock file and no proxy, and reads nothing from the environment.
#[derive(Clone, Default)]
pub struct Options {
    /// The cache's folder. Without one, schematics can be registered but nothing can be fetched.
    pub cache: Option<PathBuf>,
    /// The lock file. Without one, nothing is pinned.
    pub lock: Option<PathBuf>,
    /// Use the cache alone.
    pub offline: bool,
    /// Download again, and pin what comes.
    pub update: bool,
    /// Certificate authorities to trust besides the system's.
    pub ca_file: Option<PathBuf>,
    /// For a private factory. Credentials in a factory's URL win over these.
    pub credentials: Option<Credentials>,
    /// Follow `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
    pub use_proxy: bool,
    /// For a factory and a registry alike.
    pub patience: Patience,
}

impl Options {
    /// What a command starts from, before its flags. The lock file is the caller's to name.
    pub fn from_env() -> Self {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        Self {
            cache: path("TALFORGE_CACHE_DIR").or(caches.map(|caches| caches.join("talforge"))),
            offline: env::var_os("TALFORGE_OFFLINE")
                .is_some_and(|value| !matches!(value.to_str(), Some("" | "0" | "false"))),
            ca_file: path("TALFORGE_CA_FILE"),
            credentials: Credentials::from_env("TALFORGE_FACTORY"),
            use_proxy: true,
            ..Self::default()
        }
    }
}

/// The way to factories, the cache and the lock file for one run.
pub struct Store {
    pub(crate) options: Options,
    pub(crate) lock: LockFile,
    pub(crate) progress: Progress,
    /// The factory's id for each schematic that this run has registered and checked for a release.
    pub(crate) registered: Mutex<HashMap<(Factory, SchematicId, Version), SchematicId>>,
    /// Built at the first request, so that a run which makes none needs no root certificates.
    http: OnceCell<Http>,
}

impl Store {
    /// Fails if the lock file is damaged, so that this shows before any work is done.
    pub fn open(options: Options, progress: Progress) -> Result<Self, Error> {
        let lock = LockFile(options.lock.clone());
        lock.read()?;
        Ok(Self { options, lock, progress, registered: Mutex::default(), http: OnceCell::new() })
    }

    /// The path in the cache of an asset as the factory serves it.
    pub async fn fetch(&self, image: &Image, asset: Asset) -> Result<PathBuf, Error> {
        Ok(self.blob(&self.register(image).await?, asset).await?.path)
    }

    /// The path in the cache of the unpacked disk image, which is sparse. Copy it before writing to it.
    pub async fn raw_disk(&self, image: &Image) -> Result<PathBuf, Error> {
        let image = self.register(image).await?;
        let blob = self.blob(&image, Asset::Raw).await?;
        let (target, name) = (self.cache()?.unpacked_path(&blob.pin), image.download_name(Asset::Raw));
        blocking(move || {
            let partial = Partial::beside(&target)?;
            // The claim comes before the look, so that of two runs one unpacks and the other waits and finds the
            // result.
            if !target.exists() {
                package::unpack_disk(&blob.path, &partial.file).map_err(|fault| fault.of(&name))?;
                partial.finish(&target)?;
            }
            Ok(target)
        })
        .await
    }

    pub(crate) async fn blob(&self, image: &Image, asset: Asset) -> Result<Blob, Error> {
        let name = image.download_name(asset);
        let check = move |blob: &Blob, is_fresh| {
            // A cached asset has just been hashed, and was checked when it was first downloaded.
            if is_fresh { package::verify(asset, &blob.path).map_err(|fault| fault.of(&name)) } else { Ok(()) }
        };
        Ok(self.obtain(image, asset, check).await?.0)
    }

    /// Runs `work` on an asset of a registered image, telling it whether the asset is a fresh download.
    /// That enters the cache only if `work` succeeds, so unpacking can be its check.
    pub(crate) async fn obtain<T: Send + 'static>(
        &self,
        image: &Image,
        asset: Asset,
        work: impl FnOnce(&Blob, bool) -> Result<T, Error> + Send + 'static,
    ) -> Result<(Blob, T), Error> {
        let (key, name, cache) = (image.key(asset), image.download_name(asset), self.cache()?);
        let result = async {
            let (blob, done) = match self.find(&key, &name).await? {
                Found::Cached(blob) => {
                    (self.progress)(Event::Checking { name: &name });
                    blocking(move || work(&blob, false).map(|done| (blob, done))).await?
                }
                Found::Missing(mut partial) => {
                    let (pin, key) = (self.download(image, asset, &mut partial).await?, key.clone());
                    (self.progress)(Event::Checking { name: &name });
                    blocking(move || {
                        let done = work(&Blob { path: partial.path().into(), pin: pin.clone() }, true)?;
                        Ok((cache.admit(&key, partial, pin)?, done))
                    })
                    .await?
                }
            };
            self.pin(&key, &blob.pin)?;
            Ok((blob, done))
        }
        .await;
        (self.progress)(Event::Finished { name: &name });
        result
    }

    /// The cached asset, or the claim to download it.
    async fn find(&self, key: &str, name: &str) -> Result<Found, Error> {
        let (cache, pinned) = (self.cache()?, self.lock.read()?.asset(key).cloned());
        let (key, name, progress) = (key.to_owned(), name.to_owned(), self.progress.clone());
        let Options { offline, update, .. } = self.options;
        blocking(move || {
            let cached = || {
                if update {
                    return None;
                }
                let wanted = pinned.clone().or_else(|| cache.last_download(&key))?;
                cache.blob(&wanted).map(Found::Cached)
            };
            match cached() {
                Some(found) => Ok(found),
                None if offline => Err(Error::NotCached { name: key, cache: cache.root().into() }),
                None => {
                    let partial = cache.claim(&key, || progress(Event::Waiting { name: &name, on: "another run" }))?;
                    // The run that held the claim before us may have downloaded it.
                    Ok(cached().unwrap_or(Found::Missing(partial)))
                }
            }
        })
        .await
    }

    /// Checks the download against the best witness that there is: the lock file, or else the factory's checksum. With
    /// neither, the server or the file's own format must at least show that it is whole.
    async fn download(&self, image: &Image, asset: Asset, partial: &mut Partial) -> Result<Pin, Error> {
        let (client, url, name) = (self.client(&image.factory).await?, image.url(asset), image.download_name(asset));
        let download = client.download(&url, &name, &mut partial.file).await?;
        let (lock, key) = (self.lock.read()?, image.key(asset));
        let pinned = !self.options.update && lock.asset(&key).is_some();
        if pinned {
            self.lock.verify(&lock, &key, &download.pin)?;
            return Ok(download.pin);
        }
        let reason = match client.checksum(&url).await? {
            Some(stated) if stated != download.pin.digest => {
                format!("the factory states {stated}, and the download is {}", download.pin.digest)
            }
            None if !download.delimited && !asset.shows_truncation() => {
                "the server gave no length, so it may have been cut short".to_owned()
            }
            _ => return Ok(download.pin),
        };
        Err(Error::damaged(&name, reason))
    }

    /// The pin is checked again here, with the lock file held, since another run may have pinned the asset meanwhile.
    fn pin(&self, key: &str, pin: &Pin) -> Result<(), Error> {
        self.lock.update(|lock| {
            if let Err(changed) = self.lock.verify(lock, key, pin) {
                if !self.options.update {
                    return Err(changed);
                }
                (self.progress)(Event::Note(format!("{key} is now pinned to {}", pin.digest)));
            }
            lock.pin_asset(key, pin.clone());
            Ok(())
        })?;
        Ok(())
    }

    pub(crate) fn cache(&self) -> Result<Cache, Error> {
        self.options.cache.clone().map(Cache::new).ok_or(Error::NoCache)
    }

    pub(crate) async fn http(&self) -> Result<&Http, Error> {
        self.http.get_or_try_init(|| async { Http::new(&self.options, self.progress.clone()) }).await
    }

    pub(crate) async fn client<'a>(&'a self, factory: &'a Factory) -> Result<factory::Client<'a>, Error> {
        Ok(factory::Client::new(self.http().await?, factory, self.options.credentials.as_ref()))
    }
}

enum Found {
    Cached(Blob),
    /// With the claim to download it.
    Missing(Partial),
}

/// Hashing, unpacking and waiting for a file lock take long, and would stall the other tasks of an async thread.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::other)?
}
