//! One import from start to end: read the source, lay the project out, check it, and write it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use talforge_config::yaml::Node;
use talforge_config::{Code, Contract, Diagnostic, Diagnostics, KubernetesVersion, Redactor, Severity, Version};
use talforge_project::Project;
use talforge_secrets::sops::{Keys, Rule};

use crate::check::{self, Checker, Difference};
use crate::cluster::{self, Finished};
use crate::draft::{Content, Draft, DraftNode, Setting, set};
use crate::plan::{Plan, Protection};
use crate::vault::Vault;
use crate::{talhelper, topf};

/// What to import.
pub enum Source {
    /// A `talconfig.yaml`, or its folder.
    Talhelper(PathBuf),
    /// A `topf.yaml`, or its folder.
    Topf(PathBuf),
    /// Finished configs, read from nodes or by [`read_folder`](crate::read_folder).
    Cluster(Vec<Finished>),
}

/// What a source may leave open.
#[derive(Default)]
pub struct Options {
    /// For a source that names no Talos version, or only a minor. It never overrides one.
    pub talos: Option<Version>,
    /// Likewise. With neither, the project gets the default of the Talos minor.
    pub kubernetes: Option<KubernetesVersion>,
    /// The layout that topf wrote, where that is not plain from its files.
    pub contract: Option<Contract>,
    /// The bundle, in place of the source's own.
    pub secrets: Option<PathBuf>,
    /// talhelper's files of variables, in place of the usual ones.
    pub env_files: Vec<PathBuf>,
    /// The environment that the source tool ran in.
    pub environment: BTreeMap<String, String>,
    /// The age keys to encrypt for, where a secret does not come from an encrypted file.
    pub recipients: Vec<String>,
    /// A folder of the source tool's own renders.
    pub against: Option<PathBuf>,
}

/// Shows no environment variable.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("talos", &self.talos).finish_non_exhaustive()
    }
}

/// What an import wrote, and what it found. Nothing in it is secret.
#[derive(Debug)]
pub struct Report {
    /// Their names in the project, in the order of `talforge.yaml`.
    pub nodes: Vec<String>,
    /// By path within the project.
    pub files: BTreeMap<String, Protection>,
    /// An error is something that was not carried over, or that Talos would refuse.
    pub findings: Diagnostics,
    /// One for each node that the project renders differently from the source.
    pub differences: Vec<Difference>,
}

impl Report {
    /// Whether everything was carried over and every node's config is the source's. Warnings do not count.
    pub fn is_exact(&self) -> bool {
        !self.findings.has_errors() && self.differences.is_empty()
    }
}

/// Writes a new project into `out`. On an error, nothing is written.
pub fn import(source: &Source, out: &Path, options: &Options, keys: &Keys) -> Result<Report, Diagnostics> {
    check_free(out)?;
    let mut vault = Vault::new(keys);
    let outcome =
        read(source, out, options, &mut vault).and_then(|(draft, rule)| write(draft, rule, out, options, &vault));
    outcome.map_err(|errors| redacted(errors, &vault.redactor()))
}

/// Undoes an import that was killed, and then refuses a folder with more than hidden files, such as `.sops.yaml`.
pub fn check_free(out: &Path) -> Result<(), Diagnostic> {
    talforge_fs::Journal::new(out, "import").undo()?;
    if out.exists() && !holds_no_file(out) {
        let error =
            Diagnostic::error(Code::IMPORT_OUT, format!("{} is there already, and is no empty folder", out.display()));
        return Err(error.help("an import overwrites nothing: name a new folder with `--out`"));
    }
    Ok(())
}

/// Hidden files do not count. Nor do folders, since those of an import that was killed stay.
fn holds_no_file(folder: &Path) -> bool {
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_nothing = |path: &PathBuf| is_hidden(path) || !path.is_symlink() && holds_no_file(path);
    topf::children(folder).is_ok_and(|children| children.iter().all(is_nothing))
}

fn main_file(path: &Path, names: [&str; 2]) -> PathBuf {
    let usual = names.iter().map(|name| path.join(name)).find(|file| file.is_file());
    if path.is_dir() { usual.unwrap_or(path.join(names[0])) } else { path.to_owned() }
}

/// The draft, and whom to encrypt for where a secret does not bring its own recipients.
fn read(
    source: &Source,
    out: &Path,
    options: &Options,
    vault: &mut Vault,
) -> Result<(Draft, Option<Rule>), Diagnostics> {
    let (mut draft, file) = match source {
        Source::Talhelper(path) => {
            let file = main_file(path, talhelper::FILE_NAMES);
            (talhelper::draft(&file, options, vault)?, Some(file))
        }
        Source::Topf(path) => {
            let file = main_file(path, topf::FILE_NAMES);
            (topf::draft(&file, out, options, vault)?, Some(file))
        }
        Source::Cluster(configs) => (read_cluster(configs, options, vault)?, None),
    };
    let settings = file
        .map(|file| file.with_file_name(".sops.yaml"))
        .filter(|file| file.is_file() && !out.join(".sops.yaml").exists());
    if let Some(text) = settings.and_then(|file| talforge_fs::read(&file).ok()) {
        draft.files.insert(".sops.yaml".into(), Content::clear(text.text()));
    }
    ignore_what_is_broken(&mut draft, matches!(source, Source::Cluster(_)));
    let rule = match (options.recipients.as_slice(), vault.rule.clone()) {
        ([], Some(rule)) => Some(rule),
        ([], None) => Rule::find(&out.join("secrets.sops.yaml"), vault.keys)?,
        (recipients, _) => Some(Rule::age(recipients)),
    };
    Ok((draft, rule))
}

