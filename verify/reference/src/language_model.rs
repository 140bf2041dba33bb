//! What a reference and an exported file have in common, so that both are decoded by the same rules.

/// Anything that predicts the next token and remembers what it has read.
pub trait LanguageModel {
    type Error;

    /// The most tokens that it can hold.
    fn context(&self) -> usize;

    fn stop_tokens(&self) -> &[u32];

    /// Reads `tokens` from `position` on, in place of whatever was there, and returns the logits that follow them.
    fn logits(&mut self, tokens: &[u32], position: usize) -> Result<Vec<f32>, Self::Error>;

    /// Decodes greedily after `prompt`, and shows each token but a stop token to `watch`.
    fn generate(
        &mut self,
        prompt: &[u32],
        limit: usize,
        mut watch: impl FnMut(u32),
    ) -> Result<Generation, Self::Error> {
        let (logits, stop_tokens) = (self.logits(prompt, 0)?, self.stop_tokens().to_vec());
        let stops = |token, _| {
            let stops = stop_tokens.contains(&token);
            if !stops {
                watch(token);
            }
            Ok(stops)
        };
        // The last token is never read, and so needs no place.
        let room = (self.context() + 1).saturating_sub(prompt.len());
        decode_greedily(logits, limit, room, stops, |token, index| self.logits(&[token], prompt.len() + index))
    }
}

/// Writes down what it has heard. Only its checkpoint's settings know where it stops.
pub trait SpeechModel {
    type Error;

    fn context(&self) -> usize;

    /// Encodes a recording at 16 kHz. What is read after it must begin at position 0.
    fn listen(&mut self, samples: &[f32]) -> Result<(), Self::Error>;

    /// As [`LanguageModel::logits`].
    fn logits(&mut self, tokens: &[u32], position: usize) -> Result<Vec<f32>, Self::Error>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generation {
    pub tokens: Vec<u32>,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Stop(u32),
    Limit,
    ContextFull,
}

/// The token with the highest logit; the first of them, if several tie.
pub fn best_token(logits: &[f32]) -> u32 {
    (0..).zip(logits).min_by(|a, b| b.1.total_cmp(a.1)).map_or(0, |(token, _)| token)
}

/// Takes the best token until one `stops` the reply, or it has `limit` tokens or fills its `room`. `step` gives the logits
/// that follow a token. Both are told its index in the reply.
pub fn decode_greedily<E>(
    mut logits: Vec<f32>,
    limit: usize,
    room: usize,
    mut stops: impl FnMut(u32, usize) -> Result<bool, E>,
    mut step: impl FnMut(u32, usize) -> Result<Vec<f32>, E>,
) -> Result<Generation, E> {
    let mut tokens = Vec::new();
    let ending = loop {
        let (token, index) = (best_token(&logits), tokens.len());
        if stops(token, index)? {
            break Ending::Stop(token);
        }
        tokens.push(token);
        if tokens.len() >= limit.min(room) {
            break if tokens.len() >= limit { Ending::Limit } else { Ending::ContextFull };
        }
        logits = step(token, index)?;
    };
    Ok(Generation { tokens, ending })
}

/// Where `tokens` first hold `length` placeholders in a row.
pub fn find_image(tokens: &[u32], placeholder: u32, length: usize) -> Option<usize> {
    tokens.windows(length.max(1)).position(|run| run.iter().all(|&token| token == placeholder))
}
