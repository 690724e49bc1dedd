"""The vLLM versions that the plugin is tested on."""

TESTED = ("0.35", "0.36")


def is_tested(version: str) -> bool:
    return ".".join(version.split(".")[:2]) in TESTED


def require_tested_version(version: str) -> None:
    if not is_tested(version):
        raise ValueError(
            f"tokendock's modes need vLLM {' or '.join(TESTED)}, but this is vLLM {version}. "
            f"Install tokendock with its [vllm] extra, or install 'vllm=={TESTED[-1]}.*'."
        )
