"""What every maker's format must do. A format's tests inherit `FormatChecks`, and supply its oracle."""

import json
import os
from contextlib import closing
from dataclasses import replace

import pytest
import tokenizers

import promptkit
from tests import material
from tests.chats import HI, TOOLS, assistant, call, calls, result, tool, user
from tests.formats.histories import Agent, Features, History, histories
from tests.grammar.engine import Engine as GrammarEngine
from tests.models import ENGINES, write_gguf
from tests.server.rig import Server
from tests.server.scripted import Engine, Script
from tests.server.test_chat import ask

COUNT = int(os.environ.get("PROMPTKIT_TEST_HISTORIES", "60"))
_NORMAL, _CONTROL, _USER_DEFINED = 1, 3, 4


def said(message):
    """What an assistant's message says, whichever way it is spelled."""
    made = [each["function"] for each in message.get("tool_calls") or ()]
    called = [(each["name"], json.loads(each["arguments"])) for each in made]
    return (message.get("reasoning_content") or "").strip(), (message.get("content") or "").strip(), called


class FormatChecks:
    """A subclass has the oracle's two methods, and a class-scoped fixture `folder`: the model as it is published."""

    name = ""
    gguf_keys = None
    """`general.architecture` and `pre`, as llama.cpp's converter writes them."""
    settings = ({},)
    """Each combination of the template's variables."""
    thinking = None
    """The variables under which the model reasons, if it does not by default."""
    features = Features()
    controls = ()
    """The control tokens that the format writes."""
    calls_in_a_reply = 3

    def prompt_ids(self, history):
        """The oracle's prompt."""
        raise NotImplementedError

    def reply_ids(self, history, message):
        """The oracle's ids for the assistant's `message`, from the end of the prompt to the end token, with that."""
        raise NotImplementedError

    @pytest.fixture(scope="class")
    @classmethod
    def vocabulary(cls, folder):
        return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))

    @pytest.fixture(scope="class")
    @classmethod
    def builder(cls, folder):
        return promptkit.load(folder)

    @pytest.fixture(scope="class")
    @classmethod
    def gguf(cls, vocabulary, builder, tmp_path_factory):
        checks, content = cls(), json.loads(vocabulary.to_str())
        kinds = {each["id"]: _CONTROL if each["special"] else _USER_DEFINED for each in content["added_tokens"]}
        ids = range(max(vocabulary.get_vocab().values()) + 1)
        values = {
            "model": "gpt2",
            "tokens": [vocabulary.id_to_token(token) or f"[PAD{token}]" for token in ids],
            "token_type": [kinds.get(token, _NORMAL) for token in ids],
            "merges": [pair if isinstance(pair, str) else " ".join(pair) for pair in content["model"]["merges"]],
            "bos_token_id": builder._model.description.vocabulary.bos_id,
            "eos_token_id": checks.reply_ids(checks.asking(), assistant("Hi.", reasoning_content="Hm."))[-1],
        }
        return write_gguf(tmp_path_factory.mktemp("gguf") / "model.gguf", {**values, **cls.gguf_keys})

    def asking(self, *messages, tools=TOOLS):
        return History([*HI, *messages], tools, self.thinking or {})

    def replies(self, count):
        """Histories, each with a reply that reasons."""
        for seed in range(count):
            agent = Agent(seed, self.features)
            history = agent.history(self.thinking or {})
            message = agent.calling(history.tools) if history.tools and seed % 3 else agent.answer()
            del message.get("tool_calls", [])[self.calls_in_a_reply :]
            yield agent, history, message | {"reasoning_content": agent.text()}

    @pytest.mark.parametrize("engine", ENGINES)
    def test_gives_the_oracles_ids(self, folder, builder, engine):
        builder = builder if engine == "python" else promptkit.load(folder, engine=engine)
        for history in histories(max(COUNT, 4 * len(self.settings)), self.settings, self.features):
            assert_same(
                builder, builder.build_prompt(history.messages, **history.options).ids, self.prompt_ids(history)
            )

    def test_a_gguf_gives_the_oracles_ids(self, gguf):
        builder = promptkit.load(gguf)
        for history in histories(12, self.settings, self.features):
            assert_same(
                builder, builder.build_prompt(history.messages, **history.options).ids, self.prompt_ids(history)
            )

    def test_check_names_the_format_and_finds_no_fault(self, builder):
        findings = {finding.code: finding for finding in builder.check()}
        assert self.name in findings["makers-format"].message
        assert {"supports-tools", "supports-call-parsing"} <= findings.keys()
        assert not [each for each in findings.values() if each.severity == "error" or each.code.startswith("turn-")]

    def test_the_oracles_replies_parse_streamed_or_not(self, builder):
        for _, history, message in self.replies(COUNT // 2):
            prompt, ids = builder.build_prompt(history.messages, **history.options), self.reply_ids(history, message)
            reply = builder.parse_reply(ids, prompt)
            assert said(reply.to_message()) == said(message)
            assert reply.finish_reason == ("tool_calls" if "tool_calls" in message else "stop")
            parser = builder.reply_parser(prompt, stream_arguments=True)
            deltas = [*(delta for token in ids for delta in parser.push(token)), *parser.flush()]
            assert "".join(delta.content for delta in deltas) == reply.content
            assert "".join(delta.reasoning for delta in deltas) == reply.reasoning
            for index, made in enumerate(reply.tool_calls):
                assert (
                    json.loads("".join(delta.arguments for delta in deltas if delta.index == index)) == made.arguments
                )

    def test_data_that_spells_control_tokens_stays_text(self, builder, vocabulary):
        """The same history with each spelling made harmless must have the same control ids."""
        controls = set(map(vocabulary.token_to_id, self.controls))
        assert controls and controls <= builder.control_ids
        harmless = tuple(f"({at})" for at in range(len(self.controls)))
        for spelled, plain in zip(
            *(histories(20, self.settings, replace(self.features, spelled=each)) for each in (self.controls, harmless)),
            strict=True,
        ):
            prompt = builder.build_prompt(spelled.messages, **spelled.options)
            expected = [token for token in self.prompt_ids(plain) if token in controls]
            assert [token for token in prompt.ids if token in controls] == expected

    def test_a_sample_trains_just_the_oracles_reply(self, builder):
        for _, history, message in self.replies(12):
            (sample,) = builder.training_samples([*history.messages, message], train="last", **history.options)
            prompt, reply = self.prompt_ids(history), self.reply_ids(history, message)
            assert_same(builder, sample.ids[: len(prompt + reply)], prompt + reply)
            assert [at for at, flag in enumerate(sample.assistant_mask) if flag] == [
                *range(len(prompt), len(prompt + reply))
            ]

    def test_a_conversation_grows_as_the_oracles_prompts_do(self, builder):
        for agent, history, message in self.replies(18):
            if "tool_calls" not in message:
                continue
            chat = builder.conversation(history.messages, **history.options)
            reply = chat.add_generated(self.reply_ids(history, message))
            chat = builder.restore(json.loads(json.dumps(chat.to_dict())))
            message = message | {"tool_calls": [each.to_openai() for each in reply.tool_calls]}
            chat.add_messages(results := agent.results(message))
            assert_same(
                builder, chat.ids, self.prompt_ids(replace(history, messages=[*history.messages, message, *results]))
            )

    def test_a_forced_call_allows_just_that_call(self, builder, gguf):
        material.beyond_pip("a compiler")
        engine, history = GrammarEngine(gguf), self.asking(tools=[*TOOLS, tool("run", count="integer")])
        prompt = builder.build_prompt(history.messages, **history.options)
        messages = [
            calls(call('{"count": 3}', "run")),
            calls(call('{"city": "Oslo"}')),
            calls(call('{"count": "x"}', "run")),
            assistant("No."),
        ]
        replies = [self.reply_ids(history, message | {"reasoning_content": "Hm."}) for message in messages]
        for choice, allowed in (("run", [0]), ("required", [0, 1]), ("none", [3])):
            grammar = builder.grammar(prompt, tool_choice=choice)
            assert [at for at, ids in enumerate(replies) if engine.accepts(grammar, ids)] == allowed

    @pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
    def test_the_server_sends_the_oracles_prompt_and_reads_its_reply(self, builder, vocabulary, stream):
        first = calls(call('{"city": "Tromsø"}'), reasoning_content="Look.")
        history = self.asking(first, result("Rain\n"), assistant("Rainy."), user("And now?"))
        ids = self.reply_ids(history, first)
        with closing(Server(builder, Engine("llamacpp", vocabulary, vocabulary.id_to_token(ids[-1])))) as server:
            server.engine.script = Script(ids)
            more = {"chat_template_kwargs": history.variables}
            (choice,) = ask(server, stream, history.messages, tools=history.tools, extra_body=more).choices
            assert_same(builder, server.engine.prompt, self.prompt_ids(replace(history, date=None)))
        assert (said(choice.message.model_dump()), choice.finish_reason) == (said(first), "tool_calls")


def assert_same(builder, ids, expected):
    if ids != expected:  # text is easier to compare
        assert builder.tokenizer.decode(ids, special=True) == builder.tokenizer.decode(expected, special=True)
    assert ids == expected
