//! A guest that does what its object tells it to, written against the contract without the SDK.
//!
//! Its manifest is `config.manifest`. A run follows the steps in `spec.script`, or else in
//! `config.script`, and a finalizer those in `finalize`. Each step is `{"<call>": argument, ...}`.
//! `$name`, `$text`, `$i`, `$attempt`, `$now`, `$random` and `$last` in a step are filled in. Unless
//! `quiet` is set, the results go to `status.results`. A failed step fails the run, unless it has `try`.

use std::sync::atomic::{AtomicU32, Ordering};

use exports::trimtab::controller::{hooks, reconciler};
use serde_json::{Value, json};
use trimtab::controller::{
    env, events, objects, outbound, status,
    types::{HostError, Kind, ObjectRef, Outcome, Progress},
    watches,
};

wit_bindgen::generate!({ path: "wit", world: "guest-with-hooks" });

pub struct Probe;
#[cfg(target_arch = "wasm32")]
export!(Probe);

static CALLS: AtomicU32 = AtomicU32::new(0);

fn parse(text: impl AsRef<str>) -> Value {
    serde_json::from_str(text.as_ref()).unwrap_or_default()
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| if value.is_null() { String::new() } else { value.to_string() }, Into::into)
}

fn reference(value: &Value) -> ObjectRef {
    let api_version = value["apiVersion"].as_str().unwrap_or("v1").into();
    ObjectRef {
        api_version,
        kind: text(&value["kind"]),
        namespace: value["namespace"].as_str().map(Into::into),
        name: text(&value["name"]),
    }
}

fn names(objects: Vec<String>) -> Value {
    objects.iter().map(|object| parse(object)["metadata"]["name"].clone()).collect()
}

#[allow(unconditional_recursion)]
fn recurse(depth: u64) -> u64 {
    std::hint::black_box(recurse(std::hint::black_box(depth + 1))) + 1
}

struct Script {
    subject: Value,
    context: Value,
    last: Value,
}

impl Script {
    fn fill(&self, step: &Value, round: u64) -> Value {
        let mut filled = step.to_string();
        if filled.contains('$') {
            let random = || env::random(8).iter().map(|byte| format!("{byte:02x}")).collect::<String>();
            let values = [
                ("$name", text(&self.subject["metadata"]["name"])),
                ("$text", text(&self.subject["spec"]["text"])),
                ("$attempt", text(&self.context["attempt"])),
                ("$now", env::now().to_string()),
                ("$random", random()),
                ("$i", round.to_string()),
            ];
            filled = values.iter().fold(filled, |filled, (name, value)| filled.replace(name, value));
            filled = filled.replace("\"$last\"", &self.last.to_string());
        }
        parse(filled)
    }

    fn follow(&mut self, steps: &Value, round: u64) -> Result<Vec<Value>, HostError> {
        let mut results = Vec::new();
        for step in steps.as_array().into_iter().flatten() {
            let result = match (&step["repeat"], &step["fillTo"]) {
                (Value::Null, Value::Null) => self.call(&self.fill(step, round)),
                (Value::Null, wanted) => self.fill_to(wanted.as_u64().unwrap_or(0), step),
                (count, _) => (0..count.as_u64().unwrap_or(u64::MAX))
                    .try_fold(Value::Null, |_, round| self.follow(&step["do"], round).map(Value::from)),
            };
            self.last = match result {
                Err(error) if step["try"] == true => json!({"error": error.reason, "message": error.message}),
                result => result?,
            };
            results.push(
                step["pick"]
                    .as_str()
                    .map_or(Some(&self.last), |pointer| self.last.pointer(pointer).or(self.last.get("error")))
                    .cloned()
                    .into(),
            );
        }
        Ok(results)
    }

    /// Follows `do` until the object has this many children.
    fn fill_to(&mut self, wanted: u64, step: &Value) -> Result<Value, HostError> {
        while (objects::children(None)?.len() as u64) < wanted {
            self.follow(&step["do"], 0)?;
        }
        Ok(wanted.into())
    }

