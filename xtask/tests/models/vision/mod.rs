//! The tasks that adapt a graph to images: each kind of graph passes, and each gate fails on its own kind of fault.

mod classes;
mod detection;
mod ocr;
mod opencv;
mod settings;
