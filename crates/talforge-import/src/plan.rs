//! The files of the new project, as plain data, and writing them.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use talforge_config::yaml::{Kind, Node};
use talforge_config::{Code, Diagnostic, Diagnostics, Source};
use talforge_fs::{Batch, Journal};
use talforge_secrets::sops::{self, Rule};

use crate::draft::{Content, Draft, Setting, Step, Vars, free_name, put, safe_name, set};
use crate::layers::{self, Simplifications};
use crate::manifest;
use crate::vault::Secret;

const MANIFEST: &str = "talforge.yaml";
const OTHER_COMMENTS: &str = "other-comments.txt";

/// One layout of a draft. The check makes several in memory, and only the last is written.
pub struct Plan<'a> {
    draft: &'a Draft,
    /// Whom to encrypt a secret for, unless its own file says.
    rule: Option<&'a Rule>,
    files: BTreeMap<String, Content>,
    /// The path of the secrets bundle, which is set even if the source has none.
    bundle: String,
    is_manifest_encrypted: bool,
}

/// How a file was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protection {
    /// It holds no secret.
    Clear,
    /// With SOPS: all of it, or in `talforge.yaml` the marked values.
    Encrypted,
    /// Not encrypted, but readable only by its owner and kept out of git.
    Private,
}

impl<'a> Plan<'a> {
    pub fn new(
        draft: &'a Draft,
        simplifications: &Simplifications,
        rule: Option<&'a Rule>,
        stores: &[Setting],
    ) -> Self {
        let mut plan =
            Self { draft, rule, files: draft.files.clone(), bundle: String::new(), is_manifest_encrypted: false };
        let mut layers = layers::arrange(&draft.machines, simplifications);
        for (role, step) in &draft.unused {
            // No node renders this patch, so nothing can check its template. It is kept all the same.
            let content =
                Simplifications { templates: step.content.template.iter().cloned().collect(), reorder: false }
                    .choose(&step.content);
            layers.folders.entry(role.to_string()).or_default().push((safe_name(&step.name), content));
        }
        for (folder, fragments) in layers.folders {
            for (name, (_, content)) in numbered(&fragments).into_iter().zip(fragments) {
                plan.add(&format!("fragments/{folder}/{name}"), content);
            }
        }
        let mut top = vec![Setting::new("format", Node::int(1))];
        top.extend(
            draft
                .settings
                .iter()
                .chain(stores)
                .cloned()
                .chain(plan.add_vars("vars", &draft.vars))
                .chain(plan.add_bundle()),
        );
        let mut nodes = Vec::new();
        for machine in &draft.machines {
            let mut settings = vec![Setting::text("name", &machine.name), Setting::text("role", machine.role)];
            for setting in &machine.settings {
                put(&mut settings, setting.clone());
            }
            settings.extend(plan.add_vars(&format!("vars/{}", machine.name), &machine.vars));
            if let Some((name, content)) = &machine.schematic {
                let path = plan.add(&format!("schematics/{}", safe_name(name)), simplifications.choose(content));
                set(&mut settings, Setting::text("schematic", path));
            }
            nodes.push(settings);
        }
        let manifest = manifest::write(draft, top, nodes, layers.groups);
        plan.is_manifest_encrypted = manifest.has_encrypted;
        plan.files.insert(MANIFEST.into(), Content::clear(manifest.text));
        plan.keep_remarks();
        plan
    }

    fn protection(&self, content: &Content) -> Protection {
        match &content.secret {
            None => Protection::Clear,
            Some(Secret { rule: None, ciphertext: None }) if self.rule.is_none() => Protection::Private,
            Some(_) => Protection::Encrypted,
        }
    }

