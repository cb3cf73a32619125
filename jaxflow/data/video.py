"""A video as a dataset, streamed so that memory does not grow with its length."""

import collections
import threading
from pathlib import Path

import cv2
import numpy as np

from jaxflow.arrays import Size
from jaxflow.data.dataset import Dataset, Example, stack_frames
from jaxflow.data.images import check_size
from jaxflow.errors import InputError

_KEPT_FRAMES = 16  # the loader's threads ask for neighbouring pairs slightly out of order
_WHOLE = 0.9  # some containers only estimate their frame count, from the duration


def video(path: Path, frame_count: int) -> Dataset:
    reader = _Reader(path)
    if reader.length < frame_count:
        raise InputError(f"{path} has {reader.length} frames, but the network needs {frame_count}.")
    names = [f"{start + frame_count - 2:06}" for start in range(reader.length - frame_count + 1)]

    def read(index: int, size: Size | None, labelled: bool) -> Example:
        return Example(names[index], stack_frames(reader.frames(range(index, index + frame_count)), size), None)

    return Dataset(names, read, files=[path])


class _Reader:
    def __init__(self, path: Path) -> None:
        if not path.is_file():  # OpenCV would also open cameras and URLs
            raise InputError(f"{path} is not a file. Give a video, or frames:DIR for a folder of images.")
        self.path = path
        self.capture = cv2.VideoCapture(str(path.resolve()))
        height, width = (int(self.capture.get(side)) for side in (cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH))
        check_size(path, (max(height, 1), max(width, 1)))
        self.times = np.array([self.capture.get(cv2.CAP_PROP_POS_MSEC) for _ in iter(self.capture.grab, False)])
        self.length = self.position = len(self.times)
        if self.length == 0:
            raise InputError(f"{path} is not a video, or is cut short before its first frame. Replace it.")
        if not self._is_whole():
            remedy = "Replace it, or save it without sound."
            raise InputError(f"{path} is cut short after {self.length} frames, or its sound outlasts them. {remedy}")
        self.seekable = bool((np.diff(self.times) > 0).all())
        self.recent: collections.OrderedDict[int, np.ndarray] = collections.OrderedDict()
        self.lock = threading.Lock()

    def _is_whole(self) -> bool:
        """The header may count more frames than a sound file shows."""
        least = _WHOLE * self.capture.get(cv2.CAP_PROP_FRAME_COUNT)
        # A recording that skips still frames lasts as long as that many would.
        if max(self.length, self.times[-1] / 1000 * self.capture.get(cv2.CAP_PROP_FPS) + 1) >= least:
            return True
        # A clip that was trimmed without encoding it again holds frames that it hides.
        packets = cv2.VideoCapture(str(self.path.resolve()), cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1])
        return sum(iter(packets.grab, False)) >= least

    def frames(self, numbers: range) -> list[np.ndarray]:
        with self.lock:
            return [self._frame(number) for number in numbers]

    def _frame(self, number: int) -> np.ndarray:
        if number not in self.recent and not self.position <= number < self.position + _KEPT_FRAMES:
            self._seek(number)
        while number not in self.recent:
            decoded, pixels = self.capture.read()
            if not decoded:
                raise InputError(f"{self.path} is damaged at frame {self.position}. Replace it.")
            self.recent[self.position] = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
            self.position += 1
            if len(self.recent) > _KEPT_FRAMES:
                self.recent.popitem(last=False)
        return self.recent[number]

    def _seek(self, number: int) -> None:
        """To the frame or before it. OpenCV lands only nearby if the rate varies, so the time tells where it is."""
        back = 1
        while self.seekable and back <= number:
            self.capture.set(cv2.CAP_PROP_POS_MSEC, self.times[number - back])
            time = self.capture.get(cv2.CAP_PROP_POS_MSEC) if self.capture.grab() else np.nan
            landed = np.flatnonzero(self.times == time)
            if len(landed) and landed[0] < number:
                self.position = int(landed[0]) + 1
                return
            back *= 4
        self.capture, self.position = cv2.VideoCapture(str(self.path.resolve())), 0
