//! The order in which an engine starts and stops.

use std::{error::Error as StdError, time::Duration};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Engine, Error, hub::Phase};
use crate::cluster::{Api, ApiSettings, Elector};

/// When a task starts. Tasks stop in the reverse order, after the controllers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// First, before any cache is synced: for probes and other servers.
    Server,
    /// When the caches are synced, on every replica.
    Replica,
    /// When this replica leads.
    Leader,
}

/// Tells a task when to end.
#[derive(Clone, Debug)]
pub struct StopSignal(CancellationToken);

impl StopSignal {
    /// Returns when the task should end.
    pub async fn stopped(self) {
        self.0.cancelled().await;
    }
}

#[derive(Default)]
pub(super) struct Tasks([(TaskTracker, CancellationToken); 3]);

impl Tasks {
    async fn stop(&self, stage: Stage, grace: Duration) {
        let (running, signal) = &self.0[stage as usize];
        signal.cancel();
        running.close();
        if tokio::time::timeout(grace, running.wait()).await.is_err() && !grace.is_zero() {
            tracing::warn!(?stage, "a task did not stop in time");
        }
    }
}

impl Engine {
    /// Adds a task to the engine's start and stop order. An error from it ends [`Engine::run`].
    pub fn add_task<F>(&self, stage: Stage, task: impl FnOnce(StopSignal) -> F + Send + 'static)
    where
        F: Future<Output = Result<(), Box<dyn StdError + Send + Sync>>> + Send + 'static,
    {
        let (hub, (running, signal)) = (self.0.hub.clone(), self.0.tasks.0[stage as usize].clone());
        running.spawn(hub.closed.clone().run_until_cancelled_owned(async move {
            let turn = async {
                let from = if stage == Stage::Server { Phase::Syncing } else { Phase::Serving };
                hub.phase.subscribe().wait_for(|phase| *phase >= from && *phase != Phase::Stopping).await.ok();
                hub.leadership.elected.subscribe().wait_for(|elected| *elected || stage != Stage::Leader).await.ok();
            };
            if signal.run_until_cancelled(turn).await.is_some()
                && let Err(error) = task(StopSignal(signal)).await
            {
                hub.fail(Error::Failed(error.to_string()));
            }
        }));
    }

    /// Runs until `shutdown` returns or something fails; once for each engine.
    ///
    /// It starts the servers, waits for the caches of all controllers started so far, starts the
    /// workers that need no leadership, contends for the lease, and starts the rest. On shutdown,
    /// running reconciles may finish, then tasks stop, then the lease is released, and the servers
    /// stop last. If the lease is lost, everything stops at once.
    pub async fn run(&self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let hub = &self.0.hub;
        if !hub.phase.send_if_modified(|phase| {
            *phase == Phase::Created && std::mem::replace(phase, Phase::Syncing) == Phase::Created
        }) {
            return Err(Error::invalid("an engine can run only once"));
        }
        let mut elector = self.elector()?;
        let mut failure = hub.failure.subscribe();
        let ended = {
            let mut lead = std::pin::pin!(self.lead(elector.as_mut()));
            let ended = tokio::select! {
                () = shutdown => Ok(()),
                error = &mut lead => Err((error, Duration::ZERO)),
                Ok(failed) = failure.wait_for(Option::is_some) => failed.clone().map_or(Ok(()), |error| Err((error, hub.options.shutdown_grace))),
            };
            hub.phase.send_replace(Phase::Stopping);
            match &ended {
                Err((_, Duration::ZERO)) => self.wind_down(Duration::ZERO).await,
                // The lease is renewed for as long as any run may still write.
                _ if *hub.leadership.elected.borrow() => tokio::select! {
                    () = self.wind_down(hub.options.shutdown_grace) => {}
                    _ = &mut lead => self.wind_down(Duration::ZERO).await,
                },
                _ => self.wind_down(hub.options.shutdown_grace).await,
            }
            ended.map_err(|(error, _)| error)
        };
        if let Some(elector) = &mut elector {
            elector.resign().await;
        }
        self.0.tasks.stop(Stage::Server, hub.options.shutdown_grace).await;
        ended
    }

    fn elector(&self) -> Result<Option<Elector>, Error> {
        let hub = &self.0.hub;
        let Some(election) = hub.options.leader_election.clone() else { return Ok(None) };
        let settings = ApiSettings {
            timeout: (election.renew_deadline / 2).max(Duration::from_secs(1)),
            qps: 1000.0,
            ..hub.identity.api.settings
        };
        let client =
            Api::new(hub.config.clone(), settings, hub.metrics.clone()).map_err(Error::invalid)?.identity(None)?;
        Ok(Some(Elector::new(election, client, hub.leadership.clone())))
    }

    /// Returns only with a failure.
    async fn lead(&self, elector: Option<&mut Elector>) -> Error {
        let hub = &self.0.hub;
        for controller in self.controllers().iter().filter(|controller| controller.plan().spec.managed) {
            let mut health = controller.health.subscribe();
            controller.stop.run_until_cancelled(health.wait_for(|health| health.synced)).await;
            let health = health.borrow();
            if health.overdue {
                let cause = health.problem.as_ref().map_or("", |problem| &problem.message);
                return Error::Failed(format!(
                    "the caches of controller {} did not sync in time: {cause}",
                    controller.name
                ));
            }
        }
        hub.phase.send_replace(Phase::Serving);
        match elector {
            Some(elector) => elector.lead().await,
            None => {
                hub.leadership.elected.send_replace(true);
                std::future::pending::<()>().await;
            }
        }
        Error::LostLeadership
    }

    async fn wind_down(&self, grace: Duration) {
        let managed =
            || self.controllers().into_iter().filter(|controller| controller.plan().spec.managed).collect::<Vec<_>>();
        let drained = async {
            for controller in managed() {
                controller.runs.close();
                controller.runs.wait().await;
            }
        };
        tokio::time::timeout(grace, drained).await.ok();
        managed().iter().for_each(|controller| self.stop(&controller.name));
        self.0.tasks.stop(Stage::Leader, grace).await;
        self.0.tasks.stop(Stage::Replica, grace).await;
    }
}
