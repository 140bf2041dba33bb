//! Packs built targets as react-native-executorch downloads them: tarballs, each with its bare digest beside it.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use modelcut_fetch::{Bucket, Fetcher};
use modelcut_formats::archive::pack_tarball;
use modelcut_io::progress::{Silent, Unit};
use modelcut_io::{AtPath, Error, disk};
use modelcut_manifests::Digest;
use modelcut_manifests::recipe::Layout;

use super::{Built, pattern};

const PACKS: Bucket = Bucket::new("packs", 2);

/// The installer fetches these only if the app opts in. Each takes the outputs whose path has one of its words.
const OPTIONAL: [(&str, &[&str]); 5] = [
    ("xnnpack", &["libxnnpack_executorch_backend.", "XnnpackBackend.xcframework/"]),
    ("vulkan", &["libvulkan_executorch_backend."]),
    ("coreml", &["CoreMLBackend.xcframework/"]),
    ("mlx", &["MLXBackend.xcframework/", "mlx.metallib"]),
    ("opencv", &["opencv/", "opencv-third-party/"]),
];

/// The files of each tarball, by their paths in it.
type Assets = BTreeMap<String, BTreeMap<String, PathBuf>>;

/// Every file to put on the download server, by its name.
pub fn pack(layout: Layout, builds: &[&Built], fetcher: &Fetcher) -> Result<BTreeMap<String, PathBuf>, Error> {
    let key =
        super::entry::key((layout, Vec::from_iter(builds.iter().map(|built| (&built.receipt.target, built.id())))));
    let folder = fetcher.cache.entry(PACKS, key, fetcher.progress, |folder| {
        let _task = fetcher.progress.start(&format!("Packing for {layout}"), None, Unit::Steps);
        for (asset, files) in assets(builds)? {
            let (tarball, checksum) =
                (folder.join(format!("{asset}.tar.gz")), folder.join(format!("{asset}.tar.gz.sha256")));
            pack_tarball(&tarball, &files)?;
            // The installer compares the whole file, so `sha256sum`'s file name must not follow.
            fs::write(&checksum, format!("{}\n", disk::sha256(&tarball, &Silent)?)).at(&checksum)?;
        }
        Ok::<(), Error>(())
    })?;
    Ok(pattern::files(&folder, "*.tar.gz*"))
}

fn assets(builds: &[&Built]) -> Result<Assets, Error> {
    let mut assets = Assets::new();
    let mut headers: BTreeMap<&str, Digest> = BTreeMap::new();
    for Built { folder, receipt } in builds {
        let abi = receipt.target.strip_prefix("android-");
        let core = if abi.is_some() { "lib/libexecutorch.so" } else { "ExecutorchLib.xcframework/" };
        if !receipt.outputs.keys().any(|name| name.starts_with(core)) {
            let cause = format!("has no {core}, which the app links");
            return Err(Error::new(receipt.label(), cause, "give the runtime's core that place in `outputs`"));
        }
        for (name, record) in &receipt.outputs {
            let (asset, path) = if name.starts_with("include/") {
                if *headers.entry(name).or_insert(record.sha256) != record.sha256 {
                    let cause = format!("its {name} differs from another target's, and all share one set of headers");
                    return Err(Error::new(receipt.label(), cause, "keep that header in one target's `outputs` only"));
                }
                ("headers".to_owned(), name.clone())
            } else {
                let optional = OPTIONAL.iter().find(|(_, words)| words.iter().any(|word| name.contains(word)));
                let library = abi.zip(name.strip_prefix("lib/")).map(|(abi, file)| format!("executorch/{abi}/{file}"));
                let part = optional.map_or("core", |(part, _)| part);
                (format!("{part}-{}", receipt.target), library.unwrap_or_else(|| name.clone()))
            };
            assets.entry(asset).or_default().insert(path, folder.join(name));
        }
    }
    Ok(assets)
}
