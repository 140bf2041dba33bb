//! Bundles as react-native-executorch uses them.

mod tokenizers;
