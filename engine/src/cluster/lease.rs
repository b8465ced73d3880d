//! Leader election over a Lease.

use std::{sync::Arc, time::Duration};

use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};
use trimtab_core::{
    Key, Kind, Result,
    report::{Event, Severity},
};

use super::{Identity, Recorder, Request, Resource};

/// Which Lease the replicas contend for, and how quickly.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeaderElection {
    /// The Lease's namespace.
    pub namespace: String,
    /// The Lease's name.
    pub name: String,
    /// This replica's name as its holder. The default is the host name and a UUID.
    pub identity: String,
    /// How long a standby waits for a silent leader. The default is 15 s.
    pub lease_duration: Duration,
    /// How long the leader goes on without a renewal. The default is 10 s.
    pub renew_deadline: Duration,
    /// The pause between attempts. The default is 2 s.
    pub retry_period: Duration,
    /// Whether to hand the Lease over on shutdown. The default is true.
    pub release_on_shutdown: bool,
}

impl LeaderElection {
    /// The defaults, for the Lease with this namespace and name.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            identity: format!("{}_{}", gethostname::gethostname().to_string_lossy(), crate::uuid()),
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
            release_on_shutdown: true,
        }
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        let ordered = !self.retry_period.is_zero()
            && self.lease_duration > self.renew_deadline
            && self.renew_deadline.as_secs_f64() > 1.2 * self.retry_period.as_secs_f64();
        match (ordered, self.identity.is_empty() || self.name.is_empty() || self.namespace.is_empty()) {
            (false, _) => {
                Err("the lease duration must exceed the renew deadline, and that 1.2 times a positive retry period"
                    .into())
            }
            (_, true) => Err("the lease needs a namespace, a name and an identity".into()),
            _ => Ok(()),
        }
    }
}

/// Whether this replica leads.
#[derive(Default)]
pub(crate) struct Leadership {
    pub elected: watch::Sender<bool>,
    /// None where there is no election.
    expires: Mutex<Option<Instant>>,
}

impl Leadership {
    /// Reads the clock, so that a process that was suspended learns the truth before it writes.
    pub fn holds(&self) -> bool {
        *self.elected.borrow() && self.expires.lock().is_none_or(|expires| Instant::now() < expires)
    }
}

pub(crate) struct Elector {
    settings: LeaderElection,
    /// Has connections of its own, so that no write of a controller's can delay a renewal.
    client: Arc<Identity>,
    leadership: Arc<Leadership>,
    resource: Arc<Resource>,
    recorder: Recorder,
    lease: Value,
    /// When the Lease's content was first seen, on our clock. Other machines' clocks are never used.
    unchanged_since: Instant,
}

impl Elector {
    pub fn new(settings: LeaderElection, client: Arc<Identity>, leadership: Arc<Leadership>) -> Self {
        client.api.metrics.leading.with_label_values(&[&settings.name]).set(0);
        client.api.metrics.lease_slow_path.with_label_values(&[&settings.name]);
        let resource = Resource::new(Kind::new("coordination.k8s.io/v1", "Lease"), "leases", true);
        let recorder = Recorder::spawn("trimtab", None);
        Self { settings, client, leadership, resource, recorder, lease: Value::Null, unchanged_since: Instant::now() }
    }

    /// Wins the Lease and renews it. Returns when it is lost.
    pub async fn lead(&mut self) {
        let mut renewed = Instant::now();
        while !self.contend().await.unwrap_or_else(log_failure) {
            tokio::time::sleep(self.settings.retry_period.mul_f64(1.0 + 1.2 * rand::random::<f64>())).await;
            renewed = Instant::now();
        }
        loop {
            let deadline = renewed + self.settings.renew_deadline;
            *self.leadership.expires.lock() = Some(deadline);
            self.announce(true);
            match tokio::time::timeout_at(deadline, self.renew()).await {
                Ok(at) if Instant::now() < deadline => renewed = at,
                _ => return self.announce(false),
            }
        }
    }

