use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{ArgAction, Args};
use prometheus::Registry;
use sha2::{Digest, Sha256};
use trimtab_core::{selector::Selector, text::hex};

use super::{CacheDir, connection::Connection, signals::shutdown_signal, webhook_flags::WebhookFlags};
use crate::{
    Engine, EngineOptions, LeaderElection, Sandbox, SandboxOptions,
    controller::{Scope, feature_gates},
    module::{Archive, ModuleDirectory},
    outside::AllowedHosts,
    sandbox::Limits,
    server::{Certificate, Listener, MetricsSettings, debug::serve_debug, serve_metrics, serve_probes},
    supervisor::{DEV_LABEL, Equipment, Policy, Supervisor, webhooks::Webhooks},
    telemetry::{self, logs},
    units::{bytes, positive_duration},
};

const EXAMPLES: &str = "Examples:
  trimtab run --log-encoding console
  trimtab run --allowed-hosts registry.example.com --webhook-addr :9443 --enable-leader-election";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Run {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    cache: CacheDir,
    /// The folder that `file` sources are read from
    #[arg(long, value_name = "DIR")]
    module_dir: Option<PathBuf>,
    /// The hosts that modules may come from and may call: host, host:port, *.domain or *, with commas between
    #[arg(long, value_name = "HOSTS", default_value = "", hide_default_value = true)]
    allowed_hosts: AllowedHosts,
    /// False serves only the WasmControllers in $RUNTIME_NAMESPACE
    #[arg(long, value_name = "BOOL", default_value = "true", num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    watch_all_namespaces: bool,
    /// Serve only the WasmControllers that match: a shard, with a Lease of its own
    #[arg(long, value_name = "SELECTOR", default_value = "", hide_default_value = true)]
    watch_label_selector: Selector,
    /// Keep each run to its object's namespace and to cluster-scoped reads
    #[arg(long, value_name = "BOOL", default_value = "false", num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    no_cross_namespace_refs: bool,
    /// Name=true or Name=false, with commas between
    #[arg(long, value_name = "GATES", value_delimiter = ',')]
    feature_gates: Vec<String>,
    /// A URL to post events to, in Flux's format
    #[arg(long, value_name = "URL", default_value = "", hide_default_value = true)]
    events_addr: String,
    #[command(flatten)]
    timing: TimingFlags,
    #[command(flatten)]
    ceilings: CeilingFlags,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    webhooks: WebhookFlags,
    #[command(flatten)]
    serving: ServingFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Rates and periods")]
struct TimingFlags {
    /// Requests a second for each identity, unless the server runs API Priority and Fairness
    #[arg(long, value_name = "N", default_value = "50")]
    kube_api_qps: f64,
    /// Requests before --kube-api-qps applies
    #[arg(long, value_name = "N", default_value = "300")]
    kube_api_burst: u32,
    /// The deadline of each request, and about the length of each watch
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = positive_duration)]
    kube_api_timeout: Duration,
    /// The pause after an object's first failure
    #[arg(long, value_name = "DURATION", default_value = "5ms", value_parser = positive_duration)]
    min_retry_delay: Duration,
    /// The longest pause between an object's failures
    #[arg(long, value_name = "DURATION", default_value = "1000s", value_parser = positive_duration)]
    max_retry_delay: Duration,
    /// How much a requested requeue is stretched or shortened
    #[arg(long, value_name = "N", default_value = "5", value_parser = clap::value_parser!(u8).range(0..100))]
    interval_jitter_percentage: u8,
    /// How often unused watches are collected
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = positive_duration)]
    watch_collection_period: Duration,
    /// How often each informer lists again, in case etcd was restored
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = positive_duration)]
    relist_period: Duration,
    /// How long an access review is trusted
    #[arg(long, value_name = "DURATION", default_value = "25s", value_parser = positive_duration)]
    access_review_period: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Ceilings, which no WasmController can raise")]
