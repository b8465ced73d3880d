//! One release's hooks, and what their answers mean to the API server.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use trimtab_core::{
    HostError, Key, Kind, Object, Outcome, Result, Run, Setup, limits,
    manifest::{ControllerManifest, Manifest, Webhook, WebhookType},
    report::Level,
    text::cut,
};

use super::CONVERT;
use crate::{
    bucket::Bucket,
    controller::{Direct, Hub, new_input},
    sandbox::Hooks,
    supervisor::hosting::Release,
    telemetry::{GuestMetrics, Scraped},
};

/// The API server gives an admission 10 s, and an error in time says more than its timeout would.
const PATIENCE: Duration = Duration::from_secs(9);
const CONVERSIONS_AT_ONCE: usize = 4;
const MAX_WARNINGS: usize = 16;

pub(crate) struct Hosted {
    hooks: Hooks,
    manifest: Arc<Manifest>,
    setup: Arc<Setup>,
    backend: Direct,
    timeout: Duration,
    samples: Option<Arc<GuestMetrics>>,
    log_budget: Mutex<Bucket>,
}

pub(super) fn path_of(webhook: &Webhook) -> String {
    format!("admit.{}", webhook.name)
}

impl Hosted {
    /// None if the module has no webhook.
    pub(in crate::supervisor) fn new(hub: &Hub, owner: &Key, release: &Release, backend: Direct) -> Option<Self> {
        release.record.webhooks.as_ref()?;
        let limits = release.settings.limits;
        let mut setup = Setup::new(owner.clone(), ControllerManifest::new("", &Kind::new("", "")));
        (setup.config, setup.metrics) = (release.record.spec.config(), release.manifest.metrics.clone());
        (setup.feature_gates, setup.confined) =
            (hub.options.feature_gates.clone(), hub.options.no_cross_namespace_refs);
        setup.host_calls = limits.host_calls;
        let samples = GuestMetrics::new(&hub.metrics, &owner.to_string(), &setup.metrics).ok().map(Arc::new);
        samples.iter().for_each(|samples| hub.metrics.scrape(Arc::downgrade(samples) as Weak<dyn Scraped>));
        Some(Self {
            hooks: Hooks::new(&release.module, limits),
            manifest: release.manifest.clone(),
            setup: Arc::new(setup),
            backend,
            timeout: limits.timeout.min(PATIENCE),
            samples,
            log_budget: Mutex::new(Bucket::new(100.0, 2000)),
        })
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = String> {
        self.manifest.webhooks.iter().map(path_of).chain(self.manifest.conversion.then(|| CONVERT.into()))
    }

    pub(super) fn serves(&self, hook: &str) -> bool {
        self.paths().any(|path| path == hook)
    }

    /// The `response` of an AdmissionReview or ConversionReview. An error is no verdict, so the
    /// webhook's failure policy decides.
    pub async fn answer(&self, hook: &str, request: &Value) -> Result<Value> {
        let mut response = match self.manifest.webhooks.iter().find(|webhook| path_of(webhook) == hook) {
            Some(webhook) => self.admit(webhook, request).await?,
            None => self.convert_all(request).await,
        };
        response["uid"] = request["uid"].clone();
        Ok(response)
    }

    async fn admit(&self, webhook: &Webhook, request: &Value) -> Result<Value> {
        let key = Key::new(request["namespace"].as_str(), request["name"].as_str().unwrap_or_default());
        let run = self.begin(&key);
        for object in [&request["object"], &request["oldObject"]].into_iter().filter(|_| webhook.kind().is_secret()) {
            Object::from_tree(object).iter().try_for_each(|secret| run.note_seen(&webhook.kind(), secret))?;
        }
        let admitted =
            match self.finish(&run, self.hooks.admit(&run, webhook.name.clone(), request.to_string())).await? {
                Ok(admitted) => admitted,
                Err(denial) => {
                    let message = cut(&run.mask(denial), limits::LOG_BYTES).into_owned();
                    return Ok(
                        json!({"allowed": false, "status": {"code": 403, "reason": "Forbidden", "message": message}}),
                    );
                }
            };
        // The server drops a warning that holds a control character.
        let shown = |warning: &String| cut(&run.mask(warning), 256).replace(char::is_control, " ");
        let mut response = json!({"allowed": true, "warnings": admitted.warnings.iter().take(MAX_WARNINGS).map(shown).collect::<Vec<_>>()});
        if let Some(replacement) = admitted.replacement {
            let replacement: Value = trimtab_core::json::parse("replacement", &replacement)?;
            if webhook.form != WebhookType::Mutating || !request["object"].is_object() || !replacement.is_object() {
                return Err(HostError::bad_request(
                    "only a mutating webhook may give a replacement, and only an object for an object",
                ));
            }
            let patch = json_patch::diff(&request["object"], &replacement);
            if !patch.is_empty() {
                response["patchType"] = "JSONPatch".into();
                response["patch"] = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, patch.to_string()).into();
            }
        }
        Ok(response)
    }

