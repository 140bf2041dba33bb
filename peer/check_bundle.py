"""Runs a release's files in ExecuTorch's official Python runtime, with nothing of modelcut in between.

usage: check_bundle.py DIR/TAG

Embedders and classifiers are compared with PyTorch on the bundle's smoke inputs, and held to the floors that
release.json records. A decoder must answer a question of over 700 tokens in upstream's TextLLMRunner, and stop.
A vision-language model must answer the smoke test's questions in MultimodalRunner, and Whisper must write what
transformers writes. The models must come from the Hugging Face hub.
"""

import base64
import io
import json
import re
import sys
import wave
from pathlib import Path
from typing import Any

import numpy
import torch
import transformers

# The order matters: with the quantized kernels imported first, prefill is several times slower.
from executorch.extension.pybindings import portable_lib  # isort: skip
import executorch.kernels.quantized  # noqa: F401  # isort: skip
from executorch.extension.llm import runner as llm  # isort: skip
from PIL import Image
from sentence_transformers import SentenceTransformer

Json = dict[str, Any]

PROMPT_TOKENS = 700
REPLY_TOKENS = 200
QUESTION, ANSWER = "What was the first bridge across the river made of?", "wood"


def report(variant: Json, passed: bool, detail: str) -> bool:
    print(f"{'pass' if passed else 'FAIL'}  {Path(variant['file']).name}: {detail}", flush=True)
    return passed


def compare(variant: Json, found: torch.Tensor, expected: torch.Tensor, remark: str = "") -> bool:
    cosines = torch.cosine_similarity(found, expected)
    mean, least, floors = cosines.mean().item(), cosines.min().item(), variant["smoke"]["floors"]
    passed = least >= floors["min_cosine"] and mean >= floors.get("mean_cosine", 0)
    return report(variant, passed, f"cosine to PyTorch {mean:.6f}, min {least:.6f}, {len(cosines)} inputs{remark}")


def pretrained(kind: Any, model: Json) -> Any:  # noqa: ANN401
    return kind.from_pretrained(model["source"]["id"], revision=model["source"]["commit"])


def picture(stored: Json) -> torch.Tensor:
    """A stored image's planes, from 0 to 255."""
    pixels = numpy.array(Image.open(io.BytesIO(base64.b64decode(stored["base64"]))))
    return torch.tensor(pixels).permute(2, 0, 1).contiguous()


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def edit_distance(found: list[str], expected: list[str]) -> int:
    costs = list(range(len(expected) + 1))
    for word in found:
        earlier, costs = costs, [costs[0] + 1]
        for index, other in enumerate(expected):
            costs.append(min(earlier[index] + (word != other), earlier[index + 1] + 1, costs[-1] + 1))
    return costs[-1]


def check_embedder(root: Path, model: Json, suite: Json) -> list[bool]:
    original = SentenceTransformer(model["source"]["id"], revision=model["source"]["commit"], device="cpu")
    original.max_seq_length = suite["max_tokens"]
    texts = [case["text"] for case in suite["cases"] if "text" in case]
    expected = original.encode(texts, convert_to_tensor=True).double()
    inputs = [original.tokenizer(text, truncation=True, return_tensors="pt").input_ids for text in texts]

    results = []
    for variant in model["variants"]:
        program = portable_lib._load_for_executorch(str(root / variant["file"]))
        found = torch.cat([program.forward([ids, torch.ones_like(ids)])[0] for ids in inputs]).double()
        results.append(compare(variant, found, expected))
    return results


def check_images(root: Path, model: Json, suite: Json) -> list[bool]:
    classifies = "labels" in suite
    images = [picture(case["image"]) for case in suite["cases"] if "expected" in case]
    processor = pretrained(
        transformers.ViTImageProcessorPil if classifies else transformers.CLIPImageProcessorPil, model
    )
    normalized = processor(images, do_resize=False, do_center_crop=False, return_tensors="pt").pixel_values
    if classifies:
        expected = pretrained(transformers.ViTForImageClassification, model)(normalized).logits.double()
    else:
        expected = pretrained(transformers.CLIPVisionModelWithProjection, model)(normalized).image_embeds.double()

    results = []
    for variant in model["variants"]:
        program = portable_lib._load_for_executorch(str(root / variant["file"]))
        found = torch.cat([program.forward([image[None] / 255])[0] for image in images]).double()
        remark = f"; the cat is {suite['labels'][found[0].argmax()]!r}" if classifies else ""
        results.append(compare(variant, found, expected, remark))
    return results


