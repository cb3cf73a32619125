"""Videos for tests."""

import fractions

import av
import numpy as np

RATE = 25


def moving(count, size=(48, 64)):
    """A texture that slides by a pixel a frame, so that each frame depends on those before it."""
    rows, columns = size
    texture = np.random.default_rng(0).integers(0, 256, (rows // 4, (columns + count) // 4 + 1, 3), np.uint8)
    texture = texture.repeat(4, 0).repeat(4, 1)
    return [np.ascontiguousarray(texture[:, number : number + columns]) for number in range(count)]


def encode(path, frames, codec="libx264", *, options=None, muxing=None, sound=0, start=0, pixels="yuv420p", **settings):
    """`sound` and `start` are seconds. The settings are attributes of the encoder."""
    with av.open(str(path), "w", options=muxing) as container:
        stream = container.add_stream(codec, RATE, options=options)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *frames[0].shape[:2], pixels
        for name, value in settings.items():
            setattr(encoder, name, value)
        audio = sound and container.add_stream("aac", 8000, layout="mono")
        for number, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = start * RATE + number, fractions.Fraction(1, RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 8000 * start
            container.mux([*audio.encode(silence), *audio.encode()])
    return path
