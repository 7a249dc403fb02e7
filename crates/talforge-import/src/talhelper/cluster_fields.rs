//! The typed fields at the top of `talconfig.yaml`.

use talforge_config::yaml::edit::{document, document_of, nested, renamed};
use talforge_config::yaml::{Kind, Node};
use talforge_config::{Code, Diagnostic, Location, Role, defaults};

use super::entry::{Entry, Field};
use super::talconfig::MANIFEST;
use super::typed::moved;
use super::variables::Secrecy;
use super::{Importer, Stage};
use crate::draft::{Content, Scope, Step};
use crate::replay::Replay;
use crate::vault::Secret;

const NETWORK: [(&str, &str); 3] =
    [("domain", "dnsDomain"), ("clusterPodNets", "podSubnets"), ("clusterSvcNets", "serviceSubnets")];
const FLANNEL: &str = "KubeFlannelCNIConfig";

impl Importer<'_, '_> {
    pub(super) fn cluster_fields(&mut self, entry: &Entry, replay: &mut Replay) {
        let root = std::rc::Rc::clone(&self.source.root);
        let field = |key| {
            Field::of(&root, key, Scope::Cluster).filter(|field| !field.is_empty() && field.value.text() != Some(""))
        };
        let is_control_plane = entry.role == Role::ControlPlane;
        let for_control_planes =
            |key| if is_control_plane { field(key).map(|field| Field { scope: Scope::Role, ..field }) } else { None };

        let network = NETWORK.iter().filter_map(|(key, to)| Some((field(key)?, to)));
        let network: Vec<_> = network.map(|(field, to)| (renamed(field.key, to), field.value.clone())).collect();
        if self.is_alpha_layout {
            self.alpha_layout(entry.role, replay);
            self.alpha_cni(field("cniConfig"), is_control_plane, replay);
        } else {
            self.aescbc_key(replay);
            self.take_at(replay, "cni", field("cniConfig"), "cluster.network.cni");
        }
        if let Some(first) = NETWORK.iter().find_map(|(key, _)| field(key)) {
            let patch = if self.is_alpha_layout {
                document_of("KubeNetworkConfig", network)
            } else {
                nested("cluster.network", Node::new(Kind::Map(network)))
            };
            self.take(replay, "cluster-network", first, vec![patch]);
        }
        self.take_at(replay, "machine-cert-sans", field("additionalMachineCertSans"), "machine.certSANs");
        match for_control_planes("additionalApiServerCertSans") {
            Some(sans) if self.is_alpha_layout => self.without_effect(sans.key),
            sans => self.take_at(replay, "api-server-cert-sans", sans, "cluster.apiServer.certSANs"),
        }
        let scheduling =
            ["allowSchedulingOnControlPlanes", "allowSchedulingOnMasters"].into_iter().filter_map(for_control_planes);
        let scheduling = scheduling.into_iter().find(|field| self.flag(Some(field.value)));
        self.take_at(replay, "scheduling", scheduling, "cluster.allowSchedulingOnControlPlanes");
        if let Some(field) = field("inlineManifests") {
            match self.with_includes(field, &[MANIFEST], "contents") {
                Ok(manifests) => self.take(
                    replay,
                    "inline-manifests",
                    field,
                    vec![moved(field, "cluster.inlineManifests", manifests)],
                ),
                Err(error) => replay.lose(error),
            }
        }
    }

    pub(super) fn without_effect(&mut self, key: &Node) {
        let message = format!(
            "talhelper writes nothing for `{}` on Talos {}, so it is left out",
            key.text().unwrap_or_default(),
            self.talos.contract()
        );
        self.findings.push(Diagnostic::warning(Code::IMPORT_IGNORED, message).at(&key.location));
    }

    /// Applies a patch that holds a key of the bundle, and so is secret.
    fn take_key(&mut self, replay: &mut Replay, name: &str, scope: Scope, patch: &[Node]) {
        let content =
            Content { secret: Some(Secret::default()), ..Content::clear(talforge_config::yaml::print(patch, 2)) };
        replay.take(Step::new(Stage::Layout as u8, name, scope, content));
    }

    /// Secrets that were written to etcd with the older key must stay readable.
    fn aescbc_key(&mut self, replay: &mut Replay) {
        if !self.bundle.secrets.aescbc_secret.is_empty() {
            let patch = nested("cluster.aescbcEncryptionSecret", Node::string(&self.bundle.secrets.aescbc_secret));
            self.take_key(replay, "aescbc-key", Scope::Cluster, &[patch]);
        }
    }

    /// Adds what the alpha release's base had beyond that of the contract which the project keeps.
    fn alpha_layout(&mut self, role: Role, replay: &mut Replay) {
        let version = self.source.variables.splice(
            self.kubernetes.to_string(),
            Secrecy::Clear,
            Some("{{ node.kubernetes }}".into()),
        );
        let parts =
            [(Scope::Cluster, include_str!("alpha_all.yaml")), (Scope::Role, include_str!("alpha_controlplane.yaml"))];
        for (scope, text) in
            parts.into_iter().filter(|(scope, _)| *scope == Scope::Cluster || role == Role::ControlPlane)
        {
            let text = text.replace("KUBERNETES", &version);
            let content = Content {
                template: self.source.variables.template(&text),
                ..Content::clear(self.source.variables.read(&text))
            };
            replay.take(Step::new(Stage::Layout as u8, "alpha-layout", scope, content));
        }
        if role == Role::ControlPlane {
            // The release calls this key `key2`. Under another name, etcd's data could no longer be read.
            let keys = serde_json::json!([{"name": "key1", "secret": self.bundle.secrets.secretbox_secret}]);
            let config = serde_json::json!({"resources": [{"resources": ["secrets"], "providers": [{"secretbox": {"keys": keys}}]}]});
            // The delete keeps this the only key under a contract whose base has one.
            let bodies = [("$patch", Node::plain("delete")), ("config", Node::from_json(&config))];
            let patch = bodies.map(|body| document("KubeEtcdEncryptionConfig", [body]));
            self.take_key(replay, "etcd-key", Scope::Role, &patch);
        }
    }

    fn alpha_cni(&mut self, cni: Option<Field>, is_control_plane: bool, replay: &mut Replay) {
        let place = cni.map_or_else(Location::generated, |cni| cni.key.location.clone());
        let name = cni.map_or("flannel".into(), |cni| self.read(cni.value.get("name")));
        if let Some(cni) = cni
            && name == "custom"
        {
            self.take_at(replay, "cni", Field::of(cni.value, "urls", Scope::Cluster), "cluster.extraManifests");
        }
        if name == "flannel" && is_control_plane {
            let options = cni.and_then(|cni| cni.value.get("flannel"));
            let options = ["extraArgs", "kubeNetworkPoliciesEnabled"]
                .into_iter()
                .filter_map(|key| Some((key, options?.get(key)?.clone())));
            let body = [
                ("backendType", Node::plain(defaults::FLANNEL_BACKEND)),
                ("backendPort", Node::int(defaults::FLANNEL_PORT)),
            ]
            .into_iter()
            .chain(options);
            replay.take(self.step(Stage::Layout, "flannel", Scope::Role, &place, vec![document(FLANNEL, body)]));
        } else if name == "flannel" && cni.is_some() {
            let message =
                format!("talhelper also gives workers a {FLANNEL}, which Talos refuses there, so they get none");
            self.findings.push(Diagnostic::warning(Code::IMPORT_IGNORED, message).at(&place));
        }
    }
}
