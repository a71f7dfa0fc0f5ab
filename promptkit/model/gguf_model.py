"""A GGUF header, as a format-neutral description."""

import math
import warnings
from pathlib import Path
from typing import Any, TypeVar

from promptkit.errors import ModelError
from promptkit.model.description import (
    SPACE_SYMBOL,
    AddedToken,
    ListedMerges,
    Model,
    Normalizer,
    Prefix,
    PreTokenizer,
    Replace,
    ScoredMerges,
    Split,
    ToBytes,
    UnicodeForm,
    Vocabulary,
)
from promptkit.model.gguf_constants import Keys, TokenType
from promptkit.model.gguf_header import read_fields
from promptkit.model.gguf_presets import PRESETS, STRIPPING_MODELS, Preset
from promptkit.spelling import LONE_SURROGATE

T = TypeVar("T")

_KEYS = Keys.Tokenizer
# The gguf package does not list these yet.
_NFC = "tokenizer.ggml.normalizer.nfc"
_PREPEND_SCHEME = "tokenizer.ggml.metaspace.prepend_scheme"
_UNSUPPORTED_FLAGS = (
    _KEYS.REMOVE_EXTRA_WS,
    "tokenizer.ggml.normalizer.lowercase",
    "tokenizer.ggml.normalizer.strip_accents",
)

_OTHER_KINDS = {"bert": "WordPiece", "t5": "Unigram", "rwkv": "RWKV", "plamo2": "PLaMo-2 Unigram"}
_VARIABLE_KEYS = {
    "unk_token": _KEYS.UNK_ID,
    "pad_token": _KEYS.PAD_ID,
    "sep_token": _KEYS.SEP_ID,
    "mask_token": _KEYS.MASK_ID,
}
_NO_TOKEN = (-1, 0xFFFFFFFF)


def read_gguf(path: Path) -> Model:
    header = _Header(path)
    kind = header.get(_KEYS.MODEL, str, "")
    if kind not in ("gpt2", "llama", "gemma4"):
        raise _unsupported_kind(path, kind)
    for flag in _UNSUPPORTED_FLAGS:
        if header.get(flag, bool, False):
            raise ModelError(f"{path} sets {flag}, which is not supported.")
    pre = "gemma4" if kind == "gemma4" else header.get(_KEYS.PRE, str, "")
    lacks_pre = kind == "gpt2" and not pre
    preset = Preset(add_bos=True, byte_level=False) if kind == "llama" else PRESETS.get(pre or "default")
    if preset is None:
        raise ModelError(f"{path} needs the pre-tokenizer {pre!r:.80}, which is not supported. Try its tokenizer.json.")

    tokens = header.tokens
    vocabulary = _vocabulary(header, kind, preset)
    named = {"bos_token": vocabulary.bos_id, "eos_token": vocabulary.eos_id}
    named |= {name: header.token(key) for name, key in _VARIABLE_KEYS.items()}
    variables = {name: tokens[token] for name, token in named.items() if token is not None}
    end_ids = {vocabulary.eos_id, header.token(_KEYS.EOT_ID), header.token(_KEYS.EOM_ID)}
    if lacks_pre:
        warnings.warn(
            f"{path} does not name its pre-tokenizer ({_KEYS.PRE}), so its ids may differ from those of "
            "training. llama.cpp's default is used. Convert the model again, or load its tokenizer.json.",
            stacklevel=2,
        )
    return Model(
        name=str(path),
        vocabulary=vocabulary,
        templates=header.templates(),
        token_variables={"bos_token": "", "eos_token": ""} | variables,
        end_ids=frozenset(token for token in end_ids if token is not None),
        lacks_pre_tokenizer=lacks_pre,
    )


def _unsupported_kind(path: Path, kind: str) -> ModelError:
    if kind in ("", "none", "no_vocab"):
        return ModelError(f"{path} holds no vocabulary. Name the model's main file, or its first shard.")
    name = f"{_OTHER_KINDS[kind]} vocabulary ({kind!r})" if kind in _OTHER_KINDS else f"vocabulary of type {kind!r:.80}"
    return ModelError(f"{path} has a {name}, which is not supported: promptkit reads BPE vocabularies.")


