//! Making and removing a machine, in an order that a later run can pick up from at any point.

use std::path::{Path, PathBuf};

use talforge_project::{Accelerator, BootMedium};

use super::Error;
use super::domain::{self, Files};
use super::mark::Mark;
use super::network::Reservation;
use super::plan::{Action, Step, size};
use super::spec::Spec;
use super::virsh::{Virsh, private_file};
use crate::seed::Volume;
use crate::{Asset, Image, Store};

/// What a new machine's volumes are filled from.
struct Media {
    /// The ISO or the raw disk image.
    boot: PathBuf,
    seed: Option<Vec<u8>>,
}

impl Media {
    async fn get(spec: &Spec, image: &Image, store: &Store, seed: Option<&Volume>) -> Result<Self, crate::Error> {
        let boot = match spec.boot {
            BootMedium::Iso => store.fetch(image, Asset::Iso).await?,
            BootMedium::Image => store.raw_disk(image).await?,
        };
        Ok(Self { boot, seed: seed.map(Volume::iso).transpose()? })
    }
}

impl Step {
    /// Carries out a step of [`Self::all_to_destroy`].
    pub async fn destroy(&self) -> Result<(), Error> {
        let Action::Destroy(mark) = &self.action else { return Ok(()) };
        remove(Virsh { uri: &self.spec.uri }, &self.spec.domain, mark).await
    }

    /// Carries out a step of [`Self::all_to_run`]. `seed` is for one that [needs it](Self::needs_seed).
    pub async fn start(&self, image: &Image, store: &Store, seed: Option<&Volume>) -> Result<(), Error> {
        let (spec, virsh) = (&self.spec, Virsh { uri: &self.spec.uri });
        match &self.action {
            Action::Nothing | Action::Destroy(_) => {}
            Action::Start => virsh.change("start", &[("--domain", &spec.domain)]).await?,
            Action::Create { accelerator, reserve, half_made } => {
                let media = Media::get(spec, image, store, seed).await?;
                if let Some(mark) = half_made {
                    remove(virsh, &spec.domain, mark).await?;
                }
                create(virsh, spec, *accelerator, Mark::new(spec, *reserve), &media).await?;
            }
        }
        Ok(())
    }
}

/// The domain is defined first, with a mark that lists all that is still to be made. Wherever a run is killed after
/// that, the next one finds the mark and knows what to remove.
async fn create(
    virsh: Virsh<'_>,
    spec: &Spec,
    accelerator: Accelerator,
    mark: Mark,
    media: &Media,
) -> Result<(), Error> {
    let needed = fs_err::metadata(&media.boot)?.len();
    if spec.boot == BootMedium::Image && needed > spec.disk_size {
        return Err(Error::DiskTooSmall { node: spec.node.clone(), needed: size(needed) });
    }
    // Defining replaces a domain of the same name and UUID, and another run may have made one since the plan.
    if virsh.lists("list --all --name", &spec.domain).await? {
        return Err(Error::Appeared { name: spec.domain.clone() });
    }
    virsh.define(&domain::render(spec, accelerator, &mark, &Files::new())).await?;
    let Err(cause) = complete(virsh, spec, accelerator, &mark, media).await else { return Ok(()) };
    let outcome = match remove(virsh, &spec.domain, &mark).await {
        Ok(()) => "nothing of it is left",
        Err(_) => "`talforge vm destroy` removes what is left",
    };
    Err(Error::NotCreated { name: spec.domain.clone(), outcome, cause: Box::new(cause) })
}

/// Makes what the mark lists, and only then marks the domain as complete and starts it.
async fn complete(
    virsh: Virsh<'_>,
    spec: &Spec,
    accelerator: Accelerator,
    mark: &Mark,
    media: &Media,
) -> Result<(), Error> {
    // A seed holds the node's secrets, so its file is private and is gone when this returns.
    let seed = media.seed.as_deref().map(private_file).transpose()?;
    let (disk, cdrom) = match spec.boot {
        BootMedium::Iso => (None, Some(media.boot.as_path())),
        BootMedium::Image => (Some(media.boot.as_path()), seed.as_ref().map(|file| file.path())),
    };
    let mut files = Files::new();
    files.extend(make_volume(virsh, &spec.pool, spec.disk_volume(), disk, spec.disk_size).await?);
    if let Some(volume) = spec.cdrom_volume() {
        files.extend(make_volume(virsh, &spec.pool, volume, cdrom, 0).await?);
    }
    if let Some(reservation) = &mark.reservation {
        update_reservation(virsh, "add", reservation).await?;
    }
    virsh.define(&domain::render(spec, accelerator, &Mark { complete: true, ..mark.clone() }, &files)).await?;
    virsh.change("start", &[("--domain", &spec.domain)]).await
}

/// Makes a sparse raw volume of at least `capacity` bytes, and gives its name and path if it is a file.
async fn make_volume(
    virsh: Virsh<'_>,
    pool: &str,
    name: String,
    content: Option<&Path>,
    capacity: u64,
) -> Result<Option<(String, String)>, Error> {
    let length = content.map(fs_err::metadata).transpose()?.map_or(0, |file| file.len());
    let bytes = format!("{}b", capacity.max(length));
    let options = [("--pool", pool), ("--name", &name), ("--capacity", &bytes)];
    virsh.change("vol-create-as --format raw --allocation 0", &options).await?;

    let volume = [("--pool", pool), ("--vol", &name)];
    let path = virsh.read("vol-path", &volume).await?.trim().to_owned();
    let is_file = !path.starts_with("/dev/") && path.starts_with('/');
    if let Some(content) = content {
        virsh.upload(&volume, content).await?;
        // A sparse upload cuts the file to the length of the content.
        if is_file && capacity > length {
            virsh.change("vol-resize", &[volume[0], volume[1], ("--capacity", &bytes)]).await?;
        }
    }
    Ok(is_file.then_some((name, path)))
}

async fn update_reservation(virsh: Virsh<'_>, command: &str, reservation: &Reservation) -> Result<(), Error> {
    let options = [("--network", &*reservation.network), ("--command", command), ("--xml", &reservation.to_xml())];
    let is_active = virsh.lists("net-list --name", &reservation.network).await?;
    let is_persistent = virsh.lists("net-list --all --persistent --name", &reservation.network).await?;
    // `--live` needs a network that runs and `--config` one that is saved. With only one of them, `--current` picks it.
    let update = if is_active && is_persistent {
        "net-update --section ip-dhcp-host --live --config"
    } else {
        "net-update --section ip-dhcp-host --current"
    };
    virsh.change(update, &options).await
}

/// The domain goes last, since its mark is the only record of the rest. Each part is looked for first, so that a
/// removal which was cut short can be run again.
async fn remove(virsh: Virsh<'_>, name: &str, mark: &Mark) -> Result<(), Error> {
    let domain = [("--domain", name)];
    if virsh.lists("list --name", name).await? {
        virsh.change("destroy", &domain).await?;
    }
    for volume in &mark.volumes {
        if virsh.has_volume(&mark.pool, volume).await? {
            virsh.change("vol-delete", &[("--pool", &mark.pool), ("--vol", volume)]).await?;
        }
    }
    if let Some(reservation) = &mark.reservation
        && virsh.lists("net-list --all --name", &reservation.network).await?
        && virsh.network(&reservation.network).await?.reserved_for(&reservation.mac) == Some(reservation.ip)
    {
        update_reservation(virsh, "delete", reservation).await?;
    }
    virsh.change("undefine --nvram --managed-save --snapshots-metadata", &domain).await
}
