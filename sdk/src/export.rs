//! What [`export_controllers!`](crate::export_controllers) expands to.

use std::marker::PhantomData;

use serde_json::json;

use crate::{
    Action, Context, Error, Result, Verdict,
    host::{
        bindings::exports::trimtab::controller::{hooks, reconciler},
        decode, types,
    },
};
pub use crate::{controller::Declared, host::bindings};

/// Makes the crate a module with these [`Controller`](crate::Controller)s. The module takes its
/// name and version from the package.
#[macro_export]
macro_rules! export_controllers {
    ($($controller:expr),+ $(,)?) => {
        #[doc(hidden)]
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

fn enter<M: Module>(context: &str) -> Result<(Declared, Context)> {
    crate::logging::install();
    let context = Context { facts: decode(context)?, namespace: None };
    let controller = M::controllers().into_iter().find(|controller| controller.name == context.facts.controller);
    Ok((controller.ok_or("the module has no such controller")?, context))
}

fn outcome(ended: Result<Action>) -> types::Outcome {
    let Action { verdict, reason, message, after, .. } = ended.unwrap_or_else(|error| error.action().clone());
    let after_ms = after.map(|delay| delay.as_millis().try_into().unwrap_or(u64::MAX));
    let progress = types::Progress { reason, message, after_ms, details: None };
    match verdict {
        Verdict::Done => types::Outcome::Done(progress),
        Verdict::Waiting => types::Outcome::Waiting(progress),
        Verdict::Stalled => types::Outcome::Stalled(progress),
        _ => types::Outcome::Failed(progress),
    }
}

impl<M: Module> reconciler::Guest for Exports<M> {
    fn describe(_: String) -> Result<String, String> {
        crate::logging::install();
        let mut module = json!({"name": M::NAME.to_lowercase().replace('_', "-"), "version": M::VERSION});
        let mut entries = Vec::new();
        for controller in M::controllers() {
            let mut entry = json!({"name": controller.name});
            controller.describers.into_iter().for_each(|describe| describe(&mut module, &mut entry));
            entries.push(entry);
        }
        module["controllers"] = entries.into();
        Ok(module.to_string())
    }

    fn reconcile(subject: String, context: String) -> types::Outcome {
        outcome(
            enter::<M>(&context).and_then(|(controller, mut context)| (controller.reconcile)(&subject, &mut context)),
        )
    }

    fn finalize(subject: String, context: String) -> types::Outcome {
        outcome(enter::<M>(&context).and_then(|(controller, mut context)| {
            controller.finalize.map_or_else(|| Ok(Action::done()), |finalize| finalize(&subject, &mut context))
        }))
    }
}

impl<M: Module> hooks::Guest for Exports<M> {
    fn map_event(
        watch: String,
        before: Option<String>,
        after: Option<String>,
        context: String,
    ) -> Result<Vec<types::ObjectRef>, String> {
        let mapped = enter::<M>(&context).and_then(|(controller, context)| {
            let found = controller.mappers.iter().find(|(name, _)| *name == watch);
            let (_, map) = found.ok_or_else(|| Error::failed(format!("no `maps` declares a watch named {watch:?}")))?;
            map(before.as_deref(), after.as_deref(), &context)
        });
        mapped.map(|targets| targets.into_iter().map(Into::into).collect()).map_err(|error| error.to_string())
    }

    fn admit(_: String, _: String, _: String) -> Result<hooks::Admitted, String> {
        Err("the module declares no webhook".into())
    }

    fn convert(_: String, _: String, _: String) -> Result<String, String> {
        Err("the module declares no conversion".into())
    }
}
