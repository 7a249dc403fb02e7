//! Observations that are made up, for testing the planner alone.

use talforge_api::{EtcdData, MachineStatus, Stage};
use talforge_config::{Component, ReleaseImage};

use super::lab::Draft;
use crate::Observation;
use crate::kubernetes::{KubeNode, StaticPod};
use crate::observe::{Etcd, Identity, KubeView, Member, Observed, Running, State};

/// What a healthy cluster reports when it runs exactly this project. The first node leads.
pub(crate) fn running(draft: &Draft) -> Observation {
    let (project, targets) = (draft.project(), draft.targets());
    let (mut etcd, mut view, mut nodes) = (Etcd::default(), KubeView::default(), Vec::new());
    for (id, node) in (1..).zip(project.nodes.iter().filter(|node| !node.pool)) {
        let (name, target) = (node.name.clone(), targets.get(&node.name).unwrap());
        let machine = Running {
            release: target.talos.clone(),
            schematic: ReleaseImage::<talforge_config::Version>::parse(target.installer.as_ref().unwrap())
                .unwrap()
                .schematic()
                .map(|id| id.to_string()),
            boot_id: "boot".to_owned(),
            status: MachineStatus { stage: Stage::Running, ready: true, unmet: Vec::new() },
            hostname: Some(name.clone()),
            nodename: Some(name.clone()),
            config: Ok(target.config.clone()),
            unsaved: false,
            identity: Identity::Matches,
            platform: Some(node.settings.platform),
            config_source: None,
            container: false,
            installed: true,
            lacks_state_key: false,
            disks: Vec::new(),
            volumes: Vec::new(),
            secure_boot: Some(false),
            etcd_gave_up: false,
            wanted_pods: Vec::new(),
            etcd_data: name.starts_with("cp").then_some(EtcdData::Present),
        };
        if name.starts_with("cp") {
            etcd.members.push(Member {
                id,
                name: name.clone(),
                machine: Some(name.clone()),
                hosts: Vec::new(),
                learner: false,
                leader: id == 1,
                healthy: true,
            });
            view.pods.extend(Component::ALL[..3].iter().map(|component| StaticPod {
                node: name.clone(),
                app: component.to_string(),
                image: component.image(&target.config).unwrap().reference,
                ready: true,
                ..StaticPod::default()
            }));
        }
        nodes.push(Observed {
            kube: Some(KubeNode {
                name: name.clone(),
                ready: true,
                kubelet: node.settings.kubernetes.to_string(),
                ..KubeNode::default()
            }),
            hostname: Some(name.clone()),
            drains: true,
            name,
            role: node.role,
            address: String::new(),
            selected: true,
            turn: project.policy().unwrap().turn(&node.groups),
            max_unavailable: node.settings.max_unavailable,
            is_endpoint: false,
            state: State::Configured(Box::new(machine)),
        });
    }
    let goals = crate::status::Goals::of(&project, &project.nodes.iter().collect::<Vec<_>>()).into();
    Observation {
        nodes,
        etcd: Some(etcd),
        kubernetes: Ok(view),
        sign_of_quorum: None,
        earlier_life: None,
        manifests: None,
        deprecated: None,
        is_restored: false,
        goals,
        policy: project.policy().unwrap().clone(),
    }
}
