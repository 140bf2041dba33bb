//! Sorts the binaries of one package and ABI into runtimes, so that one build's libraries cannot vouch for another.

use super::EXECUTORCH;
use super::executorch::Runtime;
use crate::metadata::folder_of;
use crate::{Facts, Package};

/// Each library goes to the cores that are nearest to it.
pub(super) fn among<'a>(package: &'a Package, binaries: &[&'a Facts]) -> Vec<Runtime<'a>> {
    let (cores, libraries): (Vec<&Facts>, Vec<&Facts>) =
        binaries.iter().partition(|binary| binary.holds(EXECUTORCH, None));
    if cores.is_empty() {
        return vec![Runtime { package, core: None, libraries }];
    }
    // Where some cores have backends built in, one that has none, and none lying with it, is a tool.
    let all_are_bare = !cores.iter().any(|core| has_backend(core));
    let mut builds: Vec<(&Facts, Vec<&Facts>, bool)> =
        cores.iter().map(|&core| (core, Vec::new(), all_are_bare || has_backend(core))).collect();
    for library in libraries {
        let best = cores.iter().map(|core| nearness(core, library)).max();
        let is_nearest = |core: &Facts| Some(nearness(core, library)) == best;
        let is_contested = cores.iter().any(|core| has_backend(core) && is_nearest(core));
        let lies_with_them = !is_contested || best.is_some_and(|(_, is_around)| is_around);
        for (_, own, is_runtime) in builds.iter_mut().filter(|(core, ..)| is_nearest(core)) {
            own.push(library);
            *is_runtime |= lies_with_them && has_backend(library);
        }
    }
    let runtimes = builds.into_iter().filter(|(.., is_runtime)| *is_runtime);
    runtimes.map(|(core, libraries, _)| Runtime { package, core: Some(core), libraries }).collect()
}

/// The core of each runtime, with its libraries that hold a backend.
pub(crate) fn builds<'a>(package: &'a Package, binaries: &[&'a Facts]) -> Vec<(&'a Facts, Vec<&'a Facts>)> {
    let parts = Vec::from_iter(binaries.iter().copied().filter(|binary| binary.parts.contains_key(EXECUTORCH)));
    among(package, &parts).into_iter().filter_map(|runtime| Some((runtime.core?, runtime.libraries))).collect()
}

fn has_backend(binary: &Facts) -> bool {
    binary.parts.get(EXECUTORCH).is_some_and(|part| !part.backends.is_empty())
}

/// How many folders the two share, and then whether the core's own folder is around the library.
pub(super) fn nearness(core: &Facts, library: &Facts) -> (usize, bool) {
    let (core, library) = (folder_of(&core.path), folder_of(&library.path));
    let pairs = core.split_inclusive(['/', '!']).zip(library.split_inclusive(['/', '!']));
    (pairs.take_while(|(ours, theirs)| ours == theirs).count(), library.starts_with(core))
}
