//! Extracts what a release of Kubernetes or etcd accepts from its source: flags, feature gates, admission plugins and
//! the fields of the kubelet's config.
//!
//! The source has the flags that `--help` hides, and reading it needs no build. Where the syntax does not tell, a list
//! gets a name too many rather than one too few, since a lint calls all other names errors.

mod definitions;
mod gates;
mod kubelet;
mod list;
mod programs;
mod source;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use talforge_config::SemVer;

use self::list::{Facts, List};
use self::source::Source;
use crate::workspace;

#[derive(clap::Args)]
pub struct Options {
    /// Releases of Kubernetes, such as v1.37.3, or of etcd, such as v3.7.5. Each replaces its minor in the lists
    #[arg(required = true)]
    releases: Vec<SemVer<()>>,
    /// Fail if the committed lists differ
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    for release in &options.releases {
        for (name, facts) in extract(release).with_context(|| format!("cannot extract {release}"))? {
            let path = format!("crates/talforge-config/flags/{name}.txt");
            let mut list = List::parse(&fs_err::read_to_string(workspace::path(&path))?).context(path.clone())?;
            list.replace(release, facts);
            workspace::generate(&path, &list.to_string(), options.check)?;
        }
    }
    Ok(())
}

/// By the name of their list.
fn extract(release: &SemVer<()>) -> Result<Vec<(&'static str, Facts)>> {
    match release.major {
        1 => {
            let source = Source::kubernetes(release)?;
            let mut lists = programs::of_kubernetes(&source)?;
            lists.push(("gates", gates::of_kubernetes(&source, release.minor)?));
            lists.push(("admission-plugins", admission_plugins(&source)?));
            lists.push(("kubelet-config", kubelet::fields(&source)?));
            Ok(lists)
        }
        3 => {
            let source = Source::etcd(release)?;
            Ok(vec![("etcd", programs::of_etcd(&source)?), ("etcd-gates", gates::of_etcd(&source, release.minor)?)])
        }
        _ => bail!("it is neither Kubernetes 1 nor etcd 3"),
    }
}

fn admission_plugins(source: &Source) -> Result<Facts> {
    let constant = Regex::new(r#"(?m)^(?:const|\t) ?PluginName\s+(?:string\s+)?= "(\w+)""#)?;
    let mut plugins = Facts::new();
    for folder in ["kubernetes/plugin/pkg/admission", "apiserver/pkg/admission/plugin"] {
        for file in source.files_below(folder)? {
            let text = fs_err::read_to_string(source.path(&file))?;
            plugins.extend(constant.captures(&text).map(|found| (found[1].to_owned(), String::new())));
        }
    }
    let options = source.package("kubernetes/pkg/kubeapiserver/options")?;
    let registered = options.values.get("AllOrderedPlugins").context("no list of admission plugins")?;
    let count = registered.matches(". PluginName").count();
    ensure!(plugins.len() >= count, "found the names of {} admission plugins, of {count}", plugins.len());
    Ok(plugins)
}
