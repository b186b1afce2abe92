"""kix-import, and what import_module promises its callers."""

import functools
import textwrap

import pytest
import torch
from runners import Function, reference
from torch import nn

from kix.importer import SEED_KEY, ModelFile, UnsupportedError, import_file, import_module
from kix.importer.cli import main
from kix.kernelbench.comparison import compare

TEMPLATE = """\
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.fc = nn.Linear(width, width)
{init}
    def forward(self, x):
        return {forward}

batch_size, width = 6, 4
length = 2 * batch_size

def get_inputs():
    return [torch.randn(batch_size, length, width)]

def get_init_inputs():
    return [width]
"""


@pytest.fixture
def model_file(tmp_path):
    def write(forward="self.fc(x)", init=""):
        path = tmp_path / "model.py"
        path.write_text(TEMPLATE.format(forward=forward, init=textwrap.indent(init, " " * 8)))
        return path

    return write


@pytest.fixture
def run(capsys):
    def run_main(*arguments):
        status = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run_main


def test_settings_reach_derived_variables_and_nothing_is_allocated(model_file, run, tmp_path):
    out = tmp_path / "new" / "problem.mlir"
    assert run(model_file(), "-o", out, "--set=batch_size=5000", "--set=width=1000000") == (0, "")
    text = out.read_text()
    assert "axes(batch_size = 5000, length = 10000, width = 1000000)" in text
    assert '"fc.weight" f32[width, width] uniform(' in text


def test_axes_hold_at_other_values(model_file):
    path = model_file("self.fc(x).flatten(1)[:, 3:].flip(1) / x.shape[1] ** 0.5")
    imported = import_file(ModelFile(path))
    assert "axes(batch_size = 6, length = 12)" in imported.text
    for batch_size, length in [(1, 1), (3, 7)]:
        file = ModelFile(path, {"batch_size": batch_size, "length": length})
        settings = [f"batch_size={batch_size}", f"length={length}"]
        compare(file.model(), file.inputs(), imported, functools.partial(reference, axes=settings))


def test_the_width_of_a_large_model_is_an_axis(model_file):
    path = model_file("self.fc(x).unflatten(2, (4, -1))[..., : width // 8] / width**0.5")
    imported = import_file(ModelFile(path, {"width": 4096}))
    assert "(0.015625 * sqrt(4096 / width))" in imported.text
    file = ModelFile(path, {"width": 24})
    runner = functools.partial(reference, axes=["width=24"])
    compare(file.model(), file.inputs(), imported, runner)


@pytest.mark.parametrize("forward", ["x + (width > 9)", "x + width % 1000", "x + (width + 1)"])
def test_a_width_that_the_trace_follows_oddly_is_no_axis(model_file, forward):
    assert "width" not in import_file(ModelFile(model_file(forward), {"width": 4096})).text


@pytest.mark.parametrize(
    "forward",
    [
        "x + 1 if x.shape[1] > 8 else x - 1",
        "x * length",
        "x.split(5, 1)[-1]",
        "sum(x[:, i] for i in range(x.shape[1]))",
    ],
)
def test_a_variable_that_decides_the_trace_is_no_axis(model_file, forward):
    assert "length" not in import_file(ModelFile(model_file(forward))).text


def test_initializers_follow_the_constructor(model_file, run):
    init = """
self.scale = nn.Parameter(3 + 0.5 * torch.randn(width))
self.register_buffer("mask", torch.ones(5, 5).triu(1))
self.register_buffer("count", torch.tensor(7))
nn.init.constant_(self.fc.bias, 0.25)
"""
    text = run(model_file(init=init))[1]
    assert "kix.input f32[batch_size, length, 4] normal(0, 1)" in text
    assert '"scale" f32[4] normal(3.0, 0.5)' in text
    assert '"fc.bias" f32[4] constant(0.25)' in text
    assert '"count" i64[] constant(7)' in text
    assert "kix.triangle upper(" in text and 'key = "mask")' in text


