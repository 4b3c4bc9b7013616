//! Broadcast sides that an executor keeps from one task to the next, which would otherwise fetch and index them again.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::Broadcast;

/// Longer than an executor waits for its next task.
const LINGER: Duration = Duration::from_millis(100);

/// Each with the id of its join, which is the same in all of a stage's tasks.
static KEPT: Mutex<Vec<(u64, Weak<Broadcast>)>> = Mutex::new(Vec::new());

pub(crate) fn find(id: u64) -> Option<Arc<Broadcast>> {
    KEPT.lock().iter().filter(|(own, _)| *own == id).find_map(|(_, side)| side.upgrade())
}

/// While it lives, and a moment longer, the side can be found.
pub(crate) struct Keeper(Arc<Broadcast>);

impl Keeper {
    pub fn new(id: u64, side: &Arc<Broadcast>) -> Self {
        let mut kept = KEPT.lock();
        kept.retain(|(own, side)| *own != id && side.strong_count() > 0);
        kept.push((id, Arc::downgrade(side)));
        Self(Arc::clone(side))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let side = Arc::clone(&self.0);
        // Without a thread, the next task builds its own.
        drop(std::thread::Builder::new().spawn(move || {
            std::thread::sleep(LINGER);
            drop(side);
        }));
    }
}
