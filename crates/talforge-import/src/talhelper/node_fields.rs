//! The typed fields of a node, and of `controlPlane` and `worker`.

use std::collections::HashSet;

use talforge_config::defaults::LOAD_BALANCER_EXCLUSION;
use talforge_config::yaml::edit::{self, StandsAt, deletion, document, document_of, nested};
use talforge_config::yaml::{Kind, Node};
use talforge_config::{Capability, Diagnostic, Place, Role};
use talforge_migrate::links;

use super::entry::{Entry, Field};
use super::image::Image;
use super::talconfig::{FILE, RULE, SERVICE, USER_VOLUME, VOLUME};
use super::typed::{moved, picked};
use super::variables::Secrecy;
use super::{Importer, Stage};
use crate::draft::{Content, Origin, Scope, Setting, Step};
use crate::gotemplate::Value;
use crate::keys::KeyTable;
use crate::remarks;
use crate::replay::{BuiltIn, Replay};

fn under(field: Field, key: &str, value: Node) -> (Node, Node) {
    (edit::renamed(field.key, key), value)
}

impl Importer<'_, '_> {
    fn has_network_documents(&self) -> bool {
        self.contract.has(Capability::MultidocNetwork)
    }

    /// The installer, the disk and the hostname: each both as a step, for the replay, and as a setting.
    pub(super) fn built_ins(
        &mut self,
        entry: &Entry,
        name: &str,
        image: &Image,
        replay: &mut Replay,
        settings: &mut Vec<Setting>,
    ) {
        replay.take_installer(Stage::NodeFields as u8, &image.installer);
        if let Some(disk) = entry.own("installDisk").filter(|disk| !self.read(Some(disk.value)).is_empty()) {
            let patch = moved(disk, "machine.install.disk", disk.value.clone());
            replay.take_built_in(
                BuiltIn::Disk,
                self.step(Stage::NodeFields, "install-disk", Scope::Node, &disk.key.location, vec![patch]),
            );
            settings.push(self.setting("disk", entry.node, "installDisk"));
        }
        let hostname = if self.flag(entry.node.get("ignoreHostname")) { None } else { entry.own("hostname") };
        let Some(hostname) = hostname else {
            settings.push(Setting::new("hostname", Node::bool(false)).at(remarks::place(entry.node, "ignoreHostname")));
            return;
        };
        let patch = if self.has_network_documents() {
            document("HostnameConfig", [("auto", Node::string("off")), ("hostname", hostname.value.clone())])
        } else {
            nested(Place::HOSTNAME.legacy, hostname.value.clone())
        };
        replay.take_built_in(
            BuiltIn::Hostname,
            self.step(Stage::NodeFields, "hostname", Scope::Node, &hostname.key.location, vec![patch]),
        );
        if self.read(Some(hostname.value)) != name || image.platform.facts().names_machines {
            settings.push(self.setting("hostname", entry.node, "hostname"));
        }
    }

    pub(super) fn node_fields(&mut self, entry: &Entry, image: &Image, replay: &mut Replay) {
        if let Some(selector) = entry.own("installDiskSelector") {
            self.take(
                replay,
                "install-disk-selector",
                selector,
                vec![moved(selector, "machine.install.diskSelector", selector.value.clone())],
            );
        }
        self.take_at(
            replay,
            "kernel-arguments",
            image.kernel_arguments(entry, self),
            "machine.install.extraKernelArgs",
        );
        self.take_at(replay, "cert-sans", entry.own("certSANs"), "machine.certSANs");
        self.take_at(
            replay,
            "cert-sans",
            self.inherited(entry, "certSANs", "overrideMachineCertSANs"),
            "machine.certSANs",
        );
        self.take_at(replay, "disks", self.field(entry, "machineDisks"), "machine.disks");
        self.take_at(replay, "kernel-modules", self.field(entry, "kernelModules"), "machine.kernel.modules");
        self.take_at(replay, "taints", self.field(entry, "nodeTaints"), "machine.nodeTaints");
        if let Some(field) = self.field(entry, "machineFiles").filter(|field| !field.is_empty()) {
            match self.with_includes(field, &[FILE], "content") {
                Ok(files) => self.take(replay, "files", field, vec![moved(field, "machine.files", files)]),
                Err(error) => replay.lose(error),
            }
        }
        self.resolver(entry, replay);
        self.interfaces(entry, replay);
        self.metadata(entry, replay);
        self.firewall(entry, replay);
        self.records(replay, self.field(entry, "extensionServices"), "ExtensionServiceConfig", &[SERVICE]);
        self.records(replay, self.field(entry, "volumes"), "VolumeConfig", &[VOLUME]);
        self.records(replay, self.field(entry, "userVolumes"), "UserVolumeConfig", &[VOLUME, USER_VOLUME]);
    }

    fn resolver(&mut self, entry: &Entry, replay: &mut Replay) {
        let servers = self.field(entry, "nameservers").filter(|field| !field.is_empty());
        let no_search = self.field(entry, "disableSearchDomain");
        if !self.has_network_documents() {
            self.take_at(replay, "nameservers", servers, "machine.network.nameservers");
            return self.take_at(replay, "search-domain", no_search, "machine.network.disableSearchDomain");
        }
        let Some(narrowest) = servers.into_iter().chain(no_search).max_by_key(|field| field.scope) else { return };
        let address = |item| edit::wrapped(item, "address");
        let servers = servers.map(|field| under(field, "nameservers", Node::seq(field.items().map(address))));
        let flag = no_search.map_or((Node::string("disableDefault"), Node::bool(false)), |field| {
            under(field, "disableDefault", field.value.clone())
        });
        let search = (Node::string("searchDomains"), Node::new(Kind::Map(vec![flag])));
        self.take(
            replay,
            "resolver",
            narrowest,
            vec![document_of("ResolverConfig", servers.into_iter().chain([search]))],
        );
    }

