//! Sorts a package's binaries into builds of ExecuTorch, so that one build's libraries cannot vouch for another.

use std::collections::BTreeMap;

use modelcut_manifests::ledger::EXECUTORCH;

use crate::Facts;
use crate::binary::Abi;
use crate::paths::folder_of;

/// Binaries that are loaded together: at most one core, and libraries of backends and kernels.
pub struct Build<'a> {
    pub abi: Abi,
    pub core: Option<&'a Facts>,
    pub libraries: Vec<&'a Facts>,
}

pub fn builds<'a>(binaries: impl Iterator<Item = &'a Facts>) -> impl Iterator<Item = Build<'a>> {
    let mut groups: BTreeMap<(Abi, &str), Vec<&Facts>> = BTreeMap::new();
    binaries.for_each(|binary| groups.entry((binary.abi, &binary.home)).or_default().push(binary));
    groups.retain(|_, binaries| binaries.iter().any(|binary| binary.parts.contains_key(EXECUTORCH)));
    groups.into_iter().flat_map(|((abi, _), binaries)| among(abi, binaries))
}

/// Each library goes to the cores that are nearest to it.
fn among(abi: Abi, binaries: Vec<&Facts>) -> Vec<Build<'_>> {
    let (cores, libraries): (Vec<&Facts>, Vec<&Facts>) =
        binaries.into_iter().partition(|binary| binary.holds(EXECUTORCH, None));
    if cores.is_empty() {
        return vec![Build { abi, core: None, libraries }];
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
    runtimes.map(|(core, libraries, _)| Build { abi, core: Some(core), libraries }).collect()
}

fn has_backend(binary: &Facts) -> bool {
    binary.parts.get(EXECUTORCH).is_some_and(|part| !part.backends.is_empty())
}

/// How many folders the two share, and then whether the core's own folder is around the library.
pub fn nearness(core: &Facts, library: &Facts) -> (usize, bool) {
    let (core, library) = (folder_of(&core.path), folder_of(&library.path));
    let pairs = core.split_inclusive(['/', '!']).zip(library.split_inclusive(['/', '!']));
    (pairs.take_while(|(ours, theirs)| ours == theirs).count(), library.starts_with(core))
}
