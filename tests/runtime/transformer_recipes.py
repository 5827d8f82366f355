"""Tiny transformers in double precision, with padding, causal masks and tied weights."""

import torch
from torch import nn
from torch.nn import functional

from deeppool import Recipe

WORDS, LENGTH, WIDTH, SAMPLES = 23, 6, 8, 24


def sentences():
    words = torch.randint(1, WORDS, (SAMPLES, LENGTH))
    return words * (torch.arange(LENGTH) < torch.randint(2, LENGTH + 1, (SAMPLES, 1)))


def recipe_of(model, inputs, targets, loss):
    model = model.double().train()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    return Recipe(model, list(zip(inputs, targets, strict=True)), optimizer, loss)


def word_loss(output, words):
    return functional.cross_entropy(getattr(output, "logits", output).transpose(1, 2), words)


def class_loss(output, labels):
    return functional.cross_entropy(output.logits, labels)


class Encoder(nn.Module):
    def __init__(self, batch_first, dropout):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(LENGTH, WIDTH)
        block = nn.TransformerEncoderLayer(WIDTH, 2, 16, dropout, batch_first=batch_first)
        block.self_attn.dropout = 0.0
        self.encoder = nn.TransformerEncoder(block, 3, enable_nested_tensor=False)
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.words.weight
        self.first = 0 if batch_first else 1

    def forward(self, words):
        length = words.size(1)
        x = (self.words(words) + self.places(torch.arange(length))).transpose(0, self.first)
        later = torch.ones(length, length, dtype=torch.bool).triu(1)
        x = self.encoder(x, mask=later, src_key_padding_mask=words == 0)
        return self.head(x).transpose(0, self.first)


def encoder(batch_first=True, dropout=0.0):
    words = sentences()
    return recipe_of(Encoder(batch_first, dropout), words, words.roll(-1, 1), word_loss)


def sequence_first():
    return encoder(batch_first=False)


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.core = nn.Transformer(WIDTH, 2, 2, 2, 16, dropout=0.0)
        self.register_buffer("later", self.core.generate_square_subsequent_mask(LENGTH))

    def forward(self, source, target):
        both = (self.words(each).transpose(0, 1) for each in (source, target))
        x = self.core(*both, tgt_mask=self.later, memory_key_padding_mask=source == 0)
        return self.head(x.transpose(0, 1))


def translator():
    inputs = [{"source": a, "target": b} for a, b in zip(sentences(), sentences(), strict=True)]
    return recipe_of(Translator(), inputs, sentences(), word_loss)


def padded():
    return [{"input_ids": row, "attention_mask": (row > 0).long()} for row in sentences()]


def gpt2(dropout=0.0):
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": WORDS, "n_positions": LENGTH, "n_embd": WIDTH, "n_layer": 3, "n_head": 2}
    sizes |= {"bos_token_id": 1, "eos_token_id": 1}
    config = GPT2Config(**sizes, resid_pdrop=dropout, embd_pdrop=dropout, attn_pdrop=0)
    return recipe_of(GPT2LMHeadModel(config), padded(), sentences(), word_loss)


SIZES = {"hidden_size": WIDTH, "num_hidden_layers": 3, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 16, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def bert():
    from transformers import BertConfig, BertForMaskedLM

    model = BertForMaskedLM(BertConfig(vocab_size=WORDS, max_position_embeddings=LENGTH, **SIZES))
    return recipe_of(model, padded(), sentences(), word_loss)


def masked(smoothing=0.0):
    """Few words count, and in some sentences none."""
    recipe = encoder()
    recipe.data = [(x, y.where(torch.rand(LENGTH) < 0.2, -100)) for x, y in recipe.data]
    recipe.validation = recipe.data[:9]
    loss = nn.CrossEntropyLoss(torch.rand(WORDS).double(), label_smoothing=smoothing)
    recipe.loss = lambda scores, words: loss(scores.transpose(1, 2), words)
    return recipe


def smoothed():
    return masked(0.1)


def own_loss():
    recipe = gpt2()
    for given, _ in recipe.data:
        given["labels"] = given["input_ids"].where(given["attention_mask"] > 0, -100)
    recipe.loss = lambda output, _: output.loss
    return recipe


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: -gradient)


def hooked(x):
    x.register_hook(torch.neg) if x.requires_grad else None
    return x


class Adversarial(nn.Module):
    """What it does to a gradient shows in none at first, since the head starts at 0."""

    def __init__(self, how, blocks):
        super().__init__()
        body = [nn.Linear(LENGTH, LENGTH) for _ in range(2)]
        self.body = nn.ModuleList(body) if blocks else nn.Sequential(*body)
        self.head, self.how = nn.Linear(LENGTH, 2), how
        nn.init.zeros_(self.head.weight)

    def forward(self, x):
        for block in self.body:
            x = block(x)
        if self.how == "no_grad":
            with torch.no_grad():
                aside = x * 2
            return self.head(x + aside)
        return self.head({"function": Reversal.apply, "hook": hooked}[self.how](x))


def vit():
    from transformers import ViTConfig, ViTForImageClassification

    model = ViTForImageClassification(ViTConfig(image_size=8, patch_size=4, **SIZES))
    images = torch.randn(SAMPLES, 3, 8, 8).double()
    return recipe_of(model, images, torch.randint(2, (SAMPLES,)), class_loss)


def checkpointed():
    recipe = gpt2()
    recipe.model.activation_checkpointing_enable()
    return recipe


def ragged():
    """Pads each batch to its own longest sentence."""
    recipe = encoder()
    recipe.data = [(row[row > 0], row[row > 0]) for row, _ in recipe.data]
    recipe.collate = lambda items: [
        nn.utils.rnn.pad_sequence(part, batch_first=True) for part in zip(*items, strict=True)
    ]
    return recipe


class Folded(nn.Module):
    """Its blocks get pairs of words, and so no row for each sample."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        block = nn.TransformerEncoderLayer(WIDTH, 2, 16, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(block, 3)

    def forward(self, words):
        return self.encoder(self.words(words).view(-1, 2, WIDTH)).view(-1, LENGTH, WIDTH)


def folded():
    return recipe_of(Folded(), sentences(), sentences() % WIDTH, word_loss)
