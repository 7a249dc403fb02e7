//! The settings that one place gives: the top level, a group or a node.

use std::sync::Arc;

use talforge_config::{
    Arch, Contract, Factory, KubernetesVersion, Location, Platform, Schematic, SchematicId, Version, go, yaml,
};

use super::fields::Fields;
use super::keys;
use super::rollout::Limit;
use super::variables::Variables;
use crate::settings::{Accelerator, BootMedium, BuiltIn, Firmware, Libvirt};
use crate::template::Layer;

#[derive(Default)]
pub(super) struct Scope {
    pub talos: Option<Version>,
    pub contract: Option<Contract>,
    pub base: Option<bool>,
    pub kubernetes: Option<KubernetesVersion>,
    pub platform: Option<Platform>,
    pub arch: Option<Arch>,
    pub schematic: Option<SchematicSource>,
    pub secureboot: Option<bool>,
    pub factory: Option<Factory>,
    pub image: Option<BuiltIn>,
    pub disk: Option<BuiltIn>,
    pub hostname: Option<BuiltIn>,
    pub via: Option<Vec<(String, Location)>>,
    pub max_unavailable: Option<Limit>,
    pub drain: Option<bool>,
    /// The inner None is `libvirt: false`.
    pub libvirt: Option<Option<Libvirt>>,
    pub ignore: Option<Vec<String>>,
    pub vars: Vec<Arc<Layer>>,
    pub origins: Vec<(&'static str, Location)>,
    /// Something here is wrong, so errors that follow from these settings may be no real ones.
    pub faulty: bool,
}

#[derive(Clone)]
pub(crate) enum SchematicSource {
    Ready(Arc<Schematic>),
    /// A schematic or its template.
    File(String),
}

impl Scope {
    /// Call it after reading the map's other keys, whose mistakes count too.
    pub fn read(fields: &mut Fields, variables: &mut Variables) -> Self {
        Self {
            talos: fields.with("talos", talos),
            contract: fields.with("contract", |text| text.parse().and_then(Contract::known)),
            base: fields.flag("base"),
            kubernetes: fields.parsed("kubernetes"),
            platform: fields.parsed("platform"),
            arch: fields.parsed("arch"),
            schematic: schematic(fields),
            secureboot: fields.flag("secureboot"),
            factory: fields.parsed("factory"),
            image: built_in(fields, "image", image),
            disk: built_in(fields, "disk", disk),
            hostname: built_in(fields, "hostname", word),
            via: fields.texts("via"),
            max_unavailable: fields.with("maxUnavailable", Limit::parse),
            drain: fields.flag("drain"),
            libvirt: libvirt(fields),
            ignore: fields.texts("ignore").map(|codes| codes.into_iter().map(|(code, _)| code).collect()),
            vars: variables.read(fields),
            origins: fields.origins().collect(),
            faulty: !fields.problems.is_empty(),
        }
    }
}

/// A release past the newest pack works with a known contract. One before the oldest has none.
fn talos(text: &str) -> Result<Version, talforge_config::VersionError> {
    let release: Version = text.parse()?;
    match release.contract().min(Contract::NEWEST).known() {
        Ok(_) => Ok(release),
        Err(_) => Err(talforge_config::VersionError::UnknownRelease(release)),
    }
}

fn built_in(fields: &mut Fields, key: &str, check: fn(&str) -> Result<(), &'static str>) -> Option<BuiltIn> {
    let value = fields.get(key)?;
    // Quoted, `no` is a hostname like any other, and so are a bare `n` and `y`.
    let may_be_flag = value.scalar().is_some_and(|scalar| scalar.style == yaml::Style::Plain && scalar.text.len() > 1);
    let flag = if may_be_flag { value.as_bool() } else { None };
    match flag {
        Some(false) => Some(BuiltIn::Off),
        Some(true) => {
            fields.refuse(value, format!("`{key}` takes a value or false; leave it out for the default"));
            None
        }
        None => fields.with(key, |text| check(text).map(|()| BuiltIn::Set(text.to_owned()))),
    }
}

fn word(text: &str) -> Result<(), &'static str> {
    if text.contains(char::is_whitespace) { Err("it cannot hold blanks") } else { Ok(()) }
}

fn image(text: &str) -> Result<(), &'static str> {
    if text.contains("://") { Err("an image reference has no scheme") } else { word(text) }
}

fn disk(text: &str) -> Result<(), &'static str> {
    if text.starts_with('/') { Ok(()) } else { Err("expected a device's path, such as /dev/sda") }
}

fn schematic(fields: &mut Fields) -> Option<SchematicSource> {
    let value = fields.get("schematic")?;
    let ready = |schematic| SchematicSource::Ready(Arc::new(schematic));
    if value.is_map() {
        return Schematic::from_node(value).map(ready).map_err(|problems| fields.problems.extend(problems)).ok();
    }
    fields.with("schematic", |text| match text.to_ascii_lowercase().parse::<SchematicId>() {
        Ok(id) => Ok(ready(Schematic::from_id(id))),
        // So many hexadecimal digits are an id that was cut short or mistyped, not the name of a file.
        Err(error) if text.len() > 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) => Err(error),
        Err(_) => Ok(SchematicSource::File(super::portable(text))),
    })
}

fn libvirt(fields: &mut Fields) -> Option<Option<Libvirt>> {
    let value = fields.get("libvirt")?;
    if let Some(on) = value.as_bool() {
        return Some(on.then(Libvirt::default));
    }
    let mut inner = Fields::new(value, "`libvirt`", &[keys::LIBVIRT]);
    let libvirt = Libvirt {
        uri: inner.parsed("uri"),
        pool: inner.parsed("pool"),
        network: inner.parsed("network"),
        cpus: inner.count("cpus"),
        memory: inner.with("memory", size),
        disk_size: inner.with("diskSize", size),
        firmware: inner.one_of("firmware", &[("bios", Firmware::Bios), ("uefi", Firmware::Uefi)]),
        boot: inner.one_of("boot", &[("iso", BootMedium::Iso), ("image", BootMedium::Image)]),
        accelerator: inner.one_of("accelerator", &[("kvm", Accelerator::Kvm), ("qemu", Accelerator::Qemu)]),
    };
    fields.problems.append(&mut inner.problems);
    Some(Some(libvirt))
}

/// A bare number is refused, since tools disagree on its unit.
fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = go::bytes::parse(text).filter(|&bytes| bytes > 0 && text.ends_with(char::is_alphabetic));
    bytes.ok_or("expected a size with its unit, such as 4GiB")
}
