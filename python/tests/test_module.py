"""A compiled module behaves like a module."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import kix
from kix import cache
from kix import module as compiling
from kix.toolchain import ToolError

pytestmark = pytest.mark.usefixtures("private_files")


class Affine(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(6))
        self.activation = nn.ReLU()
        self.shift = 1.0

    def forward(self, x, y):
        return self.activation(x * self.weight - y) + self.shift


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def pair(rows=4):
    return torch.randn(rows, 6), torch.randn(rows, 6)


@pytest.fixture
def compiles(monkeypatch):
    """The problems that reach the compiler."""
    seen, run = [], cache._run_compiler
    monkeypatch.setattr(
        cache, "_run_compiler", lambda request: seen.append(request) or run(request)
    )
    return seen


@pytest.mark.parametrize("device", ["sim", "cuda"])
def test_follows_the_mode_and_updates_running_statistics(request, device):
    if device == "cuda":
        request.getfixturevalue("gpu")
    eager = nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5))
    compiled = kix.compile(copy.deepcopy(eager), torch.empty(4, 6), device=device)
    for training in (True, False, True):
        x = torch.randn(4, 6)
        assert_close(compiled.train(training)(x), eager.train(training)(x), atol=1e-4, rtol=1e-4)
        assert compiled.training == training
        assert_close(compiled.state_dict(), eager.state_dict())


def test_takes_strided_offset_and_aliased_inputs(gpu):
    eager, square = Affine(), torch.randn(6, 6)
    compiled = kix.compile(eager, (square, square))
    offset = torch.randn(37)[1:].view(6, 6)
    for inputs in [
        pair(6),
        (square, square),
        (square.t(), square),
        (offset, square[0].expand(6, 6)),
    ]:
        assert_close(compiled(*inputs), eager(*inputs))


def test_never_overwrites_an_earlier_output(gpu):
    eager, first = Affine(), pair()
    compiled = kix.compile(eager, first)
    kept = compiled(*first)
    compiled(*pair())
    assert_close(kept, eager(*first))


def test_sees_changed_and_replaced_parts(gpu):
    eager, inputs = Affine(), pair()
    compiled = kix.compile(eager, inputs)
    for change in [
        lambda: eager.weight.data.mul_(2),
        lambda: setattr(eager, "weight", nn.Parameter(torch.randn(12)[::2])),
        lambda: compiled.load_state_dict({"weight": torch.randn(6)}, assign=True),
        lambda: setattr(compiled, "shift", 3.0),
        lambda: setattr(eager, "activation", nn.Tanh()),
        lambda: eager.activation.register_forward_hook(lambda module, x, y: -y),
    ]:
        before = eager(*inputs)
        change()
        assert not torch.allclose(eager(*inputs), before)
        assert_close(compiled(*inputs), eager(*inputs))
    compiled.register_forward_hook(lambda module, x, y: 2 * y)
    with torch.no_grad():
        assert_close(compiled(*inputs), 2 * eager(*inputs))


def test_keeps_the_structure_of_arguments_and_results(gpu):
    def function(pair, *, scale, unused=None):
        return {"sum": pair[0] + pair[1] * scale, "rest": (None, pair[0] > 0, 7)}

    inputs = pair()
    compiled = kix.compile(Function(function), {"pair": inputs, "scale": 2})
    for scale in (2, 3.5):
        result = compiled(inputs, scale=scale, unused=torch.ones(1))
        assert_close(result, function(inputs, scale=scale))
    with pytest.raises(kix.UnsupportedError, match="an argument is a set"):
        compiled(inputs, scale=set())


def test_an_input_changed_in_place_is_written_back(gpu):
    compiled = kix.compile(Function(lambda x, y: x.add_(x.flip(0)) * y), [torch.empty(4)] * 2)
    x = torch.tensor([1.0, 0, 2, 0, 4, 0, 8, 0])
    assert compiled(x[::2], torch.full((4,), 2.0)).tolist() == [18, 12, 12, 18]
    assert x.tolist() == [9, 0, 6, 0, 6, 0, 9, 0]
    with pytest.raises(ValueError, match="shares memory"):
        compiled(x[:4], x[2:6])


def test_dropout_follows_pytorchs_seed(gpu):
    x = torch.ones(256)
    compiled = kix.compile(nn.Dropout(0.5), x)
    torch.manual_seed(1)
    first, second = compiled(x), compiled(x)
    torch.manual_seed(1)
    assert first.unique().tolist() == [0, 2]
    assert torch.equal(compiled(x), first) and not torch.equal(second, first)


def test_asking_for_a_gradient_is_a_clear_error(gpu):
    compiled = kix.compile(Affine(), pair())
    with pytest.raises(RuntimeError, match="only the forward"):
        compiled(*pair()).relu_().sum().backward()
    with torch.inference_mode():
        assert not compiled(*pair()).requires_grad


def test_copies_are_independent_and_come_from_the_cache(gpu, compiles):
    eager, inputs = Affine(), pair()
    compiled = kix.compile(eager, inputs)
    compiles.clear()
    expected = eager(*inputs)
    copies = [copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))]
    eager.weight.data.zero_()
    for other in copies:
        assert_close(other(*inputs), expected)
        other.load_state_dict(eager.state_dict())
        assert_close(other(*inputs), eager(*inputs))
    assert not compiles


def test_it_may_be_part_of_a_module_that_is_compiled(gpu):
    layer, x = nn.Linear(6, 2), torch.randn(4, 6)
    outer = nn.Sequential(kix.compile(layer, x), nn.ReLU())
    assert_close(kix.compile(outer, x)(x), layer(x).relu())


def test_saves_and_loads_as_the_original_does(gpu):
    eager = Affine()
    eager.register_state_dict_post_hook(lambda _, saved, *rest: saved.update(shift=eager.shift))
    eager.register_load_state_dict_pre_hook(
        lambda _, saved, *rest: setattr(eager, "shift", saved.pop("shift"))
    )
    compiled = kix.compile(eager, pair())
    compiled.load_state_dict(compiled.state_dict() | {"shift": 4})
    assert compiled.state_dict()["shift"] == eager.shift == 4


def test_a_weight_with_the_name_of_an_output_is_refused():
    module = Affine()
    module.out = nn.Parameter(torch.ones(1))
    with pytest.raises(kix.UnsupportedError, match="'out' is kept for inputs and outputs"):
        kix.compile(module, pair(), device="sim")


def test_threads_share_a_module(gpu):
    eager = Affine()
    compiled = kix.compile(eager, pair())
    calls = [pair(4 if index % 20 else 6) for index in range(60)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda inputs: compiled(*inputs), calls))
    assert_close(results, [eager(*inputs) for inputs in calls])


def test_a_call_goes_on_the_current_stream_and_can_be_captured(gpu):
    eager, inputs = Affine(), pair()
    compiled = kix.compile(eager, inputs)
    result, replay = gpu.capture(lambda: compiled(*inputs))
    inputs[0].normal_()
    assert replay() == 0
    assert_close(result, eager(*inputs))


def test_both_caches_stay_bounded(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("KIX_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_ENTRIES", 3)
    monkeypatch.setattr(compiling, "MAX_VARIANTS", 2)
    (tmp_path / "mine.case").write_text("not the cache's")
    compiled = kix.compile(nn.ReLU(), torch.empty(1))
    before = gpu.count("modules")
    for size in range(2, 8):
        assert compiled(-torch.ones(size)).tolist() == [0] * size
    assert len(list(tmp_path.glob("*.case"))) == 3 + 1
    assert gpu.count("modules") <= before + 2


def test_a_damaged_or_unwritable_cache_costs_only_time(gpu, monkeypatch, tmp_path, compiles):
    monkeypatch.setenv("KIX_CACHE", str(tmp_path))
    x = torch.randn(3)
    kix.compile(nn.ReLU(), x)
    (entry,) = tmp_path.glob("*.case")
    entry.write_bytes(entry.read_bytes()[:100])
    assert_close(kix.compile(nn.ReLU(), x)(x), x.relu())
    assert len(compiles) == 2
    monkeypatch.setenv("KIX_CACHE", str(entry / "below-a-file"))
    with pytest.warns(UserWarning, match="cannot write its cache"):
        assert_close(kix.compile(nn.ReLU(), x)(x), x.relu())


def test_a_schedule_is_pinned_by_dict_or_file(gpu, tmp_path):
    x = torch.empty(3)
    schedule = kix.compile(nn.ReLU(), x).prepare(x).schedule
    (tmp_path / "schedule.json").write_text(json.dumps(schedule))
    assert kix.compile(nn.ReLU(), x, schedule="schedule.json").prepare(x).schedule == schedule
    next(iter(schedule["regions"].values()))["no_such_knob"] = 1
    with pytest.raises(ToolError, match="no_such_knob"):
        kix.compile(nn.ReLU(), x, schedule=schedule)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (torch.empty(1), {"precision": "fp8"}, "unknown precision"),
        (torch.empty(1), {"device": "tpu"}, "unknown device"),
        (torch.empty(1), {"device": "cuda"}, "cannot take tensors on cpu"),
        (torch.empty(1, device="meta"), {}, "cannot take tensors on meta"),
    ],
)
def test_bad_options_are_named(inputs, options, message):
    with pytest.raises(ValueError, match=message):
        kix.compile(nn.ReLU(), inputs, **options)


def test_auto_never_simulates_cuda_tensors():
    assert not compiling.Options.of().simulates(torch.device("cuda:1"))
    for device in ("sim", "cuda:0"):
        with pytest.raises(ValueError, match="cannot take tensors on cuda:1"):
            compiling.Options.of(device=device).simulates(torch.device("cuda:1"))
