"""How far a file's answers lie from those of PyTorch in fp32, on prose that nothing calibrates on."""

from typing import Any

import torch
from exports import EMBEDDER_TOKENS, Model
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

Program = Any
CHUNK = 128
PASSAGE_TOKENS = 320


def feed(tokens: torch.Tensor, start: int, end: int, chunk: int = CHUNK) -> list[list[torch.Tensor]]:
    """The calls that give a decoder `tokens[start:end]`."""
    return [[tokens[None, at : min(at + chunk, end)], torch.tensor([at])] for at in range(start, end, chunk)]


class Embeddings:
    """Of the passages, their sentences and short phrases."""

    def __init__(self, model: Model, passages: list[str]) -> None:
        exact = SentenceTransformer(model.id, device="cpu")
        exact.max_seq_length = EMBEDDER_TOKENS
        sentences = [sentence for passage in passages for sentence in passage.split(". ")]
        phrases = [" ".join(sentence.split()[: 1 + index % 6]) for index, sentence in enumerate(sentences[::2])]
        texts = passages + sentences + phrases
        self.expected = exact.encode(texts, convert_to_tensor=True).double()
        self.inputs = [exact.tokenizer(text, truncation=True, return_tensors="pt").input_ids for text in texts]

    def call(self, length: int) -> list[torch.Tensor]:
        ids = max(self.inputs, key=torch.numel).repeat(1, length)[:, :length].contiguous()
        return [ids, torch.ones_like(ids)]

    def cosines(self, program: Program) -> tuple[float, float]:
        """The mean and the least."""
        found = torch.cat([program.forward([ids, torch.ones_like(ids)])[0] for ids in self.inputs])
        cosines = torch.cosine_similarity(found.double(), self.expected)
        return float(cosines.mean()), float(cosines.min())


class Predictions:
    """At every token of the passages, over the whole vocabulary."""

    def __init__(self, model: Model, passages: list[str]) -> None:
        tokenizer = AutoTokenizer.from_pretrained(model.id)
        exact = AutoModelForCausalLM.from_pretrained(model.id, dtype=torch.float32)
        texts = [torch.tensor(tokenizer.encode(passage)[:PASSAGE_TOKENS]) for passage in passages]
        with torch.no_grad():
            self.expected = torch.cat([exact(text[None]).logits[0] for text in texts]).log_softmax(-1)
        self.calls = [call for text in texts for call in feed(text, 0, len(text), 1)]
        self.context = torch.cat(texts).repeat(2048)[:2048]

    def divergence(self, program: Program) -> float:
        found = torch.cat([program.forward(call)[0].view(1, -1) for call in self.calls]).log_softmax(-1)
        return float((self.expected.exp() * (self.expected - found)).sum(-1).mean())
