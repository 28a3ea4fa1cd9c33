"""Small models as users build them, each with a step that leaves gradients and the optimizer to its caller."""

import torch
import transformers as hf
from torch import nn


def _tokens(batch, length, vocabulary=128):
    tokens = torch.randint(3, vocabulary, (batch, length))
    return {"input_ids": tokens, "labels": tokens}


def gpt2(batch=4, length=64, layers=4, width=64, vocabulary=128):
    config = hf.GPT2Config(
        n_layer=layers, n_embd=width, n_head=4, vocab_size=vocabulary, n_positions=512, bos_token_id=1, eos_token_id=2
    )
    return hf.GPT2LMHeadModel(config), _tokens(batch, length, vocabulary)


def llama(batch=4, length=64, layers=4, width=64, vocabulary=128):
    config = hf.LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=width * 43 // 16,
        num_attention_heads=4,
        num_key_value_heads=4,
        vocab_size=vocabulary,
    )
    return hf.LlamaForCausalLM(config), _tokens(batch, length, vocabulary)


def _encoder_sizes(layers, width):
    return {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": 4}


def bert(batch=4, length=64, layers=3, width=64):
    inputs = _tokens(batch, length)
    inputs["attention_mask"] = (torch.arange(length) < length - torch.arange(batch)[:, None]).long()
    return hf.BertForMaskedLM(hf.BertConfig(**_encoder_sizes(layers, width), vocab_size=128)), inputs


def _images(batch, side):
    return {"pixel_values": torch.randn(batch, 3, side, side), "labels": torch.randint(10, (batch,))}


def vit(batch=4, layers=4, width=64):
    config = hf.ViTConfig(**_encoder_sizes(layers, width), image_size=32, patch_size=4, num_labels=10)
    return hf.ViTForImageClassification(config), _images(batch, 32)


def resnet(batch=8, side=64):
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[32, 64], depths=[3, 3], num_labels=10)
    return hf.ResNetForImageClassification(config), _images(batch, side)


def t5(batch=4, length=48, layers=2, width=64):
    config = hf.T5Config(
        num_layers=layers, d_model=width, d_kv=16, d_ff=4 * width, num_heads=4, vocab_size=128, decoder_start_token_id=0
    )
    return hf.T5ForConditionalGeneration(config), _tokens(batch, length)


class Unrolled(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embedding = nn.Embedding(32, width)
        self.cell = nn.LSTMCell(width, width)
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(width, 32)

    def forward(self, input_ids, labels):
        state, outputs = None, []
        for x in self.embedding(input_ids).unbind(1):
            state = self.cell(x, state)
            outputs.append(state[0])
        logits = self.head(self.dropout(torch.stack(outputs, 1)))
        return {"loss": nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())}


def unrolled(batch=32, length=24, width=64):
    return Unrolled(width), _tokens(batch, length, 32)


MODELS = {build.__name__: build for build in (gpt2, llama, bert, vit, resnet, t5, unrolled)}


def build(name, autocast=False, frozen=False, **sizes):
    """The model, the same every time, and its step."""
    torch.manual_seed(0)
    model, inputs = MODELS[name](**sizes)
    if frozen:
        parameters = list(model.parameters())
        for parameter in parameters[: len(parameters) // 3]:
            parameter.requires_grad = False

    def step():
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = model(**inputs)["loss"]
        loss.backward()

    return model, step
