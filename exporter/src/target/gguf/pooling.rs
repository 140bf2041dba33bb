//! What makes one vector of an embedder's tokens.

use modelcut_formats::gguf::keys;

use super::{Contents, other_backends};
use crate::error::Result;
use crate::ir::{Model, Op, Pooling};

// llama.cpp's numbers for the ways to pool.
const MEAN: u32 = 1;
const FIRST: u32 = 2;
const LAST: u32 = 3;

/// Says how the tokens are pooled, and whether the result is normalized. Nothing else may surround the model.
pub fn describe(file: &mut Contents, model: &Model) -> Result<()> {
    const SETTINGS: &str = "config_sentence_transformers.json";
    let refuse =
        |file, what| model.source.error_in(file, format!("llama.cpp cannot run {what}"), other_backends(model));
    let ops = || model.methods.iter().flat_map(|graph| &graph.nodes).map(|node| &node.op);
    if ops().any(|op| matches!(op, Op::WithSpecialTokens(special) if !special.prompt.is_empty())) {
        return Err(refuse(SETTINGS, "a default prompt"));
    }
    // A decoder's last norm may follow the choice of its last token.
    let steps = ops().skip_while(|op| !matches!(op, Op::Pool(_) | Op::LastToken));
    let steps = Vec::from_iter(steps.filter(|op| !matches!(op, Op::Norm(_) | Op::Output)));
    let (steps, is_normalized) =
        if let [rest @ .., Op::Normalize] = &steps[..] { (rest, true) } else { (&*steps, false) };
    let pooling = match steps {
        [Op::Pool(Pooling::Mean)] => MEAN,
        [Op::Pool(Pooling::First)] => FIRST,
        [Op::LastToken] => LAST,
        [.., Op::Columns(_)] => return Err(refuse(SETTINGS, "`truncate_dim`")),
        _ if steps.iter().any(|op| op.layer().is_some()) => return Err(refuse("modules.json", "a Dense module")),
        _ => return Err(refuse("modules.json", "any pooling but the mean alone, the first token or the last")),
    };
    file.set("pooling_type", pooling);
    file.metadata.set(keys::NORMALIZE, is_normalized);
    Ok(())
}
