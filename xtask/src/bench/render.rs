//! Rendering a fleet, beside the real talosctl. Needs `talosctl`, git and GNU `time` on the path.

use std::fmt::Write as _;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{median, wall_time};
use crate::workspace::output;

const ENDPOINT: &str = "https://10.0.0.10:6443";
const KUBERNETES: &str = "1.34.1";
const INSTALLER: &str = "registry.example.com/installer";
const SHARED_FRAGMENTS: usize = 20;
/// The nodes that are given to talosctl: of its release, a control plane and workers.
const SAMPLE: [usize; 5] = [0, 3, 6, 9, 12];

/// Each is rendered for every node.
const TEMPLATES: [&str; 2] = [
    "apiVersion: v1alpha1\nkind: LinkConfig\nname: eth0\nmtu: {{ vars.mtu }}\naddresses:\n  - address: {{ node.address }}/8\n\
     routes:\n  - gateway: {{ vars.gateway }}\n",
    "machine:\n  nodeLabels:\n    example.com/node: {{ node.name }}\n    example.com/rack: {{ vars.rack }}\n",
];

pub fn run(talforge: &Path) -> Result<()> {
    let release = talosctl_release()?;
    let folder = tempfile::tempdir()?;
    let [small, large] = [1_000, 10_000].map(|size| folder.path().join(size.to_string()));
    output(Command::new("talosctl").args(["gen", "secrets", "-o"]).arg(folder.path().join("secrets.yaml")))?;
    write_fleet(&small, 1_000, &release)?;
    write_fleet(&large, 10_000, &release)?;
    let ours = |fleet: &Path, arguments: &[&str]| {
        let mut command = Command::new(talforge);
        command.current_dir(fleet).args(arguments);
        command
    };

    // The times compare only if both programs do the same work, so their output is checked first.
    let mut per_node = Duration::ZERO;
    for number in SAMPLE {
        let mut theirs = talosctl(&small, number, &release)?;
        let same = output(&mut theirs)? == output(&mut ours(&small, &["render", "-n", &name(number)]))?;
        ensure!(same, "talforge and talosctl give different configs for {}", name(number));
        per_node += measure(&mut theirs, 5)?.time / SAMPLE.len() as u32;
    }
    let theirs = measure(&mut talosctl(&small, 3, &release)?, 21)?;
    let few = folder.path().join("10");
    write_fleet(&few, 10, &release)?;
    let one = measure(&mut ours(&few, &["render", "-n", &name(3)]), 21)?;
    let one_of_many = measure(&mut ours(&small, &["render", "-n", &name(3)]), 21)?;
    let validated = measure(&mut ours(&small, &["validate"]), 11)?;
    let linted = measure(&mut ours(&large, &["validate"]), 5)?;
    let write =
        |fleet: &Path, runs, old| measure_writing(fleet, &mut ours(fleet, &["render", "--out", "out"]), runs, old);
    let thousand = write(&small, 11, Old::InMemory)?;
    let ten_thousand = write(&large, 5, Old::InMemory)?;
    let on_disk = write(&small, 5, Old::OnDisk)?;
    // The shared fragment is no longer the one that was committed.
    ensure!(output(&mut ours(&small, &["diff"]))?.contains("vm.option0"), "`diff` shows no change");
    let compared = measure(&mut ours(&small, &["diff"]), 11)?;

    let ratio = |a: Duration, b: Duration| a.as_secs_f64() / b.as_secs_f64();
    let beside = |ours: &Cost| {
        format!(
            "{:.1} times faster, {:.0}% of its memory",
            ratio(theirs.time, ours.time),
            100.0 * ours.mib / theirs.mib
        )
    };
    println!("| Work | Median time | Peak memory | Result | Target |\n|---|---|---|---|---|");
    let row = |work: &str, cost: &Cost, result: &str, target: &str| {
        println!("| {work} | {:.1} ms | {:.1} MiB | {result} | {target} |", cost.time.as_secs_f64() * 1e3, cost.mib);
    };
    row(&format!("talosctl {release}, one node"), &theirs, "", "");
    row("one node of 10", &one, &beside(&one), "15 times, 25%");
    row("one node of 1,000", &one_of_many, &beside(&one_of_many), "10 times");
    let speedup =
        |cost: &Cost| format!("{:.0} times faster than a talosctl call per node", ratio(per_node * 1_000, cost.time));
    let growth = |large: &Cost, small: &Cost| format!("{:.1} times the time of 1,000", ratio(large.time, small.time));
    row("`validate`: render, validate and lint 1,000 nodes", &validated, &speedup(&validated), "500 times");
    row("the same for 10,000", &linted, &growth(&linted, &validated), "11 times, 100 MiB");
    row("`render --out`: render, validate and replace 1,000 files", &thousand, &speedup(&thousand), "500 times");
    row("the same for 10,000", &ten_thousand, &growth(&ten_thousand, &thousand), "11 times, 100 MiB");
    row("1,000 whose old files have reached the disk", &on_disk, &speedup(&on_disk), "500 times");
    let against_validate = format!("{:.1} times the time of `validate`", ratio(compared.time, validated.time));
    row("`diff` of a shared fragment, 1,000 nodes", &compared, &against_validate, "2.5 times");
    Ok(())
}

