//! Which packages define the flags of which program. This is the one thing that is not read from the source.

use anyhow::{Context, Result, ensure};

use self::Owners::{AllBut, HeldIn, Only};
use super::definitions;
use super::list::Facts;
use super::source::Source;
use crate::pack::syntax::Type;

/// Picks functions, and types with all their methods, by name.
enum Owners {
    AllBut(&'static [&'static str]),
    Only(&'static [&'static str]),
    /// The types that the structs of another package point to.
    HeldIn(&'static str),
}

type Packages = &'static [(&'static str, Owners)];

const ALL: Owners = AllBut(&[]);

const PROGRAMS: [(&str, &[Packages]); 4] = [
    ("kube-apiserver", &[LOGS, CONTROL_PLANE, API_SERVER]),
    ("kube-controller-manager", &[LOGS, CONTROL_PLANE, CONTROLLER, CONTROLLER_MANAGER]),
    ("kube-scheduler", &[LOGS, CONTROL_PLANE, CONTROLLER, &[("kubernetes/cmd/kube-scheduler/app/options", ALL)]]),
    ("kubelet", &[LOGS, KUBELET]),
];

/// These are defined by cobra, or by code that is handed their names.
const EVERY_PROGRAM: [&str; 3] = ["feature-gates", "help", "version"];

const LOGS: Packages = &[("component-base/logs/api/v1", AllBut(&["goFlagSet"]))];

const CONTROL_PLANE: Packages = &[
    ("component-base/metrics", Only(&["Options"])),
    // The registry of emulated versions has had three homes.
    ("apiserver/pkg/util/version", ALL),
    ("component-base/featuregate", Only(&["componentGlobalsRegistry"])),
    ("component-base/compatibility", ALL),
];

const API_SERVER: Packages = &[
    ("kubernetes/cmd/kube-apiserver/app/options", ALL),
    ("kubernetes/pkg/controlplane/apiserver/options", ALL),
    ("kubernetes/pkg/kubeapiserver/options", ALL),
    ("kubernetes/plugin/pkg/admission/defaulttolerationseconds", ALL),
    (
        "apiserver/pkg/server/options",
        AllBut(&[
            "CoreAPIOptions",
            "DelegatingAuthenticationOptions",
            "DelegatingAuthorizationOptions",
            "DeprecatedInsecureServingOptions",
        ]),
    ),
];

const CONTROLLER: Packages = &[
    ("component-base/config/options", ALL),
    (
        "apiserver/pkg/server/options",
        Only(&[
            "ClientCertAuthenticationOptions",
            "DelegatingAuthenticationOptions",
            "DelegatingAuthorizationOptions",
            "RequestHeaderAuthenticationOptions",
            "SecureServingOptions",
        ]),
    ),
];

const CONTROLLER_MANAGER: Packages = &[
    ("kubernetes/cmd/kube-controller-manager/app/options", ALL),
    ("controller-manager/options", ALL),
    ("controller-manager/pkg/leadermigration/options", ALL),
    ("cloud-provider/options", Only(&["CloudProviderOptions"])),
    ("cloud-provider/options", HeldIn("kubernetes/cmd/kube-controller-manager/app/options")),
];

const KUBELET: Packages = &[
    ("kubernetes/cmd/kubelet/app/options", AllBut(&["registerDeprecated"])),
    ("kubernetes/pkg/kubelet/config", Only(&["ContainerRuntimeOptions"])),
];

/// Where a new package with flags is looked for.
const SEARCHED: [&str; 11] = [
    "kubernetes/cmd/kube-apiserver",
    "kubernetes/cmd/kube-controller-manager",
    "kubernetes/cmd/kube-scheduler",
    "kubernetes/cmd/kubelet",
    "kubernetes/pkg",
    "kubernetes/plugin",
    "apiserver",
    "cloud-provider",
    "component-base",
    "controller-manager",
    "kubelet",
];

/// Packages with flags of other programs, or with none but those of [`LOGS`] and [`EVERY_PROGRAM`].
const UNRELATED: [&str; 8] = [
    "component-base/logs",
    "component-base/logs/example/stdlib",
    "component-base/logs/klogflags",
    "component-base/logs/kube-log-runner",
    "component-base/version/verflag",
    "kubernetes/cmd/kubelet/app",
    "kubernetes/pkg/controller/volume/persistentvolume/options",
    "kubernetes/pkg/kubectl/cmd/convert",
];

pub fn of_kubernetes(source: &Source) -> Result<Vec<(&'static str, Facts)>> {
    check_for_new_packages(source)?;
    let mut lists = Vec::new();
    for (program, groups) in PROGRAMS {
        let mut flags: Facts = EVERY_PROGRAM.map(|name| (name.to_owned(), String::new())).into();
        for packages in groups {
            // Kubernetes reads `_` in a flag as `-`.
            flags.extend(flags_in(source, packages)?.into_iter().map(|(name, kind)| (name.replace('_', "-"), kind)));
        }
        lists.push((program, flags));
    }
    Ok(lists)
}

pub fn of_etcd(source: &Source) -> Result<Facts> {
    flags_in(source, &[("etcd/embed", Only(&["Config"])), ("etcd/etcdmain", Only(&["newConfig"]))])
}

fn flags_in(source: &Source, packages: Packages) -> Result<Facts> {
    let mut flags = Facts::new();
    for (folder, owners) in packages {
        let package = source.package(folder)?;
        let held = if let HeldIn(holder) = owners { held_types(source, holder, folder)? } else { Vec::new() };
        let functions = package.functions.iter().map(|(name, code)| (name, code));
        let methods = package.methods.iter().flat_map(|(owner, all)| all.values().map(move |code| (owner, code)));
        for (owner, code) in functions.chain(methods) {
            let is_picked = match owners {
                AllBut(names) => !names.contains(&owner.as_str()),
                Only(names) => names.contains(&owner.as_str()),
                HeldIn(_) => held.contains(owner),
            };
            if is_picked {
                flags.extend(definitions::find(code, &package.values).with_context(|| format!("{owner} in {folder}"))?);
            }
        }
    }
    Ok(flags)
}

fn held_types(source: &Source, holder: &str, folder: &str) -> Result<Vec<String>> {
    let mut held = Vec::new();
    for kind in source.package(holder)?.types.into_values() {
        let Type::Struct(fields) = kind else { continue };
        for field in fields {
            if let Type::Pointer(target) = field.kind
                && let Type::Named(package, name) = *target
                && package.ends_with(folder)
            {
                held.push(name);
            }
        }
    }
    Ok(held)
}

fn check_for_new_packages(source: &Source) -> Result<()> {
    let packages = PROGRAMS.iter().flat_map(|(_, groups)| groups.iter().copied().flatten());
    let known: Vec<&str> = packages.map(|(folder, _)| *folder).chain(UNRELATED).collect();
    for root in SEARCHED {
        for file in source.files_below(root)? {
            let folder = file.rsplit_once('/').unwrap_or_default().0;
            let text = fs_err::read_to_string(source.path(&file))?;
            let imports_flags = text.lines().take_while(|line| *line != ")").any(|line| line.ends_with("flag\""));
            let defines_flags = imports_flags && (text.contains("Var(") || text.contains("VarP("));
            ensure!(!defines_flags || known.contains(&folder), "{file} defines flags; say whose in flags/programs.rs");
        }
    }
    Ok(())
}
