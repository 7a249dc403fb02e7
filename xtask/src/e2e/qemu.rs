//! One machine, running in QEMU.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use serde_json::{Value, json};
use talforge_config::Role;

use super::disk::Disk;
use super::machine::Machine;

#[derive(Args)]
#[command(next_help_heading = "Machines")]
pub struct Hardware {
    /// The QEMU to run
    #[arg(long, value_name = "PATH", default_value = "qemu-system-x86_64")]
    qemu: PathBuf,
    /// QEMU's CPU model and features [default: host with KVM, else max]
    #[arg(long, value_name = "MODEL")]
    cpu: Option<String>,
    /// The CPUs of a control plane; a worker has one
    #[arg(long, value_name = "COUNT", default_value_t = 2)]
    cpus: u8,
    /// The memory of each machine
    #[arg(long, value_name = "MIB", default_value_t = 2560)]
    memory: u32,
}

/// `/dev/kvm` can exist, as in a virtual machine, on a processor that cannot run guests.
pub fn kvm_works() -> bool {
    let processor = fs_err::read_to_string("/proc/cpuinfo").unwrap_or_default();
    processor.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
        && fs_err::OpenOptions::new().read(true).write(true).open("/dev/kvm").is_ok()
}

/// Dropping it pulls the plug.
pub struct Guest {
    machine: Machine,
    process: Child,
    commands: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Guest {
    /// Starts a machine whose disks are in `folder`. If its memory is there too, it stays paused until `resume`.
    /// While its disk has nothing to boot, it boots `iso`, or without one from the network.
    pub fn start(hardware: &Hardware, machine: Machine, folder: &Path, iso: Option<&Path>) -> Result<Self> {
        let (accelerator, cpu) = if kvm_works() { ("kvm", "host") } else { ("tcg", "max") };
        let cpus = if machine.role() == Role::Worker { 1 } else { hardware.cpus };
        // Nothing here has to survive a crash of the host.
        let drive = |id, disk: Disk| format!("if=none,id={id},cache=unsafe,file={}", disk.file_name(machine));
        let log = folder.join(format!("{machine}.qemu.log"));

        let mut qemu = Command::new(&hardware.qemu);
        qemu.args(["-nodefaults", "-display", "none", "-qmp", "stdio", "-machine", "q35", "-accel", accelerator])
            .args(["-cpu", hardware.cpu.as_deref().unwrap_or(cpu), "-smp", &cpus.to_string()])
            .args(["-m", &hardware.memory.to_string(), "-uuid", &machine.uuid()])
            .args(["-chardev", &format!("file,id=console,path={machine}.console.log,append=on")])
            .args(["-serial", "chardev:console", "-device", "virtio-rng-pci", "-device", "virtio-scsi-pci"])
            .args(["-drive", &drive("system", Disk::System)])
            .args(["-device", &format!("scsi-hd,drive=system,product={},bootindex=0", Disk::MODEL)]);
        if let Some(iso) = iso {
            qemu.args(["-drive", &format!("if=none,id=iso,format=raw,readonly=on,file={}", iso.display())])
                .args(["-device", "scsi-cd,drive=iso,bootindex=1"]);
        }
        let card = if iso.is_some() { "romfile=" } else { "bootindex=1" };
        qemu.args(["-drive", &drive("data", Disk::Data), "-device", "virtio-blk-pci,drive=data"])
            .args(["-netdev", &format!("tap,id=net,ifname={},script=no,downscript=no", machine.tap())])
            .args(["-device", &format!("virtio-net-pci,netdev=net,mac={},{card}", machine.mac())]);
        if folder.join(memory_file_name(machine)).exists() {
            qemu.args(["-S", "-incoming", &format!("exec:cat {}", memory_file_name(machine))]);
        }
        let mut process = qemu
            .current_dir(folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs_err::File::create(&log)?.into_file())
            .spawn()
            .with_context(|| format!("cannot run {}", hardware.qemu.display()))?;

        let commands = process.stdin.take().context("QEMU has no input")?;
        let replies = BufReader::new(process.stdout.take().context("QEMU has no output")?);
        let mut guest = Self { machine, process, commands, replies };
        guest.execute("qmp_capabilities", json!({})).with_context(|| format!("see {}", log.display()))?;
        Ok(guest)
    }

    pub fn pause(&mut self) -> Result<()> {
        self.execute("stop", json!({})).map(drop)
    }

    /// Waits until the saved memory is read.
    pub fn await_memory(&mut self) -> Result<()> {
        while self.execute("query-status", json!({}))?["status"] == "inmigrate" {
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    pub fn resume(&mut self) -> Result<()> {
        self.execute("cont", json!({})).map(drop)
    }

    /// Writes the memory beside the disks, and ends the machine.
    pub fn hibernate(mut self) -> Result<()> {
        self.execute("migrate-set-parameters", json!({"max-bandwidth": 1u64 << 40}))?;
        self.execute("migrate", json!({"uri": format!("exec:cat > {}", memory_file_name(self.machine))}))?;
        loop {
            let migration = self.execute("query-migrate", json!({}))?;
            match migration["status"].as_str() {
                Some("completed") => break,
                Some("failed") => bail!("cannot save the memory of {}: {}", self.machine, migration["error-desc"]),
                _ => std::thread::sleep(Duration::from_millis(100)),
            }
        }
        // On its way out QEMU waits for `cat` to write the rest.
        writeln!(self.commands, "{}", json!({"execute": "quit"}))?;
        self.process.wait()?;
        Ok(())
    }

    /// One call of QEMU's machine protocol.
    fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let ended = format!("the QEMU of {} has ended", self.machine);
        writeln!(self.commands, "{}", json!({"execute": command, "arguments": arguments})).context(ended.clone())?;
        // The greeting and events come in between.
        for line in (&mut self.replies).lines() {
            let message: Value = serde_json::from_str(&line?)?;
            if let Some(error) = message.get("error") {
                bail!("QEMU refused {command}: {}", error["desc"]);
            }
            if let Some(answer) = message.get("return") {
                return Ok(answer.clone());
            }
        }
        bail!(ended)
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // It may have ended already.
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

pub fn memory_file_name(machine: Machine) -> String {
    format!("{machine}.memory")
}
