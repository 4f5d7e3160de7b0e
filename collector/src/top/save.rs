//! Saves what the screen shows to a new file.

use std::path::Path;

use anyhow::{Context, Result};

use crate::format::Options;
use crate::model::Profile;
use crate::sys::user::{Account, InvokingUser};
use crate::view::Format;
use crate::view::file::OutputFile;

/// The first of `top-1.pb.gz`, `top-2.pb.gz` and so on that the working directory lacks.
pub fn free_name() -> String {
    let name = |number: u32| format!("top-{number}.pb.gz");
    let is_free = |name: &String| Path::new(name).symlink_metadata().is_err();
    (1..10_000).map(name).find(is_free).unwrap_or_else(|| name(1))
}

/// Returns what to tell the user.
pub fn save(profile: &Profile, path: &Path) -> Result<String> {
    let format = Format::of(path)?;
    let create = || OutputFile::create(path, |out| format.write(profile, &Options::default(), out));
    // sudo's policy never sees a name that is typed here, so root's rights must not serve it.
    match InvokingUser::from_sudo().map(Account::of) {
        Some(caller) => {
            caller.with_file_rights(create).context("cannot act as sudo's caller")??
        }
        None => create()?,
    }
    Ok(format!("saved {}", path.display()))
}
