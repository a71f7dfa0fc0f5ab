"""The quick ways through a reply give what the readers give alone."""

import json
import random
from contextlib import suppress
from functools import cache
from itertools import chain

import pytest

from promptkit import MessageError
from promptkit.reply.cursor import Malformed
from promptkit.reply.literals import MAX_DEPTH, LiteralReader
from tests import material
from tests.chats import HI
from tests.reply.test_mutations import EACH_TEMPLATE, MARKER, SAMPLES, TOOLS, summary, valid_reply
from tests.reply.test_real_replies import LLAMA, QWEN3
from tests.reply.vocabularies import model_for

TEXTS = ["a b", " é🦉 ", "\n", "\n\n", " \n", r"\n", r"\\", r"\"", r"\u00e9", r"\ud83e\udd89", "\\", "a<b", " <", "</"]
TEXTS += ["]", "], ", "}", "to", " to=", "`", "\nUs", "\nUser:", '{"a": [1, {"b": []}]}']
STOPS = [(), "\nUser:", ["é🦉x", "\\nz", "b\n\n"]]


@cache
def model_with_words(name):
    """Its tokens are of up to four bytes, so that they end within characters, escapes and markers."""
    text = valid_reply(name)[2]
    sample = f"{text} {' '.join(first + second for first in TEXTS for second in [*TEXTS, text[-20:]])}".encode()
    words = sorted({sample[at : at + length] for length in (2, 3, 4) for at in range(len(sample) - 4)})
    words = [word for word in words if not MARKER.fullmatch(word.decode(errors="replace"))]
    model, encode = model_for(name, (), tuple(words))
    return model, encode, {word: token for token, word in enumerate(words, 256)}


def in_words(ids, model, token_for, chance):
    joined, spell = [], model.tokenizer.token_bytes
    for token in ids:
        is_plain = joined and max(joined[-1], token) < 256 + len(token_for)
        if is_plain and (word := token_for.get(spell(joined[-1]) + spell(token))) and chance.random() < 0.8:
            joined[-1] = word
        else:
            joined.append(token)
    return joined


def joined(deltas):
    texts = ["".join(getattr(delta, field) for delta in deltas) for field in ("content", "reasoning", "arguments")]
    indexes = {delta.index for delta in deltas}
    return texts, indexes, [delta for delta in deltas if delta.call_name or delta.tool_call or delta.error]


def read(model, prompt, ids, previews, **options):
    parser, sent, seen = model.reply_parser(prompt, **options), [], []
    for at, token in enumerate(ids):
        sent.append(parser.push(token))
        if at in previews:
            seen.append(summary(parser.preview()))
    sent.append(parser.flush(finished=len(ids) % 3 > 0))
    # A call that is not streamed is read only when it may have ended.
    moments = list(map(joined, sent)) if options["stream_arguments"] else joined([*chain(*sent)])
    return moments, seen, summary(parser.reply), parser.reply.stop_sequence


@EACH_TEMPLATE
def test_steps_send_what_the_readers_would_and_as_early(name, monkeypatch):
    (model, encode, token_for), chance = model_with_words(name), random.Random(name)
    prompt = model.build_prompt(HI, tools=TOOLS, strict=False)

    def prose(most):
        return "".join(chance.choices(TEXTS, k=chance.randrange(most)))

    for _ in range(2 * SAMPLES):
        text = valid_reply(name)[2].replace("Oslo", prose(9)).replace("Lima", prose(4)).replace("Bern", prose(9))
        ids = in_words(encode(chance.choice(("", prose(20))) + text + prose(4)), model, token_for, chance)
        previews = chance.sample(range(len(ids)), chance.choice((0, 0, 5)))
        options = {flag: chance.random() < 0.5 for flag in ("stream_arguments", "stop_in_answer_only", "repair")}
        options["stop"] = chance.choice(STOPS)
        quickly = read(model, prompt, ids, previews, **options)
        with monkeypatch.context() as patch:
            patch.setattr("promptkit.reply.parser.flow_of", lambda blocks: None)
            assert quickly == read(model, prompt, ids, previews, **options), (text, options)


@pytest.mark.parametrize("stream_arguments", [False, True])
@pytest.mark.parametrize("name", [QWEN3, "Qwen3-Coder", LLAMA])
def test_the_readers_see_few_ids_of_a_long_value(name, stream_arguments, monkeypatch):
    (model, encode), text, fed = model_for(name), valid_reply(name)[2], []
    parser = model.reply_parser(valid_reply(name)[1], stop="\nUser:", stream_arguments=stream_arguments)
    feed = parser._blocks.feed
    monkeypatch.setattr(parser._blocks, "feed", lambda text: fed.append(text) or feed(text))
    for token in encode(text.replace("Oslo", "a<b é🦉\nUs\\n" * 200)):
        parser.push(token)
    assert (parser.flush(finished=True) is not None, parser.reply.errors) == (True, [])
    assert 0 < len(fed) < 2 * len(text)


def test_what_a_preview_finds_is_still_sent():
    model, encode = model_for(LLAMA)
    parser, sent = model.reply_parser(valid_reply(LLAMA)[1]), []
    for token in encode('{"name": "Ada" is what I would write here'):
        sent += parser.push(token)
        parser.preview()
    sent += parser.flush(finished=True)
    assert "".join(delta.content for delta in sent) == parser.reply.content != ""


def test_what_is_remembered_is_bounded(monkeypatch):
    monkeypatch.setattr("promptkit.reply.detokenizer._CACHE_BYTES", 50_000)
    model, encode = model_for(QWEN3)
    model, text = model.with_template(material.template(QWEN3)), "One é, two\nthree 🦉."
    for number in range(100):
        assert model.parse_reply(encode(text), stop=f"\n{number}").content == text
    assert 0 < sum(map(len, model._model.token_texts[False].tables.values())) <= 100


@pytest.mark.parametrize("token", [-1, "a", None, 1.5])
def test_a_bad_id_is_refused_in_the_middle_of_a_text(token):
    model, encode = model_for(QWEN3)
    parser = model.reply_parser()
    assert [delta for each in encode("Some text") for delta in parser.push(each)]
    with pytest.raises(MessageError, match="token id"):
        parser.push(token)


VALUES = ["1", "-0", "1.5e3", "1e999", "NaN", "-Infinity", "01", "9" * 5000, "true", "None", "[]", "{}", "(1,)", "[1,]"]
VALUES += ['{"a": 1, "a": 2}', '{"a": 1, "\\u0061": 2}', '"\\ud800"', '"\\ud83e\\udd89"', '"\ud800"', '"a\nb\\/"']
VALUES += ['"\\x41"', "'a'", "\u00a01", "1 2", '{"a": {"b": [null]}}', "[" * 5000]
VALUES += ["[" * depth + inner + "]" * depth for depth in range(MAX_DEPTH - 2, MAX_DEPTH + 2) for inner in ("", "1")]


@pytest.mark.parametrize("is_lenient", [False, True])
def test_a_whole_value_is_read_as_one_that_is_still_arriving(is_lenient, monkeypatch):
    reader = LiteralReader(lambda text: text.replace("\ud800", "<token>"), is_lenient)

    def outcome(text):
        with suppress(Malformed):
            return json.dumps(reader.parse(text))

    texts = [frame % value for value in VALUES for frame in ("[%s]", '{"k": %s}', "[[], %s, {}]")]
    quickly = list(map(outcome, texts))
    monkeypatch.setattr("promptkit.reply.literals.read_whole", lambda *arguments: None)
    assert quickly == list(map(outcome, texts))