def check_transcriber(root: Path, model: Json, suite: Json) -> list[bool]:
    with wave.open(io.BytesIO(base64.b64decode(suite["recording"]["base64"]))) as recording:
        samples = torch.tensor(numpy.frombuffer(recording.readframes(recording.getnframes()), "<i2") / 32768).float()
    processor = pretrained(transformers.WhisperProcessor, model)
    original = pretrained(transformers.WhisperForConditionalGeneration, model)
    features = processor(samples.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    expected = words(processor.decode(original.generate(features)[0], skip_special_tokens=True))
    settings = json.loads((root / model["name"] / "generation_config.json").read_text())

    results = []
    for variant in model["variants"]:
        program = portable_lib._load_for_executorch(str(root / variant["file"]))
        (heard,) = program.run_method("encode", [samples])
        tokens = list(suite["prompt"])
        for position in range(suite["context"]):
            (logits,) = program.run_method(
                "decode", [torch.tensor([[tokens[position]]]), torch.tensor([position]), heard]
            )
            logits[0, 0, settings["suppress_tokens"]] = -torch.inf
            if position + 1 == len(tokens):
                tokens.append(logits.argmax().item())
            if tokens[-1] == settings["eos_token_id"]:
                break
        text = processor.decode(tokens, skip_special_tokens=True)
        errors = edit_distance(words(text), expected)
        passed = errors <= variant["smoke"]["floors"]["max_wer"] * len(expected)
        results.append(report(variant, passed, f"{errors} of {len(expected)} words differ from PyTorch's: {text!r}"))
    return results


def check_vision_language(root: Path, model: Json, suite: Json) -> list[bool]:
    tokenizer = pretrained(transformers.AutoTokenizer, model)
    placeholder = pretrained(transformers.AutoConfig, model).image_token_id
    results = []
    for variant in model["variants"]:
        runner = llm.MultimodalRunner(str(root / variant["file"]), str(root / model["name"] / "tokenizer.json"))
        for view in (view for view in suite["views"] if "fair" in view["answer"]):
            start = view["prompt"].index(placeholder)
            before, after = view["prompt"][:start], view["prompt"][start + suite["image_tokens"] :]
            image = llm.make_image_input(picture(view["image"]).float())
            inputs = [
                llm.make_text_input(tokenizer.decode(before)),
                image,
                llm.make_text_input(tokenizer.decode(after)),
            ]
            runner.reset()
            reply = runner.generate_text(inputs, llm.GenerationConfig(echo=False, temperature=0.0, max_new_tokens=24))
            passed = not set(view["answer"]["fair"]).isdisjoint(words(reply))
            results.append(report(variant, passed, f"{view['question']} {reply!r}"))
    return results


def check_decoder(root: Path, model: Json, suite: Json) -> list[bool]:
    tokenizer = pretrained(transformers.AutoTokenizer, model)
    prompt, notes = "", ""
    while len(tokenizer.encode(prompt)) < PROMPT_TOKENS:
        notes += f"Note {notes.count('Note') + 1}: the library opens at nine and closes at five.\n"
        message = {"role": "user", "content": f"{notes}\n{suite['passage']['text']}\n{QUESTION}"}
        prompt = tokenizer.apply_chat_template([message], tokenize=False, add_generation_prompt=True)

    results = []
    for variant in model["variants"]:
        runner = llm.TextLLMRunner(str(root / variant["file"]), str(root / model["name"] / "tokenizer.json"))
        pieces: list[str] = []
        config = llm.GenerationConfig(echo=False, temperature=0.0, max_new_tokens=REPLY_TOKENS)
        runner.generate(prompt, config, token_callback=pieces.append)
        reply = "".join(pieces)
        stopped = reply.endswith(tuple(tokenizer.convert_ids_to_tokens(suite["stop_tokens"])))
        detail = f"{len(tokenizer.encode(prompt))} prompt tokens, then {reply!r}"
        results.append(report(variant, stopped and ANSWER in reply.lower(), detail))
    return results


def main(root: Path) -> int:
    torch.set_grad_enabled(False)
    checks = {
        "text-embedding": check_embedder,
        "text-generation": check_decoder,
        "image-classification": check_images,
        "image-embedding": check_images,
        "speech-to-text": check_transcriber,
        "vision-language": check_vision_language,
    }
    results = []
    for model in json.loads((root / "release.json").read_text())["models"]:
        ((task, suite),) = json.loads((root / model["name"] / "smoke.json").read_text())["suite"].items()
        for variant in model["variants"]:
            if variant["backend"] != "xnnpack":
                untested = ", and it was released UNTESTED" if "untested" in variant else ""
                print(f"skip  {Path(variant['file']).name}: the Python runtime lacks its backend{untested}")
        model["variants"] = [variant for variant in model["variants"] if variant["backend"] == "xnnpack"]
        results += checks[task](root, model, suite)
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    sys.exit(main(Path(sys.argv[1])))
