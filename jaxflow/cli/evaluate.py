"""jaxflow evaluate: a sweep that trains nothing, and for a video its clips."""

from pathlib import Path

import jax.numpy as jnp
from ml_collections import ConfigDict
from tqdm import tqdm

from jaxflow.cli import assemble, sweep
from jaxflow.cli.config import variant
from jaxflow.report.clip import clip_views, write_clip
from jaxflow.report.labels import file_stem
from jaxflow.runs.results import read_results


def run(config: ConfigDict, workdir: Path) -> None:
    own = workdir / "patch.png"
    config = variant(config, train=False, patch=config.patch or [str(own) if own.exists() else "checkerboard"])
    config.eval_grid = [[{"defense": config.defense}]]
    sweep.run(config, workdir, "evaluate")
    if config.eval_data.startswith("video:") and config.clip_pairs:
        _write_clips(config, workdir)


def _write_clips(config: ConfigDict, workdir: Path) -> None:
    results = read_results(workdir)
    for entry in (entry for entry in results.entries if entry.file):
        pipeline = assemble.pipeline_from(variant(config, defense=[entry.setup["defense"]]))
        dataset = assemble.dataset_from(config, "eval_data", pipeline.frame_count).first(config.clip_pairs)
        patch, path = jnp.asarray(results.patches[str(entry.file)]), Path(str(entry.file))
        path = workdir / "clips" / f"{path.stem}_{file_stem(entry.setup['defense'])}.mp4"
        views = clip_views(pipeline, patch, dataset, assemble.placement_from(config), config.seed)
        write_clip(path, iter(tqdm(views, "Filming", len(dataset), unit="pair")))
        print(f"Wrote {path}.")
