"""The fast layers against torch's plain ones."""

import runpy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from mcl import Scope
from mcl.encoders import fast, layers, plain
from mcl.encoders.base import Folded
from mcl.encoders.convnets import Conv4, ResNet12
from mcl.encoders.fast import patches, pooling, winograd
from mcl.encoders.layers import ConvNorm, halve_and_rectify


def with_gradients(layer, *inputs):
    result = layer(*inputs)
    return result, *torch.autograd.grad(result, inputs, torch.arange(result.numel()).sin().view_as(result))


def direct(x, weight, bias):
    return F.conv2d(x.permute(0, 3, 1, 2), weight, bias, padding=1).permute(0, 2, 3, 1)


def plain_pooling(maps):
    return F.max_pool3d(maps.relu(), (2, 2, 1))


@given(st.integers(1, 22), st.integers(1, 22))
def test_winograd_is_a_convolution_with_its_gradients(height, width):
    torch.manual_seed(0)
    inputs = [torch.randn(shape).double().requires_grad_() for shape in ((3, height, width, 3), (5, 3, 3, 3), 5)]
    torch.testing.assert_close(with_gradients(winograd.convolve, *inputs), with_gradients(direct, *inputs))


@given(st.integers(1, 5), st.integers(1, 5))
def test_a_product_with_patches_is_a_convolution_with_its_gradients(height, width):
    torch.manual_seed(0)
    inputs = [torch.randn(shape).double().requires_grad_() for shape in ((3, height, width, 4), (5, 4, 3, 3), 5)]
    ours = with_gradients(lambda x, *weights: patches.convolve(x[None], *weights)[0], *inputs)
    torch.testing.assert_close(ours, with_gradients(direct, *inputs))


@pytest.mark.parametrize("tasks", [(), (2,)], ids=["shared weights", "weights per task"])
def test_tiny_wide_maps_are_convolved_in_bf16_to_its_precision(tasks):
    torch.manual_seed(0)
    inputs = [
        torch.randn(shape, requires_grad=True) for shape in ((2, 3, 2, 2, 80), (*tasks, 5, 80, 3, 3), (*tasks, 5))
    ]
    in_bf16 = torch.autocast("cpu", torch.bfloat16)(fast.convolve)
    for ours, exact in zip(with_gradients(in_bf16, *inputs), with_gradients(plain.convolve, *inputs), strict=True):
        assert (ours - exact).norm() < 0.02 * exact.norm()


def test_winograds_largest_tile_keeps_four_digits():
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((2, 14, 14, 64), (64, 64, 3, 3), 64)]
    for ours, exact in zip(with_gradients(winograd.convolve, *inputs), with_gradients(direct, *inputs), strict=True):
        assert (ours - exact).norm() < 1e-4 * exact.norm()


