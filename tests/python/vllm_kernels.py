"""PyTorch stand-ins for the CPU kernels that vLLM's wheel, which is built for CUDA, lacks.

They do the bookkeeping and attention of greedy decoding. None touches the loading of weights.
"""

import itertools

import torch


def spans(starts, count):
    return itertools.pairwise(starts[: count + 1].tolist())


def requests(states, starts):
    """Each request's row in the batch, its row in the engine's tables, and its tokens."""
    for row, (start, end) in enumerate(spans(starts, len(states))):
        yield row, int(states[row]), slice(start, end)


def gather_block_table_cpu(tables, gathered, states, *_):
    gathered[: len(states)] = tables[states]


def compute_slot_mapping_cpu(tables, slots, states, starts, positions, block_size, _, padding):
    slots.fill_(padding)
    for _, state, span in requests(states, starts):
        at = positions[span]
        slots[span] = tables[state, at // block_size] * block_size + at % block_size


def prepare_prefill_inputs_cpu(inputs, _, states, starts, tokens, prompt_lengths, done):
    for _, state, span in requests(states, starts):
        if done[state] < prompt_lengths[state]:
            inputs[span] = tokens[state, done[state] :][: span.stop - span.start]


def prepare_pos_seq_lens_cpu(states, starts, done, positions, lengths):
    lengths.zero_()
    for row, state, span in requests(states, starts):
        lengths[row] = done[state] + span.stop - span.start
        positions[span] = torch.arange(done[state], lengths[row])


def combine_sampled_and_draft_tokens_cpu(inputs, states, last, starts, lengths, prompt_lengths, *_):
    for row, state, span in requests(states, starts):
        if lengths[row] > prompt_lengths[state]:
            inputs[span] = last[state]
    return starts[1 : len(states) + 1].long() - 1


def post_update_cpu(states, done, last, _, sampled, counts, __, starts, tokens, totals):
    for row, state, span in requests(states, starts):
        done[state] += span.stop - span.start
        if counts[row]:
            last[state] = tokens[state, totals[state]] = sampled[row, 0]
            totals[state] += 1


def gumbel_sample_cpu(logits, *_):
    return logits.argmax(-1)


def cpu_attn_get_scheduler_metadata(**_):
    return None


def cpu_attn_reshape_and_cache(key, value, key_cache, value_cache, slots, *_, **__):
    used = (slots >= 0).nonzero()[:, 0]
    block_size = key_cache.shape[2]
    for cache, new in ((key_cache, key), (value_cache, value)):
        cache[slots[used] // block_size, :, slots[used] % block_size] = new[used]


def cpu_attention_with_kv_cache(
    query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_
):
    for row, (start, end) in enumerate(spans(query_start_loc, len(block_table))):
        length = int(seq_lens[row])
        key, value = (
            cache[block_table[row]].transpose(0, 1).flatten(1, 2)[:, :length]
            for cache in (key_cache, value_cache)
        )
        earlier = torch.ones(end - start, length, dtype=torch.bool).tril(length - end + start)
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1), key, value, earlier, scale=scale, enable_gqa=True
        ).transpose(0, 1)


def install():
    """Runs as a plug-in of vLLM's, so in each of its processes."""
    from vllm import _cpu_ops
    from vllm.platforms import CpuArchEnum
    from vllm.platforms.cpu import CpuPlatform

    # On x86, vLLM insists on a Triton for CPUs. Elsewhere it takes a runner that needs none.
    CpuPlatform.get_cpu_architecture = classmethod(lambda _: CpuArchEnum.OTHER)
    torch.ops._C.init_cpu_memory_env = lambda nodes: None
    for name, function in globals().items():
        if name.startswith("cpu_") or name.endswith("_cpu"):
            assert hasattr(_cpu_ops, name), name
            setattr(_cpu_ops, name, function)
