"""Profile real architectures, with random weights, into the trees beside this script.

    python instances/profile_models.py [NAME ...]

Needs torch and transformers, 3 GiB of memory and as much temporary disk space. All seven take about five minutes.
Sizes come out the same each time; costs are this machine's times on one thread.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch
import transformers as hf
from torch import Tensor, nn

import ctr
import ctr.torch


class UnrolledLSTM(nn.Module):
    def __init__(self, width: int, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.cell = nn.LSTMCell(width, width)
        self.head = nn.Linear(width, vocabulary)

    def forward(self, input_ids: Tensor, labels: Tensor) -> dict[str, Tensor]:
        state, outputs = None, []
        for x in self.embedding(input_ids).unbind(1):
            state = self.cell(x, state)
            outputs.append(state[0])
        logits = self.head(torch.stack(outputs, 1))
        return {"loss": nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())}


def tokens(batch: int, length: int) -> dict[str, Tensor]:
    ids = torch.randint(100, (batch, length))
    return {"input_ids": ids, "labels": ids}


def images(batch: int) -> dict[str, Tensor]:
    return {"pixel_values": torch.randn(batch, 3, 224, 224), "labels": torch.randint(1000, (batch,))}


LLAMA = {"hidden_size": 256, "intermediate_size": 688, "num_attention_heads": 4, "vocab_size": 2000}
MODELS = {
    "gpt2": ("GPT-2, batch 2 of 512 tokens", lambda: (hf.GPT2LMHeadModel(hf.GPT2Config()), tokens(2, 512))),
    "llama-32": (
        "Llama with 32 layers of width 256 and 2,000 words, batch 2 of 512 tokens",
        lambda: (hf.LlamaForCausalLM(hf.LlamaConfig(num_hidden_layers=32, **LLAMA)), tokens(2, 512)),
    ),
    "bert-base": ("BERT-base, batch 2 of 512 tokens", lambda: (hf.BertForMaskedLM(hf.BertConfig()), tokens(2, 512))),
    "vit-base": (
        "ViT-B/16, batch 8 of 224 x 224",
        lambda: (hf.ViTForImageClassification(hf.ViTConfig(num_labels=1000)), images(8)),
    ),
    "resnet-50": (
        "ResNet-50, batch 16 of 224 x 224",
        lambda: (hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000)), images(16)),
    ),
    "mobilenet-v2": (
        "MobileNetV2, batch 8 of 224 x 224",
        lambda: (hf.MobileNetV2ForImageClassification(hf.MobileNetV2Config(num_labels=1000)), images(8)),
    ),
    "lstm-200": (
        "An LSTM cell of width 256 unrolled over 200 tokens of 100 words, batch 32",
        lambda: (UnrolledLSTM(256, 100), tokens(32, 200)),
    ),
}


def profile(name: str) -> ctr.Tree:
    what, build = MODELS[name]
    torch.manual_seed(0)
    model, batch = build()
    if isinstance(model, hf.PreTrainedModel) and "pixel_values" in batch:
        model.config.problem_type = "single_label_classification"  # or the first step sets it, which is a side effect
    tree = ctr.torch.profile(model, lambda: model(**batch)["loss"].backward())
    description = (
        f"{what}: one float32 training step with its parameters and gradients, without an optimizer. "
        f"Profiled by profile_models.py on one CPU thread, torch {torch.__version__}, transformers {hf.__version__}."
    )
    return replace(tree, description=description)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(MODELS):
        sys.exit(f"unknown model {min(unknown)!r}; expected some of {', '.join(MODELS)}")
    torch.set_num_threads(1)
    for name in sys.argv[1:] or MODELS:
        ctr.save(profile(name), Path(__file__).with_name(f"{name}.json"))
        print(f"{name}.json")
