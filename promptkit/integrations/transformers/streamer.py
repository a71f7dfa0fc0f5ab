"""A streamer and a stopping criterion for `model.generate` of transformers."""

from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

from promptkit.chat.builder import PromptBuilder
from promptkit.errors import MessageError
from promptkit.prompt.prompt import Prompt
from promptkit.reply.results import Delta, Reply


class Streamer:
    """Parses the reply to one prompt as it is generated.

        streamer = Streamer(builder, prompt, on_delta=print)
        model.generate(ids, streamer=streamer, stopping_criteria=streamer.stopping_criteria)
        streamer.reply

    In place of `on_delta`, another thread may iterate over the streamer. The other options are `reply_parser`'s.
    """

    def __init__(
        self,
        builder: PromptBuilder,
        prompt: Prompt,
        *,
        on_delta: Callable[[Delta], object] | None = None,
        **options: Any,
    ) -> None:
        from transformers import StoppingCriteriaList  # it needs torch, which `protect` does not

        self._parser = builder.reply_parser(prompt, **options)
        self._on_delta = on_delta
        self._queue: SimpleQueue[Delta | None] = SimpleQueue()
        self._prompt_length: int | None = None
        self._parsed: list[int] = []
        self._streamed = 0
        self._has_ended = False
        self.stopping_criteria = StoppingCriteriaList([self._should_stop])
        """Ends the generation at any of the model's EOG tokens, or at a stop string."""

    @property
    def reply(self) -> Reply:
        return self._parser.reply

    def put(self, value: Any) -> None:
        """Called by `generate`: first with the prompt, and then with each new id."""
        if self._has_ended or (value.ndim > 1 and len(value) > 1):
            self._queue.put(None)
            raise MessageError(
                "A Streamer serves one generation of one sequence.",
                "For a batch, use builder.parse_reply.",
                code="streamer_reused",
            )
        ids = value.reshape(-1).tolist()
        if self._prompt_length is None:
            self._prompt_length = len(ids)
            return
        # generate may ask the criterion about an id before it streams that id, or after.
        ahead = self._parsed[self._streamed : self._streamed + len(ids)]
        if ahead != ids[: len(ahead)]:
            raise MessageError("This way of generating takes ids back, so it cannot be streamed.")
        self._streamed += len(ids)
        self._push(ids[len(ahead) :])

    def end(self) -> None:
        """Called by `generate` when it stops."""
        self._has_ended = True
        self._send(self._parser.flush())
        self._queue.put(None)

    def __iter__(self) -> Iterator[Delta]:
        yield from iter(self._queue.get, None)
        self._queue.put(None)

    def _should_stop(self, input_ids: Any, scores: Any, **_: Any) -> Any:
        if self._prompt_length is None:
            raise MessageError(
                "These stopping criteria work with their streamer.", "Pass streamer= too.", code="no_streamer"
            )
        self._push(input_ids[0, self._prompt_length + len(self._parsed) :].tolist())
        return input_ids.new_tensor([self._parser.done]).bool()

    def _push(self, ids: list[int]) -> None:
        self._parsed += ids
        for token in ids:
            self._send(self._parser.push(token))

    def _send(self, deltas: list[Delta]) -> None:
        for delta in deltas:
            self._queue.put(delta)
            if self._on_delta:
                self._on_delta(delta)
