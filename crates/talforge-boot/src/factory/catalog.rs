//! Checks a release, and a schematic's extensions and overlay, against what a factory has.
//!
//! A factory takes any name when a schematic is registered, and fails only when a node installs.

use serde::Deserialize;
use talforge_config::schematic::Requested;
use talforge_config::{Code, Diagnostic, Diagnostics, Schematic, Version, nearest};

use super::Client;
use crate::{Error, http};

/// Former names of extensions, which factories still take.
const RENAMED: [(&str, &str); 11] = [
    ("amdgpu-firmware", "amdgpu"),
    ("gasket", "gasket-driver"),
    ("i915-ucode", "i915"),
    ("nonfree-kmod-nvidia", "nonfree-kmod-nvidia-lts"),
    ("nvidia-container-toolkit", "nvidia-container-toolkit-lts"),
    ("nvidia-fabricmanager", "nvidia-fabric-manager-lts"),
    ("nvidia-open-gpu-kernel-modules", "nvidia-open-gpu-kernel-modules-lts"),
    ("talos-vmtoolsd", "vmtoolsd-guest-agent"),
    ("usb-modem", "usb-modem-drivers"),
    ("v4l-uvc", "v4l-uvc-drivers"),
    ("xe-guest-utilities", "xen-guest-agent"),
];

impl Client<'_> {
    pub async fn check_names(&self, schematic: &Schematic, talos: &Version) -> Result<(), Error> {
        let overlay: Vec<_> = schematic.overlay().cloned().into_iter().collect();
        let mut problems = Diagnostics::default();
        for (what, requested) in [("extension", schematic.extensions()), ("overlay", &overlay)] {
            if !requested.is_empty()
                && let Some(offered) = self.listing(what, talos).await?
            {
                for missing in requested.iter().filter(|requested| !is_offered(&requested.name, &offered)) {
                    problems.push(unknown(what, missing, &offered, talos));
                }
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(problems.into()) }
    }

    /// A factory lacks releases that do not exist or are marked as broken, and pre-releases of all but the newest minor.
    pub async fn check_release(&self, talos: &Version) -> Result<(), Error> {
        let releases: Vec<String> = match self.get(&format!("{}/versions", self.factory)).await {
            Ok(body) => serde_json::from_slice(&body).unwrap_or_default(),
            Err(Error::Refused { .. }) => Vec::new(),
            Err(error) => return Err(error),
        };
        // A mirror may list nothing, or keep an old list and still pass on the rest.
        if releases.is_empty()
            || releases.contains(&talos.to_string())
            || self.listing("extension", talos).await?.is_some()
        {
            return Ok(());
        }
        let error = Diagnostic::error(Code::IMAGE, format!("{} has no images of Talos {talos}", self.factory));
        Err(error.help(format!("it lists its releases at {}/versions", self.factory)).into())
    }

    /// `None` from a mirror that has no listings, and for a release that the factory lacks.
    async fn listing(&self, what: &str, talos: &Version) -> Result<Option<Vec<String>>, Error> {
        #[derive(Deserialize)]
        struct Entry {
            name: String,
        }
        let url = format!("{}/version/{talos}/{what}s/official", self.factory);
        let body = match self.get(&url).await {
            Err(Error::Refused { status: 404, .. }) => return Ok(None),
            body => body?,
        };
        // Go writes an empty list as `null`.
        let entries: Option<Vec<Entry>> = http::json(&url, &body)?;
        Ok(Some(entries.into_iter().flatten().map(|entry| entry.name).collect()))
    }
}

fn is_offered(name: &str, offered: &[String]) -> bool {
    let renamed = RENAMED.iter().find(|(former, _)| name.strip_prefix("siderolabs/") == Some(former));
    offered
        .iter()
        .any(|offer| offer == name || renamed.is_some_and(|(_, now)| offer.strip_prefix("siderolabs/") == Some(now)))
}

fn unknown(what: &str, requested: &Requested, offered: &[String], talos: &Version) -> Diagnostic {
    // The owner that most names share would make them all seem near.
    let short = |name: &'_ str| name.rsplit('/').next().unwrap_or_default().to_owned();
    let (wanted, names): (_, Vec<_>) = (short(&requested.name), offered.iter().map(|name| short(name)).collect());
    let longer = || names.iter().map(String::as_str).find(|name| wanted.len() > 2 && name.starts_with(&wanted));
    let close = nearest(&wanted, names.iter().map(String::as_str)).or_else(longer);
    let help = match offered.iter().find(|name| Some(short(name).as_str()) == close) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the factory lists its {what}s at /version/{talos}/{what}s/official"),
    };
    let message = format!("the factory has no {what} `{}` for Talos {talos}", requested.name);
    Diagnostic::error(Code::SCHEMATIC, message).at(&requested.location).help(help)
}
