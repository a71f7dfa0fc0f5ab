import os

from hypothesis import HealthCheck, settings

os.environ.pop("PROMPTKIT_MODEL", None)
os.environ["TOKENIZERS_PARALLELISM"] = "false"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("PROMPTKIT_TEST_EXAMPLES", "150")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
