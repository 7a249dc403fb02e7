//! Checks the images that come as tar files.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::Path;

use super::disk::{Ends, require};
use super::{Fault, read_up_to, unpack};
use crate::measure::Measure;

const LARGEST_MANIFEST: usize = 64 << 10;

/// Google Compute Engine takes a gzipped tar with one member, `disk.raw`.
pub(super) fn check_gce(source: &Path) -> Result<(), Fault> {
    let mut members = Vec::new();
    each_member(&mut unpack::open(source)?, |name, size, member| {
        members.push((name, Ends::of_reader(member, size)?));
        Ok(())
    })?;
    match &members[..] {
        [(name, disk)] if name == "disk.raw" => disk.check_partitions(),
        _ => Err(Fault::damaged("it must hold one file, disk.raw")),
    }
}

/// An OVA's manifest gives the digest of each other member.
pub(super) fn check_ova(source: &Path) -> Result<(), Fault> {
    let (mut manifest, mut digests) = (None, HashMap::new());
    each_member(&mut fs_err::File::open(source)?, |name, _, member| {
        if name.ends_with(".mf") {
            manifest = Some(String::from_utf8_lossy(&read_up_to(member, LARGEST_MANIFEST)?).into_owned());
        } else if !name.ends_with(".cert") {
            digests.insert(name, Measure::copy(member, &mut io::sink())?.digest);
        }
        Ok(())
    })?;
    require(digests.keys().any(|name| name.ends_with(".ovf")), "it has no OVF descriptor")?;
    let manifest = manifest.ok_or_else(|| Fault::damaged("it has no manifest"))?;
    for (name, stated) in manifest.lines().filter_map(|line| line.strip_prefix("SHA256(")?.split_once(')')) {
        let stated = stated.trim_matches([' ', '=']);
        let agrees = digests.remove(name).is_some_and(|found| found.hex().eq_ignore_ascii_case(stated));
        require(agrees, &format!("{} does not have the digest in its manifest", name.escape_debug()))?;
    }
    match digests.keys().min() {
        Some(unlisted) => Err(Fault::damaged(format!("its manifest leaves out {}", unlisted.escape_debug()))),
        None => Ok(()),
    }
}

pub(super) fn check_installer(source: &Path) -> Result<(), Fault> {
    let mut described = false;
    each_member(&mut fs_err::File::open(source)?, |name, _, _| {
        described |= matches!(name.as_str(), "manifest.json" | "index.json");
        Ok(())
    })?;
    require(described, "it is not a container image")
}

/// Visits the members, then reads on to the end, where a compressor's checksum is.
fn each_member(
    reader: &mut dyn Read,
    mut visit: impl FnMut(String, u64, &mut dyn Read) -> io::Result<()>,
) -> Result<(), Fault> {
    let walk = || {
        let mut archive = tar::Archive::new(reader);
        for member in archive.entries()? {
            let mut member = member?;
            let name = String::from_utf8_lossy(&member.path_bytes()).trim_start_matches("./").to_owned();
            visit(name, member.size(), &mut member)?;
        }
        io::copy(archive.into_inner(), &mut io::sink())
    };
    // The error is escaped, and so not kept as a source: tar quotes bytes of the download, which would reach a terminal.
    let unreadable =
        |error: io::Error| Fault::damaged(format!("it does not unpack: {}", error.to_string().escape_debug()));
    walk().map(drop).map_err(unreadable)
}
