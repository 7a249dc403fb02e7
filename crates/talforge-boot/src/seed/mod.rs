//! Seed volumes: the small disks from which Talos reads its config on metal, OpenStack and nocloud.

mod fat;
mod iso;
mod tree;

use talforge_config::yaml;
use talforge_project::{BuiltIn, Node};

use self::tree::Tree;
use crate::Error;

/// The most that a seed disk holds.
const CAPACITY: usize = 32 << 20;

/// What a platform's metadata says about a machine.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// `None` for a pool, unless a setting gives it one, and where the `hostname` setting is switched off.
    pub hostname: Option<String>,
    /// The node's name. `None` for a pool, whose machines share one seed.
    pub instance_id: Option<String>,
}

/// A label and files, under the names that Talos looks for.
pub struct Volume {
    label: &'static str,
    /// Sorted by path, since ISO 9660 wants a directory's records in order and [`Tree`] keeps the order that it is given.
    files: Vec<(&'static str, Vec<u8>)>,
}

impl Identity {
    /// Metadata that talforge writes stands in for a provider's, so it names the machine on any platform.
    pub fn of(node: &Node) -> Self {
        let name = (!node.pool).then(|| node.name.clone());
        let hostname = match &node.settings.hostname {
            BuiltIn::Unset => name.clone(),
            setting => setting.value().map(str::to_owned),
        };
        Self { hostname, instance_id: name }
    }

    /// The lines of cloud-init's metadata, which nocloud and VMware share.
    pub(crate) fn metadata(&self) -> Vec<(&'static str, &str)> {
        let fields = [("instance-id", &self.instance_id), ("local-hostname", &self.hostname)];
        fields.into_iter().filter_map(|(key, value)| Some((key, value.as_deref()?))).collect()
    }
}

impl Volume {
    /// The nocloud volume. Without user data the machine boots into maintenance mode.
    pub fn cidata(machine: &Identity, user_data: Option<&str>, network_config: Option<&str>) -> Self {
        let line = |(key, value): (&str, &str)| format!("{key}: {}\n", yaml::quote(value));
        // Talos v1.3 to v1.5 and v1.8 to v1.10 do not read `local-hostname`.
        let hostname = machine.hostname.as_deref().map(|name| ("hostname", name));
        let metadata: String = machine.metadata().into_iter().chain(hostname).map(line).collect();
        let mut files = vec![
            ("meta-data", if metadata.is_empty() { "{}\n".into() } else { metadata.into() }),
            // Without this file Talos drops the metadata too.
            ("network-config", network_config.unwrap_or("version: 2\n").into()),
        ];
        files.extend(user_data.map(|text| ("user-data", text.into())));
        Self { label: "cidata", files }
    }

    /// OpenStack's config drive.
    pub fn config_drive(machine: &Identity, user_data: &str, network_data: Option<&str>) -> Self {
        let fields = [("uuid", &machine.instance_id), ("hostname", &machine.hostname)];
        let metadata: serde_json::Value =
            fields.into_iter().filter_map(|(key, value)| Some((key, value.as_deref()?))).collect();
        let no_network = "{\"links\":[],\"networks\":[],\"services\":[]}\n";
        let files = vec![
            ("openstack/latest/meta_data.json", format!("{metadata}\n").into()),
            ("openstack/latest/network_data.json", network_data.unwrap_or(no_network).into()),
            ("openstack/latest/user_data", user_data.into()),
        ];
        Self { label: "config-2", files }
    }

    /// The volume that `talos.config=metal-iso` reads.
    pub fn metal_iso(config: &str) -> Self {
        Self { label: "metal-iso", files: vec![("config.yaml", config.into())] }
    }

    /// `path` has no leading slash, as in `meta-data`.
    pub fn file(&self, path: &str) -> Option<&[u8]> {
        self.files().find(|(known, _)| *known == path).map(|(_, content)| content)
    }

    /// Each path with its content, sorted by path.
    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.files.iter().map(|(path, content)| (*path, content.as_slice()))
    }

    /// The volume as a CD. The same files always give the same bytes.
    pub fn iso(&self) -> Result<Vec<u8>, Error> {
        Ok(iso::write(self.label, &self.tree()?))
    }

    /// The volume as a disk with no partition table. The same files always give the same bytes.
    pub fn fat(&self) -> Result<Vec<u8>, Error> {
        Ok(fat::write(self.label, &self.tree()?))
    }

    fn tree(&self) -> Result<Tree<'_>, Error> {
        let size = self.files().map(|(_, content)| content.len()).sum();
        if size > CAPACITY {
            return Err(Error::SeedTooLarge { size, limit: CAPACITY });
        }
        Ok(Tree::new(self.files()))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Read};

    use super::*;

    fn machine() -> Identity {
        Identity { hostname: Some("007".into()), instance_id: Some("cp-1".into()) }
    }

    #[test]
    fn cidata_carries_what_talos_needs_to_take_the_hostname() {
        let volume = Volume::cidata(&machine(), None, None);
        assert_eq!(
            volume.file("meta-data").unwrap(),
            b"instance-id: cp-1\nlocal-hostname: \"007\"\nhostname: \"007\"\n"
        );
        assert_eq!(volume.file("network-config").unwrap(), b"version: 2\n");
        assert_eq!(volume.file("user-data"), None);
    }

    #[test]
    fn another_fat_reader_gets_every_file_back_at_any_size() {
        for size in [0, 1, 1024, 1025, 1984 * 1024 - 100, 1984 * 1024, 5_000_000, CAPACITY - 100] {
            let config: String = "0123456789abcdefg".repeat(size / 17 + 1)[..size].to_owned();
            let volume = Volume::config_drive(&machine(), &config, None);
            let disk = fatfs::FileSystem::new(Cursor::new(volume.fat().unwrap()), fatfs::FsOptions::new()).unwrap();
            assert_eq!(disk.volume_label(), "config-2");
            assert_eq!(disk.read_volume_label_from_root_dir().unwrap().unwrap(), "config-2");
            for (path, content) in volume.files() {
                let mut read = Vec::new();
                disk.root_dir().open_file(path).unwrap().read_to_end(&mut read).unwrap();
                assert!(read == content, "{path} differs at {size} bytes");
            }
        }
    }

    #[test]
    fn every_directory_is_in_the_order_that_iso_9660_asks_for() {
        for volume in [Volume::cidata(&machine(), Some(""), None), Volume::config_drive(&machine(), "", None)] {
            for directory in volume.tree().unwrap().directories {
                assert!(directory.entries.is_sorted_by_key(|(name, _)| name), "{}", volume.label);
            }
        }
    }

    #[test]
    fn the_joliet_label_is_padded_with_spaces() {
        let image = Volume::metal_iso("a: b\n").iso().unwrap();
        let expected: Vec<u8> = "metal-iso       ".encode_utf16().flat_map(u16::to_be_bytes).collect();
        assert_eq!(image[17 * 2048 + 40..][..32], expected);
    }

    #[test]
    fn too_much_content_is_refused() {
        let error = Volume::metal_iso(&"x".repeat(CAPACITY + 1)).fat().unwrap_err();
        insta::assert_snapshot!(error, @"the files take 33554433 bytes, and a seed disk holds 33554432");
    }
}
