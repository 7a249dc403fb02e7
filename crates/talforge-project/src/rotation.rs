//! The files of a rotation: the new bundle beside the old one, and the exchange of the two.
//!
//! Each change is one rename, and they come in an order after each of which the files reach every node.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use talforge_config::{Code, Diagnostic, Diagnostics, Secrets, Source};
use talforge_fs::with_slashes;
use talforge_secrets::rotation::Secret;
use talforge_secrets::{bundle, sops};

use crate::Project;
use crate::parallel::lock;

/// Holds the path of the new bundle while the project's is in a store, so that every command finds it.
const POINTER: &str = "secrets.next";
/// In the name of an old bundle, before the time at which it was replaced.
const KEPT: &str = "until-";

/// The bundle that a rotation is taking the cluster to.
#[derive(Clone)]
pub struct NextBundle {
    /// They differ from the old ones in one secret.
    pub secrets: Arc<Secrets>,
    /// From the project's folder.
    pub path: PathBuf,
    /// False for a rotation that has yet to begin.
    pub is_saved: bool,
    /// It has taken the old bundle's place since the project was read.
    pub(crate) has_replaced: bool,
}

impl Project {
    /// Whether only its user can replace the bundle: it is in a store, or its file holds references.
    pub fn is_bundle_in_store(&self) -> Result<bool, Diagnostics> {
        Ok(self.bundle_source.path().is_none() || self.bundle()?.has_references)
    }

    /// That of a rotation which is under way, or has been proposed.
    pub fn next_bundle(&self) -> Result<Option<NextBundle>, Diagnostics> {
        let mut known = lock(&self.next_bundle);
        if known.is_none() {
            *known = Some(self.read_next_bundle()?);
        }
        Ok(known.clone().flatten())
    }

    fn read_next_bundle(&self) -> Result<Option<NextBundle>, Diagnostics> {
        let path = match self.bundle_source.path().map(|path| marked(path, "next")) {
            Some(path) if !self.tree.lacks(&path) => path,
            _ if self.tree.lacks(Path::new(POINTER)) => return Ok(None),
            _ => PathBuf::from(self.tree.source(Path::new(POINTER))?.text().trim_end_matches('\n')),
        };
        // The pointer is written first and removed last.
        if self.tree.lacks(&path) {
            return Ok(None);
        }
        let Some(text) = self.opener.text(&self.tree.source(&path)?)? else { return Ok(None) };
        let secrets = Arc::new(bundle::parse(&text, bundle::Demand::Usable)?);
        Ok(Some(NextBundle { secrets, path, is_saved: true, has_replaced: false }))
    }

    /// The new bundle for rotating `secret`: that of the rotation under way, or else one that is not saved yet. `file`
    /// is where it goes if the bundle is in a store.
    pub fn propose_rotation(&self, secret: Secret, file: Option<&Path>) -> Result<NextBundle, Diagnostics> {
        let fault = |message: String, help: &str| Err(Diagnostic::error(Code::ROTATION, message).help(help).into());
        let current = self.secrets()?;
        if let Some(next) = self.next_bundle()? {
            let differs = |other: &Secret| other.fingerprint(current) != other.fingerprint(&next.secrets);
            if let Some(other) = Secret::ALL.into_iter().find(|other| *other != secret && differs(other)) {
                let message =
                    format!("{} is of a rotation of the {other}, which has not ended", with_slashes(&next.path));
                return fault(message, &format!("finish that with `talforge secrets rotate {}`", other.name()));
            }
            return Ok(next);
        }
        let path = match (self.bundle_source.path(), self.is_bundle_in_store()?, file) {
            (Some(path), false, None) => marked(path, "next"),
            (_, false, _) => {
                return fault("the bundle is a file, so the new one goes beside it".into(), "leave out --next");
            }
            (_, true, None) => {
                let message = "the bundle is in a store, which talforge cannot write to".into();
                return fault(
                    message,
                    "say with `--next FILE` where the new one goes; the rotation tells you when to store it",
                );
            }
            (_, true, Some(file)) if file.symlink_metadata().is_ok() => {
                return fault(format!("{} already exists", file.display()), "name a new file with --next");
            }
            (_, true, Some(file)) => {
                std::path::absolute(file).map_err(|error| talforge_fs::cannot_write(file, error))?
            }
        };
        let next =
            NextBundle { secrets: Arc::new(secret.renewed(current)?), path, is_saved: false, has_replaced: false };
        *lock(&self.next_bundle) = Some(Some(next.clone()));
        Ok(next)
    }

