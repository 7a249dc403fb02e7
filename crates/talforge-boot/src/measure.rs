//! The size and digest of a stream of bytes.

use std::io::{self, Read, Write};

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
    pub fn copy(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<Pin> {
        let (mut measure, mut buffer) = (Self::default(), vec![0; 256 << 10]);
        loop {
            match from.read(&mut buffer) {
                Ok(0) => return Ok(measure.finish()),
                Ok(length) => {
                    to.write_all(&buffer[..length])?;
                    measure.add(&buffer[..length]);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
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
