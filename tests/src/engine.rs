//! The engine as a process, seen from outside: its log, its metrics and its exit.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::ExitStatus,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;
use trimtab::testenv::Tethered;

/// Everything needed to start an engine, and to start it again.
#[derive(Clone)]
pub struct Launch {
    pub program: PathBuf,
    pub kubeconfig: PathBuf,
    pub cache_dir: PathBuf,
    pub runtime_namespace: String,
    pub flags: Vec<String>,
}

impl Launch {
    /// The debug build, with no flags of note.
    pub fn plain(kubeconfig: &Path) -> Self {
        Self {
            program: crate::program("trimtab"),
            kubeconfig: kubeconfig.into(),
            cache_dir: shared_cache(),
            runtime_namespace: String::new(),
            flags: Vec::new(),
        }
    }

    /// Each flag is `--name=value`, and replaces an earlier one of that name.
    pub fn with(mut self, flags: &[&str]) -> Self {
        for flag in flags {
            self.flags.retain(|earlier| earlier.split('=').next() != flag.split('=').next());
            self.flags.push((*flag).into());
        }
        self
    }

    /// Serves webhooks on loopback, at an address that outlasts a restart, and may call out to loopback.
    pub fn with_webhooks(self) -> Self {
        let address = format!("127.0.0.1:{}", crate::free_port());
        let (listen, url) = (format!("--webhook-addr={address}"), format!("--webhook-url=https://{address}"));
        self.with(&[&listen, &url, "--allowed-hosts=127.0.0.1"])
    }

    pub async fn start(&self) -> EngineProcess {
        let log = NamedTempFile::new().unwrap();
        let mut command = Tethered::command(&self.program);
        command
            .args(["run", "--metrics-addr=127.0.0.1:0", "--health-addr=127.0.0.1:0", "--debug-addr=127.0.0.1:0"])
            .args(&self.flags);
        command.arg("--kubeconfig").arg(&self.kubeconfig).arg("--cache-dir").arg(&self.cache_dir);
        command.env("RUNTIME_NAMESPACE", &self.runtime_namespace).env("NO_PROXY", "127.0.0.1");
        command.stderr(File::create(log.path()).unwrap());
        let process = Tethered::spawn(&mut command, Duration::ZERO).unwrap();
        let mut engine = EngineProcess { process, log, metrics_address: String::new(), health_address: String::new() };
        (engine.metrics_address, engine.health_address) =
            (engine.address("metrics").await, engine.address("health").await);
        engine
    }
}

pub struct EngineProcess {
    process: Tethered,
    log: NamedTempFile,
    pub metrics_address: String,
    pub health_address: String,
}

impl EngineProcess {
    pub async fn address(&self, purpose: &str) -> String {
        crate::wait_for("the engine to listen", async || {
            let line = self.lines("listening").into_iter().find(|line| line["purpose"] == purpose);
            line.map(|line| line["address"].as_str().unwrap().to_owned()).ok_or_else(|| self.log())
        })
        .await
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into()
    }

    /// The whole log lines that hold `text`.
    pub fn lines(&self, text: &str) -> Vec<Value> {
        self.log()
            .lines()
            .filter(|line| line.contains(text))
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }

    /// How many runs of the object with this name have ended. It needs `--log-level=debug`.
    pub fn runs(&self, name: &str) -> usize {
        let mut lines = self.lines(&format!("\"name\":\"{name}\""));
        lines.retain(|line| line["controller"].as_str().is_some_and(|controller| controller.contains('/')));
        lines.iter().filter_map(|line| line["reconcileID"].as_str()).collect::<std::collections::HashSet<_>>().len()
    }

    pub async fn metrics(&self) -> Metrics {
        Metrics(
            http_client()
                .get(format!("http://{}/metrics", self.metrics_address))
                .send()
                .await
                .unwrap()
                .text()
                .await
                .unwrap(),
        )
    }

