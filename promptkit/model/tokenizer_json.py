"""A `tokenizer.json`, as a format-neutral description. A setting that is not understood is refused."""

from collections.abc import Iterator
from typing import Any

import regex

from promptkit.errors import ModelError
from promptkit.limits import MAX_TOKEN_ID
from promptkit.model import patterns
from promptkit.model.description import (
    SPACE_SYMBOL,
    AddedToken,
    ListedMerges,
    Normalizer,
    Prefix,
    PreTokenizer,
    Replace,
    Split,
    ToBytes,
    UnicodeForm,
    Vocabulary,
)

Json = dict[str, Any]

_PUNCTUATION = r"[\p{P}!-/:-@\[-`{-~]"
_BEHAVIORS = ("Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext")
_DECODERS = ("ByteLevel", "ByteFallback", "Fuse", "Metaspace", "Replace", "Strip")


class Unsupported(ModelError):
    """A setting, in words. The caller adds which file has it."""


def read_vocabulary(content: Json) -> Vocabulary:
    model = content["model"]
    kind = model.get("type") or ("BPE" if "merges" in model else "Unigram or WordPiece")
    if kind != "BPE":
        raise Unsupported(f"a {kind} vocabulary")
    for setting in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(setting):
            raise Unsupported(f"the BPE setting {setting}")
    for decoder in _steps(content.get("decoder"), "decoders"):
        if decoder["type"] not in _DECODERS:
            raise Unsupported(f"the decoder {decoder['type']}")

    pieces: dict[str, int] = model["vocab"]
    if (
        set(map(type, pieces.values())) != {int}
        or not 0 <= min(pieces.values()) <= max(pieces.values()) <= MAX_TOKEN_ID
    ):
        raise ValueError("model.vocab must map tokens to ids")
    prepend, normalizers = _normalizers(content.get("normalizer"))
    steps = [
        step for setting in _steps(content.get("pre_tokenizer"), "pretokenizers") for step in _pre_tokenizers(setting)
    ]
    if ToBytes() not in steps and Replace(" ", SPACE_SYMBOL) not in (*normalizers, *steps):
        raise Unsupported("a BPE vocabulary that is neither byte-level nor SentencePiece-style")
    if any(
        isinstance(step, Prefix) and step.first_only and Split in map(type, steps[:at]) for at, step in enumerate(steps)
    ):
        raise Unsupported('a Metaspace step with prepend_scheme "first" after a split')
    leading, trailing = _framing_ids(content.get("post_processor"))
    return Vocabulary(
        pieces=pieces,
        kind=ListedMerges(tuple([merge if type(merge) is str else " ".join(merge) for merge in model["merges"]])),
        added=tuple(
            added_token(entry, pieces.get(entry["content"], entry["id"])) for entry in content.get("added_tokens") or ()
        ),
        prepend=prepend,
        normalizers=normalizers,
        pre_tokenizers=tuple(steps),
        ignore_merges=bool(model.get("ignore_merges")),
        byte_fallback=bool(model.get("byte_fallback")),
        has_unknown=model.get("unk_token") is not None,
        leading_ids=leading,
        trailing_ids=trailing,
    )


def added_token(entry: Json, token: int) -> AddedToken:
    if type(token) is not int or not 0 <= token <= MAX_TOKEN_ID or type(entry["content"]) is not str:
        raise ValueError(f"the added token {entry!r:.100} lacks a proper id or text")
    special = bool(entry.get("special"))
    flags = {flag: bool(entry.get(flag)) for flag in ("lstrip", "rstrip", "single_word")}
    return AddedToken(token, entry["content"], special, bool(entry.get("normalized", not special)), **flags)


def _steps(setting: Json | None, key: str) -> Iterator[Json]:
    """The steps of a setting, with any nested sequences laid flat."""
    if setting is not None and setting["type"] == "Sequence":
        for inner in setting[key]:
            yield from _steps(inner, key)
    elif setting is not None:
        yield setting


def _normalizers(setting: Json | None) -> tuple[str, tuple[Normalizer, ...]]:
    prepend = ""
    steps: list[Normalizer] = []
    for step in _steps(setting, "normalizers"):
        match step:
            case {"type": "NFC" | "NFD" | "NFKC" | "NFKD" as form}:
                steps.append(UnicodeForm(form))
            case {"type": "Replace", "pattern": {"String": str(old)}, "content": str(new)} if old:
                steps.append(Replace(old, new))
            case {"type": "Prepend", "prepend": "▁"} if not prepend:
                prepend = SPACE_SYMBOL
            case _:
                raise Unsupported(f"the normalizer {step!r:.120}")
    return prepend, tuple(steps)


def _pre_tokenizers(step: Json) -> Iterator[PreTokenizer]:
    match step:
        case {"type": "Split", "pattern": pattern, "behavior": behavior} if behavior in _BEHAVIORS:
            source = pattern["Regex"] if "Regex" in pattern else regex.escape(pattern["String"])
            # Isolating the matches isolates the gaps too, so inverting changes nothing.
            yield Split(str(source), behavior, behavior != "Isolated" and bool(step.get("invert")))
        case {"type": "ByteLevel"}:
            if step.get("add_prefix_space"):
                yield Prefix(" ")
            if step.get("use_regex", True):
                yield Split(patterns.GPT2)
            yield ToBytes()
        case {"type": "Digits"}:
            yield Split(patterns.DIGIT if step.get("individual_digits") else patterns.DIGITS)
        case {"type": "Punctuation"} if step.get("behavior", "Isolated") in _BEHAVIORS:
            yield Split(_PUNCTUATION, step.get("behavior", "Isolated"))
        case {"type": "Metaspace", "replacement": "▁"} if step.get("prepend_scheme") in (
            None,
            "always",
            "first",
            "never",
        ):
            scheme = step.get("prepend_scheme", "always") if step.get("add_prefix_space", True) else "never"
            yield Replace(" ", SPACE_SYMBOL)
            if scheme != "never":
                yield Prefix(SPACE_SYMBOL, first_only=scheme == "first")
            if step.get("split", True):
                yield Split(SPACE_SYMBOL, "MergedWithNext")
        case _:
            raise Unsupported(f"the pre-tokenizer {step!r:.120}")


def _framing_ids(setting: Json | None) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The ids that the post-processor puts before and after a single text."""
    leading: list[int] = []
    trailing: list[int] = []
    for step in _steps(setting, "processors"):
        if step["type"] == "TemplateProcessing":
            side = leading
            for item in step["single"]:
                if "Sequence" in item:
                    side = trailing
                else:
                    side += step["special_tokens"][item["SpecialToken"]["id"]]["ids"]
        elif step["type"] in ("RobertaProcessing", "BertProcessing"):
            leading.append(step["cls"][1])
            trailing.append(step["sep"][1])
        elif step["type"] != "ByteLevel":
            raise Unsupported(f"the post-processor {step['type']}")
    return tuple(map(int, leading)), tuple(map(int, trailing))
