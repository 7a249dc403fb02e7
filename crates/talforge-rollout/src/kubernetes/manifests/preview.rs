//! What a sync would do, by the server's own dry run of it.

use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::Value;

use super::fields::{Field, differences};
use super::{ObjectId, Pass, Place, ownership, refusal};
use crate::kubernetes::{KubeError, Kubernetes, Result};

const OBJECTS_AT_ONCE: usize = 16;

#[derive(Clone, Debug, Serialize)]
pub struct ObjectChange {
    #[serde(flatten)]
    pub object: ObjectId,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "change", rename_all = "kebab-case")]
pub enum Outcome {
    Create,
    Update {
        fields: Vec<Field>,
    },
    /// The server refused the dry run, and may refuse the sync too.
    Unknown {
        reason: String,
    },
}

impl Kubernetes {
    /// The objects that [`Self::sync_manifests`] would not leave as they are. It changes nothing.
    pub(crate) async fn preview_manifests(&self, objects: &[Value]) -> Result<Vec<ObjectChange>> {
        let mut pass = Pass::new(self, objects).await?;
        let mut placed = Vec::new();
        for object in objects {
            placed.push((object, pass.prepare(object).await));
        }
        let pass = &pass;
        let looks: Vec<_> = placed.into_iter().map(|(object, place)| pass.preview(object, place)).collect();
        let mut looks = stream::iter(looks).buffered(OBJECTS_AT_ONCE);
        let mut changes = Vec::new();
        while let Some(change) = looks.next().await {
            changes.extend(change?);
        }
        Ok(changes)
    }
}

impl Pass<'_> {
    /// The part that other objects depend on, and that is therefore done in turn.
    async fn prepare(&mut self, object: &Value) -> Result<Option<Place>> {
        let Some(place) = self.kinds.place(object).await? else { return Ok(None) };
        if self.restarts.watches(object) {
            let live = self.kubernetes.get(&place.collection, &place.name).await?;
            self.mark(&place, object, live.as_ref()).await?;
        }
        Ok(Some(place))
    }

    async fn preview(&self, object: &Value, place: Result<Option<Place>>) -> Result<Option<ObjectChange>> {
        let id = ObjectId::of(object);
        let (id, outcome) = match place {
            Ok(Some(place)) => (id.within(&place.namespace), self.dry_run(&place, object).await),
            // Its definition has yet to be created too.
            Ok(None) => (id, Ok(Some(Outcome::Create))),
            Err(error) => (id, Err(error)),
        };
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(error @ KubeError::Silent { .. }) => return Err(error),
            Err(error) => Some(match refusal::explain(object, error) {
                KubeError::Manifest { reason, .. } => Outcome::Unknown { reason },
                other => Outcome::Unknown { reason: other.to_string() },
            }),
        };
        Ok(outcome.map(|outcome| ObjectChange { object: id, outcome }))
    }

    async fn dry_run(&self, place: &Place, object: &Value) -> Result<Option<Outcome>> {
        let Some(live) = self.kubernetes.get(&place.collection, &place.name).await? else {
            return Ok(Some(Outcome::Create));
        };
        let wanted = self.wanted(object, Some(&live));
        let mut fields = differences(&live, &self.write(place, &wanted, true).await?);
        // The sync first takes over the fields of an object that was written whole, which a dry run cannot do. A whole
        // write shows which of those the manifest has dropped.
        if ownership::handover(&live).is_some()
            && let Ok(whole) = self.replace(place, &wanted, true).await
        {
            let mut dropped = differences(&live, &whole);
            dropped.retain(|field| field.is_ours && !fields.contains(field));
            fields.extend(dropped);
        }
        Ok((!fields.is_empty()).then_some(Outcome::Update { fields }))
    }
}
