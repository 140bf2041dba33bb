//! Branches.

use super::table::*;

pub const OPERATORS: Table = &[("If", branch)];

/// Most conditions follow from shapes. For any other both branches run, and it picks a result.
fn branch<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let condition = call.input(0)?.reshape(&[]);
    let build =
        |name: &str| call.around.subgraph(call.required(name)?.graph.as_ref().ok_or("a branch is no graph")?, &[]);
    if let Some(holds) = condition.scalar() {
        return build(if holds != 0.0 { "then_branch" } else { "else_branch" });
    }
    let both = || {
        let pick = |(a, b): (Expr<'a>, Expr<'a>)| match a.shape()? == b.shape()? {
            true => Ok(a.only_if(condition, b)),
            false => Err("its branches give different shapes".into()),
        };
        build("then_branch")?.into_iter().zip(build("else_branch")?).map(pick).collect::<Outputs>()
    };
    let hint = "make its condition constant: bind the input that decides it with `--value INPUT=N`, or fix the sizes";
    both().map_err(|fault| fault.with_hint(hint))
}
