//! The machines on offer, and what this run has learned about each.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use talforge_api::Address;
use talforge_config::Arch;

use super::event::Event;
use super::identity::ClientIdentity;
use super::script::Arguments;
use crate::seed::Volume;

/// A machine that asks again this long after it was sent to its disk, and never answered, has nothing to boot there.
const DISK_BOOT_TIME: Duration = Duration::from_secs(120);

/// A machine that asks again sooner after its install began is only retrying.
const SHORTEST_INSTALL: Duration = Duration::from_secs(30);

/// A node of the project, as the boot server needs to know it.
pub struct ListedMachine {
    pub node: String,
    pub mac: Option<String>,
    pub uuid: Option<String>,
    pub arch: Arch,
    /// `None` for a machine that boots by other means and only fetches its config here.
    pub boot: Option<Boot>,
    pub delivery: Option<Delivery>,
    /// Its config is sent over the Talos API as soon as it is in maintenance mode.
    pub is_awaited: bool,
}

#[derive(Clone)]
pub enum Boot {
    Kernel { kernel: PathBuf, initramfs: PathBuf, arguments: Arguments },
    Uki(PathBuf),
}

/// How a machine gets its config.
pub enum Delivery {
    /// From `talos.config=`, whose URL is new at each boot.
    KernelArgument { config: String },
    /// Over the Talos API, once it is in maintenance mode. This is for a config whose install would write a
    /// `talos.config=` into GRUB's menu for good: after a reset the machine would wait for that URL, and never answer.
    Api { config: String, address: Option<Address> },
    /// From the folder named in its SMBIOS serial. That is set before the machine starts, so the token is fixed.
    Nocloud { token: String, files: Volume },
}

/// How a node's Talos API answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
    Configured,
    Maintenance,
    Silent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BootDevice {
    Network,
    Disk,
}

/// It lives only as long as the server, which learns it again by probing.
#[derive(Default)]
struct State {
    /// An installed machine is sent to its disk and gets no config. Otherwise firmware that tries the network first
    /// would never boot what was installed.
    installed: bool,
    /// Talos does not answer between the install and the reboot, so that boot cannot go by a sighting.
    installing_since: Option<Instant>,
    /// When it was first sent there since it last answered.
    sent_to_disk: Option<Instant>,
    /// Opens the config of the boot under way, for one read.
    config_token: Option<String>,
    /// Where the boot under way was asked for, until the config has been sent over the API.
    booting_at: Option<IpAddr>,
    metadata_reads: u64,
    user_data_reads: u64,
}

pub(super) struct Entry {
    pub machine: ListedMachine,
    state: Mutex<State>,
}

impl Entry {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Silence says nothing: a machine is silent whenever it asks to boot.
    pub fn record(&self, sighting: Sighting) {
        let mut state = self.state();
        match sighting {
            Sighting::Configured => *state = State { installed: true, ..State::default() },
            Sighting::Maintenance => (state.installed, state.sent_to_disk) = (false, None),
            Sighting::Silent => {}
        }
    }

    /// Hearsay, which must not undo a boot that is under way.
    pub fn presume_installed(&self) {
        let mut state = self.state();
        state.installed |= state.config_token.is_none() && state.booting_at.is_none();
    }

    /// Call this once for each request to boot: it moves the state on.
    pub fn choose_device(&self, now: Instant) -> BootDevice {
        let mut state = self.state();
        state.installed |= state.installing_since.take().is_some_and(|start| now - start > SHORTEST_INSTALL);
        if state.installed && now.duration_since(*state.sent_to_disk.get_or_insert(now)) > DISK_BOOT_TIME {
            *state = State::default();
        }
        if state.installed {
            return BootDevice::Disk;
        }
        state.installing_since = self.machine.is_awaited.then_some(now);
        BootDevice::Network
    }

    /// Opens the config to one read with `token`, and closes it to the last boot's.
    pub fn open_config(&self, token: String) {
        self.state().config_token = Some(token);
    }

