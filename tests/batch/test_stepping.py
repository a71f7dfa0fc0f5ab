"""Rows that are taken through their steps together come out as each does alone."""

import gc
import json

import pytest

import promptkit
from promptkit import MessageError
from tests.chats import assistant, user
from tests.models import builder, fitted, transformers_text

SOURCE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content if m.content != 'no' else raise_exception('No') }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def test_rows_keep_their_order_whichever_step_refuses_their_neighbours(tmp_path):
    model, oracle = fitted(SOURCE)
    chats = [[user(f"Q{n}"), assistant(f"A{n}")] for n in range(40)]
    bad = ["{", "{}", json.dumps({"messages": [user([7])]}), json.dumps({"messages": [user("no"), assistant("a")]})]
    lines = [line for n, chat in enumerate(chats) for line in (json.dumps({"messages": chat}), bad[n % 4])]
    source, target, rejects = (tmp_path / f"{name}.jsonl" for name in ("rows", "ids", "rejects"))
    source.write_text("\n".join(lines))
    promptkit.write_data_set(model.row_encoder(), source, target, rejects=rejects)
    written, refused = (list(map(json.loads, path.read_text().splitlines())) for path in (target, rejects))
    assert [row["input_ids"] for row in written] == [
        oracle.encode(transformers_text(SOURCE, chat, False)).ids for chat in chats
    ]
    assert [row["line"] for row in refused] == list(range(2, 81, 2))


def test_a_batch_raises_the_error_of_its_first_bad_row():
    with pytest.raises(promptkit.TemplateError, match="No"):
        fitted(SOURCE)[0].row_encoder().map_batch({"messages": [[user("no"), assistant("a")], 7]})


def test_a_run_that_fails_leaves_the_garbage_collector_as_it_was(tmp_path):
    before = gc.get_threshold()
    (tmp_path / "rows.jsonl").write_text("{}")
    with pytest.raises(MessageError):
        promptkit.write_data_set(builder("smol").row_encoder(), tmp_path / "rows.jsonl", tmp_path / "ids.jsonl")
    assert gc.get_threshold() == before
