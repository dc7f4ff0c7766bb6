import torch
from torch import nn

from hctnet_ray.models.hctnet import HCTNet, ResidualDenseBlock, Reweighting
from hctnet_ray.models.layers import fold_norms
from hctnet_ray.models.transformer import Encoder


def count(module, kind):
    return sum(isinstance(layer, kind) for layer in module.modules())


def small(**options):
    return HCTNet(3, (32, 48), embedding=16, depth=2, heads=2, patch_size=2, channels=4, growth=2, **options)


def test_the_papers_model_has_the_papers_parts():
    model = HCTNet(4, (224, 224), embedding=192, depth=12, heads=3, patch_size=4)
    assert [count(model.low_level, kind) for kind in (ResidualDenseBlock, nn.MaxPool2d, nn.Conv2d)] == [
        2,
        2,
        7,
    ]
    assert [count(model.conv_branch, kind) for kind in (ResidualDenseBlock, nn.MaxPool2d, nn.Linear)] == [
        3,
        3,
        1,
    ]
    assert (count(model, Encoder), count(model, nn.BatchNorm2d)) == (12, 0)
    assert model.transformer.position.shape == (1, 14 * 14 + 1, 192)


def test_every_weight_takes_part_on_an_input_that_is_not_square():
    model = small()
    logits = model(torch.randn(2, 1, 32, 48))
    logits.square().sum().backward()
    assert logits.shape == (2, 3)
    assert [name for name, weight in model.named_parameters() if not weight.grad.any()] == []


def test_each_ablation_adds_to_the_one_before():
    models = [
        small(low_level=False, conv_branch=False),
        small(conv_branch=False),
        small(reweight=False),
        small(),
    ]
    assert [count(model, ResidualDenseBlock) for model in models] == [0, 2, 5, 5]
    assert [count(model, Reweighting) for model in models] == [0, 0, 0, 1]
    assert {model.transformer.grid for model in models} == {(4, 6)}


def test_an_encoder_equals_torchs_own_pre_norm_layer():
    ours = Encoder(16, heads=2, mlp_ratio=2, scale=8**-0.5, drop_path=0)
    theirs = nn.TransformerEncoderLayer(16, 2, 32, 0, "gelu", batch_first=True, norm_first=True)
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = ours.qkv.weight, ours.qkv.bias
    theirs.self_attn.out_proj, theirs.linear1, theirs.linear2 = ours.projection, ours.mlp[0], ours.mlp[2]
    tokens = torch.randn(3, 5, 16)
    torch.testing.assert_close(ours(tokens), theirs(tokens))


def test_computing_only_the_last_class_token_changes_no_output_or_gradient():
    branch, features = small().transformer.double(), torch.randn(2, 4, 8, 12, dtype=torch.double)
    plain = branch.norm(nn.Sequential(*branch.encoders)(branch.tokens(features))[:, 0])
    fast, direction = branch(features), torch.randn_like(plain)
    torch.testing.assert_close(fast, plain)
    gradients = [
        torch.autograd.grad(output, list(branch.parameters()), direction) for output in (fast, plain)
    ]
    torch.testing.assert_close(*gradients)


def test_fusion_weighs_the_branches_by_content_and_to_a_sum_of_one():
    weights = Reweighting(8).weights(torch.randn(2, 2, 8))
    torch.testing.assert_close(weights.sum(1), torch.ones(2, 8))
    assert not torch.allclose(weights[0], weights[1])


def test_a_dense_block_has_the_outputs_and_gradients_of_plain_concatenation():
    block, x = ResidualDenseBlock(4, 2, norm=True), torch.randn(2, 4, 6, 8, requires_grad=True)
    first = block.first(x)
    plain = x + block.third(torch.cat([x, first, block.second(torch.cat([x, first], 1))], 1))
    fast, direction = block(x), torch.randn_like(plain)
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, [x, *block.parameters()], direction) for y in (fast, plain))
    )


def test_folding_the_normalisations_changes_no_output():
    model, scans = small(norm="batch", widen=1.5).double(), 3 * torch.rand(4, 1, 32, 48, dtype=torch.double)
    model(scans)  # so that the running statistics are not 0 and 1
    plain = model.eval()(scans)
    fold_norms(model)
    assert count(model, nn.BatchNorm2d) == 0
    torch.testing.assert_close(model(scans), plain)
