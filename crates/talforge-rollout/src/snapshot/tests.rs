use std::io::{Cursor, Read, Write};

use sha2::{Digest, Sha256};
use talforge_secrets::sops::Keys;

use super::check::{Checker, MAGIC};
use super::*;

fn sample(length: usize) -> Vec<u8> {
    let mut file: Vec<u8> = (0..length).map(|at| (at % 251) as u8).collect();
    file[16..20].copy_from_slice(&MAGIC);
    let hash = Sha256::digest(&file);
    file.extend(hash);
    file
}

fn read(bytes: &[u8], may_lack_hash: bool, keys: &Keys) -> Result<Snapshot, Error> {
    Snapshot::open(Box::new(Cursor::new(bytes.to_vec())), may_lack_hash, keys)
}

#[test]
fn damage_is_found_even_when_a_hash_is_not_demanded() {
    let (sound, keys) = (sample(1024), Keys::none());
    let mut flipped = sound.clone();
    flipped[600] ^= 1;
    assert!(read(&sound, false, &keys).unwrap().summary().has_hash);
    assert!(matches!(read(&flipped, true, &keys), Err(Error::Damaged)));
    assert!(matches!(read(&sound[..1000], true, &keys), Err(Error::NoHash)));
    assert!(matches!(read(&sound[..1024], false, &keys), Err(Error::NoHash)));
    assert!(!read(&sound[..1024], true, &keys).unwrap().summary().has_hash);
    assert!(matches!(read(b"", true, &keys), Err(Error::NotEtcd)));
}

#[test]
fn the_size_of_the_pieces_makes_no_difference() {
    let file = sample(2048);
    for size in [1, 7, 31, 32, 33, 2048, 4096] {
        let mut checker = Checker::new(Vec::new());
        file.chunks(size).for_each(|piece| checker.write_all(piece).unwrap());
        let summary = Summary { size: 2080, sha256: hex::encode(Sha256::digest(&file)), has_hash: true };
        assert_eq!(checker.finish(false).unwrap(), (file.clone(), summary), "{size}");
    }
}

#[test]
#[allow(deprecated)]
fn an_encrypted_snapshot_opens_only_with_its_key_and_reads_alike_each_time() {
    use age::secrecy::ExposeSecret;
    let (identity, clear) = (age::x25519::Identity::generate(), sample(200 * 1024));
    let keys = Keys::parse(identity.to_string().expose_secret());
    let binary = age::encrypt(&identity.to_public(), &clear).unwrap();
    assert!(matches!(read(&binary, false, &Keys::none()), Err(Error::Decrypt(_))));
    assert!(matches!(read(&binary[..100_000], true, &keys), Err(Error::Decrypt(_))));
    for file in [binary, age::encrypt_and_armor(&identity.to_public(), &clear).unwrap().into_bytes()] {
        let snapshot = read(&file, false, &keys).unwrap();
        let (mut abandoned, mut again, mut bytes) = (snapshot.reader(), snapshot.reader(), vec![0; 10]);
        again.read_exact(&mut bytes).unwrap();
        abandoned.read_exact(&mut [0; 70_000]).unwrap();
        again.read_to_end(&mut bytes).unwrap();
        assert!(bytes == clear);
    }
}
