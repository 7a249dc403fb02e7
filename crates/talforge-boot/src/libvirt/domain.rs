//! A machine's domain XML.

use std::collections::HashMap;

use talforge_config::Arch;
use talforge_project::{Accelerator, BootMedium, Firmware};

use super::mark::Mark;
use super::spec::Spec;
use super::xml::escaped;

/// The file behind each volume, where that is known. AppArmor lets QEMU open only disks that are named by file.
pub(super) type Files = HashMap<String, String>;

/// The domain as far as it can be known without asking the host.
pub fn preview(spec: &Spec) -> String {
    let mark = Mark { complete: true, ..Mark::new(spec, None) };
    render(spec, spec.accelerator.unwrap_or(Accelerator::Kvm), &mark, &Files::new())
}

pub(super) fn architecture(arch: Arch) -> (&'static str, &'static str) {
    match arch {
        Arch::Amd64 => ("x86_64", "q35"),
        Arch::Arm64 => ("aarch64", "virt"),
    }
}

pub(super) fn render(spec: &Spec, accelerator: Accelerator, mark: &Mark, files: &Files) -> String {
    // QEMU's default processor lacks x86-64-v2, which Talos needs.
    let (kind, cpu) = match accelerator {
        Accelerator::Kvm => ("kvm", "host-passthrough"),
        Accelerator::Qemu => ("qemu", "maximum"),
    };
    let mut lines = vec![
        format!("<name>{}</name>", escaped(&spec.domain)),
        format!("<uuid>{}</uuid>", spec.uuid),
        format!("<memory unit='MiB'>{}</memory>", spec.memory.div_ceil(1 << 20)),
        format!("<vcpu>{}</vcpu>", spec.cpus),
        format!("<cpu mode='{cpu}'/>"),
    ];
    lines.extend(element("metadata", mark.to_xml()));
    lines.extend(os(spec));
    lines.extend(element("features", features(spec)));
    lines.extend(element("devices", devices(spec, files)));
    element(&format!("domain type='{kind}'"), lines).join("\n") + "\n"
}

fn element(opening: &str, content: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let name = opening.split(' ').next().unwrap_or(opening);
    let mut lines = vec![format!("<{opening}>")];
    for line in content {
        lines.push(format!("  {}", line.as_ref()));
    }
    lines.push(format!("</{name}>"));
    lines
}

fn os(spec: &Spec) -> Vec<String> {
    let (arch, machine) = architecture(spec.arch);
    let kind = format!("<type arch='{arch}' machine='{machine}'>hvm</type>");
    if spec.firmware == Firmware::Bios {
        return element("os", [kind]);
    }
    // Left alone, libvirt enrols Microsoft's keys, which do not sign Talos. A SecureBoot image enrols its own.
    let secure_boot = format!("<feature enabled='{}' name='secure-boot'/>", if spec.secureboot { "yes" } else { "no" });
    let firmware = element("firmware", [&secure_boot, "<feature enabled='no' name='enrolled-keys'/>"]);
    element("os firmware='efi'", [vec![kind], firmware].concat())
}

fn features(spec: &Spec) -> &'static [&'static str] {
    match spec.arch {
        Arch::Amd64 if spec.secureboot => &["<acpi/>", "<apic/>", "<smm state='on'/>"],
        Arch::Amd64 => &["<acpi/>", "<apic/>"],
        Arch::Arm64 => &["<acpi/>"],
    }
}

fn devices(spec: &Spec, files: &Files) -> Vec<String> {
    // The disk comes first: while it is empty the ISO boots, and the ISO halts once it finds an installation.
    let target = ["<target dev='vda' bus='virtio'/>", "<boot order='1'/>"];
    let mut lines = drive("disk", &spec.pool, &spec.disk_volume(), files, &target);
    if let Some(volume) = spec.cdrom_volume() {
        let mut target = match spec.arch {
            Arch::Amd64 => vec!["<target dev='sda' bus='sata'/>", "<readonly/>"],
            Arch::Arm64 => {
                lines.push("<controller type='scsi' model='virtio-scsi'/>".into());
                vec!["<target dev='sda' bus='scsi'/>", "<readonly/>"]
            }
        };
        if spec.boot == BootMedium::Iso {
            target.push("<boot order='2'/>");
        }
        lines.extend(drive("cdrom", &spec.pool, &volume, files, &target));
    }
    let source = format!("<source network='{}'/>", escaped(&spec.network));
    let mac = format!("<mac address='{}'/>", spec.mac);
    lines.extend(element("interface type='network'", [&source, &mac, "<model type='virtio'/>"]));
    lines.extend(element("rng model='virtio'", ["<backend model='random'>/dev/urandom</backend>"]));
    if spec.tpm {
        lines.extend(element("tpm model='tpm-tis'", ["<backend type='emulator' version='2.0'/>"]));
    }
    lines.extend(["<serial type='pty'/>", "<memballoon model='none'/>"].map(String::from));
    if spec.arch == Arch::Amd64 {
        // Metal images draw their dashboard on the screen. It opens no port: virt-manager attaches through libvirt.
        lines.extend(element("graphics type='vnc'", ["<listen type='none'/>"]));
        lines.extend(element("video", ["<model type='vga'/>"]));
    }
    lines
}

