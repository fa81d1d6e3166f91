import dataclasses
import logging
import shlex

import pytest

from hierjax import InputError
from hierjax.config.common import HierarchyConfig
from hierjax.io.resolve import Ambiguous, Fault, recording, report_reading, resolve
from hierjax.io.specs import Spec, called_by, option, split_names
from hierjax.training import load_config


@dataclasses.dataclass(frozen=True, kw_only=True)
class Splitting(Spec):
    mark: str = option(python="mark", flag="--mark", setting="data.mark")


def split(text, marks=",-", **more):
    def read(spec):
        if "!" in text.split(spec.mark):
            raise Fault("f has an exclamation.")
        if "" in (parts := text.split(spec.mark)) or "?" in text:
            raise InputError("f has a question." if "?" in text else f"f ends in {spec.mark}.")
        return parts

    return resolve("f", [Splitting(mark=mark) for mark in marks], read, preview=" + ".join, **more)


def test_a_file_is_accepted_if_its_valid_readings_agree():
    assert split("ab")[1] == ["ab"]
    with recording() as record:
        assert split("a-b,") == (Splitting(mark="-"), ["a", "b,"])
    assert record == {"f": {"Splitting": {"mark": "-"}}}
    assert split("a,b-c", meaning=len)[1] == ["a", "b-c"]


@pytest.mark.parametrize(
    ("caller", "arguments"),
    [("python", "mark='-'"), ("flag", "--mark=-"), ("setting", "--config.data.mark=-")],
)
def test_readings_that_differ_are_shown_with_the_callers_arguments(caller, arguments):
    with called_by(caller), pytest.raises(Ambiguous, match="2 ways that differ") as refusal:
        split("a,b-c")
    assert str(refusal.value).endswith(f"  a,b + c\n    {arguments}")


def test_a_doubtful_reading_is_offered_but_never_taken():
    assert split("a,b", doubt=lambda spec, parts: "" if parts[1:] else "one part")[1] == ["a", "b"]
    with pytest.raises(Ambiguous, match=r"ab \(one part\)\n    mark=','$"):
        split("ab", doubt=lambda spec, parts: "one part")


def test_each_cause_of_failure_is_said_once_and_a_fault_is_not_hidden():
    with pytest.raises(InputError, match=r"^f has a question\.$"):
        split("a?")
    with pytest.raises(InputError, match=r"mark=',':\n    ends in ,.\n.*mark='-':\n    ends in -."):
        split(",-")
    with pytest.raises(Fault):
        split("a,!")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Columns(Spec):
    columns: tuple = option(python="columns", flag="--columns", setting="hierarchy.columns")


@pytest.mark.parametrize("names", [("-", "a b"), ("a, b", "it's", 'c"d'), ("$(x)", "(y)"), ("1",)])
def test_printed_arguments_give_back_their_values(names):
    spec = Columns(columns=names)
    with called_by("flag"):
        assert tuple(split_names(shlex.split(spec.arguments())[-1].split("=")[-1])) == names
    with called_by("setting"):
        config = load_config("table", shlex.split(spec.arguments()))
    assert config.hierarchy == HierarchyConfig(columns=names)


def test_a_reading_is_one_line(caplog):
    with caplog.at_level(logging.INFO, "hierjax"):
        report_reading("t.csv", "lineage table: a > b", ["100%"])
    assert caplog.messages == ["t.csv: lineage table: a > b; left out: 100%"]
