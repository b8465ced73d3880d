//! kube-rs made as cheap as we could: one thread, mimalloc, no managedFields, only its own ConfigMaps, no run for
//! an echo, and no write that the cache shows to be needless. An argument confines it to a namespace.

use std::{future::ready, sync::Arc};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::ConfigMap};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Config},
        predicates,
        reflector::{self, ObjectRef, Store},
        watcher::{self, Event},
    },
};
use peers::{Note, WORKERS, retry};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LABEL: &str = "example.com/peer";

fn text(config_map: &ConfigMap) -> Option<&String> {
    config_map.data.as_ref()?.get("text")
}

fn beside<K: Resource<DynamicType = ()>>(object: &impl ResourceExt) -> ObjectRef<K> {
    ObjectRef::new(&object.name_any()).within(object.meta().namespace.as_deref().unwrap_or_default())
}

async fn reconcile(note: Arc<Note>, context: Arc<(Client, Store<ConfigMap>)>) -> kube::Result<Action> {
    let ((client, children), name, namespace) = (&*context, note.name_any(), note.namespace().unwrap_or_default());
    if children.get(&beside(&*note)).is_none_or(|child| text(&child) != Some(&note.spec.text)) {
        let mut child = note.config_map();
        child.labels_mut().insert(LABEL.into(), "tuned".into());
        // Only the metadata comes back, so there is less to read.
        let api = Api::<ConfigMap>::namespaced(client.clone(), &namespace);
        api.patch_metadata(&name, &PatchParams::apply("peer").force(), &Patch::Apply(child)).await?;
    }
    if let Some(status) = note.status_patch() {
        let api = Api::<Note>::namespaced(client.clone(), &namespace);
        api.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await?;
    }
    Ok(Action::await_change())
}

fn in_scope<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(client: &Client) -> Api<K> {
    std::env::args()
        .nth(1)
        .map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), &namespace))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    let client = Client::try_default().await?;
    let ((notes, note_writer), (children, child_writer)) =
        (reflector::store::<Note>(), reflector::store::<ConfigMap>());
    let changed_notes = watcher::watcher(in_scope::<Note>(&client), watcher::Config::default())
        .default_backoff()
        .modify(|note| note.metadata.managed_fields = None)
        .reflect(note_writer)
        .applied_objects()
        .predicate_filter(predicates::generation, Default::default());
    let cached_notes = notes.clone();
    let is_right = move |child: &ConfigMap| {
        cached_notes.get(&beside(child)).is_none_or(|note| text(child) == Some(&note.spec.text))
    };
    let drifted_children = watcher::watcher(in_scope::<ConfigMap>(&client), watcher::Config::default().labels(LABEL))
        .default_backoff()
        .modify(|child| child.metadata.managed_fields = None)
        .reflect(child_writer)
        .try_filter(move |event| {
            ready(!matches!(event, Event::Apply(child) | Event::InitApply(child) if is_right(child)))
        })
        .touched_objects();
    let patient = async |note, context: Arc<(Client, Store<ConfigMap>)>| {
        context.1.wait_until_ready().await.ok();
        reconcile(note, context).await
    };
    Controller::for_stream(changed_notes, notes)
        .owns_stream(drifted_children)
        .with_config(Config::default().concurrency(WORKERS))
        .run(patient, retry, Arc::new((client, children)))
        .for_each(|_| ready(()))
        .await;
    Ok(())
}
