//! Bundles as react-native-executorch uses them.

mod hosting;
mod manual;
mod rne;
mod schemas;
mod tokenizers;