    /// Returns the file's path, which is that of an equal file of the same folder if it is a schematic.
    fn add(&mut self, stem: &str, content: Content) -> String {
        let is_equal =
            |(path, known): &(&String, &Content)| path.starts_with("schematics/") && known.text == content.text;
        if stem.starts_with("schematics/")
            && let Some((path, _)) = self.files.iter().find(is_equal)
        {
            return path.clone();
        }
        let ending = match self.protection(&content) {
            Protection::Encrypted => "sops.yaml",
            _ if content.template.is_some() => "yaml.j2",
            _ => "yaml",
        };
        let path = format!("{}.{ending}", free_name(stem, |stem| self.files.contains_key(&format!("{stem}.{ending}"))));
        self.files.insert(path.clone(), content);
        path
    }

    /// The settings `secretVars` and `vars`. The secret ones go into a file at `stem`.
    fn add_vars(&mut self, stem: &str, vars: &Vars) -> Vec<Setting> {
        let map = |entries: &[(Node, Node)]| (!entries.is_empty()).then(|| Node::new(Kind::Map(entries.to_vec())));
        let hidden = map(&vars.hidden).map(|hidden| {
            let text = self.draft.comments_within().print(&[hidden]);
            let path = self.add(stem, Content { text, template: None, secret: Some(vars.secret.clone()) });
            Setting::text("secretVars", path)
        });
        hidden.into_iter().chain(map(&vars.clear).map(|clear| Setting::new("vars", clear))).collect()
    }

    /// The setting `secrets`, unless the bundle has the default path.
    fn add_bundle(&mut self) -> Option<Setting> {
        self.bundle = self.draft.bundle.file.clone().map_or("secrets.yaml".into(), |file| self.add("secrets", file));
        (self.bundle != "secrets.yaml").then(|| Setting::text("secrets", &self.bundle))
    }

    /// Saves the source's comments that no file has taken. Most are settings that were commented out.
    fn keep_remarks(&mut self) {
        let lines = self.files.values().flat_map(|file| file.text.lines());
        let kept: HashSet<&str> =
            lines.flat_map(|line| line.match_indices('#').map(|(at, _)| line[at..].trim_end())).collect();
        let lost: String = self
            .draft
            .remarks
            .iter()
            .filter(|remark| !kept.contains(remark.as_str()))
            .map(|remark| format!("{remark}\n"))
            .collect();
        if !lost.is_empty() {
            let text = format!(
                "Comments of the source that belong to nothing in this project. talforge does not read this file.\n\n{lost}"
            );
            self.files.insert(OTHER_COMMENTS.into(), Content::clear(text));
        }
    }

    /// The project with nothing encrypted, to be rendered in memory.
    pub fn in_clear(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let mut files = BTreeMap::new();
        files.extend(self.files.iter().map(|(path, file)| (path.into(), file.text.clone().into_bytes())));
        files.insert(PathBuf::from(&self.bundle), self.draft.bundle.clear_text().into_bytes());
        files
    }

    /// Keeps findings about the project in memory from quoting a file that is secret on disk.
    pub fn with_secret_sources(&self, mut findings: Diagnostics) -> Diagnostics {
        let is_secret = |name: &str| match name {
            MANIFEST => self.is_manifest_encrypted,
            _ => self.files.get(name).is_some_and(|file| file.secret.is_some()),
        };
        for finding in findings.iter_mut().map(|finding| &mut **finding) {
            let places = finding.location.iter_mut().chain(finding.related.iter_mut().map(|(place, _)| place));
            for place in places.filter(|place| is_secret(place.source.name())) {
                place.source = place.source.to_secret();
            }
        }
        findings
    }

