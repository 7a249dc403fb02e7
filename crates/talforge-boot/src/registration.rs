//! Registers schematics, and pins the factory's id where it is not the one that talforge computed.

use std::collections::HashSet;

use talforge_api::with_causes;
use talforge_config::{Factory, SchematicId};
use talforge_project::{BuiltIn, Node};

use crate::{Error, Event, Image, Store};

impl Store {
    /// Makes sure that the factory can build an image, and gives it under the factory's id.
    pub async fn register(&self, image: &Image) -> Result<Image, Error> {
        // A schematic that is given only by its id has no text to register.
        let Some(text) = image.schematic.text() else { return Ok(image.clone()) };
        let key = (image.factory.clone(), image.schematic.computed_id(), image.talos.clone());
        // The lock is held across the call, so that tasks which share a store ask once and warn once.
        let mut registered = self.registered.lock().await;
        let id = match registered.get(&key) {
            Some(id) => id.clone(),
            None => {
                let id = self.factory_id(image, text).await?;
                self.pin_id(image, &id)?;
                registered.entry(key).or_insert(id).clone()
            }
        };
        Ok(Image { schematic: image.schematic.clone().with_id(id), ..image.clone() })
    }

    /// Registers the schematics that nodes install from: their installers are a 404 until then.
    ///
    /// Returns whether the lock file now pins another id, so that configs must be rendered again.
    pub async fn register_installers(&self, nodes: impl IntoIterator<Item = &Node>) -> Result<bool, Error> {
        let from_factory = nodes.into_iter().filter(|node| node.settings.image == BuiltIn::Unset);
        let images: Vec<_> = from_factory.map(Image::of).collect();
        let (mut renamed, mut empty_seen) = (false, HashSet::from([Factory::default()]));
        for image in images {
            // The public factory has the empty schematic.
            let empty = image.schematic.is_empty();
            if empty && !empty_seen.insert(image.factory.clone()) {
                continue;
            }
            match self.register(&image).await {
                Ok(registered) => renamed |= registered.schematic != image.schematic,
                // A plain registry that mirrors the stock installer can stand in for a factory.
                Err(error) if empty && !matches!(error, Error::Input(_)) => {
                    let error = with_causes(&error);
                    (self.progress)(Event::Warning(format!("the empty schematic is not registered: {error}")))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(renamed)
    }

    /// Asks the factory, and falls back on an id from an earlier run when offline, when the factory is down, or when the
    /// credentials may only fetch. Any other refusal has no fallback: the factory is there, and will not build this.
    async fn factory_id(&self, image: &Image, text: &str) -> Result<SchematicId, Error> {
        let (factory, computed) = (&image.factory, image.schematic.computed_id());
        let pinned = self.lock.read()?.schematic(factory, &computed).cloned();
        let known = pinned.or_else(|| self.cache().ok()?.registration(factory, &computed));
        if self.options.offline {
            return Ok(known.unwrap_or(computed));
        }
        let client = self.client(factory).await?;
        let asked = async {
            client.check_names(&image.schematic, &image.talos).await?;
            let id = client.register(text).await?;
            client.check_release(&image.talos).await.map(|()| id)
        };
        match (asked.await, known) {
            (Ok(id), _) => {
                // Only a later run without the factory needs this, so a read-only cache is no reason to stop.
                let _ = self.cache().and_then(|cache| cache.record_registration(factory, &computed, &id));
                Ok(id)
            }
            (Err(error @ (Error::Unreachable { .. } | Error::Refused { status: 502..=504, .. })), Some(id)) => {
                let error = with_causes(&error);
                (self.progress)(Event::Warning(format!(
                    "{error}; going on, since the schematic was registered before"
                )));
                Ok(id)
            }
            (Err(Error::Refused { status: 403, .. }), Some(id)) => {
                (self.progress)(Event::Warning(format!(
                    "{factory} lets these credentials register nothing; going on, since the schematic was registered before"
                )));
                Ok(id)
            }
            (Err(error), _) => Err(error),
        }
    }

    /// Warns when the id differs from the one in use so far, since every installer reference changes with it.
    fn pin_id(&self, image: &Image, id: &SchematicId) -> Result<(), Error> {
        let (factory, computed) = (&image.factory, image.schematic.computed_id());
        let mut before = None;
        let pinned = self.lock.update(|lock| {
            before = lock.schematic(factory, &computed).cloned();
            lock.pin_schematic(factory, &computed, id);
            Ok(())
        })?;
        let before = before.unwrap_or(computed);
        if before != *id {
            let outcome = match &self.lock.0 {
                Some(path) if pinned => format!("the factory's is now pinned in {}", path.display()),
                _ => "the factory's is used".to_owned(),
            };
            (self.progress)(Event::Warning(format!(
                "{factory} gives schematic {before} a different id, {id}: {outcome}"
            )));
        }
        Ok(())
    }
}
