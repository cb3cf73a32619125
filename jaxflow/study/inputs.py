"""From descriptions to the objects that they describe. One call loads each once, and the next call loads it anew."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxflow import defenses
from jaxflow.arrays import Patch, Size
from jaxflow.attack.objective import Objective, patch_objective
from jaxflow.attack.recipes import recipe_objective, recipes_for
from jaxflow.data import Dataset, open_dataset, read_flow, unit_range
from jaxflow.data.dataset import from_examples, frozen
from jaxflow.data.folders import listing
from jaxflow.defenses.pipeline import Pipeline, StaticFunction
from jaxflow.defenses.wrapping import scores_of
from jaxflow.descriptions.components import STARTS, TARGETS, Attack, Evaluation, Network, Training
from jaxflow.descriptions.names import DEFENSE_OPTIONS, DEFENSES
from jaxflow.descriptions.options import Given, Part
from jaxflow.errors import InputError, check_choice
from jaxflow.networks import CLASSICAL, NETWORKS, from_ptlflow, load_network
from jaxflow.networks import Network as BuiltInNetwork
from jaxflow.networks.gradients import stops_gradient, with_full_gradient
from jaxflow.study import plugins
from jaxflow.study.fingerprints import files_hash, fingerprint
from jaxflow.study.imports import PrivateImports
from jaxflow.study.values import unwrapped
from jaxflow.threats import THREATS
from jaxflow.threats.noise import NoiseThreat
from jaxflow.threats.patch_files import as_patch, load_patch
from jaxflow.threats.patterns import checkerboard, random_patch, with_pose
from jaxflow.weights.catalogue import CATALOGUE
from jaxflow.weights.fill import values_hash

GENERATED = ("checkerboard", "random")
_HELD_OUT, _CHOICE_PAIRS = 5, 16  # a race chooses on up to 16 pairs from the last fifth of the training data


class Inputs:
    def __init__(self) -> None:
        self._built_in = functools.lru_cache(maxsize=2)(load_network)  # a sweep over many networks holds few of them
        for name in (
            "source",
            "plugin",
            "_open",
            "tried",
            "data_hash",
            "network_hash",
            "hashes",
            "recipes",
            "threat_hash",
        ):
            setattr(self, name, functools.cache(getattr(self, name)))

    def source(self, source: str | Given) -> tuple[Any, PrivateImports | None]:
        """The function that a plug-in names, and for a file the modules that came with it."""
        if isinstance(source, Given):
            return source.value, None
        place, _, name = source.rpartition(":")
        if place == "ptlflow":
            return functools.partial(from_ptlflow, name), None
        imports = PrivateImports(Path(place).expanduser().resolve().parent if place.endswith(".py") else Path.cwd())
        with plugins.blaming(source):
            names = vars(imports.load(place))
        check_choice(f"function in {place}:", name, [known for known, value in names.items() if callable(value)])
        return names[name], imports

    def parameters(self, kind: str, part: Part) -> dict[str, Any]:
        """The default of each parameter of a defense, of a threat or of a user's network."""
        if kind == "threat":
            return self._threat_parameters(part)
        if kind == "defense" and holds_weights(part):
            return {}
        if not part.built_in:
            return plugins.default_parameters(self.source(part.source)[0], dict(part.parameters))
        check_choice(kind, str(part.source), [*NETWORKS, *CLASSICAL] if kind == "network" else ["none", *DEFENSES])
        if part.source not in DEFENSES:
            return {}
        defaults = plugins.default_parameters(getattr(defenses, str(part.source)), ())
        return {name: value for name, value in defaults.items() if name in DEFENSE_OPTIONS}

    def _threat_parameters(self, part: Part) -> dict[str, Any]:
        if not part.built_in:
            return plugins.threat_parameters(str(part.source), self.source(part.source)[0])
        check_choice("threat", name := str(part.source), ["patch", "standard", "corruptions", *THREATS])
        function = THREATS.get("fog" if name == "corruptions" else name)
        universal = {"universal": False} if isinstance(function, NoiseThreat) else {}
        return plugins.threat_parameters(name, function) | universal if function else {}

    def plugin(self, part: Part) -> Callable:
        (function, imports), defaults = self.source(part.source), self.parameters("", part)
        changed = {name: unwrapped(value) for name, value in part.parameters if value != defaults.get(name)}
        with imports.active() if imports else contextlib.nullcontext():
            return plugins.bound(str(part.source), function, changed)

    def tried(self, part: Part, trial: Callable, *data: Any) -> plugins.Tried:
        function = self.plugin(part)
        if isinstance(function, tuple(NETWORKS.values())):
            return plugins.Tried(function, jax.tree.leaves(function))
        frames = unit_range(self._open(*data).frames(0))
        return trial(str(part.source), function, frames[-getattr(function, "frame_count", 2) :])

    def network(self, network: Network, **training: Any) -> Any:
        """Only training may lower the precision or change the gradient."""
        if not network.network.built_in:
            own = self.plugin(network.network)
            return with_full_gradient(own) if training.get("full_gradient") else own
        settings = {name: value for name, value in training.items() if value and value != "float32"}
        settings |= {"iterations": network.iterations} if network.iterations else {}
        return self._built_in(network.network.source, network.weights, convention=network.convention, **settings)

    def defended_network(self, described: Training | Evaluation) -> Network:
        """The description of the network that runs behind the defense. It differs if the defense is other weights."""
        network, defense = described.network, described.defense.defense
        if not holds_weights(defense):
            return network
        if not defense.built_in:
            return Network(defense)
        if network.network.built_in:
            return dataclasses.replace(network, weights=str(defense))
        raise InputError(
            f"The defense {defense} is a set of weights, so give the network by its built-in name.\n"
            "For a function of your own, give the defense as FILE.py:NAME."
        )

    def dataset(self, described: Training | Evaluation) -> Dataset:
        dataset = self._open(*self._data(described))
        if described.split != "all" and len(dataset) > 1:
            first = held_out_from(len(dataset))
            return dataset[:first] if described.split == "training" else dataset[first:].sample(_CHOICE_PAIRS)
        return frozen(dataset) if isinstance(described, Evaluation) and described.zero_flow else dataset

    def lacks_truth(self, evaluation: Evaluation) -> bool:
        return self.dataset(evaluation)[0].truth is None

    def trials(self, described: Training | Evaluation) -> dict[str, plugins.Tried]:
        """The user's own network and defense, each tried on the first example."""
        parts = {"network": (described.network.network, plugins.try_network)}
        if not holds_weights(described.defense.defense):
            parts["defense"] = described.defense.defense, plugins.try_defense
        return {kind: self.tried(*pair, *self._data(described)) for kind, pair in parts.items() if not pair[0].built_in}

    def pipeline(self, described: Training | Evaluation, network: Any = None, **how: Any) -> Pipeline:
        """By default around the network as it is scored."""
        part, tried = described.defense.defense, self.trials(described).get("defense")
        defense = tried and tried.function
        if part.source in DEFENSES:
            # Its floats are traced, so that a sweep over them compiles once.
            levels = {name: value for name, value in part.parameters if isinstance(value, float)}
            fixed = tuple(item for item in part.parameters if item[0] not in levels)
            defense = jax.tree_util.Partial(StaticFunction(getattr(defenses, str(part.source)), fixed), **levels)
            jax.eval_shape(defense, jax.ShapeDtypeStruct((1, 1, 3), jnp.float32))  # refuses bad parameters now
        if network is None and holds_weights(part):
            network = self.network(self.defended_network(described))
        elif network is None:
            own = self.trials(described).get("network")
            network = own.function if own else self.network(described.network)
        return Pipeline(network, defense, pad_first=described.defense.pad_first, **how)

    def original[Described: (Training, Evaluation)](self, described: Described) -> Pipeline:
        """The network with its own weights and without the defense."""
        return self.pipeline(without_defense(described))

    def has_gradient(self, described: Training | Evaluation) -> bool:
        own = self.trials(described).get("network")
        return not own or not hasattr(own.function, "refuse_gradient")

    def objective(self, training: Training) -> Objective:
        if not self.has_gradient(training):
            vars(self.trials(training)["network"].function)["refuse_gradient"]()
        first, others = self.defended_network(training), networks_of(training)[1:]
        dtype = "bfloat16" if training.precision == "bfloat16" else "float32"
        if dtype == "bfloat16" and not first.network.built_in:
            raise InputError("precision=bfloat16 is for the built-in networks. Your own network chooses its dtype.")
        networks = [self.network(first, precision=dtype, full_gradient=training.full_gradient)]
        networks += [self.network(other, precision=dtype) for other in others]
        pipelines = [self.pipeline(training, one, straight_through=training.straight_through) for one in networks]
        if training.recipe == "paper":
            objective = patch_objective(pipelines, with_arrays(training.attack))
        else:
            objective = recipe_objective(pipelines, with_arrays(training.attack), self.recipes(training)[0])
        return dataclasses.replace(objective, precision="float32") if training.precision == "float32" else objective

    def recipes(self, training: Training) -> list[str]:
        """The training's own; or those that `auto` tries first."""
        if training.recipe != "auto":
            return [training.recipe]
        pipeline = self.pipeline(training)
        if scores_of(pipeline.defense):
            return ["scores"]
        return recipes_for(pipeline, unit_range(self.dataset(training).frames(0)))

    def has_two_gradients(self, training: Training) -> bool:
        """Whether jaxflow's attacks would meet a stop-gradient of the network. A loss on features meets none."""
        pipeline = self.original(training)
        return not training.full_gradient and stops_gradient(pipeline.network) and not pipeline.has_features

    def hashes(self, described: Training | Evaluation) -> dict[str, str]:
        """Contents stand in for paths, so that work is found again after a move and never taken for another's."""
        trains, tried = isinstance(described, Training), self.trials(described)
        hashes = {"weights": ",".join(self.network_hash(one.network, one.weights) for one in networks_of(described))}
        hashes["train_data" if trains else "eval_data"] = self.data_hash(*self._data(described))
        if defense := tried.get("defense"):
            hashes["defense file"] = fingerprint(self._plugin_hash(described.defense.defense), *defense[1:])
        if holds_weights(described.defense.defense):
            hashes["defense weights"] = values_hash(self.network(self.defended_network(described)))
        if network := tried.get("network"):
            hashes["network file"] = fingerprint(network.arrays)
        if isinstance(described, Training):
            attack = with_arrays(described.attack)
            hashes["start and loss"] = fingerprint(attack.start, attack.target, attack.distance)
        return hashes

    def network_hash(self, part: Part, weights: str | None) -> str:
        return values_hash(self.network(Network(part, weights))) if part.built_in else self._plugin_hash(part)

    def threat_hash(self, part: Part) -> str:
        """Of the threat's code, if that is a user's, and of its parameters and the file that its target names."""
        parameters = {name: unwrapped(value) for name, value in part.parameters}
        if isinstance(target := parameters.get("target"), str) and (path := Path(target).expanduser()).is_file():
            parameters["target"] = files_hash([path])
        function, imports = (part.source, None) if part.built_in else self.source(part.source)
        return fingerprint(function, imports and imports.modules, parameters)

    def data_hash(self, *data: Any) -> str:
        dataset = self._open(*data)
        return fingerprint(dataset.source, dataset.names, dataset.size, dataset.files and files_hash(dataset.files))

    def _plugin_hash(self, part: Part) -> str:
        imports = self.source(part.source)[1]
        return fingerprint(self.plugin(part), imports and imports.modules)

    def _data(self, described: Training | Evaluation) -> tuple:
        """The arguments of `_open`."""
        name = "train_data" if isinstance(described, Training) else "eval_data"
        if getattr(described, name) is None:
            raise InputError(f"Name the data with --config.{name}=KIND:PATH, such as video:FILE or procedural:0.")
        parts = [one.network for one in networks_of(described)]
        networks = [NETWORKS.get(str(part.source)) if part.built_in else self.plugin(part) for part in parts]
        return getattr(described, name), described.size, max(getattr(one, "frame_count", 2) for one in networks)

    def _open(self, source: Any, size: Size | None, frame_count: int) -> Dataset:
        return as_dataset(unwrapped(source), size, frame_count)


