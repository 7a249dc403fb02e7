//! The kubelet's config, and the labels and taints that it registers with.

use super::lists::{KUBELET_FIELDS, Names};
use super::programs::{KUBELET, default_kubernetes};
use crate::validate::lints::kubelet::is_restricted;
use crate::validate::prelude::*;
use crate::value::Data;
use crate::{Place, go};

pub(super) const CONFIG: Place = Place::new("machine.kubelet.extraConfig", "KubeletConfig", "config");

const SECOND: i64 = 1_000_000_000;

/// Talos decodes the config strictly, with the types of the Kubernetes that it is built with, whichever the image.
pub(super) fn config_decodes(check: &mut Check<'_>, _: View<'_>) {
    if let Some(config) = CONFIG.find(check.config())
        && let Some(fields) = default_kubernetes(check.config()).and_then(|release| KUBELET_FIELDS.of(&release))
    {
        fields_decode(check, fields, config, "");
    }
}

/// `parent` is the path of a struct with a `/` after it, or empty at the top.
fn fields_decode(check: &mut Check<'_>, fields: Names, section: View<'_>, parent: &str) {
    for (key, value) in section.entries() {
        let path = [parent, key].concat();
        if fields.facts(&path).is_some() && !key.contains('/') {
            value_decodes(check, fields, value, &path);
        } else {
            let talos = check.config().release().contract();
            fields.fail(
                check,
                value,
                &path,
                format_args!("is unknown to Talos {talos}, which has the fields of kubelet"),
            );
        }
    }
}

/// The recursion ends where the list of fields does.
fn value_decodes(check: &mut Check<'_>, fields: Names, value: View<'_>, path: &str) {
    let (Some(kind), Some(data)) = (fields.facts(path), value.data()) else { return };
    let wanted = match (kind, data) {
        ("struct", Data::Map(_)) => return fields_decode(check, fields, value, &format!("{path}/")),
        ("map", Data::Map(_)) | ("list", Data::List(_)) => {
            let path = format!("{path}/*");
            let parts = value.items().chain(value.entries().map(|(_, part)| part));
            return parts.for_each(|part| value_decodes(check, fields, part, &path));
        }
        ("bool", Data::Bool(_)) | ("int" | "float", Data::Int(_)) | ("float", Data::Float(_)) => return,
        ("string", Data::Text(_) | Data::Plain(_) | Data::Binary(_)) => return,
        ("int", Data::Float(number)) if number.fract() == 0.0 => return,
        ("duration", Data::Text(text)) if go::duration::parse(text).is_some() => return,
        ("struct" | "map", _) => "a map",
        ("list", _) => "a list",
        ("bool", _) => "true or false, without quotes",
        ("int", _) => "a whole number, without quotes",
        ("float", _) => "a number, without quotes",
        ("string", _) => "text; a number needs quotes",
        ("duration", _) => "a duration such as 0s, 90s or 24h",
        _ => return,
    };
    check.fail(value, format_args!("must be {wanted}"));
}

/// Fields that the kubelet holds against each other, where one often keeps a default that the user did not think of.
pub(super) fn settings_agree(check: &mut Check<'_>, _: View<'_>) {
    let Some(config) = CONFIG.find(check.config()) else { return };
    let kubelet = KUBELET.run(check.config());
    let no_flag = |flags: &[&str]| flags.iter().all(|flag| kubelet.flag(flag).is_none());
    let set_one = |first, second| [first, second].into_iter().find(|field: &View<'_>| field.is_set()).unwrap_or(second);

    let (low, high) = (config.key("imageGCLowThresholdPercent"), config.key("imageGCHighThresholdPercent"));
    let percent = |field: View<'_>, default| match field.data() {
        Some(Data::Int(_)) => Some(field.int()),
        other => other.is_none().then_some(default),
    };
    if percent(low, 80).zip(percent(high, 85)).is_some_and(|(low, high)| low >= high)
        && no_flag(&["image-gc-low-threshold", "image-gc-high-threshold"])
    {
        let complaint = "leaves the low threshold, 80 by default, at or above the high one, 85 by default";
        check.fail(set_one(high, low), complaint);
    }

    // These defaults are Talos's, and give way to a null too.
    let (whole, critical) = (config.key("shutdownGracePeriod"), config.key("shutdownGracePeriodCriticalPods"));
    let period = |name: &str, default| match config.entries().find(|(key, _)| *key == name) {
        Some((_, field)) if field.is_set() => go::duration::parse(field.str()),
        Some(_) => Some(0),
        None => Some(default * SECOND),
    };
    let (by_priority, gates) = (config.key("shutdownGracePeriodByPodPriority"), config.key("featureGates"));
    let is_checked = !gates.key("GracefulNodeShutdown").is_set() && no_flag(&["feature-gates"]);
    match period("shutdownGracePeriod", 30).zip(period("shutdownGracePeriodCriticalPods", 10)) {
        Some((all, part)) if part > all && is_checked => {
            let complaint = "leaves the period for critical pods, 10s by default, above the whole, 30s by default";
            check.fail(set_one(critical, whole), complaint);
        }
        Some((all, part)) if all.max(part) > 0 && by_priority.items().len() > 0 => {
            check.fail(by_priority, "needs `shutdownGracePeriod` and `shutdownGracePeriodCriticalPods` set to 0s");
        }
        _ => {}
    }

    let pulls = config.key("maxParallelImagePulls");
    if pulls.int() > 1 && config.key("serializeImagePulls").bool() && no_flag(&["serialize-image-pulls"]) {
        check.fail(pulls, "needs `serializeImagePulls: false`");
    }

    // The kubelet drops a threshold of 0% or 100%.
    let (thresholds, periods) = (config.key("evictionSoft"), config.key("evictionSoftGracePeriod"));
    for (signal, threshold) in thresholds.entries().filter(|(_, value)| !matches!(value.str(), "0%" | "100%")) {
        if !periods.key(signal).is_set() && no_flag(&["eviction-soft", "eviction-soft-grace-period"]) {
            check.fail(threshold, "needs an entry in `evictionSoftGracePeriod`");
        }
    }
}

pub(super) fn labels_and_taints_parse(check: &mut Check<'_>, _: View<'_>) {
    let kubelet = KUBELET.run(check.config());
    let is_label = |key, value: &str| (QUALIFIED_NAME.accepts)(key) && (value.is_empty() || is_label_word(value));
    for (label, flag) in kubelet.items("node-labels") {
        match label.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            Some((key, value)) if is_label(key, value) && !is_restricted(key) => {}
            Some((key, value)) if is_label(key, value) => {
                check.fail_and(
                    flag,
                    "has a label under kubernetes.io or k8s.io that a kubelet may not set",
                    |finding| {
                        finding.help("the kubelet exits on this; use node.kubernetes.io/ or a prefix of your own")
                    },
                );
            }
            _ => check.fail(flag, "must be valid labels, as in `key=value,other=`"),
        }
    }
    // An entry that ends in `-` is read as a taint to remove, and then ignored.
    for (taint, flag) in kubelet.items("register-with-taints").filter(|(taint, _)| !taint.ends_with('-')) {
        let (label, effect) = taint.split_once(':').unwrap_or_default();
        let (key, value) = label.split_once('=').unwrap_or((label, ""));
        if !is_label(key, value) || !matches!(effect, "NoSchedule" | "PreferNoSchedule" | "NoExecute") {
            check.fail(flag, "must be valid taints, as in `key=value:NoSchedule,other:NoExecute`");
        }
    }
}
