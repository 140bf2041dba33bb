//! What a plan says of the manifest's source builds. It fetches nothing, so their fixes are not judged yet.

use modelcut_manifests::RuntimeKind;
use modelcut_manifests::recipe::{Layout, Recipe, Source};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
pub struct BuildPreview<'a> {
    name: &'a str,
    source: String,
    /// The commit, or the archive's sha256.
    pin: String,
    patches: Vec<String>,
    required: &'a [String],
    targets: Vec<&'a str>,
    pub smoke: Option<RuntimeKind>,
    pack: Option<Layout>,
}

impl<'a> BuildPreview<'a> {
    pub fn of(recipe: &'a Recipe) -> Self {
        Self {
            name: &recipe.name,
            source: recipe.source.to_string(),
            pin: match &recipe.source {
                Source::Git(git) => git.commit.clone(),
                Source::Archive { sha256, .. } => sha256.to_string(),
            },
            patches: recipe.patches.iter().map(|patch| patch.display().to_string()).collect(),
            required: &recipe.required,
            targets: recipe.targets.iter().map(|target| target.name.as_str()).collect(),
            smoke: recipe.smoke,
            pack: recipe.pack,
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let Self { name, source, pin, .. } = self;
        let mut lines = vec![format!("\nBuild {name} for {}, from {source} ({pin:.12})", self.targets.join(", "))];
        lines.extend(self.patches.iter().map(|patch| format!("  with {patch}")));
        lines.extend(self.required.iter().map(|fix| format!("  once its source is shown to hold {fix}")));
        lines.extend(self.smoke.map(|kind| format!("  Smoke tests run on its host target, as their {kind}.")));
        lines.extend(self.pack.map(|layout| format!("  Its other targets are packed for {layout}.")));
        lines
    }
}
