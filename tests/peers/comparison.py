import torch

TOLERANCE = 1e-4


def assert_close(actual, expected, tolerance=TOLERANCE, floor=0.0):
    """Compares tensors by name, each to `tolerance` times its largest finite value or `floor`.

    NaN and infinity must be in the same places.
    """
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        got, wanted = actual[name], wanted.detach()
        assert got.is_floating_point() == wanted.is_floating_point(), name
        allowed = 0.0
        if wanted.is_floating_point():
            got, wanted = got.double(), wanted.double()
            allowed = tolerance * max(largest(wanted), floor)
        torch.testing.assert_close(
            got, wanted, rtol=0, atol=allowed, equal_nan=True, msg=lambda m, n=name: f"{n}: {m}"
        )


def largest(tensor):
    finite = tensor[tensor.isfinite()]
    return finite.abs().max().item() if finite.numel() else 0.0


def assert_losses(log, expected, tolerance=TOLERANCE):
    losses = [entry["loss"] for entry in log]
    torch.testing.assert_close(losses, expected, rtol=0, atol=tolerance)
