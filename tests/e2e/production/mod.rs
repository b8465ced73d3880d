//! What a platform team relies on: registries, signatures, webhooks, outside calls and `deploy/`.

mod deployment;
mod egress;
mod hosted_registries;
mod monitoring;
mod registries;
mod remote_sources;
mod sources;
mod webhooks;
