//! What `inspect` says of a `.pte` file.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_formats::pte::gpu::{Memory, Needs, gflop};
use modelcut_formats::pte::read::{End, Method, Origin, Partition, Summary, Value};
use modelcut_manifests::gpu::GpuBudget;
use modelcut_report::Section;
use schemars::JsonSchema;
use serde::Serialize;

use crate::summary;
use crate::terminal::{Table, bytes};

/// Enough of a constant, such as a schema in JSON, to recognise it by.
const MAX_CONSTANT_CHARS: usize = 80;
/// So many kinds of the kernels between two partitions fit on a line.
const MAX_KERNELS: usize = 6;

#[derive(Serialize, JsonSchema)]
pub struct Program<'a> {
    file_bytes: u64,
    /// Where the file's own tables say that it ends.
    expected_bytes: u64,
    truncated: bool,
    backends: BTreeSet<&'a str>,
    kernels: BTreeSet<&'a str>,
    bytes_by_precision: BTreeMap<&'a str, u64>,
    /// The bytes of its 4-bit weights, by which of them share a scale.
    bytes_by_group: BTreeMap<String, u64>,
    /// How many of its weights lie in another file.
    external_weights: usize,
    /// Null without a Vulkan delegate.
    gpu: Option<Gpu>,
    methods: &'a [Method],
}

#[derive(Serialize, JsonSchema)]
struct Gpu {
    memory_bytes: u64,
    memory: Memory,
    submission_flop: u64,
    budget: GpuBudget,
    objections: Vec<String>,
}

impl<'a> Program<'a> {
    pub fn of(summary: &'a Summary) -> Self {
        let gpu = |needs: Needs| Gpu {
            memory_bytes: needs.memory.total(),
            memory: needs.memory,
            submission_flop: needs.submission_flop,
            budget: GpuBudget::PHONE,
            objections: needs.objections(&GpuBudget::PHONE),
        };
        let groups = summary.bytes_by(|weight| weight.group).into_iter();
        Self {
            file_bytes: summary.file_bytes,
            expected_bytes: summary.expected_bytes,
            truncated: summary.is_truncated(),
            backends: summary.backends(),
            kernels: summary.kernels(),
            bytes_by_precision: summary.bytes_by_dtype(),
            bytes_by_group: groups.filter_map(|(group, bytes)| Some((group?.to_string(), bytes))).collect(),
            external_weights: external_weights(summary),
            gpu: summary.gpu().map(gpu),
            methods: &summary.methods,
        }
    }
}

pub fn sections(name: &str, summary: &Summary) -> Vec<Section> {
    let mut heading = vec!["ExecuTorch program".to_owned(), summary::size(summary.file_bytes, summary.expected_bytes)];
    if let count @ 1.. = external_weights(summary) {
        heading.push(format!("weights in an external data file: {count}"));
    }
    let (constants, methods): (Vec<&Method>, Vec<&Method>) = summary.methods.iter().partition(|method| method.constant);
    let mut sections = vec![Section::new(name, heading)];
    sections.extend(methods.into_iter().flat_map(|it| [method(it), partitions(it)]));
    let constant = |method: &&Method| format!("{}() = {}", method.name, list(&method.outputs, constant));
    sections.push(Section::new("Constant methods", constants.iter().map(constant)));

    let mut sizes = Vec::from_iter(summary.bytes_by(|weight| (weight.dtype.as_str(), weight.group)));
    sizes.sort_by_key(|(_, size)| std::cmp::Reverse(*size));
    let rest = summary.expected_bytes.saturating_sub(sizes.iter().map(|(_, size)| size).sum());
    let mut table = Table::new(["precision", "size", "share"]).right([1, 2]);
    for ((dtype, group), size) in sizes.into_iter().chain([(("graphs and the rest", None), rest)]) {
        table.row([
            group.map_or_else(|| dtype.to_owned(), |group| format!("{dtype}, 4 bits in {group}")),
            bytes(size),
            format!("{:.1}%", 100.0 * size as f64 / summary.expected_bytes as f64),
        ]);
    }
    sections.push(Section::of_table("Bytes", &table));
    sections.extend(summary.gpu().iter().flat_map(gpu_sections));
    sections
}

fn gpu_sections(needs: &Needs) -> [Section; 2] {
    let (memory, budget) = (needs.memory, GpuBudget::PHONE);
    let mut table = Table::new(["", "estimate", "default budget"]).right([1, 2]);
    table.row(["resident memory".to_owned(), bytes(memory.total()), bytes(budget.memory_bytes())]);
    for (part, size) in memory.parts() {
        table.row([format!("  {part}"), bytes(size), String::new()]);
    }
    table.row(["largest submission".to_owned(), gflop(needs.submission_flop), gflop(budget.submission_flop())]);
    let title = "GPU, at the upper bounds";
    [Section::of_table(title, &table), Section::new("UNFIT FOR A PHONE'S GPU", needs.objections(&budget))]
}

