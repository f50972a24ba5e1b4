"""Warns of a saved file that loading its folder would pass over."""

from __future__ import annotations

import json
import logging
import os

SINGLE_NAME = "model.safetensors"
INDEX_NAME = "model.safetensors.index.json"


def _outranks(index: str) -> bool:
    """An index yields only if none of its shards exists."""
    if not os.path.isfile(index):
        return False
    try:
        with open(index, "rb") as file:
            shards = set(json.load(file)["weight_map"].values())
        paths = (os.path.join(os.path.dirname(index), shard) for shard in shards)
        return shards != {SINGLE_NAME} and (not shards or any(map(os.path.lexists, paths)))
    except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return True  # a broken index fails the load


def warn_if_outranked(path: str) -> None:
    folder, name = os.path.split(path)
    index = os.path.join(folder, INDEX_NAME)
    if name == SINGLE_NAME and _outranks(index):
        logging.getLogger("warpway").warning(
            "%s is saved, but Warpway loads its folder by %s; remove that index and its shards, "
            "or save to the folder with a shard_size",
            path,
            index,
        )
