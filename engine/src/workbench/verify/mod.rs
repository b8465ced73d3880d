//! Checks a module against its samples: that it settles, repairs, survives crashes and cleans up.

mod driver;
mod scene;
mod state;

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use driver::Driver;
use scene::Scene;
use serde::Serialize;
use serde_json::Value;
use state::State;
use trimtab_core::{Kind, Object, ObjectRef, names, report::Action};

use super::{LocalModule, Progress, Samples, Stand};
use crate::{
    controller::{Direct, Ending},
    outside::AllowedHosts,
};

/// Writes after which a crash is tried, and children that are tampered with.
const MAX_TRIALS: usize = 100;
/// Levels of owners that garbage collection follows.
const MAX_GENERATIONS: usize = 8;

/// The module's failure, as against one of the check itself.
#[derive(Debug, Serialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("{problem}")]
pub(crate) struct Fault {
    pub problem: String,
    pub likely_mistake: &'static str,
}

impl Fault {
    fn new(problem: String, likely_mistake: &'static str) -> Self {
        Self { problem, likely_mistake }
    }
}

#[derive(Serialize)]
pub(crate) struct Check {
    pub step: &'static str,
    /// What was found, if it passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed: Option<String>,
    #[serde(flatten)]
    pub fault: Option<Fault>,
}

struct Trial<'a> {
    scene: Scene<'a>,
    driver: Driver,
    owned: BTreeSet<Kind>,
    /// Two undisturbed tries.
    usual: [State; 2],
    progress: Progress<'a>,
}

/// Ends at the first check that fails, since each builds on those before.
pub(crate) async fn verify(
    stand: &mut Stand,
    module: &LocalModule,
    mut samples: Samples,
    progress: Progress<'_>,
) -> Result<Vec<Check>> {
    progress("Installing it");
    // The engine applies the CRDs and serves the webhooks, and leaves the runs to us.
    samples.options.suspend = Some(true);
    let (owner, spec, manifest) = stand.load(module, &samples).await?;
    let (session, (own_samples, surroundings)) = (&stand.session, samples.split(&manifest));
    let kinds: Vec<String> =
        manifest.controllers.iter().map(|controller| controller.subject.kind().to_string()).collect();
    let none = || {
        anyhow::anyhow!(
            "no sample is one that the module reconciles; add a {} that its selectors match",
            kinds.join(" or ")
        )
    };

    let identity = session.user.api.identity(Some(&spec.user(owner.namespace().unwrap_or_default())))?;
    let (scope, egress) =
        (spec.scope().map_err(anyhow::Error::msg)?, session.egress(&owner, &spec, &AllowedHosts::any()).await?);
    let controllers = module.controllers(&owner, &manifest, &spec)?;
    let controller_labels = controllers.iter().map(|controller| controller.setup.names.label.clone()).collect();
    let mut trial = Trial {
        scene: Scene {
            session,
            samples: own_samples,
            surroundings,
            applied: Vec::new(),
            placed: BTreeSet::new(),
            controller_labels,
        },
        driver: Driver::new(
            controllers,
            Direct::new(identity, session.discovery.clone(), scope, egress, &manifest.controllers),
        )
        .await?,
        owned: manifest.controllers.iter().flat_map(|controller| controller.owns.clone()).collect(),
        usual: Default::default(),
        progress,
    };
    let mut checks = Vec::new();
    for step in ["settle", "idempotence", "deletion", "repair", "crashes", "permissions"] {
        progress(&format!("Checking {step}"));
        let found = match step {
            "settle" => trial.settles().await,
            "idempotence" => trial.is_idempotent().await,
            "deletion" => trial.deletes().await,
            "repair" => trial.repairs().await,
            "crashes" => trial.survives_crashes().await,
            _ => Ok(format!("none of {} runs was refused", trial.driver.runs)),
        };
        ensure!(trial.driver.runs > 0 || manifest.controllers.is_empty() || found.is_err(), none());
        let check = match (trial.driver.denial.take(), found) {
            (Some(denial), _) => {
                let fault = Fault::new(
                    denial,
                    "a kind, a right or an origin is not declared; add `owns`, `reads`, a `rule` or `spec.egress`",
                );
                Check { step: "permissions", passed: None, fault: Some(fault) }
            }
            (None, Ok(passed)) => Check { step, passed: Some(passed), fault: None },
            (None, Err(error)) => Check { step, passed: None, fault: Some(error.downcast()?) },
        };
        checks.push(check);
        if checks.iter().any(|check| check.fault.is_some()) {
            break;
        }
    }
    Ok(checks)
}

