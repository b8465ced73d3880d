//! The public Rust API, with native reconcilers.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, channel::mpsc, stream::BoxStream};
use parking_lot::Mutex;
use tokio::{sync::oneshot, task::JoinHandle};
use trimtab::{
    ControllerSpec, Engine, EngineOptions, Enqueue, Error, HostError, Key, Kind, LeaderElection, Listing, Notification,
    Object, ObjectRef, Outcome, Predicate, RateLimiter, Reconciler, Run, Sandbox, SandboxOptions, Source, SourceEvent,
    Stage, Watch, async_trait,
    options::{FoldOptions, GetOptions, ListOptions},
    testenv::{TestEnv, Tethered},
};
use trimtab_tests::{
    api::Api,
    engine::{self, Metrics},
    program,
    proxy::Proxy,
};

use crate::prelude::*;

type Reply<T> = Result<T, HostError>;

#[derive(Clone, Default)]
struct Journal(Arc<Mutex<Vec<String>>>);

impl Journal {
    fn note(&self, entry: impl Into<String>) {
        self.0.lock().push(entry.into());
    }

    fn count(&self, start: &str) -> usize {
        self.0.lock().iter().filter(|entry| entry.starts_with(start)).count()
    }
}

/// Notes each call, and does what the object's name says.
#[async_trait]
impl Reconciler for Journal {
    async fn reconcile(&self, run: &Run) -> Reply<Outcome> {
        let name = run.subject().key().name();
        self.note(format!("run {name} {}", Value::from(run.config().clone())));
        match name {
            "panics" => panic!("on purpose"),
            "hangs" => std::future::pending().await,
            "listed" => {
                let own = Kind::new("outside.example.com/v1", "Item").named(name);
                self.note(format!("read {}", run.get(own, GetOptions::new().live()).await?.is_some()));
                Ok(Outcome::done())
            }
            "folds" => {
                let texts = run.list(&probes(), ListOptions::new().index("text", "a")).await?;
                run.set_condition("Degraded", true, "Slow", &format!("{} found", texts.len()))?;
                run.summarize("Ready", FoldOptions::new()).map(|()| Outcome::done())
            }
            "fails" => Ok(Outcome::failed("on purpose")),
            "gated" => Ok(Outcome::done()
                .message(format!("{:?}", (run.feature_gate("Beta")?, run.feature_gate("Other").is_err())))),
            _ => Ok(Outcome::done()),
        }
    }

    async fn finalize(&self, run: &Run) -> Reply<Outcome> {
        self.note(format!("finalize {}", run.subject().key().name()));
        Ok(Outcome::done())
    }

    async fn gone(&self, run: &Run) -> Reply<Outcome> {
        self.note(format!("gone {}", run.subject().key().name()));
        Ok(Outcome::done())
    }

    async fn map_event(&self, _: &Run, _: &str, _: Option<&Object>, after: Option<&Object>) -> Reply<Vec<ObjectRef>> {
        Ok(after.and_then(|object| object.label("wake")).map(|name| probes().named(name)).into_iter().collect())
    }
}

fn probes() -> Kind {
    Kind::new("test.trimtab.dev/v1", "Probe")
}

fn config_maps() -> Kind {
    Kind::new("v1", "ConfigMap")
}

struct Embedded {
    engine: Engine,
    api: Api,
    journal: Journal,
    notifications: Arc<Mutex<Vec<Notification>>>,
}

impl Embedded {
    async fn new(adjust: impl FnOnce(&mut EngineOptions)) -> Self {
        Self::connected(shared_cluster().config(), adjust).await
    }

