import copy
from argparse import Namespace

import pytest
import torch
from support import DEVICE

from barnacle_kernels import (
    ColumnAttention,
    Packing,
    TiedRowAttention,
    dense_column_attention,
    dense_row_attention,
    reference,
    swap_into_fair_esm,
)

BACKENDS = pytest.mark.parametrize("backend", ["torch", "triton"])


def padding(shapes):
    mask = torch.ones(len(shapes), *map(max, zip(*shapes, strict=True)), dtype=torch.bool, device=DEVICE)
    for own, (depth, length) in zip(mask, shapes, strict=True):
        own[:depth, :length] = False
    return mask


@BACKENDS
@pytest.mark.parametrize("shapes", [[(3, 7), (5, 4)], [(66, 2), (9, 1)], [(1, 6), (1, 3)]], ids=str)
def test_padding_changes_no_result_or_gradient(backend, shapes):
    torch.manual_seed(0)
    mask = padding(shapes)
    batch, _, length = mask.shape
    qkv = torch.randn(*mask.shape, 3, 2, 8, device=DEVICE, requires_grad=True)
    bias = torch.randn(2, length, length, device=DEVICE, requires_grad=True)
    rows, logits = dense_row_attention(*qkv.unbind(3), mask, bias, keep_logits=shapes[0][0] > 1, backend=backend)
    ours = [rows[~mask], dense_column_attention(*qkv.unbind(3), mask, backend=backend)[~mask]]

    packing = Packing.of(shapes)
    biases = torch.cat([bias[:, :n, :n].flatten(1) for _, n in shapes], 1)
    expected_rows, expected_logits = reference.tied_row_attention(qkv[~mask], packing, biases)
    expected = [expected_rows, reference.column_attention(qkv[~mask], packing)]
    if logits.numel():
        ours.append(torch.cat([logits[b, :, :n, :n].flatten(1) for b, (_, n) in enumerate(shapes)], 1))
        expected.append(expected_logits)
    assert len(logits) == batch
    torch.testing.assert_close(ours, expected)
    gradients = [torch.autograd.grad(sum(x.sin().sum() for x in each), [qkv, bias]) for each in (ours, expected)]
    torch.testing.assert_close(*gradients, atol=3e-5, rtol=1e-5)


@BACKENDS
def test_scale_multiplies_the_logits(backend):
    q, k, v = torch.randn(3, 1, 4, 5, 2, 8, device=DEVICE)
    logits = dense_row_attention(q, k, v, scale=0.07, keep_logits=True, backend=backend).logits
    torch.testing.assert_close(logits, 0.07 * torch.einsum("beihd,bejhd->bhij", q, k))
    maps = (0.9 * torch.einsum("bilhd,bjlhd->blhij", q, k)).softmax(-1)
    columns = dense_column_attention(q, k, v, scale=0.9, backend=backend)
    torch.testing.assert_close(columns, torch.einsum("blhij,bjlhd->bilhd", maps, v))


def test_layers_compile_whole_and_train_after_inference():
    row, column = (kind(16, 2, backend="triton").to(DEVICE) for kind in (TiedRowAttention, ColumnAttention))
    mask = padding([(3, 4), (2, 3)])
    x = torch.randn(*mask.shape, 16, device=DEVICE, requires_grad=True)

    def layers(x, mask):
        return column(row(x, mask).output, mask).square().sum()

    with torch.inference_mode():
        layers(x, mask)
    compiled = torch.compile(layers, fullgraph=True, backend="aot_eager")
    for length in (4, 3):
        inputs = x[:, :, :length], mask[:, :, :length]
        torch.testing.assert_close(*(torch.autograd.grad(each(*inputs), x) for each in (layers, compiled)))


def msa_transformer():
    esm = pytest.importorskip("esm")
    torch.manual_seed(0)
    sizes = {"layers": 2, "embed_dim": 24, "ffn_embed_dim": 32, "attention_heads": 2, "max_positions": 32}
    rates = {"dropout": 0.0, "attention_dropout": 0.0, "activation_dropout": 0.0}
    arguments = Namespace(**sizes, **rates, embed_positions_msa=True, max_tokens=2**14, max_tokens_per_msa=2**14)
    return esm.MSATransformer(arguments, esm.Alphabet.from_architecture("msa_transformer")).to(DEVICE)


@BACKENDS
@pytest.mark.parametrize("batch", ["full", "padded", "holes", "one row"])
def test_a_swapped_msa_transformer_matches_everywhere(backend, batch):
    theirs = msa_transformer()
    ours = swap_into_fair_esm(copy.deepcopy(theirs), backend)
    mask = padding({"full": [(4, 9)] * 2, "one row": [(1, 9), (1, 6)]}.get(batch, [(4, 6), (2, 9)]))
    if batch == "holes":
        mask |= torch.rand(mask.shape, device=DEVICE) < 0.3
        mask[1, 0] = True
    tokens = torch.randint(4, 24, mask.shape, device=DEVICE).masked_fill(mask, theirs.padding_idx)

    def results(model):
        found = model(tokens, repr_layers=[2], return_contacts=True)
        found |= found.pop("representations")
        loss = sum(value.sin().mean() for value in found.values())
        names, parameters = zip(*model.named_parameters(), strict=True)
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        return found | dict(zip(names, gradients, strict=True)) | {"without maps": model(tokens)["logits"]}

    torch.testing.assert_close(results(ours), results(theirs), atol=1e-5, rtol=1e-5)


def test_swapping_keeps_the_parameters_the_mode_and_the_dropout():
    model = msa_transformer().eval()
    model.layers[1].column_self_attention.layer.dropout_module.p = 0.5
    before, tokens = dict(model.named_parameters()), torch.randint(4, 24, (1, 3, 5), device=DEVICE)
    swap_into_fair_esm(swap_into_fair_esm(model))
    assert list(before) == [name for name, parameter in model.named_parameters() if parameter is before[name]]
    assert isinstance(model.layers[0].row_self_attention.layer, TiedRowAttention)
    assert torch.equal(model(tokens)["logits"], model(tokens)["logits"])
    assert not torch.equal(model.train()(tokens)["logits"], model(tokens)["logits"])
    with pytest.raises(ValueError, match="Linear has no RowSelfAttention"):
        swap_into_fair_esm(torch.nn.Linear(2, 2))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"k": torch.zeros(1, 2, 4, 1, 8)}, "all alike"),
        ({"padding_mask": torch.zeros(1, 2, 3)}, "booleans"),
        ({"padding_mask": torch.zeros(1, 3, dtype=torch.bool)}, r"booleans \[1, 2, 3\]"),
        ({"bias": torch.zeros(2, 3, 3)}, "broadcast"),
        ({"bias": torch.zeros(3, 3, dtype=torch.bool)}, "floats"),
        ({"scale": 0}, "positive"),
    ],
)
def test_misuse_is_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        dense_row_attention(**dict.fromkeys("qkv", torch.zeros(1, 2, 3, 1, 8)) | change)