    /// Saves the proposed bundle, as well protected as the old one. It does nothing if that has been done.
    pub fn save_next_bundle(&self) -> Result<(), Diagnostics> {
        let Some(next) = self.next_bundle()?.filter(|next| !next.is_saved) else { return Ok(()) };
        let (path, mut text) = (self.dir.join(&next.path), bundle::to_yaml(&next.secrets));
        if self.is_bundle_in_store()? {
            let pointer = self.dir.join(POINTER);
            talforge_fs::keep_out_of_git(&pointer)?;
            talforge_fs::write_atomic(&pointer, format!("{}\n", next.path.display()))?;
        } else if let Some(old) = self.bundle_source.path().map(|path| self.tree.source(path)).transpose()?
            && let Some(rule) = self.opener.rule_of(&old)?
        {
            // A file that is named as JSON has to be that.
            if old.name().ends_with(".json") {
                text = talforge_config::yaml::parse(&Source::secret("bundle", text))?[0].to_json().to_string();
            }
            text = sops::encrypt(&Source::secret(old.name(), text), &rule.anew())?;
        }
        create_bundle(&path, &text)?;
        // Nodes are about to depend on it, so first see that it opens.
        let saved = self.read_next_bundle();
        if !saved.as_ref().is_ok_and(|saved| saved.as_ref().is_some_and(|saved| saved.secrets == next.secrets)) {
            let _ = fs_err::remove_file(&path);
            saved?;
            return Err(talforge_fs::cannot_write(&path, "it does not read back as it was written").into());
        }
        *lock(&self.next_bundle) = Some(Some(NextBundle { is_saved: true, ..next }));
        Ok(())
    }

    /// Puts the new bundle in the place of the old one, and gives the name under which that is kept.
    pub fn replace_bundle(&self) -> Result<PathBuf, Diagnostics> {
        let (Some(next), Some(path)) = (self.next_bundle()?, self.bundle_source.path()) else {
            return Err(Diagnostic::error(Code::ROTATION, "there is no new bundle to put in place").into());
        };
        let kept = self.keep_bundle(path)?;
        talforge_fs::write_private(&self.dir.join(path), self.tree.source(&next.path)?.text())?;
        *lock(&self.next_bundle) = Some(Some(NextBundle { has_replaced: true, ..next }));
        Ok(kept)
    }

    /// Gives the path of a copy. A run that was killed before it replaced the bundle may have made that already.
    fn keep_bundle(&self, path: &Path) -> Result<PathBuf, Diagnostic> {
        let (old, folder) = (self.tree.source(path)?, path.parent().unwrap_or(Path::new("")));
        let is_copy = |other: &PathBuf| {
            other.file_name().is_some_and(|name| name.to_string_lossy().contains(&format!(".{KEPT}")))
                && self.tree.source(other).is_ok_and(|copy| copy.text() == old.text())
        };
        let beside = fs_err::read_dir(self.dir.join(".").join(folder)).into_iter().flatten().flatten();
        if let Some(copy) =
            beside.map(|entry| folder.join(entry.file_name())).filter(|other| other != path).find(is_copy)
        {
            return Ok(copy);
        }
        let copy = marked(path, &format!("{KEPT}{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ")));
        create_bundle(&self.dir.join(&copy), old.text()).map(|()| copy)
    }

    /// Removes the new bundle's own file, once the project's bundle has the same secrets.
    pub fn remove_next_bundle(&self) -> Result<(), Diagnostics> {
        let saved = self.next_bundle()?.filter(|next| next.is_saved);
        for path in
            saved.iter().map(|next| next.path.as_path()).chain([Path::new(POINTER)]).map(|path| self.dir.join(path))
        {
            match fs_err::remove_file(&path) {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                    return Err(talforge_fs::cannot_write(&path, error).into());
                }
                _ => talforge_fs::let_into_git(&path)?,
            }
        }
        Ok(())
    }
}

/// `secrets.sops.yaml` becomes `secrets.MARK.sops.yaml`, which the same rules of `.sops.yaml` still fit.
fn marked(path: &Path, mark: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.char_indices().skip(1).find(|(_, character)| *character == '.').map_or(name.len(), |(dot, _)| dot);
    path.with_file_name(format!("{}.{mark}{}", &name[..stem], &name[stem..]))
}

fn create_bundle(path: &Path, text: &str) -> Result<(), Diagnostic> {
    // Git is told first, so that at no moment could `git add` take the file.
    if !sops::is_encrypted(&Source::secret("bundle", text)) {
        talforge_fs::keep_out_of_git(path)?;
    }
    talforge_fs::create_private(path, text)
}
