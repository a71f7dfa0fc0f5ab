"""Small vision models' folders, and transformers' own processors for them, which here run without torchvision."""

import __future__

import ast
import importlib
import json
from collections import defaultdict
from functools import cache, lru_cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import tokenizers
import transformers
from PIL import Image

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{% if part.type == 'image' %}PLACEHOLDER{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_GEMMA_TOKENS = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
FAMILIES = {
    "qwen": ("<|vision_start|><|image_pad|><|vision_end|>", "<|vision_start|> <|image_pad|> <|vision_end|>"),
    "gemma": ("<start_of_image>", " ".join(_GEMMA_TOKENS.values())),
    "pixtral": ("[IMG]", "[IMG] [IMG_BREAK] [IMG_END]"),
    "llama4": (
        "<|image|>",
        "<|image|> <|image_start|> <|image_end|> <|patch|> <|tile_x_separator|> <|tile_y_separator|>",
    ),
}
"""What each one's template writes for an image, and its tokens."""


def write_model(folder, family, image_processor, processor=None, template=TEMPLATE):
    """A vocabulary of bytes and one merge, of the line breaks that Gemma's expansion runs into. Gives its oracle."""
    placeholder, tokens = FAMILIES[family]
    symbols = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "ĊĊ"]
    oracle = tokenizers.Tokenizer(tokenizers.models.BPE({s: i for i, s in enumerate(symbols)}, [("Ċ", "Ċ")]))
    oracle.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    oracle.decoder = tokenizers.decoders.ByteLevel()
    oracle.add_special_tokens(["<|im_start|>", "<|im_end|>", *tokens.split()])
    oracle.save(str(folder / "tokenizer.json"))
    config = {"chat_template": template.replace("PLACEHOLDER", placeholder), "eos_token": "<|im_end|>"}
    files = {"tokenizer": config, "preprocessor": image_processor, "processor": processor}
    for name, content in files.items():
        if content is not None:
            (folder / f"{name}_config.json").write_text(json.dumps(content))
    return oracle


def _class(model, module, name):
    return getattr(importlib.import_module(f"transformers.models.{model}.{module}_{model}"), name)


@cache
def _functions(file, *names):
    """Functions of a module that cannot be imported without torchvision."""
    path = Path(transformers.__file__).parent / "models" / file
    found = [node for node in ast.walk(ast.parse(path.read_text())) if getattr(node, "name", None) in names]
    scope = {"defaultdict": defaultdict, "lru_cache": lru_cache}
    exec(compile(ast.Module(found, []), path, "exec", __future__.annotations.compiler_flag), scope)
    return scope


def _arguments(settings):
    return {key: value for key, value in (settings or {}).items() if not key.endswith(("_class", "_type"))}


def expansion(family, image_processor, processor, width, height):
    """The text that the family's processor puts in place of the placeholder."""
    if family == "llama4":
        return _llama4(_arguments(image_processor), width, height)
    images, settings = [Image.new("L", (width, height))], _arguments(json.loads(json.dumps(image_processor)))
    settings |= {"do_rescale": False, "do_normalize": False, "resample": 0}  # for speed
    if family == "qwen":
        pixels = _class("qwen2_vl", "image_processing_pil", "Qwen2VLImageProcessorPil")(**settings)
        grid = [[pixels.get_number_of_image_patches(height, width)]]
        own = SimpleNamespace(image_processor=pixels, image_token="<|image_pad|>")
        inputs = {"image_grid_thw": np.array(grid)}
        return _class("qwen2_5_vl", "processing", "Qwen2_5_VLProcessor").replace_image_token(own, inputs, 0)
    if family == "gemma":
        pixels = _class("gemma3", "image_processing_pil", "Gemma3ImageProcessorPil")(**settings)
        return gemma_processor(pixels, **_arguments(processor)).replace_image_token(pixels(images), 0)
    own = SimpleNamespace(image_token="[IMG]", image_break_token="[IMG_BREAK]", image_end_token="[IMG_END]")
    vars(own).update({"patch_size": 16, "spatial_merge_size": 1, **_arguments(processor)})
    pixels = _class("pixtral", "image_processing_pil", "PixtralImageProcessorPil")(**settings)
    inputs = pixels(images, patch_size=own.patch_size * own.spatial_merge_size)
    return _functions("pixtral/processing_pixtral.py", "replace_image_token")["replace_image_token"](own, inputs, 0)


def gemma_processor(pixels, tokenizer=None, **settings):
    if tokenizer is None:
        empty = tokenizers.Tokenizer(tokenizers.models.BPE())
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=empty, extra_special_tokens=_GEMMA_TOKENS)
    return _class("gemma3", "processing", "Gemma3Processor")(pixels, tokenizer, **settings)


def _llama4(settings, width, height):
    import torch

    own = _functions("llama4/image_processing_llama4.py", "get_factors", "find_supported_resolutions", "get_best_fit")
    own["torch"] = torch
    side = settings["size"]["height"]
    size = transformers.image_utils.SizeDict(height=side, width=side)
    canvases = torch.tensor(own["find_supported_resolutions"](settings["max_patches"], size))
    canvas = own["get_best_fit"]((height, width), canvases, settings["resize_to_max_canvas"])
    processor = _class("llama4", "processing", "Llama4Processor")
    itself = SimpleNamespace(patch_size=14, downsample_ratio=4)
    itself._prompt_split_image = lambda *arguments: processor._prompt_split_image(itself, *arguments)
    inputs = {"pixel_values": [torch.empty(side, side)], "aspect_ratios": [(canvas // side).tolist()]}
    return processor.replace_image_token(itself, inputs, 0)
