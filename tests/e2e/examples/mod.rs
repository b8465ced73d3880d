//! The examples, as their READMEs have them.

mod external_secret;
mod languages;
mod reloader;
mod replicator;
mod schedule;
mod webapp;
