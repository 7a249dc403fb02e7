//! Which disk a config makes Talos erase and install to.

mod expression;
#[cfg(test)]
mod tests;

use talforge_config::{Capability, Config, View, go};

use crate::BlockDevice;

/// What a config would do on a machine on which Talos is not installed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "there is one for each machine")]
pub enum Choice {
    /// It names no disk.
    InstallsNothing,
    /// Talos erases this one, with whatever is on it.
    Disk(BlockDevice),
    /// The install would fail, or its disk cannot be told: why, and the disks that the machine has.
    Missing(String),
}

/// How a config names its disk.
enum Wish<'a> {
    Path(&'a str),
    /// `machine.install.diskSelector`, which wins over the path.
    Selector(View<'a>),
    Expression(&'a str),
}

fn wish(config: &Config) -> Option<Wish<'_>> {
    if let Some(document) = config.of_kind("UnattendedInstallConfig").next() {
        return Some(Wish::Expression(document.view().get("provisioning.diskSelector.match").str()));
    }
    let install = config.legacy().get("machine.install");
    if install.get("diskSelector").is_set() {
        return Some(Wish::Selector(install.get("diskSelector")));
    }
    match install.get("disk").str() {
        "" => None,
        path => Some(Wish::Path(path)),
    }
}

/// The disk that a config installs to, in words, for when the machine cannot be asked.
pub fn wanted(config: &Config) -> Option<String> {
    Some(match wish(config)? {
        Wish::Path(path) => path.to_owned(),
        Wish::Selector(_) => "the first disk that matches its diskSelector".to_owned(),
        Wish::Expression(text) => match path_in(text) {
            Some(path) => path.to_owned(),
            None => format!("the first disk for which {text}"),
        },
    })
}

/// The path in an expression that asks for nothing else.
fn path_in(expression: &str) -> Option<&str> {
    let device = expression.strip_prefix("disk.dev_path == \"").and_then(|rest| rest.strip_suffix('"'));
    let link = expression.strip_prefix('"').and_then(|rest| rest.strip_suffix("\" in disk.symlinks"));
    device.or(link).filter(|path| !path.contains('"'))
}

/// Chooses as Talos does, among the disks that [`Client::block_devices`](crate::Client::block_devices) gave.
pub fn disk(config: &Config, disks: &[BlockDevice]) -> Choice {
    let found = match wish(config) {
        None => return Choice::InstallsNothing,
        Some(Wish::Path(path)) => by_path(path, disks),
        Some(Wish::Selector(selector)) => {
            by_selector(selector, config.release().has(Capability::DiskExpression), disks)
        }
        Some(Wish::Expression(text)) => by_expression(text, disks),
    };
    let why = match found {
        Ok(disk) if is_writable(disk) => return Choice::Disk(disk.clone()),
        Ok(disk) => format!("Talos would choose {disk}, which cannot be written"),
        Err(why) => why,
    };
    let usable: Vec<_> = disks.iter().filter(|disk| is_writable(disk)).map(BlockDevice::to_string).collect();
    Choice::Missing(match usable.as_slice() {
        [] => format!("{why}; it has no disk that can be written"),
        usable => format!("{why}; it has {}", usable.join(", ")),
    })
}

fn is_writable(disk: &BlockDevice) -> bool {
    !disk.read_only && !disk.cdrom
}

fn by_path<'a>(path: &str, disks: &'a [BlockDevice]) -> Result<&'a BlockDevice, String> {
    let found = disks.iter().find(|disk| disk.path == path || disk.symlinks.iter().any(|link| link == path));
    found.ok_or_else(|| {
        if path.starts_with("/dev/disk/") && disks.iter().all(|disk| disk.symlinks.is_empty()) {
            format!("its Talos does not say which disk {path} is, so name the device or use a diskSelector")
        } else {
            format!("it has no disk {path}")
        }
    })
}

fn by_expression<'a>(text: &str, disks: &'a [BlockDevice]) -> Result<&'a BlockDevice, String> {
    let first = expression::first_match(text, disks);
    let first = first.map_err(|why| format!("the disk selector `{text}` cannot be evaluated here: {why}"))?;
    first.ok_or_else(|| match path_in(text) {
        Some(path) if by_path(path, disks).is_ok() => {
            format!("{path} is a link, which `disk.dev_path` never is, so select it with `{path:?} in disk.symlinks`")
        }
        Some(path) => format!("it has no disk {path}"),
        None => format!("no disk matches the selector `{text}`"),
    })
}

/// `as_expression` is whether the release turns the selector into an expression, which changes what `ssd` means.
fn by_selector<'a>(selector: View, as_expression: bool, disks: &'a [BlockDevice]) -> Result<&'a BlockDevice, String> {
    let size = selector.get("size");
    let size = if size.is_set() { Some(SizeCondition::read(size.str())?) } else { None };
    let has_texts = |disk: &BlockDevice| {
        let texts = [
            ("name", &disk.name),
            ("model", &disk.model),
            ("serial", &disk.serial),
            ("modalias", &disk.modalias),
            ("uuid", &disk.uuid),
            ("wwid", &disk.wwid),
            ("busPath", &disk.bus_path),
        ];
        texts.into_iter().all(|(key, text)| match selector.get(key).str() {
            "" => true,
            pattern => glob(pattern, text),
        })
    };
    let has_type = |disk: &BlockDevice| match selector.get("type").str() {
        "" => true,
        "nvme" => disk.transport == "nvme",
        "sd" => disk.transport == "mmc",
        "hdd" => disk.rotational,
        "ssd" => !disk.rotational && (as_expression || !["nvme", "mmc"].contains(&disk.transport.as_str())),
        _ => false,
    };
    let mut candidates = disks.iter().filter(|disk| is_writable(disk) && !disk.transport.is_empty());
    let has_size = |disk: &BlockDevice| size.as_ref().is_none_or(|size| size.holds(disk.size));
    let found = candidates.find(|disk| has_size(disk) && has_texts(disk) && has_type(disk));
    found.ok_or_else(|| "no disk matches its diskSelector".to_owned())
}

/// Such as `>= 100GB`.
struct SizeCondition<'a> {
    operator: &'a str,
    bytes: u64,
}

impl<'a> SizeCondition<'a> {
    fn read(text: &'a str) -> Result<Self, String> {
        let text = text.trim();
        let size = text.trim_start_matches(['<', '>', '=']);
        let bytes = go::bytes::parse(size.trim()).ok_or_else(|| format!("the size {text:?} cannot be read"))?;
        Ok(Self { operator: &text[..text.len() - size.len()], bytes })
    }

    fn holds(&self, size: u64) -> bool {
        match self.operator {
            "<" => size < self.bytes,
            "<=" => size <= self.bytes,
            ">" => size > self.bytes,
            ">=" => size >= self.bytes,
            _ => size == self.bytes,
        }
    }
}

/// Talos's patterns know only `*`.
fn glob(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(mut rest) = text.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}
