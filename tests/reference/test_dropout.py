"""Loss and gradients with dropout on, against PyTorch when it is given our masks.

PyTorch takes the masks in the order in which it calls for them. So the two must also have the same
dropouts, in the same order and with the same rates.
"""

import pytest
import torch
from test_models import check_gradients, each_case
from tiny_models import LONGEST, make_examples, make_model, mean_loss

# Each family's keys get different rates, so that using one for another shows.
BERT_RATES = {
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.2,
    "classifier_dropout": 0.3,
}
DISTILBERT_RATES = {
    "dropout": 0.1,
    "attention_dropout": 0.2,
    "seq_classif_dropout": 0.3,
    "qa_dropout": 0.4,
}
DEBERTA_RATES = {
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.2,
    "cls_dropout": 0.3,
    "pooler_dropout": 0.4,
}
MODERNBERT_RATES = {
    "embedding_dropout": 0.1,
    "attention_dropout": 0.2,
    "mlp_dropout": 0.3,
    "classifier_dropout": 0.4,
}


def rates_for(case):
    if case.family.startswith("modernbert"):
        return MODERNBERT_RATES
    if case.family.startswith("deberta"):
        return DEBERTA_RATES
    if case.writes_text:
        return {"dropout_rate": 0.15}
    return DISTILBERT_RATES if case.family == "distilbert" else BERT_RATES


def rows_by_distance(model):
    """The row of DeBERTa's relative embeddings for each of our distances."""
    encoder = model.deberta.encoder
    relative = encoder.get_rel_pos(torch.zeros(1, LONGEST, 1))[0]
    rows = encoder.rel_embeddings.num_embeddings
    return (torch.cat([relative[1:, 0].flip(0), relative[0]]) + rows // 2).clamp(0, rows - 1)


class Masks:
    """Stands in for torch.nn.functional.dropout, while the examples are run one after another."""

    def __init__(self, sites, model=None):
        self.sites, self.model = sites, model
        self.keeps = [
            torch.tensor([[bit == "1" for bit in row] for row in site["keeps"]]) for site in sites
        ]
        self.calls = 0
        self.of_tables = {}

    def __call__(self, x, p=0.5, training=True, inplace=False):
        if not training or p == 0:
            return x
        index = self.calls % len(self.sites)
        self.calls += 1
        heads = self.sites[index]["heads"]
        assert self.sites[index]["rate"] == pytest.approx(p), f"dropout {index}"
        assert heads == (x.shape[1] if x.dim() == 4 else 0), f"dropout {index}"

        if hasattr(self.model, "deberta") and x.dim() == 2 and len(x) > 1:
            return x * self.table_mask(index, x) / (1 - p)

        rows = x.numel() // x.shape[-1]
        keep, self.keeps[index] = self.keeps[index][:rows], self.keeps[index][rows:]
        if heads:  # ours are by query and then by head, and as wide as the longest sequence
            keep = keep[:, : x.shape[-1]].reshape(-1, heads, x.shape[-1]).transpose(0, 1)
        return x * keep.reshape(x.shape) / (1 - p)

    def table_mask(self, index, table):
        """All examples share it. Ours is by distance, and must agree within each bucket."""
        if index not in self.of_tables:
            rows, mask = rows_by_distance(self.model), torch.ones_like(table, dtype=torch.bool)
            mask[rows] = self.keeps[index]
            assert torch.equal(mask[rows], self.keeps[index])
            self.of_tables[index], self.keeps[index] = mask, []
        return self.of_tables[index]


@each_case
def test_dropout_matches_pytorch_with_our_masks(case, one_batch, measured, monkeypatch, tmp_path):
    model = make_model(case, **rates_for(case))
    model.save_pretrained(tmp_path)
    examples = make_examples(case, 4)
    ours = one_batch(tmp_path, case.task, examples, dropout=True)

    def loss_with_our_masks(model, examples):
        masks = Masks(ours["dropouts"], model)
        monkeypatch.setattr(torch.nn.functional, "dropout", masks)
        loss = mean_loss(model.train(), examples)
        assert masks.calls == len(examples) * len(masks.sites)
        assert all(len(unused) == 0 for unused in masks.keeps)
        return loss

    assert ours["eval_loss"] == pytest.approx(mean_loss(model, examples).item(), rel=1e-4)
    check_gradients(ours, model, examples, measured, ["loss"], loss_of=loss_with_our_masks)
