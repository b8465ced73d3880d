//! A control plane with the Note workload, which can be put back as it was.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::BoxStream};
use serde_json::{Value, json};
use tempfile::TempDir;
use trimtab::testenv::TestEnv;
use trimtab_tests::{
    api::{Api, object, open_crd},
    engine::{self, shared_cache},
    guest, root,
    world::{kubeconfig, prepared_cluster},
};

use super::process::Process;

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Trimtab,
    Tuned,
    Plain,
    Kopf,
}

pub fn release(program: &str) -> PathBuf {
    root().join("target/release").join(program)
}

pub fn note(number: usize) -> Value {
    object("Note", &format!("note-{number}"), json!({"spec": {"text": "x".repeat(200)}}))
}

pub struct Stage {
    cluster: TestEnv,
    /// In the namespace of the Notes, and in that of the engine.
    pub api: Api,
    pub system: Api,
    pub folder: TempDir,
}

impl Stage {
    /// With `note` installed and loaded once, so that the cache folder is warm.
    pub async fn new() -> Self {
        let cluster = prepared_cluster(false).await;
        let (api, folder) = (Api::new(cluster.config(), "default"), TempDir::new().unwrap());
        let stage = Self { system: api.within("trimtab-system"), api, cluster, folder };
        let mut crd = open_crd("example.com", "Note");
        let spec = json!({"type": "object", "required": ["text"], "properties": {"text": {"type": "string"}}});
        let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "properties": {"spec": spec, "status": status}});
        stage.api.apply(&crd).await;

        stage.install(&guest("note"), &[], json!({"crds": "Skip"})).await;
        stage.grant_everything("peer").await;
        for account in ["trimtab", "peer"] {
            let mut own = kubeconfig(
                stage.cluster.config().cluster_url.to_string().trim_end_matches('/'),
                json!({"token": stage.system.token(account).await}),
            );
            own["clusters"][0]["cluster"]["certificate-authority"] =
                json!(stage.cluster.kubeconfig().unwrap().with_file_name("tls.crt"));
            own["contexts"][0]["context"]["namespace"] = "trimtab-system".into();
            fs::write(stage.folder.path().join(account), own.to_string()).unwrap();
        }
        let _engine = stage.start(Contender::Trimtab);
        stage.system.ready("WasmController", "note").await;
        stage
    }

    pub async fn grant_everything(&self, account: &str) {
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
        let subjects = json!([{"kind": "ServiceAccount", "name": account, "namespace": "trimtab-system"}]);
        self.system.put("ServiceAccount", account, json!({})).await;
        self.api.put("ClusterRoleBinding", account, json!({"roleRef": role, "subjects": subjects})).await;
    }

    pub async fn trimtab(&self, arguments: &[&str]) -> String {
        engine::run(&release("trimtab"), &self.cluster.kubeconfig().unwrap(), arguments, "").await.ok()
    }

    /// Applies what `trimtab install` would, with more in the spec.
    pub async fn install(&self, module: &Path, flags: &[&str], spec: Value) {
        let plan =
            self.trimtab(&[&["install", module.to_str().unwrap(), "--dry-run", "-o", "json"], flags].concat()).await;
        for item in serde_json::from_str::<Value>(&plan).unwrap()["items"].as_array().unwrap() {
            let more = if item["kind"] == "WasmController" { json!({"spec": spec}) } else { json!({}) };
            self.api.apply(&trimtab_tests::api::merged(item.clone(), more)).await;
        }
    }

    pub fn start(&self, contender: Contender) -> Process {
        self.start_with(contender, &[])
    }

    pub fn start_with(&self, contender: Contender, more: &[&str]) -> Process {
        let [cache, modules, script] =
            [shared_cache(), self.folder.path().into(), root().join("tests/peers/kopf_notes.py")]
                .map(|path| path.display().to_string());
        let ports = ["--metrics-addr=127.0.0.1:0", "--health-addr=127.0.0.1:0", "--debug-addr=127.0.0.1:0"];
        let ports =
            ports.iter().filter(|usual| !more.iter().any(|given| given.split('=').next() == usual.split('=').next()));
        let (program, arguments): (_, Vec<&str>) = match contender {
            Contender::Trimtab => (
                release("trimtab"),
                ["run", "--cache-dir", &cache, "--module-dir", &modules].into_iter().chain(ports.copied()).collect(),
            ),
            Contender::Tuned => (release("peer-tuned"), Vec::new()),
            Contender::Plain => (release("peer-plain"), Vec::new()),
            Contender::Kopf => (
                root().join(".tools/kopf/bin/kopf"),
                vec!["run", "--standalone", "--all-namespaces", "--quiet", &script],
            ),
        };
        let account = if contender == Contender::Trimtab { "trimtab" } else { "peer" };
        Process::start(&program, &[&arguments, more].concat(), &self.folder.path().join(account))
    }

    pub async fn save(&mut self, name: &str) {
        let saved = self.folder.path().join(name);
        self.cluster.restart_etcd(|data| copy(data, &saved)).await.unwrap();
    }

    pub async fn restore(&mut self, name: &str) {
        let saved = self.folder.path().join(name);
        self.cluster.restart_etcd(|data| copy(&saved, data)).await.unwrap();
        // This waits until the server has filled its own cache of Notes.
        self.api.get("Note", "?limit=1&resourceVersion=0&fieldSelector=metadata.name%3Dnone").await;
    }

    /// To Notes and ConfigMaps, by the API server's own count.
    pub async fn writes(&self) -> f64 {
        let page = self.api.server_metrics().await;
        let count = |resource: &str, verb: &str| {
            page.sum("apiserver_request_total", &[&format!("resource=\"{resource}\""), &format!("verb=\"{verb}\"")])
        };
        ["notes", "configmaps"]
            .iter()
            .flat_map(|resource| ["POST", "PUT", "PATCH", "APPLY", "DELETE"].map(|verb| count(resource, verb)))
            .sum()
    }
}

fn copy(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::remove_dir_all(to).ok();
    Command::new("cp").arg("-R").args([from, to]).status().map(|status| assert!(status.success()))
}

/// Changes from now on, so that waiting for them costs the server next to nothing.
pub struct Changes(BoxStream<'static, Value>);

impl Changes {
    pub async fn of(api: &Api, kind: &str) -> Self {
        Self(api.watch(kind).await)
    }

    pub async fn until(&mut self, mut done: impl FnMut(&Value) -> bool) {
        let patience = Duration::from_secs(120);
        while !done(
            &tokio::time::timeout(patience, self.0.next())
                .await
                .expect("nothing changes; see target/bench.log")
                .unwrap(),
        ) {}
    }

    pub async fn all_ready(&mut self, count: usize) {
        let mut ready = std::collections::HashSet::new();
        self.until(|object| {
            ready.extend(
                (object["status"]["observedGeneration"] == object["metadata"]["generation"])
                    .then(|| object["metadata"]["uid"].to_string()),
            );
            ready.len() == count
        })
        .await;
    }

    /// Milliseconds from an edit of one Note until it is Ready again.
    pub async fn time_edit(&mut self, api: &Api, name: &str) -> f64 {
        let began = Instant::now();
        let edited =
            api.edit("Note", name, json!({"spec": {"text": format!("{:200}", fastrand::u64(..))}})).await["metadata"]
                .clone();
        self.until(|note| {
            note["metadata"]["uid"] == edited["uid"] && note["status"]["observedGeneration"] == edited["generation"]
        })
        .await;
        began.elapsed().as_secs_f64() * 1000.0
    }
}
