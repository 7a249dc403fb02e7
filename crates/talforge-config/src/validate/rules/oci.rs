//! Overrides of the OCI runtime spec, which Talos turns into JSON and reads back into the spec's types.
//!
//! Go's JSON reader matches names in any case, skips those that it does not know, and takes null for anything.

use self::Shape::*;
use crate::validate::prelude::*;
use crate::yaml::{Node, Typed};

pub(super) const RULES: &[Subject] = &[
    legacy(&[
        within("machine.baseRuntimeSpecOverrides", OVERRIDES),
        forbid("runtime-spec-deprecated", "machine.baseRuntimeSpecOverrides", "is deprecated")
            .warning()
            .since(Change::LegacyFilesDeprecated)
            .help("use a CRIBaseRuntimeSpecConfig document"),
    ]),
    kinds(&["CRIBaseRuntimeSpecConfig"], &[within("overrides", OVERRIDES)]),
];

const OVERRIDES: &[Rule] = &[custom("runtime-spec", overrides_fit_the_spec)];

enum Shape {
    Any,
    Text,
    Flag,
    Whole(i128, i128),
    List(&'static Shape),
    Map(&'static Shape),
    /// Names, separated by spaces, and the shape that they share.
    Object(&'static [(&'static str, Shape)]),
    Since(Change, &'static Shape),
}

const U16: Shape = Whole(0, u16::MAX as i128);
const U32: Shape = Whole(0, u32::MAX as i128);
const U64: Shape = Whole(0, u64::MAX as i128);
const I32: Shape = Whole(i32::MIN as i128, i32::MAX as i128);
const I64: Shape = Whole(i64::MIN as i128, i64::MAX as i128);
const TEXTS: Shape = List(&Text);

/// The sections for other operating systems mean nothing to Talos, and are not looked into.
const SPEC: Shape = Object(&[
    ("ociVersion hostname domainname", Text),
    ("process", PROCESS),
    ("root", Object(&[("path", Text), ("readonly", Flag)])),
    (
        "mounts",
        List(&Object(&[
            ("destination type source", Text),
            ("options", TEXTS),
            ("uidMappings gidMappings", ID_MAPPINGS),
        ])),
    ),
    ("hooks", Object(&[("prestart createRuntime createContainer startContainer poststart poststop", List(&HOOK))])),
    ("annotations", Map(&Text)),
    ("linux", LINUX),
    ("solaris windows vm zos", Object(&[])),
]);

const ID_MAPPINGS: Shape = List(&Object(&[("containerID hostID size", U32)]));
const HOOK: Shape = Object(&[("path", Text), ("args env", TEXTS), ("timeout", I64)]);

const PROCESS: Shape = Object(&[
    ("terminal noNewPrivileges", Flag),
    ("commandLine cwd apparmorProfile selinuxLabel", Text),
    ("args env", TEXTS),
    ("oomScoreAdj", I64),
    ("consoleSize", Object(&[("height width", U64)])),
    ("user", Object(&[("uid gid umask", U32), ("additionalGids", List(&U32)), ("username", Text)])),
    ("capabilities", Object(&[("bounding effective inheritable permitted ambient", TEXTS)])),
    ("rlimits", List(&Object(&[("type", Text), ("hard soft", U64)]))),
    (
        "scheduler",
        Object(&[("policy", Text), ("nice priority", I32), ("flags", TEXTS), ("runtime deadline period", U64)]),
    ),
    ("ioPriority", Object(&[("class", Text), ("priority", I64)])),
    ("execCPUAffinity", Object(&[("initial final", Text)])),
]);

const LINUX: Shape = Object(&[
    ("cgroupsPath rootfsPropagation mountLabel", Text),
    ("maskedPaths readonlyPaths", TEXTS),
    ("uidMappings gidMappings", ID_MAPPINGS),
    ("sysctl", Map(&Text)),
    ("resources", RESOURCES),
    ("namespaces", List(&Object(&[("type path", Text)]))),
    ("devices", List(&Object(&[("path type", Text), ("major minor", I64), ("fileMode uid gid", U32)]))),
    ("seccomp", SECCOMP),
    ("intelRdt", Object(&[("closID l3CacheSchema memBwSchema", Text)])),
    ("personality", Object(&[("domain", Text), ("flags", TEXTS)])),
    ("timeOffsets", Map(&Object(&[("secs", I64), ("nanosecs", U32)]))),
    ("netDevices", Since(Change::RuntimeSpec13, &Map(&Object(&[("name", Text)])))),
    ("memoryPolicy", Since(Change::RuntimeSpec13, &Object(&[("mode nodes", Text), ("flags", TEXTS)]))),
]);

const RESOURCES: Shape = Object(&[
    ("devices", List(&Object(&[("allow", Flag), ("type access", Text), ("major minor", I64)]))),
    ("memory", MEMORY),
    (
        "cpu",
        Object(&[
            ("shares burst period realtimePeriod", U64),
            ("quota realtimeRuntime idle", I64),
            ("cpus mems", Text),
        ]),
    ),
    ("pids", Object(&[("limit", I64)])),
    ("blockIO", BLOCK_IO),
    ("hugepageLimits", List(&Object(&[("pageSize", Text), ("limit", U64)]))),
    ("network", Object(&[("classID", U32), ("priorities", List(&Object(&[("name", Text), ("priority", U32)])))])),
    ("rdma", Map(&Object(&[("hcaHandles hcaObjects", U32)]))),
    ("unified", Map(&Text)),
]);

const MEMORY: Shape = Object(&[
    ("limit reservation swap kernel kernelTCP", I64),
    ("swappiness", U64),
    ("disableOOMKiller useHierarchy checkBeforeUpdate", Flag),
]);

const THROTTLES: Shape = List(&Object(&[("major minor", I64), ("rate", U64)]));

const BLOCK_IO: Shape = Object(&[
    ("weight leafWeight", U16),
    ("weightDevice", List(&Object(&[("major minor", I64), ("weight leafWeight", U16)]))),
    ("throttleReadBpsDevice throttleWriteBpsDevice throttleReadIOPSDevice throttleWriteIOPSDevice", THROTTLES),
]);

const SYSCALL: Shape = Object(&[
    ("names", TEXTS),
    ("action", Text),
    ("errnoRet", U64),
    ("args", List(&Object(&[("index value valueTwo", U64), ("op", Text)]))),
]);

const SECCOMP: Shape = Object(&[
    ("defaultAction listenerPath listenerMetadata", Text),
    ("defaultErrnoRet", U64),
    ("architectures flags", TEXTS),
    ("syscalls", List(&SYSCALL)),
]);

fn overrides_fit_the_spec(check: &mut Check<'_>, overrides: View<'_>) {
    fit(check, &overrides.to_node(), &SPEC);
}

/// Reports each value in `node` that Go could not read into `shape`.
fn fit(check: &mut Check<'_>, node: &Node, shape: &Shape) {
    if let Since(change, newer) = shape {
        return fit(check, node, if check.has(*change) { newer } else { &Any });
    }
    if let Some(wanted) = mismatch(node, shape) {
        return check.report_at(&node.location, format!("this value of the runtime spec must be {wanted}"));
    }
    for item in node.items() {
        fit(check, item, if let List(of) = shape { of } else { &Any });
    }
    for (key, value) in node.entries() {
        if key.typed() != Some(Typed::Str) {
            check.report_at(&value.location, "keys in the runtime spec must be text; put this one in quotes");
        }
        fit(check, value, member(shape, key.text().unwrap_or_default()));
    }
}

fn member<'a>(shape: &'a Shape, key: &str) -> &'a Shape {
    let has_key = |names: &str| names.split(' ').any(|name| name.eq_ignore_ascii_case(key));
    match shape {
        Map(of) => of,
        Object(fields) => fields.iter().find(|(names, _)| has_key(names)).map_or(&Any, |(_, of)| of),
        _ => &Any,
    }
}

/// What the node should have been, if it is not.
fn mismatch(node: &Node, shape: &Shape) -> Option<String> {
    let typed = node.typed();
    let whole = match typed {
        Some(Typed::Int(number)) => Some(number),
        Some(Typed::Float(number)) if !number.is_finite() => return Some("a finite number".into()),
        Some(Typed::Float(number)) if number.fract() == 0.0 => Some(number as i128),
        Some(Typed::Null) => return None,
        _ => None,
    };
    match *shape {
        Text if !matches!(typed, Some(Typed::Str | Typed::Timestamp(_))) => Some("text".into()),
        Flag if !matches!(typed, Some(Typed::Bool(_))) => Some("true or false".into()),
        Whole(least, most) if !whole.is_some_and(|number| (least..=most).contains(&number)) => {
            Some(format!("a whole number from {least} to {most}"))
        }
        List(_) if !node.is_seq() => Some("a list".into()),
        Map(_) | Object(_) if !node.is_map() => Some("a map".into()),
        _ => None,
    }
}
