//! Paths and selectors that name no disk, mounts that fail, and keys that encrypt nothing.

use crate::Code;
use crate::hazard::is_for_secure_boot;
use crate::validate::cel;
use crate::validate::prelude::*;

pub(super) const VOLUMES: &[&str] = &["VolumeConfig", "UserVolumeConfig", "RawVolumeConfig", "SwapVolumeConfig"];

pub(super) const LINTS: &[Subject] = &[
    legacy(&[
        within("machine.install", &[disk("disk").when(|install| !install.get("diskSelector").is_set())])
            .only(Machines::Installed),
        within("machine.disks.*", &[disk("device"), writable("partitions.*.mountpoint")]),
        within("machine.systemDiskEncryption", &[within("state", LEGACY_KEYS), within("ephemeral", LEGACY_KEYS)]),
    ]),
    kinds(VOLUMES, &[SELECTOR, within("encryption", KEYS)]),
    kinds(&["UnattendedInstallConfig"], &[SELECTOR]),
];

const fn disk(field: &'static str) -> Rule {
    const DISK: &Format = &text("the path of a whole disk that can be written, such as /dev/sda", may_be_disk);
    format(Code::NOT_A_DISK.name(), field, DISK).warning().help(LIST_DISKS)
}

const fn writable(field: &'static str) -> Rule {
    const WRITABLE: &Format = &text("under /var", |path| {
        let folders = ["/var/", "/opt/", "/run/", "/tmp/", "/etc/cni/", "/etc/kubernetes/", "/usr/libexec/kubernetes/"];
        folders.iter().any(|folder| path.starts_with(folder))
    });
    format(Code::MOUNT_UNUSABLE.name(), field, WRITABLE)
        .warning()
        .help("the root file system is read-only, and Talos does not finish booting if it cannot make a mount point")
}

const LIST_DISKS: &str = "`talosctl get disks -o yaml` shows the machine's disks";

const SELECTOR: Rule = within(
    "provisioning.diskSelector.match",
    &[custom(Code::SELECTOR_MATCHES_NOTHING.name(), selector_can_match).warning().help(LIST_DISKS)],
);

const NO_KEY: &str = "Talos cannot open the volume without it";

const KEYS: &[Rule] = &[
    within("keys.*.static", &[required(Code::ENCRYPTION_INCOMPLETE.name(), "passphrase").warning().help(NO_KEY)]),
    within("keys.*.kms", &[required(Code::ENCRYPTION_INCOMPLETE.name(), "endpoint").warning().help(NO_KEY)]),
    custom(Code::TPM_WITHOUT_SECUREBOOT.name(), tpm_has_a_signed_image)
        .warning()
        .help("set `secureboot: true` and boot the machine from a SecureBoot image, or use another kind of key"),
];

/// Talos checks the provider of a volume's document, and not this one.
const LEGACY_KEYS: &[Rule] =
    &[within("", KEYS), one_of(Code::ENCRYPTION_INCOMPLETE.name(), "provider", &["luks2"]).warning().help(NO_KEY)];

/// What the kernel's naming rules out is refused. Any other path under /dev may be a link or an unusual driver's.
fn may_be_disk(path: &str) -> bool {
    let Some(name) = path.strip_prefix("/dev/") else { return false };
    let stem = name.trim_end_matches(|last: char| last.is_ascii_digit());
    let has_letters_for_disks = ["sd", "vd", "xvd", "hd"].iter().any(|driver| name.starts_with(driver));
    let has_numbers_for_disks = name.starts_with("nvme") || name.starts_with("mmcblk");
    let is_partition = has_letters_for_disks || has_numbers_for_disks && stem.ends_with('p') || stem.ends_with("-part");
    // `nvme0` is a controller, and `sr0` a CD drive.
    stem == name || !(is_partition || stem == "nvme" || stem == "sr")
}

fn selector_can_match(check: &mut Check<'_>, selector: View<'_>) {
    let terms = cel::terms(selector.str());
    let mut previous = "";
    for (field, value) in terms.iter() {
        let fault = match field.as_str() {
            "dev_path" if value.starts_with("/dev/disk/") => {
                "compares `disk.dev_path` with a link, which only `disk.symlinks` holds"
            }
            "dev_path" | "symlinks" if !may_be_disk(value) => "has a path that is not that of a whole disk under /dev",
            "transport" if matches!(value.as_str(), "ssd" | "hdd") || value.contains(char::is_uppercase) => {
                "asks for a transport that no disk has: transports are such as `nvme`, `sata` and `virtio`"
            }
            _ if field == previous && field != "symlinks" => "asks for two values of one field at once",
            _ => {
                previous = field;
                continue;
            }
        };
        return check.fail(selector, format_args!("matches no disk, since it {fault}"));
    }
    // Talos looks for such a volume with an expression that is given only `disk`.
    if selector.document().view().get("volumeType").str() == "disk" && selector.str().contains("system_disk") {
        check.fail(selector, "matches no disk, since Talos does not know `system_disk` for `volumeType: disk`");
    }
}

/// A TPM key is sealed to a policy that only a signed image carries. Beside another key, it is merely left unused.
fn tpm_has_a_signed_image(check: &mut Check<'_>, encryption: View<'_>) {
    let keys = encryption.get("keys");
    let is_plain = check.config().installer().and_then(|image| is_for_secure_boot(image.str())) == Some(false);
    if is_plain
        && let Some(first) = keys.items().next()
        && keys.items().all(|key| key.get("tpm").is_set())
    {
        check.fail(first.get("tpm"), "needs an image that is signed for SecureBoot, and the installer is a plain one");
    }
}