struct CeilingFlags {
    /// The most for spec.workers
    #[arg(long, value_name = "N", default_value = "64", value_parser = clap::value_parser!(u32).range(1..))]
    max_workers: u32,
    /// The most for spec.limits.memory
    #[arg(long, value_name = "SIZE", default_value = "512Mi", value_parser = bytes)]
    max_run_memory: usize,
    /// The most for spec.limits.cpuTime
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = positive_duration)]
    max_run_cpu_time: Duration,
    /// The most for spec.limits.timeout
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = positive_duration)]
    max_run_timeout: Duration,
    /// The most for spec.limits.hostCalls
    #[arg(long, value_name = "N", default_value = "100000", value_parser = clap::value_parser!(u32).range(1..))]
    max_run_host_calls: u32,
    /// What all runs together may take, beyond 4Mi each
    #[arg(long, value_name = "SIZE", default_value = "1Gi", value_parser = bytes)]
    max_guest_memory: usize,
    /// How long one compilation may take
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = positive_duration)]
    compile_timeout: Duration,
    /// What one compilation may take
    #[arg(long, value_name = "SIZE", default_value = "2Gi", value_parser = bytes)]
    compile_memory: usize,
}

#[derive(Args)]
#[command(next_help_heading = "Leader election")]
struct ElectionFlags {
    /// Contend for a Lease, so that several replicas can run
    #[arg(long, value_name = "BOOL", default_value = "false", num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    enable_leader_election: bool,
    /// The Lease's name
    #[arg(long, value_name = "NAME", default_value = "trimtab")]
    leader_election_id: String,
    /// The Lease's namespace [default: $RUNTIME_NAMESPACE, or the client's own]
    #[arg(long, value_name = "NAME")]
    leader_election_namespace: Option<String>,
    /// This replica's name as the holder [default: the host name and a UUID]
    #[arg(long, value_name = "NAME")]
    leader_election_identity: Option<String>,
    /// How long a standby waits for a silent leader
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = positive_duration)]
    leader_election_lease_duration: Duration,
    /// How long the leader goes on without a renewal
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    leader_election_renew_deadline: Duration,
    /// The pause between attempts
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = positive_duration)]
    leader_election_retry_period: Duration,
    /// Hand the Lease over on shutdown
    #[arg(long, value_name = "BOOL", default_value = "true", num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    leader_election_release_on_cancel: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Ports and logs")]
struct ServingFlags {
    /// Where to serve /metrics; 0 is nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":8080")]
    metrics_addr: String,
    /// Serve metrics over HTTPS, to callers whose token may get the path
    #[arg(long, value_name = "BOOL", default_value = "false", num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    metrics_secure: bool,
    /// A folder with tls.crt and tls.key for --metrics-secure [default: a self-signed certificate]
    #[arg(long, value_name = "DIR")]
    metrics_cert_dir: Option<PathBuf>,
    /// Serve CPU profiles under /debug/pprof/ on the metrics port
    #[arg(long, value_name = "BOOL", default_value = "false", num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    enable_pprof: bool,
    /// Where to serve /healthz and /readyz; 0 is nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":9440")]
    health_addr: String,
    /// Where to serve `trimtab status` and `trimtab explain`, over plain HTTP; 0 is nowhere
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9441")]
    debug_addr: String,
    /// The form of log lines
    #[arg(long, value_name = "ENCODING", default_value = "json")]
    log_encoding: logs::Encoding,
    /// The least that is logged
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: logs::Level,
    /// The form of times in the log
    #[arg(long, value_name = "FORMAT", default_value = "iso8601")]
    log_time_format: logs::TimeFormat,
}

impl Run {
    pub async fn execute(self) -> Result<()> {
        logs::init(self.serving.log_encoding, self.serving.log_level, self.serving.log_time_format);
        let shutdown = shutdown_signal()?;
        let config = self.connection.config().await?;
        let home = std::env::var("RUNTIME_NAMESPACE")
            .ok()
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| config.default_namespace.clone());
        let registry = telemetry::process_registry()?;
        let engine = Engine::new(config, self.engine_options(&home, &registry)?)?;
        let served = [self.watch_label_selector.to_string(), format!("!{DEV_LABEL}")].join(",");
        let shard = Scope::new(
            (!self.watch_all_namespaces).then(|| home.clone()),
            served.trim_start_matches(',').parse().map_err(anyhow::Error::msg)?,
        );
        let webhooks = self.webhooks.serve(&engine, &home, &shard).await?;
        self.serving.serve(&engine, registry, webhooks.clone()).await?;

