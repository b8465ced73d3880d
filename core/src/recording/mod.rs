//! One run, saved: its input, and each call on the backend with its reply.

mod record;
mod replay;
mod withhold;

use std::fmt;

pub use record::Record;
pub use replay::{Departure, Replayed};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    HostError, Input, Kind, Object, ObjectRef, Outcome, Result, Setup,
    backend::{Answer, Call, Query, Verb, Write},
    manifest::Watch,
    options::PatchType,
    outbound::HttpResponse,
    text::cut,
};

const FORMAT: &str = "trimtab.dev/recording";
/// Every later release must read each earlier version.
const VERSION: u64 = 1;
/// Bytes of objects and bodies in one recording.
pub const MAX_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recording {
    format: String,
    version: u64,
    /// The digest of the module that ran.
    pub module: String,
    /// Secret values were replaced by stand-ins.
    pub withheld: bool,
    pub outcome: Outcome,
    pub setup: Setup,
    pub input: Input,
    pub exchanges: Vec<Exchange>,
}

impl Recording {
    /// Reads a recording's JSON text.
    pub fn parse(text: &str) -> Result<Self, String> {
        let foreign = |cause: &dyn fmt::Display| {
            format!("it is no recording, or a damaged one ({cause}); make one with `trimtab explain --record`")
        };
        let tree: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| foreign(&error))?;
        match tree["version"].as_u64().filter(|_| tree["format"] == FORMAT) {
            Some(VERSION) => {
                serde_path_to_error::deserialize(tree).map_err(|error| foreign(&cut(&error.to_string(), 300)))
            }
            Some(other) => {
                Err(format!("it has format version {other} and this release reads {VERSION}; upgrade Trimtab"))
            }
            None => Err(foreign(&format!("its format is not {FORMAT}"))),
        }
    }

    /// Every object that it tells of. A list has an empty name.
    pub fn targets(&self) -> std::collections::BTreeSet<ObjectRef> {
        let of = |Exchange { ask, reply }: &Exchange| match (ask, reply) {
            (Ask::Read(Query::Children { kind, .. }), Reply::Objects(children)) => {
                children.iter().map(|child| kind.at(child.0.key())).collect()
            }
            _ => Vec::from_iter(ask.target()),
        };
        self.exchanges.iter().flat_map(of).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exchange {
    pub ask: Ask,
    pub reply: Reply,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ask {
    Read(Query),
    Write(Write),
    Call(Call),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply {
    Flag(bool),
    Objects(Vec<Whole>),
    Watches(Vec<Watch>),
    Response(HttpResponse),
    Error(HostError),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Whole(#[serde(with = "crate::object::whole")] pub Object);

impl From<Result<Answer>> for Reply {
    fn from(answer: Result<Answer>) -> Self {
        match answer {
            Ok(Answer::Flag(flag)) => Self::Flag(flag),
            Ok(Answer::Objects(objects)) => Self::Objects(objects.into_iter().map(Whole).collect()),
            Ok(Answer::Watches(watches)) => Self::Watches(watches),
            Ok(Answer::Response(response)) => Self::Response(response),
            Err(error) => Self::Error(error),
        }
    }
}

impl From<Reply> for Result<Answer> {
    fn from(reply: Reply) -> Self {
        Ok(match reply {
            Reply::Flag(flag) => Answer::Flag(flag),
            Reply::Objects(objects) => Answer::Objects(objects.into_iter().map(|whole| whole.0).collect()),
            Reply::Watches(watches) => Answer::Watches(watches),
            Reply::Response(response) => Answer::Response(response),
            Reply::Error(error) => return Err(error),
        })
    }
}

impl Ask {
    /// The object that it is about. For a list the name is empty.
    pub fn target(&self) -> Option<ObjectRef> {
        match self {
            Self::Read(Query::Get { target, .. } | Query::Child(target) | Query::Refresh(target))
            | Self::Write(Write { target, .. }) => Some(target.clone()),
            Self::Read(Query::List { kind, filter, .. }) => {
                Some(ObjectRef { namespace: filter.namespace.clone(), ..kind.named("") })
            }
            Self::Read(Query::Children { kind, .. }) => Some(kind.named("")),
            Self::Read(Query::Namespaced(_)) | Self::Call(_) => None,
        }
    }

    fn kind(&self) -> Option<Kind> {
        self.target().map(|target| target.kind)
    }
}

impl fmt::Display for Ask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read(Query::Namespaced(kind)) => write!(f, "look up the kind {kind}"),
            Self::Read(Query::Get { target, .. } | Query::Refresh(target)) => write!(f, "get {target}"),
            Self::Read(Query::Child(target)) => write!(f, "look for the child {target}"),
            Self::Read(Query::List { kind, .. }) => write!(f, "list {kind}"),
            Self::Read(Query::Children { kind, .. }) => write!(f, "list the {} children", kind.name()),
            Self::Write(write) | Self::Call(Call::Rehearse(write)) => {
                let verb = match write.verb {
                    Verb::Create(_) => "create",
                    Verb::Patch { how: PatchType::Apply, .. } => "apply",
                    Verb::Patch { .. } => "patch",
                    Verb::Delete { .. } => "delete",
                };
                let part = write.subresource.as_ref().map(|name| format!("the {name} of ")).unwrap_or_default();
                write!(f, "{verb} {part}{}", write.target)
            }
            Self::Call(Call::StartWatch(watch)) => write!(f, "start a watch on {}", watch.kind()),
            Self::Call(Call::StopWatch(watch)) => write!(f, "stop a watch on {}", watch.kind()),
            Self::Call(Call::ActiveWatches) => f.write_str("list the watches"),
            Self::Call(Call::Pause(_)) => f.write_str("pause after a conflict"),
            Self::Call(Call::Send(request)) => write!(f, "{request:?}"),
        }
    }
}
