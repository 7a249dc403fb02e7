//! Free-form settings that Talos writes to a component's config file unchecked, and that the component refuses.

use super::pods::DNS_LABEL;
use crate::validate::prelude::*;
use crate::{Code, Component, go};

pub(super) const LINTS: &[Subject] = &[
    legacy(&[within("cluster", LEGACY_CLUSTER).only(Machines::ControlPlanes)]),
    kinds(&["KubeAuditPolicyConfig"], &[must("configuration"), within("configuration", AUDIT_POLICY)]),
    kinds(&["KubeAdmissionControlConfig"], ADMISSION),
    kinds(&["KubeAuthorizerConfig"], AUTHORIZER),
    kinds(&["KubeEtcdEncryptionConfig"], &[within("config", ENCRYPTION)]),
    kinds(&["KubeSchedulerConfig"], &[within("config", SCHEDULER)]),
    kinds(
        &["KubeAPIServerConfig"],
        &[
            custom(REFUSED, token_issuers_are_valid).help(NO_SERVER),
            custom(REFUSED, probes_are_let_in)
                .help("allow anonymous requests to /livez and /readyz, or set `startupProbes: false`"),
        ],
    ),
    whole(&[custom(REFUSED, authorizers_differ).only(Machines::ControlPlanes).help(NO_SERVER)]),
];

const REFUSED: &str = Code::COMPONENT_CONFIG.name();
const NO_SERVER: &str = "the API server does not start with this";

const fn must(field: &'static str) -> Rule {
    required(REFUSED, field).help(NO_SERVER)
}

