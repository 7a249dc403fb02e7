//! Takes the hostname, the install disk and the installer out of a finished config, and makes settings of them.

use talforge_config::yaml::{Node, edit};
use talforge_config::{
    Capability, Code, Config, Contract, Diagnostic, Diagnostics, ImageRef, LEGACY, Place, disk_selector,
};

use super::Member;
use crate::delta::Edit;
use crate::draft::{Setting, set};
use crate::installer::{self, Build};

const HOSTNAME: &str = "HostnameConfig";
const INSTALL: &str = "UnattendedInstallConfig";

/// A config's documents, each with its kind.
struct Documents(Vec<(String, Node)>);

impl Documents {
    /// Removes the text at `path` from the document of this kind.
    fn take(&mut self, kind: &str, path: &str) -> Option<String> {
        let (_, document) = self.0.iter_mut().find(|(own, _)| own == kind)?;
        let text = edit::get(document, path)?.text()?.to_owned();
        // `edit::remove` would also take a map that this leaves empty. The base may have that map, and a fragment would
        // then be made to delete it.
        let (parents, key) = path.rsplit_once('.')?;
        edit::map_at(document, parents.split('.'))?.retain(|(own, _)| own.text() != Some(key));
        Some(text)
    }

    fn remove(&mut self, kind: &str) {
        self.0.retain(|(own, _)| own != kind);
    }
}

/// The settings, and the config that fragments must then give. What is not in the contract's own form stays in that.
pub fn take(
    member: &Member,
    name: &str,
    contract: Contract,
    with_settings: bool,
    findings: &mut Diagnostics,
) -> Result<(Vec<Setting>, Config), Diagnostics> {
    let config = &member.config;
    let mut documents =
        Documents(config.documents().iter().map(|own| (own.kind().to_owned(), own.to_node())).collect());
    let hostname = if with_settings { hostname(config, contract, &mut documents) } else { None };
    let (disk, image) = if with_settings { install(config, contract, &mut documents) } else { (None, None) };

    let (build, mut settings) = image_settings(member, name, findings);
    let is_uninstalled = contract.has(Capability::UnattendedInstall)
        && config.find(INSTALL, "").is_none()
        && !config.legacy().get("machine.install").is_set();
    if image.is_none() && !is_uninstalled {
        set(&mut settings, Setting::new("image", Node::bool(false)));
    }
    settings.extend(disk.map(|disk| Setting::text("disk", disk)));
    settings.extend(match hostname {
        None => Some(Setting::new("hostname", Node::bool(false))),
        Some(hostname) if hostname == name && !build.platform.facts().names_machines => None,
        Some(hostname) => Some(Setting::text("hostname", hostname)),
    });
    let documents: Vec<Node> = documents.0.into_iter().map(|(_, document)| document).collect();
    Ok((settings, Config::from_nodes(&documents, config.release())?.0))
}

/// Takes the hostname out, if the setting `hostname` would write it back in just this form.
fn hostname(config: &Config, contract: Contract, documents: &mut Documents) -> Option<String> {
    let own = config.view(HOSTNAME, "");
    if !contract.has(Capability::MultidocNetwork) {
        return config.find(HOSTNAME, "").is_none().then(|| documents.take(LEGACY, Place::HOSTNAME.legacy))?;
    }
    let name = Some(own.get("hostname").str()).filter(|name| !name.is_empty() && own.get("auto").str() == "off")?;
    // The base's own document takes its place, so that no fragment is made for it.
    documents.remove(HOSTNAME);
    documents.0.push((HOSTNAME.into(), edit::document(HOSTNAME, [("auto", Node::plain("stable"))])));
    Some(name.to_owned())
}

/// Takes the disk and the installer out, if the config has them only in the layout that the contract writes.
fn install(config: &Config, contract: Contract, documents: &mut Documents) -> (Option<String>, Option<String>) {
    let (legacy, own) = (config.legacy().get("machine.install"), config.view(INSTALL, ""));
    match (contract.has(Capability::UnattendedInstall), legacy.is_set(), config.find(INSTALL, "").is_some()) {
        (false, true, false) => {
            let disk = (!legacy.get("diskSelector").is_set())
                .then(|| documents.take(LEGACY, "machine.install.disk"))
                .flatten();
            (disk, documents.take(LEGACY, Place::INSTALLER.legacy))
        }
        (true, false, true) => {
            let selector = own.get("provisioning.diskSelector.match").str();
            let image = (!selector.is_empty()).then(|| documents.take(INSTALL, "installer.image")).flatten();
            let disk = selector.split('"').nth(1).filter(|disk| disk_selector(disk) == selector);
            let provisioning = serde_json::json!({"diskSelector": {"match": selector}, "wipe": false});
            let is_plain = own.children().len() == 4 && own.get("provisioning").to_node().to_json() == provisioning;
            // The setting `disk` writes the whole document, so it can only stand for one that says nothing else.
            if disk.is_none() || !is_plain {
                return (None, image);
            }
            documents.remove(INSTALL);
            (disk.map(str::to_owned), image)
        }
        _ => (None, None),
    }
}

/// The settings that give the node's installer. What a running node says of itself counts for more than its config.
fn image_settings(member: &Member, name: &str, findings: &mut Diagnostics) -> (Build, Vec<Setting>) {
    let (talos, running) = (member.config.release(), member.finished.running.as_ref());
    let written = member.config.installer().map(|image| image.str());
    let mut build = written.and_then(Build::parse).unwrap_or_default();
    build.platform = running.and_then(|running| running.platform).unwrap_or(build.platform);
    let booted = running.and_then(|running| running.schematic.clone()).filter(|booted| *booted != build.schematic);
    build.schematic = booted.clone().unwrap_or(build.schematic);
    let mut warn = |message: String, help: &str| {
        findings.push(Diagnostic::warning(Code::IMPORT_INSTALLER, message).help(help).node(name))
    };
    let Some(written) = written else { return (build.clone(), build.settings(&build.installer(talos), talos)) };
    let has_own_tag = ImageRef::parse(written).tag_as().as_ref() == Some(talos);
    if running.is_some() && (!has_own_tag || booted.is_some()) {
        // Upgrades go to the project's installer. The config's would take the node back, or take its extensions away.
        warn(
            "the config names another installer than the one that the node runs, so the project takes the node's"
                .into(),
            "`talforge apply` writes it into the config",
        );
        let current = if booted.is_some() {
            build.installer(talos)
        } else {
            format!("{}:{talos}", ImageRef::parse(written).name)
        };
        return (build.clone(), build.settings(&current, talos));
    }
    let mut settings = build.settings(written, talos);
    if !has_own_tag {
        warn(
            format!("the installer is not that of Talos {talos}, so that rule is switched off"),
            "make `talos` and `image` agree before an upgrade",
        );
        settings.push(installer::ignore_tag());
    }
    (build, settings)
}

/// Beside a fragment's hostname, talforge turns the base's `auto` off, unless a fragment repeats it.
pub fn kept_auto(config: &Config) -> Vec<Edit> {
    match config.find(HOSTNAME, "") {
        Some(own) if !own.view().get("hostname").is_zero() && own.view().get("auto").str() == "stable" => {
            vec![Edit::whole(own).child("auto").setting(&Node::plain("stable"))]
        }
        _ => Vec::new(),
    }
}
