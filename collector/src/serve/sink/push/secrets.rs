//! The credentials of a request, and keeping them out of the log.

use std::sync::Mutex;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};

use super::settings::Settings;
use crate::serve::{lock, token};

const MAX_LOGGED_CHARACTERS: usize = 400;
/// Shorter words of a header or a URL are no secrets, and hiding them would garble the message.
const SHORTEST_SECRET: usize = 4;

pub struct Secrets {
    /// The last that could be read.
    token: Mutex<Option<String>>,
}

impl Secrets {
    pub fn new(settings: &Settings) -> Self {
        Self { token: Mutex::new(settings.first_token.clone()) }
    }

    /// A mounted secret is replaced when it is rotated. A pipe can be read only once.
    pub fn refresh(&self, settings: &Settings) {
        match settings.token_file.as_deref().filter(|path| path.is_file()).map(token::read) {
            Some(Ok(token)) => *lock(&self.token) = Some(token),
            Some(Err(error)) => tracing::warn!(%error, "the old token for pushing stays in use"),
            None => {}
        }
    }

    /// With a user in the URL, the token is that user's password. A header that was given wins.
    pub fn headers(&self, settings: &Settings) -> Result<HeaderMap> {
        let (mut headers, token) = (settings.headers.clone(), lock(&self.token).clone());
        let authorization = match (&settings.user, settings.password.clone().or(token)) {
            (Some(user), password) => {
                let pair = format!("{user}:{}", password.unwrap_or_default());
                Some(format!("Basic {}", BASE64_STANDARD.encode(pair)))
            }
            (None, token) => token.map(|token| format!("Bearer {token}")),
        };
        if let Some(text) = authorization {
            headers.entry(AUTHORIZATION).or_insert(HeaderValue::try_from(text)?);
        }
        headers.values_mut().for_each(|value| value.set_sensitive(true));
        Ok(headers)
    }

    /// A backend may repeat in its answer what it was sent.
    pub fn hide(&self, text: &str, settings: &Settings, sent: &HeaderMap) -> String {
        let values = sent.values().filter_map(|value| value.to_str().ok());
        let words = values.flat_map(|value| value.split([' ', ';', ',', '=']).chain([value]));
        let given = words.chain(settings.private_parts()).map(String::from);
        let given = given.filter(|it| it.len() >= SHORTEST_SECRET);
        let secrets = given.chain(lock(&self.token).clone()).chain(settings.password.clone());
        let mut secrets: Vec<_> = secrets.filter(|it| !it.is_empty()).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let hidden = secrets.iter().fold(text.to_owned(), |text, it| text.replace(it, "[hidden]"));
        hidden.chars().take(MAX_LOGGED_CHARACTERS).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::serve::PushArgs;

    #[test]
    fn an_echo_of_the_request_is_hidden() {
        let args = PushArgs {
            push_otlp: Some("http://a/in-path?key=cGFkZGVk==".into()),
            ..PushArgs::default()
        };
        let variable = |name: &str| {
            (name == "OTEL_EXPORTER_OTLP_HEADERS").then(|| "cookie=id=in-cookie; a=b".into())
        };
        let settings = Settings::all(&args, &variable).unwrap().remove(0);
        let echo =
            "POST /in-path/v1development/profiles?key=cGFkZGVk== id=in-cookie; a=b, in-cookie";
        assert_eq!(
            Secrets::new(&settings).hide(echo, &settings, &settings.headers),
            "POST /[hidden]/v1development/profiles?key=[hidden] [hidden], [hidden]"
        );
    }
}
