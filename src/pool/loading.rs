//! A page on its way into a frame.

use super::guard::Pin;
use super::page::{Page, PageId};
use super::participant::Active;
use super::table::Partition;

/// A frame that has its page's id but not yet its contents. If the read fails or panics, the frame is
/// freed before anyone can lock it and see half a page (rule 5).
pub struct Loading<'a, 'b> {
    active: &'b Active<'a>,
    pub id: PageId,
    /// Taken by `finish`.
    pin: Option<Pin<'a>>,
}

impl<'a, 'b> Loading<'a, 'b> {
    pub fn new(active: &'b Active<'a>, id: PageId, pin: Pin<'a>) -> Self {
        Self { active, id, pin: Some(pin) }
    }

    pub fn page_mut(&mut self) -> &mut Page {
        self.pin.as_mut().expect("not yet finished").page_mut()
    }

    pub fn finish(mut self) -> Pin<'a> {
        self.active.0.slot().reads.add(1);
        self.pin.take().expect("not yet finished")
    }
}

impl Drop for Loading<'_, '_> {
    fn drop(&mut self) {
        if let Some(pin) = &self.pin {
            Partition::of(self.active, self.id).remove(self.id, pin);
            self.active.0.note_free(pin.frame());
        }
    }
}
