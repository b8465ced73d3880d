//! A run's calls on its object's status.

use serde::Serialize;

use crate::{
    Condition, Context, HostError, State,
    host::{decode, encode, given, status},
    options::{FoldOptions, MirrorOptions},
};

/// Status. Changes are collected and written once, when the run ends.
impl Context {
    /// Replaces the status, apart from the conditions and the fields that the engine keeps.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # fn example(ctx: &Context) -> Result<()> {
    /// ctx.set_status(&json!({"url": "https://shop.example.com"}))?;
    /// # Ok(()) }
    /// ```
    pub fn set_status(&self, fields: &impl Serialize) -> Result<(), HostError> {
        Ok(status::set(&encode(fields)?)?)
    }

    /// Writes what has been collected now, say before calling an outside system.
    pub fn flush_status(&self) -> Result<(), HostError> {
        Ok(status::flush()?)
    }

    /// One condition, with this run's changes.
    pub fn condition(&self, name: &str) -> Option<Condition> {
        decode(status::get_condition(name)?).ok()
    }

    /// Sets a condition; `state` may be a `bool`. The engine stamps its generation and time.
    pub fn set_condition(
        &self,
        name: &str,
        state: impl Into<State>,
        reason: &str,
        message: &str,
    ) -> Result<(), HostError> {
        let state = match state.into() {
            State::True => status::State::IsTrue,
            State::False => status::State::IsFalse,
            State::Unknown => status::State::Unknown,
        };
        Ok(status::set_condition(name, state, reason, message)?)
    }

    /// Removes a condition, if it is there.
    pub fn remove_condition(&self, name: &str) -> Result<(), HostError> {
        Ok(status::remove_condition(name)?)
    }

    /// Folds the object's other conditions into one. The worst of them decides.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # fn example(ctx: &Context) -> Result<()> {
    /// ctx.set_condition("Migrated", true, "Succeeded", "the schema is current")?;
    /// ctx.set_condition("Seeded", false, "Progressing", "rows are being loaded")?;
    /// ctx.summarize("DatabaseReady", FoldOptions::new().conditions(["Migrated", "Seeded"]))?;
    /// # Ok(()) }
    /// ```
    pub fn summarize(&self, into: &str, options: FoldOptions) -> Result<(), HostError> {
        Ok(status::summarize(into, given(&options)?.as_deref())?)
    }

    /// Copies another object's `Ready` condition.
    pub fn mirror(&self, into: &str, source: &impl Serialize, options: MirrorOptions) -> Result<(), HostError> {
        Ok(status::mirror(into, &encode(source)?, given(&options)?.as_deref())?)
    }

    /// Folds other objects' conditions into one. The worst of them decides.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # fn example(ctx: &Context) -> Result<()> {
    /// let shards: Vec<Value> = ctx.children_with(ChildrenOptions::new())?;
    /// ctx.aggregate("ShardsReady", &shards, FoldOptions::new().counter())?;
    /// # Ok(()) }
    /// ```
    pub fn aggregate(&self, into: &str, sources: &[impl Serialize], options: FoldOptions) -> Result<(), HostError> {
        let sources = sources.iter().map(encode).collect::<Result<Vec<_>, _>>()?;
        Ok(status::aggregate(into, &sources, given(&options)?.as_deref())?)
    }
}
