//! What [`export_controllers!`](crate::export_controllers) expands to.

use std::marker::PhantomData;

use serde_json::{Value, json};

use crate::{
    Action, Context, Error, Result, Verdict,
    declared::Part,
    host::{bindings::exports::trimtab::controller::reconciler, decode, hooks, types},
};
pub use crate::{declared::Declared, host::bindings};

/// Makes the crate a module with these [`Controller`](crate::Controller)s and
/// [`Webhook`](crate::Webhook)s. It takes its name and version from the package. Tests name it as
/// `TrimtabModule`.
#[macro_export]
macro_rules! export_controllers {
    ($($controller:expr),+ $(,)?) => {
        /// This crate's module, for `trimtab_sdk::testing`.
        pub struct TrimtabModule;

        impl $crate::export::Module for TrimtabModule {
            const NAME: &'static str = env!("CARGO_PKG_NAME");
            const VERSION: &'static str = env!("CARGO_PKG_VERSION");

            fn controllers() -> ::std::vec::Vec<$crate::export::Declared> {
                ::std::vec![$($controller.into()),+]
            }
        }

        #[cfg(target_arch = "wasm32")]
        const _: () = {
            type Exports = $crate::export::Exports<TrimtabModule>;
            $crate::export::bindings::export_world!(Exports with_types_in $crate::export::bindings);
        };
    };
}

pub trait Module {
    const NAME: &'static str;
    const VERSION: &'static str;

    fn controllers() -> Vec<Declared>;
}

pub struct Exports<M>(PhantomData<M>);

fn enter(context: &str) -> Result<Context> {
    crate::logging::install();
    Ok(Context { facts: decode(context)?, namespace: None })
}

fn controller<M: Module>(context: &Context) -> Result<Declared> {
    let is_it = |it: &Declared| it.name == context.facts.controller && matches!(it.part, Part::Controller(_));
    Ok(M::controllers().into_iter().find(is_it).ok_or("the module has no such controller")?)
}

pub(crate) fn describe<M: Module>() -> Value {
    crate::logging::install();
    let (mut module, mut entries) =
        (json!({"name": M::NAME.to_lowercase().replace('_', "-"), "version": M::VERSION}), Vec::new());
    for declared in M::controllers() {
        let mut entry = json!({"name": declared.name});
        declared.describers.into_iter().for_each(|describe| describe(&mut module, &mut entry));
        entries.extend(matches!(declared.part, Part::Controller(_)).then_some(entry));
    }
    module["controllers"] = entries.into();
    module
}

pub(crate) fn run<M: Module>(subject: &str, context: &str, finalizing: bool) -> Action {
    let ended = enter(context).and_then(|mut context| match controller::<M>(&context)? {
        Declared { part: Part::Controller(reconcile), .. } if !finalizing => reconcile(subject, &mut context),
        Declared { finalize: Some(finalize), .. } => finalize(subject, &mut context),
        _ => Ok(Action::done()),
    });
    ended.unwrap_or_else(|error| error.action().clone())
}

pub(crate) fn admit<M: Module>(webhook: &str, request: &str, context: &str) -> Result<hooks::Admitted> {
    let found = M::controllers().into_iter().find_map(|declared| match declared.part {
        Part::Webhook(admit) if declared.name == webhook => Some(admit),
        _ => None,
    });
    found.ok_or("the module has no such webhook")?(request, &mut enter(context)?)
}

/// Through the stored version, if neither side is that.
pub(crate) fn convert<M: Module>(object: &str, api_version: &str) -> Result<String> {
    crate::logging::install();
    let from: kube::core::TypeMeta = decode(object)?;
    let versions: Vec<_> = M::controllers().into_iter().flat_map(|declared| declared.versions).collect();
    let other =
        |api_version: &str| versions.iter().find(|version| version.kind == crate::Kind::new(api_version, &from.kind));
    let stored = other(&from.api_version).map_or_else(|| Ok(object.into()), |version| (version.to_stored)(object))?;
    other(api_version).map_or_else(|| Ok(stored.clone()), |version| (version.from_stored)(&stored))
}

fn outcome(Action { verdict, reason, message, after, exact, .. }: Action) -> types::Outcome {
    let after_ms = after.map(|delay| delay.as_millis().try_into().unwrap_or(u64::MAX));
    let progress = types::Progress { reason, message, after_ms, details: exact.then(|| r#"{"exact":true}"#.into()) };
    match verdict {
        Verdict::Done => types::Outcome::Done(progress),
        Verdict::Waiting => types::Outcome::Waiting(progress),
        Verdict::Stalled => types::Outcome::Stalled(progress),
        _ => types::Outcome::Failed(progress),
    }
}

impl<M: Module> reconciler::Guest for Exports<M> {
    fn describe(_: String) -> Result<String, String> {
        Ok(describe::<M>().to_string())
    }

    fn reconcile(subject: String, context: String) -> types::Outcome {
        outcome(run::<M>(&subject, &context, false))
    }

    fn finalize(subject: String, context: String) -> types::Outcome {
        outcome(run::<M>(&subject, &context, true))
    }
}

impl<M: Module> hooks::Guest for Exports<M> {
    fn map_event(
        watch: String,
        before: Option<String>,
        after: Option<String>,
        context: String,
    ) -> Result<Vec<types::ObjectRef>, String> {
        let mapped = enter(&context).and_then(|context| {
            let changed: kube::core::TypeMeta = decode(after.as_deref().or(before.as_deref()).unwrap_or_default())?;
            let changed = crate::Kind::new(&changed.api_version, &changed.kind);
            // A watch that a run started may share a map function's name and not its kind.
            let named = controller::<M>(&context)?.mappers.into_iter().filter(|(name, ..)| *name == watch);
            let found = named.min_by_key(|(_, kind, _)| *kind != changed);
            let (.., map) =
                found.ok_or_else(|| Error::failed(format!("no `maps` declares a watch named {watch:?}")))?;
            map(before.as_deref(), after.as_deref(), &context)
        });
        mapped.map(|targets| targets.into_iter().map(Into::into).collect()).map_err(|error| error.to_string())
    }

    fn admit(webhook: String, request: String, context: String) -> Result<hooks::Admitted, String> {
        admit::<M>(&webhook, &request, &context).map_err(|error| error.to_string())
    }

    fn convert(object: String, api_version: String, _: String) -> Result<String, String> {
        convert::<M>(&object, &api_version).map_err(|error| error.to_string())
    }
}
