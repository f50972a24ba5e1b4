"""The plug-in behind `vllm serve MODEL --load-format warpway`."""

import logging

__all__ = ["register"]

_registered = False


def register() -> None:
    """Adds the load format. vLLM calls this in each of its processes, whether it is used or not."""
    global _registered
    if _registered:
        return
    _registered = True
    try:
        from vllm.model_executor.model_loader import register_model_loader

        from ._vllm_headers import teach_packed_headers
        from ._vllm_loader import WarpwayModelLoader

        teach_packed_headers()
        register_model_loader("warpway")(WarpwayModelLoader)
    except Exception as error:
        # To raise would stop every server of this vLLM, also those that do not ask for Warpway.
        logging.getLogger("vllm.warpway").warning(
            "--load-format warpway is unavailable with this vLLM (%r); see docs/serving.md of "
            "Warpway for the version that it was tested with",
            error,
        )
