//! What holds the old value where no rotation reaches.

use talforge_config::count;
use talforge_secrets::rotation::Secret;

use super::Underway;
use crate::plan::{Action, Permission};
use crate::{Observation, Plan};

pub(super) fn add(plan: &mut Plan, underway: &Underway, seen: &Observation) {
    let secret = underway.secret;
    let (holders, loss): (&[&str], _) = match secret {
        Secret::TalosCa => (
            &[
                "every talosconfig but the project's own stops working; `talforge talosconfig` issues new ones",
                "pods that use the Talos API need a restart, unless they read their credentials anew",
            ],
            Some("can no longer be reached over the Talos API"),
        ),
        Secret::KubernetesCa => (
            &[
                "every kubeconfig but the project's own stops working; `talforge kubeconfig` issues new ones",
                "pods that call the Kubernetes API trust only the old CA, and lose it when the control planes use the new one; \
                restart them from then on, the CNI, kube-proxy and CoreDNS first, as with `kubectl rollout restart`",
            ],
            Some("are cut off from Kubernetes"),
        ),
        Secret::ServiceAccount => (
            &[
                "pods that read their token only once need a restart",
                "Secrets of the type kubernetes.io/service-account-token have to be made anew, and whatever checks tokens outside \
                the cluster needs the new public key",
            ],
            None,
        ),
        Secret::EtcdKey => (&[], None),
        Secret::Tokens => (&[], Some("lose their Talos API within a day, or at their next boot")),
    };
    for holder in holders {
        plan.notice(None, holder);
    }
    plan.notice(
        None,
        "snapshots and rendered configs from before have the old value; keep the old bundle for those snapshots",
    );
    let Some(loss) = loss else { return };
    for pool in &seen.goals.pools {
        plan.notice(&pool.name, "its user data has the old value; make it again with `talforge userdata`");
    }
    let others = seen.kubernetes.iter().flat_map(|view| &view.strangers).count();
    let first = plan.steps_mut().find(|step| matches!(step.action, Action::Rotate { .. } | Action::AwaitStore { .. }));
    if let Some(step) = first.filter(|_| others > 0) {
        step.allow.insert(Permission::Disrupt);
        step.remarks.push(format!(
            "the cluster has {} of pools or outside the project; such machines keep the old value and {loss}, so replace them",
            count(others, "Node")
        ));
    }
}
