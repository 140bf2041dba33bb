//! The forms of a `.pte` that only some builds of ExecuTorch's core read.

use memchr::memmem;
use modelcut_manifests::audit::Verdict;

use crate::binary::Image;
use crate::model::pte::{INLINE_CONSTANTS, NAMED_DATA};

pub struct Features {
    named_data: Verdict,
    inline_constants: Verdict,
}

impl Features {
    pub fn gather(image: &Image) -> Self {
        let says = |text| image.has_text(text);
        let defines = |word: &str| image.symbols.iter().any(|it| memmem::find(it.name, word.as_bytes()).is_some());
        let verdict = |is_there, is_refused| match (is_there, is_refused) {
            (true, _) => Verdict::Present,
            (false, true) => Verdict::Missing,
            (false, false) => Verdict::Unknown,
        };
        let is_old = says("Program identifier '%.4s'") || defines("get_constant_buffer_data");
        let has_named_data = says("PteDataMap") || says("pte_data_map.cpp") || defines("PteDataMap");
        // Its loader is among the symbols, but not what it would read an older file with.
        let has_named_data = has_named_data || (!is_old && defines("7Program4load"));
        Self {
            named_data: verdict(has_named_data, is_old),
            inline_constants: verdict(says("Constant buffer index %zu"), says("constant_buffer path")),
        }
    }

    /// Of any other feature, a binary shows nothing.
    pub fn has(&self, feature: &str) -> Verdict {
        match feature {
            NAMED_DATA => self.named_data,
            INLINE_CONSTANTS => self.inline_constants,
            _ => Verdict::Unknown,
        }
    }
}
