//! Turns a download into the file that a platform imports, and checks it on the way.

mod archive;
mod disk;
mod unpack;

use std::io::{self, Read};
use std::path::Path;

use fs_err::File;
use talforge_config::Pin;

use self::disk::Ends;
pub(crate) use self::unpack::Compression;
use self::unpack::Sparse;
use crate::measure::Measure;
use crate::{Asset, Error};

/// Why a file could not be packaged.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The check that it failed, as a sentence about "it".
    #[error("{0}")]
    Damaged(String),
    /// The decompressor gave up, which counts as damage.
    #[error("it does not unpack")]
    Unpacking(#[source] io::Error),
    /// A file cannot be opened or written, which says nothing against the download.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Fault {
    fn damaged(reason: impl ToString) -> Self {
        Self::Damaged(reason.to_string())
    }

    /// Names the download. Trouble with our own files is not blamed on it.
    pub(crate) fn of(self, name: &str) -> Error {
        match self {
            Self::Damaged(_) | Self::Unpacking(_) => Error::damaged(name, self),
            Self::Io(error) => error.into(),
        }
    }
}

/// Reads a download to its end, and fails unless it is a whole file of its kind.
pub(crate) fn verify(asset: Asset, source: &Path) -> Result<(), Fault> {
    match asset {
        Asset::Raw | Asset::Vhd => read_disk(asset, source, &mut |_| Ok(())),
        Asset::RawGz => read_disk(asset, gzip(source)?, &mut |_| Ok(())),
        Asset::TarGz => archive::check_gce(gzip(source)?),
        Asset::Ova => archive::check_ova(source),
        Asset::Installer => archive::check_installer(source),
        Asset::Iso => Ends::of(source)?.check_iso(),
        Asset::Qcow2 => Ends::of(source)?.check_qcow2(),
        Asset::Kernel | Asset::Initramfs | Asset::Cmdline | Asset::Uki => Ends::of(source)?.check_opaque(),
    }
}

/// Writes the platform's file to the empty `target`, and gives its size and digest.
pub fn write(asset: Asset, source: &Path, mut target: &File) -> Result<Pin, Fault> {
    if !matches!(asset, Asset::Raw | Asset::Vhd) {
        verify(asset, source)?;
        return Ok(Measure::copy(&mut File::open(source)?, &mut target)?);
    }
    let (mut sparse, mut measure) = (Sparse::new(target), Measure::default());
    read_disk(asset, source, &mut |chunk| {
        measure.add(chunk);
        sparse.write(chunk)
    })?;
    sparse.finish()?;
    Ok(measure.finish())
}

/// Unpacks and checks a raw disk image without hashing it.
pub fn unpack_disk(source: &Path, target: &File) -> Result<(), Fault> {
    let mut sparse = Sparse::new(target);
    read_disk(Asset::Raw, source, &mut |chunk| sparse.write(chunk))?;
    Ok(sparse.finish()?)
}

/// The check comes after the last chunk, so what `consume` has written is good only if this succeeds.
fn read_disk(asset: Asset, source: &Path, consume: &mut dyn FnMut(&[u8]) -> io::Result<()>) -> Result<(), Fault> {
    let mut ends = Ends::default();
    unpack::stream(unpack::open(source)?, |chunk| {
        ends.add(chunk);
        consume(chunk)
    })?;
    if asset == Asset::Vhd { ends.check_vhd() } else { ends.check_partitions() }
}

/// For providers that take the download as it is, and unpack only gzip.
fn gzip(source: &Path) -> Result<&Path, Fault> {
    match Compression::of(source)? {
        Some(Compression::Gzip) => Ok(source),
        _ => Err(Fault::damaged("it is not in gzip format")),
    }
}

/// The first `limit` bytes, or all of them if there are fewer.
pub(crate) fn read_up_to(reader: &mut dyn Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The header of a plain file with no owner or time, so that archives are repeatable.
pub(crate) fn tar_header(size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header
}
