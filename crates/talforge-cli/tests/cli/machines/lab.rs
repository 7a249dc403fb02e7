//! Namespaces in which a test may run DHCP and libvirtd, and the guest that stands in for Talos there.

use std::path::PathBuf;
use std::process::Command;

use crate::support::Output;

const INSIDE: &str = "TALFORGE_TEST_IS_ISOLATED";

/// Runs the test `name` of `module` again in new network, mount and PID namespaces, and `test` there. Whatever it
/// starts ends with it.
pub fn isolated(module: &str, name: &str, test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        assert!(!shell("ip -o link show up").contains(':'), "{INSIDE} is set outside a new network namespace");
        shell("ip link set lo up");
        return test();
    }
    let name = format!("{}::{name}", module.split_once("::").unwrap().1);
    let mut command = Command::new("unshare");
    command.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    // A shell stays on as process 1, because libvirtd waits until its QEMU has been reaped.
    command.args(["sh", "-c", "\"$@\"; exit $?", "sh"]).arg(std::env::current_exe().unwrap());
    Output::of(command.args(["--ignored", "--exact", &name]).env(INSIDE, "1")).ok().prints(" 1 passed");
}

#[track_caller]
pub fn shell(script: &str) -> String {
    Output::of(Command::new("sh").args(["-ec", script])).ok().stdout
}

/// `kernel`, `initramfs.xz` or `disk.raw.xz`.
pub fn guest_file(name: &str) -> Vec<u8> {
    let folder = std::env::var_os("TALFORGE_TEST_GUEST").unwrap_or("/var/cache/talforge-test-guest".into());
    let path = PathBuf::from(folder).join(name);
    std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}; run .ci/install-boot-tools", path.display()))
}
