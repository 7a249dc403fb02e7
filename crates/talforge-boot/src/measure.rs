//! The size and digest of a stream of bytes.

use std::io::{self, BufReader, Read, Write};

use sha2::{Digest as _, Sha256};
use talforge_config::{Digest, Pin};

#[derive(Default)]
pub(crate) struct Measure {
    hasher: Sha256,
    size: u64,
}

impl Measure {
    pub fn of(bytes: impl AsRef<[u8]>) -> Pin {
        let mut measure = Self::default();
        measure.add(bytes.as_ref());
        measure.finish()
    }

    /// Measures everything that `from` has, and writes it to `to`.
    pub fn copy(from: impl Read, to: impl Write) -> io::Result<Pin> {
        let mut tee = Tee { measure: Self::default(), to };
        io::copy(&mut BufReader::with_capacity(256 << 10, from), &mut tee)?;
        Ok(tee.measure.finish())
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn finish(self) -> Pin {
        Pin { digest: Digest::sha256(self.hasher.finalize().into()), size: self.size }
    }
}

struct Tee<W> {
    measure: Measure,
    to: W,
}

impl<W: Write> Write for Tee<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.to.write_all(bytes)?;
        self.measure.add(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}
