//! A token from a file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

const MAX_BYTES: usize = 4096;

pub fn read(path: &Path) -> Result<String> {
    let mut content = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut content)?;
    let text = encoding_rs::UTF_8.decode(&content).0;
    let token = text.trim();
    ensure!(
        !token.is_empty(),
        "it is empty; put the token in it, or make one with `openssl rand -hex 32`"
    );
    ensure!(
        content.len() <= MAX_BYTES && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "it must hold one word of printable ASCII, of at most {MAX_BYTES} bytes"
    );
    Ok(token.into())
}
