//! The three settings that talforge writes into a config: the hostname, the install disk and the installer.
//!
//! The base already has the disk and the installer, as with talosctl's flags. After the fragments, a value that has a
//! place in a file came from one of them. The rest is written again, which puts back what a merge erased.

use crate::yaml::{Node as Yaml, edit};
use crate::{
    Capability, Code, Config, Contract, Diagnostic, Document, ImageRef, Location, Patch, Version, View, disk_selector,
};

const HOSTNAME: &str = "HostnameConfig";
const INSTALL: &str = "UnattendedInstallConfig";

const LEGACY_HOSTNAME: &str = "machine.network.hostname";
const STABLE_HOSTNAME: &str = "machine.features.stableHostname";
const LEGACY_INSTALL: &str = "machine.install";
const LEGACY_IMAGE: &str = "machine.install.image";
const LEGACY_DISK: &str = "machine.install.disk";
const IMAGE: &str = "installer.image";
const SELECTOR: &str = "provisioning.diskSelector.match";

/// What a machine's settings ask for. None writes nothing.
pub struct BuiltIns<'a> {
    /// Decides the layout that a setting is written in, unless the fragments have decided it.
    pub contract: Contract,
    /// Unlike the other two, it is not in the base.
    pub hostname: Option<Setting<'a>>,
    /// A device's path, or a link to one.
    pub disk: Option<Setting<'a>>,
    /// An image reference with its tag.
    pub installer: Option<Setting<'a>>,
}

/// One of the [`BuiltIns`], and where it comes from.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    /// As it is to stand in the config.
    pub value: &'a str,
    /// The place that `explain` and messages give for the value.
    pub location: &'a Location,
    /// The key by which a user asked for it. None for a default, which yields to a fragment.
    pub key: Option<&'static str>,
}

impl BuiltIns<'_> {
    /// Writes the settings into a config that has had all its fragments, and gives the installer that upgrades go to.
    ///
    /// They go in as a patch, so that they merge and are recorded as any other value is.
    pub fn write(&self, config: &mut Config, findings: &mut Vec<Diagnostic>) -> Option<String> {
        let mut plan = Plan { settings: self, config, documents: Vec::new(), legacy: Vec::new(), findings };
        plan.hostname();
        plan.install();
        let Plan { mut documents, legacy, .. } = plan;
        if let Some((_, first)) = legacy.first() {
            let empty = Yaml::map::<&str>([]).at(&first.location);
            documents.push(filled(empty, legacy));
        }
        if !documents.is_empty() {
            match Patch::from_nodes(documents, config.release()) {
                Ok(patch) => findings.extend(config.apply(&patch).err()),
                Err(errors) => findings.extend(errors),
            }
        }
        self.upgrades_to(config).map(|(image, _)| image.to_owned())
    }

    /// Upgrades go to the rendered installer, so it must be the release that the config was made for.
    pub fn check_tag(&self, config: &Config) -> Option<Diagnostic> {
        let ((image, location), talos) = (self.upgrades_to(config)?, config.release());
        let found = match ImageRef::parse(image).tag {
            Some(tag) if tag.parse::<Version>().is_ok_and(|tag| tag == *talos) => return None,
            Some(_) if location.source.is_secret() => "another tag".into(),
            Some(tag) => format!("the tag `{tag}`"),
            None => "no tag".into(),
        };
        let message = format!("the installer has {found}, but the node is to run {talos}");
        Some(Diagnostic::error(Code::INSTALLER_TAG, message).at(location))
    }

    /// A config with no install disk may have no installer either, and then it is the setting alone.
    fn upgrades_to<'a>(&'a self, config: &'a Config) -> Option<(&'a str, &'a Location)> {
        let rendered = config.installer().map(|image| (image.str(), image.location()));
        rendered.or(self.installer.map(|setting| (setting.value, setting.location)))
    }
}

/// The CEL expression that matches the disk at this path.
///
/// The path may be a link, such as those in `/dev/disk/by-id`. A disk lists those apart from its `dev_path`.
pub fn install_disk_match(path: &str) -> String {
    if path.starts_with("/dev/disk/") || path.starts_with("/dev/mapper/") {
        format!("{} in disk.symlinks", serde_json::Value::from(path))
    } else {
        disk_selector(path)
    }
}

