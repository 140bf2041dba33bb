//! Bundles as react-native-executorch uses them.

mod hosting;
mod tokenizers;
