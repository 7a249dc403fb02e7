//! Taking the seed out of a machine's drive.

use talforge_project::{Node, Project};

use super::Error;
use super::plan::own_mark;
use super::spec::Spec;
use super::virsh::Virsh;
use super::xml::children;

/// Ejects the seed of a node's machine, running or not, and gives whether there was one. Without it, a machine that is
/// reset comes back in maintenance mode, and not with its first-boot config.
///
/// The volume stays in the pool and in the mark, so destroying the machine still removes it.
pub async fn eject_seed(project: &Project, node: &Node) -> Result<bool, Error> {
    let Some(spec) = Spec::of(&project.name, node).map_err(crate::Error::from)? else { return Ok(false) };
    let (virsh, domain) = (Virsh { uri: &spec.uri }, ("--domain", spec.domain.as_str()));
    if own_mark(virsh, &spec).await?.is_none() {
        return Ok(false);
    }
    let mut ejected = false;
    // The saved definition goes first. What still has the seed after that is a running machine.
    for (show, eject) in
        [("dumpxml --inactive", "change-media --eject --config"), ("dumpxml", "change-media --eject --live --force")]
    {
        if let Some(drive) = drive_with(&virsh.read(show, &[domain]).await?, &spec.seed_volume())? {
            virsh.change(eject, &[domain, ("--path", &drive)]).await?;
            ejected = true;
        }
    }
    Ok(ejected)
}

/// The drive of a domain that holds a volume, which it names as such or by its file.
fn drive_with(domain: &str, volume: &str) -> Result<Option<String>, Error> {
    let document = roxmltree::Document::parse(domain)?;
    let mut disks = children(document.root_element(), "devices").flat_map(|devices| children(devices, "disk"));
    Ok(disks.find_map(|disk| {
        let source = children(disk, "source").next()?;
        let name = source.attribute("volume").or_else(|| source.attribute("file")?.rsplit('/').next())?;
        children(disk, "target").next()?.attribute("dev").filter(|_| name == volume).map(str::to_owned)
    }))
}

#[cfg(test)]
mod tests {
    use talforge_project::{Accelerator, BootMedium};

    use super::*;
    use crate::libvirt::domain::{Files, preview, render};
    use crate::libvirt::mark::Mark;
    use crate::libvirt::spec::sample;

    #[test]
    fn only_the_drive_with_the_seed_is_found() {
        let spec = Spec { boot: BootMedium::Image, has_seed: true, ..sample() };
        let (seed, path) = (spec.seed_volume(), format!("/pool/{}", spec.seed_volume()));
        let by_file =
            render(&spec, Accelerator::Kvm, &Mark::new(&spec, None), &Files::from([(seed.clone(), path.clone())]));
        let ejected = by_file.replace(&format!("<source file='{path}'/>"), "");
        let found = [preview(&spec), by_file, ejected, preview(&sample())].map(|xml| drive_with(&xml, &seed).unwrap());
        assert_eq!(found, [Some("sda".into()), Some("sda".into()), None, None]);
    }
}
