//! The steps of a rotation.

use talforge_api::{Awaited, CertificateFault, Credentials, Error as Call, KubeletState, Readiness};
use talforge_config::{Config, Secrets};
use talforge_secrets::rotation::Secret;
use tokio::time::sleep;

use super::Milestone;
use super::health::readiness_of;
use super::in_force::{Baseline, nodename};
use super::run::{Look, Result, Run};
use crate::Cause;
use crate::cluster::Machine;
use crate::kubernetes::Rewriting;
use crate::plan::{KeyChange, Method, Underway};

impl Run<'_> {
    fn underway(&self) -> Result<&Underway> {
        self.plan.rotation.as_deref().ok_or_else(|| Cause::Unsafe("the plan is no rotation".to_owned()))
    }

    fn reach(&self, milestone: Milestone) -> Result<String> {
        self.options.host.reach(milestone).map_err(Cause::Unsafe)
    }

    /// Comes before any node gets the new value, and after the gates, so that a gate which fails leaves nothing behind.
    pub(super) async fn begin_rotation(&self, machine: &Machine) -> Result<()> {
        let underway = self.underway()?;
        let begin = async || {
            self.confirm_lease(machine).await?;
            if underway.old.is_some() {
                self.say(machine, &self.reach(Milestone::Begin)?);
            }
            for control_plane in self.cluster.control_planes() {
                self.mark_rotation(control_plane, &underway.mark).await?;
            }
            Ok(())
        };
        self.rotation_begun.get_or_try_init(begin).await.copied()
    }

    async fn mark_rotation(&self, machine: &Machine, mark: &str) -> Result<()> {
        // A machine in maintenance mode has no Node.
        let name = nodename(machine).await.unwrap_or_else(|_| machine.hostname.clone());
        self.kube(machine, async |kubernetes| kubernetes.set_rotation(&name, Some(mark)).await).await
    }

    pub(super) async fn rotate(
        &self,
        machine: &Machine,
        config: &Config,
        method: Method,
        change: KeyChange,
    ) -> Result<String> {
        let underway = self.underway()?;
        self.begin_rotation(machine).await?;
        let kubelet = self.retry(machine, async || machine.client().kubelet().await).await?;
        self.configure(machine, config, method, false, false).await?;
        if underway.secret == Secret::Tokens && !machine.is_control_plane() && method != Method::Reboot {
            self.mark_rotation(machine, &underway.mark).await?;
        }
        // Talos restarts the kubelet for these, and nothing in its settings shows that.
        if matches!(underway.secret, Secret::KubernetesCa | Secret::Tokens) && method == Method::Live {
            self.see_kubelet_back(machine, kubelet).await?;
        }
        // A change that locks a node out must not go on to the next.
        if underway.secret == Secret::TalosCa {
            self.confirm_talos_ca(machine, change).await?;
        }
        Ok(match change {
            _ if method == Method::Stage => "new value saved for the next boot",
            KeyChange::Accept => "accepts the new value",
            KeyChange::Use => "uses the new value",
            KeyChange::Drop | KeyChange::Replace => "has only the new value",
        }
        .to_owned())
    }

    pub(super) async fn confirm_rotation(&self, machine: &Machine, change: KeyChange) -> Result<String> {
        let secret = self.underway()?.secret;
        if secret == Secret::TalosCa {
            self.confirm_talos_ca(machine, change).await?;
        } else {
            self.see_in_force(machine, &Baseline::default(), None, Readiness::Running).await?;
        }
        if secret == Secret::KubernetesCa {
            self.await_heartbeat(machine).await?;
        }
        Ok("in force".to_owned())
    }

    /// Asks over new connections, since an open one outlasts any change of trust. A worker has its list of CAs from a
    /// control plane, and only some time after its config.
    async fn confirm_talos_ca(&self, machine: &Machine, change: KeyChange) -> Result<()> {
        let Underway { new, old, .. } = self.underway()?;
        let both = format!("{}\n{}", old.as_ref().unwrap_or(new).os.crt, new.os.crt);
        let new_admin = admin(new, if change == KeyChange::Accept { &both } else { &new.os.crt })?;
        let old_admin = old.as_ref().filter(|_| change == KeyChange::Drop).map(|old| admin(old, &both)).transpose()?;
        self.wait(machine, async || {
            if let Err(error) = self.cluster.dial_as(machine, &new_admin).version().await {
                return Ok(Look::waiting("waiting for the new CA", error));
            }
            let Some(old_admin) = &old_admin else { return Ok(Look::Done(())) };
            Ok(match self.cluster.dial_as(machine, old_admin).version().await {
                Err(Call::Certificate { fault: CertificateFault::RefusedOurs, .. }) => Look::Done(()),
                Err(error) => Look::waiting("waiting for the old CA to be turned away", error),
                Ok(_) => Look::waiting("waiting for the old CA to be turned away", ""),
            })
        })
        .await
    }

    pub(super) async fn restart_kubelet(&self, machine: &Machine) -> Result<String> {
        self.begin_rotation(machine).await?;
        let probe = self.steady(machine).await?;
        let until = readiness_of(&probe.status, self.kube_node(machine, &probe).await?.as_ref());
        let before = self.retry(machine, async || machine.client().kubelet().await).await?;
        self.confirm_lease(machine).await?;
        self.say(machine, "restarting the kubelet");
        self.retry(machine, async || machine.client().restart_kubelet().await).await?;
        self.see_kubelet_back(machine, before).await?;
        self.see_in_force(machine, &self.baseline(machine).await?, None, until).await?;
        Ok("kubelet restarted".to_owned())
    }

    async fn see_kubelet_back(&self, machine: &Machine, before: Option<KubeletState>) -> Result<()> {
        let Some(before) = before else { return Ok(()) };
        self.watch(machine, async || {
            let started = machine.client().kubelet().await?.and_then(|now| now.started);
            let is_old = started.is_none() || started == before.started;
            Ok(Look::unless(is_old.then(|| Awaited::new("waiting for the kubelet", "it has not restarted"))))
        })
        .await?;
        self.await_heartbeat(machine).await
    }

    /// A Node stays Ready for a while after its kubelet has been turned away.
    async fn await_heartbeat(&self, machine: &Machine) -> Result<()> {
        let name = self.retry(machine, async || nodename(machine).await).await?;
        let heartbeat = async || self.cluster.kubernetes.heartbeat(&name).await;
        let Some(first) = self.retry(machine, heartbeat).await? else { return Ok(()) };
        self.wait(machine, async || {
            let is_silent = heartbeat().await?.is_some_and(|last| last == first);
            Ok(Look::unless(
                is_silent.then(|| Awaited::new("waiting for its Node", "the kubelet has not reported again")),
            ))
        })
        .await
    }

    pub(super) async fn await_tokens(&self, machine: &Machine) -> String {
        self.say(machine, "waiting for pods to read their tokens");
        sleep(self.cluster.timing.token_reload()).await;
        "waited".to_owned()
    }

    pub(super) async fn rewrite_secrets(&self, machine: &Machine) -> Result<String> {
        let mut state = Rewriting::default();
        // Each page has the time of a wait to itself. There are finitely many, unless the list keeps expiring, which
        // takes five minutes each time.
        loop {
            self.confirm_lease(machine).await?;
            self.say(machine, "writing every Secret again");
            let page = async || Ok(Look::Done(self.cluster.kubernetes.rewrite_secrets(&mut state).await?));
            if self.wait(machine, page).await? {
                return Ok(format!("{} written", talforge_config::count(state.count, "Secret")));
            }
        }
    }

    pub(super) async fn replace_bundle(&self, machine: &Machine) -> Result<String> {
        let Underway { secret, new, .. } = self.underway()?;
        self.begin_rotation(machine).await?;
        let outcome = self.reach(Milestone::Replace)?;
        match secret {
            Secret::TalosCa => self.cluster.sign_in_as(&admin(new, &new.os.crt)?),
            Secret::KubernetesCa => self.cluster.kubernetes.sign_in_with(new)?,
            Secret::ServiceAccount | Secret::EtcdKey | Secret::Tokens => {}
        }
        Ok(outcome)
    }

    /// The marks go last. With them and the replaced bundle, a later run still knows which rotation it is to end.
    pub(super) async fn end_rotation(&self, machine: &Machine) -> Result<String> {
        let Underway { new, mark, .. } = self.underway()?;
        self.confirm_lease(machine).await?;
        if let Some(old_id) = mark.split(':').nth(2) {
            self.delete_bootstrap_token(machine, old_id, new.bootstrap_token.split('.').next().unwrap_or_default())
                .await?;
        }
        let outcome = self.reach(Milestone::End)?;
        self.kube(machine, async |kubernetes| {
            for node in kubernetes.nodes().await?.iter().filter(|node| node.rotation.is_some()) {
                kubernetes.set_rotation(&node.name, None).await?;
            }
            Ok(())
        })
        .await?;
        Ok(outcome)
    }

    /// Talos makes the Secret of a new token, and never deletes one.
    async fn delete_bootstrap_token(&self, machine: &Machine, old_id: &str, new_id: &str) -> Result<()> {
        let kubernetes = &self.cluster.kubernetes;
        self.wait(machine, async || {
            if kubernetes.has_bootstrap_token(old_id).await? && !kubernetes.has_bootstrap_token(new_id).await? {
                return Ok(Look::waiting("waiting for the new bootstrap token", "Talos has not made its Secret"));
            }
            Ok(Look::Done(kubernetes.delete_bootstrap_token(old_id).await?))
        })
        .await
    }
}

fn admin(secrets: &Secrets, cas: &str) -> Result<Credentials> {
    Credentials::admin_trusting(secrets, cas).map_err(|error| Cause::Unsafe(error.to_string()))
}
