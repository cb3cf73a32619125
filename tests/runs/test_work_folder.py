import json

import pytest

from jaxflow import InputError
from jaxflow.runs.work_folder import claim

CONFIG, HASHES = {"size": (1, 2), "steps": 3}, {"weights": "aa"}


def finish(folder, config=CONFIG, hashes=HASHES):
    with claim(folder, "attack", config, hashes) as write:
        write(lambda _: None)
    return json.loads((folder / "attack.json").read_text())


def test_the_record_says_what_made_the_results(tmp_path):
    record = finish(tmp_path)
    assert (record["config"], record["sha256"], record["finished"]) == ({"size": [1, 2], "steps": 3}, HASHES, True)
    assert record["format_version"] == 2 and record["devices"] and "jax" in record["versions"]
    assert finish(tmp_path) == record


@pytest.mark.parametrize(
    ("config", "hashes", "message"),
    [(CONFIG | {"steps": 4}, HASHES, "steps was 3, not 4"), (CONFIG, {"weights": "bb"}, "weights hash was 'aa'")],
)
def test_results_of_another_configuration_are_left_alone(config, hashes, message, tmp_path):
    record = finish(tmp_path)
    with pytest.raises(InputError, match=message):
        finish(tmp_path, config, hashes)
    assert json.loads((tmp_path / "attack.json").read_text()) == record


def test_a_failed_run_does_not_block_a_corrected_one(tmp_path):
    with pytest.raises(KeyboardInterrupt), claim(tmp_path, "attack", CONFIG, HASHES):
        raise KeyboardInterrupt
    assert finish(tmp_path, CONFIG | {"steps": 4})["config"]["steps"] == 4


def test_the_results_of_another_scoring_command_are_left_alone(tmp_path):
    with claim(tmp_path, "sweep", {}, {}) as write:
        write(lambda _: None)
    with pytest.raises(InputError, match="results of `jaxflow sweep`"), claim(tmp_path, "evaluate", {}, {}):
        pass


def test_a_folder_in_use_is_refused(tmp_path):
    with claim(tmp_path, "evaluate", {}, {}), pytest.raises(InputError, match="in use"):
        finish(tmp_path)


@pytest.mark.parametrize(("text", "message"), [("[1]", "not a record"), ('{"format_version": 99}', "newer jaxflow")])
def test_a_foreign_record_is_left_alone(text, message, tmp_path):
    (tmp_path / "attack.json").write_text(text)
    with pytest.raises(InputError, match=message):
        finish(tmp_path)
    assert (tmp_path / "attack.json").read_text() == text
