//! A decoder on LiteRT-LM, which tokenizes, fills in the chat template and decodes by itself, and gives no logits.

pub mod bench;
mod chat;
pub mod checks;
pub mod replies;
pub mod run;
mod scorer;
mod spelling;
