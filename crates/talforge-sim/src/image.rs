//! A Talos image, as far as its reference tells. Nothing is ever pulled.
//!
//! References are split here, and not by the `ImageRef` that the rollout uses, so that a mistake in one shows against
//! the other.

use std::str::FromStr;

use talforge_config::Version;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub release: Version,
    pub schematic: Option<String>,
    pub secure_boot: bool,
}

impl Image {
    /// The tag is the release. An Image Factory puts the schematic's id before it.
    pub fn of_installer(reference: &str) -> Option<Self> {
        let (name, tag) = name_and_tag(reference)?;
        let is_id = name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let secure_boot = reference.contains("installer-secureboot");
        Some(Self { release: tag.parse().ok()?, schematic: is_id.then(|| name.to_owned()), secure_boot })
    }
}

/// No simulated registry has an image whose name is `missing`.
pub fn is_missing(reference: &str) -> bool {
    let name = reference.rsplit('/').next().and_then(|last| last.split([':', '@']).next());
    matches!(name, Some("missing" | ""))
}

/// Nothing if the tag is missing, or is no version.
pub fn tag_as<V: FromStr>(reference: &str) -> Option<V> {
    name_and_tag(reference)?.1.parse().ok()
}

/// The last part of the path, and the tag.
pub fn name_and_tag(reference: &str) -> Option<(&str, &str)> {
    reference.split('@').next()?.rsplit('/').next()?.split_once(':')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_gives_the_release_and_the_schematic() {
        let id = "ab".repeat(32);
        let image = Image::of_installer(&format!("localhost:8080/metal-installer/{id}:v1.13.9@sha256:00")).unwrap();
        assert_eq!(image, Image { release: Version::new(1, 13, 9), schematic: Some(id), secure_boot: false });
        assert_eq!(Image::of_installer("example.org/installer:v1.12.6").unwrap().schematic, None);
        assert_eq!(Image::of_installer("localhost:8080/installer"), None);
        assert_eq!(Image::of_installer("example.org/installer:latest"), None);
    }
}