impl Trial<'_> {
    async fn objects(&self) -> Result<Vec<(ObjectRef, Object)>> {
        let targets = self.driver.touched.iter().chain(&self.scene.applied).cloned().collect();
        self.scene.existing(&targets, &self.owned).await
    }

    async fn state(&self) -> Result<State> {
        Scene::state(&self.objects().await?)
    }

    async fn settles(&mut self) -> Result<String> {
        self.scene.create_samples().await?;
        let last = self.driver.settle().await?;
        if let Some(failure) = last.failure() {
            bail!(Fault::new(
                failure,
                "the sample is not one that it accepts, or an object or a CRD that it needs is not among the samples"
            ));
        }
        let waiting =
            last.outcomes.iter().filter(|(_, outcome)| outcome.verdict == trimtab_core::Verdict::Waiting).count();
        Ok(format!("{} done, {waiting} waiting", last.outcomes.len() - waiting))
    }

    async fn is_idempotent(&mut self) -> Result<String> {
        self.driver.round().await?.restlessness().map_or(Ok(()), Err)?;
        self.usual[0] = self.state().await?;
        Ok("another run writes nothing".into())
    }

    async fn deletes(&mut self) -> Result<String> {
        let count = self.objects().await?.len();
        self.delete_samples(None).await?;
        Ok(format!("{count} objects are gone or meant to stay"))
    }

    async fn repairs(&mut self) -> Result<String> {
        self.scene.create_samples().await?;
        self.driver.settle().await?;
        self.usual[1] = self.state().await?;
        let mut children = self.objects().await?;
        children.retain(|(_, object)| self.scene.is_child(object));
        children.truncate(MAX_TRIALS);
        let advice = "the child is applied only once, or only while the status lacks something; apply it on every run";
        for (target, _) in &children {
            let Some(child) = self.scene.get(target).await? else { continue };
            if let Some((pointer, before)) = self.scene.tamper(target, &child).await? {
                let last = self.driver.settle().await?;
                let now: Value = self.scene.get(target).await?.map(|now| now.parse()).transpose()?.unwrap_or_default();
                // An apply that is skipped although the child differs has `update: Never`, which is meant.
                let is_applied = last.steps.iter().any(|step| step.action == Action::Skipped && step.target == *target);
                ensure!(
                    is_applied || now.pointer(&pointer) == Some(&before),
                    Fault::new(format!("an edit to {pointer} of {target} stays"), advice)
                );
            }
            self.scene.delete(target).await?;
            self.driver.settle().await?;
            if let Some(departure) = self.state().await?.departure(&self.usual) {
                bail!(Fault::new(format!("after {target} was deleted, {departure}"), advice));
            }
        }
        self.delete_samples(None).await?;
        Ok(format!("{} children were edited and deleted, and came back", children.len()))
    }

    async fn survives_crashes(&mut self) -> Result<String> {
        let advice = "a later write depends on an earlier one being new; make each one whatever the others found";
        for number in 1..=MAX_TRIALS {
            self.scene.create_samples().await?;
            let crashed = self.driver.crash_after(number).await?;
            let failure = self.driver.settle().await?.failure();
            let after = format!(
                "after a crash just behind write {number} ({})",
                crashed.as_ref().map(ToString::to_string).unwrap_or_default()
            );
            if let Some(problem) = failure.or(self.state().await?.departure(&self.usual)).filter(|_| crashed.is_some())
            {
                bail!(Fault::new(format!("{after}, {problem}"), advice));
            }
            let crashed_again = self.delete_samples(Some(number)).await?;
            if crashed.is_none() && !crashed_again {
                return Ok(format!("the same end after a crash at each of {} writes", number - 1));
            }
            (self.progress)(&format!("Checking crashes: {number} so far"));
        }
        Ok(format!("the same end after a crash at each of the first {MAX_TRIALS} writes"))
    }

    /// Leaves the cluster as it was before the samples. Says whether the crash came.
    async fn delete_samples(&mut self, crash_after: Option<usize>) -> Result<bool> {
        for sample in self.scene.applied.iter().rev() {
            self.scene.delete(sample).await?;
        }
        let crashed = match crash_after {
            Some(writes) => self.driver.crash_after(writes).await?,
            None => None,
        };
        let after = crashed.as_ref().map(|step| format!("after a crash while deleting ({step}), ")).unwrap_or_default();
        let mut last = self.driver.settle().await?;
        for _ in 0..MAX_GENERATIONS {
            if !self.scene.collect_garbage(&self.objects().await?).await? {
                break;
            }
            last = self.driver.settle().await?;
        }
        let mut left = self.objects().await?;
        left.sort_by_key(|(_, object)| !object.is_deleting());
        for (target, object) in left {
            if object.is_deleting() {
                let ending = last
                    .outcomes
                    .iter()
                    .find(|(run, _)| run.kind.same_objects(&target.kind) && run.key() == target.key());
                let ending = ending
                    .map(|(_, outcome)| format!("; its last run ended as {}", Ending::from(outcome)))
                    .unwrap_or_default();
                let problem = format!("{after}{target} is still held by {}{ending}", object.finalizers().join(", "));
                bail!(Fault::new(
                    problem,
                    "the finalizer never returns done; it must when there is nothing left to clean up"
                ));
            }
            if self.driver.created.contains(&target) || self.scene.is_child(&object) {
                let advice = "it is no child; make it with apply, or delete it in a finalizer";
                ensure!(
                    object.annotation(names::RETAIN_ANNOTATION).is_some(),
                    Fault::new(format!("{after}{target} is left behind"), advice)
                );
                self.scene.delete(&target).await?;
            } else if self.scene.placed.contains(&target) && target.namespace.is_some() {
                // The module changed it, and the next try must find it as the user wrote it.
                self.scene.delete(&target).await?;
            }
        }
        Ok(crashed.is_some())
    }
}
