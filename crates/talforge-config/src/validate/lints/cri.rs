//! Settings for containerd, which Talos passes on unread.

use toml::de::DeTable;

use crate::Code;
use crate::validate::memo::Memo;
use crate::validate::prelude::*;

/// The entry of `machine.files` that Talos merges into containerd's config.
pub(super) const CUSTOMIZATION: &str = "/etc/cri/conf.d/20-customization.part";

pub(super) const LINTS: &[Subject] =
    &[legacy(&[within("machine.files.*", FILE)]), kinds(&["CRICustomizationConfig"], &[within("content", CONTENT)])];

const FILE: &[Rule] = &[
    within("content", CONTENT).when(|file| file.get("path").str() == CUSTOMIZATION),
    refuse(
        Code::CRI_CONFIG_IGNORED.name(),
        "path",
        |file| file.get("path").str().starts_with("/var/cri/conf.d/"),
        "is in a folder that containerd does not read",
    )
    .warning()
    .help("the CRI's settings go in /etc/cri/conf.d/20-customization.part"),
];

const CONTENT: &[Rule] = &[
    custom(Code::CRI_CONFIG_INVALID.name(), is_toml).help("mend it: Talos cannot write containerd's config otherwise"),
    custom(Code::CRI_CONFIG_IGNORED.name(), has_no_moved_keys).warning().since(Change::Containerd2).help(
        "settings for images go under `io.containerd.cri.v1.images`, and those for runtimes and pods under \
         `io.containerd.cri.v1.runtime`",
    ),
];

/// The plugin that had all of the CRI's settings in containerd 1.
const OLD_PLUGIN: &str = "io.containerd.grpc.v1.cri";

#[derive(Clone, Copy, Default, PartialEq)]
enum Verdict {
    #[default]
    Fine,
    BreaksAtLine(usize),
    HasMovedKeys,
}

fn judge(content: &str) -> Verdict {
    thread_local!(static VERDICTS: Memo<Verdict> = Memo::default());
    // The parser's own message quotes the text, which may hold a registry's password.
    let line_at = |offset| content.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
    VERDICTS.with(|memo| {
        memo.recall(content, || match DeTable::parse(content) {
            Err(error) => Verdict::BreaksAtLine(line_at(error.span().map_or(0, |span| span.start))),
            Ok(table) if holds_moved_keys(table.get_ref()) => Verdict::HasMovedKeys,
            Ok(_) => Verdict::Fine,
        })
    })
}

/// The old plugin keeps only the settings of its streaming server. containerd moves the others by itself if the config
/// says that it is of an older version.
fn holds_moved_keys(table: &DeTable<'_>) -> bool {
    let version = table.get("version").and_then(|version| version.get_ref().as_integer());
    let old = table.get("plugins").and_then(|plugins| plugins.get_ref().get(OLD_PLUGIN)?.get_ref().as_table());
    let stays = |key: &str| key.contains("stream") || key == "disable_tcp_service";
    version.is_none_or(|version| version.as_str() != "2")
        && old.is_some_and(|old| !old.keys().all(|key| stays(key.get_ref())))
}

fn is_toml(check: &mut Check<'_>, content: View<'_>) {
    if let Verdict::BreaksAtLine(line) = judge(content.str()) {
        check.fail(content, format_args!("is not valid TOML at its line {line}"));
    }
}

fn has_no_moved_keys(check: &mut Check<'_>, content: View<'_>) {
    if judge(content.str()) == Verdict::HasMovedKeys {
        check.fail(content, format_args!("has settings under `{OLD_PLUGIN}` that containerd 2 ignores there"));
    }
}
