"""llama.cpp's `llama-server`."""

from dataclasses import replace
from itertools import groupby

from promptkit.messages import Json
from promptkit.server.engines.adapter import Adapter, EngineStep, Finish, Illustrated, SampledToken, Served, Task
from promptkit.server.engines.keys import LLAMA_SERVER_KEYS

_RANDOM_SEED = 2**32 - 1
_BREAK = "\u200b"


class LlamaServer(Adapter):
    name = "llama-server"
    path = "/completion"
    dialect = "llama.cpp"
    keys = LLAMA_SERVER_KEYS
    holds_calls = True
    echoes = False
    details_path = "/props"
    to_see = "A model that can see needs its projector, which llama-server is given as --mmproj."
    decoded_key = "content"
    _illustrated: Illustrated | None = None

    @staticmethod
    def described(served: Served, details: Json, model: str) -> Served:
        marker = str(details.get("media_marker", "")) if details.get("modalities", {}).get("vision") else ""
        return replace(served, context=int(details["default_generation_settings"]["n_ctx"]), media_marker=marker)

    def body(self, task: Task) -> Json:
        # No stop words: they would withhold the text that stands in for missing ids.
        body = {"prompt": task.ids, "stream": True, "return_progress": True, **task.sampling}
        if illustrated := task.illustrated:  # it takes no ids beside images
            text, self._illustrated = self._text_of(task.ids, illustrated), illustrated
            body["prompt"] = {"prompt_string": text, "multimodal_data": illustrated.images}
        if task.max_tokens:  # or else the limit that it was started with holds
            body["n_predict"] = task.max_tokens
        if "repetition_penalty" in body:
            body["repeat_penalty"] = body.pop("repetition_penalty")
        for key in body.keys() & {"repeat_last_n", "dry_penalty_last_n"}:  # it would allocate as much as is asked
            body[key] = min(body[key], self._served.context)
        if "logit_bias" in body:
            body["logit_bias"] = list(body["logit_bias"].items())
        if body.get("seed", -1) != -1:
            body["seed"] %= _RANDOM_SEED
        if task.grammar:
            body["grammar"] = task.grammar
        if task.top_logprobs is not None:
            body["n_probs"] = max(task.top_logprobs, 1)
        return body

    def _text_of(self, ids: list[int], illustrated: Illustrated) -> str:
        """A text in which only the template's control tokens, the model's own and our markers are parsed."""
        builder, marker, texts = self._builder, self._served.media_marker, [*illustrated.texts]
        if ids[0] in self._served.added_ids:
            texts[0] = texts[0].removeprefix(builder.tokenizer.token_bytes(ids[0]).decode())
        if (generated := ids[illustrated.length :]) and illustrated.is_prefilled:
            texts[-1] += _BREAK  # or the model could finish a token that the prefill begins
        for are_control, run in groupby(generated, builder.control_ids.__contains__):
            text = b"".join(map(builder.tokenizer.token_bytes, run)).decode(errors="replace")
            texts[-1] += text if are_control else builder.escape(text)
        # It reads the text as a C string, so a NUL would cut off all that follows.
        return marker.join(text.replace(marker, _BREAK.join(marker)).replace("\0", "\ufffd") for text in texts)

    def read(self, event: Json) -> list[EngineStep]:
        if self._illustrated and not self._illustrated.tokens:
            self._illustrated.tokens = event["tokens_evaluated"]
        if event.get("stop"):
            count = max(self._count, event.get("tokens_predicted", 0))
            self.held.append(Finish(event["stop_type"] == "limit", count))
            return self._release(event.get("timings", {}).get("cache_n", self._cached))
        if "prompt_progress" in event:
            self._cached = event["prompt_progress"]["cache"]
            return []
        if not event["tokens"]:
            return []
        (token,), count, content = event["tokens"], event["tokens_predicted"], event["content"]
        self._count += 1
        if has_gap := count > self._count:
            self._count = count
        text = self._text_with_gap(token, content, has_gap) if has_gap or not content.isascii() else None
        step = SampledToken(token, self._count, self._cached, None, (), text)
        if odds := event.get("completion_probabilities"):
            step.logprob = odds[-1]["logprob"]
            step.alternatives = [(each["id"], each["logprob"]) for each in odds[-1]["top_logprobs"]]
        if self._cached is not None:
            return [step]
        steps, self.held = [*self.held, step], []
        if token in self._builder.eog_ids:
            self.held.append(steps.pop())
        return steps

    def _text_with_gap(self, token: int, content: str, has_gap: bool) -> str | None:
        """The text of `token` and of the ids omitted before it, if any were: those that leave a character open.

        With a draft model the count runs ahead, so a token that starts within a character shows a gap too.
        """
        own = self._builder.tokenizer.token_bytes(token)
        starts_within = own[:1] >= b"\x80" and own[:1] < b"\xc0"
        return content if content and (has_gap or starts_within) and content.encode() != own else None
