"""Generated ids to content, reasoning and tool calls."""

from promptkit.reply.blocks import BlockReader
from promptkit.reply.detokenizer import Detokenizer
from promptkit.reply.results import Delta, Reply
from promptkit.request.options import read_flag


class ReplyParser:
    """Parses a reply as its ids arrive. Nothing that a model writes makes it raise."""

    def __init__(self, detokenizer: Detokenizer, blocks: BlockReader) -> None:
        self._detokenizer = detokenizer
        self._blocks = blocks
        self._sent = 0
        self._is_closed = False
        self._is_finished = False

    @property
    def done(self) -> bool:
        """Whether an EOG token or a stop string has come."""
        return self._detokenizer.done

    def push(self, token: int) -> list[Delta]:
        """The deltas that this id makes certain."""
        if self._is_closed:
            return []
        self._blocks.feed(self._detokenizer.push(token))
        return self.flush() if self.done else self._new_deltas()

    def flush(self, *, finished: bool = False) -> list[Delta]:
        """Ends the reply, and gives what was held back. `finished` says that the engine removed the final EOG."""
        if not self._is_closed:
            self._blocks.feed(self._detokenizer.flush())
            self._is_closed, self._is_finished = True, read_flag("finished", finished) or self.done
            self._blocks.close(cut_off=not self._is_finished)
        return self._new_deltas()

    @property
    def reply(self) -> Reply:
        """All that has been parsed so far. It is whole after `flush`."""
        deltas = self._blocks.deltas
        calls = [delta.tool_call for delta in deltas if delta.tool_call]
        return Reply(
            content="".join(delta.content for delta in deltas),
            reasoning="".join(delta.reasoning for delta in deltas),
            tool_calls=calls,
            finish_reason="length" if not self._is_finished else "tool_calls" if calls else "stop",
            errors=list(self._blocks.errors),
        )

    def _new_deltas(self) -> list[Delta]:
        deltas = self._blocks.deltas[self._sent :]
        self._sent += len(deltas)
        return deltas
