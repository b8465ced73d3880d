//! One test's surroundings: a namespace on a control plane, and an engine that serves only it.

use std::{fs, path::PathBuf, sync::OnceLock};

use serde_json::{Value, json};
use tempfile::TempDir;
use trimtab::testenv::TestEnv;

use crate::{
    api::{Api, api_version, merged, open_crd},
    engine::{self, EngineProcess, Launch, Output},
    guest, kubectl, program,
    proxy::Proxy,
    root,
};

/// The defaults would make tests wait for minutes.
const QUICK: [&str; 4] =
    ["--log-level=debug", "--watch-collection-period=1s", "--access-review-period=4s", "--watch-all-namespaces=false"];

/// A control plane with the engine's CRD and RBAC, and the kinds that tests share.
pub async fn prepared_cluster(controller_manager: bool) -> TestEnv {
    let builder = TestEnv::builder().always_local();
    let cluster = if controller_manager { builder.controller_manager() } else { builder }.start().await.unwrap();
    let (api, kubeconfig) = (Api::new(cluster.config(), "default"), cluster.kubeconfig().unwrap());
    let crd = engine::run(&program("trimtab"), &kubeconfig, &["crd", "-o", "json"], "").await.ok();
    let rbac: Vec<Value> =
        serde_saphyr::from_multiple(&fs::read_to_string(root().join("deploy/rbac.yaml")).unwrap()).unwrap();
    let probes = merged(open_crd("test.trimtab.dev", "Probe"), json!({"spec": {"names": {"shortNames": ["prb"]}}}));
    for object in [serde_json::from_str(&crd).unwrap(), probes].iter().chain(&rbac) {
        api.apply(object).await;
    }
    cluster
}

/// It ends with the process.
pub fn shared_cluster() -> &'static TestEnv {
    static CLUSTER: OnceLock<TestEnv> = OnceLock::new();
    let start = || tokio::runtime::Runtime::new().unwrap().block_on(prepared_cluster(true));
    CLUSTER.get_or_init(|| std::thread::spawn(start).join().unwrap())
}

/// A new namespace that the engine is granted.
pub async fn new_namespace(cluster: &TestEnv) -> Api {
    // The shared cache folder keeps modules by namespace, so no later run may use this name again.
    let api = Api::new(cluster.config(), &format!("test-{:08x}", fastrand::u32(..)));
    api.put("Namespace", &api.namespace, json!({})).await;
    let engine = json!([{"kind": "ServiceAccount", "name": "trimtab", "namespace": "trimtab-system"}]);
    // Each test's engine counts this namespace as its own.
    let own = api.within("trimtab-system").get("Role", "trimtab-own").await;
    api.put("Role", "trimtab-own", json!({"rules": own["rules"]})).await;
    api.put("RoleBinding", "trimtab-own", json!({"roleRef": role_ref("Role", "trimtab-own"), "subjects": engine}))
        .await;
    api.put(
        "RoleBinding",
        "trimtab",
        json!({"roleRef": role_ref("ClusterRole", "trimtab-namespace"), "subjects": engine}),
    )
    .await;
    api
}

fn role_ref(kind: &str, name: &str) -> Value {
    json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name})
}

pub fn kind(name: &str) -> Value {
    json!({"apiVersion": api_version(name), "kind": name})
}

/// A rule for all verbs on resources of any group.
pub fn all_on(resources: &[&str]) -> Value {
    json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}])
}

pub struct World {
    pub engine: EngineProcess,
    pub api: Api,
    pub proxy: Proxy,
    pub launch: Launch,
    pub folder: TempDir,
    pub admin_kubeconfig: PathBuf,
    pub config: kube::Config,
}

impl World {
    pub async fn new() -> Self {
        Self::with(&[]).await
    }

    pub async fn with(flags: &[&str]) -> Self {
        Self::on(shared_cluster(), |launch| launch.with(flags)).await
    }

    /// With an engine that serves webhooks on loopback, and may call out to it.
    pub async fn with_webhooks(flags: &[&str]) -> Self {
        Self::on(shared_cluster(), |launch| launch.with_webhooks().with(flags)).await
    }

