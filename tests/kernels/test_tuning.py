"""The tuner, with the real kernels and an injected timer. Without a GPU they run in Triton's interpreter."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from support import DEVICE
from torch.utils.checkpoint import checkpoint
from triton.runtime.errors import OutOfResources, PTXASError

from barnacle_kernels import (
    Capacity,
    Packing,
    attention,
    column_attention,
    libraries,
    pinned,
    reference,
    tied_row_attention,
    tune,
)
from barnacle_kernels.call import Call
from barnacle_kernels.check import Case, compare
from barnacle_kernels.triton_path import schedules
from barnacle_kernels.triton_path.candidates import candidates
from barnacle_kernels.triton_path.schedules import Options, Schedule
from barnacle_kernels.tuning import choices, search
from barnacle_kernels.tuning.choices import TUNER, SizeClass

PADDED = Packing.of([(2, 3)], Capacity(8, 16, 2, 2)).to(DEVICE)
UNIFORM = Packing.of([(2, 3)] * 2).to(DEVICE)


@pytest.fixture
def card(monkeypatch, tmp_path):
    """A card on which a launch costs what `card.cost` says, and a library's call `card.library_cost`."""
    card = SimpleNamespace(launches=[], timings=0, cost=lambda launch: 1.0, library_cost=9.0, fault=lambda launch: None)
    real = Schedule.launch

    def launch(schedule, kernel, programs, *arguments, **constants):
        seen = SimpleNamespace(kernel=kernel.__name__, programs=programs, arguments=arguments, **constants)
        real(schedule, kernel, programs, *arguments, **constants)
        card.fault(seen)
        card.launches.append(seen)

    def timer(work):
        card.timings += 1
        card.launches.clear()
        work()
        return sum(map(card.cost, card.launches)) or card.library_cost

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(Schedule, "launch", launch)
    monkeypatch.setattr(search, "GRIDS", (8, 2))
    for name, value in vars(choices.Tuner(timer)).items():
        monkeypatch.setattr(TUNER, name, value)
    return card


def train(card, packing=PADDED, backend="triton", operator=column_attention, wrap=lambda f, x: f(x)):
    """One step, checked against the reference. Returns its launches, without those of tuning."""
    qkv = torch.randn(packing.capacity.tokens, 3, 2, 8, device=DEVICE, requires_grad=True)
    first = lambda result: result[0] if isinstance(result, tuple) else result  # noqa: E731
    output = first(wrap(lambda x: operator(x, packing, backend=backend), qkv))
    expected = first(getattr(reference, operator.__name__)(qkv, packing))
    card.launches.clear()
    torch.testing.assert_close(*([x, torch.autograd.grad(x.sin().sum(), qkv)] for x in (output, expected)))
    return {launch.kernel: launch for launch in card.launches}


def one_head_at_a_time(launch):
    return 1.0 if getattr(launch, "GROUP", None) == 1 else 2.0


def test_the_quickest_candidate_and_grid_win_for_each_kernel(card, monkeypatch):
    monkeypatch.setattr(schedules, "multiprocessors", lambda device: 1)
    costs = {"map_product": lambda x: 1 / x.WIDE, "map_mix": lambda x: x.programs * x.WIDE / x.STEP}
    card.cost = lambda launch: costs.get(launch.kernel, lambda _: 1.0)(launch)
    launches = train(card, operator=tied_row_attention)
    assert launches["map_product"].WIDE == 128
    assert (launches["map_mix"].STEP, launches["map_mix"].programs) == (16, 2)
    assert launches["map_softmax_backward"].num_warps == 8  # a tie leaves the default


def test_a_class_is_tuned_once_for_a_card_and_a_version(card, monkeypatch, tmp_path):
    card.cost = one_head_at_a_time
    assert train(card)["shallow_backward"].GROUP == 1
    card.timings, TUNER.known = 0, {}  # as in a new process
    assert train(card, Packing.of([(1, 2), (2, 2)], PADDED.capacity).to(DEVICE))["shallow_backward"].GROUP == 1
    assert not card.timings

    (stored,) = tmp_path.glob("*/choice.json")
    stored.write_text(stored.read_text()[:9])
    TUNER.known = {}
    assert train(card)["shallow_backward"].GROUP == 1
    assert json.loads(stored.read_text())

    card.timings, key = 0, choices._key
    monkeypatch.setattr(choices, "_key", lambda *arguments: "another " + key(*arguments))
    train(card)
    assert card.timings


@pytest.mark.parametrize("error", [OutOfResources(2, 1, "shared memory"), PTXASError(), RuntimeError("pass failed")])
def test_a_candidate_that_does_not_fit_is_skipped(card, error):
    def fault(launch):
        if getattr(launch, "GROUP", None) == 1:
            raise error

    card.cost, card.fault = one_head_at_a_time, fault
    assert train(card)["shallow_backward"].GROUP == 2


@pytest.mark.parametrize("factor", [1.01, torch.nan])
def test_a_wrong_candidate_never_wins(card, factor):
    def fault(launch):
        if launch.kernel == "shallow_backward" and launch.GROUP == 1:
            launch.arguments[9].mul_(factor)

    card.cost, card.fault = one_head_at_a_time, fault
    with pytest.warns(UserWarning, match="shallow_backward .* disagrees"):
        assert train(card)["shallow_backward"].GROUP == 2


