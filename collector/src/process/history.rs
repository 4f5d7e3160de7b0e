use std::sync::Arc;

use super::{AddressSpace, Mapping};
use crate::HashMap;

/// One address space from its fork or exec on. A child shares its parent's until either maps.
struct Image {
    since: u64,
    space: Arc<AddressSpace>,
}

/// The address spaces behind each PID over time, through fork, exec and the reuse of PIDs.
/// Changes must arrive in the order of their times; lookups may come in any order.
#[derive(Default)]
pub struct Processes {
    images: HashMap<u32, Vec<Image>>,
}

impl Processes {
    pub fn fork(&mut self, parent: u32, child: u32, time: u64) {
        let inherited = self.images.get(&parent).and_then(|images| images.last());
        let space = inherited.map(|image| Arc::clone(&image.space)).unwrap_or_default();
        self.images.entry(child).or_default().push(Image { since: time, space });
    }

    pub fn exec(&mut self, pid: u32, time: u64) {
        self.images.entry(pid).or_default().push(Image { since: time, space: Arc::default() });
    }

    /// Returns whether some address changed its meaning.
    pub fn map(&mut self, pid: u32, mapping: Mapping, time: u64) -> bool {
        let images = self.images.entry(pid).or_default();
        if images.is_empty() {
            images.push(Image { since: 0, space: Arc::default() });
        }
        let last = images.len() - 1;
        Arc::make_mut(&mut images[last].space).map(mapping, time)
    }

    pub fn at(&self, pid: u32, time: u64) -> Option<&AddressSpace> {
        let images = self.images.get(&pid)?;
        let started = images.partition_point(|image| image.since <= time);
        Some(&images[started.checked_sub(1)?].space)
    }

    pub fn remove(&mut self, pid: u32) {
        self.images.remove(&pid);
    }

    /// Drops what no lookup at `time` or later can need.
    pub fn forget_before(&mut self, pid: u32, time: u64) {
        let Some(images) = self.images.get_mut(&pid) else {
            return;
        };
        images.drain(..images.partition_point(|image| image.since <= time).saturating_sub(1));
        for space in images.iter_mut().filter_map(|image| Arc::get_mut(&mut image.space)) {
            space.forget_before(time);
        }
    }
}
