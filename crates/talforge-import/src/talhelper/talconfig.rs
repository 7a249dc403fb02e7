//! Reads `talconfig.yaml` and its variables. The tree keeps each `${VAR}`, so that fragments can keep it too.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use talforge_config::redact::is_named_as_secret;
use talforge_config::yaml::{self, Comments, Kind, Node, Style};
use talforge_config::{Code, Diagnostic, Diagnostics, Location, Source};

use super::dotenv;
use super::variables::{Secrecy, Variable, Variables, escaped};
use crate::keys::Shape::{Flag, Map, Maps, Record, Records, Text, Texts};
use crate::keys::{KeyChecker, KeyTable};
use crate::vault::{Secret, Vault};
use crate::{Options, numbers, remarks};

const ENV_FILES: [&str; 4] = ["talenv.yaml", "talenv.sops.yaml", "talenv.yml", "talenv.sops.yml"];

const CLUSTER: KeyTable = &[
    ("clusterName", Text),
    ("talosVersion", Text),
    ("kubernetesVersion", Text),
    ("endpoint", Text),
    ("domain", Text),
    ("allowSchedulingOnMasters", Flag),
    ("allowSchedulingOnControlPlanes", Flag),
    ("additionalMachineCertSans", Texts),
    ("additionalApiServerCertSans", Texts),
    ("inlineManifests", Records(&[MANIFEST])),
    ("clusterPodNets", Texts),
    ("clusterSvcNets", Texts),
    ("cniConfig", Map),
    ("patches", Texts),
    ("nodes", Records(&[NODE, ROLE])),
    ("imageFactory", Record(&[FACTORY])),
    ("controlPlane", Record(&[ROLE])),
    ("worker", Record(&[ROLE])),
];
const FACTORY: KeyTable = &[
    ("registryURL", Text),
    ("schematicEndpoint", Text),
    ("protocol", Text),
    ("installerURLTmpl", Text),
    ("ISOURLTmpl", Text),
];
const NODE: KeyTable = &[
    ("hostname", Text),
    ("ipAddress", Text),
    ("controlPlane", Flag),
    ("installDisk", Text),
    ("installDiskSelector", Map),
    ("ignoreHostname", Flag),
    ("overridePatches", Flag),
    ("overrideExtraManifests", Flag),
    ("overrideMachineCertSANs", Flag),
];
/// The keys that a node has in common with `controlPlane` and `worker`.
const ROLE: KeyTable = &[
    ("nodeLabels", Map),
    ("nodeAnnotations", Map),
    ("nodeTaints", Map),
    ("machineDisks", Maps),
    ("machineFiles", Records(&[FILE])),
    ("disableSearchDomain", Flag),
    ("kernelModules", Maps),
    ("nameservers", Texts),
    ("networkInterfaces", Maps),
    ("extraManifests", Texts),
    ("certSANs", Texts),
    ("patches", Texts),
    ("talosImageURL", Text),
    ("noSchematicValidate", Flag),
    ("schematic", Map),
    ("imageSchematic", Map),
    ("machineSpec", Record(&[MACHINE_SPEC])),
    ("ingressFirewall", Record(&[&[("defaultAction", Text), ("rules", Records(&[RULE]))]])),
    ("extensionServices", Records(&[SERVICE])),
    ("volumes", Records(&[VOLUME])),
    ("userVolumes", Records(&[VOLUME, USER_VOLUME])),
    ("filenameTmpl", Text),
];
const MACHINE_SPEC: KeyTable = &[
    ("mode", Text),
    ("arch", Text),
    ("secureboot", Flag),
    ("useUKI", Flag),
    ("bootMethod", Text),
    ("imageSuffix", Text),
];
pub const MANIFEST: KeyTable = &[("name", Text), ("contents", Text), ("skipEnvsubst", Flag)];
pub const FILE: KeyTable =
    &[("content", Text), ("permissions", Text), ("path", Text), ("op", Text), ("skipEnvsubst", Flag)];
