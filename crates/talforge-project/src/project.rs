//! A project: `talforge.yaml` read and checked, with its fragments and secrets at hand.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use talforge_config::{Code, Diagnostic, Diagnostics, Location, Redactor, Source, go, yaml};
use talforge_fs::Journal;
use talforge_secrets::store::Store;

use crate::bundle::{Bundle, BundleSource};
use crate::file::{PROJECT_FILE, ProjectFile};
use crate::fragment::{DEFAULT_ROOT, Fragment, Known, Layers};
use crate::policy::Policy;
use crate::render::Rules;
use crate::schematics::Schematics;
use crate::sealed::{Opener, SecretTexts};
use crate::template::{Cluster, Engine, Stage};
use crate::tree::{Memory, Tree};
use crate::{NextBundle, Node, Rendered};

const DEFAULT_SECRETS: &str = "secrets.yaml";

/// How a project is loaded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Go on where a decryption key or the bundle is missing: values get placeholders, and fragments are skipped.
    /// What is rendered this way is for review, never for a machine.
    pub keyless: bool,
    /// Have a keyless project ask its secret stores too. Without this it runs none of its programs.
    pub resolve: bool,
}

impl Options {
    /// Safe on a stranger's project: it needs no key, and runs nothing that the project names.
    pub const REVIEW: Self = Self { keyless: true, resolve: false };
}

/// A loaded project. It keeps what it has read, so a later change on disk takes a new load.
pub struct Project {
    /// As it was given. Empty for a project in memory.
    pub dir: PathBuf,
    /// The cluster's name.
    pub name: String,
    /// The URL of the Kubernetes API in `talforge.yaml`. A fragment may replace it: see [`Self::access`].
    pub endpoint: String,
    /// In the order listed. No two names are equal, even apart from case.
    pub nodes: Vec<Node>,
    /// What `secrets` names.
    pub bundle_source: BundleSource,
    /// Every file of `secretVars`, from `dir`.
    pub secret_vars: Vec<PathBuf>,
    /// The folders of fragments, from `dir`. The last is the project's own, and need not exist yet.
    pub roots: Vec<PathBuf>,
    /// The `ignore` at the top, for findings that concern no node.
    pub ignore: Vec<String>,
    /// Whether `apply` deletes the objects that have left the bootstrap manifests.
    pub prune_manifests: bool,
    policy: Result<Policy, Diagnostic>,
    origins: Vec<(&'static str, Location)>,
    pub(crate) tree: Arc<Tree>,
    pub(crate) opener: Arc<Opener>,
    pub(crate) layers: Layers,
    pub(crate) engine: Engine,
    /// Files other than the bundle whose values are placeholders.
    pub(crate) locked: Vec<String>,
    /// The stores of `secretVars` that a review has not asked.
    pub(crate) unasked: Vec<Store>,
    /// Nodes whose settings are wrong. Only while loading can there be any.
    pub(crate) faulty: HashSet<String>,
    secret_texts: Arc<SecretTexts>,
    pub(crate) bundle: OnceLock<Result<Bundle, Diagnostics>>,
    /// None until it has been looked for.
    pub(crate) next_bundle: Mutex<Option<Option<NextBundle>>>,
}

impl Project {
    /// Reads `talforge.yaml` and what it names, but for the bundle and the fragments, which are read on first use.
    pub fn load(dir: impl AsRef<Path>, options: Options) -> Result<Self, Diagnostics> {
        Self::load_with(dir.as_ref(), Opener::new(dir.as_ref(), options))
    }

    /// A keyless project for a command that brings its own credentials. Its files of `secretVars` may be missing too,
    /// but what finds a machine or tells it from another has to be readable.
    pub fn load_for_dialling(dir: &Path) -> Result<Self, Diagnostics> {
        Self::load_with(dir, Opener::for_dialling())
    }

