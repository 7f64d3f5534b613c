"""`convert_model.py FILE` fetches the tests' language model and writes it as GGUF, which llama.cpp reads.

Its makers publish safetensors, and conda-forge's llama.cpp comes without a converter.
tests/install-tools runs this again whenever it changes.
"""

import json
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # Apache-2.0
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"


def tensors(path: Path) -> Iterator[tuple[str, numpy.ndarray]]:
    """Yields each tensor of a bfloat16 safetensors file, as float32."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(length))
        data_offset = file.tell()
        for name in sorted(header.keys() - {"__metadata__"}):
            entry = header[name]
            if entry["dtype"] != "BF16":
                sys.exit(f"{name} is {entry['dtype']}, and only BF16 can be converted")
            begin, end = entry["data_offsets"]
            file.seek(data_offset + begin)
            # NumPy has no bfloat16, but one is the upper half of a float32.
            halves = numpy.zeros(((end - begin) // 2, 2), "<u2")
            halves[:, 1] = numpy.frombuffer(file.read(end - begin), "<u2")
            yield name, halves.view("<f4").reshape(entry["shape"])


def interleaved(matrix: numpy.ndarray, head_size: int) -> numpy.ndarray:
    """Puts each row beside its partner in the rotary embedding, which Transformers keeps half a head away."""
    half = head_size // 2
    rows = []
    for head_start in range(0, len(matrix), head_size):
        for row in range(head_start, head_start + half):
            rows += [row, row + half]
    return matrix[rows]


def add_network(writer: gguf.GGUFWriter, config: dict, weights: Path) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_rope_freq_base(config["rope_theta"])

    layer_names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in tensors(weights):
        layer = layer_names[name.removesuffix(".weight")]
        if layer.endswith(("attn_q", "attn_k")):
            values = interleaved(values, config["hidden_size"] // config["num_attention_heads"])
        # llama.cpp needs the norms in full precision.
        writer.add_tensor(f"{layer}.weight", values if layer.endswith("norm") else values.astype("<f2"))


def add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict, settings: dict) -> None:
    ids = tokenizer["model"]["vocab"]
    texts = [""] * len(ids)
    kinds = [gguf.TokenType.NORMAL] * len(ids)
    for text, token_id in ids.items():
        texts[token_id] = text
    for token in tokenizer["added_tokens"]:
        kinds[token["id"]] = gguf.TokenType.CONTROL

    # llama.cpp's names for byte-level BPE, and for this model's way to split words.
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_chat_template(settings["chat_template"])
    writer.add_add_bos_token(False)  # The template writes it.


def convert(output: Path) -> None:
    with tempfile.TemporaryDirectory(dir=output.parent) as downloads:

        def fetch(name: str) -> Path:
            return Path(hf_hub_download(MODEL, name, revision=REVISION, local_dir=downloads))

        def read(name: str) -> dict:
            return json.loads(fetch(name).read_bytes())

        writer = gguf.GGUFWriter(output, "llama")
        add_tokenizer(writer, read("tokenizer.json"), read("tokenizer_config.json"))
        add_network(writer, read("config.json"), fetch("model.safetensors"))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    convert(Path(sys.argv[1]))
