//! Applies a node's patches in the source's own order, which gives the config that the project must render.

use talforge_config::yaml::{self, Node};
use talforge_config::{Base, Config, Diagnostic, Diagnostics, Patch, Source, Version};

use crate::draft::{Content, Scope, Setting, Step, set};
use crate::footprint::{DOCUMENTS, Footprint};
use crate::gotemplate::Value;
use crate::{documents, installer};

const INSTALL_DOCUMENT: &[&str] = &[DOCUMENTS, "UnattendedInstallConfig"];

/// What talforge writes from a setting, unless a fragment sets it too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BuiltIn {
    Image,
    Disk,
    Hostname,
}

impl BuiltIn {
    fn key(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::Disk => "disk",
            Self::Hostname => "hostname",
        }
    }

    fn paths(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::Image => &[&["machine", "install", "image"], INSTALL_DOCUMENT],
            Self::Disk => &[&["machine", "install", "disk"], &["machine", "install", "diskSelector"], INSTALL_DOCUMENT],
            Self::Hostname => &[&["machine", "network", "hostname"], &[DOCUMENTS, "HostnameConfig"]],
        }
    }
}

pub struct Replay {
    node: String,
    base: Config,
    config: Config,
    applied: Vec<(Step, Patch, Option<BuiltIn>)>,
    pub findings: Diagnostics,
}

pub struct Replayed {
    pub talos: Version,
    pub steps: Vec<Step>,
    pub config: Config,
    pub findings: Diagnostics,
}

/// The map that has `value` at a path of keys joined by dots.
pub fn nested(path: &str, value: Node) -> Node {
    path.rsplit('.').fold(value, |value, key| Node::map([(key, value)]))
}

pub fn deletion() -> Node {
    Node::map([("$patch", Node::plain("delete"))])
}

pub fn document<'a>(kind: &str, body: impl IntoIterator<Item = (&'a str, Node)>) -> Node {
    Node::map([("apiVersion", Node::plain("v1alpha1")), ("kind", Node::plain(kind))].into_iter().chain(body))
}

impl Replay {
    pub fn start(node: &str, base: &Base, talos: &Version) -> Result<Self, Diagnostics> {
        let base = Config::generate(base, talos)?;
        Ok(Self {
            node: node.into(),
            config: base.clone(),
            base,
            applied: Vec::new(),
            findings: Diagnostics::default(),
        })
    }

    /// The legacy document so far, as talhelper's templates see it.
    pub fn data(&self) -> Value {
        Value::from_config(&self.config.legacy().to_node())
    }

    /// A step that does not apply is reported and left out.
    pub fn take(&mut self, step: Step) {
        documents::split(step).into_iter().for_each(|step| self.apply(step, None));
    }

    pub fn take_built_in(&mut self, built_in: BuiltIn, step: Step) {
        self.apply(step, Some(built_in));
    }

    pub fn take_installer(&mut self, stage: u8, image: &str) {
        let text = yaml::print(&[nested("machine.install.image", Node::string(image))], 2);
        self.take_built_in(BuiltIn::Image, Step::new(stage, "installer", Scope::Node, Content::clear(text)));
    }

    fn apply(&mut self, step: Step, built_in: Option<BuiltIn>) {
        let name = step.origin.locate(1).source.name().to_owned();
        let text = &step.content.text;
        let source = if step.content.secret.is_some() { Source::secret(name, text) } else { Source::new(name, text) };
        let mut config = self.config.clone();
        let patch = Patch::parse(&source, config.release());
        match patch.and_then(|patch| Ok(config.apply(&patch).map(|_| patch)?)) {
            Ok(patch) => {
                self.config = config;
                self.applied.push((step, patch, built_in));
            }
            Err(errors) => {
                for error in errors.into_iter().filter(Diagnostic::is_error) {
                    let line = error.location.as_ref().map_or(1, |location| location.line);
                    self.lose(Diagnostic::error("not-imported", &error.message).at(&step.origin.locate(line)));
                }
            }
        }
    }

    /// Reports a patch that the project goes without.
    pub fn lose(&mut self, mut why: Diagnostic) {
        why.code = "not-imported";
        why.message = format!("this patch is not carried over: {}", why.message);
        self.findings.push(why.node(&self.node));
    }

    /// Leaves to `settings` what they can say, and switches off those that a patch overrides.
    pub fn finish(mut self, settings: &mut Vec<Setting>) -> Replayed {
        for built_in in [BuiltIn::Image, BuiltIn::Disk, BuiltIn::Hostname] {
            let Some(index) = self.applied.iter().position(|(.., kind)| *kind == Some(built_in)) else { continue };
            let patches = self.applied.iter().filter(|(.., kind)| kind.is_none());
            let mut footprints = patches.map(|(step, ..)| Footprint::of(&step.content.text));
            let is_overridden = footprints.any(|footprint| built_in.paths().iter().any(|path| footprint.writes(path)));
            match built_in {
                _ if !is_overridden => {}
                BuiltIn::Disk => settings.retain(|setting| setting.key != "disk"),
                _ => set(settings, Setting::new(built_in.key(), Node::bool(false))),
            }
            // A step that the setting has taken over still counts for what comes after it.
            self.applied[index].2 = (!is_overridden || !self.matters(index)).then_some(built_in);
        }
        let talos = self.settle_release(settings);
        let steps = self.applied.into_iter().filter(|(.., kind)| kind.is_none()).map(|(step, ..)| step).collect();
        Replayed { talos, steps, config: self.config, findings: self.findings }
    }

    /// Whether the config would be another without this step.
    fn matters(&self, index: usize) -> bool {
        let mut config = self.base.clone();
        let mut others = self.applied.iter().enumerate().filter(|(other, _)| *other != index);
        others.any(|(_, (_, patch, _))| config.apply(patch).is_err()) || config.to_yaml() != self.config.to_yaml()
    }

    /// A patch may name the installer of another release than the source says. Upgrades go to the installer.
    fn settle_release(&mut self, settings: &mut Vec<Setting>) -> Version {
        let stated = self.config.release().clone();
        let Some(image) = installer::of(&self.config) else { return stated };
        let (talos, consequence) = match installer::release(image) {
            Some(tag) if tag == stated => return stated,
            Some(tag) if tag.contract() == stated.contract() => (tag, "its `talos` follows the installer"),
            _ => {
                set(settings, Setting::new("ignore", Node::seq([Node::plain(installer::TAG_RULE)])));
                (stated.clone(), "that rule is switched off for it")
            }
        };
        let message = format!("a patch names an installer that is not that of Talos {stated}, so {consequence}");
        self.findings.push(Diagnostic::warning("import-installer", message).node(&self.node));
        set(settings, Setting::text("talos", &talos));
        talos
    }
}
