//! Gets a pinned runtime, builds the runner against it and drives it.