@pytest.mark.parametrize("lacking", ["time", "memory"])
def test_a_search_that_is_cut_short_keeps_the_call_going_and_is_not_stored(card, tmp_path, lacking):
    def cost(launch):
        raise torch.OutOfMemoryError

    if lacking == "time":
        TUNER.seconds_left = 1e-6
    else:
        card.cost = cost
    train(card)
    assert 1 <= card.timings <= 2
    card.timings = 0
    train(card)
    assert not card.timings
    assert not list(tmp_path.glob("*/choice.json"))


def test_inference_is_tuned_only_on_request_and_pinned_choices_overrule_the_cache(card):
    card.cost = one_head_at_a_time
    with torch.inference_mode():
        packing, qkv = Packing.of([(2, 3)], PADDED.capacity).to(DEVICE), torch.randn(8, 3, 2, 8, device=DEVICE)
        column_attention(qkv, packing, backend="triton")
        assert not card.timings
        with tune() as collected:
            column_attention(qkv, packing, backend="triton")
    card.timings = 0
    with pinned({}):
        assert train(card)["shallow_backward"].GROUP == 2
    TUNER.known = {key: {} for key in TUNER.known}
    with pinned(json.loads(json.dumps(collected))):
        assert train(card)["shallow_backward"].GROUP == 1
    assert not card.timings


def test_tuning_leaves_the_random_numbers_alone(card):
    qkv, outputs = torch.randn(8, 3, 2, 8, device=DEVICE, requires_grad=True), []
    for _ in range(2):
        torch.manual_seed(0)
        outputs.append([column_attention(qkv, PADDED, dropout=0.5, backend="triton"), torch.rand(1, device=DEVICE)])
    assert card.timings
    torch.testing.assert_close(*outputs)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_quicker_library_is_used_by_auto_alone(card, monkeypatch, reentrant):
    monkeypatch.setattr(attention, "_uses_triton", lambda *arguments: True)  # as for a CUDA tensor
    card.library_cost = 0.5
    qkv = torch.randn(12, 3, 2, 8, device=DEVICE, requires_grad=True)
    checkpoint(column_attention, qkv, UNIFORM, use_reentrant=reentrant).sum().backward()
    assert card.timings
    assert not train(card, UNIFORM, "auto")
    assert train(card, UNIFORM, "triton")
    assert train(card, PADDED, "auto")


@pytest.mark.parametrize(
    ("rows", "shapes", "change", "names"),
    [
        (False, [(3, 5)] * 2, {}, ["cublas", "sdpa"]),
        (True, [(1, 5)] * 20, {}, ["cublas", "sdpa"]),
        (True, [(3, 5)] * 2, {}, ["cublas"]),
        (False, [(3, 5), (2, 5)], {}, ["cublas"]),
        (False, [(3, 5)], {"dropout": 0.1}, ["cublas"]),
        (True, [(1, 5)], {"keep_logits": True}, ["cublas"]),
        (True, [(1, n) for n in range(1, 20)], {}, []),
    ],
)
def test_libraries_are_candidates_where_they_can_do_the_job(rows, shapes, change, names):
    packing = Packing.of(shapes).to(DEVICE)
    call = Call(packing, rows, 8**-0.5)._replace(**change)
    assert libraries.usable(None, call) == names
    qkv = torch.randn(packing.capacity.tokens, 3, 2, 8, device=DEVICE)
    expected = reference.tied_row_attention(qkv, packing)[0] if rows else reference.column_attention(qkv, packing)
    for name in names:
        torch.testing.assert_close(libraries.BACKENDS[name]([qkv], None, call)[0], expected)


def test_only_a_batch_of_one_shape_is_uniform():
    shapes = [(depth, length) for depth in range(1, 6) for length in range(1, 6)]
    for pair in ((first, second) for first in shapes for second in shapes):
        call = Call(Packing.of(pair), True, 1.0)
        size = SizeClass.of((call.packing.capacity.tokens, 1, 1), torch.float32, 2, False, Options.of(call))
        assert (size.layout == "uniform") == (pair[0] == pair[1])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(
    ("rows", "shapes"), [(True, [(2, 131), (17, 3)]), (True, [(1, 131)]), (False, [(131, 1), (5, 3)])]
)
def test_every_candidate_agrees_with_the_reference(monkeypatch, dtype, rows, shapes):
    """Those of every class of length, each in turn, in both orders of tasks."""
    total, turn = {}, 0

    def one_candidate(kernel, size):
        found = [each for length in (64, 256, 1024) for each in candidates(kernel, size._replace(length=length))]
        found = [each for number, each in enumerate(found) if each not in found[:number]]
        total[kernel] = len(found)
        return [found[turn % len(found)]]

    monkeypatch.setattr(schedules, "candidates", one_candidate)
    monkeypatch.setattr(schedules, "default_setting", lambda kernel, size: (0, 3, turn % 2))
    case = Case(rows, shapes, 2, 64, dtype, bias=rows, dropout=0.2)
    if dtype == torch.float32:  # its short steps are slow to interpret
        case = replace(
            case, shapes=[(min(depth, 67), min(length, 67)) for depth, length in shapes], heads=1, head_dim=20
        )
    while not turn or turn < max(total.values()):
        assert not [each for each in compare(case, "triton", DEVICE) if not each.passed], turn
        turn += 1
    assert turn > 1
