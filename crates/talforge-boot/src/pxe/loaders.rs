//! The iPXE programs that firmware without iPXE loads first. They come from the system's iPXE package.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use talforge_config::Arch;

use super::dhcp::Firmware;

const SYSTEM_FOLDERS: [&str; 3] = ["/usr/lib/ipxe", "/usr/share/ipxe", "/usr/local/share/ipxe"];

/// The names of distributions and of iPXE's own downloads. `snponly` drives the card through the firmware, so it
/// works with more hardware.
const UEFI_FILES: [&str; 12] = [
    "snponly.efi",
    "ipxe-snponly-x86_64.efi",
    "x86_64-efi/snponly.efi",
    "arm64-efi/snponly.efi",
    "snp.efi",
    "snp-arm64.efi",
    "ipxe.efi",
    "ipxe-amd64.efi",
    "ipxe-x86_64.efi",
    "ipxe-arm64.efi",
    "x86_64/ipxe.efi",
    "arm64-efi/ipxe.efi",
];

const ALL_FIRMWARE: [Firmware; 3] = [Firmware::Bios, Firmware::Uefi(Arch::Amd64), Firmware::Uefi(Arch::Arm64)];

/// Held in memory under fixed names, so that no request ever names a path.
#[derive(Clone, Debug, Default)]
pub struct Loaders(pub(super) Vec<(Firmware, Bytes)>);

impl Loaders {
    /// Looks in `folder`, or where distributions install iPXE.
    pub fn find(folder: Option<&Path>) -> io::Result<Self> {
        let folders = match folder {
            Some(folder) => vec![fs_err::read_dir(folder).map(|_| folder.to_owned())?],
            None => SYSTEM_FOLDERS.map(PathBuf::from).to_vec(),
        };
        let found = ALL_FIRMWARE.into_iter().filter_map(|firmware| Some((firmware, read(&folders, firmware)?.into())));
        Ok(Self(found.collect()))
    }

    /// The firmware of `arch` that cannot boot unless it has iPXE built in.
    pub fn missing(&self, arch: Arch) -> impl Iterator<Item = Firmware> {
        ALL_FIRMWARE.into_iter().filter(move |firmware| firmware.arch() == arch && self.name_for(*firmware).is_none())
    }

    pub(super) fn name_for(&self, firmware: Firmware) -> Option<&'static str> {
        self.0.iter().any(|(known, _)| *known == firmware).then(|| served_name(firmware))
    }

    pub(super) fn get(&self, name: &str) -> Option<Bytes> {
        self.0.iter().find(|(firmware, _)| served_name(*firmware) == name).map(|(_, program)| program.clone())
    }
}

fn served_name(firmware: Firmware) -> &'static str {
    match firmware {
        Firmware::Bios => "undionly.kpxe",
        Firmware::Uefi(Arch::Amd64) => "ipxe-amd64.efi",
        Firmware::Uefi(Arch::Arm64) => "ipxe-arm64.efi",
    }
}

fn read(folders: &[PathBuf], firmware: Firmware) -> Option<Vec<u8>> {
    let names: &[&str] = if firmware == Firmware::Bios { &["undionly.kpxe"] } else { &UEFI_FILES };
    let paths = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    let mut programs = paths.filter_map(|path| fs_err::read(path).ok());
    programs.find(|program| firmware == Firmware::Bios || efi_arch(program) == Some(firmware.arch()))
}

/// A file's name does not tell: `ipxe.efi` is built for whichever machine the package was.
fn efi_arch(program: &[u8]) -> Option<Arch> {
    let header = u32::from_le_bytes(*program.get(0x3c..)?.first_chunk()?);
    match program.get(usize::try_from(header).ok()?..)?.first_chunk()? {
        b"PE\0\0\x64\x86" => Some(Arch::Amd64),
        b"PE\0\0\x64\xaa" => Some(Arch::Arm64),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uefi_program_serves_the_architecture_in_its_header() {
        let folder = tempfile::tempdir().unwrap();
        let arm64 = [&[0; 0x3c][..], &[0x40, 0, 0, 0], b"PE\0\0\x64\xaa"].concat();
        fs_err::write(folder.path().join("ipxe.efi"), &arm64).unwrap();
        fs_err::write(folder.path().join("snponly.efi"), [0xff; 80]).unwrap();

        let loaders = Loaders::find(Some(folder.path())).unwrap();
        assert_eq!(loaders.get("ipxe-arm64.efi").unwrap(), arm64);
        assert_eq!(loaders.missing(Arch::Arm64).count(), 0);
        assert_eq!(loaders.missing(Arch::Amd64).collect::<Vec<_>>(), [Firmware::Bios, Firmware::Uefi(Arch::Amd64)]);
        assert!(Loaders::find(Some(&folder.path().join("absent"))).is_err());
    }
}
