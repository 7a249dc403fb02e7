//! Which installer a machine takes next on its way to the release and schematic that it should run.

use crate::{ReleaseImage, Schematic, Version, compatibility};

/// What a machine runs, and what is wanted of it.
#[derive(Clone, Copy)]
pub struct Upgrade<'a> {
    /// The release that it runs.
    pub talos: &'a Version,
    /// The id of the schematic that it runs. None for an image that no factory made.
    pub schematic: Option<&'a str>,
    /// The release that it should run.
    pub target: &'a Version,
    /// The installer of that release, if the project names one.
    pub installer: Option<&'a str>,
    /// The installer has the empty schematic only because the project says nothing.
    pub is_default_installer: bool,
}

impl Upgrade<'_> {
    /// The next image, at most a minor away; `None` at the end of the way; or what stands in it.
    pub fn next_installer(self) -> Result<Option<ReleaseImage<Version>>, String> {
        let (installer, unnamed) = (self.installer.and_then(ReleaseImage::parse), self.unnamed_schematic());
        if self.talos == self.target
            && (unnamed.is_some() || installer.as_ref().is_none_or(|image| self.runs_schematic_of(image)))
        {
            return Ok(None);
        }
        let installer = installer.ok_or_else(|| self.blocked("the project names no installer for it; set `image`"))?;
        if let Some(reason) = unnamed {
            return Err(self.blocked(&reason));
        }
        let next = compatibility::next_release(self.talos, self.target)
            .ok_or_else(|| self.blocked("talforge does not know the releases between them"))?;
        Ok(Some(installer.at(&next)))
    }

    /// The refusal of this upgrade for a reason.
    pub fn blocked(self, reason: &str) -> String {
        format!("it cannot go from Talos {} to {}: {reason}", self.talos, self.target)
    }

    /// A warning, if an upgrade would drop the schematic that it runs only because the project says nothing.
    pub fn unnamed_schematic(self) -> Option<String> {
        let id = self.schematic.filter(|_| self.is_default_installer)?;
        let empty = Schematic::default();
        (id != empty.id().as_str()).then(|| {
            format!(
                "it runs a schematic that the project does not name, whose extensions an upgrade would drop; \
                 set `schematic: {id}` to keep them, or `schematic: {}` to drop them",
                empty.id()
            )
        })
    }

    /// An image that no factory made counts as the empty schematic: neither has extensions.
    fn runs_schematic_of(self, installer: &ReleaseImage<Version>) -> bool {
        installer.schematic().is_none_or(|wanted| match self.schematic {
            Some(id) => wanted.as_str() == id,
            None => wanted == *Schematic::default().id(),
        })
    }
}
