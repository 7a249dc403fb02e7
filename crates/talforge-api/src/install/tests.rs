use talforge_config::Source;

use super::*;

/// In Talos's order. The loop device and the last disk are as a real machine reported them.
fn disks() -> Vec<BlockDevice> {
    let device = |path: &str, size, transport: &str| BlockDevice {
        path: path.to_owned(),
        size,
        transport: transport.to_owned(),
        ..BlockDevice::default()
    };
    vec![
        device("/dev/dm-0", 500_000_000_000, ""),
        BlockDevice { read_only: true, ..device("/dev/loop1", 97_398_784, "") },
        BlockDevice { model: "Fast 980".to_owned(), ..device("/dev/nvme0n1", 1_000_000_000_000, "nvme") },
        BlockDevice { cdrom: true, ..device("/dev/sr0", 300_000_000, "sata") },
        BlockDevice {
            serial: "LAB11".to_owned(),
            rotational: true,
            symlinks: vec!["/dev/disk/by-id/virtio-LAB11".to_owned()],
            ..device("/dev/vda", 12_884_901_888, "virtio")
        },
    ]
}

fn load(release: &str, text: &str) -> Config {
    Config::load(&Source::new("config", text), &release.parse().unwrap()).unwrap()
}

fn legacy(release: &str, install: &str) -> Config {
    load(release, &format!("version: v1alpha1\nmachine:\n  install: {install}\n"))
}

fn unattended(expression: &str) -> Config {
    let document = "apiVersion: v1alpha1\nkind: UnattendedInstallConfig\nprovisioning:\n  diskSelector:\n    match:";
    load("v1.14.1", &format!("{document} '{expression}'\n"))
}

/// The path, or the reason without the list of disks.
fn chosen(config: &Config) -> String {
    match disk(config, &disks()) {
        Choice::InstallsNothing => "nothing".to_owned(),
        Choice::Disk(disk) => disk.path,
        Choice::Missing(why) => why.split("; it has").next().unwrap().to_owned(),
    }
}

#[test]
fn the_legacy_fields_choose_as_talos_does() {
    for (install, expected) in [
        ("{wipe: false}", "nothing"),
        ("{disk: /dev/vda}", "/dev/vda"),
        ("{disk: /dev/disk/by-id/virtio-LAB11}", "/dev/vda"),
        ("{disk: /dev/sda}", "it has no disk /dev/sda"),
        ("{disk: /dev/sr0}", "Talos would choose /dev/sr0 (300 MB), which cannot be written"),
        ("{disk: /dev/vda, diskSelector: {model: 'Fast*'}}", "/dev/nvme0n1"),
        ("{diskSelector: {size: '<= 600GB'}}", "/dev/vda"),
        ("{diskSelector: {size: 12GiB}}", "/dev/vda"),
        ("{diskSelector: {type: hdd, serial: '*B1*'}}", "/dev/vda"),
        ("{diskSelector: {type: ssd}}", "/dev/nvme0n1"),
        ("{diskSelector: {type: nvme, serial: LAB11}}", "no disk matches its diskSelector"),
    ] {
        assert_eq!(chosen(&legacy("v1.13.9", install)), expected, "{install}");
    }
    assert_eq!(chosen(&legacy("v1.8.4", "{diskSelector: {type: ssd}}")), "no disk matches its diskSelector");
}

#[test]
fn an_expression_takes_the_first_match_and_excludes_nothing() {
    for (expression, expected) in [
        (r#"disk.dev_path == "/dev/vda""#, "/dev/vda"),
        (r#"disk.dev_path == "/dev/sda""#, "it has no disk /dev/sda"),
        (r#""/dev/disk/by-id/virtio-LAB11" in disk.symlinks"#, "/dev/vda"),
        (r#"disk.symlinks.exists(link, link.endsWith("LAB11"))"#, "/dev/vda"),
        (r#"glob("Fast*", disk.model) && !system_disk"#, "/dev/nvme0n1"),
        (r#"disk.serial.matches("^LAB[0-9]+$")"#, "/dev/vda"),
        ("disk.size > 100u * GB", "/dev/dm-0"),
        ("disk.size < 20u * GiB", "Talos would choose /dev/loop1 (97 MB), which cannot be written"),
        ("disk.size > 2u * TB", "no disk matches the selector `disk.size > 2u * TB`"),
    ] {
        assert_eq!(chosen(&unattended(expression)), expected, "{expression}");
    }
    for expression in ["has(disk.serial)", "disk.size / disk.io_size > 1u"] {
        assert!(chosen(&unattended(expression)).contains("cannot be evaluated here"), "{expression}");
    }
}

#[test]
fn a_missing_disk_is_explained_with_those_that_exist() {
    let missing = |config: Config, disks: &[BlockDevice]| match disk(&config, disks) {
        Choice::Missing(why) => why,
        other => panic!("{other:?}"),
    };
    let link = "/dev/disk/by-id/virtio-LAB11";
    insta::assert_snapshot!(missing(unattended(&format!("disk.dev_path == {link:?}")), &disks()[1..]),
        @r#"/dev/disk/by-id/virtio-LAB11 is a link, which `disk.dev_path` never is, so select it with `"/dev/disk/by-id/virtio-LAB11" in disk.symlinks`; it has /dev/nvme0n1 (1.0 TB, Fast 980), /dev/vda (13 GB)"#);
    insta::assert_snapshot!(missing(legacy("v1.9.6", &format!("{{disk: {link}}}")), &disks()[1..2]),
        @"its Talos does not say which disk /dev/disk/by-id/virtio-LAB11 is, so name the device or use a diskSelector; it has no disk that can be written");
}

#[test]
fn the_wish_is_put_in_words() {
    assert_eq!(wanted(&legacy("v1.13.9", "{wipe: false}")), None);
    assert_eq!(wanted(&unattended(r#"disk.dev_path == "/dev/vda""#)).unwrap(), "/dev/vda");
    assert_eq!(wanted(&unattended("disk.rotational")).unwrap(), "the first disk for which disk.rotational");
}

#[test]
fn a_pattern_must_cover_the_whole_text() {
    assert!(glob("*", "") && glob("a*c*e", "abcde") && glob("abc", "abc"));
    assert!(!glob("ab", "abc") && !glob("ab*bc", "abc") && !glob("*b", "abc"));
}
