//! TFTP packets (RFC 1350) and the options of a read (RFC 2347 to 2349).

use std::time::Duration;

pub const PORT: u16 = 69;

const READ: u8 = 1;
const WRITE: u8 = 2;
const DATA: u8 = 3;
const ACK: u8 = 4;
const ERROR: u8 = 5;
const OPTION_ACK: u8 = 6;

const DEFAULT_BLOCK: usize = 512;
/// Fits an Ethernet frame with room for a tunnel: boot ROMs cannot put IP fragments together.
const LARGEST_BLOCK: usize = 1408;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is no TFTP read request")]
    Malformed,
    #[error("this server is read-only")]
    Write,
    #[error("only octet mode is served")]
    Mode,
    #[error("no such file")]
    NotFound,
    #[error("too many transfers")]
    Busy,
}

impl Refusal {
    pub fn packet(self) -> Vec<u8> {
        let code = match self {
            Self::Busy => 0,
            Self::NotFound => 1,
            Self::Write => 2,
            Self::Malformed | Self::Mode => 4,
        };
        [&[0, ERROR, 0, code], self.to_string().as_bytes(), &[0]].concat()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub file: String,
    block_size: Option<usize>,
    timeout: Option<u8>,
    wants_size: bool,
}

impl Read {
    /// `None` is an error report, which must not be answered: two servers would refuse each other for ever.
    pub fn parse(packet: &[u8]) -> Result<Option<Self>, Refusal> {
        let body = match packet {
            [0, READ, body @ .., 0] => body,
            [0, WRITE, ..] => return Err(Refusal::Write),
            [0, ERROR, ..] => return Ok(None),
            _ => return Err(Refusal::Malformed),
        };
        let mut fields = body.split(|byte| *byte == 0).map(String::from_utf8_lossy);
        let (Some(file), Some(mode)) = (fields.next(), fields.next()) else { return Err(Refusal::Malformed) };
        if !mode.eq_ignore_ascii_case("octet") {
            return Err(Refusal::Mode);
        }
        // Some Intel ROMs end the name with 0xff, which was decoded as the replacement character.
        let file = file.trim_start_matches('/').trim_end_matches(char::REPLACEMENT_CHARACTER).to_owned();
        let mut read = Self { file, block_size: None, timeout: None, wants_size: false };
        // An option that is unknown or out of range is left out of the answer, which declines it.
        while let (Some(name), Some(value)) = (fields.next(), fields.next()) {
            match name.to_ascii_lowercase().as_str() {
                "blksize" => read.block_size = value.parse().ok().filter(|n| *n >= 8).map(|n| LARGEST_BLOCK.min(n)),
                "timeout" => read.timeout = value.parse().ok().filter(|seconds| (1..=10).contains(seconds)),
                "tsize" => read.wants_size = true,
                _ => {}
            }
        }
        Ok(Some(read))
    }

    /// How long to wait for an acknowledgement before sending again.
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout.unwrap_or(2).into())
    }

    /// Every packet of the transfer, with the block number that acknowledges it.
    pub fn packets<'a>(&self, file: &'a [u8]) -> impl Iterator<Item = (u16, Vec<u8>)> + use<'a> {
        let size = self.block_size.unwrap_or(DEFAULT_BLOCK);
        // Only a short block ends a transfer.
        let closing = file.len().is_multiple_of(size).then_some(&[][..]);
        let numbers = (0..=u16::MAX).cycle().skip(1);
        let blocks = numbers.zip(file.chunks(size).chain(closing));
        let data = blocks.map(|(number, block)| (number, [&[0, DATA], &number.to_be_bytes(), block].concat()));
        self.accepted_options(file.len()).map(|packet| (0, packet)).into_iter().chain(data)
    }

    fn accepted_options(&self, file_size: usize) -> Option<Vec<u8>> {
        let options = [
            ("blksize", self.block_size),
            ("timeout", self.timeout.map(usize::from)),
            ("tsize", self.wants_size.then_some(file_size)),
        ];
        let text: String =
            options.iter().filter_map(|(name, value)| Some(format!("{name}\0{}\0", (*value)?))).collect();
        (!text.is_empty()).then(|| [&[0, OPTION_ACK], text.as_bytes()].concat())
    }
}