def _vocabulary(header: "_Header", kind: str, preset: Preset) -> Vocabulary:
    by_score = kind == "llama"
    pieces, added = _sort_tokens(header)
    bos_id = header.token(_KEYS.BOS_ID, 1 if by_score else None)
    eos_id = header.token(_KEYS.EOS_ID, 2 if by_score else None)
    add_bos = preset.forces_bos or header.get(_KEYS.ADD_BOS, bool, preset.add_bos)

    scheme = header.get(_PREPEND_SCHEME, str, "")
    if scheme not in ("", "never", "first", "always"):
        raise ModelError(f"{header.path} has the unknown {_PREPEND_SCHEME} {scheme!r:.80}.")
    add_prefix = header.get(_KEYS.ADD_PREFIX, bool, by_score)
    normalizers: list[Normalizer] = [UnicodeForm("NFC")] if header.get(_NFC, bool, preset.nfc) else []
    steps: list[PreTokenizer] = [Split(pattern) for pattern in preset.splits]
    space = " " if preset.byte_level else SPACE_SYMBOL
    if preset.byte_level:
        steps.append(ToBytes())
    else:
        normalizers.append(Replace(" ", space))
    if scheme in ("first", "always") or (add_prefix and not by_score and not scheme):
        steps.insert(0, Prefix(space, first_only=scheme == "first"))

    scores = header.per_token(_KEYS.SCORES, (int, float), 0.0) if by_score else []
    if any(map(math.isnan, scores)):
        raise ModelError(f"{header.path} is damaged: {_KEYS.SCORES} holds NaN.")
    return Vocabulary(
        pieces=pieces,
        kind=ScoredMerges(tuple(scores)) if by_score else ListedMerges(tuple(header.strings(_KEYS.MERGES))),
        added=added,
        prepend=space if by_score and add_prefix and not scheme else "",
        normalizers=tuple(normalizers),
        pre_tokenizers=tuple(steps),
        ignore_merges=preset.ignore_merges,
        byte_fallback=not preset.byte_level,
        has_unknown=not preset.byte_level,
        bos_id=bos_id,
        eos_id=eos_id,
        leading_ids=(bos_id,) if add_bos and bos_id is not None else (),
        trailing_ids=(eos_id,) if header.get(_KEYS.ADD_EOS, bool, False) and eos_id is not None else (),
    )


def _sort_tokens(header: "_Header") -> tuple[dict[str, int], tuple[AddedToken, ...]]:
    name = header.get(Keys.General.NAME, str, "").lower()
    unstripped = next((tokens for part, tokens in STRIPPING_MODELS.items() if part in name), None)
    types = header.per_token(_KEYS.TOKEN_TYPE, (int,), int(TokenType.NORMAL))
    mergeable = {int(TokenType.NORMAL), int(TokenType.BYTE)}
    pieces: dict[str, int] = {}
    added = []
    for token, (text, kind) in enumerate(zip(header.tokens, types, strict=True)):
        if kind in mergeable:
            pieces[text] = token
        # Old converters typed the padding of the embedding table as if it were real tokens.
        elif kind in (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED) and text not in (
            "",
            f"[PAD{token}]",
        ):
            rstrip = unstripped is not None and text not in unstripped
            added.append(AddedToken(token, text, special=kind != TokenType.USER_DEFINED, rstrip=rstrip))
            if kind == TokenType.USER_DEFINED:
                pieces.setdefault(text, token)
    return pieces, tuple(added)


class _Header:
    """Typed access to the keys, so that a value of the wrong type is an error and not a guess."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._values = {key: field.value for key, field in read_fields(path).items()}
        self._tokens: list[str] = []

    @property
    def tokens(self) -> list[str]:
        self._tokens = self._tokens or self.strings(_KEYS.LIST)
        return self._tokens

    def get(self, key: str, kind: type[T], default: T) -> T:
        value = self._values.get(key, default)
        if type(value) is not kind:
            raise ModelError(f"{self.path} is damaged: {key!s:.80} should be of type {kind.__name__}.")
        return value

    def strings(self, key: str) -> list[str]:
        values: list[Any] = self.get(key, list, [])
        if not values or not isinstance(values[0], str):
            raise ModelError(f"{self.path} lacks the list of strings {key}. Convert the model again.")
        if LONE_SURROGATE.search("".join(values)):
            raise ModelError(f"{self.path} is damaged: {key} is not valid UTF-8.")
        return values

    def per_token(self, key: str, kinds: tuple[type, ...], default: T) -> list[T]:
        values: list[T] = self.get(key, list, [default] * len(self.tokens))
        if len(values) != len(self.tokens) or type(values[0]) not in kinds:
            raise ModelError(f"{self.path} is damaged: {key} should hold one number for each token.")
        return values

    def token(self, key: str, default: int | None = None) -> int | None:
        if key not in self._values:
            return default if default is not None and default < len(self.tokens) else None
        token = self.get(key, int, 0)
        if token in _NO_TOKEN:
            return None
        if not 0 <= token < len(self.tokens):
            raise ModelError(f"{self.path} is damaged: {key} is {token}, past its {len(self.tokens):,} tokens.")
        return token

    def templates(self) -> dict[str, str]:
        keys = [key for key in self._values if f"{key}.".startswith(f"{_KEYS.CHAT_TEMPLATE}.")]
        named = {key[len(_KEYS.CHAT_TEMPLATE) + 1 :] or "default": self.get(key, str, "") for key in keys}
        return {name: source for name, source in named.items() if source}
