"""Weights from the Hugging Face hub, through its real client and a stand-in for its server."""

import dataclasses
import hashlib
import http.server
import threading

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants

from jaxflow import InputError
from jaxflow.cli.weights import run
from jaxflow.weights.catalogue import CATALOGUE, identify
from jaxflow.weights.store import converted_path, download_folder, load_weights

NAME = "sea-raft-s-kitti"
MODEL, COMMIT = CATALOGUE[NAME].hub
CONTENT = safetensors.numpy.save({"gamma": np.arange(3.0)})
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The status with which a loopback server answers each path. It answers 404 to any other."""
    statuses = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(statuses.get(self.path, 404))
            for header in {"X-Repo-Commit": COMMIT, "ETag": SHA256, "Content-Length": len(CONTENT)}.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(CONTENT)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setitem(CATALOGUE, NAME, dataclasses.replace(CATALOGUE[NAME], sha256=SHA256))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "HUGGINGFACE_CO_URL_TEMPLATE": constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint),
            "ENDPOINT": endpoint,
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        yield statuses
        server.shutdown()


def address(model=MODEL, revision=COMMIT):
    return f"/{model}/resolve/{revision}/model.safetensors"


@pytest.mark.parametrize("name", [NAME, MODEL])
def test_either_name_gives_the_set_at_its_commit(hub, name):
    hub[address()] = 200
    assert load_weights(name)["gamma"].tolist() == [0, 1, 2]
    assert run({}, "download", name) == str(converted_path(NAME)) and MODEL in run({}, "list", name)
    assert identify(name) is CATALOGUE[NAME] and identify("mine/model.safetensors") is None


def test_a_model_outside_the_catalogue_comes_from_the_main_branch(hub):
    hub[address("MemorySlices/Other-M", "main")] = 200
    assert load_weights("MemorySlices/Other-M")["gamma"].tolist() == [0, 1, 2]
    with pytest.raises(InputError, match=r"MemorySlices/Othr-M: the hub answered 404 Not Found\.\nCheck the name"):
        load_weights("MemorySlices/Othr-M")


def test_a_mistyped_path_is_not_taken_for_a_model(hub):
    hub[address("runs/best", "main")] = 200
    with pytest.raises(InputError, match="do not exist"):
        load_weights("runs/best")


def test_a_file_from_the_hub_is_checked(hub):
    hub[address()] = 200
    CATALOGUE[NAME] = dataclasses.replace(CATALOGUE[NAME], sha256="0" * 64)
    with pytest.raises(InputError, match=f"checksum of {NAME} is {SHA256}"):
        load_weights(MODEL)
    assert not converted_path(NAME).exists()


def test_after_a_refusal_it_says_which_file_to_put_where(hub):
    hub[address()] = 403
    [file] = CATALOGUE[NAME].files
    with pytest.raises(InputError, match=rf"the hub answered 403 Forbidden\.\nTake {file} from .*{address()}"):
        load_weights(NAME)
    (download_folder() / file).write_bytes(CONTENT)
    assert load_weights(NAME)["gamma"].tolist() == [0, 1, 2]
