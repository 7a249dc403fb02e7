//! The machines' disks, seen from outside: what is really on them, whatever Talos or talforge say.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::machine::Machine;
use crate::workspace::output;

const SECTOR: u64 = 512;
/// Enough of a partition for the signature of a file system and for a LUKS2 header's JSON.
const HEADER: u64 = 16 << 10;

/// Each machine has both. Talos belongs on the first, and the second shows whether anything was written astray.
#[derive(Clone, Copy)]
pub enum Disk {
    System,
    Data,
}

impl Disk {
    pub const BOTH: [Self; 2] = [Self::System, Self::Data];
    /// The system disk's. Only SCSI disks have one.
    pub const MODEL: &str = "E2E-SYSTEM";

    pub fn device(self) -> &'static str {
        match self {
            Self::System => "/dev/sda",
            Self::Data => "/dev/vda",
        }
    }

    pub fn gigabytes(self) -> u64 {
        match self {
            Self::System => 20,
            Self::Data => 2,
        }
    }

    pub fn file_name(self, machine: Machine) -> String {
        match self {
            Self::System => format!("{machine}.system.qcow2"),
            Self::Data => format!("{machine}.data.qcow2"),
        }
    }
}

/// The file that holds a disk.
pub struct Image(pub PathBuf);

#[derive(Debug, PartialEq)]
pub struct Partition {
    pub label: String,
    offset: u64,
}

impl Image {
    pub fn create_blank(&self, disk: Disk) -> Result<()> {
        let size = (disk.gigabytes() * 1_000_000_000).to_string();
        output(Command::new("qemu-img").args(["create", "-f", "qcow2"]).arg(&self.0).arg(size)).map(drop)
    }

    /// Makes it a copy of `base` that stores only what changes.
    pub fn create_over(&self, base: &Path) -> Result<()> {
        let mut command = Command::new("qemu-img");
        output(command.args(["create", "-f", "qcow2", "-F", "qcow2", "-b"]).arg(base).arg(&self.0)).map(drop)
    }

    pub fn partitions(&self) -> Result<Vec<Partition>> {
        Ok(partitions(&self.read(0, 1 << 20)?))
    }

    /// The labels of the partitions that hold an XFS file system, which is what Talos keeps its data in.
    pub fn file_systems(&self) -> Result<Vec<String>> {
        let mut labels = Vec::new();
        for partition in self.partitions()? {
            if self.read(partition.offset, HEADER)?.starts_with(b"XFSB") {
                labels.push(partition.label);
            }
        }
        Ok(labels)
    }

    /// The key slots that are in use in a LUKS2 partition.
    pub fn key_slots(&self, label: &str) -> Result<Vec<String>> {
        let header = self.read(self.partition(label)?.offset, HEADER)?;
        let json = header.get(4096..).and_then(|rest| rest.split(|byte| *byte == 0).next()).unwrap_or_default();
        let metadata: serde_json::Value = serde_json::from_slice(json).context("there is no LUKS2 header")?;
        let mut slots: Vec<_> =
            metadata["keyslots"].as_object().context("there are no slots")?.keys().cloned().collect();
        slots.sort();
        Ok(slots)
    }

    /// Destroys the file system of a partition. The machine must be off.
    pub fn damage(&self, label: &str) -> Result<()> {
        let write = format!("write -P 0 {} 1M", self.partition(label)?.offset);
        output(Command::new("qemu-io").args(["-c", &write]).arg(&self.0)).map(drop)
    }

    fn partition(&self, label: &str) -> Result<Partition> {
        let partition = self.partitions()?.into_iter().find(|partition| partition.label == label);
        partition.with_context(|| format!("{} has no partition {label}", self.0.display()))
    }

    /// This works while the machine runs, too.
    fn read(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        let copy = tempfile::NamedTempFile::new()?;
        let file = format!("file.driver=qcow2,file.file.filename={}", self.0.display());
        let part = format!("driver=raw,offset={offset},size={size},{file}");
        output(Command::new("qemu-img").args(["convert", "--force-share", "--image-opts", &part]).arg(copy.path()))?;
        Ok(fs_err::read(copy.path())?)
    }
}

/// Reads the GUID partition table at the start of a disk.
fn partitions(disk: &[u8]) -> Vec<Partition> {
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte));
    let Some(header) = disk.get(512..1024).filter(|header| header.starts_with(b"EFI PART")) else {
        return Vec::new();
    };
    let table = disk.get(number(&header[72..80]).saturating_mul(SECTOR) as usize..).unwrap_or_default();
    let entries = table.chunks_exact(128).take(number(&header[80..84]) as usize);
    let partition = |entry: &[u8]| {
        let label: Vec<_> =
            entry[56..].chunks(2).map(|unit| number(unit) as u16).take_while(|unit| *unit != 0).collect();
        Partition { label: String::from_utf16_lossy(&label), offset: number(&entry[32..40]).saturating_mul(SECTOR) }
    };
    entries.filter(|entry| entry[..16] != [0; 16]).map(partition).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_used_entries_of_a_table_are_partitions() {
        let mut disk = vec![0; 1 << 16];
        assert_eq!(partitions(&disk), []);

        disk[512..520].copy_from_slice(b"EFI PART");
        disk[512 + 72] = 2;
        disk[512 + 80] = 128;
        let second = &mut disk[1024 + 128..];
        second[0] = 0xaf;
        second[32..34].copy_from_slice(&2048u16.to_le_bytes());
        second[56..64].copy_from_slice(b"E\0T\0C\0D\0");
        assert_eq!(partitions(&disk), [Partition { label: "ETCD".into(), offset: 1 << 20 }]);
    }
}
