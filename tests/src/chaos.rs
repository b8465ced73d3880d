//! Edits parents at random while breaking everything around the engine, then checks that the
//! cluster equals what the specs ask for. The seed fixes the edits and the faults, not their timing.

use std::{collections::BTreeMap, path::Path, time::Duration};

use fastrand::Rng;
use http::Method;
use serde_json::{Value, json};
use trimtab::testenv::TestEnv;

use crate::{
    api::{Api, condition, object},
    proxy::{Fault, Injected},
    variant,
    world::{World, all_on, kind, new_namespace, prepared_cluster},
};

const PARENTS: usize = 30;
const EDITS_A_ROUND: usize = 12;
/// Each is compiled once, and then comes from the cache folder.
const MODULE_VARIANTS: u32 = 3;

pub const FAULTS: [&str; 10] = [
    "409",
    "410",
    "429",
    "500",
    "dropped replies",
    "504 after commit",
    "cut watches",
    "reload",
    "API server restart",
    "engine kill",
];

pub struct Chaos {
    pub world: World,
    /// Holds the children that cannot have an owner reference.
    far: Api,
    cluster: TestEnv,
    random: Rng,
    seed: u64,
    pub injected: BTreeMap<&'static str, usize>,
}

impl Chaos {
    pub async fn begin(engine: &Path, seed: u64) -> Self {
        eprintln!("chaos seed {seed}");
        let cluster = prepared_cluster(true).await;
        let world = World::on(&cluster, |launch| crate::engine::Launch {
            program: engine.into(),
            ..launch.with(&["--log-level=info"])
        })
        .await;
        let far = new_namespace(&cluster).await;
        world.grant("main", &far.namespace, all_on(&["*"])).await;
        let spec = json!({"scope": {"namespaces": [world.namespace(), far.namespace]}, "retry": {"maxDelay": "2s"}});
        world.start_probe("main", json!({"finalizer": true, "owns": [kind("ConfigMap")]}), spec).await;
        Self { world, far, cluster, random: Rng::with_seed(seed), seed, injected: BTreeMap::new() }
    }