    /// Notes that the machine at `peer` has been given Talos to boot.
    pub fn expect_at(&self, peer: IpAddr) {
        self.state().booting_at = matches!(self.machine.delivery, Some(Delivery::Api { .. })).then_some(peer);
    }

    /// Set while a boot waits for its config to be sent.
    pub fn expected_at(&self) -> Option<IpAddr> {
        self.state().booting_at
    }

    pub fn note_config_sent(&self) {
        let mut state = self.state();
        (state.booting_at, state.installing_since) = (None, Some(Instant::now()));
    }

    fn take_config(&self, token: &str) -> Option<&str> {
        let Some(Delivery::KernelArgument { config }) = &self.machine.delivery else { return None };
        let mut state = self.state();
        state.config_token.take_if(|open| is_same(open, token))?;
        state.installing_since = Some(Instant::now());
        Some(config)
    }

    /// Talos reads the folder twice in a boot, `meta-data` first each time, and an installed node goes on reading it.
    fn nocloud_file(&self, token: &str, name: &str) -> Option<&[u8]> {
        let Some(Delivery::Nocloud { token: own, files }) = &self.machine.delivery else { return None };
        if !is_same(own, token) {
            return None;
        }
        let file = files.file(name)?;
        let mut state = self.state();
        match name {
            "meta-data" if !state.installed => state.metadata_reads += 1,
            "user-data" if state.installed || state.user_data_reads >= state.metadata_reads.max(1) => return None,
            "user-data" => state.user_data_reads += 1,
            _ => {}
        }
        Some(file)
    }
}

/// In constant time, so that the time of an answer does not give a token away.
fn is_same(token: &str, other: &str) -> bool {
    verify_slices_are_equal(token.as_bytes(), other.as_bytes()).is_ok()
}

pub(super) struct Roster(Vec<Entry>);

