//! The three settings that talforge writes into a config: the hostname, the install disk and the installer.
//!
//! The base already has the disk and the installer, as with talosctl's flags. After the fragments, a value that has a
//! place in a file came from one of them. The rest is written again, which puts back what a merge erased.

use talforge_config::yaml::Node as Yaml;
use talforge_config::{Capability, Config, Diagnostic, Document, Location, Patch, Version, View};

use crate::Node;
use crate::settings::{BuiltIn, image_tag};

const HOSTNAME: &str = "HostnameConfig";
const INSTALL: &str = "UnattendedInstallConfig";

const LEGACY_HOSTNAME: &str = "machine.network.hostname";
const STABLE_HOSTNAME: &str = "machine.features.stableHostname";
const LEGACY_INSTALL: &str = "machine.install";
const LEGACY_IMAGE: &str = "machine.install.image";
const LEGACY_DISK: &str = "machine.install.disk";
const IMAGE: &str = "installer.image";
const SELECTOR: &str = "provisioning.diskSelector.match";

/// Returns the installer that upgrades go to.
pub(super) fn write(node: &Node, config: &mut Config, findings: &mut Vec<Diagnostic>) -> Option<String> {
    let mut plan = Plan { node, config, documents: Vec::new(), legacy: Vec::new(), findings };
    plan.hostname();
    plan.install();
    let Plan { mut documents, legacy, .. } = plan;
    documents.extend((!legacy.is_empty()).then(|| nested(legacy)));
    if !documents.is_empty() {
        match Patch::from_nodes(documents, &node.settings.talos) {
            Ok(patch) => findings.extend(config.apply(&patch).err()),
            Err(errors) => findings.extend(errors),
        }
    }
    installer(config).map(|image| image.str().to_string()).or_else(|| node.settings.installer())
}

fn installer(config: &Config) -> Option<View<'_>> {
    let images = [document(config, INSTALL).map(|install| install.get(IMAGE)), Some(config.legacy().get(LEGACY_IMAGE))];
    images.into_iter().flatten().find(|image| !image.is_zero())
}

/// Upgrades go to the rendered installer, so it must be the release that the config was made for.
pub(super) fn check_tag(node: &Node, config: &Config) -> Option<Diagnostic> {
    let (image, location) = match installer(config) {
        Some(image) => (image.str().to_string(), image.location().clone()),
        None => (node.settings.installer()?, node.location_of("image").clone()),
    };
    let talos = &node.settings.talos;
    let found = match image_tag(&image) {
        Some(tag) if tag.parse::<Version>().is_ok_and(|tag| tag == *talos) => return None,
        Some(_) if location.source.is_secret() => "another tag".into(),
        Some(tag) => format!("the tag `{tag}`"),
        None => "no tag".into(),
    };
    let error =
        Diagnostic::error("installer-tag", format!("the installer has {found}, but the node is to run {talos}"));
    let help = "give `image` without a tag, or write `{{ node.talos }}` in a template";
    Some(error.at(&location).also(node.location_of("talos"), "the release").help(help))
}

