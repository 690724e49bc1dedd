import os

import torch
from hypothesis import HealthCheck, settings

from tests.shared import SHARED

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

if SHARED:
    os.environ["TIKTOKEN_CACHE_DIR"] = str(SHARED / "assets/tiktoken")

# Triton reads this once, as it is imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
