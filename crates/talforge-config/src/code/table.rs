//! The codes of no subject that has a table of its own.

codes! {
    Lint {
        /// A fragment's value has no effect.
        MERGE_IGNORED = "merge-ignored",
        /// A fragment erases a value that it does not repeat.
        MERGE_ERASED = "merge-erased",
        /// An address, nameserver or mirror endpoint is in its list twice.
        ENTRY_REPEATED = "entry-repeated",
        /// A PodSecurity exemption is listed twice, which stops the API server.
        POD_SECURITY_EXEMPTION_REPEATED = "pod-security-exemption-repeated",
        /// `machine.install` has both a disk and a selector.
        DISK_BESIDE_SELECTOR = "disk-beside-selector",
        /// A link is in the legacy document and has a document too.
        LINK_IN_BOTH_LAYOUTS = "link-in-both-layouts",
        /// A registry's mirror is in the legacy document and has a document too.
        MIRROR_IN_BOTH_LAYOUTS = "mirror-in-both-layouts",
        /// A document hides another setting of the legacy document.
        SETTING_IN_BOTH_LAYOUTS = "setting-in-both-layouts",
        /// A node's contract is older than its Talos release.
        CONTRACT_BEHIND = "contract-behind",
        /// A file's mode was meant as octal and is read as decimal.
        DECIMAL_FILE_MODE = "decimal-file-mode",
        /// A file's `op` is none that Talos knows.
        FILE_OPERATION = "file-operation",
        /// A file is created where Talos cannot create one.
        FILE_OUTSIDE_VAR = "file-outside-var",
        /// A worker has a virtual IP.
        VIP_ON_WORKER = "vip-on-worker",
        /// A virtual IP is on a link that the config does not have.
        VIP_LINK_UNKNOWN = "vip-link-unknown",
        /// A virtual IP is in none of its link's subnets.
        VIP_OUTSIDE_SUBNET = "vip-outside-subnet",
        /// A virtual IP is also a node's own address.
        VIP_IS_NODE_ADDRESS = "vip-is-node-address",
        /// Two machines have one address.
        DUPLICATE_ADDRESS = "duplicate-address",
        /// Two machines would register under one name.
        DUPLICATE_HOSTNAME = "duplicate-hostname",
        /// Two machines have one MAC.
        DUPLICATE_MAC = "duplicate-mac",
        /// Two machines have one UUID.
        DUPLICATE_UUID = "duplicate-uuid",
        /// The number of control planes is even.
        EVEN_CONTROL_PLANES = "even-control-planes",
        /// A node's Talos release does not run its Kubernetes release.
        KUBERNETES_UNSUPPORTED = "kubernetes-unsupported",
        /// Kubernetes's components are too many minors apart.
        KUBERNETES_SKEW = "kubernetes-skew",
        /// The config has kernel arguments that the node's image overrides.
        KERNEL_ARGS_IGNORED = "kernel-args-ignored",
        /// No image that works can be built from a node's settings.
        IMAGE_UNUSABLE = "image-unusable",
        /// The factory's address has a path, which its registry does not know.
        FACTORY_PATH = "factory-path",
        /// The node's schematic has kernel arguments that an install or upgrade leaves out.
        KERNEL_ARGS_LOST = "kernel-args-lost",
        /// A machine that has to be installed has no disk for it.
        INSTALL_DISK_MISSING = "install-disk-missing",
        /// A link's MTU is more than the provider's network carries.
        MTU_ABOVE_PLATFORM = "mtu-above-platform",
        /// The hostname is fixed where the provider names machines.
        HOSTNAME_ON_CLOUD = "hostname-on-cloud",
        /// A fragment reaches no node.
        FRAGMENT_UNUSED = "fragment-unused",
        /// git tracks a secret in clear text.
        SECRET_IN_GIT = "secret-in-git",
        /// `ignore` lists something that it does not reach.
        IGNORE_UNKNOWN = "ignore-unknown",
    }
    Ignorable {
        /// The release has no such kind. `ignore` reaches only the warning, for a release newer than any pack.
        UNKNOWN_KIND = "unknown-kind",
        /// The release has no such field. `ignore` reaches only the warning, as with a kind.
        UNKNOWN_FIELD = "unknown-field",
        /// The installer's tag is not the node's Talos release.
        INSTALLER_TAG = "installer-tag",
        /// A review left out a fragment that needs a key.
        FRAGMENT_SKIPPED = "fragment-skipped",
    }
    Fixed {
        // Files
        /// A file cannot be read.
        FILE_READ = "file-read",
        /// A file or folder of a project, or a folder to import, cannot be read.
        UNREADABLE_FILE = "unreadable-file",
        /// A file cannot be written, or must not be.
        FILE_WRITE = "file-write",
        /// A new file would replace one.
        FILE_EXISTS = "file-exists",
        /// A command that changes several files has changed only some of them.
        UNFINISHED = "unfinished",
        /// A file is not UTF-8 or UTF-16 text.
        ENCODING = "encoding",
        /// An input is larger, deeper or more work than talforge takes.
        LIMIT = "limit",
        /// A text is not valid YAML.
        YAML_SYNTAX = "yaml-syntax",
        /// A revision cannot be read from git.
        GIT = "git",

        // Configs and patches
        /// A config or one of its documents is empty or has no usable kind.
        DOCUMENT = "document",
        /// A document stands twice.
        REPEATED_DOCUMENT = "repeated-document",
        /// Two documents configure the same link or volume.
        CONFLICTING_DOCUMENTS = "conflicting-documents",
        /// A key is set twice.
        REPEATED_KEY = "repeated-key",
        /// A value is not of its field's type.
        WRONG_TYPE = "wrong-type",
        /// Talos cannot merge a value into the earlier one.
        MERGE_CONFLICT = "merge-conflict",
        /// A `$patch: delete` cannot be carried out.
        PATCH_DELETE = "patch-delete",
        /// A JSON patch is malformed or cannot be applied.
        JSON_PATCH = "json-patch",
        /// A fragment sets what a built-in setting sets.
        SETTING_CONFLICT = "setting-conflict",
        /// The cluster's endpoint is not a URL that Talos takes.
        ENDPOINT = "endpoint",
        /// talforge does not know the contract.
        UNKNOWN_CONTRACT = "unknown-contract",

        // Projects
        /// The folder has no `talforge.yaml`.
        NO_PROJECT = "no-project",
        /// `talforge.yaml` is of a format that this talforge does not read.
        FORMAT = "format",
        /// A file that takes one YAML document has more.
        DOCUMENTS = "documents",
        /// `talforge.yaml` has a key that means nothing there.
        UNKNOWN_KEY = "unknown-key",
        /// A setting that has no default is not set.
        MISSING_KEY = "missing-key",
        /// A setting's value cannot be used.
        BAD_VALUE = "bad-value",
        /// Two nodes have one name.
        REPEATED_NODE = "repeated-node",
        /// A contract is newer than the Talos release that has to read it.
        CONTRACT_AHEAD = "contract-ahead",
        /// The project has no node of that name.
        UNKNOWN_NODE = "unknown-node",
        /// The project has no group of that name.
        UNKNOWN_GROUP = "unknown-group",
        /// A layer is named for no platform of Talos.
        UNKNOWN_PLATFORM = "unknown-platform",
        /// A file or folder among the fragments is in no layer.
        UNKNOWN_LAYER = "unknown-layer",
        /// Nothing sets the path that `explain` was asked about.
        UNKNOWN_PATH = "unknown-path",
        /// There is no node to work on.
        NO_NODES = "no-nodes",
        /// A link among the fragments leads in a circle.
        SYMLINK_LOOP = "symlink-loop",
        /// A fragment's guard is malformed or misplaced.
        GUARD = "guard",
        /// A template cannot be run.
        TEMPLATE = "template",
        /// A template uses a value that is not defined.
        TEMPLATE_UNDEFINED = "template-undefined",
        /// A template cannot use or print one of its values.
        TEMPLATE_VALUE = "template-value",
        /// Placeholders stand in for a file that is missing or cannot be decrypted.
        PARTIAL = "partial",
        /// A setting is encrypted, and no placeholder can stand in for it.
        NO_KEY = "no-key",

        // Secrets
        /// The bundle is malformed, or lacks something.
        SECRETS = "secrets",
        /// The bundle has two etcd keys, which talosctl refuses.
        SECRETS_BOTH_KEYS = "secrets-both-keys",
        /// A recovered bundle would give the etcd key another name.
        ETCD_KEY_NAME = "etcd-key-name",
        /// A certificate or key cannot be used, or a machine's is not the expected one.
        CERTIFICATE = "certificate",
        /// A certificate has ended or soon will.
        EXPIRY = "expiry",
        /// A talosconfig cannot be used.
        TALOSCONFIG = "talosconfig",
        /// A kubeconfig cannot be used.
        KUBECONFIG = "kubeconfig",
        /// No key at hand opens an encrypted file.
        SOPS_NO_KEY = "sops-no-key",
        /// An encrypted file was changed by something other than SOPS.
        SOPS_MAC = "sops-mac",
        /// An encrypted file is damaged, or a file to decrypt is not encrypted.
        SOPS_INVALID = "sops-invalid",
        /// A file cannot be encrypted.
        SOPS_ENCRYPT = "sops-encrypt",
        /// A SOPS rule cannot be used.
        SOPS_SETTINGS = "sops-settings",
        /// Encryption changes how a number is spelled.
        SOPS_NUMBER = "sops-number",
        /// Someone who could open a file is left out when it is encrypted again.
        SOPS_RECIPIENTS = "sops-recipients",
        /// A node without a base has no whole config, or one of another role.
        WHOLE_CONFIG = "whole-config",
        /// A secret store, or the environment, gave no value.
        STORE = "store",
        /// A rotation cannot begin or go on with the files that are there.
        ROTATION = "rotation",

        // Images and machines
        /// A schematic is malformed, or names what the factory does not have.
        SCHEMATIC = "schematic",
        /// The lock file is damaged or of another format.
        LOCK = "lock",
        /// There is no such image for a node.
        IMAGE = "image",
        /// User data cannot be made from what was given.
        USERDATA = "userdata",
        /// A node's settings cannot make a libvirt machine.
        LIBVIRT = "libvirt",
        /// A virtual machine runs but has no address.
        NO_LEASE = "no-lease",
        /// A node has no address for a simulated machine to answer at.
        NO_ADDRESS = "no-address",
        /// An address to simulate is not on loopback.
        NOT_LOOPBACK = "not-loopback",

        // Live commands
        /// A node has no address that can be dialled.
        ADDRESS = "address",
        /// A plan leaves something out.
        SKIPPED = "skipped",
        /// A plan, a machine or the library refuses to go on.
        REFUSED = "refused",
        /// A plan has steps that `--allow` does not cover.
        NOT_ALLOWED = "not-allowed",
        /// Nobody confirmed the change.
        NOT_CONFIRMED = "not-confirmed",
        /// The plan is not the one that `--expect` names.
        UNEXPECTED_PLAN = "unexpected-plan",
        /// A step failed, and the run stopped there.
        STOPPED = "stopped",
        /// The run ended between two steps, at the end of a window or at the user's wish.
        PAUSED = "paused",
        /// A program that a gate or a hook names is missing.
        NO_PROGRAM = "no-program",
        /// The cluster is up, and its Nodes wait for a CNI.
        NO_CNI = "no-cni",

        // Importing
        /// Something in the source has no counterpart in the project.
        NOT_IMPORTED = "not-imported",
        /// The source is missing or malformed.
        IMPORT_SOURCE = "import-source",
        /// The folder for the project is not empty.
        IMPORT_OUT = "import-out",
        /// The source's versions are missing, unusable or at odds with a flag.
        IMPORT_VERSION = "import-version",
        /// A node's address is missing or doubtful.
        IMPORT_ADDRESS = "import-address",
        /// The cluster has a member that is not imported.
        IMPORT_MEMBERS = "import-members",
        /// The configs to compare with do not match the nodes, or the bundle is not at hand.
        IMPORT_AGAINST = "import-against",
        /// The recovered bundle can only render workers.
        IMPORT_SECRETS = "import-secrets",
        /// An encrypted bundle is copied without being read.
        IMPORT_UNREAD = "import-unread",
        /// Secrets are kept out of git, for want of a key.
        IMPORT_PRIVATE = "import-private",
        /// A variable is unset, or breaks the YAML that it is filled into.
        IMPORT_VARIABLE = "import-variable",
        /// A Go template fails, or prints nothing for a field.
        IMPORT_TEMPLATE = "import-template",
        /// A template is written out as the nodes got it.
        IMPORT_EXPANDED = "import-expanded",
        /// Something in the source changes no config, and is left out.
        IMPORT_IGNORED = "import-ignored",
        /// topf applies a file that does not look like a patch.
        IMPORT_APPLIED = "import-applied",
        /// A patch is rewritten so that Talos takes it as it was meant.
        IMPORT_REWRITTEN = "import-rewritten",
        /// A number is spelled anew so that Talos reads it as the source tool did.
        IMPORT_RESPELLED = "import-respelled",
        /// An installer is not the one that the settings would give.
        IMPORT_INSTALLER = "import-installer",
        /// Settings for boot images are not carried over as they were.
        IMPORT_BOOT = "import-boot",

        // Migrating
        /// A migration cannot go on.
        MIGRATE = "migrate",
        /// A migrated node's config does not mean quite the same.
        MIGRATE_DIFFERS = "migrate-differs",
        /// A section stays in the legacy document.
        MIGRATE_KEPT = "migrate-kept",
        /// A setting that does nothing on a worker is left out.
        MIGRATE_DROPPED = "migrate-dropped",
        /// A part of a template that no node uses today may not mean the same after the move.
        MIGRATE_BRANCH = "migrate-branch",
        /// Links stay in the legacy document without `--links`.
        MIGRATE_LINKS = "migrate-links",
        /// A node that boots with GRUB will take its kernel arguments from the image alone.
        MIGRATE_GRUB = "migrate-grub",

        // The library
        /// A version cannot be read, or the three do not go together.
        VERSION = "version",
        /// Talos has no such platform.
        PLATFORM = "platform",
        /// An address, fingerprint or other argument cannot be read.
        INVALID_INPUT = "invalid-input",
        /// The MAC, UUID or role is not the expected one.
        WRONG_MACHINE = "wrong-machine",
        /// A machine gave no answer.
        SILENT = "silent",
        /// A wait ran out.
        TIMEOUT = "timeout",
        /// A machine is in a state that waiting cannot cure.
        STUCK = "stuck",
        /// The async runtime cannot be started.
        RUNTIME = "runtime",
    }
}