    pub async fn on(cluster: &TestEnv, adjust: impl FnOnce(Launch) -> Launch) -> Self {
        let (api, proxy, folder) =
            (new_namespace(cluster).await, Proxy::start(cluster.config()).await, TempDir::new().unwrap());
        let modules = folder.path().join("modules");
        fs::create_dir(&modules).unwrap();
        fs::copy(guest("probe"), modules.join("probe.wasm")).unwrap();
        let launch = Launch {
            program: program("trimtab"),
            kubeconfig: kubeconfig_through(&proxy, &api, &folder).await,
            cache_dir: engine::shared_cache(),
            runtime_namespace: api.namespace.clone(),
            flags: vec![format!("--module-dir={}", modules.display())],
        };
        let launch = adjust(launch.with(&QUICK));
        Self {
            engine: launch.start().await,
            api,
            proxy,
            launch,
            folder,
            admin_kubeconfig: cluster.kubeconfig().unwrap(),
            config: cluster.config(),
        }
    }

    pub fn namespace(&self) -> &str {
        &self.api.namespace
    }

    pub async fn restart(&mut self) {
        self.engine.kill().await;
        self.engine = self.launch.start().await;
    }

    /// A second replica, behind a proxy of its own.
    pub async fn replica(&self, flags: &[&str]) -> (EngineProcess, Proxy) {
        let proxy = Proxy::start(self.config.clone()).await;
        let launch =
            Launch { kubeconfig: kubeconfig_through(&proxy, &self.api, &self.folder).await, ..self.launch.clone() };
        (launch.with(flags).start().await, proxy)
    }

    pub async fn trimtab(&self, arguments: &[&str]) -> Output {
        engine::run(&program("trimtab"), &self.admin_kubeconfig, arguments, "").await
    }

    pub async fn kubectl(&self, arguments: &[&str], input: &str) -> Output {
        engine::run(&kubectl(), &self.admin_kubeconfig, arguments, input).await
    }

    /// `trimtab install`, for this namespace alone.
    pub async fn install(&self, module: &str, more: &[&str]) -> Output {
        let path = if module.contains('/') { module.into() } else { guest(module) };
        self.trimtab(
            &[&["install", path.to_str().unwrap(), "-n", self.namespace(), "--scope", self.namespace()], more].concat(),
        )
        .await
    }

    /// `trimtab status` or `explain`, for this namespace and this engine.
    pub async fn ask(&self, arguments: &[&str]) -> Output {
        let url = format!("http://{}", self.engine.address("debug").await);
        self.trimtab(&[arguments, &["-n", self.namespace(), "--engine", &url]].concat()).await
    }

    pub async fn apply_samples(&self, example: &str) {
        self.kubectl(&["apply", "-n", self.namespace(), "-f", &crate::samples(example)], "").await.ok();
    }

    /// Writes a file, and returns its path.
    pub fn file(&self, name: &str, text: &str) -> String {
        let path = self.folder.path().join(name);
        fs::write(&path, text).map(|()| path.display().to_string()).unwrap()
    }

    /// The path of a kubeconfig for someone with exactly these rules, in every namespace.
    pub async fn user(&self, name: &str, rules: Value) -> String {
        self.grant(name, "", rules).await;
        let user = json!({"token": self.api.token(name).await});
        self.file(name, &kubeconfig(&format!("http://{}", self.proxy.address), user).to_string())
    }

    /// Creates a v1 Schedule in a dry run, which takes conversion and both webhooks.
    pub async fn try_schedule(&self, when: &str) -> (u16, String) {
        let schedule = json!({"apiVersion": "example.com/v1", "kind": "Schedule", "metadata": {"name": "tried"}, "spec": {"when": when, "image": "a:1"}});
        self.api
            .raw(
                http::Method::POST,
                &self.api.path("example.com/v1/Schedule", "?dryRun=All"),
                "application/json",
                &schedule,
            )
            .await
    }

    /// The API server takes a registration up a moment after it has stored it.
    pub async fn wait_for_schedule_webhooks(&self) {
        crate::until!(self.try_schedule("never").await.1.contains("write five fields"));
        crate::until!(self.try_schedule("0 0 1 1 *").await.1.contains("\"keep\":3"));
    }

