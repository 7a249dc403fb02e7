//! Sample machines and damaged packets for this module's tests.

use talforge_config::Arch;

use super::roster::{Boot, ListedMachine};
use super::script::Arguments;

/// `node-N`, whose MAC ends in N.
pub fn machine(number: u8) -> ListedMachine {
    let arguments = Arguments::parse(&format!("talos.platform=metal number={number}")).unwrap();
    ListedMachine {
        node: format!("node-{number}"),
        mac: Some(format!("52:54:00:00:00:{number:02x}")),
        uuid: None,
        arch: Arch::Amd64,
        boot: Some(Boot::Kernel { kernel: "absent".into(), initramfs: "absent".into(), arguments }),
        delivery: None,
        is_awaited: false,
    }
}

/// Copies of `sample` with bytes changed, added, removed or cut off: the same ones at every run.
pub fn mutations(sample: &[u8], count: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(7);
    (0..count).map(move |_| {
        let mut packet = sample.to_vec();
        for _ in 0..random.usize(1..4) {
            // Both protocols keep their options at the end.
            let earliest = if random.bool() { packet.len().saturating_sub(80) } else { 0 };
            let at = random.usize(earliest..=packet.len());
            let byte = [0, 1, 255, b'9', random.u8(..)][random.usize(..5)];
            match random.u8(..8) {
                0 => packet.truncate(at),
                1 => drop(packet.splice(at..at, vec![byte; random.usize(1..40)])),
                _ if at == packet.len() => packet.push(byte),
                2 => drop(packet.remove(at)),
                _ => packet[at] = byte,
            }
        }
        packet
    })
}
