//! Reranking: `forward(i64[1,L] ids, i64[1,L] mask[, i64[1,L] token types]) -> f32[1,1]`, the logit of a pair.
//!
//! The app has no module for this task, and its tokenizer reads no pairs. So an app reads the query and the passage each
//! by itself, and puts the special tokens around them: the `app-` checks ask that it gets the right tokens for that.

mod cases;

use modelcut_io::one_line;
use modelcut_manifests::smoke::Expected;

use super::text_embedding::calls::{GivenText, Rows, given_texts};
use super::text_embedding::cases::{TextCase, TextCases};
use super::text_embedding::check_signature;
use super::text_embedding::checks::{AppCalls, Test};
use crate::prelude::*;

/// One score has no direction, so `bench` proves a length by several.
const PROVING_PAIRS: usize = 8;

pub struct TextRanking {
    pub max_tokens: usize,
    pub token_types: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct RankedPassages {
    query: String,
    /// The best first.
    passages: Vec<RankedPassage>,
}

#[derive(Serialize, JsonSchema)]
struct RankedPassage {
    /// Among those that were given, from 0.
    index: usize,
    /// Its `tokens` count the query's too.
    #[serde(flatten)]
    text: GivenText,
    milliseconds: f64,
    /// The logit.
    score: f32,
}

const AS_TWO_TEXTS: AppCalls = |test, (_, tokenizer), case, query| {
    // The app would have to cut the longest by itself.
    for text in [query].into_iter().chain(case.passage.as_deref()).filter(|_| case.tokens.len() < test.suite.max_tokens)
    {
        let (found, expected) = (tokenizer.encode(text, false)?, test.tokenizer.encode_plain(text)?);
        if let Some(found) = test.tokenizer.difference(&found, &expected) {
            return Err(Halt(format!("the app's tokenizer reads {found}")));
        }
    }
    Ok(vec![(case.rows(), case.expected.clone())])
};

impl Task for TextRanking {
    fn spec(&self) -> Spec {
        let advice =
            ("this model is a reranker, and these floors are another task's", "use `min_ndcg` and `min_cosine`");
        Spec {
            summary: format!("a reranker of a query and a passage, of up to {} tokens together", self.max_tokens),
            metrics: Metrics(&[Metric::Cosine, Metric::Ndcg], advice),
            case_advice: (
                "this model ranks passages",
                "give the case a query as `text`, and passages as `closer_to` and `than`",
            ),
        }
    }

    fn check_interface(&self, file: &Contents, _: &Subject) -> Verdict {
        check_signature(file, [2 + usize::from(self.token_types), self.max_tokens], &[1])
    }

    fn prepare(&self, checkpoint: &Path, _: &[Interface], progress: &dyn Progress) -> Result<Json, Error> {
        let model = reference::Embedder::load_classifier(checkpoint)?;
        let mut cases = cases::inputs(&model, Tokenizer::open(checkpoint)?, self.max_tokens)?;
        cases.iter_mut().for_each(|case| case.types.retain(|_| self.token_types));
        let score = |case: &TextCase| model.embed_pair(&case.tokens, &case.types);
        store(&TextCases::compute((checkpoint, &model), (cases, self.max_tokens), progress, score)?)
    }

    fn smoke(&self, test: &mut SmokeTest, session: Session) -> Result<(), Abort> {
        let suite = test.subject.suite()?;
        let mut model = Test::run(test, session, &suite, Some("all the pairs together"), AS_TWO_TEXTS)?;
        let (floor, mut quality) = (test.result.floors.min_ndcg.unwrap_or(1.0), None);
        test.check(check::RANKING, || {
            let (ndcg, finding) = ranking(&model.outputs_by_case(), floor)?;
            quality = Some(Quality::Ranking { ndcg });
            Ok(finding)
        });
        test.result.quality = quality;
        for (case, number) in test.subject.cases.user.iter().zip(1..) {
            test.check(CheckName::of_user_case(number), || self.judge(&mut model, case));
        }
        Ok(())
    }

    fn run(&self, request: &Request) -> Result<(), RunError> {
        let Some(query) = request.options.text.first() else {
            return Err(Error::of("there is no query", "pass the query after the bundle, and then the passages").into());
        };
        let ((mut session, _), mut passages) = (request.open()?, Vec::new());
        let (whole, mut cutting) = (Tokenizer::open(&request.folder)?, Tokenizer::open(&request.folder)?);
        cutting.truncate_to(Some(self.max_tokens))?;
        for (index, passage) in given_texts(request, 1)?.into_iter().enumerate() {
            let Output { values, elapsed } = self.rows(&cutting, query, &passage)?.call(&mut session)?;
            let length = whole.encode_pair(query, &passage)?.0.len();
            let text = GivenText::new(request, (passage, index + 1), length, self.max_tokens);
            let (milliseconds, score) = (elapsed.as_secs_f64() * 1e3, values.first().copied().unwrap_or(f32::NAN));
            passages.push(RankedPassage { index, text, milliseconds, score });
        }
        passages.sort_by(|a, b| b.score.total_cmp(&a.score));
        let rows = passages.iter().zip(1..).map(|(RankedPassage { text, milliseconds, score, .. }, rank)| {
            [format!("{rank}"), format!("{score:+.3}"), format!("{milliseconds:.1}"), one_line(&text.excerpt())]
        });
        let table = Shown::table(["rank", "score", "ms", "passage"], &[0, 1, 2], rows);
        request.report(&RankedPassages { query: query.clone(), passages }, table)
    }

