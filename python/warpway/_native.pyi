from collections.abc import Callable, Sequence
from typing import NewType, TypeVar

_Entry = TypeVar("_Entry")
_Tile = tuple[int, int, int, int]

Context = NewType("Context", object)
Draft = NewType("Draft", object)
Endpoint = NewType("Endpoint", object)
Heap = NewType("Heap", object)
KV = NewType("KV", object)
Meeting = NewType("Meeting", object)
Model = NewType("Model", object)
Pipeline = NewType("Pipeline", object)
Report = NewType("Report", object)

VERSION: str

def open_context(device: str, /) -> Context: ...
def trim(context: Context, /) -> None: ...
def available(context: Context, /) -> int: ...
def open_model(paths: tuple[bytes, ...], /) -> Model: ...
def tensors(model: Model, entry_type: type[_Entry], /) -> list[_Entry]: ...
def files(
    model: Model, /
) -> list[tuple[bytes, str, int, bool, list[tuple[str, object, object]] | None]]: ...
def tensor_files(model: Model, /) -> list[int]: ...
def block_of(dtype: str, /) -> tuple[int, int]: ...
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
def apply_recipe(
    model: Model,
    entries: list[_Entry],
    cast: int,
    quantize: bool,
    only: tuple[bytes, ...],
    skip: tuple[bytes, ...],
    slices: tuple[tuple[bytes, int, int, int, int, int, int], ...],
    /,
) -> list[_Entry]: ...
def create_draft(
    context: Context,
    path: bytes,
    tensors: tuple[tuple[bytes, str, Sequence[int]], ...],
    metadata: tuple[tuple[bytes, bytes], ...] | None,
    format: str | None,
    shard_size: int,
    pack: bool,
    via: str | None,
    /,
) -> Draft: ...
def draft_order(draft: Draft, count: int, /) -> bytes: ...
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
    context: Context, paths: tuple[bytes, ...], stripe_size: int, access: int, owner: object, /
) -> Endpoint: ...
def endpoint_id(endpoint: Endpoint, /) -> int: ...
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
def setting(variable: str, /) -> str: ...
def lend(owner: object, address: int, size: int, gpu: int, /) -> object: ...
def create_meeting(pe_count: int, /) -> Meeting: ...
def launcher_place() -> int: ...
def create_heap(
    device: str,
    size: int,
    timeout_ms: int,
    tma: str | None,
    network: tuple[str | None, int, int, str | None, str | None, int, int],
    pe: int,
    pe_count: int,
    all_gather: Callable[[bytes], bytes] | None,
    meeting: Meeting | None,
    /,
) -> Heap: ...
def leave_heap(heap: Heap, /) -> None: ...
def destroy_heap(heap: Heap, /) -> None: ...
def describe_heap(heap: Heap, /) -> tuple[int, int, int, bool, bytes]: ...
def heap_network(heap: Heap, /) -> str | None: ...
def heap_context(heap: Heap, /) -> Context: ...
def heap_serve_files(heap: Heap, /) -> None: ...
def heap_paths(heap: Heap, /) -> list[tuple[str, int, int, str | None]]: ...
def heap_alloc(heap: Heap, size: int, alignment: int, /) -> int: ...
def heap_free(heap: Heap, address: int, /) -> None: ...
def heap_pointer(heap: Heap, address: int, pe: int, /) -> int: ...
def heap_put(heap: Heap, to: int, source: int, tile: _Tile, pe: int, issuer: int, /) -> None: ...
def heap_get(heap: Heap, to: int, source: int, tile: _Tile, pe: int, issuer: int, /) -> None: ...
def heap_move_file(
    heap: Heap, put: bool, endpoint: int, offset: int, local: int, tile: _Tile, issuer: int, /
) -> None: ...
def heap_put_signal(
    heap: Heap,
    to: int,
    source: int,
    size: int,
    word: int,
    op: int,
    value: int,
    pe: int,
    issuer: int,
    /,
) -> None: ...
def heap_signal(heap: Heap, word: int, op: int, value: int, pe: int, issuer: int, /) -> None: ...
def heap_put_value(
    heap: Heap, word: int, size: int, bits: int, pe: int, issuer: int, /
) -> None: ...
def heap_get_value(heap: Heap, word: int, size: int, pe: int, /) -> int: ...
def heap_atomic(
    heap: Heap,
    word: int,
    size: int,
    op: int,
    bits: int,
    expected: int,
    pe: int,
    issuer: int = ...,
    /,
) -> int: ...
def heap_wait(
    heap: Heap, word: int, dtype: str, comparison: int, value: int, pe: int, issuer: int, /
) -> None: ...
def heap_test(heap: Heap, word: int, dtype: str, comparison: int, value: int, /) -> int: ...
def heap_fence(heap: Heap, issuer: int, /) -> None: ...
def heap_quiet(heap: Heap, issuer: int, /) -> None: ...
def heap_synchronize(heap: Heap, stream: int, /) -> None: ...
def heap_check(heap: Heap, /) -> None: ...
def team_members(heap: Heap, team: int, /) -> list[int]: ...
def team_split(heap: Heap, team: int, start: int, stride: int, count: int, /) -> int: ...
def team_destroy(heap: Heap, team: int, /) -> None: ...
def team_barrier(heap: Heap, team: int, issuer: int, /) -> None: ...
def team_broadcast(
    heap: Heap, team: int, to: int, source: int, tile: _Tile, root: int, issuer: int, /
) -> None: ...
def team_all_gather(
    heap: Heap, team: int, to: int, source: int, tile: _Tile, step: int, issuer: int, /
) -> None: ...
def team_all_to_all(
    heap: Heap, team: int, to: int, source: int, tile: _Tile, issuer: int, /
) -> None: ...
def team_reduce(
    heap: Heap,
    team: int,
    to: int,
    source: int,
    tile: _Tile,
    dtype: str,
    op: int,
    root: int,
    issuer: int,
    /,
) -> None: ...
def team_reduce_scatter(
    heap: Heap, team: int, to: int, source: int, tile: _Tile, dtype: str, op: int, issuer: int, /
) -> None: ...

