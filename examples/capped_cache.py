"""Decodes with a transformers model whose KV cache is capped far below its context, and compares
that with the uncapped model. The answer lies in the oldest pages, which end up in a file."""

import argparse
import inspect
import sys

import torch
import transformers
import warpway
from warpway.transformers import CappedCache

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
parser.add_argument("--context", type=int, default=1024, help="about how many tokens of prompt")
parser.add_argument("--new", type=int, default=24, help="the most tokens to generate")
parser.add_argument("--cap", type=int, default=64, help="tokens that the device may hold")
parser.add_argument("--folder", default="/var/tmp", help="where the file goes")
parser.add_argument("--fp8", action="store_true", help="FP8 pages")
parser.add_argument("--top-pages", type=int, help="attend to only this many pages")
options = parser.parse_args()

tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
model.to(options.device)

filler = "The river runs past the mill, and the road climbs on towards the hills. "
text = "The code of the safe is 48213. Remember it. "
text += filler * (options.context // len(tokenizer.tokenize(filler.strip())))
text += "What is the code of the safe? The code of the safe is"
prompt = tokenizer(text, return_tensors="pt").to(options.device)
start = prompt.input_ids.shape[1]


def generate(**settings):
    """The tokens, and the logits that each was chosen from."""
    result = model.generate(
        **prompt, do_sample=False, output_logits=True, return_dict_in_generate=True, **settings
    )
    return result.sequences[0], torch.cat(result.logits).float()


tokens, uncapped = generate(max_new_tokens=options.new)

config = model.config.get_text_config()
dtype = torch.float8_e4m3fn if options.fp8 else model.dtype
head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
page_size = warpway.KVStore.size_of_page(heads, head_size, dtype)


def room_for(count):
    return -(-count // 16) * config.num_hidden_layers * page_size


budgets = {"host_budget": room_for(options.cap)}
if model.device.type == "cuda":
    budgets = {"gpu_budget": room_for(options.cap), "host_budget": room_for(start // 2)}

# transformers renamed it during version 5.
keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
model.set_attn_implementation("warpway")
with CappedCache(
    model,
    **budgets,
    file=options.folder,
    file_budget=room_for(len(tokens)),
    dtype=dtype,
    top_pages=options.top_pages,
) as cache:
    # It is fed the same tokens, so that one near tie cannot make all later logits differ.
    _, capped = generate(
        **{keyword: cache},
        max_new_tokens=len(tokens) - start,
        prefix_allowed_tokens_fn=lambda _, so_far: [int(tokens[len(so_far)])],
    )
    print(f"{cache.get_seq_length()} tokens on {model.device}, which may hold {options.cap}")
    for tier, use in cache.store.usage().items():
        if use.capacity:
            print(f"{tier:>8}: {use.pages} pages, {use.pages * page_size / 1e6:.1f} MB, {use.path}")

# What rounding does to the model anyway, measured against the same weights in float32.
with torch.no_grad():
    exact = model.float()(tokens[None, :-1], logits_to_keep=len(uncapped)).logits[0]
rounding, error = ((logits - exact).abs().max().item() for logits in (uncapped, capped))
same = int((capped.argmax(-1) == uncapped.argmax(-1)).sum())
print(f"uncapped: {tokenizer.decode(uncapped.argmax(-1))!r}")
print(f"  capped: {tokenizer.decode(capped.argmax(-1))!r}")
print(
    f"{same} of {len(capped)} tokens agree; logits are {(capped - uncapped).abs().max():.3f} apart"
)
print(f"largest error against float32: {rounding:.3f} uncapped, {error:.3f} capped")
if error <= 2 * rounding:
    print("the same within rounding")
elif not (options.fp8 or options.top_pages):
    sys.exit("the outputs differ by more than rounding")
