"""Prints the ids that transformers makes of sample conversations: chat_prompts.py FOLDER

FOLDER holds samples.json, a checkpoint's tokenizer files in `tiny`, and a bundle's in `bundle`. It fails unless the
two render alike, with tools and without, and with the opening of a reply and without.
"""

import json
import pathlib
import sys
from typing import Any

from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

TOOL = {
    "type": "function",
    "function": {"name": "today", "description": "The date", "parameters": {"type": "object", "properties": {}}},
}


def messages(conversation: dict[str, Any]) -> list[dict[str, Any]]:
    turns = conversation["turns"]
    written = [{"role": ["user", "assistant"][place % 2], "content": text} for place, text in enumerate(turns)]
    if conversation.get("has_image"):
        written[0]["content"] = [{"type": "image"}, {"type": "text", "text": turns[0]}]
    system = conversation.get("system")
    return [{"role": "system", "content": system}, *written] if system else written


def render(tokenizer: PreTrainedTokenizerBase, chat: list[dict[str, Any]], **options: object) -> str:
    return str(tokenizer.apply_chat_template(chat, tokenize=False, date_string="26 Jul 2024", **options))


folder = pathlib.Path(sys.argv[1])
samples = json.loads((folder / "samples.json").read_text())
original, bundled = (PreTrainedTokenizerFast.from_pretrained(folder / name) for name in ["tiny", "bundle"])
opening, placeholder, closing = samples["marks"]
prompts = []
for conversation in samples["conversations"]:
    chat = messages(conversation)
    for start in [chat, chat[:-1]] if len(chat) > 1 else [chat]:
        for options in [
            {"add_generation_prompt": asks, "tools": tools} for asks in [True, False] for tools in [None, [TOOL]]
        ]:
            if not (options["tools"] and conversation.get("has_image")):
                assert render(bundled, start, **options) == render(original, start, **options), (start, options)
    text = render(original, chat, add_generation_prompt=True)
    # A processor puts the marks around an image.
    marked = text.replace(placeholder, opening + placeholder + closing) if placeholder else text
    prompts.append(original.encode(marked, add_special_tokens=False))
    assert bundled.encode(marked, add_special_tokens=False) == prompts[-1]
print(json.dumps(prompts))
