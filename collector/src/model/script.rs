//! The frames of interpreted languages in a recording. They lie beside a sample's chain, not in it,
//! since the repair takes every entry of a chain for machine code.

use crate::model::Id;
use crate::model::{Symbol, Table};

/// A JavaScript function without a name, as in Node's own profiles. `:` and its line follow, since a
/// file has many.
pub(crate) const ANONYMOUS: &str = "(anonymous)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Python,
    Java,
    JavaScript,
}

impl Language {
    /// The spelling in JSON and in saved profiles.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Java => "java",
            Self::JavaScript => "javascript",
        }
    }

    /// The name of the native frames in the code that its runtime generates.
    pub(crate) const fn generated_code(self) -> Option<&'static str> {
        match self {
            Self::Python => None,
            Self::Java => Some("[jvm]"),
            Self::JavaScript => Some("[v8]"),
        }
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        [Self::Python, Self::Java, Self::JavaScript]
            .into_iter()
            .find(|language| language.name() == name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ScriptStack {
    pub language: Language,
    /// A script's call makes no native frame, so the native stack does not show one in the skid.
    pub calls_inline: bool,
    /// The runtime's own walk has found the caller of the top user frame.
    pub knows_first_caller: bool,
    /// Innermost first.
    pub frames: Box<[HostedFrame]>,
    /// What the top frame ran at the sample IP, if the skid is known to have stayed within it.
    pub sampled: Option<Box<[Id<Symbol>]>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HostedFrame {
    /// One of [`Scripts::symbols`].
    pub symbol: Id<Symbol>,
    /// How many frames of the interrupt's stack lie outside the one that runs it. `None` if that
    /// one is beyond the end of the chain.
    pub host: Option<u16>,
}

#[derive(Default)]
pub(crate) struct Scripts {
    pub symbols: Table<Symbol>,
    pub stacks: Table<ScriptStack>,
}
