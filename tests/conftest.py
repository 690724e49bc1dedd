import os
from importlib.util import find_spec

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests import tiktoken_cache

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
# Or it draws literals from the modules loaded so far, and a seed's examples vary with test order.
providers._get_local_constants = lambda: providers._local_constants

tiktoken_cache.use()

# The tests assume float32 and the portable platform, and run side by side, so they leave a GPU
# alone. scripts/gpu sets the variable for those that suit one.
if os.environ.get("TOKENDOCK_TEST_GPU") != "1":
    # Triton reads its variable once, as it is imported.
    os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")
    if find_spec("vllm"):
        import vllm.platforms

        # vLLM asks the driver, and so finds even a hidden GPU.
        vllm.platforms.builtin_platform_plugins.clear()