    fn load_with(dir: &Path, opener: Opener) -> Result<Self, Diagnostics> {
        for command in ["init", "import", "migrate"] {
            Journal::new(dir, command).check()?;
        }
        let tree = Tree::Disk(dir.to_owned());
        if tree.lacks(Path::new(PROJECT_FILE)) {
            let error = Diagnostic::error(Code::NO_PROJECT, format!("there is no {PROJECT_FILE} in {}", dir.display()));
            return Err(error.help("name the project's folder with `-C DIR`, or make one with `talforge init`").into());
        }
        let project = Self::opened_with(dir, Arc::new(tree), opener)?;
        // The migration of another project may have stopped in a folder that this one shares.
        for root in &project.roots {
            Journal::new(&dir.join(root), "migrate").check()?;
        }
        Ok(project)
    }

    /// A project that is not on disk yet. The paths are from its folder.
    pub fn from_files(files: BTreeMap<PathBuf, Vec<u8>>, options: Options) -> Result<Self, Diagnostics> {
        let dir = Path::new("");
        Self::opened_with(dir, Arc::new(Tree::Memory(Memory::new(files))), Opener::new(dir, options))
    }

    pub(crate) fn opened_with(dir: &Path, tree: Arc<Tree>, opener: Opener) -> Result<Self, Diagnostics> {
        let document = ProjectFile::open(&tree, &opener)?;
        if opener.references.reach_stores() && document.0.get("references").is_some() {
            Self::survey(dir, &tree, &opener, document.clone());
        }
        Self::of_document(dir, tree, opener, document)
    }

    /// Renders every node with placeholders, and resolves the references that turn up. So a store is asked once, also
    /// for those that a template puts together.
    fn survey(dir: &Path, tree: &Arc<Tree>, opener: &Opener, document: (yaml::Node, bool)) {
        let mut surveyor = opener.again(true);
        surveyor.references = opener.references.for_survey();
        // The real reading reports what is wrong, where it matters: a fragment that fails must not cost `status` its access.
        let Ok(project) = Self::of_document(dir, Arc::clone(tree), surveyor, document) else { return };
        let nodes: Vec<&Node> = project.nodes.iter().collect();
        project.render_with(&nodes, project.bundle().cloned(), Rules::Skip, |_, _| ());
        let _ = project.opener.references.resolve_met();
    }

    fn of_document(
        dir: &Path,
        tree: Arc<Tree>,
        opener: Opener,
        document: (yaml::Node, bool),
    ) -> Result<Self, Diagnostics> {
        let opener = Arc::new(opener);
        let mut file = ProjectFile::read(document, &tree, &opener)?;
        let mut problems = std::mem::take(&mut file.problems);
        let layers = layers(&tree, &file, &mut problems);
        let cluster = cluster(&mut file);
        let secret_texts = Arc::new(file.secret_texts);
        let engine = |stage| Engine::new(&tree, &opener, cluster.clone(), stage, &secret_texts);

        let faulty = file.nodes.iter().filter(|draft| draft.faulty).map(|draft| draft.node.name.clone()).collect();
        let (mut nodes, sources): (Vec<_>, Vec<_>) = file.nodes.into_iter().map(|d| (d.node, d.schematic)).unzip();
        let schematics = Schematics { tree: &tree, opener: &opener, engine: engine(Stage::Schematics) };
        problems.extend(schematics.resolve(&mut nodes, &sources));

        let roots = file.roots.map(|roots| roots.into_iter().map(|(root, _)| root.into()).collect());
        // The names that stand in for missing ones are never seen: such a project only serves to find more mistakes.
        let project = Self {
            dir: dir.to_owned(),
            name: file.name.unwrap_or_else(|| "unnamed".into()),
            endpoint: file.endpoint.unwrap_or_else(|| "https://unnamed.invalid:6443".into()),
            nodes,
            bundle_source: file.secrets.unwrap_or_else(|| BundleSource::File(DEFAULT_SECRETS.into())),
            secret_vars: file.secret_vars.into_iter().map(PathBuf::from).collect(),
            roots: roots.unwrap_or_else(|| vec![DEFAULT_ROOT.into()]),
            ignore: file.ignore,
            prune_manifests: file.prune_manifests,
            policy: file.policy,
            origins: file.origins,
            engine: engine(Stage::Fragments),
            tree,
            opener,
            layers,
            locked: file.locked,
            unasked: file.unasked,
            faulty,
            secret_texts,
            bundle: OnceLock::new(),
            next_bundle: Mutex::default(),
        };
        if problems.is_empty() { Ok(project) } else { Err(project.with_errors_of_fragments(problems)) }
    }

