//! `userdata`

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use serde::Serialize;
use talforge_boot::seed::{Identity, Volume};
use talforge_boot::userdata::{self, Join, UserData};
use talforge_config::Platform;
use talforge_fs::Batch;
use talforge_project::{Node, Project};

use crate::context::{Context, Exit, Outcome, usage};
use crate::flags::Nodes;

#[derive(Args)]
#[command(after_help = "Examples:
  talforge userdata -n spot --out user-data
  talforge userdata -n cp-1 --out seed.iso --network-config network.yaml
  talforge userdata -n cp-1 --out www/cp-1/ --url http://10.0.0.1/cp-1/
  talforge userdata --platform aws --join 'https://omni.example.com?jointoken=TOKEN'")]
pub struct Userdata {
    /// Write here, with mode 0600; a name that ends in .iso or .img gives a seed disk, and one that ends in / a folder
    #[arg(short, long, value_name = "PATH")]
    out: Option<PathBuf>,
    /// The form to write [default: by --out and --url]
    #[arg(long)]
    format: Option<Format>,
    /// Print what points a machine to the config that you serve here: a kernel argument, or nocloud's SMBIOS serial
    #[arg(long)]
    url: Option<String>,
    /// The platform's own network file, for nocloud, openstack or vmware
    #[arg(long, value_name = "FILE")]
    network_config: Option<PathBuf>,
    /// Write a config that joins this SideroLink (Omni) server instead
    #[arg(long, value_name = "URL")]
    join: Option<String>,
    /// With --join and no node: the platform [default: metal]
    #[arg(long, requires = "join", conflicts_with_all = ["names", "role", "groups"])]
    platform: Option<Platform>,
    /// With --join: the server's port for events
    #[arg(long, value_name = "PORT", requires = "join", default_value_t = Join::EVENTS_PORT)]
    events_port: u16,
    /// With --join: the server's port for kernel logs
    #[arg(long, value_name = "PORT", requires = "join", default_value_t = Join::LOGS_PORT)]
    logs_port: u16,
    #[command(flatten)]
    nodes: Nodes,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// What the provider's own command line tool takes
    Data,
    /// The same in base64, for an API
    Base64,
    /// A seed disk in ISO 9660: metal-iso, config-2 or cidata
    Iso,
    /// The same in FAT
    Fat,
    /// The files of the seed disk, to serve over HTTP
    Folder,
    /// nocloud's SMBIOS serial number, for --url
    Smbios,
    /// Kernel arguments, for --url on metal or for --join
    KernelArgs,
    /// VMware's guestinfo settings, with the hostname and network
    Guestinfo,
    /// The same as an OVF environment
    OvfEnv,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Json<'a> {
    File { path: Cow<'a, str>, size: usize },
    Folder { path: Cow<'a, str>, files: Vec<&'a str>, pointer: Option<&'a str> },
    Inline { base64: String, size: usize },
}

impl Userdata {
    pub fn run(self, context: &Context) -> Outcome {
        let join = self.join.as_deref().map(|url| Join::new(url, self.events_port, self.logs_port)).transpose()?;
        let needs_node = join.is_none() || !self.nodes.selection().is_everything();
        let project = needs_node.then(|| context.project()).transpose()?;
        let node = project.as_ref().map(|project| self.nodes.one(project)).transpose()?;
        let platform = node.map(|node| node.settings.platform).or(self.platform).unwrap_or_default();
        let format = self.format(platform)?;
        if let Some((project, out)) = project.as_ref().zip(self.out.as_ref()) {
            project.check_output(&if format == Format::Folder { out.join("config.yaml") } else { out.clone() })?;
        }
        let data = || self.user_data(context, project.as_deref().zip(node), join.as_ref());
        let talos = node.map(|node| &node.settings.talos);
        let pointer = |machine: &Identity| {
            self.url.as_deref().map(|url| userdata::pointer(platform, talos, machine, url)).transpose()
        };
        let bytes = match format {
            Format::Data => data()?.for_provider()?,
            Format::Base64 => data()?.for_api()?.into(),
            Format::Iso => data()?.volume()?.iso()?,
            Format::Fat => data()?.volume()?.fat()?,
            Format::Guestinfo => data()?.guestinfo()?.into(),
            Format::OvfEnv => data()?.ovf_environment()?.into(),
            Format::Smbios | Format::KernelArgs => {
                let pointer = pointer(&node.map(Identity::of).unwrap_or_default())?;
                (pointer.or(join.as_ref().map(Join::kernel_args)).unwrap_or_default() + "\n").into()
            }
            Format::Folder => {
                let data = data()?;
                return self.write_folder(context, &data.volume()?, pointer(&data.machine)?);
            }
        };
        self.write(context, &bytes)?;
        if platform == Platform::Metal
            && matches!(format, Format::Iso | Format::Fat)
            && !node.is_some_and(reads_metal_iso)
        {
            context.out.say(
                "note: Talos reads this disk only with `talos.config=metal-iso` in the schematic's extraKernelArgs",
            );
        }
        Ok(Exit::Done)
    }

    /// The form that the flags ask for, if they agree.
    fn format(&self, platform: Platform) -> anyhow::Result<Format> {
        use Format::{Data, Fat, Folder, Guestinfo, Iso, KernelArgs, Smbios};
        let by_url = if platform == Platform::Nocloud { Smbios } else { KernelArgs };
        let by_network = (platform == Platform::Vmware && self.network_config.is_some()).then_some(Guestinfo);
        let by_name = self.out.as_deref().and_then(|out| match out.extension().unwrap_or_default() {
            _ if out.is_dir() || out.to_string_lossy().ends_with(std::path::is_separator) => Some(Folder),
            ending if ending.eq_ignore_ascii_case("iso") => Some(Iso),
            ending => ending.eq_ignore_ascii_case("img").then_some(Fat),
        });
        let format = self.format.or(by_name).or(self.url.as_ref().map(|_| by_url)).or(by_network).unwrap_or(Data);
        let mistake = match (format, self.url.is_some()) {
            (Folder, _) if self.out.is_none() => "--format folder needs --out",
            (Smbios, false) => "--format smbios needs --url",
            (KernelArgs, false) if self.join.is_none() => "--format kernel-args needs --url or --join",
            (_, true) if format != Folder && format != by_url => {
                "--url goes with a folder, with smbios on nocloud, or with kernel-args on metal"
            }
            (Smbios | KernelArgs, _) if self.network_config.is_some() => {
                "--network-config needs a seed: give --out a folder"
            }
            (Smbios | KernelArgs, true) if self.join.is_some() => {
                "--join with --url needs a folder to serve: give it with --out"
            }
            _ => return Ok(format),
        };
        Err(usage(mistake))
    }

    fn user_data(
        &self,
        context: &Context,
        node: Option<(&Project, &Node)>,
        join: Option<&Join>,
    ) -> anyhow::Result<UserData> {
        let data = match (join, node) {
            (Some(join), Some((_, node))) => UserData::for_node(node, join.config(Some(&node.settings.talos))?),
            (Some(join), None) => UserData::new(self.platform.unwrap_or_default(), join.config(None)?),
            (None, Some((project, node))) => {
                let fleet = project.render(&[node])?;
                context.out.report(&fleet.warnings);
                UserData::of_config(node, &fleet.items[0].config)
            }
            (None, None) => return Err(usage("pick a node with -n")),
        };
        Ok(UserData { network: self.network_config.as_deref().map(talforge_fs::read).transpose()?, ..data })
    }

    fn write(&self, context: &Context, bytes: &[u8]) -> anyhow::Result<()> {
        match self.out.as_deref().filter(|out| *out != Path::new("-")) {
            Some(out) => {
                // A device or a pipe, such as /dev/stdout, is nothing that git could see.
                if !out.starts_with("/dev") && (out.is_file() || !out.exists()) {
                    talforge_fs::keep_out_of_git(out)?;
                }
                talforge_fs::write_private(out, bytes)?;
                written(context, out, Json::File { path: out.to_string_lossy(), size: bytes.len() })
            }
            None if context.out.is_json() => {
                context.out.reveal_json(&Json::Inline { base64: userdata::base64(bytes), size: bytes.len() })
            }
            None if context.out.prints_to_terminal() && (bytes.contains(&0) || str::from_utf8(bytes).is_err()) => {
                Err(usage("this user data is binary: write it to a file with --out"))
            }
            None => context.out.reveal(bytes),
        }
    }

    fn write_folder(&self, context: &Context, volume: &Volume, pointer: Option<String>) -> Outcome {
        let (folder, mut batch) = (self.out.clone().unwrap_or_default(), Batch::default());
        for (name, content) in volume.files() {
            batch.write_private(folder.join(name), content);
        }
        // A folder that was there may hold other things, which are not ours to hide.
        if folder.exists() {
            volume.files().try_for_each(|(name, _)| talforge_fs::keep_out_of_git(&folder.join(name)))?;
        } else {
            talforge_fs::keep_out_of_git(&folder)?;
        }
        batch.commit()?;
        let names: Vec<_> = volume.files().map(|(name, _)| name).collect();
        written(
            context,
            &folder,
            Json::Folder { path: folder.to_string_lossy(), files: names, pointer: pointer.as_deref() },
        )?;
        if let Some(pointer) = pointer
            && !context.out.is_json()
        {
            context.out.reveal(pointer + "\n")?;
        }
        Ok(Exit::Done)
    }
}

fn written(context: &Context, path: &Path, summary: Json) -> anyhow::Result<()> {
    context.out.say(format_args!("wrote {}", path.display()));
    if context.out.is_json() { context.out.reveal_json(&summary) } else { Ok(()) }
}

fn reads_metal_iso(node: &Node) -> bool {
    node.settings.schematic.kernel_args().iter().any(|argument| argument == "talos.config=metal-iso")
}
