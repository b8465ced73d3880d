//! Turns a spec's text into checked values, within the engine's ceilings.

use std::time::Duration;

use serde_json::{Map, Value};

use super::api::{CrdPolicy, DeletionPolicy, Spec};
use crate::{
    Backoff, ControllerSpec,
    controller::Scope,
    sandbox::Limits,
    units::{self, show_bytes, show_duration},
};

const MAX_RETRY_QPS: f64 = 1000.0;
const MAX_RETRY_BURST: u32 = 10_000;
const MIN_RESYNC: Duration = Duration::from_secs(1);
const MAX_CONFIG_BYTES: usize = 256 << 10;

/// The engine's defaults, and what no WasmController can go beyond.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub min_retry_delay: Duration,
    pub max_retry_delay: Duration,
    pub max_workers: u32,
    pub ceilings: Limits,
}

impl Policy {
    /// For a user's own machine, where no ceiling protects anyone.
    pub fn unbounded() -> Self {
        let year = trimtab_core::limits::MAX_REQUEUE;
        Self {
            min_retry_delay: Duration::from_millis(250),
            max_retry_delay: Duration::from_secs(60),
            max_workers: u32::MAX,
            ceilings: Limits { memory: usize::MAX, cpu_time: year, timeout: year, host_calls: u32::MAX },
        }
    }
}

impl Spec {
    /// What each run may take, whatever an engine's ceilings are.
    pub fn limits(&self) -> Result<Limits, String> {
        Settings::read(self, &Policy::unbounded()).map(|settings| settings.limits)
    }

    pub fn service_account(&self) -> &str {
        self.options.service_account_name.as_deref().filter(|name| !name.is_empty()).unwrap_or("default")
    }

    pub fn user(&self, namespace: &str) -> String {
        format!("system:serviceaccount:{namespace}:{}", self.service_account())
    }

    pub fn config(&self) -> Map<String, Value> {
        self.options.config.clone().unwrap_or_default()
    }

    pub fn applies_crds(&self) -> bool {
        self.options.crds != Some(CrdPolicy::Skip)
    }

    pub fn orphans(&self) -> bool {
        self.options.deletion_policy == Some(DeletionPolicy::Orphan)
    }

    pub fn scope(&self) -> Result<Scope, String> {
        let given = self.options.scope.clone().unwrap_or_default();
        let labels = given
            .label_selector
            .unwrap_or_default()
            .parse()
            .map_err(|error| format!("spec.scope.labelSelector: {error}"))?;
        let scope = Scope::new(given.namespaces.unwrap_or_default(), labels);
        scope.validate().map(|()| scope).map_err(|error| format!("spec.scope.namespaces: {error}"))
    }
}

pub(super) struct Settings {
    pub limits: Limits,
    pub scope: Scope,
    workers: u32,
    resync: Duration,
    cache_sync_timeout: Duration,
    delays: (Duration, Duration),
    bucket: (f64, u32),
    max_retries: Option<u32>,
}

fn field<T>(name: &str, text: Option<&str>, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    text.map(parse).transpose().map_err(|error| format!("spec.{name}: {error}"))
}

fn count(name: &str, value: Option<i32>, least: u32) -> Result<Option<u32>, String> {
    let checked = |value: i32| {
        u32::try_from(value).ok().filter(|value| *value >= least).ok_or(format!("spec.{name} must be at least {least}"))
    };
    value.map(checked).transpose()
}

/// A default above the ceiling is lowered; a value that was asked for is refused.
fn capped<T: Ord + Copy>(
    name: &str,
    given: Option<T>,
    default: T,
    ceiling: T,
    show: impl Fn(T) -> String,
) -> Result<T, String> {
    match given {
        Some(value) if value > ceiling => {
            Err(format!("spec.{name} is {}, and this engine allows at most {}", show(value), show(ceiling)))
        }
        _ => Ok(given.unwrap_or(default.min(ceiling))),
    }
}

impl Settings {
    pub fn read(spec: &Spec, policy: &Policy) -> Result<Self, String> {
        let options = &spec.options;
        let (given, retry) = (options.limits.clone().unwrap_or_default(), options.retry.clone().unwrap_or_default());
        let (usual, most) = (Limits::default(), policy.ceilings);
        let time = |name: &str, text: &Option<String>| field(name, text.as_deref(), units::positive_duration);
        let number = |count: u32| count.to_string();
        let memory = field("limits.memory", given.memory.as_deref(), units::bytes)?;
        let host_calls = count("limits.hostCalls", given.host_calls, 1)?;
        let limits = Limits {
            memory: capped("limits.memory", memory, usual.memory, most.memory, show_bytes)?,
            cpu_time: capped(
                "limits.cpuTime",
                time("limits.cpuTime", &given.cpu_time)?,
                usual.cpu_time,
                most.cpu_time,
                show_duration,
            )?,
            timeout: capped(
                "limits.timeout",
                time("limits.timeout", &given.timeout)?,
                usual.timeout,
                most.timeout,
                show_duration,
            )?,
            host_calls: capped("limits.hostCalls", host_calls, usual.host_calls, most.host_calls, number)?,
        };
        let resync =
            field("resync", options.resync.as_deref(), units::duration)?.unwrap_or(Duration::from_secs(10 * 3600));
        if !resync.is_zero() && resync < MIN_RESYNC {
            return Err("spec.resync must be 0, or at least 1s".into());
        }
        let qps = retry.qps.unwrap_or(10.0);
        if !(0.001..=MAX_RETRY_QPS).contains(&qps) {
            return Err(format!("spec.retry.qps must be from 0.001 to {MAX_RETRY_QPS}"));
        }
        if Value::from(spec.config()).to_string().len() > MAX_CONFIG_BYTES {
            return Err(format!(
                "spec.config may have {MAX_CONFIG_BYTES} bytes; put more in a ConfigMap that the module reads"
            ));
        }
        Ok(Self {
            limits,
            resync,
            scope: spec.scope()?,
            workers: capped("workers", count("workers", options.workers, 1)?, 8, policy.max_workers, number)?,
            cache_sync_timeout: time("cacheSyncTimeout", &options.cache_sync_timeout)?
                .unwrap_or(Duration::from_secs(120)),
            delays: (
                time("retry.baseDelay", &retry.base_delay)?.unwrap_or(policy.min_retry_delay),
                time("retry.maxDelay", &retry.max_delay)?.unwrap_or(policy.max_retry_delay),
            ),
            bucket: (qps, capped("retry.burst", count("retry.burst", retry.burst, 1)?, 100, MAX_RETRY_BURST, number)?),
            max_retries: count("retry.maxRetries", retry.max_retries, 0)?,
        })
    }

    pub fn apply(&self, spec: &Spec, namespace: &str, controller: ControllerSpec) -> ControllerSpec {
        let mut controller = controller
            .impersonate(spec.user(namespace))
            .workers(self.workers as usize)
            .resync(self.resync)
            .cache_sync_timeout(self.cache_sync_timeout)
            .rate_limiter(Backoff::new(self.delays.0, self.delays.1).with_bucket(self.bucket.0, self.bucket.1))
            .leader_election(spec.options.leader_election != Some(false));
        controller.scope = self.scope.clone();
        controller.max_retries = self.max_retries;
        controller.object_metrics = spec.options.object_metrics == Some(true);
        controller
    }
}