    /// Renders what can be rendered of a project that failed to load, so that one run shows every mistake.
    fn with_errors_of_fragments(&self, mut problems: Vec<Diagnostic>) -> Diagnostics {
        sort_by_place(&mut problems);
        // The fragments can be checked without secrets, and the command may have no need of them.
        if let Err(errors) = self.read_bundle() {
            problems.extend(errors.into_iter().filter(|error| !error.is(Code::SOPS_NO_KEY)));
            let _ = self.bundle.set(Ok(Bundle::placeholder("cannot be read")));
        }
        let nodes: Vec<&Node> = self.nodes.iter().collect();
        problems.extend(self.render_each(&nodes, |_, _| ()).err().into_iter().flatten().filter(Diagnostic::is_error));
        self.redact(problems.into()).grouped()
    }

    /// Its `rollout`. That fails in a keyless project in which it is encrypted, so that no gate is passed over.
    pub fn policy(&self) -> Result<&Policy, Diagnostic> {
        self.policy.as_ref().map_err(Clone::clone)
    }

    /// Where a key at the top of `talforge.yaml`, such as `endpoint`, has its value.
    pub fn origin(&self, key: &str) -> Option<&Location> {
        self.origins.iter().find(|(name, _)| *name == key).map(|(_, location)| location)
    }

    /// Nothing can be concluded from a value that stands in for an encrypted one, or for one from a store.
    pub(crate) fn is_placeholder(&self, location: &Location) -> bool {
        self.has_placeholders() && location.source.is_secret()
    }

    /// Apart from the bundle.
    pub(crate) fn has_placeholders(&self) -> bool {
        !self.locked.is_empty() || !self.unasked.is_empty() || self.opener.references.are_left_out()
    }

    /// Every fragment of every layer, whether or not it reaches a node.
    pub fn fragments(&self) -> Vec<&Fragment> {
        self.layers.all().flat_map(|layer| &layer.listing(&self.tree).fragments).collect()
    }

    /// The fragments that reach a node, in order: those of its layers whose guards hold.
    pub fn fragments_of(&self, node: &Node) -> Vec<&Fragment> {
        let fragments = self.layers.of(node).flat_map(|layer| &layer.listing(&self.tree).fragments);
        fragments.filter(|fragment| fragment.reaches(self, node)).collect()
    }

    /// Knows the secrets of everything that has been read so far, so ask for it after rendering.
    pub fn redactor(&self) -> Redactor {
        let mut redactor = Redactor::default();
        self.teach(&mut redactor);
        redactor
    }

    /// Adds the secrets of everything that has been read so far. It is cheap if `redactor` knows them already.
    pub fn teach(&self, redactor: &mut Redactor) {
        if let Some(Ok(bundle)) = self.bundle.get() {
            redactor.add_bundle(&bundle.secrets);
        }
        if let Some(Some(next)) = &*crate::parallel::lock(&self.next_bundle) {
            redactor.add_bundle(&next.secrets);
        }
        let mut decrypted = SecretTexts::default();
        for fragment in self.layers.listed() {
            fragment.add_secrets(&mut decrypted);
        }
        for text in self.secret_texts.iter().chain(decrypted.iter()) {
            redactor.add(text);
        }
        for key in self.engine.secret_keys().into_iter().chain(self.opener.references.values()) {
            redactor.add(&key);
        }
    }

    /// A function that prints configs with their secrets masked, for use while a fleet renders.
    pub fn redacting_printer(&self) -> impl Fn(&Rendered) -> String + Sync {
        let known = OnceLock::new();
        move |rendered| self.up_to_date(known.get_or_init(|| self.redactor())).config(&rendered.config)
    }

