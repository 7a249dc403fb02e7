//! Registries, and the verification of images.

use crate::validate::keys::{self, Form};
use crate::validate::prelude::*;

pub(super) const RULES: &[Subject] = &[
    kinds(&["RegistryMirrorConfig"], &[NAME, format("mirror-url", "endpoints.*.url", WEB_URL).required()]),
    kinds(&["RegistryAuthConfig"], LOGIN),
    kinds(&["RegistryTLSConfig"], TLS),
    kinds(&["CRICustomizationConfig"], CUSTOMIZATION),
    kinds(&["ImageVerificationConfig"], &[within("rules.*", VERIFICATION)]),
];

const LOGIN: &[Rule] = &[
    NAME,
    excludes("registry-auth-method", "username", "identityToken"),
    excludes("registry-auth-method", "auth", "username"),
    excludes("registry-auth-method", "auth", "identityToken"),
];

const TLS: &[Rule] = &[
    NAME,
    format("registry-ca", "ca", &text("an X.509 certificate in PEM", |pem| keys::is(Form::CertificatePool, pem))),
    within("clientIdentity", PARSED_IDENTITY).until(Change::RegistryIdentityOnlyPem),
    within("clientIdentity", PEM_IDENTITY).since(Change::RegistryIdentityOnlyPem),
];

const PARSED_IDENTITY: &[Rule] = &[
    format("registry-identity", "cert", CERTIFICATE).required(),
    format("registry-identity", "key", &text("a PKCS #8 private key in PEM", |pem| keys::is(Form::Pkcs8Key, pem)))
        .required(),
];

const PEM_IDENTITY: &[Rule] = &[
    format("registry-identity", "cert", PEM_CERTIFICATES).required(),
    format("registry-identity", "key", PEM).required(),
];

const CUSTOMIZATION: &[Rule] = &[
    format("cri-customization-name", "name", QUALIFIED_NAME).required(),
    format(
        "cri-customization-name",
        "name",
        &text("another name: Talos uses this one", |name| name != "customization"),
    ),
];

const VERIFICATION: &[Rule] = &[
    required("verification-image", "image"),
    format(
        "verification-pattern",
        "image",
        &text("a registry and a repository, without a tag or digest, to match anything", can_match),
    )
    .warning(),
    refuse(
        "verification-action",
        "",
        |rule| actions(rule) != 1,
        "must have exactly one of `skip: true`, `deny: true`, `keyless` and `publicKey`",
    ),
    within(
        "keyless",
        &[required("verification-keyless", "issuer"), either("verification-keyless", "subject", "subjectRegex")],
    ),
    within("publicKey", &[required("verification-certificate", "certificate")]),
];

fn actions(rule: View<'_>) -> usize {
    let chosen = [
        rule.get("skip").bool(),
        rule.get("deny").bool(),
        rule.get("keyless").is_set(),
        rule.get("publicKey").is_set(),
    ];
    chosen.into_iter().filter(|&chosen| chosen).count()
}

/// Patterns are compared with names such as `docker.io/library/nginx`.
fn can_match(pattern: &str) -> bool {
    let has_tag =
        pattern.contains('@') || pattern.split_once('/').is_some_and(|(_, repository)| repository.contains(':'));
    let has_registry = match pattern.split('*').next().and_then(|fixed| fixed.split_once('/')) {
        Some((registry, _)) => registry.contains(['.', ':']) || registry.eq_ignore_ascii_case("localhost"),
        None => pattern.contains('*'),
    };
    has_registry && !has_tag
}
