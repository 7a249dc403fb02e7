//! Reading a project's secrets bundle, from a file or from a store.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use talforge_config::{Diagnostic, Diagnostics, Role, Secrets, Source, yaml};
use talforge_fs::with_slashes;
use talforge_secrets::bundle;
use talforge_secrets::store::Store;

use crate::Project;
use crate::references::NOT_ASKED;
use crate::render::Rules;

/// Where a project's bundle is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BundleSource {
    /// From the project's folder.
    File(PathBuf),
    /// Only its user can change it there.
    Store(Store),
}

impl BundleSource {
    /// None for a store.
    pub fn path(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// As messages and locations spell it.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::File(path) => with_slashes(path),
            Self::Store(store) => store.name(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Bundle {
    pub secrets: Arc<Secrets>,
    /// Why it is a placeholder, if it is one.
    pub missing: Option<&'static str>,
    /// Some of its values came from references.
    pub has_references: bool,
}

impl Bundle {
    pub fn placeholder(why: &'static str) -> Self {
        Self { secrets: Arc::new(bundle::placeholder()), missing: Some(why), has_references: false }
    }
}

impl Project {
    /// The bundle, which is read and decrypted on the first call. In a keyless project it may be a placeholder.
    pub fn secrets(&self) -> Result<&Secrets, Diagnostics> {
        self.bundle().map(|bundle| &*bundle.secrets)
    }

    /// The files of the bundle and of `secretVars`, from the project's folder.
    pub fn secret_files(&self) -> impl Iterator<Item = &Path> {
        self.secret_vars.iter().map(PathBuf::as_path).chain(self.bundle_source.path())
    }

    pub(crate) fn bundle(&self) -> Result<&Bundle, Diagnostics> {
        self.bundle.get_or_init(|| self.read_bundle()).as_ref().map_err(Clone::clone)
    }

    pub(crate) fn read_bundle(&self) -> Result<Bundle, Diagnostics> {
        let references = &self.opener.references;
        let needs_none = || self.origin("secrets").is_none() && self.nodes.iter().all(|node| !node.settings.base);
        let source = match &self.bundle_source {
            BundleSource::File(path) if needs_none() && self.tree.lacks(path) => return self.bundle_from_configs(),
            // A bundle that is not encrypted is kept out of git, so a checkout has none.
            BundleSource::File(path) if self.opener.is_keyless() && self.tree.lacks(path) => {
                return Ok(Bundle::placeholder("is missing"));
            }
            BundleSource::File(path) => self.bundle_file(path)?,
            BundleSource::Store(store) => match references.read(store).map_err(|error| self.at_secrets(error))? {
                Some(source) => source,
                None => return Ok(Bundle::placeholder(NOT_ASKED)),
            },
        };
        let Some(text) = self.opener.text(&source)? else { return Ok(Bundle::placeholder("cannot be decrypted")) };
        let mut documents = yaml::parse(&text)?;
        let has_references = references.fill(&mut documents)?;
        if has_references && references.are_left_out() {
            return Ok(Bundle::placeholder("holds references"));
        }
        let secrets = bundle::from_documents(&documents, &text, bundle::Demand::Usable)?;
        Ok(Bundle { secrets: Arc::new(secrets), missing: None, has_references })
    }

    /// Whole configs have the secrets in them, and a control plane's has all.
    fn bundle_from_configs(&self) -> Result<Bundle, Diagnostics> {
        let unused = Bundle { missing: None, ..Bundle::placeholder("") };
        let first = Vec::from_iter(self.nodes.iter().min_by_key(|node| node.role != Role::ControlPlane));
        let recover = |_: &_, rendered: crate::Rendered| Arc::new(bundle::from_config(&rendered.config));
        let mut fleet = self.render_with(&first, Ok(unused.clone()), Rules::Skip, recover).into_fleet()?;
        Ok(Bundle { secrets: fleet.items.pop().filter(|_| !fleet.partial).unwrap_or(unused.secrets), ..unused })
    }

    fn bundle_file(&self, path: &Path) -> Result<Arc<Source>, Diagnostic> {
        self.tree.source(path).map_err(|error| match self.origin("secrets") {
            _ if error.location.is_some() => error,
            Some(location) => {
                error.at(location).help("restore it; for a new cluster, `talforge secrets generate` makes one")
            }
            None => error.help("name it with `secrets:`; for a new cluster, `talforge secrets generate` makes one"),
        })
    }

    fn at_secrets(&self, mut error: Diagnostic) -> Diagnostic {
        error.location = self.origin("secrets").cloned();
        error
    }
}
