//! Chooses each matrix's precision, for the fastest or the smallest file that keeps to the floors.
//!
//! `survey` predicts what each form of each matrix would lose, `kernels` says what it would take, and `menu` finds the
//! best mix. Only that one is exported, and `trial` measures it on other text. `search` corrects the prediction by
//! that, and tries again if need be.

mod kernels;
mod menu;
mod search;
mod survey;
mod texts;
mod trial;
mod tuner;

pub use self::kernels::{KernelTimes, Probes};
pub use self::tuner::{OutOfReach, Tuner};
