//! A contender's process, measured from outside through Linux's /proc.

use std::{
    fs,
    path::Path,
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

    /// Of the threads that are alive, to the nanosecond. The count in `stat` is in steps of 10 ms.
    pub fn cpu_seconds(&self) -> f64 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0.id())).unwrap().flatten();
        let nanoseconds = |text: String| text.split(' ').next()?.parse::<f64>().ok();
        let alive: f64 =
            threads.filter_map(|thread| nanoseconds(fs::read_to_string(thread.path().join("schedstat")).ok()?)).sum();
        let stat = self.read("stat");
        let ticks: f64 = stat
            .rsplit(") ")
            .next()
            .unwrap()
            .split(' ')
            .skip(11)
            .take(2)
            .map(|field| field.parse::<f64>().unwrap())
            .sum();
        (alive / 1e9).max(ticks / 100.0)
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
