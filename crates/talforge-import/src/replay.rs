//! Applies a node's patches in the source's own order, which gives the config that the project must render.

use regex::Regex;
use talforge_config::yaml::{self, Node, edit};
use talforge_config::{
    Base, Capability, Code, Config, Contract, Diagnostic, Diagnostics, ImageRef, Location, Patch, Place, Source,
    Version, diff,
};

use crate::draft::{Content, Scope, Setting, Step, set};
use crate::footprint::Footprint;
use crate::gotemplate::{Value, literal};
use crate::vault::Secret;
use crate::{delta, documents, installer, versions};

/// Either of the legacy document's two ways to name the install disk overrides the setting `disk`.
const DISK: [Place; 2] = [
    Place::new("machine.install.disk", "UnattendedInstallConfig", "provisioning.diskSelector.match"),
    Place::legacy("machine.install.diskSelector"),
];

/// Where topf installs from v0.6, unless a patch says otherwise.
pub const DEFAULT_DISK: &str = "/dev/sda";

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

    fn places(self) -> &'static [Place] {
        match self {
            Self::Image => &[Place::INSTALLER],
            Self::Disk => &DISK,
            Self::Hostname => &[Place::HOSTNAME],
        }
    }
}

/// A step that the config has taken.
struct Applied {
    step: Step,
    patch: Patch,
    /// Set while a setting is to stand for the step, which then becomes no fragment.
    built_in: Option<BuiltIn>,
}

/// One node's config on its way through the source's steps. `config` is always `base` with all of `applied`.
pub struct Replay {
    node: String,
    contract: Contract,
    base: Config,
    config: Config,
    applied: Vec<Applied>,
    pub findings: Diagnostics,
}

/// What is left for the project to say once the settings have taken their part.
pub struct Replayed {
    /// The node's release, which a patch's installer may have changed.
    pub talos: Version,
    pub steps: Vec<Step>,
    pub config: Config,
    pub findings: Diagnostics,
}

fn parsed(step: &Step, release: &Version) -> Result<Patch, Diagnostics> {
    let source = Source::new(step.origin.locate(1).source.name(), &step.content.text);
    Patch::parse(&if step.content.secret.is_some() { source.to_secret() } else { source }, release)
}

/// The config after a step, by the node's own release, and what that merge warns of.
fn patched(config: &Config, step: &Step) -> Result<(Config, Patch, Vec<Diagnostic>), Diagnostics> {
    let (mut config, patch) = (config.clone(), parsed(step, config.release())?);
    let warnings = config.apply(&patch)?;
    Ok((config, patch, warnings))
}

/// The config after a step, by the rules of the release that the source tools are built on.
fn by_the_tools(config: &Config, step: &Step) -> Option<Config> {
    let release = versions::of_tools(config.release());
    let (patch, mut documents) = (parsed(step, &release).ok()?, config.to_nodes());
    // Earlier talhelpers applied JSON6902 to the legacy document before they added the others.
    let untouched = if patch.is_json6902() { documents.split_off(documents.len().min(1)) } else { Vec::new() };
    let (mut theirs, _) = Config::from_nodes(&documents, &release).ok()?;
    theirs.apply(&patch).ok()?;
    Config::from_nodes(&[theirs.to_nodes(), untouched].concat(), config.release()).ok().map(|(config, _)| config)
}

/// JSON6902 removals that also apply to a base which lacks those values.
fn for_any_release(removals: &str) -> String {
    let documents = yaml::parse(&Source::new("base", removals)).unwrap_or_default();
    let pair = |removal: &Node| {
        let path = removal.get("path").cloned().unwrap_or_else(Node::null);
        [Node::map([("op", Node::plain("add")), ("path", path), ("value", Node::bool(false))]), removal.clone()]
    };
    yaml::print(&[Node::seq(documents.iter().flat_map(Node::items).flat_map(pair))], 2)
}