@pytest.mark.parametrize(
    ("forward", "complaint"),
    [
        ("x.lgamma()", "aten.lgamma.default"),
        ("x.repeat(1, 1, 10**4).sort()[0]", "aten.sort.default: at this size"),
        ("x.cfloat().tan().real", "for complex tensors"),
        ("x.to(torch.float8_e5m2).float()", "torch.float8_e5m2"),
        ("x.roll(x.long().sum().item(), 1)", "depends on data"),
        ("x[x > 0]", "depends on data"),
        ("x if x.sum() > 0 else -x", "a branch, an assertion or a shape depends on data"),
        ("nn.functional.adaptive_max_pool1d(x, 2, True)[1]", "only the main result"),
        ("x @ x", "cannot trace"),
    ],
)
def test_what_cannot_be_imported_is_named_with_its_line(model_file, run, forward, complaint):
    path = model_file(forward)
    status, message = run(path, "--no-axes")
    assert status == 2
    assert complaint in message and f"{path}:10: return {forward}" in message


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)
        self.second.weight = self.first.weight
        self.register_buffer("total", torch.ones(3))
        self.previous = torch.randn(2, 3)

    def forward(self, x):
        earlier, self.previous = self.previous, self.second(self.first(x))
        self.total = self.total + x.sum(0)
        return earlier, nn.functional.dropout(self.total)


def test_assigned_state_is_updated_and_the_module_is_left_alone():
    module, inputs = Stateful(), [torch.randn(2, 3)]
    previous, total, generator = module.previous, module.total, torch.get_rng_state()
    imported = import_module(module, inputs)
    assert module.previous is previous and module.total is total and total.eq(1).all()
    assert "previous" not in module.state_dict() and torch.get_rng_state().equal(generator)
    assert set(imported.updated) == {"previous", "total", SEED_KEY}
    assert imported.extras["previous"] is previous
    compare(module, inputs, imported, reference)


def test_the_text_of_a_live_module_depends_on_no_value():
    texts = {import_module(nn.Linear(3, 2), [torch.randn(4, 3)]).text for _ in range(2)}
    assert len(texts) == 1


def test_random_operators_have_their_distributions(tmp_path):
    def draw(x):
        return (
            torch.empty_like(x).uniform_(2, 5),
            torch.normal(x + 1, 3.0),
            torch.bernoulli(x + 0.25),
            nn.functional.dropout1d(torch.ones(5000, 2), 0.5),
        )

    ports = {"input_1": torch.zeros(10000), SEED_KEY: torch.tensor(7)}
    (tmp_path / "problem.mlir").write_text(import_module(Function(draw), [ports["input_1"]]).text)
    results = reference(tmp_path / "problem.mlir", ports)
    moments = [f(results[f"out_{n}"]).item() for n in (1, 2, 3, 4) for f in (torch.mean, torch.var)]
    assert moments == pytest.approx([3.5, 0.75, 1, 9, 0.25, 0.1875, 1, 1], rel=0.08)
    assert results["out_4"].diff().eq(0).all() and results[SEED_KEY] == 8


def test_random_choices_have_their_distributions(tmp_path):
    def draw(weights):
        rows = weights.expand(4000, 3)
        return (
            *(torch.multinomial(weights, 4000, True), torch.multinomial(rows, 2)),
            *(torch.randint(2, 5, (4000,)), torch.randperm(50)),
        )

    ports = {"input_1": torch.tensor([1.0, 0, 3]), SEED_KEY: torch.tensor(7)}
    (tmp_path / "problem.mlir").write_text(import_module(Function(draw), [ports["input_1"]]).text)
    results = reference(tmp_path / "problem.mlir", ports)
    repeated, pairs, integers, order = (results[f"out_{n}"] for n in (1, 2, 3, 4))
    for chosen in (repeated, pairs[:, 0]):
        assert chosen.bincount().tolist() == pytest.approx([1000, 0, 3000], rel=0.1)
    assert pairs.sum(1).eq(2).all()
    assert integers.bincount().tolist() == pytest.approx([0, 0, 1333, 1333, 1333], rel=0.1)
    assert sorted(order.tolist()) == list(range(50)) != order.tolist()


def test_an_input_changed_in_place_is_a_last_output(tmp_path):
    x = torch.tensor([1.0, 2, 4, 8])
    imported = import_module(
        Function(lambda k, x: {"sum": x.add_(x.flip(0)).sum(), "k": k}), [5, x]
    )
    assert imported.changed_inputs == [0] and imported.result.filled([x])["k"] == 5
    (tmp_path / "problem.mlir").write_text(imported.text)
    results = reference(tmp_path / "problem.mlir", {"input_1": x})
    assert results["out_1"] == 30 and results["out_2"].tolist() == [9, 6, 6, 9]


