from collections.abc import Sequence
from typing import NewType, TypeVar

_Entry = TypeVar("_Entry")

Context = NewType("Context", object)
Draft = NewType("Draft", object)
Endpoint = NewType("Endpoint", object)
Model = NewType("Model", object)
Pipeline = NewType("Pipeline", object)
Report = NewType("Report", object)

VERSION: str

def open_context(device: str, /) -> Context: ...
def trim(context: Context, /) -> None: ...
def available(context: Context, /) -> int: ...
def open_model(paths: tuple[bytes, ...], /) -> Model: ...
def tensors(model: Model, entry_type: type[_Entry], /) -> list[_Entry]: ...
def metadata(model: Model, /) -> list[list[tuple[str, str]]]: ...
def load(
    context: Context,
    model: Model,
    targets: bytes,
    via: str | None,
    stream: int,
    report: Report,
    verify: bool,
    /,
) -> int: ...
def create_draft(
    context: Context,
    path: bytes,
    tensors: tuple[tuple[bytes, str, Sequence[int]], ...],
    metadata: tuple[tuple[bytes, bytes], ...] | None,
    format: str | None,
    shard_size: int,
    via: str | None,
    /,
) -> Draft: ...
def add_to_draft(
    draft: Draft,
    context: Context,
    sources: bytes,
    snapshot: bool,
    via: str | None,
    stream: int,
    report: Report,
    /,
) -> None: ...
def commit_draft(draft: Draft, via: str | None, report: Report, /) -> None: ...
def destroy_draft(draft: Draft, /) -> None: ...
def open_endpoint(
    context: Context, paths: tuple[bytes, ...], stripe_size: int, access: int, /
) -> Endpoint: ...
def endpoint_size(endpoint: Endpoint, /) -> int: ...
def flush(endpoint: Endpoint, /) -> None: ...
def move(
    endpoint: Endpoint,
    put: bool,
    address: int,
    offset: int,
    size: int,
    via: str | None,
    stream: int,
    report: Report,
    /,
) -> None: ...
def create_pipeline(
    source: Endpoint,
    offset: int,
    size: int,
    chunk_size: int,
    addresses: bytes,
    via: str | None,
    stream: int,
    report: Report,
    /,
) -> Pipeline: ...
def advance_pipeline(pipeline: Pipeline, finish: bool, /) -> tuple[int, int, int]: ...
def write_from_pipeline(
    pipeline: Pipeline, destination: Endpoint, offset: int, size: int, /
) -> None: ...
def destroy_pipeline(pipeline: Pipeline, /) -> None: ...
def new_report() -> Report: ...
def read_report(
    report: Report, /
) -> tuple[list[tuple[str, int]], float, list[tuple[str, bool, str]]]: ...
def prefer_huge_pages(address: int, size: int, /) -> None: ...
def parse_size(text: str, /) -> int: ...
def format_size(size: int, /) -> str: ...