    /// A fault from `choice`, in force during a dozen edits.
    pub async fn round(&mut self, choice: &[&'static str]) {
        let fault = choice[self.random.usize(..choice.len())];
        *self.injected.entry(fault).or_default() += 1;
        let rule = self.inject(fault);
        let moment = self.random.usize(..EDITS_A_ROUND);
        for edit in 0..EDITS_A_ROUND {
            self.edit().await;
            match fault {
                _ if edit != moment => tokio::time::sleep(Duration::from_millis(self.random.u64(..60))).await,
                "410" | "cut watches" => self.world.proxy.cut_watches(),
                "reload" => {
                    drop(self.world.put_module("probe.wasm", &variant("probe", self.random.u32(..MODULE_VARIANTS))))
                }
                "API server restart" => self.cluster.restart_api_server().await.unwrap(),
                "engine kill" => self.world.restart().await,
                _ => {}
            }
        }
        drop(rule);
        self.world.proxy.forget();
        assert!(self.world.engine.is_running(), "the engine died; seed {}", self.seed);
    }

    fn inject(&mut self, fault: &str) -> Option<Injected> {
        let dice = parking_lot::Mutex::new(self.random.fork());
        let sometimes = move || dice.lock().u8(..3) == 0;
        let proxy = &self.world.proxy;
        Some(match fault {
            "409" => proxy.inject(Fault::Answer(409), move |seen| seen.is_write() && sometimes()),
            "410" => proxy.inject_times(4, Fault::Answer(410), |seen| seen.is_watch()),
            "429" => proxy.inject(Fault::Overloaded(1), move |_| sometimes()),
            "500" => proxy.inject(Fault::Answer(500), move |_| sometimes()),
            "dropped replies" => proxy.inject(Fault::DropReply, move |_| sometimes()),
            "504 after commit" => {
                proxy.inject(Fault::CommitThenAnswer(504), move |seen| seen.is_write() && sometimes())
            }
            _ => return None,
        })
    }

    /// What a user does may fail too, and then it simply did not happen.
    async fn edit(&mut self) {
        let (api, name) = (&self.world.api, format!("parent-{}", self.random.usize(..PARENTS)));
        let child = api.path("ConfigMap", &format!("{name}-0"));
        match self.random.u8(..10) {
            0 | 1 => api.raw(Method::DELETE, &api.path("Probe", &name), "application/json", &Value::Null).await,
            2 => api.raw(Method::DELETE, &child, "application/json", &Value::Null).await,
            3 => {
                api.raw(Method::PATCH, &child, "application/merge-patch+json", &json!({"data": {"text": "drift"}}))
                    .await
            }
            _ => {
                let (near, far, secret) = (self.random.u8(..4), self.random.bool(), self.random.bool());
                let made = |kind: &str, name: &str, more: Value| json!({"apply": object(kind, name, more)});
                let text = json!({"text": "$text"});
                let mut script = vec![
                    json!({"repeat": near, "do": [made("ConfigMap", "$name-$i", json!({"data": text}))]}),
                    json!({"prune": true}),
                ];
                script.extend(far.then(|| {
                    made("ConfigMap", "$name-far", json!({"metadata": {"namespace": self.far.namespace}, "data": text}))
                }));
                script.extend(secret.then(|| made("Secret", "$name-secret", json!({}))));
                let spec = json!({"text": self.random.u32(..).to_string(), "near": near, "far": far, "secret": secret, "script": script, "quiet": true});
                let path = format!("{}?fieldManager=test&force=true", api.path("Probe", &name));
                api.raw(
                    Method::PATCH,
                    &path,
                    "application/apply-patch+yaml",
                    &object("Probe", &name, json!({"spec": spec})),
                )
                .await
            }
        };
    }

    /// Waits until no child is missing, wrong, doubled or leaked, and no finalizer is stuck.
    pub async fn verify(&self) {
        crate::wait_for(&format!("the cluster to equal the specs; seed {}", self.seed), async || {
            self.difference().await
        })
        .await;
    }

    async fn difference(&self) -> Result<(), String> {
        let mut wanted = BTreeMap::new();
        let mut parents = Vec::new();
        for parent in self.world.api.list("Probe").await {
            parents.push(parent["metadata"]["uid"].to_string());
            let (metadata, spec) = (&parent["metadata"], &parent["spec"]);
            let name = metadata["name"].as_str().unwrap();
            if !metadata["deletionTimestamp"].is_null()
                || condition(&parent, "Ready")["status"] != "True"
                || parent["status"]["observedGeneration"] != metadata["generation"]
            {
                return Err(format!("{name} is not settled: {metadata} {}", parent["status"]));
            }
            let near = (0..spec["near"].as_u64().unwrap()).map(|number| number.to_string());
            for ending in
                near.chain(["far", "secret"].into_iter().filter(|ending| spec[ending] == true).map(Into::into))
            {
                let text = if ending == "secret" { Value::Null } else { spec["text"].clone() };
                wanted.insert(format!("{name}-{ending}"), (metadata["uid"].clone(), text));
            }
        }
        let children = [
            self.world.api.list("ConfigMap").await,
            self.world.api.list("Secret").await,
            self.far.list("ConfigMap").await,
        ]
        .concat();
        for child in children {
            let name = child["metadata"]["name"].as_str().unwrap();
            let found = (child["metadata"]["labels"]["trimtab.dev/parent-uid"].clone(), child["data"]["text"].clone());
            match wanted.remove(name) {
                Some(expected) if expected == found => {}
                expected => {
                    return Err(format!("{name} should be {expected:?}, and is {child}; the parents are {parents:?}"));
                }
            }
        }
        wanted.keys().next().map_or(Ok(()), |name| Err(format!("{name} is missing")))
    }
}
