//! Unpacking a disk image, beside `xz -d` and `zstd -d --sparse`.

use std::io::{Seek, SeekFrom, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fs_err::File;
use talforge_boot::{Asset, package};

const MIB: u64 = 1 << 20;
/// Like a cloud image of Talos: two boot loaders, each with about 100 MiB of compressed files, and zeros between.
const DISK_MIB: u64 = 2_600;
const FILES_AT_MIB: [u64; 2] = [4, 2200];
const FILES_MIB: u64 = 100;
const ROUNDS: usize = 3;

struct Peer {
    program: &'static str,
    pack: &'static [&'static str],
    unpack: &'static [&'static str],
}

const PEERS: [Peer; 2] = [
    Peer { program: "xz", pack: &["-0", "-T0"], unpack: &["-d"] },
    Peer { program: "zstd", pack: &["-T0"], unpack: &["-d", "--sparse"] },
];

pub fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [disk, packed, unpacked] = ["disk.raw", "packed", "unpacked"].map(|name| folder.path().join(name));
    write_disk(&disk)?;
    println!("a disk of {DISK_MIB} MiB with {} MiB of data; the best of {ROUNDS} rounds", 2 * FILES_MIB);
    for Peer { program, pack, unpack } in PEERS {
        filter(program, pack, &disk, &File::create(&packed)?)?;
        let theirs = |target: &File| filter(program, unpack, &packed, target);
        let ours = |target: &File| Ok(package::unpack_disk(&packed, target)?);
        let hashed = |target: &File| Ok(package::write(Asset::Raw, &packed, target).map(drop)?);
        let [theirs, hashed, ours] = best_times(&unpacked, [&theirs, &hashed, &ours])?;
        ensure!(Command::new("cmp").arg(&disk).arg(&unpacked).status()?.success(), "the unpacked disk differs");
        println!("{:18} {theirs:6.2} s", format!("{program} {}", unpack.join(" ")));
        println!("  talforge         {ours:6.2} s  {:.2} times as fast", theirs / ours);
        println!("  with its SHA-256 {hashed:6.2} s  {:.2} times as fast", theirs / hashed);
    }
    let status = fs_err::read_to_string("/proc/self/status").unwrap_or_default();
    if let Some(peak) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
        println!("talforge's peak memory: {}", peak.trim());
    }
    Ok(())
}

type Contender<'a> = &'a dyn Fn(&File) -> Result<()>;

/// The contenders take turns, so that a busy spell on the machine hits them alike.
fn best_times<const N: usize>(target: &Path, contenders: [Contender; N]) -> Result<[f64; N]> {
    let mut best = [f64::MAX; N];
    for _ in 0..ROUNDS {
        for (contender, best) in contenders.iter().zip(&mut best) {
            // Truncating the last output instead would make ext4 flush the next one.
            let _ = fs_err::remove_file(target);
            let (file, start) = (File::create(target)?, Instant::now());
            contender(&file)?;
            *best = best.min(start.elapsed().as_secs_f64());
        }
    }
    Ok(best)
}

fn filter(program: &str, arguments: &[&str], from: &Path, to: &File) -> Result<()> {
    let mut command = Command::new(program);
    command.args(arguments).args(["-q", "-c"]).arg(from).stdout(to.file().try_clone()?);
    ensure!(command.status().with_context(|| format!("cannot run {program}"))?.success(), "{program} failed");
    Ok(())
}

/// Random bytes stand in for compressed files. The first sector ends as a boot sector does.
fn write_disk(path: &Path) -> Result<()> {
    let (mut file, mut random) = (File::create(path)?, fastrand::Rng::with_seed(1));
    file.set_len(DISK_MIB * MIB)?;
    file.write_all(&[&[0; 510][..], &[0x55, 0xaa]].concat())?;
    let mut block = vec![0; MIB as usize];
    for start in FILES_AT_MIB {
        file.seek(SeekFrom::Start(start * MIB))?;
        for _ in 0..FILES_MIB {
            random.fill(&mut block);
            file.write_all(&block)?;
        }
    }
    Ok(())
}
