//! Recurrent cells, as a scan. What each step makes of its input is one product, before the loop.

use super::table::*;

pub const OPERATORS: Table =
    &[("GRU", |it| recur(it, Cell::Gru)), ("LSTM", |it| recur(it, Cell::Lstm)), ("RNN", |it| recur(it, Cell::Plain))];

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Plain,
    Gru,
    /// Its state is the output and the memory, side by side.
    Lstm,
}

fn recur<'a>(call: &Call<'a, '_>, cell: Cell) -> Outputs<'a> {
    let backwards: &[bool] = match call.text("direction", "forward") {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => return unsupported("direction", other),
    };
    if call.flag("input_forget", false) {
        return unsupported("input_forget", 1);
    }
    let is_batch_first = call.flag("layout", false);
    let turned = |x: Expr<'a>| if is_batch_first { x.swap(0, 1) } else { x };
    let (x, builder) = (turned(call.input(0)?), call.builder);
    let ([steps, batch, _], [_, gates, width]) = (x.dims()?, call.input(2)?.dims()?);
    let width = width.constant().ok_or("its width varies")?;

    // Steps past a sequence's length run too, and are then left out.
    let lengths =
        call.optional(4).filter(|it| it.as_sizes().is_none_or(|all| all.iter().any(|length| *length != steps)));
    let (time, lengths) = (builder.range(&steps).along(0, 3), lengths.map(|it| it.along(1, 3).with_rank(3)));
    let at = |x: Expr<'a>, times: Expr<'a>| Ok::<_, Unfit>(x.gather(0, times.max(0.0).expand(&x.shape()?[1..])));
    let reversed = |x: Expr<'a>| lengths.map_or(Ok(x.flip(0)), |lengths| at(x, lengths - 1.0 - time));

    let (mut outputs, mut finals) = (Vec::new(), Vec::new());
    for (direction, &is_backward) in backwards.iter().enumerate() {
        let own = |all: Expr<'a>| all.slice(0, direction, 1).squeeze(0);
        let part = |index: usize, shape: &[Dim]| call.optional(index).map_or(x.like(0.0).expand(shape), own);
        let initial = |index: usize| {
            call.optional(index).map_or(x.like(0.0).expand(&[batch.clone(), width.into()]), |it| own(turned(it)))
        };
        let biases = part(3, &[gates.clone() * &2.into()]);
        let (ordered, state) = (if is_backward { reversed(x)? } else { x }, initial(5));
        let state = if cell == Cell::Lstm { builder.concat(1, &[state, initial(6)]) } else { state };
        let inputs = ordered.matmul_transposed(own(call.input(1)?)) + biases.slice(0, 0, gates.clone());
        let others = [own(call.input(2)?).swap(0, 1), biases.slice(0, gates.clone(), gates.clone())];
        let others = Vec::from_iter(others.into_iter().chain(call.optional(7).map(own)));
        let functions = functions(call, cell, direction)?;
        let states = inputs.scan(state, &others, |given| step(call, cell, &functions, width, given));

        let last =
            lengths.map_or(Ok(states.slice(0, steps.clone() - 1.into(), 1)), |lengths| at(states, lengths - 1.0))?;
        let output = if is_backward { reversed(states.slice(2, 0, width))? } else { states.slice(2, 0, width) };
        outputs.push(lengths.map_or(output, |lengths| output.only_if(time.less(lengths), 0.0)).unsqueeze(1));
        finals.push(last);
    }
    let (output, last) = (builder.concat(1, &outputs), builder.concat(0, &finals));
    let output = if is_batch_first { output.transpose(&[2, 0, 1, 3]) } else { output };
    let parts = (0..if cell == Cell::Lstm { 2 } else { 1 }).map(|part| turned(last.slice(2, part * width, width)));
    Ok([output].into_iter().chain(parts).collect())
}

/// The activations of one direction.
fn functions(call: &Call, cell: Cell, direction: usize) -> Built<Vec<Unary>> {
    let usual: &[Unary] = match cell {
        Cell::Plain => &[Unary::Tanh],
        Cell::Gru => &[Unary::Sigmoid, Unary::Tanh],
        Cell::Lstm => &[Unary::Sigmoid, Unary::Tanh, Unary::Tanh],
    };
    let named = call.attribute("activations").map_or(&[][..], |it| &it.texts);
    let function =
        |at: usize| match named.get(direction * usual.len() + at).map(|it| it.to_ascii_lowercase()).as_deref() {
            None => Ok(usual[at]),
            Some(b"sigmoid") => Ok(Unary::Sigmoid),
            Some(b"tanh") => Ok(Unary::Tanh),
            Some(b"relu") => Ok(Unary::LeakyRelu(0.0)),
            Some(other) => unsupported("activations", String::from_utf8_lossy(other)),
        };
    (0..usual.len()).map(function).collect()
}

/// The next state, from the state, the input's share of the gates, the recurrent weights and bias, and any peepholes.
fn step<'b>(call: &Call, cell: Cell, functions: &[Unary], width: usize, given: &[Expr<'b>]) -> Expr<'b> {
    let (state, input, weights, bias) = (given[0], given[1], given[2], given[3]);
    let gate = |x: Expr<'b>, at: usize| x.slice(x.rank().unwrap_or(1).saturating_sub(1), at * width, width);
    let active = |at: usize, x: Expr<'b>| {
        call.attribute("clip").map_or(x, |it| x.max(-it.float).min(it.float)).unary(functions[at])
    };
    let recurrent = gate(state, 0).matmul(weights) + bias;
    let sum = |at: usize| gate(input + recurrent, at);
    match cell {
        Cell::Plain => active(0, sum(0)),
        Cell::Gru => {
            let [update, reset] = [0, 1].map(|at| active(0, sum(at)));
            let recalled = match call.flag("linear_before_reset", false) {
                true => reset * gate(recurrent, 2),
                false => (reset * state).matmul(gate(weights, 2)) + gate(bias, 2),
            };
            (update.like(1.0) - update) * active(1, gate(input, 2) + recalled) + update * state
        }
        Cell::Lstm => {
            let opened = |at: usize, memory: Expr<'b>| {
                active(0, given.get(4).map_or(sum(at), |&it| sum(at) + gate(it, at) * memory))
            };
            let before = gate(state, 1);
            let memory = opened(2, before) * before + opened(0, before) * active(1, sum(3));
            state.builder.concat(1, &[opened(1, memory) * memory.unary(functions[2]), memory])
        }
    }
}
