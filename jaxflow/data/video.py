"""A video as a dataset, streamed so that memory does not grow with its length, and writing one.

PyAV is imported only when it is needed, since loading FFmpeg would slow the start of every command.
"""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from jaxflow.arrays import Size
from jaxflow.data.dataset import Dataset, Example, stack_frames
from jaxflow.errors import InputError
from jaxflow.files import replacing

_QUALITY = {"qmin": "3", "qmax": "3"}  # a fixed, fine quantiser at any size


def video(path: Path, frame_count: int, bits: int | None) -> Dataset:
    from jaxflow.data.video_reader import VideoReader

    if bits:
        raise InputError(f"The video {path} states its own range. Give it without bits={bits}.")
    reader = VideoReader(path)
    if len(reader) < frame_count:
        raise InputError(f"{path} has {len(reader)} frames, but the network needs {frame_count}.")
    names = [f"{start + frame_count - 2:06}" for start in range(len(reader) - frame_count + 1)]

    def read(index: int, size: Size | None, labelled: bool) -> Example:
        return Example(names[index], stack_frames(reader.frames(range(index, index + frame_count)), size), None)

    return Dataset(names, read, files=[path])


def write_video(path: Path, frames: Iterable[UInt8[np.ndarray, "h w 3"]], rate: int) -> None:
    """Write an MP4 in MPEG-4 Part 2, which every build of FFmpeg can encode."""
    import av

    content = io.BytesIO()  # Python then writes the file, and reports every failure
    with av.open(content, "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", rate, options={**_QUALITY})
        for number, frame in enumerate(frames):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    try:
        with replacing(path) as draft:
            draft.write_bytes(content.getbuffer())
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror}. Make room, or choose another folder.") from error
