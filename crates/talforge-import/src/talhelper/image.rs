//! A node's schematic and installer, and the settings that give them.

use talforge_config::yaml::Node;
use talforge_config::yaml::edit::{self, StandsAt};
use talforge_config::{Capability, Code, Diagnostic, Diagnostics, Factory, Platform, Schematic};

use super::Importer;
use super::entry::{Entry, Field};
use crate::draft::{Content, Scope, Setting, free_name, set};
use crate::gotemplate::{Template, Value};
use crate::installer::Build;
use crate::{keys, remarks};

const INSTALLER: &str = "{{.RegistryURL}}/{{.Mode}}-installer{{if .Secureboot}}-secureboot{{end}}/{{.ID}}:{{.Version}}";

pub struct Image {
    pub installer: String,
    pub platform: Platform,
    pub settings: Vec<Setting>,
    pub schematic: Option<(String, Content)>,
    is_uki: bool,
}

impl Image {
    /// talhelper copies the schematic's into the config where GRUB does not take them from the image.
    pub(super) fn kernel_arguments<'n>(&self, entry: &Entry<'n>, importer: &Importer) -> Option<Field<'n>> {
        if self.is_uki || importer.contract.has(Capability::UkiCmdline) {
            return None;
        }
        let schematic = importer.field(entry, "schematic")?;
        Field::of(schematic.value.get("customization")?, "extraKernelArgs", schematic.scope)
    }
}

impl Importer<'_, '_> {
    pub(super) fn image(&mut self, entry: &Entry) -> Result<Image, Diagnostics> {
        let nothing = Node::null();
        let spec = self.field(entry, "machineSpec").map_or(&nothing, |field| field.value);
        let root = std::rc::Rc::clone(&self.source.root);
        let factory = root.get("imageFactory").unwrap_or(&nothing);
        let or = |text: String, default: &str| if text.is_empty() { default.to_owned() } else { text };
        let (mode, registry) = (
            or(self.read(spec.get("mode")), "metal"),
            or(self.read(factory.get("registryURL")), Factory::default().registry()),
        );

        let schematic = self.field(entry, "schematic").map(|field| self.schematic(entry, field)).transpose()?;
        let mut build = Build { secureboot: self.flag(spec.get("secureboot")), ..Build::default() };
        build.platform = self.or_warn(mode.parse().ok(), spec, "mode", "no platform of talforge's");
        build.factory = self.or_warn(registry.parse().ok(), factory, "registryURL", "no host of an Image Factory");
        build.schematic = schematic.as_ref().map_or(build.schematic, |(.., schematic)| schematic.id().clone());

        let own = self.field(entry, "talosImageURL");
        let installer = match own {
            Some(own) => format!("{}:{}", self.read(Some(own.value)), self.talos),
            None => self.installer(factory, &build, [&registry, &mode])?,
        };
        // Boot images are best made from the schematic that the installer names.
        if let Some(named) = Build::parse(&installer)
            && own.is_some()
            && schematic.is_none()
        {
            build =
                Build { platform: if spec.get("mode").is_some() { build.platform } else { named.platform }, ..named };
        }
        let mut settings = build.settings(&installer, &self.talos);
        self.place_settings(&mut settings, entry, spec, factory);
        self.boot_only(entry, spec, factory)?;
        let schematic = schematic.map(|(name, content, _)| (name, content));
        Ok(Image { installer, platform: build.platform, settings, schematic, is_uki: self.flag(spec.get("useUKI")) })
    }

    fn or_warn<T: Default>(&mut self, value: Option<T>, map: &Node, key: &str, what: &str) -> T {
        value.unwrap_or_else(|| {
            let warning =
                Diagnostic::warning(Code::IMPORT_BOOT, format!("this is {what}, so only the installer keeps it"));
            self.findings.push(warning.at(remarks::place_or_map(map, key)));
            T::default()
        })
    }

