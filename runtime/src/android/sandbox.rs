//! What a package's code can reach while it is hosted: the system's libraries, the GPU, and the files under test.
//!
//! It gets no network, no other file, and none of the environment but what chooses a Vulkan driver.

use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use modelcut_text::read_json;
use serde_json::Value;

use super::machine::{Emulator, Machine};

const SYSTEM: &str = "/lib /lib64 /usr/lib /usr/lib64 /usr/share /usr/local/lib /usr/local/share /usr/local/nvidia \
    /nix/store /sys \
    /etc/ld.so.cache /etc/alternatives /etc/vulkan /etc/glvnd /etc/drirc \
    /proc/self /proc/cpuinfo /proc/meminfo /proc/modules /proc/devices /proc/driver /proc/sys \
    /dev/null /dev/zero /dev/urandom /dev/dri /dev/dxg";

const DRIVER_LISTS: [&str; 3] = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_ADD_DRIVER_FILES"];
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
const DRIVER_SETTINGS: [&str; 3] = ["ETVK_DEVICE_INDEX", "MESA_VK_DEVICE_SELECT", "LP_NUM_THREADS"];

/// The machine's runner, ready for its arguments. It may also read `files`, and write in `home`. Paths are absolute.
pub fn command<'a>(machine: &Machine, home: &Path, files: impl IntoIterator<Item = &'a PathBuf>) -> Command {
    let mut command = Command::new(machine.folder.join("confine"));
    // Drivers keep compiled shaders there. Without that, Mesa's compiles some anew for every call.
    command.env_clear().env("XDG_CACHE_HOME", home).env("XDG_RUNTIME_DIR", home).arg(home);
    let settings = DRIVER_SETTINGS.into_iter().filter_map(|name| Some((name, env::var_os(name)?)));
    let lists = DRIVER_LISTS.into_iter().chain([LIBRARY_PATH]).filter(|name| env::var_os(name).is_some());
    command.envs(settings).envs(lists.filter_map(|name| Some((name, env::join_paths(paths_in(name)).ok()?))));

    command.args(SYSTEM.split_whitespace()).args(driver_files()).arg(&machine.folder).args(files);
    match &machine.emulator {
        None => command.arg("--"),
        Some(Emulator { program, core, sysroot }) => {
            command.args([program, sysroot]).arg("--").arg(program).args(["-cpu", core, "-L"]).arg(sysroot)
        }
    };
    command.arg(machine.folder.join("runner"));
    command
}

/// A driver may be installed anywhere, even beside a key, so only its own kinds of file are let through.
fn driver_files() -> Vec<PathBuf> {
    let listed = DRIVER_LISTS.into_iter().flat_map(paths_in);
    let manifests = Vec::from_iter(listed.flat_map(|path| [files_in(&path, ".json"), vec![path]].concat()));
    let library = |manifest: &PathBuf| {
        let contents: Value = read_json(manifest).ok()?;
        Some(manifest.parent()?.join(contents["ICD"]["library_path"].as_str()?).parent()?.to_owned())
    };
    let folders = paths_in(LIBRARY_PATH).into_iter().chain(manifests.iter().filter_map(library));
    let libraries = Vec::from_iter(folders.flat_map(|folder| files_in(&folder, ".so")));
    let manifests = manifests.into_iter().filter(|path| path.is_file()).collect();
    [manifests, libraries, files_in(Path::new("/dev"), "nvidia")].concat()
}

fn paths_in(variable: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(variable).unwrap_or_default()).filter_map(|path| path::absolute(path).ok()).collect()
}

fn files_in(folder: &Path, part_of_name: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().contains(part_of_name));
    named.map(|entry| entry.path()).filter(|path| !path.is_dir()).collect()
}
