//! Where a file or a repository is: on this machine, or at a URL.

use std::fmt;
use std::path::{Path, PathBuf};

use modelcut_io::Error;

use crate::Digest;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Path(PathBuf),
    Url(String),
}

impl Location {
    /// Tells the two apart as git does: a colon before any slash makes an address. A path is within `folder`.
    pub fn of_repository(text: &str, folder: &Path) -> Self {
        let is_address = text.split('/').next().is_some_and(|start| start.contains(':'));
        if is_address { Self::Url(text.to_owned()) } else { Self::Path(folder.join(text)) }
    }

    /// Refuses a file that was `found` here with another digest than its pin.
    pub fn check_pin(&self, found: Digest, pin: Option<Digest>) -> Result<(), Error> {
        let Some(pin) = pin.filter(|pin| *pin != found) else { return Ok(()) };
        let cause = format!("its sha256 is {found}, not the pinned {pin}");
        Err(Error::new(self, cause, "if the change is meant, update the pin"))
    }
}

/// Without a URL's password or query, so it may go into a report.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Url(url) => f.write_str(&redact(url)),
        }
    }
}

/// A URL without its credentials and query, either of which may hold a token.
pub fn redact(url: &str) -> String {
    let plain = |text: &str| text.split(['?', '#']).next().unwrap_or_default().to_owned();
    let Some((scheme, rest)) = url.split_once("://") else { return plain(url) };
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    // A password that holds one of those ends the authority early, at something that is no port.
    let after_colon = authority.rsplit(['@', ']']).next().and_then(|host| host.split_once(':'));
    let is_cut = after_colon.is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let start = if is_cut { rest } else { authority }.rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", plain(&rest[start..]))
}

/// Whether `text` is an http or https URL with a host.
pub(crate) fn is_web_address(text: &str) -> bool {
    let address = redact(text).to_lowercase();
    let rest = address.strip_prefix("https://").or(address.strip_prefix("http://"));
    let host = rest.and_then(|rest| rest.split('/').next());
    host.is_some_and(|host| host.contains(char::is_alphanumeric) && !host.contains(char::is_whitespace))
}

/// The value of a `url` key, if something could be downloaded from it.
pub(crate) fn download_url(text: &str) -> Result<String, crate::Advice> {
    let url = Some(text.trim().to_owned()).filter(|url| is_web_address(url));
    url.ok_or(("this is not an http or https URL", "write the whole address, or give a file as `path`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_credentials_and_the_query_are_left_out() {
        for credentials in ["", "secret@", "me:secret@", "me:sec/ret@", "me:sec#ret@", "me:sec@ret@"] {
            assert_eq!(redact(&format!("https://{credentials}example.com/a?key=secret")), "https://example.com/a");
        }
        for url in ["https://example.com:8080/@scope/a", "http://[::1]:80/a@1", "file:///a/b@1"] {
            assert_eq!(redact(url), url);
        }
    }
}
