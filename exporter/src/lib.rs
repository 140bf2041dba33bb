//! From a checkpoint to a graph, quantized and lowered for a backend.
