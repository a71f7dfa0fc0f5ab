"""The engines, by the `owned_by` with which each lists its model."""

from promptkit.server.engines.adapter import Adapter
from promptkit.server.engines.llama_server import LlamaServer
from promptkit.server.engines.sglang import Sglang
from promptkit.server.engines.vllm import Vllm

ADAPTERS: dict[str, type[Adapter]] = {"llamacpp": LlamaServer, "vllm": Vllm, "sglang": Sglang}