@given(st.integers(2, 9), st.integers(2, 9), st.sampled_from([torch.bfloat16, torch.half, torch.float, torch.double]))
def test_pooling_equals_torchs_with_its_gradient(height, width, dtype):
    torch.manual_seed(0)
    distinct = torch.rand(2, 3, height * width, 5).argsort(2).unflatten(2, (height, width))
    maps = ((distinct - height * width // 2) / 8).to(dtype).requires_grad_()
    ours, torchs = (with_gradients(pool, maps) for pool in (halve_and_rectify, plain_pooling))
    torch.testing.assert_close(ours, torchs, rtol=0, atol=0)


def test_pooling_gives_a_tie_to_one_place():
    maps = torch.ones(1, 1, 2, 2, 1, requires_grad=True)
    halve_and_rectify(maps).backward()
    assert maps.grad.flatten().tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("nan", [torch.nan, -torch.nan])
def test_pooling_does_not_hide_a_diverged_channel(nan):
    assert halve_and_rectify(torch.full((1, 1, 2, 2, 64), nan)).isnan().all()


@pytest.mark.parametrize("norm", ["support", "batch"])
@pytest.mark.parametrize("tasks", [(), (2,)], ids=["shared weights", "weights per task"])
def test_conv4_has_second_derivatives(norm, tasks):
    torch.manual_seed(0)
    network, x = Conv4(1).double(), torch.randn(2, 2, 16, 16, 1).double()
    names, weights = zip(*network.named_parameters(), strict=True)
    directions = [torch.randn(*tasks, *weight.shape).double() for weight in weights]

    def loss(step):
        moved = {name: start + step * way for name, start, way in zip(names, weights, directions, strict=True)}
        return torch.func.functional_call(network, moved, (x, Scope(norm))).sin().sum()

    step = torch.zeros((), dtype=torch.double, requires_grad=True)
    torch.testing.assert_close(*(torch.autograd.grad(loss(step), step, create_graph=keep) for keep in (False, True)))
    assert torch.autograd.gradgradcheck(loss, step, eps=1e-8)


@pytest.mark.parametrize("channels", [1, 3, 8, 128])
@pytest.mark.parametrize("norm", ["frozen", "support", "batch"])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("size", [(7, 7), (6, 8)])
def test_a_block_is_convolution_batch_norm_relu_and_pooling(channels, norm, training, size):
    torch.manual_seed(0)
    block = ConvNorm(channels, 6).double().train(training)
    for tensor in (block.gain, block.shift, block.running_mean):
        torch.nn.init.normal_(tensor)
    support, query = torch.randn(2, 2, 4, *size, channels).double() + 1

    def written_out(task):
        known, asked = (F.conv2d(x[task].permute(0, 3, 1, 2), block.kernel, padding=1) for x in (support, query))
        variance, mean = torch.var_mean(known if norm == "support" else asked, (0, 2, 3), correction=0)
        if norm == "frozen" and not training:
            variance, mean = block.running_variance, block.running_mean
        normal = (asked.permute(0, 2, 3, 1) - mean) / (variance + 1e-5).sqrt() * block.gain + block.shift
        return plain_pooling(normal)

    scope = Scope(norm)
    block(support, scope)
    actual, expected = block(query, scope, pool=True), torch.stack([written_out(0), written_out(1)])
    torch.testing.assert_close(actual, expected)
    gradients = (torch.autograd.grad(each.sin().sum(), list(block.parameters())) for each in (actual, expected))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("norm", ["frozen", "support", "batch"])
def test_the_switch_to_plain_kernels_changes_no_result(norm, monkeypatch):
    torch.manual_seed(0)
    network, x = Conv4(3).double().eval(), torch.randn(2, 3, 16, 16, 3).double()
    quick = network(x, Scope(norm))
    with monkeypatch.context() as patch:
        patch.setenv("MCL_PLAIN_KERNELS", "1")
        switched = runpy.run_path(layers.__file__)
    monkeypatch.setattr(layers, "kernels", switched["kernels"])
    monkeypatch.setattr(layers, "halve_and_rectify", switched["halve_and_rectify"])
    monkeypatch.delattr(winograd, "convolve")
    monkeypatch.delattr(pooling.Pooling, "forward")
    torch.testing.assert_close(network(x, Scope(norm)), quick)


@pytest.mark.parametrize("norm", ["frozen", "support", "batch"])
def test_padding_is_no_part_of_the_statistics(norm):
    torch.manual_seed(0)
    network, x = Conv4(3, 8), torch.randn(2, 5, 8, 8, 3)
    mask = torch.tensor([[True, False, True, True, False], [True] * 5])
    x[~mask] = 1e6
    features = network(x, Scope(norm).over(mask))
    for task in range(2):
        torch.testing.assert_close(features[task, mask[task]], network(x[task, mask[task]][None], Scope(norm))[0])


@pytest.mark.parametrize("channels", [3, 8])
def test_running_statistics_settle_on_the_data(channels):
    block, x = ConvNorm(channels, 4), torch.randn(1, 8, 6, 6, channels) + 2
    for _ in range(120):
        trained = block(x, Scope())
    torch.testing.assert_close(block.eval()(x, Scope()), trained, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("backbone", "size", "features"), [(Conv4, 84, (5, 5, 64)), (Conv4, 28, (3, 3, 64)), (ResNet12, 32, (2, 2, 640))]
)
def test_backbones_have_the_papers_shapes(backbone, size, features):
    assert backbone(3)(torch.randn(1, 2, size, size, 3), Scope()).shape == (1, 2, *features)


@pytest.mark.parametrize("norm", ["frozen", "support"])
def test_bf16_stays_close_to_fp32(norm):
    torch.manual_seed(0)
    network, x = Conv4(3, 16), torch.randn(2, 6, 16, 16, 3)
    with torch.autocast("cpu", torch.bfloat16):
        quick = network(x, Scope(norm))
    quick.float().sum().backward()
    assert (quick - network(x, Scope(norm))).abs().mean() < 0.03
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_a_module_of_ones_own_is_copied_and_cannot_leak_between_tasks():
    module = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    encoder, x = Folded(module).train(), torch.randn(2, 4, 2)
    torch.testing.assert_close(encoder(x, Scope())[:1], encoder(x[:1], Scope()))
    assert module.training
