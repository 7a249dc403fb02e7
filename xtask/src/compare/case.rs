//! One config to render: a base and some random patches.

use fastrand::Rng;
use serde::Serialize;
use talforge_config::{
    Base, Capability, Config, Contract, Diagnostics, Mode, Pack, Patch, Role, Secrets, Source, Version, compatibility,
};

use super::patches;

/// It serializes as a question of `xtask/talos/main.go`.
#[derive(Serialize)]
pub struct Case {
    name: &'static str,
    endpoint: &'static str,
    pub role: Role,
    pub contract: Contract,
    kubernetes: String,
    disk: &'static str,
    image: &'static str,
    #[serde(serialize_with = "as_text")]
    pub mode: Mode,
    pub patches: Vec<String>,
}

fn as_text<S: serde::Serializer>(mode: &Mode, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(mode)
}

impl Case {
    pub fn draw(pack: &'static Pack, rng: &mut Rng) -> Self {
        let own = pack.release().contract();
        let contract = if rng.bool() { own } else { Contract::v1(rng.u32(Contract::OLDEST.minor..=own.minor)) };
        let kubernetes = compatibility::of(pack.release()).map_or(30, |row| *row.kubernetes.end());
        Self {
            name: "random",
            endpoint: "https://10.0.0.10:6443",
            role: if rng.bool() { Role::ControlPlane } else { Role::Worker },
            contract,
            kubernetes: format!("1.{kubernetes}.0"),
            disk: "/dev/sda",
            image: "example.com/installer:latest",
            mode: [Mode::Metal, Mode::Metal, Mode::Cloud, Mode::Container][rng.usize(..4)],
            patches: patches::draw(pack, !contract.has(Capability::MultidocNetwork), rng),
        }
    }

    /// The inner error is talforge's refusal of a patch, to be compared. The outer one means that the case is faulty.
    pub fn render(&self, release: &Version, secrets: &Secrets) -> anyhow::Result<Result<Config, Diagnostics>> {
        let kubernetes = self.kubernetes.parse()?;
        let base = Base::new(self.role, self.contract, self.name, self.endpoint, &kubernetes, secrets);
        let mut config =
            Config::generate(&Base { install_disk: self.disk, install_image: self.image, ..base }, release)?;
        let applied = self.patches.iter().try_for_each(|text| {
            config.apply(&Patch::parse(&Source::new("patch", text), release)?)?;
            Ok(())
        });
        Ok(applied.map(|()| config))
    }
}
