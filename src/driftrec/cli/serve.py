"""`driftrec serve`, and the commands that look after its folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from driftrec.cli.options import Cluster, Items, Reading, Training, check_output, with_options
from driftrec.cli.terminal import plain, working
from driftrec.errors import SettingError, needs_extra

if TYPE_CHECKING:
    from driftrec.serving.config import Config

Data = Annotated[Path, Option("--data", metavar="DIR", help="The server's data folder.")]
DATA = Path("driftrec-data")


@dataclass
class Settings(Training):
    """What the command line may set of a config file."""

    data: Annotated[str | None, Option(metavar="DIR", help="The data folder: driftrec-data.")] = None
    config: Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")] = None

    def read(self, **more: Any) -> "Config":
        from driftrec.serving.config import read_config

        os.umask(0o077)  # All that the folder holds is for its owner alone.
        return read_config(self.config, data=self.data, model=self.model, seed=self.seed, rules=self.rules(), **more)


@with_options("reading", Reading)
@with_options("settings", Settings)
def serve(
    more: Annotated[list[str] | None, Argument(metavar="[FILE]...", help="Further files for --from.")] = None,
    *,
    port: Annotated[int | None, Option(help="8000; or 0 for any that is free.")] = None,
    host: Annotated[str | None, Option(help="127.0.0.1, which only this machine can reach.")] = None,
    start_from: Annotated[
        list[str] | None,
        Option("--from", metavar="FILE", help="For a new folder: a model file, files of events, or both."),
    ] = None,
    items: Items = None,
    shadow: Annotated[
        list[str] | None, Option(metavar="[NAME=]SPEC", help="A model to test beside it. May be repeated.")
    ] = None,
    shards: Annotated[
        int | None, Option(metavar="N", help="For a new folder: split its users among N processes, on Ray.")
    ] = None,
    cluster: Cluster = None,
    print_config: Annotated[bool, Option("--print-config", help="Print a commented config file, and stop.")] = False,
    settings: Settings,
    reading: Reading,
) -> None:
    """Serve recommendations over HTTP, learning from each event that is posted."""
    from importlib.resources import files

    if print_config:
        return print((files("driftrec.serving") / "driftrec.toml").read_text(), end="")
    from driftrec.engine.model_file import is_model_file
    from driftrec.serving import server
    from driftrec.serving.founding import Origin
    from driftrec.serving.shards import supervisor

    paths = [*(start_from or []), *(more or [])]
    if settings.model and settings.model.endswith(".driftrec"):
        paths, settings.model = [settings.model, *paths], None
    models = [path for path in paths if path.endswith(".driftrec") or is_model_file(Path(path))]
    if len(models) > 1:
        raise SettingError("A server starts from one model file.")
    logs = [path for path in paths if path not in models]
    shadows = dict(map(_named, shadow)) if shadow else None
    config = settings.read(port=port, host=host, shadows=shadows, shards=shards, cluster=cluster)
    origin = Origin(
        Path(models[0]) if models else None,
        (lambda dimensions: reading.events(logs, dimensions)) if logs else None,
        (lambda: reading.catalogue(items)) if items else None,
    )
    server.log_as_json()
    return (supervisor.serve if supervisor.is_wanted(config) else server.serve)(config, origin)


def _named(text: str) -> tuple[str, str]:
    name, equals, spec = text.partition("=")
    return (name, spec) if equals and ":" not in name else (text.partition(":")[0].strip().lower(), text)


def _offline() -> Any:
    with needs_extra("serve", "This command"):
        from driftrec.serving import offline
    os.umask(0o077)
    return offline


def backup(
    output: Annotated[Path, Option("-o", "--output", metavar="FILE.tar", help="Where to write it.")], data: Data = DATA
) -> None:
    """Copy a server's log and models into one file. The server may be running."""
    offline = _offline()
    check_output(output, "backup", ".tar", lambda path: False)
    with working("Copying"):
        offline.backup(offline.Folder(data), output)
    print(plain(f"Wrote {output}, of {output.stat().st_size / 1e6:,.1f} MB. It holds users' ids and histories."))


def restore(
    source: Annotated[Path, Argument(metavar="BACKUP", help="A file from `driftrec backup`.")],
    data: Data = DATA,
    erasures_from: Annotated[
        Path | None, Option(metavar="DIR", help="The server's old folder, if it has moved since the backup.")
    ] = None,
    without_erasures: Annotated[
        bool, Option("--without-erasures", help="That folder is lost. Users erased since will come back.")
    ] = False,
) -> None:
    """Make a new data folder from a backup, less the users who were erased since."""
    offline = _offline()
    with working("Restoring"):
        later = erasures_from and offline.Folder(erasures_from)
        events, erased = offline.restore(source, offline.Folder(data), later, without_erasures)
    print(plain(f"Restored {data}, at {events:,} events. Users erased again: {erased:,}."))


def export(
    output: Annotated[Path, Option("-o", "--output", metavar="FILE.jsonl", help="Where to write them.")],
    data: Data = DATA,
    user: Annotated[str | None, Option(metavar="ID", help="Only this user's events.")] = None,
) -> None:
    """Write the events in a server's log as JSON Lines, which `evaluate` and `train` read."""
    offline = _offline()
    if output.suffix != ".jsonl":
        raise SettingError(f"An export is JSON Lines. End the name of {output} with .jsonl.")
    with working("Exporting"):
        count = offline.export(offline.Folder(data), output, user)
    print(plain(f"Wrote {count:,} events to {output}."))


def reshard(
    shards: Annotated[int, Option(metavar="N", help="How many it is to have; 1 for a single server.")],
    data: Data = DATA,
) -> None:
    """Change the number of shards of a stopped service."""
    import asyncio

    offline = _offline()
    from driftrec.serving.shards import resharding

    with working("Resharding"), offline.failing(f"reshard {data}"):
        before = asyncio.run(resharding.reshard(offline.Folder(data), shards))
    print(plain(f"{data} had {before} shard{'s' * (before > 1)}, and now has {shards}."))


@with_options("settings", Settings)
def rebuild(
    *,
    partial: Annotated[bool, Option("--partial", help="Go on though the log lacks events that the model had.")] = False,
    settings: Settings,
) -> None:
    """Replace a stopped server's model with one that learns its log afresh, with other settings."""
    import asyncio

    offline = _offline()
    with working("Learning"):
        model, events = asyncio.run(offline.rebuild(settings.read(), partial))
    print(plain(f"The folder now has {model}, which learned {events:,} events."))
