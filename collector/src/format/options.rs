use std::borrow::Cow;

use crate::model::{Group, Profile, Selection, View};

/// How stacks are shown, in every output that shows them.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub view: View,
    pub group_by: Vec<Group>,
    pub no_inline: bool,
    pub idle: bool,
    pub for_pyroscope: bool,
    pub interpreter_frames: bool,
}

impl Options {
    pub fn selection(&self, event: u16) -> Selection<'static> {
        let (view, idle, inlined) = (self.view, self.idle, !self.no_inline);
        Selection { event, view, idle, inlined, roots: &[], leaf_first: false }
    }

    /// What the report and the flame graph show of `profile`.
    pub(crate) fn visible<'a>(&self, profile: &'a Profile) -> Cow<'a, Profile> {
        if self.interpreter_frames { Cow::Borrowed(profile) } else { profile.without_interpreter() }
    }

    /// What stacks are put under: thread names, unless other groups were asked for.
    pub(crate) fn roots(&self) -> Vec<Group> {
        self.chosen_roots().unwrap_or_else(|| vec![Group::Thread])
    }

    pub(crate) fn chosen_roots(&self) -> Option<Vec<Group>> {
        let mut roots = self.group_by.clone();
        roots.retain(|group| !matches!(group, Group::Symbol | Group::Module));
        Some(roots).filter(|roots| !roots.is_empty())
    }
}