    fn installer(&self, factory: &Node, build: &Build, [registry, mode]: [&str; 2]) -> Result<String, Diagnostic> {
        let pattern = Some(self.read(factory.get("installerURLTmpl"))).filter(|pattern| !pattern.is_empty());
        let texts = [
            ("RegistryURL", registry),
            ("Mode", mode),
            ("ID", build.schematic.as_str()),
            ("Version", &self.talos.to_string()),
        ]
        .map(|(key, text)| (key, text.into()));
        let data = Value::map(texts.into_iter().chain([("Secureboot", Value::Bool(build.secureboot))]));
        let output = Template::parse(pattern.as_deref().unwrap_or(INSTALLER))
            .and_then(|mut template| template.run(&data, &|_| None, &|_| false));
        output.map(|output| output.text).map_err(|error| {
            let error = Diagnostic::error(
                Code::IMPORT_TEMPLATE,
                format!("the installer cannot be worked out: {}", error.message),
            );
            error.at(remarks::place_or_map(factory, "installerURLTmpl"))
        })
    }

    /// Gives the settings their comments, and adds those that do not show in the installer.
    fn place_settings(&self, settings: &mut Vec<Setting>, entry: &Entry, spec: &Node, factory: &Node) {
        let registry = self.setting("factory", factory, "registryURL");
        let owner = self
            .field(entry, "talosImageURL")
            .and_then(|field| if field.scope == Scope::Node { Some(entry.node) } else { entry.shared });
        let image = owner.map_or(registry.clone(), |owner| self.setting("image", owner, "talosImageURL"));
        for setting in settings.iter_mut() {
            let like = match setting.key {
                "platform" => self.setting("platform", spec, "mode"),
                "secureboot" => self.setting("secureboot", spec, "secureboot"),
                "factory" => registry.clone().encrypted(registry.is_encrypted || image.is_encrypted),
                "image" => image.clone(),
                _ => continue,
            };
            (setting.place, setting.is_encrypted) = (like.place, like.is_encrypted);
        }
        if self.read(factory.get("protocol")) == "http" && registry.value.text().is_some_and(|host| !host.is_empty()) {
            set(settings, Setting::text("factory", format!("http://{}", registry.value.text().unwrap_or_default())));
        }
        settings.extend(
            Some(self.setting("arch", spec, "arch")).filter(|arch| !matches!(arch.value.text(), Some("" | "amd64"))),
        );
    }

    /// These choose boot images for `talhelper genurl`, and never reach a config.
    fn boot_only(&mut self, entry: &Entry, spec: &Node, factory: &Node) -> Result<(), Diagnostics> {
        let keys =
            [(spec, "bootMethod"), (spec, "imageSuffix"), (factory, "ISOURLTmpl"), (factory, "schematicEndpoint")];
        for (key, _) in keys.into_iter().filter_map(|(map, key)| remarks::entry(map, key)) {
            let message = format!("`{}` changes no config, and is left out", key.text().unwrap_or_default());
            self.findings.push(
                Diagnostic::warning(Code::IMPORT_BOOT, message)
                    .at(&key.location)
                    .help("`talforge image url` takes the kind of image as a flag"),
            );
        }
        if let Some(field) = self.field(entry, "imageSchematic") {
            let (name, content, _) = self.schematic(entry, field)?;
            let is_taken =
                |stem: &str| self.files.get(&format!("{stem}.yaml")).is_some_and(|file| file.text != content.text);
            let path = free_name(&format!("schematics/{name}-boot"), is_taken) + ".yaml";
            let message =
                format!("boot images now come from the node's `schematic`; this one is kept, unused, in {path}");
            self.findings.push(Diagnostic::warning(Code::IMPORT_BOOT, message).at(&field.key.location));
            self.files.insert(path, Content { template: None, ..content });
        }
        Ok(())
    }

    /// A name for its file, its content, and the schematic itself. Keys that talhelper ignores are dropped, with a
    /// warning.
    fn schematic(&mut self, entry: &Entry, field: Field) -> Result<(String, Content, Schematic), Diagnostics> {
        let mut node = field.value.clone();
        edit::expand(&mut node, StandsAt::Anchor);
        let places = Schematic::unknown_keys(&self.filled(&node).0);
        self.findings.extend(edit::remove_at(&mut node, &places).iter().map(|key| keys::ignored("talhelper", key)));
        if node.entries().is_empty() {
            node = Node::map([("customization", Node::map::<&str>([]))]);
        }
        let schematic = Schematic::from_node(&self.filled(&node).0)?;
        let name = if field.scope == Scope::Role { entry.role.to_string() } else { self.node_name(entry) };
        Ok((name, self.content(&[node]), schematic))
    }
}
