"""What a call does besides giving tensors: to its arguments, to the module, and between calls."""

import copy
import dataclasses
import types

import pytest
import torch
from runners import Holder
from torch import nn
from torch.testing import assert_close

import kix

pytestmark = pytest.mark.usefixtures("private_files", "gpu")


@dataclasses.dataclass
class Cache:
    keys: list
    calls: int = 0


def check_calls(make, *calls):
    """`make` gives a module. Results, arguments and weights must be eager's after each call."""
    torch.manual_seed(0)
    eager = make()
    torch.manual_seed(0)
    compiled = kix.compile(make(), calls[0], precision="fp32")
    with torch.no_grad():
        for inputs in calls:
            own = copy.deepcopy(inputs)
            assert_close(compiled(*own), eager(*inputs), atol=1e-5, rtol=1e-4)
            assert_close(own, inputs)
            assert_close(compiled.state_dict(), eager.state_dict(), atol=1e-5, rtol=1e-4)
    return compiled


def test_objects_carry_tensors_in_and_out():
    def forward(m, given, shape):
        spread = torch.distributions.Normal(given.x.view(shape), given.scale)
        return Cache([given.x + 1], 3), spread

    compiled = kix.compile(Holder(forward), [types.SimpleNamespace(x=torch.ones(2), scale=2), (2,)])
    x = torch.randn(2)
    cache, spread = compiled(types.SimpleNamespace(x=x, scale=3), torch.Size([1, 2]))
    assert_close(vars(cache), {"keys": [x + 1], "calls": 3})
    assert_close(spread.log_prob(x), torch.distributions.Normal(x[None], 3).log_prob(x))


def test_a_result_that_may_hide_tensors_is_refused():
    with pytest.raises(kix.UnsupportedError, match="forward gives a function"):
        kix.compile(Holder(lambda m, x: (x + 1, lambda: x)), torch.ones(2))
    with pytest.raises(kix.UnsupportedError, match="a Python number that depends on data"):
        kix.compile(Holder(lambda m, x: (x + 1, x.sum().item())), torch.ones(2))


def test_changes_to_the_containers_of_arguments_reach_the_caller():
    def forward(m, x, cache, notes):
        cache.keys.append(2 * x)
        cache.calls += 1
        notes["sum"] = notes.pop("sum", 0) + x
        return sum(cache.keys) * cache.calls

    x, first, notes = torch.tensor([1.0, 2]), torch.zeros(2), {}
    cache = Cache(keys := [first])
    compiled = kix.compile(Holder(forward), (x, cache, notes))
    assert len(keys) == 1 and not notes
    assert [compiled(x, cache, notes).tolist() for _ in range(2)] == [[2, 4], [8, 16]]
    assert cache.keys is keys and keys[0] is first and len(keys) == 3 and cache.calls == 2
    assert_close(notes, {"sum": 2 * x})


def grows(m, x):
    m.seen = x if m.seen is None else torch.cat([m.seen, x])
    return m.seen.sum(0)


def appends(m, x):
    m.past.append(x)
    return x + sum(m.past)


def starts_once(m, x):
    if not hasattr(m, "first"):
        m.first = x.clone()
    return x - m.first


def draws_once(m, x):
    m.seen = torch.rand(2) if m.seen is None else m.seen
    return x * m.seen


def switches(m, x):
    scale, m.cache.calls = 1 + bool(m.cache.calls), True
    return x * scale


@pytest.mark.parametrize(
    ("forward", "name"),
    [
        (grows, "seen"),
        (appends, "past"),
        (starts_once, "first"),
        (draws_once, "seen"),
        (switches, "cache.calls"),
    ],
)
def test_python_state_that_a_later_call_would_read_is_refused(forward, name):
    module = Holder(forward, seen=None, past=(past := []), cache=Cache([]))
    with pytest.raises(kix.UnsupportedError, match=f"the last one left in Holder.{name}"):
        kix.compile(module, torch.ones(1, 2))
    assert module.past is past and not past and module.seen is None and not module.cache.calls
    assert not hasattr(module, "first")


def test_python_state_may_be_a_cache_or_a_log():
    def forward(m, x):
        if m.waves is None:
            m.waves = torch.arange(len(x)).cos()
            return m.waves * m.norm(x[:, None])[:, 0]
        m.latest = x
        return m.waves[: len(x)] * m.norm(x[:, None])[:, 0]

    calls = [(torch.randn(3),) for _ in range(2)]
    check_calls(lambda: Holder(forward, waves=None, norm=nn.BatchNorm1d(1)), *calls)


def test_an_assignment_leaves_alone_what_shared_the_old_tensor():
    def forward(m, x):
        m.hidden, m.cell = m.hidden + x, m.cell - x
        return m.layer(m.hidden * m.cell)

    def make():
        zeros = torch.zeros(3)
        layer = nn.utils.spectral_norm(nn.Linear(3, 3))
        return Holder(forward, hidden=zeros, cell=zeros, layer=layer)

    check_calls(make, (torch.randn(3),), (torch.randn(3),))


def test_a_changed_buffer_with_a_view_is_refused():
    whole = torch.zeros(4)
    module = Holder(lambda m, x: m.whole.add_(x)[:2] + m.part, whole=whole, part=whole[2:])
    with pytest.raises(kix.UnsupportedError, match="changes whole, which shares memory with part"):
        kix.compile(module, torch.ones(4))


def test_parameters_and_tensors_in_lists_may_change_in_place():
    def forward(m, tokens):
        m.gain.data *= 0.5
        fresh = torch.Tensor([1, 2, 3]).add_(m.gain)
        return m.totals[0].add_(m.words(tokens).sum(0)) * fresh

    def make():
        words, gain = nn.Embedding(5, 3, max_norm=1), nn.Parameter(torch.randn(3))
        return Holder(forward, words=words, gain=gain, totals=[torch.zeros(3)])

    check_calls(make, (torch.tensor([1, 3]),), (torch.tensor([0, 1]),))


def test_weights_may_be_untied():
    module, x = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), torch.randn(2, 3)
    module[1].weight = module[0].weight
    compiled = kix.compile(module, x)
    for _ in range(2):
        assert_close(compiled(x), module(x))
        module[1].weight = nn.Parameter(torch.randn(3, 3))


def test_complex_inputs_buffers_and_results():
    def forward(m, z, x):
        m.phase.mul_(z)
        z.mul_(1j)
        return m.phase * x, z.abs()

    def make():
        return Holder(forward, phase=torch.polar(torch.ones(3), torch.randn(3)))

    z = torch.randn(3, dtype=torch.complex64)
    check_calls(make, (z, torch.randn(3)), (z.clone().conj(), torch.randn(3)))


def test_integers_past_2_to_the_53_are_exact():
    def forward(m, n):
        mixed = (n * 6364136223846793005 + 1442695040888963407) ^ torch.tensor([2**60 + 1, -3])
        return mixed, n == 2**53 + 1, torch.full_like(n, -(2**60) - 1)

    check_calls(lambda: Holder(forward), (torch.tensor([12345, 2**53]),))


def test_a_lazy_layer_that_has_not_run_is_refused():
    with pytest.raises(kix.UnsupportedError, match="call the module once first"):
        kix.compile(nn.LazyLinear(2), torch.ones(2))