impl Roster {
    pub fn new(machines: Vec<ListedMachine>) -> Self {
        Self(machines.into_iter().map(|machine| Entry { machine, state: Mutex::default() }).collect())
    }

    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    pub fn named(&self, node: &str) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.machine.node == node)
    }

    /// The machine and what it boots; or why it is left alone. Another MAC beside a listed UUID is another card.
    pub fn recognise(&self, asking: &ClientIdentity) -> Result<(&Entry, &Boot), Event> {
        let has_uuid = |entry: &Entry| entry.machine.uuid.as_deref().and_then(|uuid| asking.has_uuid(uuid));
        let by_mac = self.0.iter().find(|entry| asking.mac.is_some() && entry.machine.mac == asking.mac);
        let by_uuid = || self.0.iter().find(|entry| has_uuid(entry) == Some(true));
        let entry = by_mac.or_else(by_uuid).ok_or_else(|| Event::Unknown(asking.clone()))?;

        let machine = &entry.machine;
        let left_alone = |reason: String| Err(Event::LeftAlone { node: machine.node.clone(), reason });
        match (&machine.boot, asking.arch) {
            (None, _) => left_alone("it is not among the nodes to boot".into()),
            _ if has_uuid(entry) == Some(false) => left_alone(format!("{asking} has its mac, but not its uuid")),
            (_, Some(arch)) if arch != machine.arch => {
                left_alone(format!("the machine is {arch}, but the node's arch is {}", machine.arch))
            }
            (Some(boot), _) => Ok((entry, boot)),
        }
    }

    /// The node and config behind a token, once.
    pub fn take_config(&self, token: &str) -> Option<(&str, &str)> {
        self.0.iter().find_map(|entry| Some((entry.machine.node.as_str(), entry.take_config(token)?)))
    }

    pub fn nocloud_file(&self, token: &str, name: &str) -> Option<(&str, &[u8])> {
        self.0.iter().find_map(|entry| Some((entry.machine.node.as_str(), entry.nocloud_file(token, name)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pxe::testing::machine;

    const UUID: &str = "04030201-0605-0807-090a-0b0c0d0e0f10";

    #[test]
    fn a_machine_is_known_by_mac_or_uuid_unless_it_contradicts_its_entry() {
        let roster = Roster::new(vec![
            ListedMachine { uuid: Some(UUID.into()), ..machine(1) },
            machine(2),
            ListedMachine { boot: None, ..machine(3) },
        ]);
        let answer = |query: &str| match roster.recognise(&ClientIdentity::from_query(query).unwrap()) {
            Ok((entry, _)) => entry.machine.node.clone(),
            Err(event) => event.to_string(),
        };
        let queries = [
            "mac=525400000001",
            &format!("mac=525400000002&uuid={UUID}"),
            &format!("mac=525400000099&uuid={UUID}"),
            "uuid=01020304-0506-0708-090a-0b0c0d0e0f10",
            "mac=525400000001&uuid=11111111-0506-0708-090a-0b0c0d0e0f10",
            "mac=525400000002&arch=arm64",
            "mac=525400000003",
            "mac=525400000099",
        ];
        insta::assert_snapshot!(queries.map(answer).join("\n"), @r#"
        node-1
        node-2
        node-1
        node-1
        node-1: left alone: 52:54:00:00:00:01 (uuid 11111111-0506-0708-090a-0b0c0d0e0f10) has its mac, but not its uuid
        node-2: left alone: the machine is arm64, but the node's arch is amd64
        node-3: left alone: it is not among the nodes to boot
        unknown machine 52:54:00:00:00:99, left alone. To boot it, add to nodes in talforge.yaml:
          - {name: node-000099, role: worker, mac: "52:54:00:00:00:99"}
        "#);
    }

    #[test]
    fn an_installed_machine_boots_from_disk_until_that_turns_out_empty() {
        let roster = Roster::new(vec![machine(1)]);
        let (entry, start) = (&roster.entries()[0], Instant::now());
        let device_at = |seconds| entry.choose_device(start + Duration::from_secs(seconds));
        assert_eq!(device_at(0), BootDevice::Network);

        entry.record(Sighting::Configured);
        entry.record(Sighting::Silent);
        assert_eq!([1000, 1010].map(device_at), [BootDevice::Disk; 2]);
        entry.record(Sighting::Configured);
        assert_eq!([2000, 2121].map(device_at), [BootDevice::Disk, BootDevice::Network]);

        entry.record(Sighting::Configured);
        entry.record(Sighting::Maintenance);
        assert_eq!(device_at(3000), BootDevice::Network);
    }

    #[test]
    fn the_boot_after_an_install_is_from_disk() {
        let delivery = Some(Delivery::KernelArgument { config: "config".into() });
        let roster = Roster::new(vec![
            ListedMachine { is_awaited: true, ..machine(1) },
            ListedMachine { delivery, ..machine(2) },
        ]);
        let (entries, start) = (roster.entries(), Instant::now());
        let devices_at = |seconds| [0, 1].map(|i| entries[i].choose_device(start + Duration::from_secs(seconds)));
        assert_eq!([0, 5].map(devices_at), [[BootDevice::Network; 2]; 2]);

        entries[1].open_config("token".into());
        assert_eq!(roster.take_config("token"), Some(("node-2", "config")));
        entries.iter().for_each(|entry| entry.record(Sighting::Maintenance));
        assert_eq!(devices_at(3600), [BootDevice::Disk; 2]);
    }

    #[test]
    fn nocloud_user_data_is_read_once_for_each_pass_over_the_folder() {
        let files = Volume::cidata(&Default::default(), Some("secret"), None);
        let delivery = Some(Delivery::Nocloud { token: "token".into(), files });
        let roster = Roster::new(vec![ListedMachine { delivery, ..machine(1) }]);
        let served = |name| roster.nocloud_file("token", name).is_some();
        assert_eq!(roster.nocloud_file("other", "user-data"), None);
        assert_eq!(["meta-data", "meta-data", "network-config", "user-data", "user-data"].map(served), [true; 5]);
        assert!(!served("user-data"));

        roster.entries()[0].record(Sighting::Configured);
        assert_eq!(["meta-data", "network-config", "user-data"].map(served), [true, true, false]);
    }
}