    /// Hands the Lease over, unless it is already another's.
    pub async fn resign(&mut self) {
        if !*self.leadership.elected.borrow() {
            return;
        }
        self.announce(false);
        let attempts = if self.settings.release_on_shutdown { 3 } else { 0 };
        for _ in 0..attempts {
            if !self.read().await.unwrap_or_else(log_failure) || self.holder() != self.settings.identity {
                return;
            }
            let spec =
                json!({"holderIdentity": "", "leaseDurationSeconds": 1, "acquireTime": now(), "renewTime": now()});
            if self.write(&spec).await.unwrap_or_else(log_failure) {
                return;
            }
        }
    }

    /// Returns when the successful attempt began, which is the safe moment to count from.
    async fn renew(&mut self) -> Instant {
        loop {
            tokio::time::sleep(self.settings.retry_period).await;
            let began = Instant::now();
            if self.holder() == self.settings.identity && self.write(&json!({"renewTime": now()})).await == Ok(true) {
                return began;
            }
            self.client.api.metrics.lease_slow_path.with_label_values(&[&self.settings.name]).inc();
            if self.contend().await.unwrap_or_else(log_failure) {
                return began;
            }
        }
    }

    async fn contend(&mut self) -> Result<bool> {
        let seconds = self.settings.lease_duration.as_secs_f64().ceil() as u64;
        let mut spec =
            json!({"holderIdentity": self.settings.identity, "leaseDurationSeconds": seconds, "renewTime": now()});
        let exists = self.read().await?;
        if !exists || self.holder() != self.settings.identity {
            let term = Duration::from_secs(self.lease["spec"]["leaseDurationSeconds"].as_u64().unwrap_or(0));
            if exists && !self.holder().is_empty() && self.unchanged_since.elapsed() < term {
                return Ok(false);
            }
            spec["acquireTime"] = now().into();
            spec["leaseTransitions"] =
                (self.lease["spec"]["leaseTransitions"].as_u64().unwrap_or(0) + u64::from(exists)).into();
        }
        self.write(&spec).await
    }

    /// Whether the Lease exists.
    async fn read(&mut self) -> Result<bool> {
        let key = Key::new(Some(&self.settings.namespace), &self.settings.name);
        let found = self.client.get(&self.resource, &key, None).await?;
        self.remember(found.map(|lease| lease.parse()).transpose()?.unwrap_or_default());
        Ok(!self.lease.is_null())
    }

    /// Changes the Lease as last seen. False if another replica got there first.
    async fn write(&mut self, spec: &Value) -> Result<bool> {
        let LeaderElection { namespace, name, .. } = &self.settings;
        let mut body = self.lease.clone();
        let (method, path_name) = if body.is_null() { (Method::POST, "") } else { (Method::PUT, name.as_str()) };
        json_patch::merge(
            &mut body,
            &json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": spec}),
        );
        match self.client.json(Request::to(method, &self.resource, Some(namespace), path_name).body(&body)).await {
            Ok(stored) => self.remember(stored),
            Err(error) if error.code == 409 => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    fn remember(&mut self, lease: Value) {
        if lease["spec"] != self.lease["spec"] {
            self.unchanged_since = Instant::now();
        }
        self.lease = lease;
    }

    fn holder(&self) -> &str {
        self.lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
    }

    fn announce(&self, leading: bool) {
        if !self.leadership.elected.send_if_modified(|elected| std::mem::replace(elected, leading) != leading) {
            return;
        }
        let LeaderElection { namespace, name, identity, .. } = &self.settings;
        self.client.api.metrics.leading.with_label_values(&[name]).set(leading.into());
        let message = format!("{identity} {}", if leading { "became leader" } else { "stopped leading" });
        tracing::info!(lease = name, "{message}");
        let mut event =
            Event::new(self.resource.kind.named(name).within(namespace), Severity::Normal, "LeaderElection", &message);
        event.uid = self.lease["metadata"]["uid"].as_str().unwrap_or_default().into();
        self.recorder.record(event, &self.client, None);
    }
}

fn now() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}

fn log_failure(error: trimtab_core::HostError) -> bool {
    tracing::warn!(%error, "cannot read or write the lease");
    false
}
