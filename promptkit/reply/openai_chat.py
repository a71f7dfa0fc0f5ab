"""The responses of OpenAI's `/v1/chat/completions`."""

from dataclasses import dataclass, field

from promptkit.reply.openai import Completion, choice, usage
from promptkit.reply.relay import Piece
from promptkit.reply.writer import Ending, Writer
from promptkit.request.chat_request import ChatRequest
from promptkit.request.shapes import Json


@dataclass(slots=True)
class _Choice:
    content: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[tuple[Piece, list[str]]] = field(default_factory=list)
    logprobs: list[Json] = field(default_factory=list)
    ending: Ending | None = None

    def add(self, piece: Piece) -> Json | None:
        """The delta of a chunk, if the piece has one."""
        match piece.kind:
            case "content":
                self.content.append(piece.text)
                return {"content": piece.text}
            case "reasoning":
                self.reasoning.append(piece.text)
                return {"reasoning_content": piece.text}
            case "call":
                self.calls.append((piece, []))
                return {"tool_calls": [{"index": len(self.calls) - 1, **_call(piece, "")}]}
            case "arguments":
                self.calls[-1][1].append(piece.text)
                return {"tool_calls": [{"index": len(self.calls) - 1, "function": {"arguments": piece.text}}]}
        return None

    def message(self) -> Json:
        message: Json = {"role": "assistant", "content": "".join(self.content) or (None if self.calls else "")}
        if self.reasoning:
            message["reasoning_content"] = "".join(self.reasoning)
        if self.calls:
            message["tool_calls"] = [_call(head, "".join(fragments)) for head, fragments in self.calls]
        return message


class ChatWriter(Writer):
    def __init__(self, request: ChatRequest, model: str, prompt_tokens: int) -> None:
        super().__init__(request, model, prompt_tokens)
        self._completion = Completion(model)
        self._choices = [_Choice() for _ in range(request.n)]

    def start(self) -> list[Json]:
        return [self._chunk(index, {"role": "assistant", "content": ""}) for index in range(self._request.n)]

    def add(self, index: int, pieces: list[Piece], logprobs: list[Json]) -> list[Json]:
        deltas = [delta for piece in pieces if (delta := self._choices[index].add(piece))]
        if not logprobs:
            return [self._chunk(index, delta) for delta in deltas]
        if not self._request.stream:
            self._choices[index].logprobs += logprobs
        first, *rest = deltas or [{}]
        return [self._chunk(index, first, logprobs={"content": logprobs}), *(self._chunk(index, each) for each in rest)]

    def end(self, index: int, ending: Ending) -> list[Json]:
        self._choices[index].ending = ending
        chunks = [self._chunk(index, {}, ending.finish_reason)]
        if self._request.include_usage and all(each.ending for each in self._choices):
            chunks.append(self._completion.chunk([], usage=self._usage()))
        return chunks

    def whole(self) -> Json:
        has_logprobs = self._request.top_logprobs is not None
        choices = [
            choice(
                index,
                each.ending.finish_reason if each.ending else None,
                {"content": each.logprobs} if has_logprobs else None,
                message=each.message(),
            )
            for index, each in enumerate(self._choices)
        ]
        return self._completion.whole(choices, usage=self._usage())

    def _chunk(self, index: int, delta: Json, finish_reason: str | None = None, logprobs: Json | None = None) -> Json:
        return self._completion.chunk([choice(index, finish_reason, logprobs, delta=delta)])

    def _usage(self) -> Json:
        endings = [each.ending for each in self._choices if each.ending]
        counts = usage(self._prompt_tokens, sum(ending.tokens for ending in endings))
        if reasoning := sum(ending.reasoning_tokens for ending in endings):
            counts["completion_tokens_details"] = {"reasoning_tokens": reasoning}
        return counts


def _call(head: Piece, arguments: str) -> Json:
    return {"id": head.call_id, "type": "function", "function": {"name": head.text, "arguments": arguments}}