fn method(method: &Method) -> Section {
    let mut lines = vec![format!("planned memory: {}", bytes(method.planned_bytes))];
    let mut backends: BTreeMap<&str, (usize, BTreeMap<String, usize>)> = BTreeMap::new();
    for delegate in &method.delegates {
        let (count, operators) = backends.entry(&delegate.backend).or_default();
        *count += 1;
        for (name, calls) in delegate.operators.iter().flatten() {
            *operators.entry(name.clone()).or_default() += calls;
        }
    }
    let calls = |operators: &BTreeMap<String, usize>| {
        operators.iter().map(|(name, calls)| format!("{calls:7}  {name}")).collect::<Vec<_>>()
    };
    for (backend, (count, operators)) in &backends {
        lines.push(format!("{backend}, in {}", counted(*count, "delegate")));
        lines.extend(calls(operators));
    }
    lines.extend((!method.kernels.is_empty()).then(|| "CPU kernels".to_owned()));
    lines.extend(calls(&method.kernels));
    Section::new(format!("{}({}) -> {}", method.name, list(&method.inputs, kind), list(&method.outputs, kind)), lines)
}

fn partitions(method: &Method) -> Section {
    let between: usize = method.partitions.iter().flat_map(|it| it.kernels_after.values()).sum();
    let before = method.kernels.values().sum::<usize>().saturating_sub(between);
    let opening =
        (before > 0 && !method.partitions.is_empty()).then(|| format!("first {}", counted(before, "kernel call")));
    let lines = (1..).zip(&method.partitions).flat_map(|(number, it)| partition(number, it));
    Section::new(format!("Partitions of {}", method.name), opening.into_iter().chain(lines))
}

fn partition(number: usize, Partition { backend, nodes, end, kernels_after }: &Partition) -> Vec<String> {
    let size = nodes.map(|nodes| format!(", {}", counted(nodes, "node"))).unwrap_or_default();
    let until = match end {
        End::Kernel { kernel, reads, .. } => format!("{kernel} reads its {reads}"),
        End::Jump => "a loop or a branch".to_owned(),
        End::Delegate => "the next delegate".to_owned(),
        End::Return => "the method returns".to_owned(),
    };
    let mut lines = vec![format!("{number:3}  {backend}{size}, until {until}")];
    if let End::Kernel { origin: Some(Origin { node, reason }), .. } = end {
        lines.push(format!("     for `{node}`: {reason}"));
    }
    // Without their namespaces and overloads, and the most frequent first.
    let mut names = BTreeMap::<&str, usize>::new();
    for (kernel, calls) in kernels_after {
        *names.entry(kernel.rsplit(':').next().and_then(|it| it.split('.').next()).unwrap_or(kernel)).or_default() +=
            calls;
    }
    let mut names = Vec::from_iter(names);
    names.sort_by_key(|(_, calls)| std::cmp::Reverse(*calls));
    let shown = names.iter().take(MAX_KERNELS).map(|(name, calls)| format!("{calls} {name}"));
    let others: usize = names.iter().skip(MAX_KERNELS).map(|(_, calls)| calls).sum();
    let list = Vec::from_iter(shown.chain((others > 0).then(|| counted(others, "other")))).join(", ");
    lines.extend((!list.is_empty()).then(|| format!("     then on the CPU: {list}")));
    lines
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn external_weights(summary: &Summary) -> usize {
    summary.weights.iter().filter(|weight| weight.extent.is_none()).count()
}

fn list(values: &[Value], show: fn(&Value) -> String) -> String {
    values.iter().map(show).collect::<Vec<_>>().join(", ")
}

fn kind(value: &Value) -> String {
    match value {
        Value::Tensor(tensor) => return tensor.to_string(),
        Value::Int(_) => "int",
        Value::Bool(_) => "bool",
        Value::Double(_) => "double",
        Value::String(_) => "string",
        Value::Null => "none",
        Value::List => "list",
    }
    .to_owned()
}

fn constant(value: &Value) -> String {
    match value {
        Value::Int(value) => value.to_string(),
        Value::Bool(value) => value.to_string(),
        Value::Double(value) => value.to_string(),
        Value::String(text) if text.chars().count() > MAX_CONSTANT_CHARS => {
            text.chars().take(MAX_CONSTANT_CHARS).chain("...".chars()).collect()
        }
        Value::String(text) => text.clone(),
        other => kind(other),
    }
}