/// The patch that the settings come to.
struct Plan<'a> {
    settings: &'a BuiltIns<'a>,
    config: &'a Config,
    documents: Vec<Yaml>,
    /// Values of the legacy document, by path.
    legacy: Vec<(&'static str, Yaml)>,
    findings: &'a mut Vec<Diagnostic>,
}

impl Plan<'_> {
    fn hostname(&mut self) {
        let (legacy, own) = (self.config.legacy(), document(self.config, HOSTNAME));
        let in_legacy = written(Some(legacy), LEGACY_HOSTNAME);
        let static_name = written(own, "hostname");
        let auto = own.map(|own| own.get("auto")).filter(|auto| auto.is_set() && auto.location().is_written());
        let in_document = static_name.or(auto);

        // `auto: off` with no name is how a fragment makes room for a name, so it is no rival to one that a user asked
        // for.
        let is_only_making_room = in_legacy.or(static_name).is_none() && auto.is_some_and(|auto| auto.str() == "off");
        match (self.settings.hostname, in_legacy.or(in_document)) {
            (Some(name), None) => return self.write_hostname(name.value, name.location),
            (Some(name), Some(_)) if name.key.is_some() && is_only_making_room => {
                return self.write_hostname(name.value, name.location);
            }
            (setting, rival) => drop(self.unless(setting, rival, "hostname")),
        }
        // The fragment has its way, so what the base says against it goes.
        match (in_legacy, in_document) {
            (Some(name), None) if own.is_some() => self.delete_document(HOSTNAME, name.location()),
            (None, Some(value)) => {
                self.drop_stable_hostname(value.location());
                if auto.is_none() && own.is_some_and(|own| own.get("auto").is_set()) {
                    self.add_document(HOSTNAME, vec![("auto", text("off", value.location()))], value.location());
                }
            }
            _ => {}
        }
    }

    fn write_hostname(&mut self, name: &str, here: &Location) {
        let wants_legacy = written(Some(self.config.legacy()), STABLE_HOSTNAME).is_some_and(View::bool);
        let in_contract = self.settings.contract.has(Capability::MultidocNetwork);
        if document(self.config, HOSTNAME).is_some() || in_contract && !wants_legacy {
            self.drop_stable_hostname(here);
            self.add_document(HOSTNAME, vec![("auto", text("off", here)), ("hostname", text(name, here))], here);
        } else {
            self.legacy.push((LEGACY_HOSTNAME, text(name, here)));
        }
    }

    /// Deletes the base's `stableHostname`, which Talos refuses beside a hostname document. One that a fragment wrote
    /// stays, so that validation reports it.
    fn drop_stable_hostname(&mut self, because: &Location) {
        let stable = self.config.legacy().get(STABLE_HOSTNAME);
        if stable.is_set() && !stable.location().is_written() {
            self.legacy.push((STABLE_HOSTNAME, edit::deletion().at(because)));
        }
    }

    fn install(&mut self) {
        let (legacy, own) = (Some(self.config.legacy()), document(self.config, INSTALL));
        let legacy_disk = written(legacy, LEGACY_DISK).or(written(legacy, "machine.install.diskSelector"));
        let (legacy_image, selector, own_image) =
            (written(legacy, LEGACY_IMAGE), written(own, SELECTOR), written(own, IMAGE));

        let image = self.unless(self.settings.installer, legacy_image.or(own_image), "installer");
        let image = image.map(|image| text(image.value, image.location));
        let disk = self.unless(self.settings.disk, legacy_disk.or(selector), "install disk");

        // A fragment that sets either thing decides the layout of both. So does any legacy key, where there is
        // no install document: beside one it is a conflict, as in Talos.
        let in_contract = self.settings.contract.has(Capability::UnattendedInstall);
        let legacy_key = if in_contract && own.is_none() { written(legacy, LEGACY_INSTALL) } else { None };
        match (legacy_disk.or(legacy_image).or(legacy_key), selector.or(own_image)) {
            (Some(value), None) => {
                if own.is_some_and(|own| !any_written(own)) {
                    self.delete_document(INSTALL, value.location());
                }
                self.write_legacy_install(disk, image);
            }
            (None, Some(value)) => {
                let install = self.config.legacy().get(LEGACY_INSTALL);
                if install.is_set() && !any_written(install) {
                    self.legacy.insert(0, (LEGACY_INSTALL, edit::deletion().at(value.location())));
                }
                self.write_install_document(disk, selector, image);
            }
            (None, None) if in_contract => self.write_install_document(disk, None, image),
            (None, None) => self.write_legacy_install(disk, image),
            // Talos refuses the two side by side, and says so.
            (Some(_), Some(_)) => {}
        }
    }

    fn write_legacy_install(&mut self, disk: Option<Setting>, image: Option<Yaml>) {
        self.legacy.extend(disk.map(|disk| (LEGACY_DISK, text(disk.value, disk.location))));
        self.legacy.extend(image.map(|image| (LEGACY_IMAGE, image)));
    }

    fn write_install_document(&mut self, disk: Option<Setting>, selector: Option<View>, image: Option<Yaml>) {
        let selector = match (disk, selector) {
            (Some(disk), _) => {
                self.drop_erasure_warnings(disk.location);
                text(&install_disk_match(disk.value), disk.location)
            }
            // Any patch to this document erases a selector that it does not repeat.
            (None, Some(selector)) if image.is_some() => text(selector.str(), selector.location()),
            // There is no place for an installer without a disk.
            (None, _) => return,
        };
        let location = selector.location.clone();
        let mut values = vec![(SELECTOR, selector)];
        values.extend(image.map(|image| (IMAGE, image)));
        if document(self.config, INSTALL).is_none() {
            // A new document wipes the disk unless it says otherwise, and the base never does.
            values.push(("provisioning.wipe", Yaml::bool(false)));
        }
        self.add_document(INSTALL, values, &location);
    }

    /// A patch to the install document erases its selector. That is no loss where the selector was the base's, which
    /// stands at `disk` or nowhere, since it is written again. Nothing puts back a selector that a fragment wrote.
    fn drop_erasure_warnings(&mut self, disk: &Location) {
        for erasure in self.config.erasures() {
            let lost = erasure.view();
            let is_selector = lost.document().kind() == INSTALL && lost.path() == SELECTOR;
            if is_selector && (!lost.location().is_written() || lost.location() == disk) {
                self.findings.retain(|finding| {
                    let is_its_warning = finding.is(Code::MERGE_ERASED)
                        && finding.location.as_ref() == Some(&erasure.location)
                        && finding.related.iter().all(|(at, _)| at == lost.location());
                    !is_its_warning
                });
            }
        }
    }

    /// The setting, unless a fragment sets the same thing. That is an error if a user asked for the setting.
    fn unless<'s>(&mut self, setting: Option<Setting<'s>>, rival: Option<View>, thing: &str) -> Option<Setting<'s>> {
        let Some(rival) = rival else { return setting };
        let (key, location) = (setting?.key?, setting?.location);
        let way_out = if key == "schematic" { "image" } else { key };
        self.findings.push(
            Diagnostic::error(
                Code::SETTING_CONFLICT,
                format!("this fragment and the `{key}` setting both set the {thing}"),
            )
            .at(rival.location())
            .also(location, format!("`{key}` is set here"))
            .help(format!("remove one of them, or leave it to the fragment with `{way_out}: false`")),
        );
        None
    }

    fn add_document(&mut self, kind: &str, values: Vec<(&'static str, Yaml)>, location: &Location) {
        let empty = Yaml { location: location.clone(), ..edit::document(kind, []) };
        self.documents.push(filled(empty, values));
    }

    fn delete_document(&mut self, kind: &str, because: &Location) {
        self.add_document(kind, vec![("$patch", text("delete", because))], because);
    }
}

fn document<'a>(config: &'a Config, kind: &str) -> Option<View<'a>> {
    config.find(kind, "").map(Document::view)
}

/// The value at `path`, if a fragment set it.
fn written<'a>(view: Option<View<'a>>, path: &str) -> Option<View<'a>> {
    Some(view?.get(path)).filter(|value| !value.is_zero() && value.location().is_written())
}

fn any_written(view: View) -> bool {
    let mut inner = view.children().into_iter().map(|(_, value)| value).chain(view.items()).peekable();
    if inner.peek().is_some() { inner.any(any_written) } else { view.is_set() && view.location().is_written() }
}

fn text(value: &str, location: &Location) -> Yaml {
    Yaml::string(value).at(location)
}

/// The map with these values added at their dotted paths.
///
/// Each key and map on the way stands where the first value under it does, so that a message about any of them points
/// at the setting or fragment that caused it.
fn filled(mut map: Yaml, values: Vec<(&str, Yaml)>) -> Yaml {
    for (path, value) in values {
        let location = value.location.clone();
        edit::fill(&mut map, edit::nested(path, value).at(&location));
    }
    map
}