    fn interfaces(&mut self, entry: &Entry, replay: &mut Replay) {
        let Some(field) = self.field(entry, "networkInterfaces").filter(|field| !field.is_empty()) else { return };
        let mut legacy = [moved(field, "machine.network.interfaces", field.value.clone())];
        self.prune(&mut legacy);
        let devices = edit::get(&legacy[0], "machine.network.interfaces").map_or(&[][..], Node::items);
        if !self.has_network_documents() {
            let mut seen = HashSet::new();
            let identity = |device: &Node| {
                ["interface", "deviceSelector"]
                    .map(|key| device.get(key).map(|value| self.filled(value).0.to_json().to_string()))
            };
            // A merge would fold devices of one name into one, which talhelper does not.
            let patch = if devices.iter().all(|device| seen.insert(identity(device))) {
                legacy[0].clone()
            } else {
                Node::seq([Node::map([
                    ("op", Node::plain("add")),
                    ("path", Node::plain("/machine/network/interfaces")),
                    ("value", Node::seq(devices.to_vec())),
                ])])
            };
            return self.take(replay, "interfaces", field, vec![patch]);
        }
        let converted = links::convert(devices, &links::Style::talhelper(&|text| self.source.variables.read(text)));
        for key in &converted.lost {
            self.without_effect(key);
        }
        self.take(replay, "links", field, converted.documents);
    }

    /// Labels and annotations may be Go templates over the config so far.
    fn metadata(&mut self, entry: &Entry, replay: &mut Replay) {
        let data = replay.data();
        let labels = self.field(entry, "nodeLabels");
        let has_exclusion = entry.role == Role::ControlPlane && self.contract.has(Capability::LoadBalancerExclusion);
        if let Some(labels) =
            labels.filter(|labels| has_exclusion && labels.value.get(LOAD_BALANCER_EXCLUSION).is_none())
        {
            let patch = talforge_config::yaml::print(
                &[nested("machine.nodeLabels", Node::map([(LOAD_BALANCER_EXCLUSION, deletion())]))],
                2,
            );
            let text = format!("# In talhelper, a control plane with labels of its own lost this one.\n{patch}");
            replay.take(Step::new(Stage::NodeFields as u8, "load-balancer-label", labels.scope, Content::clear(text)));
        }
        for (name, key, field) in
            [("labels", "nodeLabels", labels), ("annotations", "nodeAnnotations", self.field(entry, "nodeAnnotations"))]
        {
            let Some(field) = field.filter(|field| !field.is_empty()) else { continue };
            match self.run_in_values(field.value, &data, replay) {
                Ok((values, is_expanded)) => {
                    let patch = moved(field, &format!("machine.{key}"), values);
                    replay.take(Step {
                        is_expanded,
                        ..self.step(Stage::NodeFields, name, field.scope, &field.key.location, vec![patch])
                    });
                }
                Err(error) => replay.lose(error),
            }
        }
    }

    /// The map with its templates run, and whether it had any. Each result is spliced in as a variable, which keeps its
    /// translation at hand.
    fn run_in_values(&mut self, map: &Node, data: &Value, replay: &mut Replay) -> Result<(Node, bool), Diagnostic> {
        let mut map = map.clone();
        edit::expand(&mut map, StandsAt::Anchor);
        let mut is_expanded = false;
        let Kind::Map(entries) = &mut map.kind else { return Ok((map, false)) };
        for (_, value) in entries {
            let Some(text) = value.text().filter(|text| self.source.variables.read(text).contains("{{")) else {
                continue;
            };
            let content = self.run_inline(text, data, &Origin::Field(value.location.clone()), replay)?;
            let secrecy = if content.secret.is_some() { Secrecy::Private } else { Secrecy::Clear };
            let template = content.template.map(|template| format!("\"{template}\""));
            *value = Node::string(self.source.variables.splice(content.text, secrecy, template)).at(&value.location);
            is_expanded = true;
        }
        Ok((map, is_expanded))
    }

    fn firewall(&mut self, entry: &Entry, replay: &mut Replay) {
        let Some(field) = self.field(entry, "ingressFirewall") else { return };
        let action = Field::of(field.value, "defaultAction", field.scope)
            .map(|action| under(action, "ingress", action.value.clone()));
        let rules = Field::of(field.value, "rules", field.scope).into_iter().flat_map(Field::items);
        let rules = rules.map(|rule| document_of("NetworkRuleConfig", picked(rule, &[RULE])));
        self.take(
            replay,
            "firewall",
            field,
            [document_of("NetworkDefaultActionConfig", action)].into_iter().chain(rules).collect(),
        );
    }

    /// Each record is a fragment, so that nodes share the ones that they have in common.
    fn records(&mut self, replay: &mut Replay, field: Option<Field>, kind: &str, tables: &[KeyTable]) {
        let Some(field) = field else { return };
        for record in field.items() {
            let name =
                self.source.variables.without_encrypted(record.get("name").and_then(Node::text).unwrap_or_default());
            let name = format!("{}-{}", crate::footprint::topic(&[kind.to_owned()]), name.to_lowercase());
            self.take(replay, &name, field, vec![document_of(kind, picked(record, tables))]);
        }
    }
}
