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
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let text = Text::from(text);
            self.texts.insert(text.clone());
            text
        })
    }

    pub fn attachments(&mut self, all: impl Iterator<Item = Attachment>) -> Arc<[Attachment]> {
        let all = Arc::from_iter(all);
        self.attachments.get(&all).cloned().unwrap_or_else(|| {
            self.attachments.insert(Arc::clone(&all));
            all
        })
    }

    pub fn named(&mut self, id: &str, name: &str) -> Arc<Named> {
        let named = Named::new(self.text(id), self.text(name));
        self.named.get(&named).cloned().unwrap_or_else(|| {
            let named = Arc::new(named);
            self.named.insert(Arc::clone(&named));
            named
        })
    }
}
