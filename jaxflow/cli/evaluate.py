"""jaxflow evaluate"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from jaxflow.arrays import Patch
from jaxflow.attack import checkerboard, load_patch, random_patch
from jaxflow.cli import assemble
from jaxflow.errors import InputError, check_choice
from jaxflow.evaluation import Score, evaluate
from jaxflow.evaluation.scoring import NO_PATCH
from jaxflow.report.figures import panel, save_figure
from jaxflow.report.page import write_page
from jaxflow.report.tables import summary_tables, write_csv

_UNTRAINED = ("checkerboard", "random", NO_PATCH)


def run(config: ConfigDict, workdir: Path) -> None:
    own = workdir / "patch.png"
    sources = config.patch or [str(own) if own.exists() else "checkerboard"]
    score(config, workdir, patches_from(config, sources))


def score(
    config: ConfigDict,
    workdir: Path,
    patches: Mapping[str, Patch],
    pictures: Mapping[str, Path] | None = None,
) -> None:
    """Print the tables and write the results, with further pictures on the page if there are any."""
    network = assemble.network_from(config)
    pipelines = assemble.pipelines_from(config, network)
    dataset = assemble.dataset_from(config, "eval_data", network)
    placement = assemble.placement_from(config)
    with assemble.work_folder(workdir, "evaluate", config, weights=network, patches=list(patches.values())):
        evaluation = evaluate(
            pipelines,
            patches,
            dataset,
            placement=placement,
            seed=config.seed,
            batch_size=config.eval_batch,
            progress=True,
        )
        write_csv(workdir / "results.csv", Score._fields, evaluation.scores)
        save_figure(workdir / "panel.png", panel(patches, evaluation.views))
        tables = summary_tables(evaluation)
        shown = {f"Example {dataset.names[0]}": workdir / "panel.png", **(pictures or {})}
        write_page(workdir / "report.html", f"{config.network} on {config.eval_data}", tables, shown)
    print(*tables, f"Wrote {workdir / 'report.html'}, with results.csv and panel.png beside it.", sep="\n\n")


def patches_from(config: ConfigDict, sources: Sequence[str]) -> dict[str, Patch]:
    """By short names where those tell them apart: a file's stem, or the folder of a patch.png."""
    sources = [source for source in dict.fromkeys(sources) if source != NO_PATCH]
    short = [_short_name(source) for source in sources]
    names = [name if short.count(name) == 1 else source for name, source in zip(short, sources, strict=True)]
    return {name: _patch(config, source) for name, source in zip(names, sources, strict=True)}


def _short_name(source: str) -> str:
    path = Path(source).expanduser().absolute()
    name = path.parent.name if path.stem == "patch" else path.stem
    return source if name in _UNTRAINED else name


def _patch(config: ConfigDict, source: str) -> Patch:
    if source == "checkerboard":
        return checkerboard(config.patch_size)
    if source == "random":
        return random_patch(config.patch_size, config.seed)
    path = Path(source).expanduser()
    if path.exists():
        return load_patch(path / "patch.png" if path.is_dir() else path)
    if not path.suffix and len(path.parts) == 1:
        check_choice("patch", source, _UNTRAINED)
    raise InputError(f"The patch {path} does not exist. Give an image or a .npy file, checkerboard or random.")