fn talosctl_release() -> Result<String> {
    let text = output(Command::new("talosctl").args(["version", "--client", "--short"]))?;
    let release = text.split_whitespace().find_map(|word| word.parse::<talforge_config::Version>().ok());
    Ok(release.context("talosctl names no version")?.to_string())
}

fn name(number: usize) -> String {
    format!("node-{number:05}")
}

fn role(number: usize) -> &'static str {
    if number < 3 { "controlplane" } else { "worker" }
}

fn address(number: usize) -> String {
    format!("10.1.{}.{}", number / 250, number % 250 + 1)
}

fn rack(number: usize) -> String {
    format!("rack-{}", number / 40)
}

fn shared_fragment(number: usize) -> String {
    let header = "apiVersion: v1alpha1\nkind:";
    match number % 5 {
        0 => {
            format!("machine:\n  sysctls:\n    net.core.option{number}: \"8388608\"\n    vm.option{number}: \"1024\"\n")
        }
        1 => format!(
            "{header} RegistryMirrorConfig\nname: r{number}.example.com\nendpoints:\n  - url: https://mirror.example.com\n"
        ),
        2 => format!(
            "machine:\n  kubelet:\n    extraArgs:\n      v: \"{number}\"\n    extraConfig:\n      maxPods: 2{number}\n"
        ),
        3 => format!(
            "{header} NetworkRuleConfig\nname: rule-{number}\nportSelector:\n  ports: [{number}00]\n  protocol: tcp\n\
             ingress:\n  - subnet: 10.0.0.0/8\n"
        ),
        _ => format!(
            "{header} UserVolumeConfig\nname: data-{number}\nprovisioning:\n  diskSelector:\n    \
             match: disk.transport == \"nvme\"\n  minSize: {number}GiB\n"
        ),
    }
}

fn own_fragment(number: usize) -> String {
    format!(
        "machine:\n  certSANs: [{}.example.com]\n  nodeAnnotations:\n    example.com/serial: s{number}\n",
        name(number)
    )
}

/// A third of the nodes are on talosctl's release, and the rest on two later ones.
fn write_fleet(folder: &Path, size: usize, release: &str) -> Result<()> {
    let write = |path: String, text: &str| {
        let path = folder.join(path);
        fs_err::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| fs_err::write(path, text))
    };
    let mut project = format!(
        "name: bench\nendpoint: {ENDPOINT}\ncontract: v1.12\nkubernetes: {KUBERNETES}\nsecrets: ../secrets.yaml\n\
         disk: /dev/sda\nimage: {INSTALLER}\nvars: {{mtu: 9000, gateway: 10.0.0.1}}\nnodes:\n"
    );
    for number in 0..size {
        let (name, role, address, rack) = (name(number), role(number), address(number), rack(number));
        let talos = [release, "v1.13.9", "v1.14.1"][number % 3];
        writeln!(
            project,
            "  - {{name: {name}, role: {role}, address: {address}, talos: {talos}, vars: {{rack: {rack}}}}}"
        )?;
        write(format!("fragments/node/{name}/own.yaml"), &own_fragment(number))?;
    }
    for number in 0..SHARED_FRAGMENTS {
        write(format!("fragments/all/{number:02}.yaml"), &shared_fragment(number))?;
    }
    for (number, template) in TEMPLATES.iter().enumerate() {
        write(format!("fragments/all/template-{number}.yaml.j2"), template)?;
    }
    write("talforge.yaml".into(), &project)?;
    // People keep a project in git, which `validate` then asks for secrets, and `diff` for the past.
    let author = "-c user.name=bench -c user.email=bench@example.com -c commit.gpgsign=false";
    for arguments in ["init -q", "add .", &format!("{author} -c gc.auto=0 commit -qm fleet"), "gc -q"] {
        output(Command::new("git").current_dir(folder).args(arguments.split(' ')))?;
    }
    Ok(())
}

