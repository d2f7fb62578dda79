"""The command line: argument parsing and printing only. Commands import the library late, so that --help is quick."""

import gc
import os
import signal
import sys
from typing import Any

import click

from distimvh.cli import (
    cleaning,
    clustering,
    corpus,
    indexing,
    labelling,
    measuring,
    preparing,
    searching,
    upkeep,
    warming,
)
from distimvh.errors import DistimvhError
from distimvh.version import __version__

INTERRUPTED = 130
_OBJECTS_PER_COLLECTION = 100_000  # At Python's default, a tenth of importing and compiling goes to the collector.


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # In the order of the workflow.

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DistimvhError as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException(f"out of memory ({error}); use a smaller sample, k or shard size") from error
        except BrokenPipeError:  # The reader, such as `head`, has stopped reading.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return None
        except OSError as error:
            raise click.ClickException(str(error)) from error
        except KeyboardInterrupt:
            click.echo("Interrupted. Run the same command again to go on.", err=True)
            ctx.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="distimvh")
def cli() -> None:
    """Index vectors, and find their neighbours, duplicates and clusters.

    A SOURCE is a path or URL, with :KEY for an array inside a container (wiki.npz:image).
    """


for _command in (
    preparing.demo,
    warming.warm,
    preparing.info,
    preparing.convert,
    preparing.train,
    indexing.build,
    searching.search,
    corpus.graph,
    corpus.duplicates,
    cleaning.clean,
    labelling.outliers,
    labelling.classify,
    clustering.cluster,
    clustering.sample,
    indexing.add,
    indexing.delete,
    indexing.retrain,
    upkeep.compact,
    upkeep.restore,
    upkeep.vacuum,
    upkeep.verify,
    upkeep.relink,
    searching.export,
    measuring.evaluate,
    measuring.compare,
    measuring.tune,
):
    cli.add_command(_command)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        cli()
    except SystemExit as stop:
        if stop.code == INTERRUPTED:  # Python would wait for running tasks. Each write is atomic, so we need not.
            sys.stderr.flush()
            os._exit(INTERRUPTED)
        raise
    finally:
        gc.freeze()  # Spares the collections at exit, which walk every imported module.
