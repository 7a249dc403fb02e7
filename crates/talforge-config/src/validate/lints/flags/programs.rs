//! The programs that take `extraArgs`, and how a config runs each.

use std::sync::LazyLock;

use super::lists::{self, List, Names, Release};
use crate::validate::prelude::*;
use crate::value::Data;
use crate::{Component, Config, ImageRef, Place, compatibility, hazard};

pub(super) struct Program {
    /// None for etcd.
    pub component: Option<Component>,
    pub flags: &'static LazyLock<List>,
    pub gates: &'static LazyLock<List>,
    /// The flags that Talos refuses when it builds the command line.
    denied: &'static [(Releases, &'static [&'static str])],
}

enum Releases {
    All,
    Since(Change),
    Until(Change),
}

#[rustfmt::skip]
pub(super) static API_SERVER: Program = Program {
    component: Some(Component::ApiServer),
    flags: &lists::API_SERVER_FLAGS,
    gates: &lists::KUBERNETES_GATES,
    denied: &[
        (Releases::All, &[
            "client-ca-file", "encryption-provider-config", "etcd-cafile", "etcd-certfile", "etcd-keyfile",
            "etcd-servers", "kubelet-client-certificate", "kubelet-client-key", "proxy-client-cert-file",
            "proxy-client-key-file", "requestheader-client-ca-file", "service-account-key-file",
            "service-account-signing-key-file", "tls-cert-file", "tls-private-key-file",
        ]),
        (Releases::Since(Change::AuthorizationFile), &["authorization-config"]),
        (Releases::Since(Change::Tls13Required), &["tls-min-version"]),
    ],
};

#[rustfmt::skip]
pub(super) static CONTROLLER_MANAGER: Program = Program {
    component: Some(Component::ControllerManager),
    flags: &lists::CONTROLLER_MANAGER_FLAGS,
    gates: &lists::KUBERNETES_GATES,
    denied: &[(Releases::All, &[
        "authentication-kubeconfig", "authorization-kubeconfig", "cluster-signing-cert-file",
        "cluster-signing-key-file", "root-ca-file", "service-account-private-key-file",
    ])],
};

pub(super) static SCHEDULER: Program = Program {
    component: Some(Component::Scheduler),
    flags: &lists::SCHEDULER_FLAGS,
    gates: &lists::KUBERNETES_GATES,
    denied: &[
        (Releases::All, &["authentication-kubeconfig", "authorization-kubeconfig", "kubeconfig"]),
        (Releases::Since(Change::SchedulerFile), &["config"]),
    ],
};

#[rustfmt::skip]
pub(super) static KUBELET: Program = Program {
    component: Some(Component::Kubelet),
    flags: &lists::KUBELET_FLAGS,
    gates: &lists::KUBERNETES_GATES,
    denied: &[(Releases::All, &[
        "bootstrap-kubeconfig", "cert-dir", "config", "container-runtime", "container-runtime-endpoint", "kubeconfig",
    ])],
};

#[rustfmt::skip]
pub(super) static ETCD: Program = Program {
    component: None,
    flags: &lists::ETCD_FLAGS,
    gates: &lists::ETCD_GATES,
    denied: &[
        (Releases::All, &[
            "auto-tls", "cert-file", "client-cert-auth", "data-dir", "key-file", "listen-client-urls",
            "listen-peer-urls", "name", "peer-auto-tls", "peer-cert-file", "peer-client-cert-auth", "peer-key-file",
            "peer-trusted-ca-file", "trusted-ca-file",
        ]),
        (Releases::Until(Change::EtcdFeatureGates), &[
            "experimental-compact-hash-check-enabled", "experimental-initial-corrupt-check",
            "experimental-watch-progress-notify-interval",
        ]),
        (Releases::Since(Change::EtcdFeatureGates), &[
            "feature-gates", "listen-client-http-urls", "watch-progress-notify-interval",
        ]),
        (Releases::Since(Change::Tls13Required), &["tls-min-version"]),
    ],
};

impl Program {
    pub fn name(&self) -> &'static str {
        self.component.map_or("etcd", Component::name)
    }

