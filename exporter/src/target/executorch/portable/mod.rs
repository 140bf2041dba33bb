//! What runs on CPU kernels, whatever the delegate.

mod kernels;
mod signal;
mod special_tokens;
mod tokens;
