"""A real sample of each kind of vocabulary beyond BPE in `tokenizer.json`, with its oracle."""

import gc
import random
import runpy
import shutil
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import tokenizers
from sentencepiece import SentencePieceProcessor

import promptkit
from tests import material
from tests.chats import FRAGMENTS
from tests.model.makers import MISTRAL_DATA, _wheel

T5, XLMR, BERT = "google/flan-t5-small", "FacebookAI/xlm-roberta-base", "google-bert/bert-base-uncased"
# What normalizers change, remove or join, and what sums of scores tie on.
MORE_FRAGMENTS = [
    *"＜＞Ａ①㍿ﷺ™…´¨ｶﾞㄱㅏ\xad\x01\x7f\u180e\ue000\u0378\U0001fa8a\u0c3c\u0600ΣǄẞ",
    *["ΟΔΟΣ", "Ａ\u0301", "ª\u0301", "\t\u0301", ".....", "-------", "!!!!!", "aaaaaaa", "unaffable", "x" * 101],
    *[" do not", " .", " 's", "##", "##ing", "<0x41>"],
]


class Sample(NamedTuple):
    path: Path
    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]


def mixed_texts(count, fragments=(*FRAGMENTS, *MORE_FRAGMENTS)):
    chooser = random.Random(0)
    return ["".join(chooser.choices(fragments, k=chooser.randint(1, 16))) for _ in range(count)]


@cache
def hub_file(repository, name):
    """In a folder of its own, so that no config adds to it."""
    from huggingface_hub import hf_hub_download

    target = material.CACHE / "alone" / repository / name / name
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        Path(shutil.copy(hf_hub_download(repository, name), target.with_suffix(".partial"))).rename(target)
    return target


def of_tokenizers(path):
    oracle = tokenizers.Tokenizer.from_file(str(path))
    return Sample(path, lambda text: oracle.encode(text, add_special_tokens=False).ids, oracle.decode)


def of_sentencepiece(path):
    oracle = SentencePieceProcessor(str(path))
    return Sample(path, oracle.encode, oracle.decode)


def of_rwkv():
    package = _wheel("rwkv", "0.8.32") / "rwkv"
    path = package / "rwkv_vocab_v20230424.txt"
    gc.disable()  # its trie is 150,000 lists of 256, which each collection would walk
    try:
        oracle = runpy.run_path(str(package / "rwkv_tokenizer.py"))["TRIE_TOKENIZER"](path)
    finally:
        gc.freeze()
        gc.enable()
    return Sample(path, oracle.encode, oracle.decode)


SAMPLES = {
    "t5": lambda: of_tokenizers(hub_file(T5, "tokenizer.json")),
    "xlm-r": lambda: of_tokenizers(hub_file(XLMR, "tokenizer.json")),
    "bert": lambda: of_tokenizers(hub_file(BERT, "tokenizer.json")),
    "bert-cased": lambda: of_tokenizers(hub_file("google-bert/bert-base-cased", "tokenizer.json")),
    "t5-spiece": lambda: of_sentencepiece(hub_file(T5, "spiece.model")),
    "mistral-v1": lambda: of_sentencepiece(MISTRAL_DATA / "tokenizer.model.v1"),
    "mistral-v3": lambda: of_sentencepiece(MISTRAL_DATA / "mistral_instruct_tokenizer_240323.model.v3"),
    "mistral-v7": lambda: of_sentencepiece(MISTRAL_DATA / "mistral_instruct_tokenizer_241114.model.v7"),
    "rwkv": of_rwkv,
}


@lru_cache(maxsize=5)
def sample(name):
    return SAMPLES[name]()


@lru_cache(maxsize=5)
def loaded(name):
    return promptkit.load(sample(name).path, template="{{ messages[0].content }}")
