//! A second look, at the bootstrap manifests. It takes many calls, so only a plan that has a use for it gets one.

use futures::future::join_all;
use talforge_api::{Manifest, with_causes};
use talforge_config::diff::Pair;
use talforge_config::{Component, Config};

use super::forecast::Forecast;
use super::{Observation, Observed};
use crate::kubernetes::{Leftovers, ObjectChange, ObjectId};
use crate::{Action, Cluster, Plan, Request, plan};

/// What the cluster's objects are like, beside the manifests as a plan leaves them.
#[derive(Clone, Default)]
pub(crate) struct Survey {
    pub changes: Vec<ObjectChange>,
    /// What else a sync may change, in words.
    pub unknown: Vec<String>,
    pub leftovers: Leftovers,
    /// Why a leftover might be wanted after all. Then there is none to delete.
    pub doubt: Option<String>,
}

/// The objects of all control planes: each creates and lists its own, and their configs may differ.
#[derive(Default)]
pub(crate) struct Wanted {
    pub objects: Vec<ObjectId>,
    /// Those that they have now.
    former: Vec<ObjectId>,
    /// Why `objects` may lack some.
    pub doubt: Option<String>,
}

/// One control plane's manifests, now and after a plan.
struct Outlook {
    present: Vec<Manifest>,
    forecast: Forecast,
    /// Talos is going to make its own anew, and nothing tells how.
    remakes_built_in: bool,
}

impl Cluster {
    /// Observes and plans. It changes nothing.
    pub async fn plan(&self, request: &Request) -> (Observation, Plan) {
        let mut seen = self.observe_for(request).await;
        let draft = plan(request, &seen);
        (seen.manifests, seen.deprecated) =
            tokio::join!(Box::pin(self.survey(request, &draft, &seen)), Box::pin(self.deprecated_apis(&draft)));
        let plan = if seen.manifests.is_some() || seen.deprecated.is_some() { plan(request, &seen) } else { draft };
        (seen, plan)
    }

    async fn survey(&self, request: &Request, draft: &Plan, seen: &Observation) -> Option<Survey> {
        let Request::Apply { targets, .. } = request else { return None };
        let sync = draft.steps().find(|step| matches!(step.action, Action::SyncManifests));
        if sync.is_none() && !targets.prunes || seen.kubernetes.is_err() {
            return None;
        }
        let is_source = |node: &Observed| sync.map_or(node.selected, |step| step.node == node.name);
        let source = seen.control_planes().position(is_source)?;
        let outlooks = self.outlooks(seen, draft).await;
        let wanted = Wanted::of(seen, &outlooks);

        let mut survey = Survey::default();
        match self.kubernetes.leftovers(&wanted.objects, &wanted.former).await {
            Ok(leftovers) if wanted.doubt.is_none() => survey.leftovers = leftovers,
            Ok(leftovers) if leftovers.doomed.is_empty() && leftovers.kept.is_empty() => {}
            Ok(_) => survey.doubt = wanted.doubt,
            Err(error) => survey.doubt = Some(error.to_string()),
        }
        if sync.is_some() || !survey.leftovers.doomed.is_empty() {
            let previewed = match outlooks.get(source)? {
                Ok(outlook) => self.preview(outlook, &mut survey).await,
                Err(reason) => Err(reason.clone()),
            };
            survey
                .unknown
                .extend(previewed.err().map(|reason| format!("any object, since the preview failed: {reason}")));
        }
        Some(survey)
    }

    async fn preview(&self, outlook: &Outlook, survey: &mut Survey) -> Result<(), String> {
        let changes = self.kubernetes.preview_manifests(&outlook.forecast.objects).await;
        survey.changes = changes.map_err(|error| error.to_string())?;
        survey.unknown.extend(outlook.forecast.gaps.iter().map(|gap| format!("the objects of {gap}")));
        if outlook.remakes_built_in {
            survey.unknown.push("Talos's own objects, which it makes anew after this plan's earlier steps".to_owned());
        }
        Ok(())
    }

    /// What the control planes want now.
    pub(crate) async fn wanted_objects(&self) -> Wanted {
        let seen = self.observe().await;
        Wanted::of(&seen, &self.outlooks(&seen, &Plan::default()).await)
    }

    /// For each control plane, or why it cannot be told.
    async fn outlooks(&self, seen: &Observation, plan: &Plan) -> Vec<Result<Outlook, String>> {
        join_all(seen.control_planes().map(|node| self.outlook(node, plan))).await
    }

    async fn outlook(&self, node: &Observed, plan: &Plan) -> Result<Outlook, String> {
        let unasked = || format!("{} does not tell of its manifests", node.name);
        let (running, machine) = node.running().zip(self.machine(&node.name)).ok_or_else(unasked)?;
        let old = running.config.as_ref().map_err(|_| unasked())?;
        let present = machine.client().manifests_by_source().await;
        let present = present.map_err(|error| format!("{}: {}", unasked(), with_causes(&error)))?;

        let (mut new, mut remakes_built_in) = (old, false);
        for step in plan.steps().filter(|step| step.node == node.name) {
            match &step.action {
                Action::Configure { config, .. } | Action::UpgradeComponent { config, .. } => new = &config.0,
                Action::Upgrade { from, to, .. } => remakes_built_in |= from != to,
                _ => {}
            }
        }
        remakes_built_in |= Pair { old: &with_proxy_of(new, old), new }.touches_built_in_manifests(&running.release);
        Ok(Outlook { forecast: Forecast::new(&present, old, new), present, remakes_built_in })
    }
}

/// `config` with the other's kube-proxy image, which is the one setting whose effect is foreseen.
fn with_proxy_of(other: &Config, config: &Config) -> Config {
    let image = Component::Proxy.image(other).filter(|image| Component::Proxy.image(config).as_ref() != Some(image));
    image.and_then(|image| Component::Proxy.with_image(config, &image).ok()).unwrap_or_else(|| config.clone())
}

impl Wanted {
    fn of(seen: &Observation, outlooks: &[Result<Outlook, String>]) -> Self {
        let mut wanted = Self::default();
        let mut doubts = Vec::new();
        for (node, outlook) in seen.control_planes().zip(outlooks) {
            match outlook {
                Ok(Outlook { present, forecast, .. }) => {
                    wanted.objects.extend(forecast.objects.iter().map(ObjectId::of));
                    wanted.former.extend(present.iter().flat_map(|manifest| &manifest.objects).map(ObjectId::of));
                    doubts.extend(forecast.gaps.iter().map(|gap| format!("{} has {gap}", node.name)));
                }
                Err(reason) => doubts.push(reason.clone()),
            }
        }
        let unlisted = |name: &str| format!("the control plane {name} is not in the project");
        doubts.extend(seen.unlisted_members().map(|member| unlisted(member.label())));
        doubts.extend(seen.etcd.is_none().then(|| "etcd does not list its members".to_owned()));
        Self { doubt: doubts.into_iter().next(), ..wanted }
    }
}