    fn workloads(&self, subject: &Subject, lengths: &[usize]) -> Option<Vec<Workload>> {
        subject.suite::<TextCases>().ok()?.workloads("score a pair of", lengths, PROVING_PAIRS)
    }
}

impl TextRanking {
    fn rows(&self, tokenizer: &Tokenizer, query: &str, passage: &str) -> Result<Rows, Error> {
        let (tokens, types) = tokenizer.encode_pair(query, passage)?;
        Ok(Rows::unpadded(&tokens).with_types(if self.token_types { &types } else { &[] }))
    }

    /// A case of the user's, whose passage must come before all its rivals.
    fn judge(&self, model: &mut Test, case: &UserCase) -> Result<Finding, Halt> {
        let (Input::Text(query), Expected::Closer { to, than }) = (&case.input, &case.expected) else {
            return Err(Halt::no_cases());
        };
        let mut score = |input: &Input| -> Result<_, Halt> {
            let Input::Text(passage) = input else { return Err(Halt::no_cases()) };
            let output = model.finite(&self.rows(&model.tokenizer, query, passage)?).on(excerpt(passage, 60))?;
            Ok((output.values.first().copied().unwrap_or(f32::NAN), excerpt(passage, 60)))
        };
        let ((wanted, passage), rivals) = (score(to)?, than.iter().map(score).collect::<Result<Vec<_>, _>>()?);
        let (best, rival) = rivals.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).ok_or_else(Halt::no_cases)?;
        let detail = format!("for {}, {passage} scores {wanted:.3}, and {rival} {best:.3}", excerpt(query, 60));
        Ok(Finding::judge(wanted > best, detail))
    }
}

/// The mean nDCG of the queries that have several passages.
fn ranking(outputs: &[(&TextCase, Vec<f32>)], floor: f64) -> Result<(f64, Finding), Halt> {
    let lists = outputs.chunk_by(|a, b| a.0.text.is_some() && a.0.text == b.0.text).filter(|list| list.len() > 1);
    let scores = Vec::from_iter(lists.map(|list| {
        let both = list.iter().flat_map(|(case, found)| found.iter().copied().zip(case.expected.iter().copied()));
        (ndcg(both.collect()), list[0].0.text.as_deref().unwrap_or_default())
    }));
    let (least, query) = scores.iter().min_by(|a, b| a.0.total_cmp(&b.0)).ok_or_else(Halt::no_cases)?;
    let ndcg = mean(&Vec::from_iter(scores.iter().map(|score| score.0)));
    let detail =
        format!("mean nDCG {ndcg:.4} (floor {floor}) over {} queries, and {least:.4} for {query:?}", scores.len());
    Ok((ndcg, Finding::judge(ndcg >= floor, detail)))
}

/// Of the order of the first scores. A passage gains by how far its second score is above the lowest, so that
/// passages which the reference can hardly tell apart may change places.
fn ndcg(mut scores: Vec<(f32, f32)>) -> f64 {
    let lowest = scores.iter().map(|score| score.1).fold(f32::MAX, f32::min);
    let mut gain_by = |key: fn(&(f32, f32)) -> f32| {
        // A tie is no order, so it earns the worse one.
        scores.sort_by(|a, b| key(b).total_cmp(&key(a)).then(a.1.total_cmp(&b.1)));
        scores.iter().zip(2..).map(|(score, place)| f64::from(score.1 - lowest) / f64::from(place).log2()).sum::<f64>()
    };
    let (found, ideal) = (gain_by(|score| score.0), gain_by(|score| score.1));
    if ideal > 0.0 { found / ideal } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use super::ndcg;

    /// The second figure is scikit-learn's `ndcg_score([[3, 1, 0]], [[0, 2, 1]])`.
    #[test]
    fn an_order_is_judged_by_the_references_scores() {
        assert_eq!(ndcg(vec![(9.0, 1.0), (2.0, -1.0), (1.0, -2.0)]), 1.0);
        assert!((ndcg(vec![(0.0, 1.0), (2.0, -1.0), (1.0, -2.0)]) - 0.688_529).abs() < 1e-6);
        assert!(ndcg(vec![(0.0, 1.0), (0.0, -1.0), (0.0, -2.0)]) < 0.6);
    }
}