def test_data_is_the_tensor_itself():
    def forward(x):
        module.total.data = module.total.data + x.data
        return module.total * module.weight.data

    module, inputs = Function(forward), [torch.randn(3)]
    module.weight = nn.Parameter(torch.randn(3))
    module.register_buffer("total", torch.randn(3))
    imported = import_module(module, inputs)
    assert imported.updated == ["total"] and not imported.extras
    compare(module, inputs, imported, reference)


def test_a_python_number_may_be_a_cache_but_no_counter():
    def forward(x):
        module.number = x.shape[0] + module.step * module.number
        return x * module.number

    module = Function(forward)
    module.number, module.step = 1, 0
    assert "mul(%input.0, 3)" in import_module(module, [torch.ones(3)]).text
    module.step = 1
    with pytest.raises(UnsupportedError, match="changes the Python number Function.number"):
        import_module(module, [torch.ones(3)])
    assert module.number == 1


def test_a_transformer_with_a_mask():
    module = nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 6, dropout=0), 1)
    mask = nn.Transformer.generate_square_subsequent_mask(5)
    inputs = [torch.randn(5, 2, 4), torch.randn(3, 2, 4), mask]
    compare(module, inputs, import_module(module, inputs), reference)


def test_autocast_inside_and_around_a_module():
    layer, x = nn.Linear(4, 4), torch.randn(3, 4)
    module = Function(torch.autocast("cpu")(lambda x: layer(x).softmax(1) + x))
    module.layer = layer
    imported = import_module(module, [x])
    assert imported.text.count("dtype = bf16") == 3
    compare(module, [x], imported, reference)
    with torch.autocast("cpu"):
        assert import_module(layer, [x]).text.count("dtype = bf16") == 3


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_autocast_of_a_recurrent_layer(kind):
    layers, x = nn.Sequential(nn.Linear(4, 4), kind(4, 3)), torch.randn(5, 2, 4)
    module = Function(torch.autocast("cpu")(lambda x: layers(x)[0]))
    module.layers = layers
    compare(module, [x], import_module(module, [x]), reference)


@pytest.mark.parametrize("inner", [True, False])
def test_decompositions_follow_the_innermost_autocast(inner):
    def forward(x, slope):
        lowered = x if x.dtype == torch.float64 else x.bfloat16()
        with torch.autocast("cpu", enabled=inner):
            mixed = (nn.functional.prelu(lowered, slope), torch.cdist(lowered, x)) if inner else ()
            return torch.einsum("ij,kj->ik", x, x), torch.fft.rfft(x), *mixed

    module = Function(torch.autocast("cpu", enabled=not inner)(forward))
    inputs = [torch.randn(3, 4), torch.randn(4)]
    with torch.autocast("cpu", enabled=not inner):
        imported = import_module(module, inputs)
    assert ("kix.matmul(%einsum" in imported.text) and (imported.text.count("= bf16") > 1) == inner
    compare(module, inputs, imported, reference)


def test_the_fused_cell_of_a_gpu():
    with torch._subclasses.FakeTensorMode():
        inputs = [torch.empty(2, width, device="meta") for width in (12, 12, 3)]
    fused = Function(lambda *x: torch.ops.aten._thnn_fused_lstm_cell(*x, x[0][0], -x[0][0])[:2])
    plain = Function(
        lambda a, b, c: torch.lstm_cell(a + b, (c, c), torch.eye(12), torch.zeros(12, 3))
    )
    compare(plain, [torch.randn(x.shape) for x in inputs], import_module(fused, inputs), reference)


def test_a_grouped_product():
    inputs = [torch.randn(5, 8).bfloat16(), torch.randn(3, 8, 8).bfloat16()]
    grouped = Function(lambda x, w: torch._grouped_mm(x, w, torch.tensor([2, 2, 5]).int()))
    plain = Function(lambda x, w: torch.cat([x[:2] @ w[0], x[2:] @ w[2]]))
    compare(plain, inputs, import_module(grouped, inputs), reference)


def test_a_graph_of_aten_operators():
    module = nn.Sequential(nn.Conv1d(2, 4, 3), nn.GroupNorm(2, 4), nn.MaxPool1d(2), nn.Linear(3, 2))
    inputs = [torch.randn(2, 2, 8)]
    graph = torch.fx.experimental.proxy_tensor.make_fx(module)(*inputs)
    compare(graph, inputs, import_module(graph, inputs), reference)
