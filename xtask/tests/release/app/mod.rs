//! Bundles as react-native-executorch uses them.

mod chats;
mod families;
mod hosting;
mod litert;
mod manual;
mod rne;
mod schemas;
mod templates;
mod tokenizers;
