//! Two controllers in one module, which between them use the SDK's typed calls.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use trimtab_sdk::{AccessFrom, prelude::*};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "test.trimtab.dev", version = "v1", kind = "Sample", namespaced, status = "SampleStatus")]
#[serde(rename_all = "camelCase")]
struct SampleSpec {
    mode: String,
    target_namespace: Option<String>,
    access_from: Option<AccessFrom>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct SampleStatus {
    #[serde(default)]
    seen: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Config {
    greeting: String,
}

fn child(name: &str, ctx: &Context) -> Result<ConfigMap> {
    let data = [("greeting".into(), ctx.config::<Config>()?.greeting)];
    Ok(ConfigMap { metadata: named(name), data: Some(data.into()), ..Default::default() })
}

fn objects(sample: &Sample, ctx: &Context) -> Result<Vec<String>> {
    let applied = ctx.apply(&child("applied", ctx)?)?;
    ctx.apply_with(&child("once", ctx)?, ApplyOptions::new().update(Update::Never))?;
    if ctx.get::<ConfigMap>("created")?.is_none() {
        ctx.create::<ConfigMap>(&child("created", ctx)?, CreateOptions::new().owned())?;
    }
    ctx.keep(kind_of::<ConfigMap>().named("created"))?;
    ctx.patch(reference_to(&applied), PatchType::Merge, &json!({"data": {"patched": "yes"}}), PatchOptions::new())?;
    ctx.delete(
        kind_of::<ConfigMap>().named("doomed"),
        DeleteOptions::new().propagation_policy(Propagation::Background),
    )?;
    ctx.prune()?;
    let watch = Watch::new("secrets", &kind_of::<Secret>()).enqueue(Enqueue::SameName).predicates([Predicate::Labels]);
    ctx.start_watch(&watch)?;
    Ok(vec![
        format!("children {}", ctx.children::<ConfigMap>()?.len()),
        format!(
            "owned {}",
            ctx.list::<ConfigMap>(ListOptions::new().owner("", sample.uid().unwrap_or_default()))?.len()
        ),
        format!("indexed {}", ctx.list::<Sample>(ListOptions::new().index("mode", "objects"))?.len()),
        format!("watches {}", ctx.watches()?.len()),
        format!("stopped {}", ctx.stop_watch(&Watch::new("never", &kind_of::<Secret>()))?),
        format!("run {} {} {}", ctx.attempt() > 0, ctx.is_forced(), ctx.is_dry_run()),
        format!("gate {} {}", ctx.feature_gate("FightThrottling")?, ctx.feature_gate("Nonsense").is_err()),
        format!("given {} {} {}", ctx.wasm_controller().name, ctx.reconcile_id().len(), ctx.random(4).len()),
        format!("clock {}", ctx.now() >= sample.creation_timestamp().ok_or("no creation time")?.0),
    ])
}

fn conditions(ctx: &Context) -> Result<Vec<String>> {
    let part = |name: &str, status: &str| {
        let ready =
            json!({"type": "Ready", "status": status, "reason": "Checked", "message": format!("{name} is {status}")});
        json!({"kind": "Part", "metadata": {"name": name}, "status": {"conditions": [ready]}})
    };
    ctx.set_condition("Degraded", true, "Slow", "it is slow")?;
    ctx.set_condition("Passing", true, "Brief", "")?;
    ctx.remove_condition("Passing")?;
    ctx.mirror("Mirrored", &part("a", "True"), MirrorOptions::new())?;
    ctx.mirror("Assumed", &json!({}), MirrorOptions::new().fallback(true, "Assumed", "no news"))?;
    ctx.aggregate("Parts", &[part("a", "True"), part("b", "False")], FoldOptions::new().source_ref())?;
    ctx.summarize("Ready", FoldOptions::new().conditions(["Degraded", "Mirrored"]))?;
    ctx.flush_status()?;
    ctx.emit_with(Severity::Warning, "Sampled", "a warning", EventOptions::new().annotation("example.com/run", "1"))?;
    ctx.metric("samples_total", 2.0, &[("mode", "conditions")])?;
    ctx.metric("depth", 7.0, &[])?;
    ctx.metric("sizes", 3.0, &[])?;
    log::info!(count = 3; "sampled {}", ctx.reconcile_id());
    Ok(ctx.condition("Degraded").into_iter().map(|condition| condition.reason).collect())
}

fn reconcile(sample: &Sample, ctx: &Context) -> Result<Action> {
    let seen = match sample.spec.mode.as_str() {
        "objects" => objects(sample, ctx)?,
        "conditions" => conditions(ctx)?,
        "access" => {
            let target =
                kind_of::<Secret>().named("shared").within(sample.spec.target_namespace.clone().unwrap_or_default());
            ctx.check_access(&target, sample.spec.access_from.as_ref()).map(|()| Vec::new())?
        }
        "panic" => panic!("the sample asked for {}", sample.spec.mode),
        "wait" => vec![
            ctx.get::<Secret>("awaited")?
                .ok_or_else(|| Error::not_found(kind_of::<Secret>().named("awaited")))?
                .name_any(),
        ],
        number => vec![number.parse::<u32>()?.to_string()],
    };
    ctx.set_status(&SampleStatus { seen })?;
    Ok(Action::done())
}

fn mark(value: Option<String>, object: &DynamicObject, ctx: &Context) -> Result<Action> {
    let target = kind_of::<ConfigMap>().named(object.name_any());
    ctx.patch(target, PatchType::Merge, &json!({"data": {"mark": value}}), PatchOptions::new())?;
    Ok(Action::done())
}

export_controllers!(
    Controller::new(reconcile)
        .with_crd()
        .owns::<ConfigMap>()
        .reads::<Secret>()
        .reads::<Namespace>()
        .index("mode", &kind_of::<Sample>(), "spec.mode")
        .maps(Watch::new("bells", &kind_of::<Secret>()).label_selector("bell"), |change: &Change<Secret>, _| {
            Ok(change
                .after
                .iter()
                .filter_map(|bell| bell.labels().get("bell"))
                .map(|name| kind_of::<Sample>().named(name))
                .collect())
        })
        .maps(Watch::new("bells", &kind_of::<ConfigMap>()).label_selector("bell"), |_: &Change<ConfigMap>, _| {
            Ok(vec![kind_of::<Sample>().named("rung")])
        })
        .owned_conditions(&["Degraded"])
        .negative_conditions(&["Degraded"])
        .metric(Metric::counter("samples_total", "Samples.").labels(&["mode"]))
        .metric(Metric::gauge("depth", "Depth."))
        .metric(Metric::histogram("sizes", "Sizes.", &[1.0, 5.0]))
        .rule("", &["endpoints"], &["get"])
        .config::<Config>(),
    Controller::dynamic(&kind_of::<ConfigMap>(), |object, ctx| mark(Some("marked".into()), object, ctx))
        .name("marker")
        .status(false)
        .label_selector("mark")
        .annotation_selector("!skip")
        .field_selector("data.mode!=off")
        .predicates(&[Predicate::Labels])
        .finalizer(|object, ctx| mark(ctx.finalize_cause().map(|cause| format!("{cause:?}")), object, ctx)),
);
