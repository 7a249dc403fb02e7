//! Installing from the network.

use anyhow::{Result, ensure};
use serde_json::json;

use super::removal::check_wiped;
use crate::e2e::lab::Lab;
use crate::e2e::machine::CP_1;
use crate::e2e::network::{BOOT_PORT, GATEWAY};

/// Before contract v1.12, GRUB's command line is made at the install. It keeps a `talos.config`, and drops what the
/// schematic added.
pub fn with_own_command_line(lab: &mut Lab) -> Result<()> {
    lab.project.set_nodes(&[CP_1])?;
    lab.project.set_mac(CP_1)?;
    lab.project.set("contract", "v1.11")?;
    lab.project.write("schematic.yaml", "customization: {extraKernelArgs: [console=ttyS0, e2e.kept=1, e2e.lost=1]}")?;
    lab.project.fragment("all/arguments", json!({"machine": {"install": {"extraKernelArgs": ["e2e.kept=1"]}}}))?;
    lab.talforge("validate --strict")?.exits(1)?.says("loses the schematic's `e2e.lost`")?;

    let mut server = lab.start(&format!("serve --configs --http-only --listen {GATEWAY}:{BOOT_PORT}"))?;
    server.await_words("Serving 1 machine")?;
    lab.power_on_with(CP_1, None)?;
    // The first boot has both arguments from the schematic, and answers for a moment before it installs.
    let command_line = lab.wait("the installed Talos", || {
        ensure!(!lab.ask(CP_1, async |node| node.needs_install().await)?, "it is not installed");
        let line = lab.read(CP_1, "/proc/cmdline")?;
        ensure!(!line.contains("initrd="), "it runs the kernel that it was served");
        Ok(line)
    })?;
    server.await_words("config sent to")?;
    drop(server);
    lab.transcript.note(&command_line);
    ensure!(command_line.contains("e2e.kept=1"), "the config's argument is missing: {command_line}");
    ensure!(!command_line.contains("e2e.lost"), "the lint is wrong: {command_line}");
    ensure!(!command_line.contains("talos.config=http"), "GRUB keeps a config URL: {command_line}");

    lab.change("reset --all --allow remove,wipe")?.exits(0)?.says("in maintenance mode")?;
    check_wiped(lab, CP_1)
}
