//! From a precision to its [`Grouped`](super::grouped::Grouped) format.

/// Does `work` with the format of a `precision` for rows of so many `columns`. It is compiled once for each format.
macro_rules! with_format {
    ($precision:expr, $columns:expr, |$format:ident| $work:expr) => {
        $crate::quant::formats::with_format!(@ $precision, $columns, $format, $work, Q8_0 Q6K Q5_1 Q5K Q5_0 Q4K Iq4Nl Q4_0)
    };
    (@ $precision:expr, $columns:expr, $format:ident, $work:expr, $($name:ident)+) => {
        match $precision {
            $(modelcut_manifests::Precision::$name => {
                let $format = &$crate::quant::ggml::$name;
                $work
            })+
            other => {
                let $format = &$crate::quant::Int4::of(other, $columns).expect("no other precision has groups");
                $work
            }
        }
    };
}
pub(crate) use with_format;