    /// Replaces a file in the engine's module folder, and returns its path.
    pub fn put_module(&self, name: &str, bytes: &[u8]) -> String {
        let (draft, path) = (self.folder.path().join("draft"), self.folder.path().join("modules").join(name));
        fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, &path)).unwrap();
        path.to_str().unwrap().into()
    }

    /// Gives a ServiceAccount of this namespace exactly these rules in `namespace`; an empty one is everywhere.
    pub async fn grant(&self, account: &str, namespace: &str, rules: Value) {
        let (role, api) = (if namespace.is_empty() { "ClusterRole" } else { "Role" }, self.api.within(namespace));
        let name = format!("{}-{account}", self.namespace());
        let subjects = json!([{"kind": "ServiceAccount", "name": account, "namespace": self.namespace()}]);
        self.api.put("ServiceAccount", account, json!({})).await;
        api.put(role, &name, json!({"rules": rules})).await;
        api.put(&format!("{role}Binding"), &name, json!({"roleRef": role_ref(role, &name), "subjects": subjects}))
            .await;
    }

    /// Applies a WasmController that runs `probe` over this namespace's Probes, as the account `name`.
    /// `controller` is merged into its manifest entry, and `spec` into its spec.
    pub async fn offer_probe(&self, name: &str, controller: Value, spec: Value) {
        let controller = merged(json!({"for": kind("Probe"), "status": true}), controller);
        let usual = json!({
            "module": {"file": {"path": "probe.wasm"}}, "serviceAccountName": name, "scope": {"namespaces": [self.namespace()]},
            "config": {"manifest": {"name": "probe", "controllers": [controller]}},
        });
        self.api.put("WasmController", name, json!({"spec": merged(usual, spec)})).await;
    }

    /// As [`World::offer_probe`], with all rights in this namespace, and waits until it runs.
    pub async fn start_probe(&self, name: &str, controller: Value, spec: Value) {
        self.grant(name, self.namespace(), all_on(&["*"])).await;
        self.offer_probe(name, controller, spec).await;
        self.api.ready("WasmController", name).await;
    }

    /// As [`World::start_probe`], for the Probes whose label `for` is `name`.
    pub async fn start_probe_for(&self, name: &str, controller: Value, spec: Value) {
        self.start_probe(name, merged(json!({"for": {"labelSelector": format!("for={name}")}}), controller), spec)
            .await;
    }

    /// A world with one `probe` controller, named `main`.
    pub async fn probing(controller: Value) -> Self {
        let world = Self::new().await;
        world.start_probe("main", controller, json!({})).await;
        world
    }

    pub async fn probe(&self, name: &str, spec: Value) -> Value {
        self.probe_for("main", name, spec).await
    }

    pub async fn probe_for(&self, controller: &str, name: &str, spec: Value) -> Value {
        self.api.put("Probe", name, json!({"metadata": {"labels": {"for": controller}}, "spec": spec})).await
    }

    /// Gives a Probe this script, and returns its results once it has succeeded.
    pub async fn script(&self, name: &str, script: Value) -> Value {
        self.probe(name, json!({"script": script})).await;
        self.api.ready("Probe", name).await["status"]["results"].clone()
    }

    pub async fn results(&self, name: &str) -> Value {
        self.api.get("Probe", name).await["status"]["results"].clone()
    }

    /// Forces a run by annotation, and waits until it has been handled.
    pub async fn request_run(&self, kind: &str, name: &str) {
        let token = fastrand::u64(..).to_string();
        self.api
            .edit(kind, name, json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": token}}}))
            .await;
        crate::until!(self.api.get(kind, name).await["status"]["lastHandledReconcileAt"], token);
    }

    /// How often an object has run, once the engine is idle.
    pub async fn runs(&self, name: &str) -> usize {
        self.engine.idle().await;
        self.engine.runs(name)
    }
}

/// The engine's own account, and no administrator's.
async fn kubeconfig_through(proxy: &Proxy, api: &Api, folder: &TempDir) -> PathBuf {
    let user = json!({"token": api.within("trimtab-system").token("trimtab").await});
    let kubeconfig = kubeconfig(&format!("http://{}", proxy.address), user);
    let path = folder.path().join(format!("kubeconfig-{}", proxy.address.port()));
    fs::write(&path, kubeconfig.to_string()).unwrap();
    path
}

pub fn kubeconfig(server: &str, user: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": server}}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    })
}