pub const RULE: KeyTable = &[("name", Text), ("portSelector", Map), ("ingress", Maps)];
pub const SERVICE: KeyTable = &[("name", Text), ("configFiles", Maps), ("environment", Texts)];
pub const VOLUME: KeyTable = &[("name", Text), ("provisioning", Map), ("encryption", Map)];
pub const USER_VOLUME: KeyTable = &[("volumeType", Text), ("filesystem", Map)];

pub struct Talconfig {
    pub dir: PathBuf,
    /// Shared, so that the importer can walk it while it changes itself.
    pub root: Rc<Node>,
    pub comments: Comments,
    pub remarks: Vec<String>,
    pub variables: Variables,
    /// The recipients of the encrypted variables.
    pub secret: Secret,
}

pub fn read(
    path: &Path,
    options: &Options,
    vault: &mut Vault,
    findings: &mut Diagnostics,
) -> Result<Talconfig, Diagnostics> {
    let opened = vault.open(path)?;
    if opened.secret.is_some() {
        let error = Diagnostic::error(Code::IMPORT_SOURCE, "talhelper does not read an encrypted talconfig");
        return Err(error.at(&Location::whole(&opened.on_disk)).help("import a decrypted copy").into());
    }
    let (comments, remarks) = remarks::read(&opened.on_disk)?;
    let dir = path.parent().unwrap_or(Path::new("")).to_owned();
    let root = Rc::new(opened.document()?);
    let mut talconfig =
        Talconfig { dir, root, comments, remarks, variables: Variables::default(), secret: Secret::default() };
    // The shell comes first, so that the files override it. Any of its variables may be a secret.
    for (name, value) in &options.environment {
        talconfig
            .variables
            .0
            .insert(name.clone(), Variable::named(name, value.clone(), Secrecy::Private, Location::generated()));
    }
    let usual = ENV_FILES.iter().map(|name| talconfig.dir.join(name)).filter(|path| path.exists());
    for path in if options.env_files.is_empty() { usual.collect() } else { options.env_files.clone() } {
        talconfig.read_variables(&path, vault, findings)?;
    }
    let mut problems = talconfig.settle();
    if !problems.has_errors() {
        let read = |text: &str| talconfig.variables.read(text);
        KeyChecker { tool: "talhelper", read: &read, findings: &mut problems }.record(&talconfig.root, &[CLUSTER]);
    }
    if problems.has_errors() {
        return Err(findings.drain(..).chain(problems).collect::<Diagnostics>().grouped());
    }
    findings.extend(problems);
    Ok(talconfig)
}

/// The error for a variable without a value. `$patch` is the usual one: talhelper takes it for a variable.
pub fn unset(name: &str) -> Diagnostic {
    let error = Diagnostic::error(Code::IMPORT_VARIABLE, format!("the variable `{name}` is unset or empty"));
    error.help(match name {
        "patch" => "talhelper needs `$$patch` here",
        _ => "set it in talenv.yaml, in a file given with `--env-file`, or in the environment",
    })
}