/// What a client sends during a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Acknowledged(u16),
    /// Also how firmware ends a request that only asked for the size.
    Stop,
}

impl Answer {
    pub fn parse(packet: &[u8]) -> Self {
        match packet {
            [0, ACK, high, low, ..] => Self::Acknowledged(u16::from_be_bytes([*high, *low])),
            _ => Self::Stop,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pxe::testing::mutations;

    fn read(packet: &[u8]) -> Read {
        Read::parse(packet).unwrap().unwrap()
    }

    fn lengths(read: &Read, size: usize) -> Vec<(u16, usize)> {
        read.packets(&vec![7; size]).map(|(number, packet)| (number, packet.len() - 4)).collect()
    }

    #[test]
    fn a_transfer_ends_with_a_short_block() {
        let plain = read(b"\0\x01/undionly.kpxe\xff\0OCTET\0");
        assert_eq!(plain.file, "undionly.kpxe");
        assert_eq!(lengths(&plain, 600), [(1, 512), (2, 88)]);
        assert_eq!(lengths(&plain, 512), [(1, 512), (2, 0)]);
        assert_eq!(lengths(&plain, 0), [(1, 0)]);
    }

    #[test]
    fn options_are_accepted_lowered_or_declined() {
        let first = |request: &[u8]| read(request).packets(&[7; 3]).next().unwrap();
        assert_eq!(
            first(b"\0\x01f\0octet\0BLKSIZE\x0065464\0windowsize\x004\0tsize\x000\0timeout\x003\0"),
            (0, b"\0\x06blksize\x001408\0timeout\x003\0tsize\x003\0".to_vec())
        );
        assert_eq!(first(b"\0\x01f\0octet\0blksize\x000\0timeout\x00255\0"), (1, vec![0, 3, 0, 1, 7, 7, 7]));
    }

    #[test]
    fn block_numbers_roll_over() {
        let blocks = lengths(&read(b"\0\x01f\0octet\0blksize\x008\0"), 8 * 65_536 + 1);
        assert_eq!(blocks[65_535..], [(65_535, 8), (0, 8), (1, 1)]);
    }

    #[test]
    fn all_but_reading_is_refused() {
        for (packet, why) in [
            (&b""[..], Refusal::Malformed),
            (b"\0\x01file", Refusal::Malformed),
            (b"\0\x01file\0", Refusal::Malformed),
            (b"\0\x04\0\x01", Refusal::Malformed),
            (b"\0\x01file\0netascii\0", Refusal::Mode),
            (b"\0\x02file\0octet\0", Refusal::Write),
        ] {
            assert_eq!(Read::parse(packet), Err(why));
            assert_eq!(Read::parse(&why.packet()), Ok(None));
        }
    }

    #[test]
    fn whatever_is_accepted_transfers_the_whole_file() {
        let file: Vec<u8> = (0..1500).map(|i| i as u8).collect();
        let (mut accepted, mut refused) = (0, 0);
        for packet in mutations(b"\0\x01undionly.kpxe\0octet\0blksize\x001024\0tsize\x000\0timeout\x005\0", 30_000) {
            let Ok(Some(read)) = Read::parse(&packet) else {
                refused += 1;
                continue;
            };
            let mut received = Vec::new();
            for (_, block) in read.packets(&file).filter(|(_, packet)| packet[1] == DATA) {
                assert!(block.len() <= LARGEST_BLOCK + 4);
                received.extend_from_slice(&block[4..]);
            }
            assert_eq!(received, file);
            assert!(!read.timeout().is_zero());
            accepted += 1;
        }
        assert!(accepted > 3_000 && refused > 3_000, "{accepted} accepted, {refused} refused");
    }
}
