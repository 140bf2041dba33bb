//! What each family of speech synthesizers does in its own way: read a text, and say one part of it.

use serde::de::DeserializeOwned;

use crate::prelude::*;
use crate::tasks::network::Network;

pub trait Speaker {
    /// The ids of each part, one for a call. What a person should know of them is added to `remarks`.
    fn read(&self, text: &str, language: Option<&str>, remarks: &mut Vec<String>) -> Result<Vec<Vec<u32>>, Error>;

    fn say(&self, network: &mut dyn Network, ids: &[u32], manner: Manner) -> Result<Output<Vec<f32>>, Failure>;

    /// The built-in cases, from the longest call to the shortest. They need no other program.
    fn script(&self) -> Vec<Line>;

    /// The names of the voices, in their order.
    fn voices(&self) -> Vec<String>;

    /// A text's parts, one after the other.
    fn speak(
        &self,
        network: &mut dyn Network,
        parts: &[Vec<u32>],
        manner: Manner,
    ) -> Result<Output<Vec<f32>>, Failure> {
        let mut total = Output::<Vec<f32>>::default();
        for ids in parts {
            let Output { values, elapsed } = self.say(network, ids, manner)?;
            total.values.extend(values);
            total.elapsed += elapsed;
        }
        Ok(total)
    }
}

/// The default is the first voice, as an app would have it speak.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Manner {
    pub voice: usize,
    /// In place of the usual one.
    pub speed: Option<f32>,
    /// Whether to switch off the noise that a graph draws by itself, which no two runtimes draw alike, and to leave
    /// the sound as the graph gives it.
    pub is_steady: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Line {
    pub name: String,
    pub text: String,
    pub language: Option<String>,
    pub manner: Manner,
}

impl Line {
    pub fn new(name: &str, text: impl Into<String>, voice: usize) -> Self {
        let manner = Manner { voice, speed: None, is_steady: true };
        Self { name: name.to_owned(), text: text.into(), language: None, manner }
    }
}

/// Finds a file that ships beside the model by its name there: in a bundle, or where it comes from.
pub type Locate<'a> = &'a dyn Fn(&str) -> Result<PathBuf, Error>;

pub fn read<T: DeserializeOwned>(locate: Locate, name: &str) -> Result<T, Error> {
    modelcut_text::read_json(&locate(name)?)
}
