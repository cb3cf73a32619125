import functools
import hashlib
import http.server
import shutil
import threading
import zipfile

import numpy as np
import pytest

from jaxflow import InputError
from jaxflow.weights.catalogue import CATALOGUE, WeightSet
from jaxflow.weights.store import converted_path, download_folder, load_weights
from tests.weights.test_checkpoint import CONTAINERS, KERNEL

PUBLISHED = CONTAINERS / "bare-legacy.pth"
SHA256 = hashlib.sha256(PUBLISHED.read_bytes()).hexdigest()


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Enters a set named `tiny` into the catalogue, served from a folder over loopback."""
    served = tmp_path / "served"
    served.mkdir()
    shutil.copy(PUBLISHED, served / "tiny.pth")
    with zipfile.ZipFile(served / "models.zip", "w") as archive:
        archive.write(PUBLISHED, "models/tiny.pth")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def enter(path, access="direct", sha256=SHA256):
            url = f"http://127.0.0.1:{server.server_port}/{path}"
            monkeypatch.setitem(CATALOGUE, "tiny", WeightSet(("raft",), ("tiny.pth",), url, "none", access, sha256))
            return served

        yield enter
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "access", "sha256"), [("{file}", "direct", SHA256[:8]), ("models.zip", "zip", SHA256)]
)
def test_weights_are_downloaded_and_converted_once(publish, path, access, sha256):
    served = publish(path, access, sha256)
    np.testing.assert_array_equal(load_weights("tiny")["0.weight"], KERNEL)
    shutil.rmtree(served)
    shutil.rmtree(download_folder())
    np.testing.assert_array_equal(load_weights("tiny")["0.weight"], KERNEL)


def test_a_download_with_the_wrong_checksum_is_not_kept(publish):
    publish("{file}", sha256="0" * 64)
    with pytest.raises(InputError, match=f"checksum of tiny is {SHA256}"):
        load_weights("tiny")
    assert not converted_path("tiny").exists()
    assert not (download_folder() / "tiny.pth").exists()


def test_a_page_served_in_place_of_the_file_does_not_block_the_next_try(publish):
    served = publish("{file}", sha256="")
    (served / "tiny.pth").write_text("<html>Sign in to this network</html>")
    with pytest.raises(InputError, match="neither a PyTorch nor a safetensors file"):
        load_weights("tiny")
    shutil.copy(PUBLISHED, served / "tiny.pth")
    np.testing.assert_array_equal(load_weights("tiny")["0.weight"], KERNEL)


@pytest.mark.parametrize("access", ["direct", "by hand"])
def test_without_a_download_it_says_which_file_to_put_where(publish, access):
    publish("gone", access)
    with pytest.raises(InputError, match=rf"Take tiny\.pth from http.*/gone, put it in {download_folder()}"):
        load_weights("tiny")
    shutil.copy(PUBLISHED, download_folder() / "tiny.pth")
    np.testing.assert_array_equal(load_weights("tiny")["0.weight"], KERNEL)


def test_a_mistyped_name_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'raft-kitti'"):
        load_weights("raft-kiti")