const fn among(field: &'static str, values: &'static [&'static str]) -> Rule {
    one_of(REFUSED, field, values).help(NO_SERVER)
}

const fn shaped(field: &'static str, shape: &'static Format) -> Rule {
    format(REFUSED, field, shape).help(NO_SERVER)
}

const fn unless(field: &'static str, faulty: Predicate, complaint: &'static str) -> Rule {
    refuse(REFUSED, field, faulty, complaint).help(NO_SERVER)
}

/// A row for a section that has no fields but these.
macro_rules! fields {
    ($($name:literal),+) => {
        keys(REFUSED, "", &text(concat!("one of" $(, " `", $name, "`")+), |key| matches!(key, $($name)|+)))
            .help(NO_SERVER)
    };
}

const LEGACY_CLUSTER: &[Rule] = &[
    within("apiServer", LEGACY_API_SERVER),
    shaped("secretboxEncryptionSecret", BASE64_OF_32_BYTES),
    shaped("aescbcEncryptionSecret", AES_KEY),
    within("scheduler.config", SCHEDULER),
    one_of(REFUSED, "proxy.mode", &["nftables", "iptables", "ipvs", "userspace"])
        .when(|cluster| !cluster.get("proxy.disabled").bool())
        .help("kube-proxy does not start with this"),
];

const LEGACY_API_SERVER: &[Rule] = &[
    within("auditPolicy", AUDIT_POLICY).when(|server| !server.get("extraArgs").key("audit-policy-file").is_set()),
    within("admissionControl.*", ADMISSION)
        .when(|server| !server.get("extraArgs").key("admission-control-config-file").is_set()),
    within("authorizationConfig.*", AUTHORIZER),
    custom(Code::POD_SECURITY_POLICY.name(), pod_security_policy_exists)
        .until(Change::NoPodSecurityPolicy)
        .help("set `cluster.apiServer.disablePodSecurityPolicy: true`"),
];

const STAGES: Rule = among("omitStages.*", &["RequestReceived", "ResponseStarted", "ResponseComplete", "Panic"]);

const AUDIT_POLICY: &[Rule] = &[
    fields!("apiVersion", "kind", "metadata", "rules", "omitStages", "omitManagedFields"),
    among("apiVersion", &["audit.k8s.io/v1"]),
    among("kind", &["Policy"]),
    unless("rules", |policy| policy.key("rules").items().len() == 0, "must list a rule"),
    STAGES,
    within("rules.*", AUDIT_RULE),
];

#[rustfmt::skip]
const AUDIT_RULE: &[Rule] = &[
    fields!("level", "users", "userGroups", "verbs", "resources", "namespaces", "nonResourceURLs", "omitStages",
        "omitManagedFields"),
    among("level", &["None", "Metadata", "Request", "RequestResponse"]).required(),
    STAGES,
    shaped("nonResourceURLs.*", &text("`*`, or a path that has `*` only at its end", is_url_pattern)),
    unless("nonResourceURLs", is_about_both, "cannot stand beside `resources` or `namespaces`"),
    within("resources.*", &[
        fields!("group", "resources", "resourceNames"),
        shaped("group", &text("the name of an API group, without a version", |group| !group.contains('/'))),
    ]),
];

fn is_url_pattern(url: &str) -> bool {
    url == "*" || (url.starts_with('/') && !url.strip_suffix('*').unwrap_or(url).contains('*'))
}

fn is_about_both(rule: View<'_>) -> bool {
    let lists = |name| rule.key(name).items().len() > 0;
    lists("nonResourceURLs") && (lists("resources") || lists("namespaces"))
}

const ADMISSION: &[Rule] = &[within("configuration", POD_SECURITY)
    .when(|plugin| plugin.get("name").str() == "PodSecurity" && !plugin.get("configuration").is_zero())];

const POD_SECURITY: &[Rule] = &[
    fields!("apiVersion", "kind", "defaults", "exemptions"),
    among(
        "apiVersion",
        &[
            "pod-security.admission.config.k8s.io/v1",
            "pod-security.admission.config.k8s.io/v1beta1",
            "pod-security.admission.config.k8s.io/v1alpha1",
        ],
    )
    .required(),
    among("kind", &["PodSecurityConfiguration"]).required(),
    within("defaults", POD_SECURITY_DEFAULTS),
    within("exemptions", &[fields!("namespaces", "runtimeClasses", "usernames"), shaped("namespaces.*", DNS_LABEL)]),
];

const LEVEL: &Format = &text("`privileged`, `baseline` or `restricted`", |level| {
    matches!(level, "" | "privileged" | "baseline" | "restricted")
});
const MINOR: &Format = &text("`latest`, or a minor such as v1.35", |version| {
    matches!(version, "" | "latest") || version.strip_prefix("v1.").is_some_and(|minor| minor.parse::<u32>().is_ok())
});

const POD_SECURITY_DEFAULTS: &[Rule] = &[
    fields!("enforce", "enforce-version", "audit", "audit-version", "warn", "warn-version"),
    shaped("enforce", LEVEL),
    shaped("audit", LEVEL),
    shaped("warn", LEVEL),
    shaped("enforce-version", MINOR),
    shaped("audit-version", MINOR),
    shaped("warn-version", MINOR),
];

/// The minor of Kubernetes that dropped the plugin.
const WITHOUT_POD_SECURITY_POLICY: u32 = 25;

fn pod_security_policy_exists(check: &mut Check<'_>, server: View<'_>) {
    let disabled = server.get("disablePodSecurityPolicy");
    let image = Component::ApiServer.image(check.config());
    if !disabled.bool() && image.is_some_and(|image| image.version.minor >= WITHOUT_POD_SECURITY_POLICY) {
        check.fail(disabled, "is not true, so the API server exits: it has no PodSecurityPolicy from Kubernetes v1.25");
    }
}

const AUTHORIZER: &[Rule] = &[
    shaped("name", SUBDOMAIN),
    must("webhook").when(|authorizer| authorizer.document().is_legacy() && is_webhook(authorizer)),
    within("webhook", WEBHOOK).when(is_webhook),
];

const WEBHOOK: &[Rule] = &[
    shaped("timeout", &text("a duration of at most 30s", is_webhook_timeout)).required(),
    among("subjectAccessReviewVersion", &["v1", "v1beta1"]).required(),
    must("matchConditionSubjectAccessReviewVersion").when(|webhook| webhook.key("matchConditions").items().len() > 0),
    among("failurePolicy", &["NoOpinion", "Deny"]).required(),
    must("connectionInfo"),
    within(
        "connectionInfo",
        &[
            must("type"),
            shaped("kubeConfigFile", ABSOLUTE_PATH)
                .required()
                .when(|connection| connection.key("type").str() == "KubeConfigFile"),
        ],
    ),
];

fn is_webhook(authorizer: View<'_>) -> bool {
    authorizer.get("type").str() == "Webhook"
}

fn is_webhook_timeout(text: &str) -> bool {
    go::duration::parse(text).is_some_and(|nanoseconds| (1..=30_000_000_000).contains(&nanoseconds))
}

fn authorizers_differ(check: &mut Check<'_>, config: View<'_>) {
    let mut authorizers: Vec<View<'_>> = check.all("KubeAuthorizerConfig").collect();
    if authorizers.is_empty() {
        authorizers.extend(config.get("cluster.apiServer.authorizationConfig").items());
        check.repeats(authorizers.iter().map(|authorizer| authorizer.get("name")));
    }
    check.repeats(authorizers.iter().filter(|&&each| !is_webhook(each)).map(|authorizer| authorizer.get("type")));
}

fn token_issuers_are_valid(check: &mut Check<'_>, _: View<'_>) {
    let settings = check.config().view("KubeAuthenticationConfig", "").get("configuration");
    for (_, unknown) in
        settings.entries().filter(|(key, _)| !matches!(*key, "apiVersion" | "kind" | "jwt" | "anonymous"))
    {
        check.fail(unknown, "is not `jwt` or `anonymous`");
    }
    let authenticators = settings.key("jwt").items();
    check.repeats(authenticators.clone().map(|jwt| jwt.key("issuer").key("url")));
    for jwt in authenticators {
        let issuer = jwt.key("issuer");
        if !has_scheme(issuer.key("url").str(), &["https"]) {
            check.fail(issuer.key("url"), "must be an https URL");
        }
        match issuer.key("audiences").items().len() {
            0 => check.fail(issuer.key("audiences"), "must list an audience"),
            2.. if issuer.key("audienceMatchPolicy").str() != "MatchAny" => {
                check.fail(issuer.key("audiences"), "needs `audienceMatchPolicy: MatchAny` to list more than one");
            }
            _ => {}
        }
        for name in ["username", "groups"] {
            let mapping = jwt.key("claimMappings").key(name);
            let [claim, expression] = ["claim", "expression"].map(|way| !mapping.key(way).str().is_empty());
            if claim == expression && (claim || name == "username") {
                check.fail(mapping, "must have one of `claim` and `expression`");
            } else if claim && !mapping.key("prefix").is_set() {
                check.fail(mapping, "needs a `prefix` beside its `claim`, which may be empty");
            }
        }
    }
}

/// The kubelet's probes carry no credentials. Where the file has no `anonymous`, all anonymous requests are let in.
fn probes_are_let_in(check: &mut Check<'_>, server: View<'_>) {
    let anonymous = check.config().view("KubeAuthenticationConfig", "").get("configuration.anonymous");
    let (probes, conditions) = (server.get("startupProbes"), anonymous.key("conditions").items());
    let is_open = |path| conditions.len() == 0 || conditions.clone().any(|open| open.key("path").str() == path);
    let is_probed = probes.bool() || !probes.is_set();
    if is_probed && anonymous.is_set() && !(anonymous.key("enabled").bool() && is_open("/livez") && is_open("/readyz"))
    {
        check.fail(anonymous, "shuts out the kubelet's probes, so the API server never counts as healthy");
    }
}

const AES_KEY: &Format = &text("16, 24 or 32 bytes in base64", |key| {
    go::base64::decode(key).is_some_and(|bytes| matches!(bytes.len(), 16 | 24 | 32))
});

const ENCRYPTION: &[Rule] = &[must("resources"), within("resources.*", ENCRYPTED_RESOURCES)];
const ENCRYPTED_RESOURCES: &[Rule] = &[must("resources"), must("providers"), within("providers.*", PROVIDER)];
const AES_KEYS: &[Rule] = &[must("keys"), within("keys.*", &[must("name"), shaped("secret", AES_KEY).required()])];

const PROVIDER: &[Rule] = &[
    fields!("secretbox", "aescbc", "aesgcm", "kms", "identity"),
    unless("", |provider| provider.entries().len() != 1, "must name exactly one provider"),
    within("aescbc", AES_KEYS),
    within("aesgcm", AES_KEYS),
    within(
        "secretbox",
        &[must("keys"), within("keys.*", &[must("name"), shaped("secret", BASE64_OF_32_BYTES).required()])],
    ),
];

/// Older releases of Talos drop a field that they do not know, and newer ones pass it on.
const UNKNOWN_TO_THE_SCHEDULER: &str = "the scheduler does not start with this, unless Talos drops it";

#[rustfmt::skip]
const SCHEDULER: &[Rule] = &[
    fields!("apiVersion", "kind", "parallelism", "leaderElection", "clientConnection", "enableProfiling",
        "enableContentionProfiling", "percentageOfNodesToScore", "podInitialBackoffSeconds", "podMaxBackoffSeconds",
        "profiles", "extenders", "delayCacheUntilActive")
        .warning()
        .help(UNKNOWN_TO_THE_SCHEDULER),
    within("profiles.*", &[fields!("schedulerName", "percentageOfNodesToScore", "plugins", "pluginConfig")
        .warning()
        .help(UNKNOWN_TO_THE_SCHEDULER)]),
    unique(REFUSED, "profiles", "schedulerName").help("the scheduler does not start with this; lists append"),
    refuse(REFUSED, "profiles", lacks_default_profile, "has no `default-scheduler`, so ordinary pods stay pending")
        .warning()
        .help("add a profile with `schedulerName: default-scheduler`"),
];

/// A lone profile without a name gets the default one.
fn lacks_default_profile(settings: View<'_>) -> bool {
    let mut names = settings.key("profiles").items().map(|profile| profile.key("schedulerName").str());
    names.len() > 0 && !names.any(|name| matches!(name, "" | "default-scheduler"))
}
