//! The Go modules of one release. A path starts with a module's short name, as in `apiserver/pkg/features`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use talforge_config::SemVer;

use crate::pack::syntax::Package;
use crate::workspace::go_module;

/// Kubernetes's module leaves these out. Each is published by itself, as v0.37.3 for v1.37.3.
const STAGED: [&str; 7] = [
    "apiextensions-apiserver",
    "apiserver",
    "client-go",
    "cloud-provider",
    "component-base",
    "controller-manager",
    "kubelet",
];

pub struct Source(BTreeMap<&'static str, PathBuf>);

impl Source {
    pub fn kubernetes(release: &SemVer<()>) -> Result<Self> {
        let mut modules = BTreeMap::from([("kubernetes", go_module("k8s.io/kubernetes", release)?)]);
        let staged = SemVer::<()>::new(0, release.minor, release.patch);
        for name in STAGED {
            modules.insert(name, go_module(&format!("k8s.io/{name}"), &staged)?);
        }
        Ok(Self(modules))
    }

    pub fn etcd(release: &SemVer<()>) -> Result<Self> {
        Ok(Self(BTreeMap::from([("etcd", go_module("go.etcd.io/etcd/server/v3", release)?)])))
    }

    pub fn path(&self, path: &str) -> PathBuf {
        let (module, rest) = path.split_once('/').unwrap_or((path, ""));
        self.0[module].join(rest)
    }

    /// Empty for a folder that this release lacks.
    pub fn package(&self, folder: &str) -> Result<Package> {
        let path = self.path(folder);
        if path.is_dir() { Package::read(&path, &format!("k8s.io/{folder}")) } else { Ok(Package::default()) }
    }

    /// The Go files at any depth, but for tests.
    pub fn files_below(&self, folder: &str) -> Result<Vec<String>> {
        let mut files = Vec::new();
        for entry in fs_err::read_dir(self.path(folder))? {
            let entry = entry?;
            let path = format!("{folder}/{}", entry.file_name().display());
            if entry.file_type()?.is_dir() {
                files.extend(self.files_below(&path)?);
            } else if path.ends_with(".go") && !path.ends_with("_test.go") {
                files.push(path);
            }
        }
        Ok(files)
    }
}