        let (cache_dir, ceilings) = (self.cache.path()?, &self.ceilings);
        let sandbox = SandboxOptions {
            compile_timeout: ceilings.compile_timeout,
            compile_memory: ceilings.compile_memory,
            max_guest_memory: ceilings.max_guest_memory,
            ..SandboxOptions::new(&cache_dir)
        };
        let sandbox = Sandbox::counting(sandbox, Some(engine.hub().metrics.compilations.clone()))?;
        let archive = Archive::open(&cache_dir).map_err(anyhow::Error::msg)?;
        let directory =
            self.module_dir.as_deref().map(ModuleDirectory::open).transpose().map_err(anyhow::Error::msg)?;
        let equipment = Equipment {
            sandbox,
            archive,
            directory,
            policy: self.policy(),
            hosts: self.allowed_hosts.clone(),
            webhooks,
        };
        Supervisor::install(&engine, equipment, &shard)?;
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
        engine.run(shutdown).await?;
        tracing::info!("stopped");
        Ok(())
    }

    fn engine_options(&self, home: &str, registry: &Registry) -> Result<EngineOptions> {
        let mut gates = feature_gates();
        for setting in self.feature_gates.iter().filter(|setting| !setting.is_empty()) {
            let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
            let known = gates.keys().cloned().collect::<Vec<_>>().join(", ");
            let gate = gates
                .get_mut(name.trim())
                .with_context(|| format!("--feature-gates: there is no gate {name:?}; the gates are {known}"))?;
            *gate = value.trim().parse().map_err(|_| anyhow!("--feature-gates: write {name}=true or {name}=false"))?;
        }
        let timing = &self.timing;
        let mut options = EngineOptions {
            leader_election: self.election.settings(home, &self.watch_label_selector),
            feature_gates: gates,
            watch_collection_period: timing.watch_collection_period,
            relist_period: timing.relist_period,
            access_review_period: timing.access_review_period,
            request_timeout: timing.kube_api_timeout,
            qps: timing.kube_api_qps,
            burst: timing.kube_api_burst,
            interval_jitter_percentage: timing.interval_jitter_percentage,
            no_cross_namespace_refs: self.no_cross_namespace_refs,
            events_url: Some(self.events_addr.clone()).filter(|url| !url.is_empty()),
            ..EngineOptions::default()
        };
        options.metrics.registry = Some(registry.clone());
        Ok(options)
    }

    fn policy(&self) -> Policy {
        let most = &self.ceilings;
        Policy {
            min_retry_delay: self.timing.min_retry_delay,
            max_retry_delay: self.timing.max_retry_delay,
            max_workers: most.max_workers,
            ceilings: Limits {
                memory: most.max_run_memory,
                cpu_time: most.max_run_cpu_time,
                timeout: most.max_run_timeout,
                host_calls: most.max_run_host_calls,
            },
        }
    }
}

impl ElectionFlags {
    fn settings(&self, home: &str, shard: &Selector) -> Option<LeaderElection> {
        let mut name = self.leader_election_id.clone();
        if !shard.is_empty() {
            name = format!("{name}-{}", hex(&Sha256::digest(shard.to_string())[..4]));
        }
        let usual = LeaderElection::new(self.leader_election_namespace.as_deref().unwrap_or(home), name);
        self.enable_leader_election.then(|| LeaderElection {
            identity: self.leader_election_identity.clone().unwrap_or_else(|| usual.identity.clone()),
            lease_duration: self.leader_election_lease_duration,
            renew_deadline: self.leader_election_renew_deadline,
            retry_period: self.leader_election_retry_period,
            release_on_shutdown: self.leader_election_release_on_cancel,
            ..usual
        })
    }
}

impl ServingFlags {
    async fn serve(&self, engine: &Engine, registry: Registry, webhooks: Option<Arc<Webhooks>>) -> Result<()> {
        ensure!(self.metrics_secure || self.metrics_cert_dir.is_none(), "--metrics-cert-dir needs --metrics-secure");
        if let Some(listener) = Listener::bind("metrics", &self.metrics_addr).await.map_err(anyhow::Error::msg)? {
            let certificate = self
                .metrics_secure
                .then(|| Certificate::open(self.metrics_cert_dir.as_deref()))
                .transpose()
                .map_err(anyhow::Error::msg)?;
            serve_metrics(engine, listener, MetricsSettings { registry, certificate, profiles: self.enable_pprof });
        }
        if let Some(listener) = Listener::bind("health", &self.health_addr).await.map_err(anyhow::Error::msg)? {
            serve_probes(engine, listener, webhooks);
        }
        if let Some(listener) = Listener::bind("debug", &self.debug_addr).await.map_err(anyhow::Error::msg)? {
            serve_debug(engine, listener);
        }
        Ok(())
    }
}
