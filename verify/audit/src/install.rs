//! Follows the pins of packages that download their libraries when they are installed.
//!
//! Addresses come from this file or from the user, never from the audited package.

use std::ops::Range;
use std::{env, thread};

use modelcut_fetch::{Fetched, Fetcher, redact};
use modelcut_manifests::Digest;

use crate::contents::joined;
use crate::metadata::{Artifact, Distribution};
use crate::paths::is_plain;
use crate::{EXECUTORCH, Facts, GGML};

/// What react-native-executorch's installer fetches, but for the headers: each part, and which of `TARGETS` have it.
const PARTS: [(&str, Range<usize>); 6] =
    [("core", 0..3), ("xnnpack", 0..3), ("vulkan", 0..2), ("opencv", 0..2), ("coreml", 2..3), ("mlx", 2..3)];
const TARGETS: [&str; 3] = ["android-arm64-v8a", "android-x86_64", "ios"];

/// Where the things that a target names come from.
pub struct Sources<'a> {
    pub fetcher: &'a Fetcher<'a>,
    /// Stands in for the release that a package downloads its libraries from at install.
    pub native_libs_url: Option<String>,
    /// If not, such libraries, and what a lock file takes from a URL, leave their checks unknown.
    pub follow_pins: bool,
}

impl<'a> Sources<'a> {
    /// Takes `RNET_BASE_URL` as react-native-executorch's installer does.
    pub fn new(fetcher: &'a Fetcher<'a>) -> Self {
        let native_libs_url = env::var("RNET_BASE_URL").ok().filter(|url| !url.is_empty());
        Self { fetcher, native_libs_url, follow_pins: true }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Release {
    pub component: &'static str,
    /// The release that holds the assets.
    pub tag: String,
    /// `None` for a fork, whose releases could be anywhere.
    repository: Option<&'static str>,
    /// Each with its digest, unless that is published beside it.
    assets: Vec<(String, Option<Digest>)>,
}

/// An asset's name, and its file or why there is none.
pub type Download = (String, Result<Fetched, String>);

impl Release {
    pub fn of(package: &Distribution, artifacts: Option<&Vec<Artifact>>) -> Option<Self> {
        let repository = |name, repository| (package.name == name).then_some(repository);
        if let Some(version) = &package.native_libs_version {
            let assets = |(part, targets): (&'static str, Range<usize>)| {
                targets.map(move |at| format!("{part}-{}.tar.gz", TARGETS[at]))
            };
            return Some(Self {
                component: EXECUTORCH,
                tag: format!("v{version}-libs"),
                repository: repository("react-native-executorch", "software-mansion/react-native-executorch"),
                assets: PARTS.into_iter().flat_map(assets).map(|name| (name, None)).collect(),
            });
        }
        Some(Self {
            component: GGML,
            tag: format!("v{}", package.version),
            repository: repository("llama.rn", "mybigday/llama.rn"),
            assets: artifacts?.iter().map(|artifact| (artifact.asset_name.clone(), Some(artifact.sha256))).collect(),
        })
    }

    /// What `binaries` lack of what the name of their `asset` promises. Without it, another asset would vouch.
    pub fn lack(&self, asset: &str, binaries: &[Facts]) -> Option<String> {
        let holds = |backend| binaries.iter().any(|binary| binary.holds(self.component, backend));
        let lack = match asset.split('-').next().filter(|_| self.component == EXECUTORCH) {
            Some("core") if !holds(None) => "no core of executorch".to_owned(),
            Some(backend @ ("vulkan" | "xnnpack")) if !holds(Some(backend)) => format!("no {backend} backend"),
            _ if binaries.is_empty() => "no binary".to_owned(),
            None if !binaries.iter().any(|it| it.parts.contains_key(self.component)) => {
                format!("no {}", self.component)
            }
            _ => return None,
        };
        Some(format!("it holds {lack} that could be recognised"))
    }

    /// Fails if there is nowhere to look, or nothing there answers.
    pub fn download(&self, sources: &Sources) -> Result<Vec<Download>, String> {
        let mut names = self.assets.iter().map(|(name, _)| name).chain([&self.tag]);
        let base = match (&sources.native_libs_url, self.repository) {
            _ if !sources.follow_pins => return Err("following pins is turned off by --no-follow".to_owned()),
            _ if !(1..=32).contains(&self.assets.len()) || !names.all(|name| is_plain(name)) => {
                return Err("its pin does not name a release's files".to_owned());
            }
            (Some(url), _) => url.trim_end_matches('/').to_owned(),
            (None, Some(repository)) => format!("https://github.com/{repository}/releases/download/{}", self.tag),
            (None, None) => return Err("it is a fork, so set RNET_BASE_URL to where they are".to_owned()),
        };
        // Side by side, so that a host that is down costs one round of retries.
        let downloads: Vec<Download> = thread::scope(|scope| {
            let start = |(name, digest): &(String, Option<Digest>)| {
                let (url, digest) = (format!("{base}/{name}"), *digest);
                (name.clone(), scope.spawn(move || fetch(sources, &url, digest)))
            };
            let threads: Vec<_> = self.assets.iter().map(start).collect();
            threads.into_iter().map(|(name, thread)| (name, joined(thread))).collect()
        });
        match downloads.first() {
            Some((_, Err(cause))) if downloads.iter().all(|(_, file)| file.is_err()) => {
                Err(format!("{cause}; RNET_BASE_URL or --native-libs-url names another address"))
            }
            _ => Ok(downloads),
        }
    }
}

fn fetch(sources: &Sources, url: &str, digest: Option<Digest>) -> Result<Fetched, String> {
    let digest = match digest {
        Some(digest) => digest,
        None => {
            let url = format!("{url}.sha256");
            // The installer compares the whole text, so it too would refuse `sha256sum`'s two columns.
            let text = sources.fetcher.text(&url).map_err(|error| error.cause)?;
            text.parse().map_err(|_| format!("{}: does not hold a bare sha256 digest", redact(&url)))?
        }
    };
    sources.fetcher.url(url, Some(digest)).map_err(|error| error.cause)
}