    /// What a user should know of how the project was written.
    pub fn notes(&self, simplifications: &Simplifications, written: &BTreeMap<String, Protection>) -> Vec<Diagnostic> {
        let mut notes = Vec::new();
        for machine in &self.draft.machines {
            let is_dropped = |step: &&Step| {
                (step.is_expanded || step.content.template.is_some())
                    && simplifications.choose(&step.content).template.is_none()
            };
            let note = Diagnostic::note(
                Code::IMPORT_EXPANDED,
                "this has no exact translation into a template, so it is written as the nodes got it",
            );
            let error = Diagnostic::error(
                Code::NOT_IMPORTED,
                "this computes with the value of a reference and has no exact translation, so its fragment is wrong",
            );
            for step in machine.steps.iter().filter(is_dropped) {
                let finding = if step.needs_template { &error } else { &note };
                notes.push(finding.clone().at(&step.origin.locate(1)).node(&machine.name));
            }
        }
        let private: Vec<_> = written
            .iter()
            .filter(|(_, protection)| **protection == Protection::Private)
            .map(|(path, _)| path.as_str())
            .collect();
        if !private.is_empty() {
            let message =
                format!("there is no key to encrypt secrets for, so these are kept out of git: {}", private.join(", "));
            notes.push(
                Diagnostic::warning(Code::IMPORT_PRIVATE, message)
                    .help("keep a copy of them, or import again with `--age RECIPIENT`"),
            );
        }
        notes
    }

    /// Writes all of the project, or nothing.
    pub fn write(&self, out: &Path) -> Result<BTreeMap<String, Protection>, Diagnostic> {
        let mut batch = Batch::default();
        let mut written = BTreeMap::new();
        for (path, content) in &self.files {
            let (text, protection) = self.protect(path, content)?;
            match protection {
                Protection::Private => batch.write_private(out.join(path), text),
                _ => batch.write(out.join(path), text),
            }
            written.insert(path.clone(), protection);
        }
        // The `.gitignore` comes first, so that git never sees a private file. A missing bundle is listed too, for when
        // the user puts it there.
        let private =
            written.iter().filter(|(_, protection)| **protection == Protection::Private).map(|(path, _)| path);
        let is_in_store = self.draft.stores.iter().any(|setting| setting.key == "secrets");
        let missing = (self.draft.bundle.file.is_none() && !is_in_store).then_some(&self.bundle);
        for path in private.chain(missing) {
            talforge_fs::keep_out_of_git(&out.join(path))?;
        }
        batch.commit_in(&Journal::new(out, "import")).map(|()| written)
    }

    /// The text to write. A file that is unchanged keeps its ciphertext, and so needs no key.
    fn protect(&self, path: &str, content: &Content) -> Result<(String, Protection), Diagnostic> {
        let rule = match &content.secret {
            Some(Secret { ciphertext: Some(ciphertext), .. }) => {
                return Ok((ciphertext.clone(), Protection::Encrypted));
            }
            Some(secret) => secret.rule.as_ref().or(self.rule).map(Rule::everything),
            None if path == MANIFEST && self.is_manifest_encrypted => {
                self.draft.vars.secret.rule.as_ref().or(self.rule).map(|rule| rule.marked(manifest::MARKER))
            }
            None => None,
        };
        match rule {
            Some(rule) => Ok((sops::encrypt(&Source::secret(path, &content.text), &rule)?, Protection::Encrypted)),
            None => Ok((content.text.clone(), self.protection(content))),
        }
    }
}

/// Names that sort in the fragments' order: their own if they do, or else numbered ones.
fn numbered(fragments: &[(String, Content)]) -> Vec<String> {
    let names = || fragments.iter().map(|(name, _)| name);
    let has_number = |name: &String| name.starts_with(|c: char| c.is_ascii_digit());
    // A name that starts with the one before it may sort either way once both have an ending.
    let follows = |(before, after): (&String, &String)| before < after && !after.starts_with(before);
    if names().all(has_number) && names().zip(names().skip(1)).all(follows) {
        return names().cloned().collect();
    }
    let width = fragments.len().to_string().len();
    let bare = |name: &str| match name.split_once(['-', '_']) {
        Some((number, rest)) if number.parse::<u32>().is_ok() => rest.to_owned(),
        _ => name.to_owned(),
    };
    names().zip(1..).map(|(name, number)| format!("{number:0width$}0-{}", bare(name))).collect()
}
