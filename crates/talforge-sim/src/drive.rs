//! A machine's block devices, and the ways in which a config picks one.
//!
//! The client has a matcher of its own, with which it checks the install disk before it applies. They are kept apart so
//! that a mistake in one shows against the other.

use std::sync::Arc;

use cel::parser::PrattParser;
use serde_json::{Map, Value, json};

use crate::Machine;

const DEFAULT_SIZE: u64 = 64 << 30;
/// Deeper expressions match nothing: evaluating one could use up a task's stack.
const DEEPEST_EXPRESSION: u16 = 32;
const UNITS: [(&str, u64); 12] = [
    ("kB", 1_000),
    ("MB", 1_000_u64.pow(2)),
    ("GB", 1_000_u64.pow(3)),
    ("TB", 1_000_u64.pow(4)),
    ("PB", 1_000_u64.pow(5)),
    ("EB", 1_000_u64.pow(6)),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
    ("TiB", 1 << 40),
    ("PiB", 1 << 50),
    ("EiB", 1 << 60),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Drive {
    pub path: String,
    pub size: u64,
    pub model: String,
    pub serial: String,
    pub wwid: String,
    pub bus_path: String,
    pub transport: String,
    pub rotational: bool,
    pub readonly: bool,
    pub symlinks: Vec<String>,
}

pub enum Selector {
    /// A device, or a link to one.
    Path(String),
    /// The keys of `machine.install.diskSelector`.
    Properties(Map<String, Value>),
    /// In CEL.
    Expression(String),
}

impl Drive {
    /// Sorted by name, as Talos lists them. The error is the description that makes no sense.
    pub fn all_of(machine: &Machine) -> Result<Vec<Self>, String> {
        if machine.is_container() {
            return Ok(Vec::new());
        }
        // Talos's root and its extensions are mounted from loop devices.
        let mounted = |(number, size)| Self {
            path: format!("/dev/loop{number}"),
            size,
            bus_path: "/virtual".to_owned(),
            readonly: true,
            ..Self::default()
        };
        let mut drives = Vec::from([(0, 4096), (1, 100 << 20)].map(mounted));
        for (position, description) in machine.disks.iter().enumerate() {
            drives.push(Self::described(description, machine, position).ok_or_else(|| description.clone())?);
        }
        drives.sort_by(|left, right| left.path.cmp(&right.path));
        Ok(drives)
    }

    /// Reads one of [`Machine::disks`]. A link such as `/dev/disk/by-id/x` gets a device of its own, named by its
    /// position.
    fn described(description: &str, machine: &Machine, position: usize) -> Option<Self> {
        let mut parts = description.split(',');
        let path = parts.next().filter(|path| !path.is_empty())?;
        let is_link = path.starts_with("/dev/disk/") || path.starts_with("/dev/mapper/");
        let letter = ('a'..='z').nth(position).unwrap_or('z');
        let mut drive = Self {
            path: if is_link { format!("/dev/sd{letter}") } else { path.to_owned() },
            size: DEFAULT_SIZE,
            model: "Simulated disk".to_owned(),
            serial: format!("{}-{position}", machine.mac.replace(':', "")),
            bus_path: format!("/pci0000:00/0000:00:{:02x}.0", position + 4),
            symlinks: if is_link { vec![path.to_owned()] } else { Vec::new() },
            ..Self::default()
        };
        let transports = [("vd", "virtio"), ("nvme", "nvme"), ("mmcblk", "mmc")];
        let transport = transports.into_iter().find(|(prefix, _)| drive.name().starts_with(prefix));
        drive.transport = transport.map_or("sata", |(_, transport)| transport).to_owned();
        drive.rotational = drive.transport == "virtio";
        for part in parts {
            match part.split_once(':')? {
                ("size", size) => drive.size = bytes(size)?,
                ("model", model) => drive.model = model.to_owned(),
                ("serial", serial) => drive.serial = serial.to_owned(),
                ("wwid", wwid) => drive.wwid = wwid.to_owned(),
                ("transport", transport) => drive.transport = transport.to_owned(),
                ("rotational", flag) => drive.rotational = flag.parse().ok()?,
                _ => return None,
            }
        }
        Some(drive)
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// As Talos shows it, and as an expression sees it.
    pub fn to_json(&self) -> Value {
        json!({
            "dev_path": self.path, "size": self.size, "pretty_size": self.pretty_size(), "io_size": 512,
            "sector_size": 512, "readonly": self.readonly, "cdrom": false, "model": self.model, "serial": self.serial,
            "modalias": "", "wwid": self.wwid, "uuid": "", "firmware_version": "", "bus_path": self.bus_path,
            "sub_system": "/sys/class/block", "transport": self.transport, "rotational": self.rotational,
            "secondary_disks": [], "symlinks": self.symlinks,
        })
    }

    /// In decimal units, with one decimal below ten: `4.1 kB`, `69 GB`.
    pub fn pretty_size(&self) -> String {
        let (unit, factor) = UNITS[..6].iter().rfind(|(_, factor)| *factor <= self.size).unwrap_or(&("B", 1));
        let amount = self.size as f64 / *factor as f64;
        format!("{amount:.*} {unit}", usize::from(amount < 10.0))
    }
}

impl Selector {
    pub fn matches(&self, drive: &Drive, is_system_disk: bool) -> bool {
        match self {
            Self::Path(path) => drive.path == *path || drive.symlinks.contains(path),
            Self::Properties(wanted) => {
                let usable = !drive.readonly && !drive.transport.is_empty();
                usable && wanted.iter().all(|(key, value)| has_property(drive, key, value))
            }
            Self::Expression(text) => evaluate(text, drive, is_system_disk) == Some(cel::Value::Bool(true)),
        }
    }
}

fn has_property(drive: &Drive, key: &str, wanted: &Value) -> bool {
    let wanted = wanted.as_str().map_or_else(|| wanted.to_string(), str::to_owned);
    match (key, wanted.as_str()) {
        ("size", condition) => has_size(drive, condition.trim()),
        ("type", "nvme") => drive.transport == "nvme",
        ("type", "sd") => drive.transport == "mmc",
        ("type", kind) => drive.rotational == (kind == "hdd"),
        ("busPath", pattern) => glob(pattern, &drive.bus_path),
        (key, pattern) => glob(pattern, drive.to_json()[key].as_str().unwrap_or_default()),
    }
}

/// `condition` is a size, perhaps after a comparison: `>= 500GB`.
fn has_size(drive: &Drive, condition: &str) -> bool {
    let amount = condition.trim_start_matches(['<', '>', '=']);
    let Some(order) = bytes(amount).map(|size| drive.size.cmp(&size)) else { return false };
    match condition.strip_suffix(amount) {
        Some("<") => order.is_lt(),
        Some("<=") => order.is_le(),
        Some(">") => order.is_gt(),
        Some(">=") => order.is_ge(),
        _ => order.is_eq(),
    }
}

/// Reads `500GB`, `1.5 TiB` or `4G`.
fn bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = text.strip_prefix(number)?.trim_end_matches('b');
    let factor = match unit {
        "" => 1,
        unit => UNITS.iter().find(|(name, _)| name.trim_end_matches('B').eq_ignore_ascii_case(unit))?.1,
    };
    Some((number.trim().parse::<f64>().ok()? * factor as f64) as u64)
}

/// A `*` stands for any text.
fn glob(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    let mut parts = middle.split('*');
    between.and_then(|text| parts.try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}

fn evaluate(text: &str, drive: &Drive, is_system_disk: bool) -> Option<cel::Value> {
    let expression = PrattParser::new().max_recursion_depth(DEEPEST_EXPRESSION).parse(text).ok()?;
    let mut context = cel::Context::default();
    context.add_variable("disk", drive.to_json()).ok()?;
    context.add_variable_from_value("system_disk", is_system_disk);
    for (unit, factor) in UNITS {
        context.add_variable_from_value(unit, factor);
    }
    context.add_function("glob", |pattern: Arc<String>, text: Arc<String>| glob(&pattern, &text)).ok()?;
    context.resolve(&expression).ok()
}

#[cfg(test)]
mod tests {
    use talforge_config::Version;

    use super::*;

    fn drives(disks: &[&str]) -> Result<Vec<Drive>, String> {
        let disks = disks.iter().map(|disk| (*disk).to_owned()).collect();
        Drive::all_of(&Machine { disks, ..Machine::new("a", Version::new(1, 14, 1)) })
    }

    fn matching(selector: Selector) -> Vec<String> {
        let drives = drives(&["/dev/disk/by-id/first", "/dev/nvme0n1,size:2TB,model:Fast One", "/dev/vda"]).unwrap();
        let found = drives.iter().filter(|drive| selector.matches(drive, drive.name() == "sda"));
        found.map(|drive| drive.name().to_owned()).collect()
    }

    #[test]
    fn an_expression_sees_every_device() {
        let by = |text: &str| matching(Selector::Expression(text.to_owned()));
        assert_eq!(by("disk.size < 1u * TB && !system_disk"), ["loop0", "loop1", "vda"]);
        assert_eq!(by("glob('F*O*', disk.model) && disk.transport == 'nvme'"), ["nvme0n1"]);
        assert_eq!(by("'/dev/disk/by-id/first' in disk.symlinks"), ["sda"]);
        assert_eq!(by("disk.nonsense"), [""; 0]);
    }

    #[test]
    fn the_legacy_selector_skips_what_cannot_be_written() {
        let by = |properties: Value| matching(Selector::Properties(properties.as_object().unwrap().clone()));
        assert_eq!(by(json!({"size": "<= 64GiB"})), ["sda", "vda"]);
        assert_eq!(by(json!({"type": "ssd", "model": "Sim*"})), ["sda"]);
        assert_eq!(by(json!({"serial": "other"})), [""; 0]);
        assert_eq!(matching(Selector::Path("/dev/disk/by-id/first".to_owned())), ["sda"]);
    }

    #[test]
    fn a_description_that_makes_no_sense_is_named() {
        for description in ["", "/dev/sda,size:much", "/dev/sda,colour:red", "/dev/sda,big"] {
            assert_eq!(drives(&[description]), Err(description.to_owned()));
        }
    }
}