def held_out_from(count: int) -> int:
    """The first of the pairs that are kept out of a training."""
    return count - max(count // _HELD_OUT, 1)


def without_defense[Described: (Training, Evaluation)](described: Described) -> Described:
    return dataclasses.replace(described, defense=dataclasses.replace(described.defense, defense=Part("none")))


def holds_weights(defense: Part) -> bool:
    """Whether a defense is other weights for the network: a catalogue name, a checkpoint's path, or a network."""
    source = unwrapped(defense.source)
    if not isinstance(source, str):
        return isinstance(source, BuiltInNetwork)
    is_path = Path(source).suffix != ".py" and (bool(Path(source).suffix) or "/" in source)
    return defense.built_in and (source in CATALOGUE or is_path)


def as_dataset(data: Any, size: Size | None, frame_count: int) -> Dataset:
    """Data is KIND:PATH, a dataset or a list of examples."""
    if isinstance(data, str):
        return open_dataset(data, size=size, frame_count=frame_count)
    dataset = data if isinstance(data, Dataset) else from_examples(data)
    if not len(dataset):
        raise InputError("The data holds no examples.")
    return dataclasses.replace(dataset, size=size or dataset.size)


def networks_of(described: Training | Evaluation) -> list[Network]:
    first, sources = described.network, getattr(described, "also_against", ())
    others = [one.partition(":")[::2] if isinstance(one, str) else (one, "") for one in sources]
    return [first, *(Network(Part(name), weights or None, first.convention) for name, weights in others)]


def with_arrays(attack: Attack) -> Attack:
    """The attack with arrays in the place of its files, and with a user's loss itself in the place of its label."""
    start, target = unwrapped(attack.start), unwrapped(attack.target)
    if isinstance(target, str) and (path := _file("target", target, TARGETS)):
        target = read_flow(path).flow
    start = start if attack.start in STARTS else patch_from(start, attack.protocol, names=STARTS)
    return dataclasses.replace(attack, start=start, target=target, distance=unwrapped(attack.distance))


def first_patch(attack: Attack) -> Patch:
    """A patch with the shape and the pose that the attack's will have."""
    start: Any = with_arrays(attack).start
    patch = checkerboard(attack.patch_size, attack.protocol) if isinstance(start, str) else start
    return with_pose(patch, attack.placement.coarse)


def patch_from(source: Any, protocol: str, size: int = 0, seed: int = 0, names: Sequence[str] = GENERATED) -> Patch:
    """The source is checkerboard, random, a file, a work folder, an array, or a run that has a patch."""
    label, source = str(source)[:80], unwrapped(source)
    if not isinstance(source := getattr(source, "patch", source), str | Path):
        return as_patch(np.asanyarray(source), label, protocol)
    if path := _file("patch", str(source), names):
        return load_patch(_patch_in(path) if path.is_dir() else path, protocol)
    return random_patch(size, seed, protocol) if source == "random" else checkerboard(size, protocol)


def _file(what: str, source: str, names: Sequence[str]) -> Path | None:
    """The path that an option gives, unless it gives one of the names."""
    path = Path(source).expanduser()
    if source not in names and not path.exists():
        if not path.suffix and len(path.parts) <= 1:
            check_choice(what, source, names)
        raise InputError(f"The {what} {path} does not exist. Give a file, or one of {', '.join(names)}.")
    return None if source in names else path


def _patch_in(folder: Path) -> Path:
    """The one that `attack` trained, or the only one that another command scored."""
    found = listing(folder, "patch.png") or listing(folder / "patches", "*.png")
    if not found:
        raise InputError(f"{folder} holds no patch. Give a file, or the work folder of a finished attack or sweep.")
    if len(found) > 1:
        raise InputError(f"{folder} holds {len(found)} patches. Choose one, such as --config.patch={found[0]}")
    return found[0]
