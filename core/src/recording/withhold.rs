//! Takes what may be secret out of a recording. Equal values get equal stand-ins, so a run that
//! only copies or compares them still replays.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{Ask, Recording, Reply};
use crate::{
    HostError, Memo, Object, Result,
    backend::{Call, Verb},
    redact::{SECRET_PARTS, Secrets},
};

#[derive(Default)]
struct StandIns {
    numbers: HashMap<Vec<u8>, usize>,
    /// Finds the values wherever else the run put them.
    originals: Secrets,
}

impl StandIns {
    fn of(&mut self, value: &[u8]) -> String {
        let next = self.numbers.len() + 1;
        format!("withheld-{}", self.numbers.entry(value.into()).or_insert(next))
    }

    fn replace(&mut self, tree: &mut Value, encoded: bool) {
        match tree {
            Value::Object(members) => members.values_mut().for_each(|inner| self.replace(inner, encoded)),
            Value::Array(items) => items.iter_mut().for_each(|inner| self.replace(inner, encoded)),
            Value::Null => {}
            value => {
                let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
                self.originals.learn(&json!({"data": text}));
                *value = match BASE64_STANDARD.decode(&text).ok().filter(|_| encoded) {
                    Some(bytes) => BASE64_STANDARD.encode(self.of(&bytes)).into(),
                    None => self.of(text.as_bytes()).into(),
                };
            }
        }
    }

    /// A Secret, a TokenRequest, or a patch to a Secret.
    fn in_body(&mut self, body: &mut Value) {
        for operation in body.as_array_mut().into_iter().flatten() {
            let path = operation["path"].as_str().unwrap_or_default().to_owned();
            if let Some(value) = operation.get_mut("value").filter(|_| !path.starts_with("/metadata/")) {
                self.replace(value, path.starts_with("/data"));
            }
        }
        for (path, encoded) in SECRET_PARTS {
            body.pointer_mut(path).into_iter().for_each(|part| self.replace(part, encoded));
        }
    }

    fn in_object(&mut self, object: &mut Object) -> Result<()> {
        let mut tree = object.to_tree()?;
        self.in_body(&mut tree);
        Object::from_tree(&tree).map(|stripped| *object = stripped)
    }

    fn in_message(&mut self, headers: &mut [(String, String)], body: &mut Vec<u8>) {
        for (_, value) in headers.iter_mut().filter(|(name, _)| !name.eq_ignore_ascii_case("content-type")) {
            *value = self.of(value.as_bytes());
        }
        if !body.is_empty() {
            *body = self.of(body).into();
        }
    }
}

impl Recording {
    /// Leaves out the data of Secrets, tokens, and the content of outside calls.
    pub fn without_secrets(mut self) -> Result<Self> {
        let (mut stand_ins, mut may_have_sent_one) = (StandIns::default(), false);
        if self.setup.manifest.subject.kind().is_secret() {
            stand_ins.in_object(&mut self.input.subject)?;
        }
        for exchange in &mut self.exchanges {
            let mut is_secret = exchange.ask.kind().is_some_and(|kind| kind.is_secret());
            match &mut exchange.ask {
                Ask::Write(write) => {
                    is_secret |= write.subresource.as_deref() == Some("token");
                    if let (Verb::Create(body) | Verb::Patch { body, .. }, true) = (&mut write.verb, is_secret) {
                        stand_ins.in_body(body);
                        may_have_sent_one = true;
                    }
                }
                Ask::Call(Call::Send(request)) => {
                    request.url = request.place().into();
                    stand_ins.in_message(&mut request.headers, &mut request.body);
                    may_have_sent_one = true;
                }
                _ => {}
            }
            match &mut exchange.reply {
                Reply::Objects(objects) if is_secret => {
                    objects.iter_mut().try_for_each(|whole| stand_ins.in_object(&mut whole.0))?;
                }
                Reply::Error(error) if is_secret => *error = crate::redact::secret_refusal(error.clone()),
                Reply::Response(response) => stand_ins.in_message(&mut response.headers, &mut response.body),
                _ => {}
            }
        }
        self.withheld = may_have_sent_one || !stand_ins.numbers.is_empty();
        if !self.withheld {
            return Ok(self);
        }
        // A generated password follows from the seed, and a weak one can be guessed from a fingerprint.
        self.input.seed = if may_have_sent_one { [0; 32] } else { self.input.seed };
        self.input.memo = Memo::default();
        let unwritable =
            |error: serde_json::Error| HostError::bad_request(format!("cannot mask the recording: {error}"));
        let mut tree = serde_json::to_value(&self).map_err(unwritable)?;
        for part in ["/exchanges", "/input/subject", "/setup/config"] {
            tree.pointer_mut(part).into_iter().for_each(|part| stand_ins.originals.mask_tree(part));
        }
        serde_json::from_value(tree).map_err(unwritable)
    }
}
