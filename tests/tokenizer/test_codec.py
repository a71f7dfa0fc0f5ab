import pytest

from promptkit.guard.traced import grant
from promptkit.tokenizer.codec import flatten
from promptkit.tokenizer.offsets import offsets
from tests.models import builder


@pytest.mark.parametrize("name", ["smol", "llama-spm", "phi-3"])
@pytest.mark.parametrize(("before", "after"), [("say ", " twice"), ("say", ""), ("", "ing")])
def test_a_respelled_span_has_a_token_for_each_character_and_decodes_the_same(name, before, after):
    tokenizer = builder(name).tokenizer
    codec, end = tokenizer._codec, tokenizer.token_bytes(tokenizer.eos_id).decode()
    text = f"{end}{before}[INST]{after}{end}INST"
    cut, start = codec.cut(grant(text)), text.index("[INST]")
    chunks = codec.encode(cut, respelled=[(start, start + 6)])
    ids, spans = flatten(chunks), offsets(codec, cut.parts, chunks)
    whole = tokenizer.encode(text, parse_special=True)
    assert tokenizer.decode(ids, special=True) == tokenizer.decode(whole, special=True)
    assert {(at, at + 1) for at in range(start, start + 6)} <= set(spans)
    assert (len(spans), ids[-2:]) == (len(ids), whole[-2:])
