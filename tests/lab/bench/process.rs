//! A contender's process, measured from outside through Linux's /proc.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use trimtab::testenv::Tethered;

pub struct Process(Tethered);

impl Process {
    pub fn start(program: &Path, arguments: &[&str], kubeconfig: &Path) -> Self {
        let mut command = Tethered::command(program);
        command
            .args(arguments)
            .env("KUBECONFIG", kubeconfig)
            .env("NO_PROXY", "127.0.0.1")
            .env_remove("KUBERNETES_SERVICE_HOST");
        let log =
            fs::File::options().create(true).append(true).open(trimtab_tests::root().join("target/bench.log")).unwrap();
        Self(Tethered::spawn(command.stdout(Stdio::null()).stderr(log), Duration::ZERO).unwrap())
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.0.id()))
            .expect("a contender has ended; see target/bench.log")
    }

    /// In steps of 10 ms.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = self.read("stat");
        stat.rsplit(") ")
            .next()
            .unwrap()
            .split(' ')
            .skip(11)
            .take(2)
            .map(|ticks| ticks.parse::<f64>().unwrap() / 100.0)
            .sum()
    }

    /// To the nanosecond, for each thread that is alive.
    pub fn thread_seconds(&self) -> HashMap<PathBuf, f64> {
        let threads =
            fs::read_dir(format!("/proc/{}/task", self.0.id())).unwrap().flatten().map(|thread| thread.path());
        let seconds = |thread: &Path| {
            Some(fs::read_to_string(thread.join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()? / 1e9)
        };
        threads.filter_map(|thread| Some((thread.clone(), seconds(&thread)?))).collect()
    }

    /// Its proportional set size in MiB.
    pub fn memory(&self) -> f64 {
        let rollup = self.read("smaps_rollup");
        let kibibytes =
            rollup.lines().find_map(|line| line.strip_prefix("Pss:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
        kibibytes.unwrap() / 1024.0
    }

    /// Returns when it has used under 1% of a core for a second and a half.
    pub async fn rest(&self) {
        let (mut since, mut used) = (Instant::now(), self.cpu_seconds());
        while since.elapsed() < Duration::from_millis(1500) {
            tokio::time::sleep(Duration::from_millis(100)).await;
            if self.cpu_seconds() - used > 0.015 {
                (since, used) = (Instant::now(), self.cpu_seconds());
            }
        }
    }
}
