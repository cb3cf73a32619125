"""A video's frames by number, as a player shows them.

Containers seek only roughly, and their time stamps may be missing or repeat. So decoding always starts at a known key
frame, and a frame is known by the number of its packet.
"""

import bisect
import collections
import itertools
import threading
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from jaxtyping import UInt8

from jaxflow.data.images import check_size
from jaxflow.data.video_index import KeyFrame, damaged, key_frames, open_video, place_of

_KEPT_FRAMES = 16  # the loader's threads ask for neighbouring pairs slightly out of order
_TRIED_KEYS = 3  # before a seek falls back on decoding from the start


class VideoReader:
    """Opening decodes the video once, to count its frames and to find damage. Threads may share a reader."""

    def __init__(self, path: Path) -> None:
        self._path = path
        keys = key_frames(path)
        self._first_packet = keys[0].packet if keys else 0  # a recording may begin between two key frames
        self._packets: list[int | None] = []  # of each frame
        packets = self._from_start()
        if self._stream.codec_context.name == "h264":  # whose threads may hand a frame over before it is marked corrupt
            self._stream.codec_context.thread_count = 1
        for frame in self._decode(packets):
            if frame.is_corrupt:
                raise damaged(path, f"frame {len(self)} cannot be decoded")
            if not self._packets:
                self._display = _Display(path, self._stream, frame)
            self._packets.append(frame.pts)
        self._numbers = {packet: number for number, packet in enumerate(self._packets)}
        shown = (key for key in keys if key.packet in self._numbers and key.time is not None)
        self._keys = {self._numbers[key.packet]: key for key in shown}
        self._key_numbers = sorted(self._keys)
        self._decoded = self._decode(self._from_start())
        self._position = 0  # the number of the frame that the decoder gives next
        self._recent: collections.OrderedDict[int, np.ndarray] = collections.OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._packets)

    def frames(self, numbers: range) -> list[UInt8[np.ndarray, "h w 3"]]:
        with self._lock:
            return [self._frame(number) for number in numbers]

    def _frame(self, number: int) -> np.ndarray:
        if number in self._recent:
            return self._recent[number]
        nearby = self._position <= number < self._position + _KEPT_FRAMES
        if not nearby:
            self._seek(number)
        while self._position <= number:
            frame = next(self._decoded, None)
            if frame is None or frame.pts != self._packets[self._position]:
                raise damaged(self._path, f"frame {self._position} is not what it was when the file was opened")
            if nearby or self._position == number:
                self._recent[self._position] = self._display(frame)
                if len(self._recent) > _KEPT_FRAMES:
                    self._recent.popitem(last=False)
            self._position += 1
        return self._recent[number]

    def _seek(self, number: int) -> None:
        """Go to the last key frame up to this frame at which decoding can start, unless the decoder is past it."""
        earlier = self._key_numbers[: bisect.bisect_right(self._key_numbers, number)]
        if max(earlier, default=0) <= self._position <= number:
            return
        for start in reversed(earlier[-_TRIED_KEYS:]):
            decoded = self._decode(self._from_key(self._keys[start]))
            # Frames that need the previous group may come first, and a gradual refresh gives its first frame late.
            frame = next((frame for frame in decoded if self._numbers.get(frame.pts, -1) >= start), None)
            if frame and not frame.is_corrupt and self._numbers[frame.pts] <= number:
                self._decoded, self._position = itertools.chain([frame], decoded), self._numbers[frame.pts]
                return
        self._decoded, self._position = self._decode(self._from_start()), 0

    def _from_start(self) -> Iterator[tuple[int, av.Packet]]:
        self._container, self._stream = open_video(self._path)
        self._stream.codec_context.thread_type = "AUTO"
        return itertools.islice(enumerate(self._demux()), self._first_packet, None)

    def _from_key(self, key: KeyFrame) -> Iterator[tuple[int, av.Packet]]:
        """The numbered packets from a key frame on, or none if the container cannot find it."""
        try:
            self._container.seek(key.time or 0, stream=self._stream)
        except av.FFmpegError:
            return iter(())
        return enumerate(itertools.dropwhile(lambda packet: place_of(packet) != key.place, self._demux()), key.packet)

    def _demux(self) -> Iterator[av.Packet]:
        return (packet for packet in self._container.demux(self._stream) if packet.size)

    def _decode(self, packets: Iterator[tuple[int, av.Packet]]) -> Iterator[av.VideoFrame]:
        """Each frame has the number of its packet for a time stamp."""
        decoder, number = self._stream.codec_context, 0
        decoder.flush_buffers()
        try:
            for number, packet in packets:
                packet.pts = number
                yield from decoder.decode(packet)
            yield from decoder.decode(None)
        except av.FFmpegError as error:
            raise damaged(self._path, f"it cannot be decoded near frame {number}") from error


class _Display:
    """Turns frames into RGB with square pixels, turned and mirrored as the file says, and of the first one's size."""

    def __init__(self, path: Path, stream: av.VideoStream, first: av.VideoFrame) -> None:
        self._height, self._width = first.height, round(first.width * (stream.sample_aspect_ratio or 1))
        check_size(path, (self._height, self._width))
        matrix = first.side_data.get("DISPLAYMATRIX")
        # A pixel at (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        self._transposed = abs(b) > abs(a)
        self._steps = [-1 if entry < 0 else 1 for entry in ((b, c) if self._transposed else (d, a))]
        self._reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        pixels = self._reformatter.reformat(frame, self._width, self._height, "rgb24").to_ndarray()
        return (pixels.swapaxes(0, 1) if self._transposed else pixels)[:: self._steps[0], :: self._steps[1]]