fn read_cluster(configs: &[Finished], options: &Options, vault: &mut Vault) -> Result<Draft, Diagnostics> {
    // Images are not counted: the project names another installer on purpose where a node runs another.
    let count = |draft: &Draft| {
        let checker = Checker { draft, rule: None, redactor: &Redactor::default() };
        let rendered = checker.project(&checker.simplifications()).and_then(|project| check::configs(&project));
        rendered.map_or(usize::MAX, |rendered| {
            checker
                .with_expected(&rendered)
                .iter()
                .flat_map(|node| &node.changes)
                .filter(|change| !change.path.ends_with("image"))
                .count()
        })
    };
    // Settings read better than fragments, so the hostname, disk and installer stay in fragments only if that comes
    // closer to the configs.
    let mut draft = cluster::draft(configs, true, options, vault)?;
    let differences = count(&draft);
    if differences > 0 {
        let plain = cluster::draft(configs, false, options, vault)?;
        if count(&plain) < differences {
            draft = plain;
        }
    }
    Ok(draft)
}

/// What a lint objects to is still what the nodes have, so the project is told to let it pass. `is_running`: the same
/// goes for Talos's own rules, which a tool's config would have to meet.
fn ignore_what_is_broken(draft: &mut Draft, is_running: bool) {
    let checker = Checker { draft, rule: None, redactor: &Redactor::default() };
    let Ok(project) = checker.for_review(&checker.simplifications()) else { return };
    let nodes: Vec<_> = project.nodes.iter().collect();
    let rules = project.render_each(&nodes, |_, _| ()).err().filter(|_| !is_running).unwrap_or_default();
    let mut broken = project.review(&nodes).findings;
    broken.retain(|finding| finding.is_error() && rules.iter().all(|rule| rule.code != finding.code));
    for mut finding in broken {
        let code = finding.code.map_or("", Code::name);
        let is_meant = |machine: &&mut DraftNode| finding.nodes.is_empty() || finding.nodes.contains(&machine.name);
        for machine in draft.machines.iter_mut().filter(is_meant) {
            let known = machine
                .settings
                .iter()
                .find(|setting| setting.key == "ignore")
                .map_or(&[][..], |setting| setting.value.items());
            let others = known.iter().filter(|listed| listed.text() != Some(code)).cloned();
            let codes = Node::seq(others.chain([Node::plain(code)]));
            set(&mut machine.settings, Setting::new("ignore", codes));
        }
        (finding.severity, finding.location, finding.related) = (Severity::Warning, None, Vec::new());
        let help =
            format!("the config breaks this rule already, so `ignore` lists `{code}`; mend it and take that out");
        draft.findings.push(finding.help(help));
    }
}

/// Checks the project in memory, and writes it whatever the check finds. The report says what is left to mend.
fn write(
    draft: Draft,
    rule: Option<Rule>,
    out: &Path,
    options: &Options,
    vault: &Vault,
) -> Result<Report, Diagnostics> {
    let mut redactor = vault.redactor();
    for machine in &draft.machines {
        redactor.add_config(&machine.expected);
    }
    let checker = Checker { draft: &draft, rule: rule.as_ref(), redactor: &redactor };
    let simplifications = checker.simplifications();
    let plan = Plan::new(&draft, &simplifications, rule.as_ref(), &draft.stores);
    let mut findings = draft.findings.clone();
    let mut differences = Vec::new();
    match checker.project(&simplifications).and_then(|project| check::configs(&project)) {
        Err(errors) => findings.extend(plan.with_secret_sources(errors)),
        Ok(rendered) => {
            findings.extend(plan.with_secret_sources(checker.errors_of_validate(&simplifications)));
            differences = match &options.against {
                // With stand-in secrets, every key and certificate would show as a difference.
                Some(_) if draft.bundle.is_stand_in => {
                    return Err(Diagnostic::error(
                        Code::IMPORT_AGAINST,
                        "`--against` needs the cluster's secrets bundle, and its key",
                    )
                    .into());
                }
                Some(folder) => checker.against(folder, vault.keys, &rendered, &mut findings)?,
                None => checker.with_expected(&rendered),
            };
        }
    }
    let files = plan.write(out)?;
    if differences.is_empty()
        && !draft.bundle.is_stand_in
        && draft.stores.is_empty()
        && files.values().any(|protection| *protection == Protection::Encrypted)
    {
        // Encrypting respells some numbers. Without a key to the new files, the check in memory stands.
        let on_disk =
            Project::load(out, talforge_project::Options::default()).and_then(|project| check::configs(&project));
        differences = on_disk.map(|rendered| checker.with_expected(&rendered)).unwrap_or_default();
    }
    findings.extend(plan.notes(&simplifications, &files));
    let nodes = draft.machines.iter().map(|machine| machine.name.clone()).collect();
    Ok(Report { nodes, files, findings: redacted(findings, &redactor), differences })
}

fn redacted(mut findings: Diagnostics, redactor: &Redactor) -> Diagnostics {
    talforge_project::redact(&mut findings, redactor);
    findings.grouped()
}
