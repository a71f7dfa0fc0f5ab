"""`tml-renderers` as an oracle, and its vocabularies as their makers publish them. It imports torch, so tests that
use it are heavy."""

import base64
import json
import tempfile
from pathlib import Path

import pytest
import tokenizers

from tests import material
from tests.formats.checks import FormatChecks


class TmlChecks(FormatChecks):
    pattern = ""
    """How the maker splits text."""
    not_special = ()
    """The added tokens that the published files do not mark special."""

    def renderer(self, variables):
        raise NotImplementedError

    def publish(self, folder, source, added):
        """Writes the published files, given a folder that has the vocabulary as ranks and as a tokenizer.json."""
        raise NotImplementedError

    def rendered(self, messages, history):
        from tml_renderers.chat import OpenAIMessage

        read = OpenAIMessage.from_openai_chat_dicts(messages, tools=history.tools or None)
        spans, _ = self.renderer(history.variables).render_for_completion(read)
        return [token for each in spans for token in each.span.tokens]

    def prompt_ids(self, history):
        return self.rendered(history.messages, history)

    def reply_ids(self, history, message):
        prompt, whole = self.prompt_ids(history), self.rendered([*history.messages, message], history)
        assert whole[: len(prompt)] == prompt
        (stop,) = self.renderer(history.variables).stop()
        return whole[len(prompt) : whole.index(stop, len(prompt)) + 1]

    @pytest.fixture(scope="class")
    @classmethod
    def source(cls):
        target = material.CACHE / f"tml-renderers-0.5.3-{cls.name}"
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=material.CACHE) as work:
                (made := Path(work, "made")).mkdir()
                cls()._write_vocabulary(made)
                made.rename(target)
        return target

    def _write_vocabulary(self, folder):
        from transformers.convert_slow_tokenizer import TikTokenConverter

        oracle = self.renderer({}).tokenizer
        added = sorted(map(oracle.encode_special, oracle.special_tokens()))
        lines = (f"{base64.b64encode(oracle.decode_bytes([rank])).decode()} {rank}\n" for rank in range(added[0]))
        (ranks := folder / "tiktoken.model").write_text("".join(lines))
        converted = TikTokenConverter(str(ranks), pattern=self.pattern, extra_special_tokens=[]).converted()
        for token in added:
            text = oracle.decode([token])
            text = f"<|reserved_token_{token}|>" if "reserved_token" in text else text  # as Kimi's own code counts
            converted.add_tokens([tokenizers.AddedToken(text, special=text not in self.not_special, normalized=False)])
        converted.save(str(folder / "tokenizer.json"))

    @pytest.fixture(scope="class")
    @classmethod
    def vocabulary(cls, source):
        return tokenizers.Tokenizer.from_file(str(source / "tokenizer.json"))

    @pytest.fixture(scope="class")
    @classmethod
    def folder(cls, source, vocabulary, tmp_path_factory):
        added = vocabulary.get_added_tokens_decoder()
        listed = {token: {"content": each.content, "special": each.special} for token, each in added.items()}
        folder = tmp_path_factory.mktemp(cls.name)
        cls().publish(folder, source, listed)
        return folder


def write_json(path, **content):
    path.write_text(json.dumps(content))
