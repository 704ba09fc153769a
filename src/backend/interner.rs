//! Keeps one copy of each value that many machines of a listing have in common.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::model::{Attachment, Named, Text};

#[derive(Default)]
pub struct Interner {
    texts: BTreeSet<Text>,
    named: BTreeSet<Arc<Named>>,
    attachments: BTreeSet<Arc<[Attachment]>>,
}

impl Interner {
    pub fn text(&mut self, text: &str) -> Text {
        if let Some(shared) = self.texts.get(text) {
            return shared.clone();
        }

        let text = Text::from(text);
        self.texts.insert(text.clone());
        text
    }

    pub fn attachments(&mut self, all: impl Iterator<Item = Attachment>) -> Arc<[Attachment]> {
        let all = Arc::from_iter(all);
        if let Some(shared) = self.attachments.get(&all) {
            return Arc::clone(shared);
        }

        self.attachments.insert(Arc::clone(&all));
        all
    }

    pub fn named(&mut self, id: &str, name: &str) -> Arc<Named> {
        let named = Named::new(self.text(id), self.text(name));
        if let Some(shared) = self.named.get(&named) {
            return Arc::clone(shared);
        }

        let named = Arc::new(named);
        self.named.insert(Arc::clone(&named));
        named
    }
}