/// The patch that the settings come to.
struct Plan<'a> {
    node: &'a Node,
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
        let here = self.node.origin("hostname").unwrap_or(self.node.location_of("name"));

        match (&self.node.settings.hostname, in_legacy.or(in_document)) {
            // `auto: off` by itself only makes room for a name.
            (BuiltIn::Set(name), _)
                if in_legacy.or(static_name).is_none() && auto.is_some_and(|a| a.str() == "off") =>
            {
                return self.write_hostname(name, here);
            }
            (BuiltIn::Set(_), Some(rival)) => self.conflict("hostname", "hostname", rival),
            (_, None) => return self.node.hostname().into_iter().for_each(|name| self.write_hostname(name, here)),
            (_, Some(_)) => {}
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
        let in_contract = self.node.settings.contract.has(Capability::MultidocNetwork);
        if document(self.config, HOSTNAME).is_some() || in_contract && !wants_legacy {
            self.drop_stable_hostname(here);
            self.add_document(HOSTNAME, vec![("auto", text("off", here)), ("hostname", text(name, here))], here);
        } else {
            self.legacy.push((LEGACY_HOSTNAME, text(name, here)));
        }
    }

    fn drop_stable_hostname(&mut self, because: &Location) {
        let stable = self.config.legacy().get(STABLE_HOSTNAME);
        if stable.is_set() && !stable.location().is_written() {
            self.legacy.push((STABLE_HOSTNAME, deletion(because)));
        }
    }

    fn install(&mut self) {
        let (node, legacy, own) = (self.node, Some(self.config.legacy()), document(self.config, INSTALL));
        let legacy_disk = written(legacy, LEGACY_DISK).or(written(legacy, "machine.install.diskSelector"));
        let (legacy_image, selector, own_image) =
            (written(legacy, LEGACY_IMAGE), written(own, SELECTOR), written(own, IMAGE));

        let image = match (legacy_image.or(own_image), &node.settings.image) {
            (None, _) => {
                let keys = ["image", "schematic", "talos"];
                let here = keys.into_iter().find_map(|key| node.origin(key)).unwrap_or(&node.location);
                node.settings.installer().map(|image| text(&image, here))
            }
            (Some(rival), setting) => {
                match setting {
                    BuiltIn::Set(_) => self.conflict("image", "installer", rival),
                    BuiltIn::Unset if node.origin("schematic").is_some() => {
                        self.conflict("schematic", "installer", rival)
                    }
                    BuiltIn::Unset | BuiltIn::Off => {}
                }
                None
            }
        };
        let mut disk = node.settings.disk.value();
        if let Some(rival) = legacy_disk.or(selector).filter(|_| disk.is_some()) {
            self.conflict("disk", "install disk", rival);
            disk = None;
        }

        // A fragment that sets either thing decides the layout of both.
        let in_contract = node.settings.contract.has(Capability::UnattendedInstall);
        match (legacy_disk.or(legacy_image), selector.or(own_image)) {
            (Some(value), None) => {
                if own.is_some_and(|own| !any_written(own)) {
                    self.delete_document(INSTALL, value.location());
                }
                self.write_legacy_install(disk, image);
            }
            (None, Some(value)) => {
                let install = self.config.legacy().get(LEGACY_INSTALL);
                if install.is_set() && !any_written(install) {
                    self.legacy.push((LEGACY_INSTALL, deletion(value.location())));
                }
                self.write_install_document(disk, selector, image);
            }
            (None, None) if in_contract => self.write_install_document(disk, None, image),
            (None, None) => self.write_legacy_install(disk, image),
            // Talos refuses the two side by side, and says so.
            (Some(_), Some(_)) => {}
        }
    }

    fn write_legacy_install(&mut self, disk: Option<&str>, image: Option<Yaml>) {
        self.legacy.extend(disk.map(|disk| (LEGACY_DISK, text(disk, self.node.location_of("disk")))));
        self.legacy.extend(image.map(|image| (LEGACY_IMAGE, image)));
    }

    fn write_install_document(&mut self, disk: Option<&str>, selector: Option<View>, image: Option<Yaml>) {
        let here = self.node.location_of("disk");
        let selector = match (disk, selector) {
            (Some(disk), _) => {
                let is_about_disk = |finding: &Diagnostic| finding.message.contains("diskSelector");
                self.findings.retain(|finding| finding.code != "merge-erased" || !is_about_disk(finding));
                text(&talforge_config::disk_selector(disk), here)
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
            values.push(("provisioning.wipe", Yaml::bool(false)));
        }
        self.add_document(INSTALL, values, &location);
    }

    fn conflict(&mut self, key: &str, thing: &str, rival: View) {
        let way_out = if key == "schematic" { "image" } else { key };
        self.findings.push(
            Diagnostic::error(
                "setting-conflict",
                format!("this fragment and the `{key}` setting both set the {thing}"),
            )
            .at(rival.location())
            .also(self.node.location_of(key), format!("`{key}` is set here"))
            .help(format!("remove one of them, or leave it to the fragment with `{way_out}: false`")),
        );
    }

    fn add_document(&mut self, kind: &str, values: Vec<(&'static str, Yaml)>, location: &Location) {
        let header = [("apiVersion", Yaml::string("v1alpha1")), ("kind", Yaml::string(kind))];
        let mut document = nested(header.into_iter().chain(values).collect());
        document.location = location.clone();
        self.documents.push(document);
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

fn deletion(because: &Location) -> Yaml {
    Yaml::map([("$patch", Yaml::string("delete"))]).at(because)
}

/// The map that has these values at these dotted paths. Each map stands where its first value does.
fn nested(values: Vec<(&str, Yaml)>) -> Yaml {
    let location = values.first().map_or_else(Location::generated, |(_, value)| value.location.clone());
    let mut entries = Vec::new();
    let mut maps: Vec<(&str, Vec<(&str, Yaml)>)> = Vec::new();
    for (path, value) in values {
        match path.split_once('.') {
            None => entries.push((path, value)),
            Some((key, rest)) => match maps.iter_mut().find(|(known, _)| *known == key) {
                Some((_, inner)) => inner.push((rest, value)),
                None => maps.push((key, vec![(rest, value)])),
            },
        }
    }
    entries.extend(maps.into_iter().map(|(key, inner)| (key, nested(inner))));
    let keyed = |(key, value): (&str, Yaml)| (text(key, &value.location), value);
    Yaml { location, ..Yaml::new(talforge_config::yaml::Kind::Map(entries.into_iter().map(keyed).collect())) }
}