fn drive(device: &str, pool: &str, volume: &str, files: &Files, target: &[&str]) -> Vec<String> {
    let (kind, source) = match files.get(volume) {
        Some(path) => ("file", format!("<source file='{}'/>", escaped(path))),
        None => ("volume", format!("<source pool='{}' volume='{}'/>", escaped(pool), escaped(volume))),
    };
    let content = [&["<driver name='qemu' type='raw'/>", &source], target].concat();
    element(&format!("disk type='{kind}' device='{device}'"), content)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::libvirt::spec::sample;

    #[test]
    fn an_iso_machine_tries_its_disk_first() {
        insta::assert_snapshot!(preview(&sample()), @r"
        <domain type='kvm'>
          <name>lab-cp-1</name>
          <uuid>56870517-436e-8906-9580-e76acdb23c04</uuid>
          <memory unit='MiB'>4096</memory>
          <vcpu>2</vcpu>
          <cpu mode='host-passthrough'/>
          <metadata>
            <talforge:machine xmlns:talforge='urn:talforge:machine:1' cluster='lab' node='cp-1' pool='default' complete='true'>
              <talforge:volume name='lab-cp-1.talforge-disk.img'/>
              <talforge:volume name='lab-cp-1.talforge-boot.iso'/>
            </talforge:machine>
          </metadata>
          <os>
            <type arch='x86_64' machine='q35'>hvm</type>
          </os>
          <features>
            <acpi/>
            <apic/>
          </features>
          <devices>
            <disk type='volume' device='disk'>
              <driver name='qemu' type='raw'/>
              <source pool='default' volume='lab-cp-1.talforge-disk.img'/>
              <target dev='vda' bus='virtio'/>
              <boot order='1'/>
            </disk>
            <disk type='volume' device='cdrom'>
              <driver name='qemu' type='raw'/>
              <source pool='default' volume='lab-cp-1.talforge-boot.iso'/>
              <target dev='sda' bus='sata'/>
              <readonly/>
              <boot order='2'/>
            </disk>
            <interface type='network'>
              <source network='default'/>
              <mac address='52:54:00:40:74:ba'/>
              <model type='virtio'/>
            </interface>
            <rng model='virtio'>
              <backend model='random'>/dev/urandom</backend>
            </rng>
            <serial type='pty'/>
            <memballoon model='none'/>
            <graphics type='vnc'>
              <listen type='none'/>
            </graphics>
            <video>
              <model type='vga'/>
            </video>
          </devices>
        </domain>
        ");
    }

    #[test]
    fn uefi_never_gets_microsofts_keys() {
        for (secureboot, enabled) in [(false, "no"), (true, "yes")] {
            let xml = preview(&Spec { firmware: Firmware::Uefi, secureboot, ..sample() });
            assert!(xml.contains("<feature enabled='no' name='enrolled-keys'/>"));
            assert!(xml.contains(&format!("<feature enabled='{enabled}' name='secure-boot'/>")));
        }
    }

    #[test]
    fn names_stay_text_and_the_mark_reads_back() {
        let odd = "a'/><disk b=\"&amp;";
        let spec = Spec { cluster: odd.into(), pool: odd.into(), network: odd.into(), ..sample() };
        let mark = Mark::new(&spec, Some([10, 0, 0, 5].into()));
        let xml = render(&spec, Accelerator::Qemu, &mark, &Files::from([(spec.disk_volume(), odd.into())]));
        assert_eq!(Mark::read(&xml), Some(mark));

        let document = roxmltree::Document::parse(&xml).unwrap();
        let sources = document.descendants().filter(|it| it.has_tag_name("source"));
        assert_eq!(sources.map(|it| it.attributes().next().unwrap().value()).collect::<Vec<_>>(), [odd; 3]);
        assert_eq!(Mark::read(&xml.replace("urn:talforge", "urn:other")), None);
    }
}
