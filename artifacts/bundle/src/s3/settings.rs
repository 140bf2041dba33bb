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
        let named = variable("AWS_PROFILE").or_else(|| variable("AWS_DEFAULT_PROFILE"));
        let (name, config) = (named.as_deref().unwrap_or("default"), file("AWS_CONFIG_FILE", "config")?);
        let sections =
            [&config, &file("AWS_SHARED_CREDENTIALS_FILE", "credentials")?].map(|it| section(it, "profile", name));
        // What is not found may have named another store than Amazon's.
        let absent = |title| Error::new(config.name(), format!("has no [{title}]"), "add it, or correct its name");
        if named.is_some() && sections.iter().all(Option::is_none) {
            return Err(absent(format!("profile {name}")));
        }
        let mut profile = BTreeMap::from_iter(sections.into_iter().flatten().flatten());
        if let Some(name) = profile.get("services").cloned() {
            profile.extend(section(&config, "services", &name).ok_or_else(|| absent(format!("services {name}")))?);
        }
        let setting =
            |variables: &[&str], key| variables.iter().find_map(|it| variable(it)).or(profile.get(key).cloned());

        let endpoint = setting(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"], "s3.endpoint_url");
        let endpoint = endpoint.or_else(|| setting(&[], "endpoint_url"));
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

/// One that is not there says nothing.
fn file(variable_name: &str, name: &str) -> Result<Document, Error> {
    let path = variable(variable_name).unwrap_or_else(|| format!("~/.aws/{name}"));
    let full =
        path.strip_prefix("~/").zip(dirs::home_dir()).map_or(PathBuf::from(&path), |(rest, home)| home.join(rest));
    Ok(if full.is_file() { Document::read(&full)? } else { Document::new(path, "") })
}

/// The keys under `[NAME]` or `[KIND NAME]`. One that is indented below a key without a value is `OUTER.KEY`.
fn section(file: &Document, kind: &str, name: &str) -> Option<BTreeMap<String, String>> {
    let (mut keys, mut is_within, mut outer) = (None, false, None::<(String, usize)>);
    for line in file.text().split(['\r', '\n']).filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        if let Some((title, _)) = line.trim_start().strip_prefix('[').and_then(|line| line.split_once(']')) {
            let rest = title.trim().split_once(char::is_whitespace).filter(|it| it.0 == kind).map_or(title, |it| it.1);
            (is_within, outer) = (rest.trim().trim_matches(['"', '\'']) == name, None);
            keys = keys.or(is_within.then(BTreeMap::new));
        } else if let Some(((key, value), keys)) = line.split_once(['=', ':']).zip(keys.as_mut()).filter(|_| is_within)
        {
            let (key, indent) = (key.trim().to_lowercase(), line.len() - line.trim_start().len());
            outer = outer.filter(|(_, depth)| indent > *depth);
            // No setting that is read here has a space, and a comment may follow one.
            match (value.split_whitespace().next().filter(|word| !word.starts_with(['#', ';'])), &outer) {
                (None, _) => outer = outer.or(Some((key, indent))),
                (Some(value), Some((outer, _))) => _ = keys.insert(format!("{outer}.{key}"), value.to_owned()),
                (Some(value), None) => _ = keys.insert(key, value.to_owned()),
            }
        }
    }
    keys
}