    /// Every file is read before the first node is done, but templates go on making secrets.
    pub(crate) fn up_to_date<'a>(&self, redactor: &'a Redactor) -> Cow<'a, Redactor> {
        let mut redactor = Cow::Borrowed(redactor);
        for key in self.engine.secret_keys() {
            redactor.to_mut().add(&key);
        }
        redactor
    }

    /// Takes the project's secrets out of messages, and out of the lines that they would quote.
    pub fn redact(&self, mut findings: Diagnostics) -> Diagnostics {
        if !findings.is_empty() {
            let mut redactor = self.redactor();
            self.engine.add_derived_secrets(&mut redactor);
            crate::excerpt::redact(&mut findings, &redactor);
        }
        findings
    }
}

impl fmt::Debug for Project {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Project").field("dir", &self.dir).field("nodes", &self.nodes).finish_non_exhaustive()
    }
}

/// By file and line. Findings of one line keep their order, and those with no place come first.
pub(crate) fn sort_by_place(findings: &mut [Diagnostic]) {
    fn place(finding: &Diagnostic) -> Option<(&str, Option<u32>)> {
        finding.location.as_ref().map(|at| (at.source.name(), at.line()))
    }
    findings.sort_by(|a, b| place(a).cmp(&place(b)));
}

fn layers(tree: &Tree, file: &ProjectFile, problems: &mut Vec<Diagnostic>) -> Layers {
    let default = [(DEFAULT_ROOT.to_owned(), Location::new(&Source::new(PROJECT_FILE, ""), 1, 1))];
    let roots = file.roots.as_deref().unwrap_or(&default);
    let declared = || file.groups.iter().map(String::as_str);
    let known = Known {
        nodes: file.node_names.iter().map(String::as_str).collect(),
        groups: declared().chain(file.memberships.iter().map(|(group, ..)| group.as_str())).collect(),
    };
    let layers = Layers::find(tree, roots, &known, problems);
    // A group is made by its settings or by its folder. One with neither is a slip.
    let existing: HashSet<&str> = declared().chain(layers.groups()).collect();
    for (group, location, node) in file.memberships.iter().filter(|(group, ..)| !existing.contains(group.as_str())) {
        let error = Diagnostic::error(Code::UNKNOWN_GROUP, format!("the project has no group `{group}`")).at(location);
        let error = error.node(node).help(format!("add `{group}: {{}}` under `groups` at the top"));
        problems.push(error.suggest(group, existing.iter().copied()));
    }
    layers
}

/// What templates see of the top of the file. The host of an encrypted endpoint or address is a secret by itself.
fn cluster(file: &mut ProjectFile) -> Cluster {
    let locked = file.locked.iter().any(|name| name == PROJECT_FILE);
    let is_secret = |key| file.origins.iter().any(|(name, at)| *name == key && at.source.is_secret());
    let endpoint = file.endpoint.clone().unwrap_or_default();
    let host = go::url::parse(&endpoint).map(|url| url.hostname().to_owned()).unwrap_or_default();
    if is_secret("endpoint") && !locked {
        file.secret_texts.add(&host);
    }
    let values = vec![
        ("name", file.name.clone().unwrap_or_default(), is_secret("name")),
        ("endpoint", endpoint, is_secret("endpoint")),
        ("host", host, is_secret("endpoint")),
    ];
    Cluster { values, size: file.nodes.len(), locked }
}

#[cfg(test)]
mod tests {
    use talforge_config::Secrets;
    use talforge_secrets::bundle;
    use talforge_secrets::sops::{self, Keys, Rule};

    use super::*;
    use crate::fixture::{HEAD, VERSIONS};