    pub fn denies(&self, check: &Check<'_>, flag: &str) -> bool {
        let applies = |releases: &Releases| match *releases {
            Releases::All => true,
            Releases::Since(change) => check.has(change),
            Releases::Until(change) => !check.has(change),
        };
        self.denied.iter().any(|(releases, flags)| applies(releases) && flags.contains(&flag))
    }

    pub fn run<'a>(&'static self, config: &'a Config) -> Run<'a> {
        let arguments = match self.component {
            Some(component) => component.arguments(config),
            None => config.legacy().get("cluster.etcd.extraArgs"),
        };
        Run { program: self, config, arguments }
    }
}

/// A program as one config has it.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub program: &'static Program,
    config: &'a Config,
    pub arguments: View<'a>,
}

/// The programs that the machine runs.
pub(super) fn runs<'a>(check: &Check<'a>) -> impl Iterator<Item = Run<'a>> + use<'a> {
    static ALL: [&Program; 5] = [&KUBELET, &API_SERVER, &CONTROLLER_MANAGER, &SCHEDULER, &ETCD];
    let (config, programs) = (check.config(), if check.is(Machines::ControlPlanes) { &ALL[..] } else { &ALL[..1] });
    let enabled = programs.iter().filter(move |program| program.component.is_none_or(|it| it.is_enabled(config)));
    enabled.map(move |program| program.run(config))
}

impl<'a> Run<'a> {
    /// Empty if Talos picks it.
    pub fn image(self) -> &'a str {
        let place = self.program.component.map_or(Place::legacy("cluster.etcd.image"), Component::image_place);
        place.read(self.config).str()
    }

    /// What the program's release has of a list. None if the release is not known, or is a pre-release.
    pub fn names(self, list: &'static LazyLock<List>) -> Option<Names> {
        let release: Release = match (self.image(), self.program.component) {
            ("", Some(_)) => default_kubernetes(self.config)?,
            ("", None) => {
                compatibility::of(self.config.release())?;
                Release::new(3, hazard::etcd::minor(self.config, self.config.release())?, 0)
            }
            (image, _) => ImageRef::parse(image).tag_as()?,
        };
        // Other suffixes, such as `-fat` or `-0`, name a build.
        let is_final = !["alpha", "beta", "rc"].iter().any(|stage| release.pre.starts_with(stage));
        list.of(&release).filter(|_| is_final)
    }

    /// The flag, if it reaches the program.
    pub fn flag(self, name: &str) -> Option<View<'a>> {
        Some(self.arguments.key(name)).filter(|flag| values(*flag).next().is_some())
    }

    /// The items of a flag that takes a list with commas, each with the value that it is part of.
    pub fn items(self, name: &str) -> impl Iterator<Item = (&'a str, View<'a>)> + use<'a> {
        // Kubernetes puts a variable of the pod in the place of `$(NAME)`.
        let literal = values(self.arguments.key(name)).filter(|value| !value.str().contains("$("));
        let items = literal.flat_map(|value| value.str().split(',').map(move |item| (item.trim(), value)));
        items.filter(|(item, _)| !item.is_empty())
    }

    /// None for a program that is no static pod.
    pub fn volumes(self) -> Option<View<'a>> {
        self.program.component?.volumes(self.config)
    }
}

/// The Kubernetes that the config's Talos release is built with.
pub(super) fn default_kubernetes(config: &Config) -> Option<Release> {
    let default = &compatibility::of(config.release())?.default_kubernetes;
    Some(Release::new(default.major, default.minor, default.patch))
}

/// A flag is passed once for each. From Talos v1.13 it may have several, and an empty text counts as none.
pub(super) fn values(flag: View<'_>) -> impl Iterator<Item = View<'_>> {
    flag.items().chain(Some(flag).filter(|flag| matches!(flag.data(), Some(Data::Text(_)))))
}

/// What follows `folder` in `path`, if `path` is that folder or lies in it.
pub(super) fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    path.strip_prefix(folder.trim_end_matches('/')).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// As Go's `strconv.ParseBool`.
pub(super) fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
