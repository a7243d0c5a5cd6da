"""Data that is not images: token ids, masks and several labels a sample, from an LMDB to a small model.

Run `pip install lmdb`, then `python tokens_from_lmdb.py FOLDER`. It first makes up a database there, in which label k
says whether token k + 1 occurs.
"""

import json
import sys
from functools import cached_property
from pathlib import Path

import lmdb
import numpy as np
import torch

from ffcv_pipeline import DatasetWriter, Loader
from ffcv_pipeline.fields import NDArrayField
from ffcv_pipeline.loader import OrderOption

SAMPLES, VOCABULARY, LENGTH, LABELS = 2000, 30, 16, 4


def make_database(path):
    random = np.random.default_rng(0)
    with lmdb.open(path) as database, database.begin(write=True) as transaction:
        for index in range(SAMPLES):
            tokens = random.integers(1, VOCABULARY, random.integers(4, LENGTH + 1)).tolist()
            record = {"tokens": tokens, "labels": [label for label in range(LABELS) if label + 1 in tokens]}
            transaction.put(str(index).encode(), json.dumps(record).encode())


class Records:
    def __init__(self, path):
        self.path = path

    @cached_property
    def database(self):
        """Opened on first use, and so in each of the writer's workers: an LMDB must not be used across a fork."""
        return lmdb.open(self.path, readonly=True, lock=False)

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        with self.database.begin() as transaction:
            record = json.loads(transaction.get(str(index).encode()))
        tokens = np.pad(record["tokens"], (0, LENGTH - len(record["tokens"])))
        return tokens, tokens > 0, np.isin(np.arange(LABELS), record["labels"])


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = torch.nn.Embedding(VOCABULARY, 16), torch.nn.Linear(16, LABELS)

    def forward(self, tokens, mask):
        return self.head((self.embedding(tokens) * mask[..., None]).sum(1))


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    make_database(str(folder / "lmdb"))
    fields = {
        "tokens": NDArrayField(np.dtype(np.int32), (LENGTH,)),
        "mask": NDArrayField(np.dtype(bool), (LENGTH,)),
        "labels": NDArrayField(np.dtype(np.float32), (LABELS,)),
    }
    DatasetWriter(folder / "tokens.ffcv", fields).from_indexed_dataset(Records(str(folder / "lmdb")))

    torch.manual_seed(0)
    model = Tagger()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    training = Loader(folder / "tokens.ffcv", 50, order=OrderOption.RANDOM, seed=0, indices=range(SAMPLES - 200))
    for _ in range(5):
        for tokens, mask, labels in training:
            loss = torch.nn.functional.binary_cross_entropy_with_logits(model(tokens, mask), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    [(tokens, mask, labels)] = Loader(folder / "tokens.ffcv", 200, indices=range(SAMPLES - 200, SAMPLES))
    print(f"held-out accuracy {((model(tokens, mask) > 0) == labels).float().mean():.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
