//! The codes of the lints on disks, volumes and the boot.

codes! {
    Lint {
    }
}
