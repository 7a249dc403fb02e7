//! Files that a config writes.

use crate::Code;
use crate::validate::prelude::*;

pub(super) const LINTS: &[Subject] =
    &[legacy(&[within("machine.files.*", FILE)]), kinds(&["EtcFileConfig"], &[within("mode", &[DECIMAL_MODE])])];

const DECIMAL_MODE: Rule = custom(Code::DECIMAL_FILE_MODE.name(), mode_is_octal).warning();

const FILE: &[Rule] = &[
    within("permissions", &[DECIMAL_MODE]),
    one_of(Code::FILE_OPERATION.name(), "op", &["create", "overwrite", "append"])
        .required()
        .help("Talos does not finish booting if it cannot write a file"),
    format(Code::FILE_OUTSIDE_VAR.name(), "path", &text("under /var for `op: create`", may_be_created))
        .when(|file| file.get("op").str() == "create")
        .help("Talos does not finish booting if it cannot write a file; a file that exists takes `op: overwrite`"),
];

/// Decimal modes that are meant, such as 420 for 0o644, are none of these.
fn mode_is_octal(check: &mut Check<'_>, mode: View<'_>) {
    let value = mode.int();
    let digits = value.to_string();
    if matches!(value, 400 | 440 | 444 | 500 | 550 | 555 | 600..=777) && !digits.contains(['8', '9']) {
        check.fail(mode, format!("is the decimal number {digits}, which is the mode 0o{value:o}; write 0o{digits}"));
    }
}

/// Talos makes two exceptions outside /var: static pods, and the file that customises the CRI.
fn may_be_created(path: &str) -> bool {
    let is_static_pod = path.rsplit_once('/').is_some_and(|(folder, _)| folder == "/etc/kubernetes/manifests");
    path.trim_start_matches('/').starts_with("var/") || is_static_pod || path == "/etc/cri/conf.d/20-customization.part"
}
