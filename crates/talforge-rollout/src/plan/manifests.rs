//! Saying what a sync of the bootstrap manifests does, and planning to prune what has left them.

use std::collections::BTreeMap;

use serde::Serialize;

use super::apply::Planner;
use super::{Action, Pace, Step};
use crate::kubernetes::{Kept, ObjectChange, Outcome};
use crate::observe::Survey;

/// A remark names this many objects or fields. The JSON has them all.
const NAMED: usize = 8;
const NOT_OPTED_IN: &str = "the project does not set `manifests: {prune: true}`";

/// What a sync does to the cluster's objects.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub changes: Vec<ObjectChange>,
    /// What has left the manifests, and is not deleted.
    pub left_behind: Vec<Kept>,
    /// What the two lists may lack, in words.
    pub unknown: Vec<String>,
}

impl Planner<'_> {
    /// Adds the last sync if one is due, and then the pruning.
    pub(super) fn finish_manifests(&mut self) {
        let is_sync = |step: &Step| matches!(step.action, Action::SyncManifests);
        let (survey, prunes) = (self.seen.manifests.as_ref(), self.targets.prunes);
        // Until a sync, an object that stays may still use one that goes, as kube-proxy does its old ConfigMap.
        let deletes = prunes && survey.is_some_and(|survey| !survey.leftovers.doomed.is_empty());
        self.manifests_due |= deletes && !self.plan.steps().any(is_sync);
        self.sync_manifests();
        let Some(survey) = survey else { return };

        if let Some(step) = self.plan.steps_mut().find(|step| is_sync(step)) {
            let preview = Preview::of(survey, prunes);
            step.remarks.extend(preview.remarks().iter().map(|remark| remark.replace(char::is_control, " ")));
            step.manifests = Some(preview);
        }
        if prunes {
            self.prune_manifests(survey);
        }
    }

    fn prune_manifests(&mut self, Survey { leftovers, doubt, .. }: &Survey) {
        let Some(source) = self.models.iter().find(|model| model.node.is_control_plane()) else { return };
        if let Some(doubt) = doubt {
            self.plan.notice(None, format_args!("this plan prunes no manifests, since {doubt}"));
        } else if !leftovers.doomed.is_empty() || leftovers.lists_deleted {
            let mut step = Step::new(&source.node.name, Action::PruneManifests { objects: leftovers.doomed.clone() });
            step.remarks.extend(leftovers.doomed.iter().map(|doomed| format!("deletes {}", doomed.object)));
            self.plan.add("Prune", Pace::Together, vec![step]);
        }
    }
}

impl Preview {
    fn of(survey: &Survey, prunes: bool) -> Self {
        let spared = survey.leftovers.doomed.iter().filter(|_| !prunes);
        let spared = spared.map(|doomed| Kept { object: doomed.object.clone(), reason: NOT_OPTED_IN.to_owned() });
        let doubt = survey.doubt.iter().map(|doubt| format!("what has left the manifests, since {doubt}"));
        Self {
            changes: survey.changes.clone(),
            left_behind: spared.chain(survey.leftovers.kept.iter().cloned()).collect(),
            unknown: survey.unknown.iter().cloned().chain(doubt).collect(),
        }
    }

    /// Edits come first, and every edited object has its line.
    fn remarks(&self) -> Vec<String> {
        let (mut edits, mut updates, mut created) = (Vec::new(), Vec::new(), Vec::new());
        let mut refused = BTreeMap::<&str, Vec<String>>::new();
        for ObjectChange { object, outcome } in &self.changes {
            match outcome {
                Outcome::Create => created.push(object.to_string()),
                Outcome::Unknown { reason } => refused.entry(reason).or_default().push(object.to_string()),
                Outcome::Update { fields } => {
                    let mut by_editor = BTreeMap::<String, Vec<String>>::new();
                    for field in fields {
                        by_editor.entry(field.edited_by.join(" and ")).or_default().push(field.path.clone());
                    }
                    for (editor, paths) in by_editor {
                        match editor.as_str() {
                            "" => updates.push(format!("changes {object}: {}", list(&paths))),
                            _ => edits.push(format!("undoes an edit by {editor} to {object}: {}", list(&paths))),
                        }
                    }
                }
            }
        }
        let mut remarks = [edits, updates].concat();
        remarks.extend((!created.is_empty()).then(|| format!("creates {}", list(&created))));
        remarks.extend(
            refused.iter().map(|(reason, objects)| format!("the dry run of {} fails: {reason}", list(objects))),
        );
        if self.changes.is_empty() && self.unknown.is_empty() {
            remarks.push("changes no object".to_owned());
        }
        let mut left = BTreeMap::<&str, Vec<String>>::new();
        for kept in &self.left_behind {
            left.entry(&kept.reason).or_default().push(kept.object.to_string());
        }
        remarks.extend(left.iter().map(|(reason, objects)| format!("leaves behind {}: {reason}", list(objects))));
        remarks.extend(self.unknown.iter().map(|unknown| format!("not previewed: {unknown}")));
        remarks
    }
}

fn list(names: &[String]) -> String {
    match names.split_at_checked(NAMED) {
        Some((named, more)) if !more.is_empty() => format!("{} and {} more", named.join(", "), more.len()),
        _ => names.join(", "),
    }
}
