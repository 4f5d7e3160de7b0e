//! The viewer: one page that holds its script and its profile. The script's source is in
//! `collector/viewer`, whose `data.ts` reads what `data.rs` writes.

mod compared;
mod data;
mod recorded;
mod summary;

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};

pub(crate) use self::data::Data;
use super::diff::Diff;
use super::gzipped;
use crate::format::Options;
use crate::model::Profile;
use crate::text::markup;

const SCRIPT: &str = include_str!("../../../viewer/viewer.js");
const STYLE: &str = include_str!("../../../viewer/viewer.css");

/// Where the page is, and what it starts with.
#[derive(Clone, Copy)]
pub(crate) enum Page<'a> {
    File(&'a Data),
    Served(&'a Data),
    /// The server wants its token first.
    Locked {
        was_wrong: bool,
    },
}

pub(crate) fn write(profile: &Profile, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    Page::File(&Data::of_profile(profile, options)).write(out)
}

pub(crate) fn write_diff(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    Page::File(&Data::of_diff(diff)).write(out)
}

/// Only our own script may run, should a name ever be taken for markup.
pub(crate) fn security_policy(is_served: bool) -> String {
    format!(
        "default-src 'none'; script-src 'sha256-{}'; style-src 'unsafe-inline'; img-src data:; \
         form-action 'none'; base-uri 'none'{}",
        BASE64_STANDARD.encode(digest(&SHA256, SCRIPT.as_bytes())),
        if is_served { "; connect-src 'self'; frame-ancestors 'none'" } else { "" },
    )
}

impl Page<'_> {
    pub fn write(self, out: &mut dyn Write) -> io::Result<()> {
        let (source, data) = match self {
            Self::File(data) => ("file", Some(data)),
            Self::Served(data) => ("server", Some(data)),
            Self::Locked { was_wrong: false } => ("no-token", None),
            Self::Locked { was_wrong: true } => ("wrong-token", None),
        };
        let title = data.map_or("collector".into(), |data| markup(&data.header.title));
        writeln!(out, "<!DOCTYPE html>\n<html lang=en><meta charset=utf-8>")?;
        if let Self::File(_) = self {
            let policy = security_policy(false);
            writeln!(out, r#"<meta http-equiv=Content-Security-Policy content="{policy}">"#)?;
        }
        write!(
            out,
            r#"<meta name=viewport content="width=device-width"><title>{title}</title>
<link rel=icon href="data:,"><style>{STYLE}</style>
<body data-source={source}><noscript><h1>{title}</h1>{without_script}</noscript>
<script id=profile type=application/gzip>{profile}</script>
<script>{SCRIPT}</script></html>
"#,
            without_script = match (self, data) {
                (_, Some(data)) => summary::html(&data.header),
                (Self::Locked { was_wrong: true }, _) => "That token is wrong.".into(),
                _ => "This server needs its token.".into(),
            },
            profile = data.map_or(Ok(String::new()), |it| gzipped::text(|out| it.encode(out)))?,
        )
    }
}
