"""Runs tiny checkpoints through transformers and sentence-transformers, and saves them again.

usage: tiny_outputs.py WORK

Reads WORK/inputs.json (by name: token ids and types, and an image's planes from 0 to 255 or a clip's samples) and
WORK/original/NAME. Writes WORK/transformers.json (by name: an embedding, class logits, or the last token's logits)
and WORK/saved/NAME. xtask/tests/models/transformers.rs calls this.
"""

# The classes of transformers are passed around, and it is not installed where types are checked.
# ruff: noqa: ANN401

import json
import math
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from dequantize import write_floats
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer


@dataclass
class Case:
    original: Path
    saved: Path
    ids: torch.Tensor
    types: torch.Tensor
    floats: torch.Tensor
    adapter: Path | None = None

    def model(self, kind: Any, **settings: Any) -> Any:
        model, report = kind.from_pretrained(self.original, dtype=torch.float32, output_loading_info=True, **settings)
        # Settings ask for a head that only the adapter has.
        if any(report.values()) and not settings:
            raise SystemExit(f"{self.original} does not hold the tensors that its configuration implies: {report}")
        model.save_pretrained(self.saved)
        if (self.original / "tokenizer.json").exists():
            self.companion(transformers.PreTrainedTokenizerFast)
        return self.adapted(model)

    def adapted(self, model: Any) -> Any:
        """It is run as it was trained, without merging."""
        if self.adapter is None:
            return model
        model = peft.PeftModel.from_pretrained(model, self.adapter).eval()
        model.save_pretrained(self.saved)
        return model

    def companion(self, kind: Any) -> Any:
        loaded = kind.from_pretrained(self.original)
        loaded.save_pretrained(self.saved)
        return loaded

    def image(self) -> Any:
        side = math.isqrt(len(self.floats) // 3)
        return self.floats.reshape(3, side, side).to(torch.uint8).numpy()

    def pixels(self, kind: Any) -> torch.Tensor:
        processor = self.companion(kind)
        return processor(self.image(), do_resize=False, do_center_crop=False, return_tensors="pt").pixel_values


def decoder(case: Case) -> torch.Tensor:
    return case.model(transformers.AutoModelForCausalLM)(case.ids).logits[0, -1]


def embedder(case: Case) -> torch.Tensor:
    model = SentenceTransformer(str(case.original), device="cpu", model_kwargs={"dtype": torch.float32}).eval()
    model.save(str(case.saved), create_model_card=False)
    # This changes the model in place.
    case.adapted(model[0].auto_model)
    if model.default_prompt_name:
        return model.encode(model.tokenizer.decode(case.ids[0], skip_special_tokens=True), convert_to_tensor=True)
    return model({"input_ids": case.ids, "attention_mask": torch.ones_like(case.ids)})["sentence_embedding"][0]


def text_classifier(case: Case) -> torch.Tensor:
    types = {"token_type_ids": case.types} if case.types.numel() else {}
    return case.model(transformers.AutoModelForSequenceClassification)(case.ids, **types).logits[0]


def tagger(case: Case) -> torch.Tensor:
    head = load_file(case.adapter / "adapter_model.safetensors") if case.adapter else {}
    bias = head.get("base_model.model.classifier.bias")
    settings = {} if bias is None else {"num_labels": len(bias)}
    return case.model(transformers.AutoModelForTokenClassification, **settings)(case.ids).logits.flatten()


def classifier(case: Case) -> torch.Tensor:
    return case.model(transformers.ViTForImageClassification)(case.pixels(transformers.ViTImageProcessorPil)).logits[0]


def clip_image(case: Case) -> torch.Tensor:
    model = case.model(transformers.CLIPVisionModelWithProjection)
    return torch.nn.functional.normalize(model(case.pixels(transformers.CLIPImageProcessorPil)).image_embeds)[0]


def clip_text(case: Case) -> torch.Tensor:
    return torch.nn.functional.normalize(case.model(transformers.CLIPTextModelWithProjection)(case.ids).text_embeds)[0]


def transcriber(case: Case) -> torch.Tensor:
    extractor = case.companion(transformers.WhisperFeatureExtractor)
    features = extractor(case.floats.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    return case.model(transformers.WhisperForConditionalGeneration)(features, decoder_input_ids=case.ids).logits[0, -1]


def vision_language(case: Case) -> torch.Tensor:
    # Only the scaling of pixels is wanted, and every image processor does that alike.
    pixels = case.pixels(transformers.ViTImageProcessorPil)
    return case.model(transformers.AutoModelForImageTextToText)(case.ids, pixel_values=pixels[None]).logits[0, -1]


def patches(pixels: torch.Tensor, side: int) -> tuple[torch.Tensor, int]:
    """Each patch pixel by pixel, and how many lie across."""
    across = pixels.shape[-1] // side
    return pixels.reshape(3, across, side, across, side).permute(1, 3, 2, 4, 0).reshape(1, across**2, -1), across


def gemma3n(case: Case) -> torch.Tensor:
    """Its text model alone, since the checkpoint has no towers."""
    config = transformers.AutoConfig.from_pretrained(case.original).text_config
    model = transformers.Gemma3nForCausalLM(config).eval()
    stored = load_file(case.original / "model.safetensors")
    model.model.load_state_dict({name.removeprefix("model.language_model."): it for name, it in stored.items()})
    shutil.copytree(case.original, case.saved)
    return model(case.ids).logits[0, -1]


def gemma4(case: Case) -> torch.Tensor:
    model = case.model(transformers.AutoModelForImageTextToText)
    processor = case.companion(transformers.Gemma4ImageProcessorPil)
    cut = processor(case.image(), return_tensors="pt")
    return model(case.ids, pixel_values=cut.pixel_values, image_position_ids=cut.image_position_ids).logits[0, -1]


def lfm2_vl(case: Case) -> torch.Tensor:
    # Its own processor needs torchvision.
    model = case.model(transformers.AutoModelForImageTextToText)
    cut, across = patches(case.pixels(transformers.ViTImageProcessorPil), model.config.vision_config.patch_size)
    shapes, mask = torch.tensor([[across, across]]), torch.ones(1, across**2, dtype=torch.int)
    return model(case.ids, pixel_values=cut, spatial_shapes=shapes, pixel_attention_mask=mask).logits[0, -1]


def qwen3_5(case: Case) -> torch.Tensor:
    model = case.model(transformers.AutoModelForImageTextToText)
    cut = case.companion(transformers.Qwen2VLImageProcessorPil)(case.image(), return_tensors="pt")
    return model(case.ids, **cut, mm_token_type_ids=(case.ids == model.config.image_token_id).int()).logits[0, -1]


RUNS = {
    "clip_text_model": clip_text,
    "clip_vision_model": clip_image,
    "gemma3_text": decoder,
    "gemma3n": gemma3n,
    "gemma3n_text": decoder,
    "gemma4": gemma4,
    "gemma4_text": decoder,
    "idefics3": vision_language,
    "lfm2": decoder,
    "lfm2_vl": lfm2_vl,
    "llama": decoder,
    "mistral": decoder,
    "phi3": decoder,
    "qwen2": decoder,
    "qwen3": decoder,
    "qwen3_5": qwen3_5,
    "qwen3_5_text": decoder,
    "smolvlm": vision_language,
    "vit": classifier,
    "whisper": transcriber,
}


def run(case: Case) -> torch.Tensor:
    """Takes an adapter apart from its base, and has packed weights unpacked, before the model is loaded."""
    folder = case.original
    config = json.loads((folder / "config.json").read_text())
    is_packed, is_adapted = bool({"quantization", "quantization_config"} & set(config)), any(folder.glob("adapter_*"))
    heads = str(config.get("architectures"))
    if is_packed or is_adapted:
        base = case.saved.parents[1] / "base" / folder.name
        shutil.copytree(folder, base, ignore=shutil.ignore_patterns("adapter_*"))
        case = replace(case, original=base, adapter=folder if is_adapted else None)
        heads += (folder / "adapter_config.json").read_text() if is_adapted else ""
    if is_packed:
        write_floats(case.original)
    if (folder / "modules.json").exists():
        return embedder(case)
    if "ForSequenceClassification" in heads:
        return text_classifier(case)
    if "ForTokenClassification" in heads or "TOKEN_CLS" in heads:
        return tagger(case)
    return RUNS[config["model_type"]](case)


def main(work: Path) -> None:
    torch.set_grad_enabled(False)
    lines = []
    for name, given in json.loads((work / "inputs.json").read_text()).items():
        ids, types = torch.tensor([given["tokens"]]), torch.tensor([given["types"]])
        case = Case(work / "original" / name, work / "saved" / name, ids, types, torch.tensor(given["floats"]))
        lines.append(f'"{name}": [{",".join(f"{value:.7g}" for value in run(case).tolist())}]')
    (work / "transformers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
