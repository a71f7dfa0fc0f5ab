"""SGLang's server."""

from dataclasses import replace
from typing import ClassVar

from promptkit.messages import Json
from promptkit.server.engines.adapter import Adapter, EngineError, EngineStep, Finish, SampledToken, Served, Task
from promptkit.server.engines.defaults import read_defaults
from promptkit.server.engines.keys import SGLANG_KEYS

_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
_RENAMED = {"seed": "sampling_seed", "min_tokens": "min_new_tokens"}


class Sglang(Adapter):
    name = "SGLang"
    path = "/generate"
    keys = SGLANG_KEYS
    id_key = "rid"
    details_path = "/server_info"
    decoded_key = "text"
    decoding_options: ClassVar[Json] = {"skip_special_tokens": False}
    _ids = ""

    @staticmethod
    def described(served: Served, details: Json, model: str) -> Served:
        """Its context is less the room that speculative decoding needs there for its drafts."""
        tree = (details.get("speculative_eagle_topk") or 0) * (details.get("speculative_num_steps") or 0)
        context = int(details["max_model_len"]) - max(tree, int(details.get("speculative_num_draft_tokens") or 0))
        is_applied = details.get("sampling_defaults", "model") == "model"
        defaults = read_defaults((details.get("model_path"), model), _DEFAULTS) if is_applied else {}
        return replace(served, context=context, defaults=defaults)

    @staticmethod
    def naming(served: Served, name: str | None) -> Json:
        base = served.model
        if name and (name.startswith(f"{base}:") or (name != base and name in served.names)):
            return {"model": base, "lora_path": name.removeprefix(f"{base}:")}
        return {"model": base}

    def body(self, task: Task) -> Json:
        given = self._served.defaults | self._sampling(task)
        sampling = {_RENAMED.get(key, key): value for key, value in given.items()}
        sampling |= {"max_new_tokens": task.max_tokens or task.room, "stop_token_ids": task.end_ids}
        if sampling.get("top_k") == 0:
            sampling["top_k"] = -1
        if task.grammar:
            sampling["ebnf"] = task.grammar
        body = {key: sampling.pop(key) for key in self.keys if key in sampling}
        body |= {"input_ids": task.ids, "stream": True, "sampling_params": sampling}
        if adapter := self.naming(self._served, task.model).get("lora_path"):
            body["lora_path"] = adapter
        if task.top_logprobs is not None:
            body |= {"return_logprob": True, "top_logprobs_num": task.top_logprobs}
        return body

    def take(self, data: str) -> list[EngineStep]:
        """By default each event repeats all the ids so far, so they are taken out, and only the new ones are parsed."""
        head, key, rest = data.partition('"output_ids":')  # within a text, the quotes would be escaped
        self._ids, _, tail = rest.partition("]")
        return super().take(f"{head}{key}[]{tail}" if key else data)

    def read(self, event: Json) -> list[EngineStep]:
        facts = event["meta_info"]
        reason = facts.get("finish_reason")
        if reason and reason["type"] not in ("stop", "length"):
            raise EngineError(reason.get("status_code"), reason.get("message") or "it gave up on the reply")
        # Each list holds either all so far, or only what is new. Both end with what is new.
        steps: list[EngineStep] = []
        new, cached = facts["completion_tokens"] - self._count, facts.get("cached_tokens")
        ids = self._ids.lstrip(" [").rsplit(",", new)
        for at in range(-new, 0):
            self._count += 1
            steps.append(step := SampledToken(int(ids[at]), self._count, cached))
            if odds := facts.get("output_token_logprobs"):
                ranks, step.logprob = facts.get("output_top_logprobs"), odds[at][0]
                step.alternatives = [(token, logprob) for logprob, token, *_ in ranks[at] or ()] if ranks else []
        return [*steps, Finish(reason["type"] == "length", self._count, cached)] if reason else steps
