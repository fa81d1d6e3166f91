"""The command that users paste into a bug report must tell right from wrong."""

import pytest

from benchmarks import device, made_up, workloads


@pytest.mark.slow
def test_a_wrong_value_or_gradient_is_marked_and_fails_the_command(monkeypatch, capsys):
    tree, (logits, labels) = made_up.tree((10, 4)), made_up.batch(16, 10)
    right = workloads.multilevel("right", tree, logits, labels)

    def spoilt(name, value, slope):
        def step(*inputs):
            losses, slopes = right.function(*inputs)
            return value * losses, slope * slopes

        return right._replace(name=name, function=step)

    works = [right, spoilt("value", 1.001, 1), spoilt("slope", 1, 1.001)]
    monkeypatch.setitem(workloads.ALL, "focal", lambda: [("Small", works)])
    assert device.main(["focal", "--rounds=1"]) == 1
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")][1:]
    assert ["WRONG" in row for row in rows] == [False, True, True]
