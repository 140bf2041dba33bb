//! Finds the functions that the runner calls among a library's symbols, without running it.
//!
//! They have moved between namespaces, and gained parameters, from one version to the next.

use cpp_demangle::Symbol;

struct EntryPoint {
    /// What the runner calls it.
    key: &'static str,
    /// The end of its qualified name.
    name: &'static str,
    /// The types that the runner passes, without namespaces or template arguments.
    parameters: &'static [&'static str],
    /// How many of them the oldest version takes.
    least: usize,
}

const fn entry(key: &'static str, name: &'static str, parameters: &'static [&'static str], least: usize) -> EntryPoint {
    EntryPoint { key, name, parameters, least }
}

const STRING: &str = "basic_string";
const OWNER: &str = "unique_ptr";
const SIZE: &str = "unsigned long";
const BYTE: &str = "signed char";

const START: EntryPoint = entry("runtime_init", "runtime::runtime_init", &[], 0);

const PROGRAMS: [EntryPoint; 9] = [
    START,
    entry("thread_pool", "threadpool::get_threadpool", &[], 0),
    entry("set_threads", "ThreadPool::_unsafe_reset_threadpool", &["unsigned int"], 1),
    entry("new_module", "::Module::Module", &[STRING, "LoadMode", OWNER, OWNER, OWNER, "bool"], 3),
    entry("load", "::Module::load", &["Verification"], 1),
    entry(
        "load_method",
        "::Module::load_method",
        &[STRING, "HierarchicalAllocator*", "EventTracer*", "LoadBackendOptionsMap const*", "vector"],
        3,
    ),
    entry("execute", "::Module::execute", &[STRING, "vector"], 2),
    entry(
        "new_tensor",
        "TensorImpl::TensorImpl",
        &["ScalarType", "long", "int*", "void*", "unsigned char*", "int*", "TensorShapeDynamism", "DeviceType", BYTE],
        7,
    ),
    entry("tensor_bytes", "TensorImpl::nbytes", &[], 0),
];

const TOKENIZERS: [EntryPoint; 4] = [
    START,
    entry("new_tokenizer", "llm::load_tokenizer", &[STRING, OWNER, "optional", SIZE, SIZE], 5),
    entry("encode", "HFTokenizer::encode", &[STRING, BYTE, BYTE], 3),
    entry("decode", "HFTokenizer::decode", &["vector", "bool"], 2),
];
const TOKENIZER_CLASS: &str = "_ZTVN10tokenizers11HFTokenizerE";

/// The runner's settings for programs, or the name of a function that `symbols` lack in any known form.
pub fn of_programs(symbols: &[&str]) -> Result<Vec<String>, &'static str> {
    PROGRAMS.iter().map(|entry| entry.find(symbols)).collect()
}

/// The same for the tokenizer. There are none up to 0.6 of react-native-executorch, which links the Rust library.
pub fn of_tokenizers(symbols: &[&str]) -> Result<Option<Vec<String>>, &'static str> {
    if !symbols.iter().any(|symbol| symbol.contains("11HFTokenizer6encode")) {
        return Ok(None);
    }
    let class = symbols.contains(&TOKENIZER_CLASS).then(|| format!("tokenizer_class={TOKENIZER_CLASS}"));
    TOKENIZERS
        .iter()
        .map(|entry| entry.find(symbols))
        .chain([class.ok_or("HFTokenizer")])
        .collect::<Result<_, _>>()
        .map(Some)
}

impl EntryPoint {
    fn find(&self, symbols: &[&str]) -> Result<String, &'static str> {
        let own_name = self.name.rsplit(':').next().unwrap_or_default();
        let is_this = |symbol: &&&str| symbol.contains(own_name) && self.is(symbol).unwrap_or(false);
        let symbol = symbols.iter().find(is_this).ok_or(self.name.trim_start_matches(':'))?;
        Ok(format!("{}={symbol}", self.key))
    }

    fn is(&self, symbol: &str) -> Option<bool> {
        let signature = Symbol::new(symbol).ok()?.demangle().ok()?;
        let (name, rest) = signature.split_once('(')?;
        let parameters = types(rest.rsplit_once(')')?.0);
        Some(
            name.ends_with(self.name)
                && ["executorch::", "tokenizers::"].iter().any(|root| name.starts_with(root))
                && (self.least..=self.parameters.len()).contains(&parameters.len())
                && parameters.iter().zip(self.parameters).all(|(found, passed)| found == passed),
        )
    }
}

/// `["vector", "int*"]` for `std::vector<a, b> const&, int*`.
fn types(parameters: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_separator = |letter| {
        depth += i32::from(letter == '<') - i32::from(letter == '>');
        letter == ',' && depth == 0
    };
    let heads = parameters.split(is_separator).filter_map(|parameter| parameter.split('<').next()?.rsplit(':').next());
    heads.map(str::trim).filter(|head| !head.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_found_with_fewer_parameters_but_not_with_others() {
        let tensor = |rest: &str| {
            let symbol = format!(
                "_ZN10executorch7runtime7etensor10TensorImplC1ENS1_10ScalarTypeElPiPvPhS4_NS0_19TensorShapeDynamismE{rest}"
            );
            PROGRAMS[7].find(&[&symbol]).is_ok()
        };
        assert_eq!(["", "NS1_10DeviceTypeEa", "NS1_10DeviceTypeEab", "d"].map(tensor), [true, true, false, false]);
        assert_eq!(of_programs(&[]), Err("runtime::runtime_init"));
    }
}