# A stream, a report and whether to verify; and then tensors checked, and bytes by heap path.
_GroupOptions = tuple[int, Report, bool]
_GroupOutcome = tuple[int, list[tuple[str, int]]]
# A name, a dtype, a shape as 64-bit words, and an address; or in an offer, a size.
_PeerTensor = tuple[bytes, str, bytes, int]
_Offered = tuple[str, str, bytes, int]

def group_load(
    heap: Heap, options: _GroupOptions, team: int, model: Model, targets: bytes, via: str | None, /
) -> _GroupOutcome: ...
def group_decline(heap: Heap, team: int, reason: bytes, /) -> None: ...
def peer_send(
    heap: Heap, options: _GroupOptions, pe: int, tensors: list[_PeerTensor], /
) -> _GroupOutcome: ...
def peer_receive(
    heap: Heap,
    options: _GroupOptions,
    pe: int,
    choose: Callable[[list[_Offered]], list[_PeerTensor] | bytes],
    /,
) -> _GroupOutcome: ...
def peer_decline(heap: Heap, pe: int, reason: bytes, /) -> None: ...

# The fields of ww_sequences, ww_vectors and ww_queries.
_Sequences = tuple[int, int, int, int]
_Vectors = tuple[int, int, int, int]
_Queries = tuple[int, int, str]

def kv_page_size(heads: int, head_size: int, page_tokens: int, dtype: str, /) -> int: ...
def create_kv(
    context: Context,
    shape: tuple[int, int, int, str, bool, int],
    budgets: tuple[int, int, int],
    file: int,
    heap: Heap | None,
    peer: tuple[int, int, int],
    /,
) -> KV: ...
def shut_kv(kv: KV, /) -> int: ...
def destroy_kv(kv: KV, /) -> None: ...
def kv_overhead(kv: KV, /) -> int: ...
def kv_alloc(kv: KV, count: int, tier: int, stream: int, /) -> bytes: ...
def kv_free(kv: KV, pages: bytes, stream: int, /) -> None: ...
def kv_move(kv: KV, pages: bytes, tier: int, stream: int, /) -> None: ...
def kv_locate(kv: KV, page: int, /) -> tuple[int, int, int]: ...
def kv_usage(kv: KV, tier: int, /) -> tuple[int, int, int, int, str]: ...
def kv_wait(kv: KV, stream: int, /) -> None: ...
def kv_blocks(
    kv: KV,
    put: bool,
    pages: bytes,
    cache: tuple[bytes, int, int, int],
    blocks: bytes,
    stream: int,
    /,
) -> None: ...
def kv_tokens(
    kv: KV,
    put: bool,
    sequences: _Sequences,
    tokens: tuple[int, str, _Vectors, _Vectors],
    stream: int,
    /,
) -> None: ...
def kv_workspace_size(kv: KV, sequences: int, heads: int, /) -> int: ...
def kv_attend(
    kv: KV,
    sequences: _Sequences,
    queries: _Queries,
    scale: float,
    selection: tuple[int, int, bool],
    mask: tuple[int, int],
    outputs: tuple[int, bool, int],
    workspace: tuple[int, int],
    stream: int,
    /,
) -> None: ...
def kv_score(
    kv: KV, scores: int, per_head: bool, sequences: _Sequences, queries: _Queries, stream: int, /
) -> None: ...
def top_k(
    context: Context, indices: int, scores: tuple[int, str, int, int], k: int, stream: int, /
) -> None: ...
def merge_attention(
    context: Context,
    output: int,
    dtype: str,
    lse: int,
    parts: tuple[int, int, int, str, int, int],
    stream: int,
    /,
) -> None: ...
