"""Runs tiny checkpoints through transformers and sentence-transformers, and saves them again.

usage: tiny_outputs.py WORK

Reads WORK/inputs.json (by name: token ids, and an image's planes from 0 to 255 or a clip's samples) and
WORK/original/NAME. Writes WORK/transformers.json (by name: an embedding, class logits, or the last token's logits)
and WORK/saved/NAME. xtask/tests/models/transformers.rs calls this.
"""

# The classes of transformers are passed around, and it is not installed where types are checked.
# ruff: noqa: ANN401

import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from sentence_transformers import SentenceTransformer


@dataclass
class Case:
    original: Path
    saved: Path
    ids: torch.Tensor
    floats: torch.Tensor

    def model(self, kind: Any) -> Any:
        model, report = kind.from_pretrained(self.original, dtype=torch.float32, output_loading_info=True)
        if any(report.values()):
            raise SystemExit(f"{self.original} does not hold the tensors that its configuration implies: {report}")
        model.save_pretrained(self.saved)
        if (self.original / "tokenizer.json").exists():
            self.companion(transformers.PreTrainedTokenizerFast)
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
    return model({"input_ids": case.ids, "attention_mask": torch.ones_like(case.ids)})["sentence_embedding"][0]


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
    "gemma4": gemma4,
    "gemma4_text": decoder,
    "idefics3": vision_language,
    "lfm2": decoder,
    "lfm2_vl": lfm2_vl,
    "llama": decoder,
    "qwen2": decoder,
    "qwen3": decoder,
    "qwen3_5": qwen3_5,
    "qwen3_5_text": decoder,
    "smolvlm": vision_language,
    "vit": classifier,
    "whisper": transcriber,
}


def main(work: Path) -> None:
    torch.set_grad_enabled(False)
    lines = []
    for name, given in json.loads((work / "inputs.json").read_text()).items():
        ids, floats = torch.tensor([given["tokens"]]), torch.tensor(given["floats"])
        case = Case(work / "original" / name, work / "saved" / name, ids, floats)
        run = RUNS.get(transformers.AutoConfig.from_pretrained(case.original).model_type, embedder)
        lines.append(f'"{name}": [{",".join(f"{value:.7g}" for value in run(case).tolist())}]')
    (work / "transformers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
