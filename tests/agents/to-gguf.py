"""to-gguf.py DIRECTORY FILE: writes SmolLM2, as its authors publish it, in llama.cpp's format."""

import json
import sys
from pathlib import Path

import gguf
import numpy
import safetensors

source, target = map(Path, sys.argv[1:])
config = json.loads((source / "config.json").read_text())
tokenizer = json.loads((source / "tokenizer.json").read_text())
heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

writer = gguf.GGUFWriter(target, "llama")
writer.add_block_count(config["num_hidden_layers"])
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads["q_proj"])
writer.add_head_count_kv(heads["k_proj"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_rope_freq_base(config["rope_theta"])

vocabulary = tokenizer["model"]["vocab"]
tokens = sorted(vocabulary, key=vocabulary.get)
special = {token["content"] for token in tokenizer["added_tokens"]}
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(tokens)
writer.add_token_types(
    [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
)
gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, tensor in safetensors.deserialize((source / "model.safetensors").read_bytes()):
    # numpy has no bfloat16, which is the upper half of a float32.
    assert tensor["dtype"] == "BF16", name
    halves = numpy.frombuffer(tensor["data"], numpy.uint16).reshape(tensor["shape"])
    weights = (halves.astype(numpy.uint32) << 16).view(numpy.float32)
    if count := heads.get(name.split(".")[-2]):
        # llama.cpp rotates neighbouring rows of a head, where the source rotates its two halves.
        by_half = weights.reshape(count, 2, -1, weights.shape[1])
        weights = by_half.swapaxes(1, 2).reshape(weights.shape)
    if weights.ndim == 2:
        weights = weights.astype(numpy.float16)
    writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
