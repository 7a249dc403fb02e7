//! A rotation's part in the project's files.

use talforge_config::Diagnostics;
use talforge_project::{ClientFile, Project};
use talforge_rollout::{Milestone, Rotation};
use talforge_secrets::rotation::Secret;

/// The one that the project has proposed, or has under way.
pub(crate) fn of(project: &Project, secret: Secret) -> Result<Rotation, Diagnostics> {
    let next = project.propose_rotation(secret, None)?;
    Ok(Rotation {
        secret,
        current: project.secrets()?.clone(),
        next: (*next.secrets).clone(),
        is_saved: next.is_saved,
        file_for_store: project.is_bundle_in_store()?.then(|| next.path.display().to_string()),
    })
}

/// Gives what to tell of it.
pub(crate) fn reach(project: &Project, milestone: Milestone) -> Result<String, Diagnostics> {
    let path = project.next_bundle()?.map(|next| next.path).unwrap_or_default();
    let done = match milestone {
        Milestone::Begin => {
            project.save_next_bundle().map(|()| format!("the new bundle is saved as {}", path.display()))?
        }
        Milestone::Replace => format!("bundle replaced; the old one is {}", project.replace_bundle()?.display()),
        Milestone::End => project.remove_next_bundle().map(|()| "rotated".to_owned())?,
    };
    // At each point, so that they trust both CAs for as long as nodes may show either.
    let mut renewed = Vec::new();
    for file in [ClientFile::Talosconfig, ClientFile::Kubeconfig] {
        // A file that cannot be read is no reason to leave the cluster half way.
        match project.renew(file) {
            Ok(true) => renewed.push(format!("; {} is renewed", file.name())),
            Ok(false) => {}
            Err(_) => renewed.push(format!("; {} cannot be renewed, as `talforge secrets renew` shows", file.name())),
        }
    }
    Ok(done + &renewed.concat())
}

#[cfg(test)]
mod tests;
