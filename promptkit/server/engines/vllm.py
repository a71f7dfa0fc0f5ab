"""vLLM's OpenAI-compatible server."""

import json
from dataclasses import replace

from promptkit.messages import Json
from promptkit.server.engines.adapter import Adapter, EngineError, EngineStep, Finish, SampledToken, Served, Task
from promptkit.server.engines.defaults import read_defaults
from promptkit.server.engines.keys import VLLM_KEYS


class Vllm(Adapter):
    name = "vLLM"
    path = "/v1/completions"
    keys = VLLM_KEYS
    may_hold_grammars = True
    to_see = "For images, use vLLM's own routes, with promptkit as its plug-in: vllm serve --tokenizer-mode promptkit."
    decoded_key = "prompt"

    @staticmethod
    def described(served: Served, details: Json, model: str) -> Served:
        defaults = read_defaults((details.get("root"), model), ["max_new_tokens"])  # it applies the other keys itself
        return replace(served, context=int(details["max_model_len"]), defaults=defaults)

    def body(self, task: Task) -> Json:
        body = {
            **self.naming(self._served, task.model),
            "prompt": task.ids,
            "stream": True,
            "stream_options": {"include_usage": True},
            "return_token_ids": True,
            "max_tokens": task.max_tokens or task.room,
            **self._sampling(task),
            "stop_token_ids": task.end_ids,
        }
        if task.grammar:  # only a structural tag is compiled against the special tokens too
            tag = {"type": "structural_tag", "format": {"type": "grammar", "grammar": task.grammar}}
            body["structured_outputs"] = {"structural_tag": json.dumps(tag)}
        if task.top_logprobs is not None:
            body |= {"logprobs": task.top_logprobs, "return_tokens_as_token_ids": True}
        return body

    def read(self, event: Json) -> list[EngineStep]:
        if not event["choices"]:
            return self._release(((event.get("usage") or {}).get("prompt_tokens_details") or {}).get("cached_tokens"))
        (choice,) = event["choices"]
        odds, reason = choice.get("logprobs"), choice.get("finish_reason")
        if reason not in (None, "stop", "length"):
            raise EngineError(500, f"it ended the reply with the reason {reason!r}")
        steps: list[EngineStep] = []
        # Text with no ids is an error, and not an empty reply.
        for token in choice["token_ids"] if choice.get("text") else choice.get("token_ids") or ():
            self._count += 1
            step = SampledToken(token, self._count)
            if odds:
                ranked, step.logprob = odds["top_logprobs"][len(steps)] or {}, odds["token_logprobs"][len(steps)]
                step.alternatives = [(int(name.removeprefix("token_id:")), logprob) for name, logprob in ranked.items()]
            steps.append(step)
        if reason:
            steps, self.held = [], [*steps, Finish(reason == "length", self._count)]
        return steps
