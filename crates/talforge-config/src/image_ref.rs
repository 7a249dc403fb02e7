//! References to container images.

use std::fmt;
use std::str::FromStr;

use crate::SchematicId;

/// The parts of `registry.example:5000/path/name:tag@sha256:...`. Any text splits; nothing is validated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageRef<'a> {
    /// The registry, if there is one, and the path.
    pub name: &'a str,
    /// Neither a registry's port nor part of a digest is taken for one.
    pub tag: Option<&'a str>,
    /// With its algorithm.
    pub digest: Option<&'a str>,
}

impl<'a> ImageRef<'a> {
    /// Printing the result gives `reference` back.
    pub fn parse(reference: &'a str) -> Self {
        let (tagged, digest) =
            reference.split_once('@').map_or((reference, None), |(rest, digest)| (rest, Some(digest)));
        match tagged.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => Self { name, tag: Some(tag), digest },
            _ => Self { name: tagged, tag: None, digest },
        }
    }

    /// The whole tag as a version. For a tag that may have a suffix, see [`ReleaseImage`].
    pub fn tag_as<V: FromStr>(self) -> Option<V> {
        self.tag?.parse().ok()
    }

    /// The reference, with `tag` if it has none.
    pub fn with_default_tag(self, tag: &impl fmt::Display) -> String {
        ImageRef { tag: Some(self.tag.unwrap_or(&tag.to_string())), ..self }.to_string()
    }

    /// Whether it is the installer that Sidero Labs builds outside any factory, which has no extensions.
    pub fn is_stock_installer(self) -> bool {
        self.name == "ghcr.io/siderolabs/installer"
    }

    /// The schematic that an Image Factory's installer is made from: the last part of its name.
    pub fn schematic(self) -> Option<SchematicId> {
        self.name.rsplit('/').next()?.parse().ok()
    }
}

impl fmt::Display for ImageRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        if let Some(tag) = self.tag {
            write!(f, ":{tag}")?;
        }
        if let Some(digest) = self.digest {
            write!(f, "@{digest}")?;
        }
        Ok(())
    }
}

/// An image whose tag is a release of Talos or Kubernetes, perhaps with a flavour such as the kubelet's `-fat`.
#[derive(Clone, Debug, PartialEq)]
pub struct ReleaseImage<V> {
    /// As it was written.
    pub reference: String,
    /// Without the flavour.
    pub version: V,
    flavour: String,
}

impl<V: Clone + PartialEq + FromStr + fmt::Display> ReleaseImage<V> {
    /// `None` if the tag is missing or is no release, such as `latest`.
    pub fn parse(reference: &str) -> Option<Self> {
        let tag = ImageRef::parse(reference).tag?;
        let is_pre_release = |rest: &str| ["alpha", "beta", "rc"].iter().any(|word| rest.starts_with(word));
        let end = tag.match_indices('-').map(|(at, _)| at).find(|at| !is_pre_release(&tag[at + 1..]));
        let (release, flavour) = tag.split_at(end.unwrap_or(tag.len()));
        Some(Self { reference: reference.to_owned(), version: release.parse().ok()?, flavour: flavour.to_owned() })
    }

    /// The same image at another release. A digest belongs to one release only, so it is dropped.
    pub fn at(&self, version: &V) -> Self {
        if *version == self.version {
            return self.clone();
        }
        // A build of one's own has its suffix in the release that the node reports, too.
        let tag = format!("{}{}", version.to_string().trim_end_matches(&self.flavour), self.flavour);
        let reference = ImageRef { tag: Some(&tag), digest: None, ..ImageRef::parse(&self.reference) }.to_string();
        Self { reference, version: version.clone(), flavour: self.flavour.clone() }
    }

    /// See [`ImageRef::schematic`].
    pub fn schematic(&self) -> Option<SchematicId> {
        ImageRef::parse(&self.reference).schematic()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::KubernetesVersion;

    fn image(reference: &str) -> Option<ReleaseImage<KubernetesVersion>> {
        ReleaseImage::parse(reference)
    }

    #[test]
    fn a_port_and_a_digest_are_no_tags() {
        for (reference, tagged) in [
            ("host:5000/a", "host:5000/a:v1"),
            ("host:5000/a:own", "host:5000/a:own"),
            ("a@sha256:00ff", "a:v1@sha256:00ff"),
        ] {
            assert_eq!(ImageRef::parse(reference).to_string(), reference);
            assert_eq!(ImageRef::parse(reference).with_default_tag(&"v1"), tagged);
        }
    }

    #[test]
    fn another_release_keeps_the_registry_and_flavour_but_not_the_digest() {
        let image = image("mirror.example:5000/kubelet:v1.35.4-fat@sha256:00ff").unwrap();
        assert_eq!(image.version, KubernetesVersion::new(1, 35, 4));
        assert_eq!(image.at(&image.version).reference, image.reference);
        assert_eq!(image.at(&KubernetesVersion::new(1, 34, 1)).reference, "mirror.example:5000/kubelet:v1.34.1-fat");
    }

    #[test]
    fn only_a_pre_release_belongs_to_the_version() {
        for (tag, version) in [("v1.35.4-custom.2", "v1.35.4"), ("v1.36.0-rc.1-slim", "v1.36.0-rc.1")] {
            assert_eq!(image(&format!("kubelet:{tag}")).unwrap().version.to_string(), version);
        }
    }

    #[test]
    fn an_image_without_a_release_is_not_ours_to_upgrade() {
        for reference in ["", "kubelet:latest", "mirror.example:5000/kubelet", "kubelet@sha256:00ff"] {
            assert_eq!(image(reference), None, "{reference}");
        }
    }
}
