//! Checks disk images by their first and last bytes.

use std::io;
use std::path::Path;

use super::{Fault, read_up_to};

/// The primary volume descriptor is in sector 16. It lies furthest in of all that is checked.
const ISO_DESCRIPTOR: usize = 16 * 2048;
const HEAD: usize = ISO_DESCRIPTOR + 2048;
const VHD_FOOTER: usize = 512;
const MIB: u64 = 1 << 20;

/// As much of a file as the checks need, so that a disk of many GiB is never in memory.
#[derive(Default)]
pub(super) struct Ends {
    head: Vec<u8>,
    /// Kept only for a stream.
    tail: Vec<u8>,
    size: u64,
}

impl Ends {
    pub fn of(path: &Path) -> io::Result<Self> {
        let mut file = fs_err::File::open(path)?;
        let size = file.metadata()?.len();
        Self::of_reader(&mut file, size)
    }

    pub fn of_reader(reader: &mut dyn io::Read, size: u64) -> io::Result<Self> {
        Ok(Self { head: read_up_to(reader, HEAD)?, tail: Vec::new(), size })
    }

    pub fn add(&mut self, chunk: &[u8]) {
        self.head.extend_from_slice(&chunk[..chunk.len().min(HEAD - self.head.len())]);
        self.tail.extend_from_slice(&chunk[chunk.len().saturating_sub(VHD_FOOTER)..]);
        self.tail.drain(..self.tail.len().saturating_sub(VHD_FOOTER));
        self.size += chunk.len() as u64;
    }

    /// A GPT header is in the second sector, and says where its backup is: in the last, which a cut image lacks. An MBR
    /// is only recognised.
    pub fn check_partitions(&self) -> Result<(), Fault> {
        let gpt = [512, 4096].into_iter().find(|sector| field(&self.head, *sector) == Some(*b"EFI PART"));
        let Some(sector) = gpt else {
            return require(field(&self.head, 510) == Some([0x55, 0xaa]), "it has no partition table");
        };
        let backup = field(&self.head, sector + 32).map_or(u64::MAX, u64::from_le_bytes);
        require(backup < self.size / sector as u64, "it is shorter than its partition table says")
    }

    /// Azure takes only a fixed VHD: a whole number of MiB, then a footer.
    pub fn check_vhd(&self) -> Result<(), Fault> {
        let footer = &self.tail;
        require(footer.len() == VHD_FOOTER && footer.starts_with(b"conectix"), "it has no VHD footer")?;
        let sum: u32 = footer[..64].iter().chain(&footer[68..]).copied().map(u32::from).sum();
        require(field(footer, 64) == Some((!sum).to_be_bytes()), "the checksum of its VHD footer is wrong")?;
        require(field(footer, 60) == Some(2u32.to_be_bytes()), "it is not a fixed VHD")?;
        let disk = self.size - VHD_FOOTER as u64;
        require(field(footer, 48) == Some(disk.to_be_bytes()), "its VHD footer gives another size")?;
        require(disk.is_multiple_of(MIB), "its disk is not a whole number of MiB, so Azure would refuse it")
    }

    pub fn check_iso(&self) -> Result<(), Fault> {
        require(field(&self.head, ISO_DESCRIPTOR + 1) == Some(*b"CD001"), "it is not an ISO image")?;
        let sectors = field(&self.head, ISO_DESCRIPTOR + 80).map_or(u32::MAX, u32::from_le_bytes);
        require(u64::from(sectors) * 2048 <= self.size, "it is shorter than its volume descriptor says")
    }

    pub fn check_qcow2(&self) -> Result<(), Fault> {
        require(self.head.starts_with(b"QFI\xfb"), "it is not a qcow2 image")?;
        // The header has the offset of the backing file's name at 8, of the L1 table at 40 and of the refcount table at
        // 48. A backing file would make whoever opens the image read a path of the image's choosing.
        let offset = |at| field(&self.head, at).map_or(u64::MAX, u64::from_be_bytes);
        require(offset(8) == 0, "it depends on a backing file")?;
        require(offset(40) < self.size && offset(48) < self.size, "its tables lie past its end")
    }

    /// For files that differ by release and boot loader. This catches a proxy's or portal's page.
    pub fn check_opaque(&self) -> Result<(), Fault> {
        require(self.size > 0, "it is empty")?;
        let start = self.head.trim_ascii_start().to_ascii_lowercase();
        require(!start.starts_with(b"<!doctype") && !start.starts_with(b"<html"), "it is a web page")
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

pub(super) fn require(holds: bool, otherwise: &str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::damaged(otherwise)) }
}
