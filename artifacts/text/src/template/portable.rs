//! Writes a template again in the part of Jinja that every `@huggingface/jinja` from 0.5.0 on computes as Python does.
//!
//! That engine follows JavaScript: an empty list is not false to `not`, lists are never equal, `none` prints as nothing.
//! What has no such form raises an exception where it stands, which the smoke test meets if a chat does.

use std::collections::BTreeSet;

use minijinja::machinery::ast::{BinOpKind, CallArg, CompareOpKind, Expr, ForLoop, Macro, Stmt, UnaryOpKind};
use minijinja::value::ValueKind;

use crate::chat;

/// The result is one statement a line, each of which trims the white space around it.
pub fn portable(template: &str) -> Result<String, minijinja::Error> {
    let template = chat::without_extensions(template);
    Ok(block(&[minijinja::machinery::parse(&template, "chat_template", chat::syntax()?)?], 0))
}

/// `depth` counts the loops around it.
fn block(statements: &[Stmt], depth: usize) -> String {
    let (mut text, mut closing) = (String::new(), String::new());
    for (place, each) in statements.iter().enumerate() {
        let written = statement(each, depth);
        text += &written;
        if place + 1 < statements.len() && written.contains(&exit(depth)) {
            text += &tag(format!("if modelcut_{depth}.exit is none"));
            closing += &tag("endif");
        }
    }
    text + &closing
}

fn statement(statement: &Stmt, depth: usize) -> String {
    let around = |opening: String, body: &[Stmt], closing: &str| tag(opening) + &block(body, depth) + &tag(closing);
    let emit = |text: String| format!("{{{{- {text} -}}}}\n");
    match statement {
        Stmt::Template(it) => block(&it.children, depth),
        Stmt::EmitRaw(it) => emit(quoted(it.raw)),
        Stmt::EmitExpr(it) => emit(text(&it.expr)),
        Stmt::IfCond(it) if it.false_body.is_empty() => {
            around(format!("if {}", value(&it.expr)), &it.true_body, "endif")
        }
        Stmt::IfCond(it) => {
            around(format!("if {}", value(&it.expr)), &it.true_body, "else")
                + &block(&it.false_body, depth)
                + &tag("endif")
        }
        Stmt::ForLoop(it) if !it.recursive => for_loop(it, depth + 1),
        Stmt::Continue(_) => tag(exit(depth) + "'continue'"),
        Stmt::Break(_) => tag(exit(depth) + "'break'"),
        Stmt::Set(it) => tag(format!("set {} = {}", target(&it.target), value(&it.expr))),
        Stmt::SetBlock(it) if it.filter.is_none() => around(format!("set {}", target(&it.target)), &it.body, "endset"),
        Stmt::FilterBlock(it) => around(format!("filter {}", value(&it.filter)), &it.body, "endfilter"),
        Stmt::Macro(it) => around(format!("macro {}({})", it.name, parameters(it)), &it.body, "endmacro"),
        _ => emit(lacking("`with`, `do`, `call`, recursive loops, or statements that need other files")),
    }
}

fn exit(depth: usize) -> String {
    format!("set modelcut_{depth}.exit = ")
}

/// The engine keeps what one pass of a loop has set for the next, and drops what a pass wrote before it was left.
fn for_loop(it: &ForLoop, depth: usize) -> String {
    let (state, body, names) = (format!("modelcut_{depth}"), block(&it.body, depth), target(&it.target));
    let set = body.lines().filter_map(|line| line.strip_prefix("{%- set ")?.split(' ').next());
    let is_kept = |name: &&str| !name.contains(['.', '(']) && !names.split(['(', ',', ' ', ')']).any(|it| it == *name);
    let kept = BTreeSet::from_iter(set.filter(is_kept).filter(|it| !it.starts_with("modelcut_")));
    let saved = String::from_iter(kept.iter().map(|name| format!(", 'was_{name}': {name}")));
    let restored = String::from_iter(kept.iter().map(|name| tag(format!("set {name} = {state}.was_{name}"))));
    let exits = [format!("if {state}.exit == 'break'"), "break".into(), "endif".into(), exit(depth) + "none"].map(tag);
    let filter = it.filter_expr.as_ref().map(|filter| format!(" if {}", value(filter))).unwrap_or_default();
    let parts = [
        tag(format!("set {state} = modelcut_namespace({{ 'exit': none{saved} }})")),
        tag(format!("for {names} in ({} | default([])){filter}", value(&it.iter))),
        if body.contains(&exit(depth)) { exits.concat() } else { String::new() },
        restored + &body,
        if it.else_body.is_empty() { String::new() } else { tag("else") + &block(&it.else_body, depth - 1) },
        tag("endfor"),
    ];
    parts.concat()
}