/// Makes a template of a patch whose installer has the node's release as its tag, which would else stop the next upgrade.
fn follow_release(content: &mut Content, talos: &Version) {
    if !Footprint::sets(&content.text, Place::INSTALLER) || content.secret.is_some() && content.template.is_none() {
        return;
    }
    let old = content.template.clone().unwrap_or_else(|| literal(&content.text));
    let tag = format!(r#"(?m)(\bimage: *\S*install[^#\n]*:){}(["'\s,}}]|$)"#, regex::escape(&talos.to_string()));
    let new = Regex::new(&tag).expect("the release is escaped").replace_all(&old, "${1}{{ node.talos }}${2}");
    if new != old {
        content.template = Some(new.into_owned());
    }
}

impl Replay {
    /// Starts from talforge's base. Where the tools' base differs from it, the first step makes up the difference.
    pub fn start(node: &str, base: &Base, talos: &Version) -> Result<Self, Diagnostics> {
        let own = Config::generate(base, talos)?;
        let mut replay = Self {
            node: node.into(),
            contract: base.contract,
            config: own.clone(),
            base: own,
            applied: Vec::new(),
            findings: Diagnostics::default(),
        };
        let theirs = Config::generate(base, &versions::of_tools(talos))?;
        let header = format!("# The source tool started from another base than talosctl {} does.\n", talos.contract());
        let step = Step::new(0, "base", Scope::Role, Content::clear(&header));
        if !Config::from_nodes(&theirs.to_nodes(), talos).is_ok_and(|(theirs, _)| replay.reach(&theirs, &step)) {
            let message = format!(
                "Talos {talos} cannot read the layout of contract {}, which the source gives it",
                base.contract
            );
            replay.findings.push(Diagnostic::error(Code::NOT_IMPORTED, message).node(node));
        }
        for applied in replay.applied.iter_mut().filter(|applied| applied.patch.is_json6902()) {
            let operations = for_any_release(&applied.step.content.text);
            applied.step.content.text =
                format!("{header}# Each value is added first, since later releases lack it.\n{operations}");
        }
        Ok(replay)
    }

    /// The legacy document so far, as talhelper's templates see it.
    pub fn data(&self) -> Value {
        Value::from_config(&self.config.legacy().to_node())
    }

    /// A step that does not apply is reported and left out.
    pub fn take(&mut self, step: Step) {
        for part in documents::split(step) {
            self.apply(part, None);
        }
    }

    /// Takes a step that a setting can stand for. [`Self::finish`] decides whether it does.
    pub fn take_built_in(&mut self, built_in: BuiltIn, step: Step) {
        self.apply(step, Some(built_in));
    }

    /// In the install document, it comes with topf's defaults.
    pub fn take_installer(&mut self, stage: u8, image: &str) {
        let step = |name, patch| Step::new(stage, name, Scope::Node, Content::clear(yaml::print(&[patch], 2)));
        if !self.contract.has(Capability::UnattendedInstall) {
            let patch = edit::nested(Place::INSTALLER.legacy, Node::string(image));
            return self.take_built_in(BuiltIn::Image, step("installer", patch));
        }
        let patch = |path, value| {
            let mut document = edit::document("UnattendedInstallConfig", []);
            edit::fill(&mut document, edit::nested(path, value));
            document
        };
        let mut no_wipe = step("keep-disk", patch("provisioning.wipe", Node::bool(false)));
        no_wipe.content.text.insert_str(0, "# Without this, an install wipes the whole disk first.\n");
        self.take_built_in(BuiltIn::Disk, Step { scope: Scope::Cluster, ..no_wipe });
        self.take_built_in(BuiltIn::Image, step("installer", patch("installer.image", Node::string(image))));
        // Last, since any patch to this document erases its selector.
        let selector = Node::string(talforge_config::install_disk_match(DEFAULT_DISK));
        self.take_built_in(BuiltIn::Disk, step("install-disk", patch("provisioning.diskSelector.match", selector)));
    }

    fn apply(&mut self, step: Step, built_in: Option<BuiltIn>) {
        let own = patched(&self.config, &step);
        // Only a merge that fails or warns is tried a second time, by the tools' rules.
        let is_clean = own.as_ref().is_ok_and(|(.., warnings)| warnings.is_empty());
        if !is_clean && self.rewrite(&step, own.as_ref().ok().map(|(config, ..)| config)) {
            return;
        }
        match own {
            Ok((config, patch, _)) => {
                self.config = config;
                self.applied.push(Applied { step, patch, built_in });
            }
            Err(errors) => {
                for error in errors.into_iter().filter(Diagnostic::is_error) {
                    let line = error.location.as_ref().and_then(Location::line).unwrap_or(1);
                    self.lose(Diagnostic::error(Code::NOT_IMPORTED, &error.message).at(&step.origin.locate(line)));
                }
            }
        }
    }

    /// Replaces a patch that the node's release refuses or merges differently with ones that give the tool's result.
    fn rewrite(&mut self, step: &Step, own: Option<&Config>) -> bool {
        let Some(theirs) =
            by_the_tools(&self.config, step).filter(|theirs| !own.is_some_and(|own| diff::is_same(own, theirs)))
        else {
            return false;
        };
        let comments =
            step.content.text.lines().take_while(|line| line.starts_with('#')).map(|line| format!("{line}\n"));
        let content = Content {
            text: comments.collect(),
            template: None,
            secret: step.content.secret.clone().map(Secret::changed),
        };
        let is_reached = self.reach(&theirs, &Step { content, ..step.clone() });
        if is_reached {
            let message = format!(
                "talosctl {} does not take this patch as it was meant, so it is rewritten",
                theirs.release().contract()
            );
            self.findings
                .push(Diagnostic::warning(Code::IMPORT_REWRITTEN, message).at(&step.origin.locate(1)).node(&self.node));
        }
        is_reached
    }

    /// Adds the steps that lead to `target`, or none. They start with the text of `like`.
    fn reach(&mut self, target: &Config, like: &Step) -> bool {
        let edits = delta::between(&self.config, target);
        let (mut config, mut applied) = (self.config.clone(), Vec::new());
        for edits in delta::rounds(&edits) {
            let mut step = like.clone();
            step.content.text += &yaml::print(&delta::patch(&edits, target.release()), 2);
            step.content.secret =
                step.content.secret.or(edits.iter().any(|edit| edit.is_secret_in(target)).then(Secret::default));
            let Ok((next, patch, _)) = patched(&config, &step) else { return false };
            config = next;
            applied.push(Applied { step, patch, built_in: None });
        }
        // `delta` leaves out what no patch can say, so the result must be checked.
        let is_reached = diff::is_same(&config, target);
        if is_reached {
            self.config = config;
            self.applied.extend(applied);
        }
        is_reached
    }

    /// Reports a patch that the project goes without.
    pub fn lose(&mut self, mut why: Diagnostic) {
        why.code = Some(Code::NOT_IMPORTED);
        why.message = format!("this patch is not carried over: {}", why.message);
        self.findings.push(why.node(&self.node));
    }

    /// Leaves to `settings` what they can say, and switches off those that a patch overrides.
    pub fn finish(mut self, settings: &mut Vec<Setting>) -> Replayed {
        let built_ins = self.applied.iter().enumerate().filter_map(|(index, step)| Some((index, step.built_in?)));
        let mut fragments = Vec::new();
        for (index, built_in) in built_ins {
            let patches = self.applied.iter().filter(|applied| applied.built_in.is_none());
            let mut texts = patches.map(|applied| &applied.step.content.text);
            if !texts.any(|text| built_in.places().iter().any(|place| Footprint::sets(text, *place))) {
                continue;
            }
            match built_in {
                BuiltIn::Disk => settings.retain(|setting| setting.key != "disk"),
                _ => set(settings, Setting::new(built_in.key(), Node::bool(false))),
            }
            // With the setting gone, whatever of the step the patches leave standing needs a fragment.
            fragments.extend(self.matters(index).then_some(index));
        }
        for index in fragments {
            self.applied[index].built_in = None;
        }
        let talos = self.settle_release(settings);
        for applied in &mut self.applied {
            follow_release(&mut applied.step.content, &talos);
        }
        let steps =
            self.applied.into_iter().filter(|applied| applied.built_in.is_none()).map(|applied| applied.step).collect();
        Replayed { talos, steps, config: self.config, findings: self.findings }
    }

    /// Whether the config would be another without this step.
    fn matters(&self, index: usize) -> bool {
        let mut config = self.base.clone();
        let mut others = self.applied.iter().enumerate().filter(|(other, _)| *other != index);
        others.any(|(_, applied)| config.apply(&applied.patch).is_err()) || config.to_yaml() != self.config.to_yaml()
    }

    /// A patch may name the installer of another release than the source says. Upgrades go to the installer.
    fn settle_release(&mut self, settings: &mut Vec<Setting>) -> Version {
        let stated = self.config.release().clone();
        let Some(image) = self.config.installer() else { return stated };
        let (talos, consequence) = match ImageRef::parse(image.str()).tag_as::<Version>() {
            Some(tag) if tag == stated => return stated,
            Some(tag) if tag.contract() == stated.contract() => (tag, "its `talos` follows the installer"),
            _ => {
                set(settings, installer::ignore_tag());
                (stated.clone(), "that rule is switched off for it")
            }
        };
        let message = format!("a patch names an installer that is not that of Talos {stated}, so {consequence}");
        self.findings.push(Diagnostic::warning(Code::IMPORT_INSTALLER, message).node(&self.node));
        set(settings, Setting::text("talos", &talos));
        talos
    }
}
