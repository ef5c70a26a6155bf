import os
import subprocess
import sys

import pytest
import torch
import two_ranks


@pytest.mark.parametrize(
    "entries",
    [("backend", "under_eager_kernels"), pytest.param(("under_inductor",), marks=pytest.mark.slow)],
    ids="-".join,
)
def test_two_ranks_get_one_plan_and_the_gradients_of_one_process(entries, tmp_path):
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONPATH": os.pathsep.join(sys.path),
        "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
    }
    commands = [[sys.executable, two_ranks.__file__, str(rank), tmp_path, *entries] for rank in (0, 1)]
    ranks = [subprocess.Popen(command, env=environment) for command in commands]
    try:
        assert [rank.wait() for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()

    model, batch = two_ranks.model_and_batch()
    model(batch).square().mean().backward()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert len(first) == len(entries) * len(two_ranks.SCHEMES)
    for case, (plans, gradients) in first.items():
        assert plans and plans == second[case][0], case
        for got in gradients, second[case][1]:
            torch.testing.assert_close(got, [one.grad for one in model.parameters()], msg=str(case))