/// The engine wants every parameter that has no default, and takes none of those by name.
fn parameters(it: &Macro) -> String {
    let missing = std::iter::repeat_n("modelcut_undefined".to_owned(), it.args.len() - it.defaults.len());
    let defaults = missing.chain(it.defaults.iter().map(value));
    list(it.args.iter().zip(defaults).map(|(name, default)| format!("{}={default}", value(name))))
}

fn target(target: &Expr) -> String {
    if let Expr::List(names) = target { format!("({})", list(names.items.iter().map(value))) } else { value(target) }
}

/// A value as Python would print it.
fn text(expr: &Expr) -> String {
    if is_const(expr, ValueKind::String) { value(expr) } else { format!("modelcut_str({})", value(expr)) }
}

fn value(expr: &Expr) -> String {
    let optional = |expr: &Option<Expr>| expr.as_ref().map(value).unwrap_or_default();
    match expr {
        Expr::Var(it) => it.id.to_owned(),
        Expr::Const(it) => it.value.as_str().map_or_else(|| it.value.to_string().to_lowercase(), quoted),
        Expr::GetAttr(it) => format!("{}.{}", value(&it.expr), it.name),
        Expr::GetItem(it) => format!("{}[{}]", value(&it.expr), value(&it.subscript_expr)),
        Expr::Slice(it) => {
            let step = it.step.as_ref().map(|step| format!(":{}", value(step))).unwrap_or_default();
            format!("{}[{}:{}{step}]", value(&it.expr), optional(&it.start), optional(&it.stop))
        }
        Expr::Tuple(it) if it.items.len() > 1 => format!("({})", list(it.items.iter().map(value))),
        Expr::Tuple(it) => format!("[{}]", list(it.items.iter().map(value))),
        Expr::List(it) => format!("[{}]", list(it.items.iter().map(value))),
        Expr::Map(it) if it.keys.iter().any(|key| is_const(key, ValueKind::Number)) => lacking("numbers as keys"),
        Expr::Map(it) => {
            format!(
                "{{ {} }}",
                list(it.keys.iter().zip(&it.values).map(|(a, b)| format!("{}: {}", value(a), value(b))))
            )
        }
        Expr::UnaryOp(it) if matches!(it.op, UnaryOpKind::Not) => not(value(&it.expr)),
        Expr::UnaryOp(it) => format!("(0 - {})", value(&it.expr)),
        Expr::BinOp(it) => operation(&it.left, it.op, &it.right),
        Expr::Compare(it) => {
            let lefts = [&it.expr].into_iter().chain(it.ops.iter().map(|step| &step.expr));
            let steps = lefts.zip(&it.ops).map(|(left, step)| comparison(left, step.op, &step.expr));
            format!("({})", Vec::from_iter(steps).join(" and "))
        }
        Expr::IfExpr(it) => {
            let otherwise = it.false_expr.as_ref().map_or("modelcut_undefined".to_owned(), value);
            format!("({} if {} else {otherwise})", value(&it.true_expr), value(&it.test_expr))
        }
        Expr::Test(it) => match (it.name, value(&it.expr), &it.args[..]) {
            ("sequence" | "iterable", tested, []) => format!("({tested} is iterable or {tested} is mapping)"),
            (name, tested, []) => format!("({tested} is {name})"),
            ("eq" | "equalto", _, [CallArg::Pos(other)]) => operation(&it.expr, BinOpKind::Eq, other),
            _ => lacking("tests with arguments"),
        },
        Expr::Filter(it) => it.expr.as_ref().map_or(it.name.to_owned(), |expr| filter(expr, it.name, &it.args)),
        Expr::Call(it) => call(&it.expr, &it.args),
    }
}

fn operation(left: &Expr, operator: BinOpKind, right: &Expr) -> String {
    let (a, b) = (value(left), value(right));
    let either = |kind| is_const(left, kind) || is_const(right, kind);
    let symbol = match operator {
        BinOpKind::Eq if either(ValueKind::None) => return format!("({a} is none and {b} is none)"),
        BinOpKind::Eq if either(ValueKind::Seq) || either(ValueKind::Map) => {
            return format!("({a} is defined and {b} is defined and ({a} | tojson) == ({b} | tojson))");
        }
        BinOpKind::Ne => return not(operation(left, BinOpKind::Eq, right)),
        BinOpKind::In if !is_const(left, ValueKind::String) => {
            let lists_none = matches!(right, Expr::List(it) if it.items.iter().any(|it| is_const(it, ValueKind::None)));
            return format!("({lists_none} if {a} is none else ({a} is defined and {a} in {b}))");
        }
        BinOpKind::Concat => return format!("({} ~ {})", text(left), text(right)),
        BinOpKind::FloorDiv => return format!("((({a} - ({a} % {b})) / {b}) | int)"),
        BinOpKind::Mul if either(ValueKind::String) || either(ValueKind::Seq) => return lacking("repetition by `*`"),
        BinOpKind::Pow => return lacking("`**`"),
        BinOpKind::Eq => "==",
        BinOpKind::Lt => "<",
        BinOpKind::Lte => "<=",
        BinOpKind::Gt => ">",
        BinOpKind::Gte => ">=",
        BinOpKind::In => "in",
        BinOpKind::ScAnd => "and",
        BinOpKind::ScOr => "or",
        BinOpKind::Add => "+",
        BinOpKind::Sub => "-",
        BinOpKind::Mul => "*",
        BinOpKind::Div => "/",
        BinOpKind::Rem => "%",
    };
    format!("({a} {symbol} {b})")
}

