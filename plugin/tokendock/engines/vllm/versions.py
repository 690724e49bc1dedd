"""The vLLM versions that the plugin is tested on."""

TESTED = "0.36"


def version_fault(version: str) -> str | None:
    if version.startswith(f"{TESTED}."):
        return None
    return (
        f"tokendock is tested on vLLM {TESTED}, but this is vLLM {version}. "
        f"Install tokendock with its [vllm] extra, or install 'vllm=={TESTED}.*'."
    )
