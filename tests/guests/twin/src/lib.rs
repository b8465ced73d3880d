//! Follows the steps in its object's spec through the SDK. It is built as a module and natively, so
//! that one script can run on a real server and in memory. Results go to `status.results`.

use trimtab_sdk::{HostError, prelude::*};

fn field<T: serde::de::DeserializeOwned + Default>(step: &Value, name: &str) -> T {
    serde_json::from_value(step[name].clone()).unwrap_or_default()
}

fn take(step: &Value, ctx: &Context) -> Result<Value, HostError> {
    let kind = Kind::new("v1", step["kind"].as_str().unwrap_or("ConfigMap"));
    let (target, body) = (kind.named(field::<String>(step, "name")), &step["body"]);
    let names = |objects: Vec<DynamicObject>| objects.iter().map(ResourceExt::name_any).collect();
    let content = |object: Value| object["data"].clone();
    Ok(match step["do"].as_str().unwrap_or_default() {
        "get" => ctx.get_with(target, field(step, "options"))?.map(content).into(),
        "list" => names(ctx.list_kind(&kind, field(step, "options"))?),
        "children" => names(ctx.children_with(field(step, "options"))?),
        "apply" => content(ctx.apply_with(body, field(step, "options"))?),
        "create" => content(ctx.create(body, field(step, "options"))?),
        "patch" => content(ctx.patch(
            target,
            field::<Option<_>>(step, "how").unwrap_or(PatchType::Merge),
            body,
            field(step, "options"),
        )?),
        "delete" => ctx.delete(target, field(step, "options"))?.into(),
        "keep" => ctx.keep(target)?.into(),
        _ => ctx.prune()?.into(),
    })
}

fn follow(steps: &Value, ctx: &Context) -> Result<Action> {
    let result = |step| json!(take(step, ctx).unwrap_or_else(|error| json!([error.code, error.reason]))).to_string();
    ctx.set_status(&json!({"results": steps.as_array().into_iter().flatten().map(result).collect::<Vec<_>>()}))?;
    Ok(Action::done())
}

/// The steps run once for each generation, since not all of them can be repeated, and only when the
/// caches have seen the test's mark. `config.early` runs them each time, and waits all the same.
fn reconcile(probe: &DynamicObject, ctx: &Context) -> Result<Action> {
    let (spec, config_maps) = (&probe.data["spec"], Kind::new("v1", "ConfigMap"));
    if probe.data["status"]["observedGeneration"].as_i64() == probe.metadata.generation {
        return Ok(Action::done());
    }
    if ctx.config::<Value>()?["early"] == true {
        spec["steps"].as_array().into_iter().flatten().try_for_each(|step| take(step, ctx).map(drop))?;
    }
    let marks =
        ctx.list_kind::<Value>(&config_maps, ListOptions::new().index("text", field::<String>(spec, "mark")))?;
    match marks.iter().any(|mark| mark["metadata"]["name"] == "zz-mark") {
        true => follow(&spec["steps"], ctx),
        false => Ok(Action::waiting("the mark has not come")),
    }
}

export_controllers!(
    Controller::dynamic(&Kind::new("test.trimtab.dev/v1", "Probe"), reconcile)
        .status(true)
        .finalizer(|probe, ctx| follow(&probe.data["spec"]["finalize"], ctx))
        .owns_kind(&Kind::new("v1", "ConfigMap"))
        .owns_kind(&Kind::new("v1", "Secret"))
        .index("text", &Kind::new("v1", "ConfigMap"), "data.text")
);
