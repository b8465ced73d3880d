//! What an object's last run keeps alive.

use std::{
    hash::{Hash, Hasher},
    sync::Weak,
};

use trimtab_core::{Key, manifest::Watch};

use crate::{
    cache::Interest,
    controller::{running::Controller, tap::Tap, watch_set::Obstacle},
};

/// Something that an object's last run keeps alive, and is woken by.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::controller) enum Hold {
    Read(TapId, Interest),
    Blocked(Box<Obstacle>),
    Watch(Box<Watch>),
}

/// Names a tap without keeping it.
#[derive(Clone)]
pub(in crate::controller) struct TapId(pub Weak<Tap>);

impl PartialEq for TapId {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Eq for TapId {}

impl Hash for TapId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

impl Hold {
    pub fn release(&self, controller: &Controller, reader: &Key) {
        match self {
            Self::Read(tap, interest) => tap.0.upgrade().iter().for_each(|tap| tap.unsubscribe(interest, reader)),
            Self::Blocked(obstacle) => controller.taps.unblock(obstacle, reader),
            Self::Watch(watch) => controller.release_watch(watch, reader),
        }
    }
}
