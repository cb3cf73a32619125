"""Opening a video's container, listing its key frames, and refusing a file that has lost packets."""

import collections
import contextlib
import itertools
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import av.logging
import numpy as np
from av.container import InputContainer

from jaxflow.data.images import check_size
from jaxflow.errors import InputError

_LEAST_SLACK = 0.2  # seconds
_TRANSPORT_BYTES, _SYNC_BYTE = 188, 0x47  # the length and the first byte of a transport stream's packets


class KeyFrame(NamedTuple):
    packet: int  # its number among the video's packets
    time: int | None  # what to seek for
    place: tuple[int | None, int]  # its position and length in the file, by which it is recognised after a seek


def open_video(path: Path) -> tuple[InputContainer, av.VideoStream]:
    if not path.is_file():  # FFmpeg would also open cameras and URLs
        raise InputError(f"{path} is not a file. Give a video, or frames:DIR for a folder of images.")
    try:
        container = av.open(str(path.resolve()))
    except av.FFmpegError as error:
        raise InputError(f"{path} is not a video, or is cut short before its first frame. Replace it.") from error
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
        raise InputError(f"{path} holds no video that FFmpeg can decode. Replace it.")
    check_size(path, (max(stream.codec_context.height, 1), max(stream.codec_context.width, 1)))
    return container, stream


def key_frames(path: Path) -> list[KeyFrame]:
    """Read every packet without decoding it. A decoder cannot notice the frames that never reach it."""
    keys: list[KeyFrame] = []
    times: dict[int, list[float]] = collections.defaultdict(list)  # when the packets of each stream end, in seconds
    positions: list[int | None] = []
    incomplete = set()
    with _logged_errors() as errors:
        container, stream = open_video(path)
        length = path.stat().st_size
        if any(not 0 <= entry.size <= length for one in container.streams for entry in one.index_entries):
            raise damaged(path, "its index lists a packet that is longer than the file")  # FFmpeg would allocate it.
        try:
            for packet in filter(lambda packet: packet.size, container.demux()):
                if packet.pts is not None or packet.dts is not None:
                    end = max(time for time in (packet.pts, packet.dts) if time is not None) + (packet.duration or 0)
                    times[packet.stream_index].append(float(end * packet.time_base))
                if packet.stream_index == stream.index:
                    if packet.is_corrupt:
                        incomplete.add(len(positions))
                    if packet.is_keyframe:
                        time = packet.pts if packet.dts is None else packet.dts
                        keys.append(KeyFrame(len(positions), time, place_of(packet)))
                    positions.append(packet.pos)
        except av.FFmpegError as error:
            raise damaged(path, f"it cannot be read beyond frame {len(positions)}") from error
    with container:
        kind = container.format.name
        # These step over damage, and tell only the log. Others also log flaws that cost no frame.
        if kind in ("matroska,webm", "flv", "asf") and (
            texts := [text for _, source, text in errors if source == kind]
        ):
            raise damaged(path, f"FFmpeg reports {texts[0].strip()[:100]!r}")
        if kind == "mpegts":
            _check_sync_bytes(path, [position for position in positions if position is not None])
            # Where two streams were joined, their counters jump just before a key frame, and nothing is lost.
            incomplete -= {key.packet - before for key in keys for before in (1, 2)}
        if kind.startswith("mov"):
            _check_fragments(path)
        if incomplete:
            raise damaged(path, f"a part of frame {min(incomplete)} is missing")
        _check_duration(path, container, stream, times)
    return keys


def place_of(packet: av.Packet) -> tuple[int | None, int]:
    return packet.pos, packet.size


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged or cut short: {cause}. Replace it.")


def _check_duration(path: Path, container: InputContainer, stream: av.VideoStream, times: dict[int, list]) -> None:
    """Compare like with like, and only where the header states a duration that FFmpeg has not estimated."""
    ends, tick = times[stream.index], float(stream.time_base or 0)
    match container.format.name.split(",")[0]:
        case "avi":
            stated = stream.frames * tick
        case "mov":
            stated = (stream.duration or 0) * tick
        case "flv":  # its duration includes the sound
            stated, ends = (container.duration or 0) / av.time_base, list(itertools.chain(*times.values()))
        case _:
            return
    # The last frame may be shown for longer than its packet says.
    slack = max(np.diff(np.sort(times[stream.index])).max(initial=0), _LEAST_SLACK)
    if (found := max(ends, default=0)) + slack < stated:
        raise damaged(path, f"it holds {found:.1f} of the {stated:.1f} seconds that its header states")


def _check_fragments(path: Path) -> None:
    """FFmpeg takes a zeroed box for the end of a fragmented MP4, whose header need not state a duration."""
    fragmented = False
    with path.open("rb") as file:
        while len(box := file.read(16)) == 16:
            length, name, long_length = struct.unpack(">I4sQ", box)
            if fragmented and not name.isalnum():
                raise damaged(path, "one of its fragments is overwritten")
            fragmented |= name == b"moof"
            length = long_length if length == 1 else length
            if not 8 <= length <= path.stat().st_size:
                return
            file.seek(length - 16, os.SEEK_CUR)


def _check_sync_bytes(path: Path, positions: list[int]) -> None:
    """FFmpeg finds a hole in a transport stream by a counter of four bits, so it misses one in sixteen."""
    if len({position % _TRANSPORT_BYTES for position in positions}) == 1:
        starts = np.memmap(path, mode="r")[min(positions) : max(positions) : _TRANSPORT_BYTES]
        if (starts != _SYNC_BYTE).any():
            raise damaged(path, "a part of its transport stream is overwritten")


@contextlib.contextmanager
def _logged_errors() -> Iterator[list[tuple[int, str, str]]]:
    """FFmpeg's errors in this thread, as (level, source, text)."""
    level, skipping = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)  # or the same file would pass when it is opened again
    try:
        with av.logging.Capture() as errors:
            yield errors
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skipping)