impl Talconfig {
    fn read_variables(&mut self, path: &Path, vault: &mut Vault, findings: &mut Diagnostics) -> Result<(), Diagnostic> {
        let opened = vault.open(path)?;
        let assignments = match dotenv::parse(opened.source.text()) {
            Ok(assignments) => assignments,
            Err(line) => {
                let message = "talhelper reads this file as dotenv and fails here, so it takes no variable from it";
                let place = Location::new(&opened.source.to_secret(), line, 1);
                findings.push(Diagnostic::warning(Code::IMPORT_IGNORED, message).at(&place));
                return Ok(());
            }
        };
        let mut comments = remarks::read(&opened.on_disk).map(|(comments, _)| comments).unwrap_or_default();
        let document = opened.document().unwrap_or_else(|_| Node::null());
        for assignment in assignments {
            let entry = remarks::entry(&document, &assignment.name);
            let is_encrypted = entry.map_or(opened.was_encrypted(), |(_, value)| value.location.source.is_secret());
            let secrecy = match &assignment {
                _ if is_encrypted => Secrecy::Encrypted,
                _ if opened.secret.is_some() && !opened.was_encrypted() => Secrecy::Private,
                dotenv::Assignment { name, value, .. }
                    if is_named_as_secret(name, value) || vault.holds_secret(value) =>
                {
                    Secrecy::Private
                }
                _ => Secrecy::Clear,
            };
            if secrecy != Secrecy::Clear {
                vault.remember(&assignment.value);
            }
            let place = entry
                .map_or_else(|| Location::new(&opened.on_disk, assignment.line, 1), |(key, _)| key.location.clone());
            let mut own = comments.take(&place);
            // The file may have been kept out of git for the sake of an assignment that is commented out.
            own.above.retain(|comment| {
                let (name, value) = comment.text.split_once([':', '=']).unwrap_or((&comment.text, ""));
                !is_named_as_secret(name, value)
            });
            own.below.clear();
            *self.comments.at(&place) = own;
            self.variables
                .0
                .insert(assignment.name.clone(), Variable::named(&assignment.name, assignment.value, secrecy, place));
        }
        self.secret = opened.secret.filter(|secret| secret.rule.is_some()).map_or(self.secret.clone(), Secret::changed);
        Ok(())
    }

    /// Leaves a variable in place only where it is plain text, and gives other scalars the value that talhelper saw.
    fn settle(&mut self) -> Diagnostics {
        let mut respelled = Vec::new();
        let root = Rc::make_mut(&mut self.root);
        numbers::respell(root, "talhelper", &mut respelled);
        let mut problems: Diagnostics = respelled.into_iter().map(|(_, warning)| warning).collect();
        settle(root, &self.variables, &mut problems);
        problems
    }
}

fn settle(node: &mut Node, variables: &Variables, problems: &mut Diagnostics) {
    let scalar = match &mut node.kind {
        Kind::Seq(items) => {
            for item in items {
                settle(item, variables, problems);
            }
            return;
        }
        Kind::Map(entries) => {
            for (key, value) in entries {
                settle(key, variables, problems);
                settle(value, variables, problems);
            }
            return;
        }
        Kind::Alias(target) => return settle(std::sync::Arc::make_mut(target), variables, problems),
        Kind::Scalar(scalar) if scalar.text.contains('$') => scalar,
        Kind::Scalar(_) => return,
    };
    let filled =
        if scalar.text.contains('\n') { variables.fill_yaml(&scalar.text) } else { variables.fill(&scalar.text) };
    problems.extend(filled.missing.iter().map(|name| unset(name).at(&node.location)));
    // talhelper fills variables into the file's text before it parses that, so a value can become a number, a list or a
    // map. The scalar is therefore spelled as in the file, filled in, and parsed again.
    let written = match scalar.style {
        _ if !filled.missing.is_empty() || scalar.text.contains('\n') => return,
        Style::Plain => filled.text.clone(),
        Style::DoubleQuoted => variables.read(&serde_json::Value::from(scalar.text.as_str()).to_string()),
        Style::SingleQuoted => variables.read(&format!("'{}'", scalar.text.replace('\'', "''"))),
        Style::Literal | Style::Folded => return,
    };
    let parsed = yaml::parse(&Source::secret("value", format!("value: {written}")));
    let Some(mut value) = parsed.ok().and_then(|documents| documents.first()?.get("value").cloned()) else {
        return problems.push(
            Diagnostic::error(Code::IMPORT_VARIABLE, "with its variables filled in, this is not valid YAML")
                .at(&node.location),
        );
    };
    numbers::respell(&mut value, "talhelper", &mut Vec::new());
    if value.text() != Some(&filled.text) {
        let source = &node.location.source;
        let source = if filled.secrecy == Secrecy::Clear { source.clone() } else { Source::secret(source.name(), "") };
        // The tree is filled in again whenever it is read, so a `$` in a final value must be escaped.
        value.visit_mut(&mut |inner| {
            inner.span = 0..0;
            if let Kind::Scalar(scalar) = &mut inner.kind {
                scalar.text = escaped(&scalar.text);
            }
        });
        *node = value.at(&node.location.in_source(&source));
    }
}
