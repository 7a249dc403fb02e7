//! Streams a compressed file into a sparse one, in fixed memory.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::mpsc;
use std::thread;

use fs_err::File;
use liblzma::stream::{Action, MtStreamBuilder, Status, Stream};

use super::{Fault, read_up_to};

const CHUNK: usize = 1 << 20;
const CHUNKS_IN_FLIGHT: usize = 4;
/// The smallest hole that file systems make.
const BLOCK: usize = 4096;
/// xz uses as many threads as fit in this.
const XZ_THREADING_MEMORY: u64 = 48 << 20;
/// `xz -9` needs 65 MiB.
const XZ_MEMORY: u64 = 80 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Compression {
    Xz,
    Zstd,
    Gzip,
}

impl Compression {
    /// By content, since a factory's file names do not always tell.
    pub fn of(path: &Path) -> io::Result<Option<Self>> {
        Ok(Self::of_bytes(&read_up_to(&mut File::open(path)?, 6)?))
    }

    pub fn of_bytes(start: &[u8]) -> Option<Self> {
        match start {
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            // The second form is a skippable frame, with which a zstd file may begin.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            _ => None,
        }
    }
}

/// A reader of the unpacked content, which fails if that is cut short or its checksum is wrong.
pub(super) fn open(path: &Path) -> Result<Box<dyn Read + Send>, Fault> {
    let input = BufReader::with_capacity(CHUNK, File::open(path)?);
    Ok(match Compression::of(path)? {
        Some(Compression::Xz) => Box::new(Xz { input, stream: None }),
        Some(Compression::Zstd) => Box::new(zstd::Decoder::with_buffer(input)?),
        Some(Compression::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        None => return Err(Fault::damaged("it is not in xz, zstd or gzip format")),
    })
}

/// Unpacks on one thread while `consume` works on another.
pub(super) fn stream(
    mut reader: Box<dyn Read + Send>,
    mut consume: impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<(), Fault> {
    thread::scope(|scope| {
        let (send_full, full) = mpsc::channel();
        let (send_spare, spare) = mpsc::channel::<Vec<u8>>();
        // The same few buffers go round, which bounds the memory. The thread ends at the first short chunk, or when
        // `consume` fails and the other ends of both channels are dropped.
        let unpacking = scope.spawn(move || {
            let new = std::iter::repeat_with(|| vec![0; CHUNK]).take(CHUNKS_IN_FLIGHT);
            for mut buffer in new.chain(spare) {
                let length = fill(&mut reader, &mut buffer)?;
                buffer.truncate(length);
                if send_full.send(buffer).is_err() || length < CHUNK {
                    break;
                }
            }
            Ok(())
        });
        for buffer in full {
            consume(&buffer)?;
            // The reader is gone once it has sent the last chunk.
            let _ = send_spare.send(buffer);
        }
        unpacking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(Fault::Unpacking)
    })
}

/// Reads until `buffer` is full, so that a shorter length means the end.
fn fill(reader: &mut dyn Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut length = 0;
    while length < buffer.len() {
        match reader.read(&mut buffer[length..])? {
            0 => break,
            more => length += more,
        }
    }
    Ok(length)
}

/// liblzma's threaded decoder, taught that one stream may follow another.
struct Xz<R> {
    input: R,
    stream: Option<Stream>,
}

impl<R: BufRead> Read for Xz<R> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        loop {
            let input = self.input.fill_buf()?;
            let Some(stream) = &mut self.stream else {
                // Between streams the format allows zeros as padding.
                match input.first() {
                    None => return Ok(0),
                    Some(0) => self.input.consume(1),
                    Some(_) => self.stream = Some(xz_decoder()?),
                }
                continue;
            };
            let (read, written) = (stream.total_in(), stream.total_out());
            let status = stream.process(input, output, if input.is_empty() { Action::Finish } else { Action::Run })?;
            self.input.consume((stream.total_in() - read) as usize);
            let written = (stream.total_out() - written) as usize;
            match status {
                Status::StreamEnd => self.stream = None,
                // This is liblzma's LZMA_BUF_ERROR: no progress is possible, so the input has run out.
                Status::MemNeeded => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it ends too early")),
                Status::Ok | Status::GetCheck => {}
            }
            if written > 0 || output.is_empty() {
                return Ok(written);
            }
        }
    }
}

fn xz_decoder() -> io::Result<Stream> {
    let threads = thread::available_parallelism().map_or(1, |count| count.get().min(8)) as u32;
    let mut builder = MtStreamBuilder::new();
    Ok(builder.threads(threads).memlimit_threading(XZ_THREADING_MEMORY).memlimit_stop(XZ_MEMORY).decoder()?)
}

/// Writes to an empty file, leaving holes for blocks of zeros.
pub(super) struct Sparse<'a> {
    file: &'a File,
    length: u64,
}

impl<'a> Sparse<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { file, length: 0 }
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        // Comparing slices is a `memcmp`, which is quick in any build.
        let is_zero = |block: &[u8]| *block == [0; BLOCK][..block.len()];
        while let Some(first) = bytes.chunks(BLOCK).next() {
            let hole = is_zero(first);
            let blocks = bytes.chunks(BLOCK).take_while(|block| is_zero(block) == hole).count();
            let (run, rest) = bytes.split_at(bytes.len().min(blocks * BLOCK));
            if !hole {
                self.file.seek(SeekFrom::Start(self.length))?;
                self.file.write_all(run)?;
            }
            self.length += run.len() as u64;
            bytes = rest;
        }
        Ok(())
    }

    /// Sets the length, without which a hole at the end would be missing.
    pub fn finish(self) -> io::Result<()> {
        self.file.set_len(self.length)
    }
}