/// The call that gives the same config. It gets the templates already expanded, and does not validate.
fn talosctl(fleet: &Path, number: usize, release: &str) -> Result<Command> {
    let values = [
        ("vars.mtu", "9000".to_owned()),
        ("vars.gateway", "10.0.0.1".to_owned()),
        ("vars.rack", rack(number)),
        ("node.name", name(number)),
        ("node.address", address(number)),
    ];
    let expand = |template: &str| {
        values.iter().fold(template.to_owned(), |text, (name, value)| text.replace(&format!("{{{{ {name} }}}}"), value))
    };
    let hostname = format!("apiVersion: v1alpha1\nkind: HostnameConfig\nauto: off\nhostname: {}\n", name(number));
    let patches =
        (0..SHARED_FRAGMENTS).map(shared_fragment).chain(TEMPLATES.map(expand)).chain([own_fragment(number), hostname]);

    let mut command = Command::new("talosctl");
    command.current_dir(fleet).args(["gen", "config", "bench", ENDPOINT, "-t", role(number), "-o", "-"]);
    command.args(["--with-secrets", "../secrets.yaml", "--with-docs=false", "--with-examples=false"]);
    command.args(["--talos-version", "v1.12", "--kubernetes-version", KUBERNETES]);
    command.args(["--install-image", &format!("{INSTALLER}:{release}")]);
    for (position, patch) in patches.enumerate() {
        let file = format!("patch-{number}-{position}.yaml");
        fs_err::write(fleet.join(&file), patch)?;
        let flag = if role(number) == "worker" { "--config-patch-worker" } else { "--config-patch-control-plane" };
        command.args([flag, &format!("@{file}")]);
    }
    Ok(command)
}

struct Cost {
    time: Duration,
    mib: f64,
}

/// Where the files of the run before are.
#[derive(Clone, Copy, PartialEq)]
enum Old {
    /// As within half a minute of that run.
    InMemory,
    OnDisk,
}

/// Changes a fragment of every node before each run, since a file that is already right would be left alone.
fn measure_writing(fleet: &Path, command: &mut Command, runs: usize, old: Old) -> Result<Cost> {
    let mib = peak_memory(command)?;
    let time = median(runs, |run| {
        if old == Old::OnDisk {
            output(&mut Command::new("sync"))?;
        }
        let changed = shared_fragment(0).replace("1024", &(2000 + run).to_string());
        fs_err::write(fleet.join("fragments/all/00.yaml"), changed)?;
        wall_time(command, 0)
    })?;
    Ok(Cost { time, mib })
}

/// The median wall time of the whole process, and its peak resident memory in one more run.
fn measure(command: &mut Command, runs: usize) -> Result<Cost> {
    Ok(Cost { mib: peak_memory(command)?, time: median(runs, |_| wall_time(command, 0))? })
}

/// In MiB.
fn peak_memory(command: &Command) -> Result<f64> {
    let mut timed = Command::new("time");
    timed.args(["-f", "%M"]).arg(command.get_program()).args(command.get_args());
    timed.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
    let done = timed.output().context("cannot run GNU time")?;
    let messages = String::from_utf8_lossy(&done.stderr);
    ensure!(done.status.success(), "{command:?} failed: {messages}");
    let kib: f64 = messages.lines().last().unwrap_or_default().parse().context("GNU time gave no size")?;
    Ok(kib / 1024.0)
}
