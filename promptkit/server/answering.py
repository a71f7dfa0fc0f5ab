"""From an engine's steps to the events of a response."""

from typing import Any

from promptkit.chat.builder import PromptBuilder
from promptkit.messages import Json
from promptkit.protocols.errors import Fault
from promptkit.protocols.writer import Ending, Writer
from promptkit.reply.parser import ReplyParser
from promptkit.reply.results import Delta
from promptkit.server.engines.adapter import EngineStep, Finish, SampledToken

_UNLIKELY = -9999.0
"""OpenAI's stand-in for minus infinity, which JSON lacks."""

_BROKEN_CALL = "The model's tool call went wrong after a part of it was sent, and must not be run. Ask again."
_CUT_CALL = "The reply reached its limit on tokens within a tool call, which must not be run. Allow more tokens."
_IDS_LOST = "llama-server left out the ids within a character, and they cannot be told from its text. Ask again."


class Answer:
    """One choice of a response."""

    def __init__(self, builder: PromptBuilder, parser: ReplyParser, writer: Writer, index: int) -> None:
        self.parser, self.choice, request = parser, writer.choices[index], writer.request
        self.fault: Fault | None = None
        """Set if the response must fail after the events that were given."""
        self._builder, self._writer, self._index = builder, writer, index
        self._gives_tokens = request.return_token_ids or request.top_logprobs is not None
        self._sampled = self._reasoning_tokens = 0
        self._stop_ids = frozenset(request.sampling.get("stop_token_ids", ()))
        self._unread_ids = self._stop_ids | (builder.eog_ids if request.sampling.get("ignore_eos") else set())

    def events(self, steps: list[EngineStep]) -> str:
        """The events for `steps`. The reply ends at an end token or a stop, whether or not the engine knows them."""
        events, parser = "", self.parser
        for step in steps:
            if type(step) is Finish:
                deltas, is_last = parser.flush(finished=not step.is_cut_off), True
            elif step.id in self._unread_ids:
                is_last = step.id in self._stop_ids
                deltas = parser.flush(finished=True) if is_last else []
            else:
                deltas = parser.push(step.id) if step.text is None else self._push_text(step.text, step.id)
                is_last = parser.done
            for delta in deltas:
                if delta.reasoning:
                    self._reasoning_tokens = step.sampled
            added = self._writer.add(self._index, deltas)
            if self._gives_tokens and isinstance(step, SampledToken):
                added = self._writer.with_tokens(self._index, added, self._logprobs(step), self._ids(step))
            events += added
            if is_last or self.fault or self.choice.is_broken:
                return events + self._end(step)
        return events

    def _end(self, step: EngineStep) -> str:
        if self.choice.is_broken:
            # Clients close unfinished JSON by themselves and run it, whatever reason the stream gives for its end.
            is_cut_off = isinstance(step, Finish) and step.is_cut_off
            self.fault = Fault(502, "malformed_call", _CUT_CALL if is_cut_off else _BROKEN_CALL)
        reply = self.parser.reply
        ending = Ending(reply.finish_reason, reply.stop_sequence, step.sampled, self._reasoning_tokens, step.cached)
        return "" if self.fault else self._writer.end(self._index, ending)

    def _ids(self, step: SampledToken) -> list[int]:
        """The ids of a step. Those that the engine left out are found again from their text."""
        if not self._writer.request.return_token_ids:
            return []
        count, self._sampled = step.sampled - self._sampled, step.sampled
        if step.text is None:
            return [step.id]
        tokenizer = self._builder.tokenizer
        ids = tokenizer.encode(step.text)[-count:]  # a vocabulary may put a space first
        found = (len(ids), ids[-1:], b"".join(map(tokenizer.token_bytes, ids)))
        if found != (count, [step.id], step.text.encode()) or "\ufffd" in step.text:
            self.fault = Fault(502, "engine_failed", _IDS_LOST)
        return [] if self.fault else ids

    def _push_text(self, text: str, token: int) -> list[Delta]:
        if token not in self._builder.control_ids:
            return self.parser.push_text(text)
        # A marker came in the middle of a character. Pushed as text, it would not be one.
        before = text.removesuffix(self._builder.tokenizer.token_bytes(token).decode(errors="replace"))
        return self.parser.push_text(before) + self.parser.push(token)

    def _logprobs(self, token: SampledToken) -> list[Json]:
        wanted = self._writer.request.top_logprobs
        if wanted is None or token.id in self._builder.eog_ids or token.id in self._unread_ids:
            return []
        entry = self._entry(token.id, token.logprob)
        alternatives = sorted((self._entry(*each) for each in token.alternatives), key=lambda each: -each["logprob"])
        return [entry | {"top_logprobs": alternatives[:wanted]}]

    def _entry(self, token: int, logprob: float | None) -> dict[str, Any]:
        data = self._builder.tokenizer.token_bytes(token)
        logprob = _UNLIKELY if logprob is None else max(logprob, _UNLIKELY)
        return {"token": data.decode(errors="backslashreplace"), "logprob": logprob, "bytes": list(data)}