    fn call(&self, step: &Value) -> Result<Value, HostError> {
        let options = step.get("options").map(Value::to_string);
        let options = options.as_deref();
        let reserved = ["options", "try", "pick", "how", "body", "source", "sources"];
        let (call, argument) = step
            .as_object()
            .into_iter()
            .flatten()
            .find(|(key, _)| !reserved.contains(&key.as_str()))
            .expect("an empty step");
        let done = |()| Value::Null;
        Ok(match call.as_str() {
            "get" => objects::get(&reference(argument), options)?.map(parse).into(),
            "list" => {
                let ObjectRef { api_version, kind, .. } = reference(argument);
                names(objects::list(&Kind { api_version, kind }, options)?)
            }
            "children" => names(objects::children(options)?),
            "apply" => parse(objects::apply(&text(argument), options)?),
            "create" => parse(objects::create(&text(argument), options)?),
            "patch" => {
                let how = match step["how"].as_str() {
                    Some("json") => objects::PatchType::JsonPatch,
                    Some("strategic") => objects::PatchType::Strategic,
                    Some("apply") => objects::PatchType::Apply,
                    _ => objects::PatchType::Merge,
                };
                parse(objects::patch(&reference(argument), how, &step["body"].to_string(), options)?)
            }
            "delete" => objects::delete(&reference(argument), options)?.into(),
            "prune" => done(objects::prune(options)?),
            "keep" => done(objects::keep(&reference(argument))?),
            "status" => done(status::set(&argument.to_string())?),
            "flush" => done(status::flush()?),
            "condition" => {
                let state = if argument[1] == true { status::State::IsTrue } else { status::State::IsFalse };
                done(status::set_condition(&text(&argument[0]), state, &text(&argument[2]), &text(&argument[3]))?)
            }
            "emit" => {
                let severity = match argument[0].as_str() {
                    Some("trace") => events::Severity::Trace,
                    Some("warning") => events::Severity::Warning,
                    _ => events::Severity::Normal,
                };
                done(events::emit(severity, &text(&argument[1]), &text(&argument[2]), options)?)
            }
            "watch" => done(watches::start(&argument.to_string())?),
            "unwatch" => watches::stop(&argument.to_string())?.into(),
            "watches" => watches::active().iter().map(|watch| parse(watch)["name"].clone()).collect(),
            "log" => {
                env::log(env::Level::Info, &text(argument), options);
                Value::Null
            }
            "metric" => done(env::metric(&text(&argument[0]), 1.0, &[("item".into(), text(&argument[1]))])?),
            "send" => outbound::send("GET", &text(argument), &[], &[], options)?.status.into(),
            "context" => self.context.clone(),
            "value" => argument.clone(),
            "count" => (CALLS.fetch_add(1, Ordering::Relaxed) + 1).into(),
            "bigBody" => parse(objects::apply(&" ".repeat(argument.as_u64().unwrap_or(0) as usize), None)?),
            "spin" => loop {
                std::hint::black_box(());
            },
            "allocate" => loop {
                std::hint::black_box(vec![1_u8; 1 << 20]).leak();
            },
            "recurse" => recurse(0).into(),
            _ => std::process::abort(),
        })
    }
}

fn run(subject: &str, context: &str, field: &str) -> Outcome {
    let mut script = Script { subject: parse(subject), context: parse(context), last: Value::Null };
    let setting = |name: &str| script.subject["spec"].get(name).unwrap_or(&script.context["config"][name]).clone();
    let (steps, ending, quiet) = (setting(field), setting(&format!("{field}Ends")), setting("quiet") == true);
    let progress =
        |reason, message| Progress { reason, message, after_ms: text(&ending["afterMs"]).parse().ok(), details: None };
    let followed = script
        .follow(&steps, 0)
        .and_then(|results| if quiet { Ok(()) } else { status::set(&json!({"results": results}).to_string()) });
    if let Err(error) = followed {
        return Outcome::Failed(progress(error.reason, error.message));
    }
    let progress = progress(text(&ending["reason"]), text(&ending["message"]));
    match ending["as"].as_str() {
        Some("waiting") => Outcome::Waiting(progress),
        Some("failed") => Outcome::Failed(progress),
        Some("stalled") => Outcome::Stalled(progress),
        _ => Outcome::Done(progress),
    }
}

impl reconciler::Guest for Probe {
    fn describe(context: String) -> Result<String, String> {
        parse(context)["config"].get("manifest").map(text).ok_or("config.manifest is missing".into())
    }

    fn reconcile(subject: String, context: String) -> Outcome {
        run(&subject, &context, "script")
    }

    fn finalize(subject: String, context: String) -> Outcome {
        env::log(env::Level::Info, &format!("finalizing: {}", text(&parse(&context)["cause"])), None);
        run(&subject, &context, "finalize")
    }
}

impl hooks::Guest for Probe {
    /// Wakes the Probe that the object's `data.wake` names, having tried to write.
    fn map_event(
        _: String,
        before: Option<String>,
        after: Option<String>,
        _: String,
    ) -> Result<Vec<ObjectRef>, String> {
        if !objects::prune(None).is_err_and(|error| error.reason == "Forbidden") {
            return Err("a hook was allowed to write".into());
        }
        let named = |object: String| {
            reference(
                &json!({"apiVersion": "test.trimtab.dev/v1", "kind": "Probe", "name": parse(object)["data"]["wake"]}),
            )
        };
        Ok(before.into_iter().chain(after).map(named).collect())
    }

    fn admit(_: String, _: String, _: String) -> Result<hooks::Admitted, String> {
        Err("no webhook".into())
    }

    fn convert(_: String, _: String, _: String) -> Result<String, String> {
        Err("no conversion".into())
    }
}