    /// A control plane `cp` and a worker `w`, with this text as the bundle.
    fn project(bundle: Option<String>, options: Options) -> Project {
        let text = format!(
            "{HEAD}{VERSIONS}disk: /dev/sda\nnodes: [{{name: cp, role: controlplane}}, {{name: w, role: worker}}]"
        );
        let mut files = BTreeMap::from([(PROJECT_FILE.into(), text.into())]);
        files.extend(bundle.map(|text| (DEFAULT_SECRETS.into(), text.into())));
        Project::from_files(files, options).unwrap()
    }

    fn render(secrets: &Secrets, node: &str) -> Result<(), String> {
        let project = project(Some(bundle::to_yaml(secrets)), Options::default());
        project.render(&[project.node(node).unwrap()]).map(drop).map_err(|errors| errors.to_string())
    }

    #[test]
    fn a_damaged_key_stops_even_a_node_that_does_not_get_it() {
        let mut secrets = bundle::placeholder();
        secrets.etcd.key = "junk".into();
        insta::assert_snapshot!(render(&secrets, "w").unwrap_err(), @"secrets.yaml: in `certs.etcd` of the secrets bundle, the key is not an Ed25519, ECDSA or RSA private key in PEM form");
    }

    #[test]
    fn a_bundle_from_workers_alone_renders_workers() {
        let whole = project(Some(bundle::to_yaml(&bundle::placeholder())), Options::default());
        let secrets = bundle::from_config(&whole.render(&[whole.node("w").unwrap()]).unwrap().items[0].config);
        assert_eq!(render(&secrets, "w"), Ok(()));
        assert!(render(&secrets, "cp").unwrap_err().contains("which a controlplane needs"));
    }

    #[test]
    fn an_imported_bundle_may_have_two_etcd_keys_or_none() {
        let sound = bundle::placeholder();
        let both = Secrets { aescbc_secret: sound.secretbox_secret.clone(), ..sound.clone() };
        assert_eq!(render(&both, "cp"), Ok(()));
        assert_eq!(render(&Secrets { secretbox_secret: String::new(), ..sound }, "cp"), Ok(()));
    }

    #[test]
    fn a_review_is_partial_and_misses_nothing_even_if_the_skipped_fragment_is_ignored() {
        let review = |fragment: &str, second: &str| {
            let settings = format!(
                "{HEAD}{VERSIONS}disk: /dev/sda\nignore: [fragment-skipped]\nnodes: [{{name: cp, role: controlplane}}]"
            );
            let secrets = bundle::to_yaml(&bundle::placeholder());
            let files = [
                (PROJECT_FILE, settings.as_str()),
                (DEFAULT_SECRETS, &secrets),
                ("fragments/all/a.yaml", fragment),
                ("fragments/all/b.yaml", second),
            ];
            let files = files.map(|(path, text)| (path.into(), text.into())).into();
            let project = Project::from_files(files, Options::REVIEW).unwrap();
            let review = project.review(&[&project.nodes[0]]);
            assert_eq!(review.findings.has_errors(), second.contains("unknown"), "{}", review.findings);
            (review.partial, review.findings.iter().any(|finding| finding.is(Code::NO_SCHEDULABLE_NODE)))
        };
        let clear = "machine: {env: {A: b}}";
        assert_eq!(review(clear, clear), (false, true));
        let strangers = Rule::age(Keys::parse(&Keys::generate()).recipients());
        let sealed = sops::encrypt(&Source::secret("a.yaml", clear), &strangers).unwrap();
        assert_eq!(review(&sealed, clear), (true, false));
        assert_eq!(review(&sealed, "machine: {unknown: 1}"), (true, false));
    }

    #[test]
    fn a_review_needs_neither_the_bundle_nor_its_key() {
        let clear = Source::secret(DEFAULT_SECRETS, bundle::to_yaml(&bundle::placeholder()));
        let strangers = Rule::age(Keys::parse(&Keys::generate()).recipients());
        for bundle in [None, Some(sops::encrypt(&clear, &strangers).unwrap())] {
            let project = project(bundle, Options::REVIEW);
            let review = project.review(&project.nodes.iter().collect::<Vec<_>>());
            assert!(review.partial && !review.findings.has_errors(), "{}", review.findings);
        }
    }
}