    async fn connected(config: kube::Config, adjust: impl FnOnce(&mut EngineOptions)) -> Self {
        let mut options = EngineOptions::default();
        options.watch_collection_period = Duration::from_millis(500);
        adjust(&mut options);
        let (engine, notifications) = (Engine::new(config, options).unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let inbox = notifications.clone();
        tokio::spawn(engine.notifications().map(move |notification| inbox.lock().push(notification)).count());
        Self { engine, api: new_namespace(shared_cluster()).await, journal: Journal::default(), notifications }
    }

    fn spec(&self, name: &str) -> ControllerSpec {
        ControllerSpec::new(name, &probes(), self.journal.clone()).scope(&[&self.api.namespace], "")
    }

    /// Dropping the sender shuts the engine down.
    fn run(&self) -> (oneshot::Sender<()>, JoinHandle<Result<(), Error>>) {
        let (engine, (stop, stopped)) = (self.engine.clone(), oneshot::channel());
        (stop, tokio::spawn(async move { engine.run(async { drop(stopped.await) }).await }))
    }

    fn notified(&self, picks: impl Fn(&Notification) -> bool) -> usize {
        self.notifications.lock().iter().filter(|notification| picks(notification)).count()
    }
}

#[tokio::test]
async fn the_embedded_example_runs_a_native_and_a_wasm_reconciler() {
    let crds = tempfile::TempDir::new().unwrap();
    let inspected = engine::run(
        &program("trimtab"),
        "none".as_ref(),
        &["inspect", guest("note").to_str().unwrap(), "-o", "json"],
        "",
    )
    .await
    .ok();
    let crd = serde_json::from_str::<Value>(&inspected).unwrap()["manifest"]["crds"][0].to_string();
    std::fs::write(crds.path().join("note.yaml"), format!("\u{feff}# Notes\r\n---\r\n---\r\n{crd}\r\n")).unwrap();
    let cluster = TestEnv::builder().always_local().crds(crds.path()).start().await.unwrap();
    let mut command = Tethered::command(program("examples/embedded"));
    command
        .arg(guest("note"))
        .arg(crds.path().join("cache"))
        .env("KUBECONFIG", cluster.kubeconfig().unwrap())
        .env_remove("KUBERNETES_SERVICE_HOST");
    let _running = Tethered::spawn(&mut command, Duration::ZERO).unwrap();
    let api = Api::new(cluster.config(), "default");
    api.put("Note", "a", json!({"spec": {"text": "hello"}})).await;
    until!(api.ready("Note", "a").await["metadata"]["labels"]["length"], "5");
    assert_eq!(api.get("ConfigMap", "a").await["data"]["text"], "hello");
}

#[tokio::test]
async fn controllers_start_update_and_stop_by_name_and_share_an_informer() {
    let registry = prometheus::Registry::new();
    let embedded = Embedded::new(|options| {
        (options.metrics.registry, options.metrics.prefix, options.metrics.queue_buckets) =
            (Some(registry.clone()), "app_".into(), Some(vec![0.25, 77.0]));
        options.metrics.work_buckets = Some(vec![88.0]);
        options.feature_gates.insert("Beta".into(), true);
    })
    .await;
    let Embedded { engine, api, journal, .. } = &embedded;
    let configured =
        |version: u32| embedded.spec("first").status(true).config(json!({"v": version}).as_object().unwrap().clone());
    assert!(matches!(engine.start(embedded.spec("bad").label_selector("a=b=c")), Err(Error::Invalid(_))));
    assert_eq!(engine.update(configured(0)), Err(Error::NotRunning("first".into())));
    [configured(1), configured(9), embedded.spec("second").with_finalizer().report_gone()]
        .into_iter()
        .for_each(|spec| engine.start(spec).unwrap());
    assert!(engine.is_running("first"));
    let _running = embedded.run();
    api.put("Probe", "gated", json!({})).await;
    assert_eq!(condition(&api.ready("Probe", "gated").await, "Ready")["message"], "(true, true)");
    engine.update(configured(2)).unwrap();
    until!(
        [r#"{"v":1}"#, r#"{"v":2}"#, r#"{"v":9}"#, "{}"].map(|config| journal.count(&format!("run gated {config}"))),
        [1, 1, 0, 1]
    );
    engine.enqueue("second", &Key::new(Some(&api.namespace), "gated")).unwrap();
    until!(journal.count("run gated {}"), 2);

    let page = Metrics(prometheus::TextEncoder::new().encode_to_string(&registry.gather()).unwrap());
    assert_eq!(page.sum("app_workqueue_queue_duration_seconds_bucket", &["\"second\"", "le=\"77\""]), 2.0);
    assert!(page.sum("app_workqueue_work_duration_seconds_bucket", &["\"second\"", "le=\"88\""]) >= 1.0);
    assert_eq!(page.sum("app_trimtab_cached_objects", &["probes"]), 1.0);
    api.delete("Probe", "gated").await;
    until!((journal.count("finalize gated"), journal.count("gone gated")), (1, 1));
    ["first", "second", "never"].iter().for_each(|name| engine.stop(name));
    assert!(!engine.is_running("first"));
    until!(!engine.active_informers().contains(&probes()));
    assert_eq!(
        embedded
            .notified(|told| matches!(told, Notification::Started { .. } | Notification::Stopped { error: None, .. })),
        4
    );
}

#[tokio::test]
async fn watches_indexes_and_informers_are_managed_at_run_time() {
    let embedded = Embedded::new(|_| {}).await;
    let Embedded { engine, api, journal, .. } = &embedded;
    let loud = |event: &trimtab::ObjectEvent| {
        event.watch.is_none() || event.after.is_some_and(|object| object.label("quiet").is_none())
    };
    engine.start(embedded.spec("main").filter(loud)).unwrap();
    let _running = embedded.run();
    api.put_many(2, |number| object("Probe", ["a", "b"][number], json!({}))).await;
    until!(journal.count("run"), 2);
    let (mapped, absent) = (
        Watch::new("mapped", &config_maps()).enqueue(Enqueue::Map),
        Watch::new("absent", &Kind::new("absent.example.com/v1", "Absent")),
    );
    assert!(
        matches!(engine.start_watches("main", &[mapped.clone(), absent.clone()]).await, Err(Error::Cluster(error)) if error.is("UnknownKind"))
    );
    assert_eq!(engine.watches("main").unwrap(), std::slice::from_ref(&mapped));
    api.put("ConfigMap", "ignored", json!({"metadata": {"labels": {"wake": "a", "quiet": ""}}})).await;
    api.put("ConfigMap", "heard", json!({"metadata": {"labels": {"wake": "b"}}})).await;
    until!((journal.count("run a"), journal.count("run b")), (1, 2));

    let by_target = |object: &Object| object.label("wake").into_iter().collect();
    engine.add_index(&config_maps(), "wake", by_target).await.unwrap();
    assert!(engine.add_index(&config_maps(), "wake", by_target).await.is_err());
    let listed = async || {
        engine
            .cached()
            .list(&config_maps(), ListOptions::new().namespace(&api.namespace).index("wake", "b"))
            .await
            .map(|found| found.len())
    };
    until!(listed().await, Ok(1));
    engine.remove_informer(&config_maps());
    assert!(engine.watches("main").unwrap().is_empty());
    // Whatever the watch would have said is lost, so every object runs.
    until!((journal.count("run a"), journal.count("run b")), (2, 3));
    until!(listed().await, Ok(1));
    assert!(engine.cached().get(&config_maps().named("absent").within(&api.namespace)).await.unwrap().is_none());
    engine.start_watches("main", std::slice::from_ref(&mapped)).await.unwrap();
    until!(journal.count("run b"), 4);
    assert_eq!(engine.stop_watches("main", &[mapped, absent]).await, Ok(1));
    assert!(engine.uncached().apiserver_version().await.is_ok());
}

#[tokio::test]
async fn a_spec_selects_indexes_and_folds_and_a_hung_run_does_not_outlast_the_grace() {
    let embedded = Embedded::new(|options| options.shutdown_grace = Duration::from_millis(100)).await;
    let Embedded { engine, api, journal, .. } = &embedded;
    let spec = embedded.spec("main").status(true).annotation_selector("!skip").field_selector("spec.text!=off");
    let spec = spec.index("text", &probes(), "spec.text").predicates([Predicate::Labels]);
    engine.start(spec.owned_conditions(&["Degraded"]).negative_conditions(&["Degraded"])).unwrap();
    api.put("Probe", "skipped", json!({"metadata": {"annotations": {"skip": ""}}})).await;
    api.put("Probe", "off", json!({"spec": {"text": "off"}})).await;
    api.put("Probe", "folds", json!({"spec": {"text": "a"}})).await;
    api.put("Probe", "plain", json!({})).await;
    let (stop, ended) = embedded.run();
    assert_eq!(api.complaint("Probe", "folds", "Slow").await, "1 found");
    api.ready("Probe", "plain").await;
    api.edit("Probe", "plain", json!({"spec": {"text": "b"}})).await;
    api.put("Probe", "hangs", json!({})).await;
    until!(journal.count("run hangs"), 1);
    drop(stop);
    assert_eq!(ended.await.unwrap(), Ok(()));
    assert_eq!(["run skipped", "run off", "run plain"].map(|entry| journal.count(entry)), [0, 0, 1]);
}

#[tokio::test]
async fn another_program_can_compile_and_a_module_with_webhooks_is_refused() {
    let cache = tempfile::TempDir::new().unwrap();
    let mut options = SandboxOptions::new(cache.path());
    options.compiler = Some(program("trimtab"));
    let module = Sandbox::new(options).unwrap().load(&guest_bytes("probe")).await.unwrap();
    let controllers = async |webhooks: Value| {
        let manifest = json!({"name": "probe", "controllers": [{"for": kind("Probe")}], "webhooks": webhooks});
        module.controllers("own", [("manifest".into(), manifest)].into_iter().collect()).await.map(|all| all.len())
    };
    assert_eq!(controllers(json!([])).await, Ok(1));
    let refused = controllers(json!([{"name": "pods", "type": "Mutating", "apiVersion": "v1", "kind": "Pod"}])).await;
    assert!(matches!(refused, Err(Error::Invalid(cause)) if cause.contains("has webhooks")));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn quiet_modules_past_sixteen_leave_memory_and_come_back_without_the_cache_folder() {
    let cache = tempfile::TempDir::new().unwrap();
    let mut options = SandboxOptions::new(cache.path());
    options.compiler = Some(program("trimtab"));
    let (sandbox, wasm) = (Sandbox::new(options).unwrap(), guest_bytes("note"));
    let mut modules = Vec::new();
    for _ in 0..20 {
        modules.push(sandbox.load(&wasm).await.unwrap());
    }
    let mapped = || {
        let is_code = |line: &&str| line.contains(" r-xp ") && line.contains(cache.path().to_str().unwrap());
        std::fs::read_to_string("/proc/self/maps").unwrap().lines().filter(is_code).count()
    };
    until!(mapped(), 16);
    std::fs::remove_dir_all(cache.path().join("code")).unwrap();
    for module in &modules {
        assert_eq!(module.controllers("own", Default::default()).await.map(|all| all.len()), Ok(1));
    }
    drop(modules);
    until!(mapped(), 0);
}

struct Counting(Journal);

impl RateLimiter for Counting {
    fn delay(&self, earlier_failures: u32) -> Duration {
        self.0.note(format!("delay {earlier_failures}"));
        Duration::from_millis(1)
    }
}

#[tokio::test]
async fn panics_timeouts_and_used_up_retries_are_recovered_and_notified() {
    let embedded = Embedded::new(|_| {}).await;
    let Embedded { engine, api, journal, .. } = &embedded;
    let spec = embedded
        .spec("main")
        .status(true)
        .timeout(Duration::from_millis(200))
        .max_retries(2)
        .rate_limiter(Counting(journal.clone()));
    let log = tempfile::NamedTempFile::new().unwrap();
    let _logging = tracing::subscriber::set_default(
        tracing_subscriber::fmt().with_writer(Arc::new(log.reopen().unwrap())).finish(),
    );
    engine
        .start(spec.log_fields(|key| json!({"shout": key.name().to_uppercase()}).as_object().unwrap().clone()))
        .unwrap();
    let (_stop, ended) = embedded.run();
    for (name, reason) in [("panics", "Panic"), ("hangs", "TimeLimit"), ("fails", "Failed")] {
        api.put("Probe", name, json!({})).await;
        api.reaches("Probe", name, reason).await;
    }
    until!(embedded.notified(|told| matches!(told, Notification::RetriesExhausted { .. })), 3);
    until!(
        embedded
            .notified(|told| matches!(told, Notification::Panicked { message, .. } if message.contains("on purpose"))),
        3
    );
    assert_eq!(["run fails", "delay 0", "delay 1", "delay 2"].map(|entry| journal.count(entry)), [3, 3, 3, 0]);
    assert_says(&std::fs::read_to_string(&log).unwrap(), "FAILS");
    engine.update(embedded.spec("main").timeout(Duration::from_millis(200)).recover_panics(false)).unwrap();
    assert!(matches!(ended.await.unwrap(), Err(Error::Failed(cause)) if cause.contains("on purpose")));
}

#[tokio::test]
async fn the_runner_syncs_every_cache_then_elects_and_stops_in_reverse() {
    let proxy = Proxy::start(shared_cluster().config()).await;
    let mut config = kube::Config::new(format!("http://{}", proxy.address).parse().unwrap());
    config.auth_info = shared_cluster().config().auth_info;
    let refusing = proxy.inject(Fault::Answer(500), |seen| seen.lists("configmaps"));
    let embedded =
        Embedded::connected(config, |options| options.leader_election = Some(LeaderElection::new("default", "runner")))
            .await;
    let Embedded { engine, api, journal, .. } = &embedded;
    api.put("Probe", "a", json!({})).await;
    let (order, own) = (Journal::default(), Journal::default());
    for stage in [Stage::Leader, Stage::Replica, Stage::Server] {
        let order = order.clone();
        engine.add_task(stage, move |signal| async move {
            order.note(format!("start {stage:?}"));
            signal.stopped().await;
            order.note(format!("stop {stage:?}"));
            Ok(())
        });
    }
    engine.start(embedded.spec("quick").leader_election(false)).unwrap();
    engine.start(embedded.spec("slow").owns(&config_maps())).unwrap();
    engine
        .start(ControllerSpec::new("unmanaged", &probes(), own.clone()).scope(&[&api.namespace], "").unmanaged())
        .unwrap();
    let (stop, ended) = embedded.run();
    until!(own.count("run a") == 1 && embedded.notified(|told| matches!(told, Notification::CacheError { .. })) >= 2);
    assert_eq!((journal.count("run"), order.count("start")), (0, 1));
    drop(refusing);
    engine.elected().await;
    until!((journal.count("run a"), order.count("start")), (2, 3));
    drop(stop);
    assert_eq!(ended.await.unwrap(), Ok(()));
    assert_eq!(
        *order.0.lock(),
        ["start Server", "start Replica", "start Leader", "stop Leader", "stop Replica", "stop Server"]
    );
    assert!(!engine.is_running("slow") && engine.is_running("unmanaged"));
}

#[tokio::test]
async fn a_controller_whose_cache_never_syncs_fails_the_start() {
    let embedded = Embedded::new(|_| {}).await;
    embedded
        .engine
        .start(
            embedded
                .spec("main")
                .owns(&Kind::new("absent.example.com/v1", "Absent"))
                .cache_sync_timeout(Duration::from_secs(1)),
        )
        .unwrap();
    let (_stop, ended) = embedded.run();
    assert!(matches!(ended.await.unwrap(), Err(Error::Failed(cause)) if cause.contains("does not serve Absent")));
    until!(embedded.notified(|told| matches!(told, Notification::Stopped { error: Some(_), .. })), 1);
    assert!(!embedded.engine.is_running("main"));
}

struct Fed(Mutex<Option<mpsc::UnboundedReceiver<SourceEvent>>>);

#[async_trait]
impl Source for Fed {
    async fn list(&self) -> Reply<Listing> {
        Ok(Listing::new(vec![item("listed", 1)], "1"))
    }

    async fn watch(&self, _: &str) -> Reply<BoxStream<'static, Reply<SourceEvent>>> {
        Ok(self.0.lock().take().unwrap().map(Ok).boxed())
    }
}

fn item(name: &str, version: u32) -> Value {
    json!({"metadata": {"namespace": "outside", "name": name, "uid": name, "resourceVersion": version.to_string()}})
}

#[tokio::test]
async fn a_programs_own_source_feeds_a_kind_and_ten_thousand_short_lives_leave_no_entry_behind() {
    let (kind, registry, (feed, fed)) =
        (Kind::new("outside.example.com/v1", "Item"), prometheus::Registry::new(), mpsc::unbounded());
    let embedded = Embedded::new(|options| {
        options.sources.insert(kind.clone(), Arc::new(Fed(Mutex::new(Some(fed)))));
        options.metrics.registry = Some(registry.clone());
    })
    .await;
    let Embedded { engine, journal, .. } = &embedded;
    let touchy = |event: &trimtab::ObjectEvent| {
        event.after.is_none_or(|item| item.key().name() != "item-0-0") || panic!("on purpose")
    };
    engine.start(ControllerSpec::new("items", &kind, journal.clone()).filter(touchy)).unwrap();
    let _running = embedded.run();
    let metric = |name: &str| {
        Metrics(prometheus::TextEncoder::new().encode_to_string(&registry.gather()).unwrap()).sum(name, &[])
    };
    for batch in 0..10 {
        let items = |offset: u32| {
            (0..1000).map(move |number| item(&format!("item-{batch}-{number}"), 2 + batch * 2000 + offset + number))
        };
        items(0).for_each(|item| feed.unbounded_send(SourceEvent::Put(item)).unwrap());
        until!(journal.count("run") as u32, 1001 + batch * 1000);
        items(1000).for_each(|item| feed.unbounded_send(SourceEvent::Deleted(item)).unwrap());
    }
    until!((metric("trimtab_tracked_objects"), metric("workqueue_depth")), (1.0, 0.0));
    assert_eq!(journal.count("read true"), 1);
}