    async fn convert_all(&self, request: &Value) -> Value {
        let version = request["desiredAPIVersion"].as_str().unwrap_or_default();
        let conversions: Vec<_> =
            request["objects"].as_array().into_iter().flatten().map(|object| self.convert(object, version)).collect();
        match futures::stream::iter(conversions).buffered(CONVERSIONS_AT_ONCE).try_collect::<Vec<_>>().await {
            Ok(converted) => json!({"result": {"status": "Success"}, "convertedObjects": converted}),
            Err(error) => json!({"result": {"status": "Failure", "message": cut(&error.message, limits::LOG_BYTES)}}),
        }
    }

    async fn convert(&self, object: &Value, version: &str) -> Result<Value> {
        let metadata = &object["metadata"];
        let key = Key::new(metadata["namespace"].as_str(), metadata["name"].as_str().unwrap_or_default());
        let run = self.begin(&key);
        let said = self.finish(&run, self.hooks.convert(&run, object.to_string(), version.into())).await?;
        let text =
            said.map_err(|refusal| HostError::bad_request(format!("cannot convert {key}: {}", run.mask(refusal))))?;
        let mut converted: serde_json::Map<String, Value> = trimtab_core::json::parse("converted object", &text)?;
        // The server lets a conversion change only labels and annotations.
        let mut kept = metadata.as_object().cloned().unwrap_or_default();
        if let Some(Value::Object(given)) = converted.get("metadata") {
            for part in ["labels", "annotations"] {
                kept.remove(part);
                kept.extend(given.get(part).map(|value| (part.into(), value.clone())));
            }
        }
        converted.extend([
            ("apiVersion".into(), version.into()),
            ("kind".into(), object["kind"].clone()),
            ("metadata".into(), kept.into()),
        ]);
        Ok(converted.into())
    }

    fn begin(&self, key: &Key) -> Run {
        Run::read_only(self.backend.for_object(key), self.setup.clone(), new_input(Object::placeholder(key)))
    }

    /// Bounds the call, and sends out what it logged and counted.
    async fn finish<T>(&self, run: &Run, call: impl Future<Output = Result<T>>) -> Result<T> {
        let late = |_| {
            Err(HostError::unavailable(format!(
                "the hook did not end within {}",
                crate::units::show_duration(self.timeout)
            )))
        };
        let mut ended = tokio::time::timeout(self.timeout, call).await.unwrap_or_else(late);
        if let Err(error) = &mut ended {
            error.message = cut(&run.mask(std::mem::take(&mut error.message)), limits::LOG_BYTES).into();
            run.log(Level::Error, &format!("the hook failed: {error}"), Default::default());
        }
        let (key, emitted) = (run.subject().key(), run.share().into_report(Outcome::done()).emitted);
        for sample in emitted.samples {
            self.samples.as_ref().map(|samples| samples.record(sample));
        }
        for line in emitted.logs.into_iter().filter(|_| self.log_budget.lock().take()) {
            crate::telemetry::logs::relay(&self.setup.owner.to_string(), key, run.reconcile_id(), None, line);
        }
        ended
    }
}