    pub async fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        self.metrics().await.sum(name, labels)
    }

    /// Waits until no key is ready and no worker is busy, at two looks with no run between them.
    pub async fn idle(&self) {
        let mut runs_before = None;
        crate::wait_for("the engine to be idle", async || {
            let page = self.metrics().await;
            let work = page.sum("workqueue_depth", &[]) + page.sum("controller_runtime_active_workers", &[]);
            let runs = Some(page.sum("controller_runtime_reconcile_total", &[])).filter(|_| work == 0.0);
            if std::mem::replace(&mut runs_before, runs) == runs && runs.is_some() {
                Ok(())
            } else {
                Err(format!("{work} keys"))
            }
        })
        .await;
    }

    /// Resident memory in MiB.
    pub fn memory(&self) -> f64 {
        let output = std::process::Command::new("ps")
            .args(["-o", "rss=", "-p", &self.process.id().to_string()])
            .output()
            .unwrap();
        String::from_utf8_lossy(&output.stdout).trim().parse::<f64>().unwrap() / 1024.0
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.process.id() as i32).unwrap(), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.process.exit_status().is_none()
    }

    pub async fn exit(&mut self) -> ExitStatus {
        crate::wait_for("the engine to exit", async || self.process.exit_status().ok_or_else(String::new)).await
    }

    pub async fn kill(&mut self) {
        if self.is_running() {
            self.signal(Signal::KILL);
        }
        self.exit().await;
    }
}

impl Drop for EngineProcess {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("The engine's log ends:");
            lines[lines.len().saturating_sub(12)..].iter().for_each(|line| eprintln!("{line:.600}"));
        }
    }
}

/// A page in Prometheus's text format.
pub struct Metrics(pub String);

impl Metrics {
    /// The values of the series of `name` whose labels hold each of the texts.
    pub fn values(&self, name: &str, labels: &[&str]) -> Vec<f64> {
        let series =
            self.0.lines().filter_map(|line| line.strip_prefix(name)).filter(|rest| rest.starts_with(['{', ' ']));
        let picked = series.filter(|rest| labels.iter().all(|label| rest.contains(label)));
        picked.map(|rest| rest.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    }

    pub fn sum(&self, name: &str, labels: &[&str]) -> f64 {
        self.values(name, labels).iter().fold(0.0, |sum, value| sum + value)
    }
}

/// For loopback, where certificates are self-signed.
pub fn http_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).tls_info(true).build().unwrap()
}

/// What a command printed.
pub struct Output {
    pub success: bool,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.success, "the command failed: {}{}", self.stderr, self.stdout);
        self.stdout
    }

    #[track_caller]
    pub fn fails_with(self, text: &str) {
        assert!(
            !self.success && self.stderr.contains(text),
            "expected a failure with {text:?}, and got: {}",
            self.stderr
        );
    }
}

/// Runs a program to its end with this kubeconfig, and no other.
pub async fn run(program: &Path, kubeconfig: &Path, arguments: &[&str], input: &str) -> Output {
    let mut command = tokio::process::Command::new(program);
    command.args(arguments);
    run_command(command, kubeconfig, input).await
}

pub async fn run_command(mut command: tokio::process::Command, kubeconfig: &Path, input: &str) -> Output {
    let stdin = NamedTempFile::new().unwrap();
    fs::write(&stdin, input).unwrap();
    command
        .env_remove("TRIMTAB_ENGINE")
        .env("KUBECONFIG", kubeconfig)
        .env("NO_PROXY", "127.0.0.1")
        .env_remove("KUBERNETES_SERVICE_HOST");
    command.env("TRIMTAB_CACHE_DIR", shared_cache()).env("KUBECACHEDIR", kubeconfig.with_extension("cache"));
    let output = command.stdin(File::open(&stdin).unwrap()).kill_on_drop(true).output().await.unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Output {
        success: output.status.success(),
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// Spares each test the compilation of the same guests.
pub fn shared_cache() -> PathBuf {
    crate::root().join("target/test-cache")
}