fn comparison(left: &Expr, operator: CompareOpKind, right: &Expr) -> String {
    let operator = match operator {
        CompareOpKind::NotIn => return not(operation(left, BinOpKind::In, right)),
        CompareOpKind::In => BinOpKind::In,
        CompareOpKind::Eq => BinOpKind::Eq,
        CompareOpKind::Ne => BinOpKind::Ne,
        CompareOpKind::Lt => BinOpKind::Lt,
        CompareOpKind::Lte => BinOpKind::Lte,
        CompareOpKind::Gt => BinOpKind::Gt,
        CompareOpKind::Gte => BinOpKind::Gte,
    };
    operation(left, operator, right)
}

fn filter(operand: &Expr, name: &str, given: &[CallArg]) -> String {
    match (name, given) {
        ("string" | "safe", []) => text(operand),
        ("trim" | "lower" | "upper", []) => format!("({} | {name})", text(operand)),
        ("trim", [CallArg::Pos(letters)]) => format!("modelcut_strip({}, {})", text(operand), value(letters)),
        ("length" | "count", []) => format!("({} | default([]) | length)", value(operand)),
        // The engine's own turns the list itself round.
        ("reverse", []) => format!("({} | list)[::-1]", value(operand)),
        ("default", []) => format!("({} | default(''))", value(operand)),
        (_, []) => format!("({} | {name})", value(operand)),
        _ => format!("({} | {name}({}))", value(operand), arguments(given, "", "=")),
    }
}

fn call(callee: &Expr, given: &[CallArg]) -> String {
    match (callee, given) {
        // The engine's methods strip all white space, whatever they are given.
        (Expr::GetAttr(it), [CallArg::Pos(letters)]) if matches!(it.name, "strip" | "lstrip" | "rstrip") => {
            format!("modelcut_{}({}, {})", it.name, value(&it.expr), value(letters))
        }
        // As the last argument of a macro, one that was made from keywords is taken for the macro's keywords.
        (Expr::Var(it), [CallArg::Kwarg(..), ..]) if matches!(it.id, "namespace" | "dict") => {
            format!("{}({{ {} }})", it.id.replace("dict", ""), arguments(given, "'", ": "))
        }
        // Its ranges only count upwards.
        (Expr::Var(it), [CallArg::Pos(start), CallArg::Pos(stop), CallArg::Pos(step @ Expr::UnaryOp(_))])
            if it.id == "range" =>
        {
            format!("range({} + 1, {} + 1)[::{}]", value(stop), value(start), value(step))
        }
        _ => format!("{}({})", value(callee), arguments(given, "", "=")),
    }
}

fn arguments(given: &[CallArg], quote: &str, sign: &str) -> String {
    list(given.iter().map(|argument| match argument {
        CallArg::Pos(expr) => value(expr),
        CallArg::Kwarg(name, expr) => format!("{quote}{name}{quote}{sign}{}", value(expr)),
        CallArg::PosSplat(expr) => format!("*{}", value(expr)),
        CallArg::KwargSplat(_) => lacking("`**`"),
    }))
}

/// The engine knows few escapes, and trims white space beside what looks like a tag even within a string.
pub fn quoted(text: &str) -> String {
    let text = text.replace('\\', r"\\").replace('\'', r"\'").replace('\n', r"\n").replace('\r', r"\r");
    let apart = |text: String, tag: &str| text.replace(tag, &[&tag[..1], "' '", &tag[1..]].concat());
    format!("'{}'", ["{%-", "{{-", "{#-", "-%}", "-}}", "-#}"].into_iter().fold(text, apart))
}

fn is_const(expr: &Expr, kind: ValueKind) -> bool {
    expr.as_const().is_some_and(|value| value.kind() == kind)
}

fn not(value: String) -> String {
    format!("(false if {value} else true)")
}

fn lacking(what: &str) -> String {
    format!("raise_exception({})", quoted(&format!("the app's Jinja engine has no {what}")))
}

fn list(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

fn tag(statement: impl std::fmt::Display) -> String {
    format!("{{%- {statement} -%}}\n")
}
