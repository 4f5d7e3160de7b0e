//! Data for a script, inside a page.

use std::io::{self, BufWriter, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;

pub(super) fn bytes(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Vec<u8>> {
    let mut out = BufWriter::new(GzEncoder::new(Vec::new(), Compression::new(5)));
    write(&mut out)?;
    out.into_inner()?.finish()
}

/// In base64, which holds nothing that HTML or XML would take for markup.
pub(super) fn text(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<String> {
    Ok(BASE64_STANDARD.encode(bytes(write)?))
}
