//! Where the store is and who asks, from the variables and files that AWS's own tools read.
//!
//! Nothing here uses the network: no instance's metadata is asked for credentials, and no helper is started.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use modelcut_fetch::http::Request;
use modelcut_io::Error;
use modelcut_manifests::document::Document;
use reqwest::Url;
use rusty_s3::Credentials;

pub(super) struct Settings {
    /// `None` for Amazon's own.
    pub endpoint: Option<Url>,
    pub region: String,
    pub credentials: Option<Credentials>,
}

impl Settings {
    pub fn from_env() -> Result<Self, Error> {
        let name = variable("AWS_PROFILE").unwrap_or_else(|| "default".to_owned());
        let mut profile = section(file("AWS_CONFIG_FILE", "config"), &name)?;
        profile.extend(section(file("AWS_SHARED_CREDENTIALS_FILE", "credentials"), &name)?);
        let setting =
            |variables: &[&str], key| variables.iter().find_map(|name| variable(name)).or(profile.get(key).cloned());

        let endpoint = setting(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"], "endpoint_url");
        let bad_endpoint = |_| Error::new("AWS_ENDPOINT_URL", "not an http or https URL", "correct it or unset it");
        Ok(Self {
            endpoint: endpoint.map(|url| Request::parse(&url).map(|it| it.url)).transpose().map_err(bad_endpoint)?,
            region: setting(&["AWS_REGION", "AWS_DEFAULT_REGION"], "region").unwrap_or_else(|| "us-east-1".to_owned()),
            credentials: credentials(|key| variable(&key.to_uppercase()))
                .or_else(|| credentials(|key| profile.get(key).cloned())),
        })
    }
}

/// All their parts come from one place.
fn credentials(get: impl Fn(&str) -> Option<String>) -> Option<Credentials> {
    let (key, secret) = (get("aws_access_key_id")?, get("aws_secret_access_key")?);
    Some(match get("aws_session_token") {
        Some(token) => Credentials::new_with_token(key, secret, token),
        None => Credentials::new(key, secret),
    })
}

/// A secret that was pasted into CI often ends in a newline.
fn variable(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

fn file(variable_name: &str, name: &str) -> Option<PathBuf> {
    variable(variable_name).map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".aws").join(name)))
}

/// The keys under `[NAME]` or `[profile NAME]`.
fn section(file: Option<PathBuf>, name: &str) -> Result<BTreeMap<String, String>, Error> {
    let Some(file) = file.filter(|file| file.is_file()) else { return Ok(BTreeMap::new()) };
    let (mut keys, mut is_within) = (BTreeMap::new(), false);
    for line in Document::read(&file)?.text().lines().map(str::trim) {
        if let Some((title, _)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
            is_within = title.trim().trim_start_matches("profile ").trim() == name;
        } else if let Some((key, value)) =
            line.split_once('=').filter(|(_, value)| is_within && !value.trim().is_empty())
        {
            keys.insert(key.trim().to_lowercase(), value.trim().to_owned());
        }
    }
    Ok(keys)
}
