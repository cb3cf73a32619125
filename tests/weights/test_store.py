import dataclasses
import functools
import hashlib
import http.server
import re
import shutil
import socket
import threading
import zipfile

import numpy as np
import pytest

from jaxflow import InputError
from jaxflow.weights.catalogue import CATALOGUE, WeightSet, identify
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


def change(**fields):
    CATALOGUE["tiny"] = dataclasses.replace(CATALOGUE["tiny"], **fields)


@pytest.mark.parametrize(
    ("path", "access", "cause"),
    [("gone", "direct", "the server answered 404 File not found"), ("tiny.pth", "zip", ".* other than a whole zip")],
)
def test_a_failed_download_gives_its_cause(publish, path, access, cause):
    publish(path, access)
    with pytest.raises(InputError, match=f"Could not download tiny: {cause}"):
        load_weights("tiny")


def test_a_refused_connection_is_called_that(publish):
    publish("{file}")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        change(url=f"http://127.0.0.1:{deaf.getsockname()[1]}/tiny.pth")
        with pytest.raises(InputError, match=r"Could not download tiny: .{0,20}Connection refused\.\nTake"):
            load_weights("tiny")


def test_a_file_from_a_repository_is_checked_against_its_git_blob(publish):
    publish("{file}", sha256="")
    change(git_blob="0" * 40)
    with pytest.raises(InputError, match="checksum of tiny"):
        load_weights("tiny")
    change(git_blob="15f52fbf6ca6020b2e8b9489acc32dbab10758ee")  # by `git hash-object`
    np.testing.assert_array_equal(load_weights("tiny")["0.weight"], KERNEL)


def test_a_set_on_google_drive_comes_from_its_copy_unless_the_authors_file_is_there(publish):
    served = publish("{file}")
    change(files=("authors.pth",), url="a page", access="by hand", sha256="", copy=CATALOGUE["tiny"])
    assert identify("folder/tiny.pth") is identify("authors.pth") is CATALOGUE["tiny"]
    np.testing.assert_array_equal(load_weights("tiny")["0.weight"], KERNEL)

    for path in (converted_path("tiny"), download_folder() / "tiny.pth", served / "tiny.pth"):
        path.unlink()
    with pytest.raises(InputError, match=r"404.*\nTake tiny\.pth from http.* or authors\.pth from a page"):
        load_weights("tiny")
    shutil.copy(CONTAINERS / "bfloat16-zip.pth", download_folder() / "authors.pth")
    assert load_weights("tiny")["0.weight"].dtype.name == "bfloat16"


def test_few_sets_need_a_person_and_no_address_follows_a_branch():
    sources = {name: entry.copy or entry for name, entry in CATALOGUE.items()}
    by_hand = {name for name, source in sources.items() if source.access == "by hand"}
    assert by_hand == {"flowformer-things-kitti", "flownet2"}
    for source in sources.values():
        versioned = re.search("github|huggingface", source.url)
        assert not versioned or re.search(r"/[0-9a-f]{40}/|/releases/download/", source.url)
    unchecked = {name for name, source in sources.items() if not (source.sha256 or source.git_blob)}
    from_freiburg = {"flownetc-robust", "flownetc-robust-adversarial", "pwcnet-adversarial", "raft-adversarial"}
    assert unchecked == by_hand | from_freiburg | {"flownetc-mini", "flownetc-mini-hardened", "sea-raft-s-things"}


def test_the_reference_of_a_set_names_every_known_figure():
    epe, source = CATALOGUE["flownet2-c"].published
    assert epe == 15.42 and "convention wacv; 11.50 by ptlflow, convention trained" in source
    assert CATALOGUE["gma-things"].published == (4.485, "ptlflow, with 32 iterations")


def test_a_mistyped_name_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'raft-kitti'"):
        load_weights("raft-kiti")
