"""The built-in models against PyTorch's, from the same weights and batches."""

import json

import pytest
import torch
from comparison import assert_close, assert_losses
from torch_models import MODELS

# Hard choices such as ReLU's amplify rounding, so that cnn's losses part after a few steps even
# between PyTorch's own float32 and float64.
STEPS = {"mlp": 20, "cnn": 3, "gpt": 20}


def weights_of(model):
    return model.to_plait({name: value.clone() for name, value in model.state_dict().items()})


def output_name(plait, name, *flags):
    return json.loads(plait("inspect", name, "--graph", *flags))["outputs"][0]


def gradients_of(model):
    gradients = model.to_plait({name: value.grad for name, value in model.named_parameters()})
    return {f"grad.{name}": value for name, value in gradients.items()}


def train(model, batches, autocast=False):
    optimizer, losses = model.optimizer(), []
    for batch in batches:
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = model.loss(*batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def start(name):
    model = MODELS[name]()
    return model, [model.random_batch(model.batch_size) for _ in range(STEPS[name])]


@pytest.mark.parametrize("name", STEPS)
def test_first_gradients(plait, name):
    model, [(x, target), *_] = start(name)
    weights, output = weights_of(model), output_name(plait, name)
    logits = model(x.requires_grad_(x.is_floating_point()))
    logits.retain_grad()
    torch.nn.functional.cross_entropy(logits.flatten(0, -2), target.flatten()).backward()

    inputs = {"input": x, f"grad.{output}": logits.grad}
    results, _ = plait.run(name, inputs, weights, "--training", "--gradients")
    assert_close({output: results.pop(output)}, {output: logits})
    expected = gradients_of(model) | ({"grad.input": x.grad} if x.requires_grad else {})
    assert_close(results, expected)


@pytest.mark.parametrize("name", STEPS)
def test_losses(plait, name):
    model, batches = start(name)
    log, _ = plait.train(name, batches, weights_of(model), {})
    assert_losses(log, train(model, batches))


@pytest.mark.parametrize("name", STEPS)
def test_losses_in_bfloat16_stay_near_autocast(plait, name):
    model, batches = start(name)
    log, _ = plait.train(name, batches, weights_of(model), {}, "--precision", "bf16")
    assert_losses(log, train(model, batches, autocast=True), torch.finfo(torch.bfloat16).eps)


def test_running_statistics(plait):
    model, batches = start("cnn")
    _, saved = plait.train("cnn", batches, weights_of(model), {})
    train(model, batches)
    buffers = dict(model.named_buffers())
    assert_close({name: saved[name] for name in buffers}, buffers)


@pytest.mark.parametrize("name", STEPS)
def test_pytorch_loads_what_plait_trained(plait, name):
    model, batches = start(name)
    _, saved = plait.train(name, batches[:2], None, {})
    model.load_state_dict(model.from_plait(saved), strict=True)
    x = batches[2][0]
    results, _ = plait.run(name, {"input": x}, saved)
    assert_close(results, {output_name(plait, name): model.eval()(x)})


@pytest.mark.parametrize("name", STEPS)
def test_plait_loads_what_pytorch_trained(plait, name):
    model, batches = start(name)
    train(model, batches[:2])
    x = batches[2][0]
    results, saved = plait.run(name, {"input": x}, weights_of(model))
    assert_close(results, {output_name(plait, name): model.eval()(x)})
    assert_close(saved, weights_of(model), tolerance=0)
